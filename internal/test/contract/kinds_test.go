package contract

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/test/rig"
	"github.com/redlock/redlock/internal/test/rig/testbed"
)

// What a Mutex promises, these tests ask of the other kinds of lock.

func TestEveryKindTakesOneRoundTripWhenUncontended(t *testing.T) {
	t.Parallel()
	forKinds(t, everyKind, 3, func(t *testing.T, bed *testbed.Bed, kind lockKind) {
		client, _ := bed.ProxiedClient()
		watch := startMonitor(bed)
		lease := holdEverywhere(bed, kind.lock(client))
		if n := watch.next().requests(); n != len(bed.Servers) {
			t.Fatalf("%d nodes had %d requests", len(bed.Servers), n)
		}
		rig.WantError(t, testbed.TryOnce(t.Context(), kind.rival(client)), redlock.ErrBusy)

		rig.Must(t, lease.Release())
		waitOnlyCounters(bed)
		if log := watch.next(); log.polls()+log.count("subscribe") > 0 {
			t.Fatalf("with nobody waiting, the client joined the line or subscribed: %q", log)
		}
	})
}

func TestEveryKindKeepsARivalOutOfANodeThatForgotIt(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	forKinds(t, kindsBesideMutex, 3, func(t *testing.T, bed *testbed.Bed, kind lockKind) {
		holder := testbed.Open(t, networkTo(bed, 0, 1).Addrs(), quarantineOptions()...)
		rival := testbed.Open(t, networkTo(bed, 1, 2).Addrs(), quarantineOptions()...)
		waitOutQuarantine(bed)
		first := testbed.Acquire(t, kind.rival(holder))
		rig.Must(t, bed.Servers[1].Start())

		testbed.Acquire(t, kind.lock(rival))
		if time.Now().Before(first.Until()) {
			t.Fatal("the rival entered while the first lease was valid")
		}
		rig.WantError(t, first.Err(), redlock.ErrLost)
	})
}

func TestEveryKindIsRefusedByNodesInQuarantine(t *testing.T) {
	t.Parallel()
	bed := testbed.NewOf(t, 3, rig.Config{})
	client := testbed.Open(t, rig.Addrs(bed.Servers), redlock.WithTTL(testbed.LongTTL), redlock.WithNodeTimeout(rig.Timeout))
	for _, kind := range kindsBesideMutex {
		err := testbed.TryOnce(t.Context(), kind.lock(client))
		rig.WantError(t, err, redlock.ErrNoQuorum, redlock.ErrQuarantined)
		rig.WantNoMatch(t, err, redlock.ErrBusy)
	}
	waitOnlyCounters(bed)
}

func TestEveryKindRenewsWithANodeDown(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	forKinds(t, kindsBesideMutex, 3, func(t *testing.T, bed *testbed.Bed, kind lockKind) {
		lease := holdEverywhere(bed, kind.lock(bed.Client(), redlock.WithTTL(shortTTL)))
		bed.Servers[0].Kill()
		waitRenewedPast(t, lease, lease.Until().Add(shortTTL+shortTTL/4))
		rig.WantError(t, testbed.TryOnce(t.Context(), kind.rival(bed.Client())), redlock.ErrBusy)
		rig.Must(t, lease.Release())
	})
}

func TestEveryKindRepairsEachNodeThatLosesIt(t *testing.T) {
	t.Parallel()
	forKinds(t, kindsBesideMutex, 3, func(t *testing.T, bed *testbed.Bed, kind lockKind) {
		lease := holdEverywhere(bed, kind.lock(bed.Client()))
		keys := bed.Servers[0].Admin.DBSize(t.Context()).Val()
		for _, s := range bed.Servers {
			rig.Must(t, s.Admin.FlushAll(t.Context()).Err())
			rig.Must(t, lease.Extend(t.Context()))
			rig.Eventually(t, "the node has every key again", func() bool { return s.Admin.DBSize(t.Context()).Val() == keys })
		}
		rig.WantError(t, testbed.TryOnce(t.Context(), kind.rival(bed.Client())), redlock.ErrBusy)
		rig.Must(t, lease.Release())
		waitOnlyCounters(bed)
	})
}

func TestEveryKindLearnsThatItsKeyWasTaken(t *testing.T) {
	t.Parallel()
	forKinds(t, kindsBesideMutex, 3, func(t *testing.T, bed *testbed.Bed, kind lockKind) {
		lease := holdEverywhere(bed, kind.lock(bed.Client(), redlock.WithTTL(2*shortTTL)))
		// As when a client of another library has come and gone. The lease must not carry on as if it had not.
		rig.RunOn(t, bed.Servers[:2], "DEL", "k")

		cause := waitEnded(t, lease)
		rig.WantError(t, cause, redlock.ErrLost)
		rig.WantMention(t, cause, `"k" is gone`)
		rig.WantError(t, lease.Extend(t.Context()), redlock.ErrLost)
		rig.WantError(t, lease.Release(), redlock.ErrLost)
		waitOnlyCounters(bed)
	})
}

func TestEveryKindIsToldOfACutBeforeARivalEnters(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	forKinds(t, kindsBesideMutex, 3, func(t *testing.T, bed *testbed.Bed, kind lockKind) {
		client, proxies := bed.ProxiedClient(redlock.WithTTL(shortTTL))
		lease := holdEverywhere(bed, kind.lock(client))
		proxies.Each((*rig.Proxy).Cut)

		rival := testbed.Acquire(t, kind.rival(bed.Client()))
		if time.Now().Before(lease.Until()) {
			t.Fatal("the rival entered while the first lease was valid")
		}
		rig.WantError(t, waitEnded(t, lease), redlock.ErrLost)
		rig.Must(t, rival.Release())
		waitAllSwept(bed)
	})
}

func TestEveryKindExpiresWithoutATrace(t *testing.T) {
	t.Parallel()
	forKinds(t, kindsBesideMutex, 1, func(t *testing.T, bed *testbed.Bed, kind lockKind) {
		for _, limit := range []redlock.LockOption{redlock.WithoutRenewal(), redlock.WithMaxHold(shortTTL / 4)} {
			lease := testbed.Acquire(t, kind.lock(bed.Client(), redlock.WithTTL(shortTTL/4), limit))
			rig.WantError(t, waitEnded(t, lease), redlock.ErrLost)
			waitAllSwept(bed)
		}
	})
}

func TestEveryKindRollsBackAMinorityOfGrants(t *testing.T) {
	t.Parallel()
	forKinds(t, kindsBesideMutex, 3, func(t *testing.T, bed *testbed.Bed, kind lockKind) {
		rig.RunOn(t, bed.Servers[:2], "SET", "k", "someone else")
		client, proxies := bed.ProxiedClient()
		proxies[:2].Each((*rig.Proxy).HoldReplies)
		try := rig.InBackground(func() error { return testbed.TryOnce(t.Context(), kind.lock(client)) })
		bed.WaitCopies("k", 3)
		proxies.Heal(t)

		rig.WantError(t, rig.Receive(t, try), redlock.ErrBusy)
		rig.WantValue(t, bed.Servers[:2], "k", "someone else")
		rig.RunOn(t, bed.Servers[:2], "DEL", "k")
		waitOnlyCounters(bed)
	})
}

func numberedKeys(n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = strconv.Itoa(i)
	}
	return keys
}

func TestEveryKindRefusesWhatIsPastItsLimits(t *testing.T) {
	t.Parallel()
	proxies := testbed.NewOf(t, 1, rig.Config{}).Network()
	client := testbed.Open(t, proxies.Addrs())
	refuse := func(lock *redlock.Lock, words ...string) {
		t.Helper()
		wantInvalid(t, lock.Do(rig.Context(t), mustNotRun(t)), words...)
	}

	refuse(client.MultiMutex(nil), "0 keys", "1024")
	refuse(client.MultiMutex(numberedKeys(1025)), "1025 keys", "1024")
	for _, permits := range []int{0, -1, 1025, math.MaxInt} {
		refuse(client.Semaphore("k", permits), fmt.Sprint(permits, " permits"), "1024")
	}
	for key, why := range map[string]string{"": "0 bytes", strings.Repeat("x", 4097): "4097 bytes", "a~redlock~b": "reserved"} {
		refuse(client.MultiMutex([]string{"a", key, "z"}), why)
		refuse(client.ReadMutex(key), why)
		refuse(client.Semaphore(key, 2), why)
	}
	for _, kind := range kindsBesideMutex {
		refuse(kind.lock(client, redlock.WithTTL(30)), "30ns")
		refuse(kind.lock(client, redlock.WithTTL(thirtyDays+time.Millisecond)), "30 days")
		refuse(kind.lock(client, redlock.WithLabel(strings.Repeat("x", 257))), "257 bytes")
	}
	if n := proxies.RequestBytes(); n > 0 {
		t.Fatalf("%d bytes were sent", n)
	}
}

func TestReadersAndPermitsTakeAnyKeyLabelAndTTL(t *testing.T) {
	t.Parallel()
	bed := testbed.NewOf(t, 1, rig.Config{})
	client := bed.Client(redlock.WithTTL(thirtyDays))
	for _, text := range []string{"#0", "0:", ":", "\x00\xff", "line\r\nbreak", "}{", "%d", strings.Repeat("x", 4096)} {
		label := redlock.WithLabel(text[:min(len(text), 256)])
		for _, lock := range []*redlock.Lock{client.ReadMutex(text, label), client.Semaphore(text, 2, label)} {
			first, second := testbed.Acquire(t, lock), testbed.Acquire(t, lock)
			rig.Must(t, first.Release())
			rig.Must(t, second.Extend(t.Context()))
			rig.WantError(t, testbed.TryOnce(t.Context(), client.Mutex(text)), redlock.ErrBusy)
			rig.Must(t, second.Release())
		}
	}
	waitOnlyCounters(bed)
}
