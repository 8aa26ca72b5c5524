package contract

import (
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/test/rig"
	"github.com/redlock/redlock/internal/test/rig/testbed"
)

// These tests are of leases whose nodes forget them, so many at once that no majority can vote.

// reclaimTTL leaves a busy machine time for a restart between two renewals.
const reclaimTTL = 4 * time.Second

var reclaimOptions = []redlock.Option{redlock.WithTTL(reclaimTTL), redlock.WithMaxTTL(reclaimTTL)}

// wantLeasesToGoOn has rivals try for the keys without a pause, from before the loss until the quarantine is over.
func wantLeasesToGoOn(t *testing.T, urls []string, keys []string, forget func()) {
	t.Helper()
	holder, tag := testbed.Open(t, urls, reclaimOptions...), "{"+keys[0]+"}"
	leases := []*redlock.Lease{
		testbed.Acquire(t, holder.MultiMutex(keys)),
		testbed.Acquire(t, holder.Mutex(tag+"mutex")),
		testbed.Acquire(t, holder.Mutex(tag+"long", redlock.WithTTL(time.Hour), redlock.WithoutRenewal())),
		testbed.Acquire(t, holder.ReadMutex(tag+"read")),
		testbed.Acquire(t, holder.Semaphore(tag+"permit", 1)),
	}
	fence := mustFence(t, leases[1], tag+"mutex")
	rival := testbed.Open(t, urls, reclaimOptions...)
	locks := []*redlock.Lock{
		rival.Mutex(keys[1]), rival.Mutex(tag + "mutex"), rival.Mutex(tag + "long"), rival.Mutex(tag + "read"), rival.Semaphore(tag+"permit", 1),
	}

	forget()
	var rivals sync.WaitGroup
	for i, lock := range locks {
		rivals.Go(func() {
			var err error
			isOver := rig.Poll(rig.Timeout, func() bool {
				err = testbed.TryOnce(t.Context(), lock)
				return !errors.Is(err, redlock.ErrNoQuorum)
			})
			if !isOver || !errors.Is(err, redlock.ErrBusy) {
				t.Errorf("rival %d got %v; want no quorum, and then a busy lock", i, err)
			}
		})
	}
	rivals.Wait()
	for _, lease := range leases {
		rig.Must(t, lease.Extend(t.Context()))
		rig.Must(t, lease.Release())
	}
	wantFenceAbove(t, fence, testbed.Acquire(t, locks[1]), tag+"mutex")
}

func TestLeasesOutliveARestartOfEveryNode(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	for name, nodes := range map[string]int{"the only one": 1, "all three": 3} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			servers := newOldBed(t, nodes, time.Hour).Servers
			wantLeasesToGoOn(t, rig.Addrs(servers), []string{"a", "b"}, func() {
				for _, s := range servers {
					rig.Must(t, s.Start())
				}
			})
		})
	}
}

func TestLeasesOutliveAFlushOfEveryNode(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	for name, nodes := range map[string]int{"the only one": 1, "all three": 3} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			servers := newOldBed(t, nodes, time.Hour).Servers
			wantLeasesToGoOn(t, rig.Addrs(servers), []string{"a", "b"}, func() { rig.RunOn(t, servers, "FLUSHALL") })
		})
	}
	t.Run("a cluster", func(t *testing.T) {
		t.Parallel()
		cluster := rig.StartCluster(t, rig.Access{})
		for _, m := range cluster.Masters {
			rig.Must(t, m.WaitUptime(reclaimTTL+time.Second))
		}
		wantLeasesToGoOn(t, []string{cluster.URL()}, keyOnEachShard(t, cluster), func() { rig.RunOn(t, serversOf(cluster), "FLUSHALL") })
	})
}

func TestLeasesOutliveAFailoverOfTheOnlyNode(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	master := rig.StartMember(t, rig.Access{})
	replica, proxy := rig.StartReplica(t, rig.Access{}, master), rig.StartProxy(t, master.Addr)
	rig.Must(t, replica.WaitUptime(reclaimTTL+time.Second))
	rig.RunOn(t, []*rig.Server{replica.Server}, "REPLICAOF", "127.0.0.1", rig.FreePort(t).Number) // so that it lacks the keys
	wantLeasesToGoOn(t, []string{proxy.Addr}, []string{"a", "b"}, func() {
		master.Kill()
		rig.RunOn(t, []*rig.Server{replica.Server}, "REPLICAOF", "NO", "ONE")
		proxy.Redirect(replica.Server)
	})
}

// The two were masters at once, and the old one gives the key to a rival as soon as its own copy has run out.
func TestALeaseEndsBeforeTheMasterThatItHasLeftFreesItsKey(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	servers := newOldBed(t, 2, time.Hour).Servers
	proxy := rig.StartProxy(t, servers[0].Addr)
	lease := testbed.Acquire(t, testbed.Open(t, []string{proxy.Addr}, reclaimOptions...).Mutex("k"))
	proxy.Redirect(servers[1])
	wantNoOverlap(t, lease, testbed.Open(t, []string{servers[0].Addr}, reclaimOptions...).Mutex("k"))
	rig.WantError(t, lease.Err(), redlock.ErrLost)
}

func TestLeasesOutliveARestartOfTheirShard(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	cluster := rig.StartCluster(t, rig.Access{}, "--cluster-require-full-coverage", "no")
	shard := cluster.Masters[1]
	rig.Must(t, shard.WaitUptime(2*reclaimTTL+time.Second))
	// A shard that has restarted serves nothing for its first two seconds, so the lease needs more time than the others.
	lease := testbed.Acquire(t, testbed.Open(t, []string{cluster.URL()}, redlock.WithTTL(2*reclaimTTL), redlock.WithMaxTTL(2*reclaimTTL)).
		Mutex(cluster.KeyOn(t, shard, "a")))
	until := lease.Until()
	rig.Must(t, shard.Start())
	rig.Eventually(t, "the lease is renewed or lost", func() bool { return lease.Err() != nil || lease.Until().Sub(until) > time.Second })
	rig.Must(t, lease.Err())
}

func TestExtendReclaimsItsKeys(t *testing.T) {
	t.Parallel()
	servers := newOldBed(t, 3, time.Hour).Servers
	client := testbed.Open(t, rig.Addrs(servers))
	lease := testbed.Acquire(t, client.MultiMutex([]string{"a", "b", "c"}, redlock.WithoutRenewal()))
	for _, s := range servers {
		rig.Must(t, s.Start())
	}
	rig.Must(t, lease.Extend(t.Context()))
	for _, s := range servers {
		if n := s.Admin.Exists(t.Context(), "a", "b", "c").Val(); n != 3 {
			t.Errorf("%s has %d of the keys", s.Addr, n)
		}
	}
}

func TestAMereMajorityInQuarantineConfirmsNothing(t *testing.T) {
	t.Parallel()
	servers := newOldBed(t, 3, time.Hour).Servers
	lease := testbed.Acquire(t, testbed.Open(t, rig.Addrs(servers)).Mutex("k"))
	servers[0].Kill()
	for _, s := range servers[1:] {
		rig.Must(t, s.Start())
	}
	for range 3 {
		rig.WantError(t, lease.Extend(t.Context()), redlock.ErrNoQuorum)
	}
	rig.Eventually(t, "the key is back on both", func() bool {
		return servers[1].Admin.Exists(t.Context(), "k").Val()+servers[2].Admin.Exists(t.Context(), "k").Val() == 2
	})
	rig.WantError(t, lease.Extend(t.Context()), redlock.ErrQuarantined)
}
