package redlock_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/rig"
	"github.com/redlock/redlock/internal/script"
)

// forEachWayToHold runs a test on new servers for each way to hold the key "k".
func forEachWayToHold(t *testing.T, test func(t *testing.T, b *testbed, lock func(*redlock.Client) *redlock.Lock)) {
	t.Parallel()
	for name, lock := range map[string]func(*redlock.Client) *redlock.Lock{
		"mutex":  func(c *redlock.Client) *redlock.Lock { return c.Mutex("k") },
		"reader": func(c *redlock.Client) *redlock.Lock { return c.ReadMutex("k") },
		"permit": func(c *redlock.Client) *redlock.Lock { return c.Semaphore("k", 3) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newTestbed(t), lock)
		})
	}
}

func TestForceReleaseHandsTheLockToAWaiter(t *testing.T) {
	t.Parallel()
	b := newTestbed(t)
	operator := b.client()
	old := mustAcquire(t, b.client().MultiMutex([]string{"k", "other"}))
	oldFence := mustFence(t, old, "k")
	var next *redlock.Lease
	waiter := b.client().Mutex("k")
	wait := inBackground(func() (err error) {
		next, err = waiter.Acquire(t.Context())
		return err
	})
	rig.Eventually(t, "the waiter is in line", func() bool { return mustInspect(t, operator, "k").Waiters == 1 })

	rig.Must(t, operator.ForceRelease(t.Context(), "k"))
	rig.Must(t, receive(t, wait))
	if fence := mustFence(t, next, "k"); fence <= oldFence {
		t.Errorf("fence = %d; want more than %d", fence, oldFence)
	}
	wantError(t, old.Extend(t.Context()), redlock.ErrLost)
	wantError(t, old.Release(), redlock.ErrLost)
	rig.Must(t, next.Extend(t.Context()))
}

func TestForceReleaseIsFoundByTheNextRenewal(t *testing.T) {
	forEachWayToHold(t, func(t *testing.T, b *testbed, lock func(*redlock.Client) *redlock.Lock) {
		lease := mustAcquire(t, lock(b.client(redlock.WithTTL(shortTTL))))
		b.waitCopies("k", 5)
		rig.Must(t, b.client().ForceRelease(t.Context(), "k"))
		err := waitEnded(t, lease)
		wantError(t, err, redlock.ErrLost)
		wantMention(t, err, "gone from a majority")
	})
}

func TestForceReleaseEvictsEverySharer(t *testing.T) {
	t.Parallel()
	b := newTestbedOf(t, 1, rig.Config{})
	client := b.client()
	for lock, holders := range map[*redlock.Lock]int{client.ReadMutex("k"): script.MaxBatch + 1, client.Semaphore("k", 8): 8} {
		leases := make([]*redlock.Lease, holders)
		for i := range leases {
			leases[i] = mustAcquire(t, lock)
		}
		rig.Must(t, client.ForceRelease(t.Context(), "k"))
		rig.Must(t, tryOnce(t.Context(), client.Mutex("k")))
		for _, lease := range leases {
			wantError(t, lease.Extend(t.Context()), redlock.ErrLost)
		}
		rig.Must(t, tryOnce(t.Context(), lock)) // the marker bars the old holds alone
	}
}

// stallRepairs renews a lease on "k" that the last two nodes have lost, and leaves the repairs that
// follow in the network, until DeliverHeld.
func (b *testbed) stallRepairs(lease *redlock.Lease, proxies network) {
	b.t.Helper()
	b.waitCopies("k", 5)
	proxies.waitIdle(b.t)
	runOn(b.t, b.servers[3:], "FLUSHALL")
	replied := []int{proxies[3].Traffic().ReplyBytes, proxies[4].Traffic().ReplyBytes}
	proxies[3:].each(delayRepliesUntilHealed)
	rig.Must(b.t, lease.Extend(b.t.Context()))
	for i, p := range proxies[3:] {
		rig.Eventually(b.t, "the node has refused the renewal", func() bool { return p.Traffic().ReplyBytes > replied[i] })
		p.HoldRequests()
		p.DelayReplies(0)
		rig.Eventually(b.t, "the repair is on its way", func() bool { return p.Held() == 1 })
	}
}

func TestForceReleaseBarsARepairThatArrivesLate(t *testing.T) {
	forEachWayToHold(t, func(t *testing.T, b *testbed, lock func(*redlock.Client) *redlock.Lock) {
		holder, proxies := b.proxiedClient()
		lease := mustAcquire(t, lock(holder))

		// Unopposed, these very requests bring the key back.
		b.stallRepairs(lease, proxies)
		proxies.each((*rig.Proxy).DeliverHeld)
		b.waitCopies("k", 5)

		// The operator misses one node, whose copy and the two repairs would make a majority again.
		b.stallRepairs(lease, proxies)
		operator, operatorProxies := b.proxiedClient()
		operatorProxies[0].Cut()
		rig.Must(t, operator.ForceRelease(t.Context(), "k"))
		operatorProxies[1:].waitIdle(t)
		proxies.each((*rig.Proxy).DeliverHeld)
		proxies.waitIdle(t)

		if n := b.copies("k"); n != 1 {
			t.Fatalf("%d nodes have the key; want only the one that the operator missed", n)
		}
		wantError(t, lease.Extend(t.Context()), redlock.ErrLost)
		rig.Must(t, tryOnce(t.Context(), b.client().Mutex("k")))
	})
}

func TestForceReleaseOutlastsAnAcquireThatArrivesLate(t *testing.T) {
	forEachWayToHold(t, func(t *testing.T, b *testbed, lock func(*redlock.Client) *redlock.Lock) {
		holder, proxies := b.proxiedClient(redlock.WithoutRenewal())
		rig.Must(t, tryOnce(t.Context(), holder.Mutex("connect")))
		proxies.waitIdle(t)
		proxies[3:].each((*rig.Proxy).HoldRequests)
		lease := mustAcquire(t, lock(holder))
		rig.Eventually(t, "two acquires are held", func() bool { return proxies[3].Held() > 0 && proxies[4].Held() > 0 })

		// The copy that the operator misses and the two late ones make a majority again.
		operator, operatorProxies := b.proxiedClient()
		operatorProxies[0].Cut()
		rig.Must(t, operator.ForceRelease(t.Context(), "k"))
		operatorProxies[1:].waitIdle(t)
		proxies.each((*rig.Proxy).DeliverHeld)
		b.waitCopies("k", 3)

		wantError(t, lease.Extend(t.Context()), redlock.ErrLost)
	})
}

func TestForceReleaseRacesARenewalWhoseRepliesAreLost(t *testing.T) {
	forEachWayToHold(t, func(t *testing.T, b *testbed, lock func(*redlock.Client) *redlock.Lock) {
		holder, proxies := b.proxiedClient()
		lease := mustAcquire(t, lock(holder))
		b.waitCopies("k", 5)
		proxies.waitIdle(t)

		proxies.each((*rig.Proxy).DropReplies)
		renewal := inBackground(func() error { return lease.Extend(t.Context()) })
		rig.Eventually(t, "the renewal has reached every node", func() bool {
			return !slices.ContainsFunc(proxies, func(p *rig.Proxy) bool { return p.Traffic().Unanswered == 0 })
		})
		rig.Must(t, b.client().ForceRelease(t.Context(), "k"))
		b.waitCopies("k", 0)
		proxies.each((*rig.Proxy).Disconnect)
		wantError(t, receive(t, renewal), redlock.ErrNoQuorum)
		proxies.heal(t)

		rig.Eventually(t, "a renewal gets through", func() bool { return lease.Extend(t.Context()) == nil || lease.Err() != nil })
		wantError(t, lease.Err(), redlock.ErrLost)
		rig.Must(t, holder.Close()) // sends whatever it still has
		if n := b.copies("k"); n != 0 {
			t.Fatalf("the key is back on %d nodes", n)
		}
	})
}

func TestForceReleaseMarkerOutlastsTheHoldAndExpires(t *testing.T) {
	t.Parallel()
	b := newTestbedOf(t, 1, rig.Config{})
	mustAcquire(t, b.client().Mutex("k"))
	// The operator's own TTL says nothing of the holder's.
	rig.Must(t, b.client(redlock.WithTTL(shortTTL)).ForceRelease(t.Context(), "k"))
	key := script.NewKey("", "k")
	if left := b.servers[0].Admin.PTTL(t.Context(), key.Barred()).Val(); left <= longTTL || left > 3*longTTL {
		t.Fatalf("the marker lasts %v; want somewhat more than the TTL of %v", left, longTTL)
	}
}

func TestForceReleaseSparesWhoeverAcquiresMeanwhile(t *testing.T) {
	t.Parallel()
	b := newTestbedOf(t, 1, rig.Config{})
	old := mustAcquire(t, b.client().Mutex("k"))
	operator, proxies := b.proxiedClient()
	replied := proxies[0].Traffic().ReplyBytes
	proxies.each(delayRepliesUntilHealed)
	force := inBackground(func() error { return operator.ForceRelease(t.Context(), "k") })
	rig.Eventually(t, "the node has named the holder", func() bool { return proxies[0].Traffic().ReplyBytes > replied })

	rig.Must(t, old.Release())
	next := mustAcquire(t, b.client().Mutex("k"))
	proxies.heal(t)
	rig.Must(t, receive(t, force))
	rig.Must(t, next.Extend(t.Context()))
}

func TestForceReleaseOfWhatIsNotOurLock(t *testing.T) {
	t.Parallel()
	b := newTestbedOf(t, 3, rig.Config{})
	client := b.client()
	rig.Must(t, client.ForceRelease(t.Context(), "free"))
	if keys := b.servers[0].Admin.DBSize(t.Context()).Val(); keys != 0 {
		t.Fatalf("releasing a free key left %d keys", keys)
	}

	for i := range b.servers {
		runOn(t, b.servers[i:i+1], "SET", "foreign", fmt.Sprint("token ", i))
	}
	rig.Must(t, client.ForceRelease(t.Context(), "foreign"))
	b.waitCopies("foreign", 0)

	runOn(t, b.servers, "HSET", "data", "balance", 100)
	err := client.ForceRelease(t.Context(), "data")
	wantError(t, err, redlock.ErrInvalid)
	wantMention(t, err, `"data"`, "no lock")
	b.waitCopies("data", 3)
}

func TestForceReleaseWithoutAQuorumTouchesNothing(t *testing.T) {
	t.Parallel()
	b := newTestbed(t)
	mustAcquire(t, b.client().Mutex("k"))
	b.waitCopies("k", 5)
	operator, proxies := b.proxiedClient()
	proxies[:3].each((*rig.Proxy).Cut)
	wantError(t, operator.ForceRelease(t.Context(), "k"), redlock.ErrNoQuorum)
	rig.Must(t, operator.Close())
	if n := b.copies("k"); n != 5 {
		t.Fatalf("%d nodes have the key; want all", n)
	}
}
