package contract

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/test/rig"
	"github.com/redlock/redlock/internal/test/rig/testbed"
)

// These tests are of keys that come to a server with another clock, and of clocks that are absurd.

const year = 365 * 24 * time.Hour

func TestHoldersOutlastAMoveToAnotherClock(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	for _, offset := range []time.Duration{15 * time.Second, time.Hour, -time.Hour} {
		t.Run(fmt.Sprint(offset), func(t *testing.T) {
			t.Parallel()
			cluster := rig.StartCluster(t, rig.Access{})
			to := anotherMaster(t, cluster, "k")
			to.StartWithClock(t, offset)
			cluster.WaitServing(t)
			const ttl = 14 * time.Second
			options := testbed.Options(redlock.WithTTL(ttl), redlock.WithoutRenewal())
			holder, rival := testbed.Open(t, []string{cluster.URL()}, options...), testbed.Open(t, []string{cluster.URL()}, options...)
			permit, reader := testbed.Acquire(t, holder.Semaphore("{k}permit", 1)), testbed.Acquire(t, holder.ReadMutex("{k}read"))

			cluster.BeginMove(t, "k", to).Finish(t)
			if status := mustInspect(t, rival, "{k}permit"); status.PermitsInUse != 1 || status.TimeLeft <= 0 || status.TimeLeft > ttl+time.Second {
				t.Errorf("after the move the status is %+v", status)
			}
			rig.WantError(t, testbed.TryOnce(t.Context(), rival.Semaphore("{k}permit", 1)), redlock.ErrBusy)
			rig.Must(t, testbed.TryOnce(t.Context(), rival.ReadMutex("{k}read"))) // its release must not take the lock key along
			rig.WantError(t, testbed.TryOnce(t.Context(), rival.Mutex("{k}read")), redlock.ErrBusy)
			for key, lease := range map[string]*redlock.Lease{"{k}permit": permit, "{k}read": reader} {
				if left := to.Admin.PTTL(t.Context(), key).Val(); left < time.Until(lease.Until()) || left > ttl {
					t.Errorf("%s has %v left, and its lease %v", key, left, time.Until(lease.Until()))
				}
				rig.Must(t, lease.Extend(t.Context()))
				rig.Must(t, lease.Release())
			}
		})
	}
}

func TestDeadHolderBlocksForItsTTLAfterAFailoverToAClockThatIsBehind(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	for _, kind := range everyKind {
		for how, acquire := range map[string]func(*testing.T, *redlock.Lock){
			"waiting": func(t *testing.T, lock *redlock.Lock) { testbed.Acquire(t, lock) },
			"trying": func(t *testing.T, lock *redlock.Lock) {
				rig.Eventually(t, "the key is free", func() bool { return testbed.TryOnce(t.Context(), lock) == nil })
			},
		} {
			t.Run(kind.name+" "+how, func(t *testing.T) {
				t.Parallel()
				master := rig.StartMember(t, rig.Access{})
				replica := rig.StartReplica(t, rig.Access{}, master)
				replica.StartWithClock(t, -time.Hour)
				replica.WaitInStep(t, master)
				holder := testbed.Open(t, []string{master.Addr}, testbed.Options(redlock.WithTTL(shortTTL))...)
				lease := testbed.Acquire(t, kind.lock(holder))
				// A waiter dies too, and leaves its place.
				startWaiter(t.Context(), t, kind.rival(testbed.Open(t, []string{master.Addr}, testbed.Options()...)))
				rig.Eventually(t, "the replica has the place", func() bool { return replica.Admin.Exists(t.Context(), lineKey("k")).Val() == 1 })
				rig.RunOn(t, []*rig.Server{replica.Server}, "REPLICAOF", "NO", "ONE")
				validUntil := lease.Until()
				master.Kill()
				if left := replica.Admin.PTTL(t.Context(), "k").Val(); left < time.Hour/2 {
					t.Fatalf("the key has only %v left, so the test shows nothing", left)
				}

				acquire(t, kind.rival(testbed.Open(t, []string{replica.Addr}, testbed.Options()...)))
				if time.Now().Before(validUntil) {
					t.Fatal("the rival entered while the lease was valid")
				}
			})
		}
	}
}

func wantCountersNear(b *testbed.Bed, servers ...int) {
	b.T.Helper()
	for _, i := range servers {
		if counter := readCounters(b)[i]; counter > time.Now().Add(time.Hour).UnixMicro() {
			b.T.Fatalf("server %d has the counter %d, which is in the future", i, counter)
		}
	}
}

func TestClientsAbsurdClockDoesNotReachTheCounters(t *testing.T) {
	t.Parallel()
	for _, nodes := range []int{1, 3} {
		bed := testbed.NewOf(t, nodes, rig.Config{})
		for _, offset := range []time.Duration{5 * year, 2 * 24 * time.Hour, 150 * year} {
			before := readCounters(bed) // none, the first time
			client := bed.Client(clockOffBy(offset))
			err := client.Mutex("k").Do(rig.Context(t), mustNotRun(t))
			rig.WantError(t, err, redlock.ErrNoQuorum)
			rig.WantNoMatch(t, err, context.DeadlineExceeded)
			rig.WantMention(t, err, "clock", "more than a day")
			rig.Must(t, client.Close())
			waitCounters(bed, before...)

			client = bed.Client()
			if fence := mustFence(t, holdEverywhere(bed, client.Mutex("k")), "k"); fence > time.Now().UnixMicro() {
				t.Fatalf("on %d nodes, a clock that is %v ahead has led to the fence %d", nodes, offset, fence)
			}
			rig.Must(t, client.Close())
			rig.Forget(t, bed.Servers, "k")
		}
	}
}

func TestServersAbsurdClockNeverBendsTheFences(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	for offset, votes := range map[time.Duration]bool{-50 * year: true, 50 * year: true, -2 * 24 * time.Hour: false} {
		bed := &testbed.Bed{T: t, Servers: rig.StartServers(t, 3, rig.Config{})}
		bed.Servers[0].StartWithClock(t, offset)
		err := testbed.TryOnce(t.Context(), testbed.Open(t, rig.Addrs(bed.Servers[:1]), testbed.Options()...).Mutex("k"))
		if votes != (err == nil) {
			t.Errorf("a lone server whose clock is off by %v gave %v", offset, err)
		}
		before := time.Now().UnixMicro()
		if fence := nextFence(t, bed.Client()); fence < before || fence > time.Now().UnixMicro() {
			t.Errorf("with a server's clock off by %v the fence is %d, and not the client's clock", offset, fence)
		}
	}
}

func TestWriterNeedsNoClockToWaitForReaders(t *testing.T) {
	t.Parallel()
	bed := testbed.NewOf(t, 1, rig.Config{Args: []string{"--user", "writer", "on", ">pw", "~*", "&*", "+@all", "-time"}})
	testbed.Acquire(t, bed.Client().ReadMutex("k"))
	writer := testbed.Open(t, []string{"redis://writer:pw@" + bed.Servers[0].Addr}, testbed.Options(redlock.WithMaxWait(100*time.Millisecond))...)
	rig.WantError(t, writer.Mutex("k").Do(t.Context(), mustNotRun(t)), redlock.ErrBusy)
}

func TestMinoritysAbsurdCounterDoesNotSpread(t *testing.T) {
	t.Parallel()
	for name, counter := range map[string]int64{"near 2^53": 1<<53 - 1000, "years ahead": time.Now().Add(3 * year).UnixMicro()} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			bed := testbed.NewOf(t, 3, rig.Config{})
			client, proxies := bed.ProxiedClient()
			setCounters(bed, counter)

			// The absurd node is in the first majority to answer.
			proxies[2].DelayReplies(10 * time.Millisecond)
			if fence := nextFence(t, client); fence > time.Now().UnixMicro() {
				t.Fatalf("fence = %d", fence)
			}
			bed.WaitCopies("k", 0)
			proxies[2].Cut()
			err := testbed.TryOnce(t.Context(), client.Mutex("k"))
			rig.WantError(t, err, redlock.ErrNoQuorum)
			rig.WantMention(t, err, proxies[0].Addr, "fence counter")
			wantCountersNear(bed, 1, 2)
		})
	}
}

// Fences that high may have been handed out, so later ones must be higher still.
func TestMajoritysAbsurdCounterIsKept(t *testing.T) {
	t.Parallel()
	bed := testbed.NewOf(t, 3, rig.Config{})
	client, proxies := bed.ProxiedClient()
	setCounters(bed, ahead, ahead)
	proxies[1].DelayReplies(10 * time.Millisecond)
	if fence := nextFence(t, client); fence != ahead+1 {
		t.Fatalf("fence = %d; want %d", fence, ahead+1)
	}
}
