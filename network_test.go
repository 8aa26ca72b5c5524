package redlock_test

import (
	"context"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/rig"
)

func TestOnlyTheMajoritySideOfAPartitionLocks(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	small, large := bed.network(), bed.network()
	small[2:].each((*rig.Proxy).Cut)
	large[:2].each((*rig.Proxy).Cut)
	minority := openClient(t, small.addrs(), unguarded()...)
	majority := openClient(t, large.addrs(), unguarded()...)

	wantError(t, tryOnce(t.Context(), minority.Mutex("k")), redlock.ErrNoQuorum)
	mustAcquire(t, majority.Mutex("k"))
	wantError(t, tryOnce(t.Context(), minority.Mutex("k")), redlock.ErrNoQuorum)
	bed.waitCopies("k", 3)
}

func TestRepliesAfterTheTTLGiveNoLease(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	client, proxies := bed.proxiedClient(redlock.WithTTL(shortTTL), redlock.WithNodeTimeout(longTTL))
	proxies.each(delayRepliesUntilHealed)

	result := inBackground(func() error { return tryOnce(t.Context(), client.Mutex("k")) })
	bed.waitCopies("k", 5)
	bed.waitCopies("k", 0)
	proxies.heal(t)
	wantError(t, receive(t, result), redlock.ErrNoQuorum)
	proxies.waitIdle(t)
	if n := bed.copies("k"); n != 0 {
		t.Fatalf("%d nodes have the key again", n)
	}
}

func TestRepliesAfterTheValidityAreRolledBack(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	// The validity ends over a second before the TTL does.
	client, proxies := bed.proxiedClient(
		redlock.WithTTL(2*shortTTL), redlock.WithDriftFactor(0.4), redlock.WithNodeTimeout(longTTL))
	proxies.each(delayRepliesUntilHealed)

	result := inBackground(func() error { return tryOnce(t.Context(), client.Mutex("k")) })
	bed.waitCopies("k", 5)
	runOn(t, bed.servers, "PERSIST", "k") // now only a roll-back can clear it
	wantError(t, receive(t, result), redlock.ErrNoQuorum)
	proxies.heal(t)
	bed.waitCopies("k", 0)
}

// replyLosses are the two ways to lose the reply to a request that has run.
var replyLosses = map[string]func(*rig.Proxy){
	"connection breaks": (*rig.Proxy).BreakOnNextReply,
	"silence":           (*rig.Proxy).DropReplies,
}

func TestLostAcquireReplyLeavesNoOrphan(t *testing.T) {
	t.Parallel()
	for name, loseReply := range replyLosses {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			bed := newTestbed(t)
			client, proxies := bed.proxiedClient(redlock.WithNodeTimeout(time.Second))
			bed.setCounters(ahead, ahead, ahead, ahead, ahead)
			proxies.each(loseReply)

			// Sent twice, the acquire would meet its own key or count twice.
			err := tryOnce(t.Context(), client.Mutex("k"))
			wantError(t, err, redlock.ErrNoQuorum)
			wantNoMatch(t, err, redlock.ErrBusy)
			bed.waitCounters(ahead+1, ahead+1, ahead+1, ahead+1, ahead+1)

			proxies.heal(t)
			bed.waitCopies("k", 0)
			rig.Must(t, tryOnce(t.Context(), client.Mutex("k")))
		})
	}
}

func TestNextAttemptDoesNotMeetTheKeyOfALostOne(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	client, proxies := bed.proxiedClient()
	for range 10 {
		proxies.each((*rig.Proxy).BreakOnNextReply)
		for range 3 {
			wantNoMatch(t, tryOnce(t.Context(), client.Mutex("k")), redlock.ErrBusy, redlock.ErrLost)
		}
	}
	proxies.heal(t)
	bed.waitCopies("k", 0)
}

func TestLostReleaseReplyIsNoLoss(t *testing.T) {
	t.Parallel()
	for name, loseReply := range replyLosses {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			bed := newTestbed(t)
			client, proxies := bed.proxiedClient(redlock.WithNodeTimeout(time.Second))
			lease := mustAcquire(t, client.Mutex("k"))
			bed.waitCopies("k", 5)
			proxies.waitIdle(t)

			proxies.each(loseReply)
			rig.Must(t, lease.Release()) // though a repeat finds the key absent
			bed.waitCopies("k", 0)
			wantError(t, lease.Err(), redlock.ErrNotHeld)
		})
	}
}

func TestLateReleaseLeavesTheNextHoldAlone(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	client, proxies := bed.proxiedClient(redlock.WithNodeTimeout(time.Second))
	lock := client.Mutex("k")
	first := mustAcquire(t, lock)
	bed.waitCopies("k", 5)
	proxies.waitIdle(t)

	proxies.each((*rig.Proxy).HoldRequests)
	rig.Must(t, first.Release())
	for _, p := range proxies {
		rig.Eventually(t, "the release is held up", func() bool { return p.Held() > 0 })
	}
	proxies.heal(t)
	bed.waitCopies("k", 0) // by a repeat, on a new connection
	second := mustAcquire(t, lock)
	bed.waitCopies("k", 5)

	proxies.each((*rig.Proxy).DeliverHeld)
	proxies.waitIdle(t)
	if n := bed.copies("k"); n != 5 {
		t.Fatalf("%d nodes have the key after the old release; want 5", n)
	}
	rig.Must(t, second.Extend(t.Context()))
}

func TestCancelledAcquireIsRolledBack(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	client, proxies := bed.proxiedClient(redlock.WithNodeTimeout(longTTL))
	proxies.each(delayRepliesUntilHealed)

	ctx, cancel := context.WithCancel(t.Context())
	result := inBackground(func() error { return client.Mutex("k").Do(ctx, doNothing) })
	bed.waitCopies("k", 5)
	cancel()
	wantError(t, receive(t, result), context.Canceled)
	proxies.heal(t)
	bed.waitCopies("k", 0)
}

func TestReleaseIsDeliveredWhenTheNetworkHeals(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	client, proxies := bed.proxiedClient(redlock.WithNodeTimeout(time.Second))
	lease := mustAcquire(t, client.Mutex("k"))
	bed.waitCopies("k", 5)

	proxies.each((*rig.Proxy).Cut)
	rig.Must(t, lease.Release())
	time.Sleep(time.Second) // long enough for several repeats to fail
	if n := bed.copies("k"); n != 5 {
		t.Fatalf("%d nodes have the key behind the cut; want 5", n)
	}
	proxies.heal(t)
	bed.waitCopies("k", 0)
}

func TestReleaseFollowsItsAcquireOnASlowNode(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	client, proxies := bed.proxiedClient(redlock.WithNodeTimeout(longTTL))
	bed.setCounters(ahead, ahead, ahead, ahead, ahead)
	proxies[0].HoldRequests()
	lease := mustAcquire(t, client.Mutex("k"))
	rig.Eventually(t, "the acquire is held up", func() bool { return proxies[0].Held() == 1 })
	proxies.heal(t) // a release on another connection would now overtake it

	rig.Must(t, lease.Release())
	bed.waitCopies("k", 0)
	proxies[0].DeliverHeld()
	bed.waitCounters(ahead+1, ahead+1, ahead+1, ahead+1, ahead+1)
	bed.waitCopies("k", 0)
}

func TestCutOffHolderIsToldBeforeARivalEnters(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*rig.Proxy){"cut": (*rig.Proxy).Cut, "hung": (*rig.Proxy).Hang} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			bed := newTestbed(t)
			// The drift allowance is also the time that a timer has to fire.
			client, proxies := bed.proxiedClient(redlock.WithTTL(3*time.Second), redlock.WithDriftFactor(0.25))
			lease := mustAcquire(t, client.Mutex("k"))
			bed.waitCopies("k", 5)

			proxies.each(fault)
			mustAcquire(t, bed.client().Mutex("k"))
			wantError(t, context.Cause(lease.Context()), redlock.ErrLost)
			wantError(t, lease.Err(), redlock.ErrLost)
		})
	}
}

func TestCallsEndWithTheirContextWhenAllNodesHang(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	client, proxies := bed.proxiedClient(redlock.WithNodeTimeout(longTTL))
	lease := mustAcquire(t, client.Mutex("held"))
	proxies.each((*rig.Proxy).Hang)

	for name, call := range map[string]func(context.Context) error{
		"TryAcquire": func(ctx context.Context) error { return tryOnce(ctx, client.Mutex("a")) },
		"Do":         func(ctx context.Context) error { return client.Mutex("b").Do(ctx, doNothing) },
		"Extend":     lease.Extend,
	} {
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		start := time.Now()
		wantError(t, receive(t, inBackground(func() error { return call(ctx) })), context.DeadlineExceeded)
		if took := time.Since(start); took > 2500*time.Millisecond { // go-redis alone takes 5 s
			t.Errorf("%s took %v", name, took)
		}
		cancel()
	}
	rig.Must(t, lease.Err())
}

func TestNodeTimeoutBoundsCallsWhenAllNodesHang(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	const timeout = time.Second
	client, proxies := bed.proxiedClient(redlock.WithNodeTimeout(timeout))
	lease := mustAcquire(t, client.Mutex("held"))
	proxies.each((*rig.Proxy).Hang)

	timed := func(call func() error) error {
		t.Helper()
		start := time.Now()
		err := receive(t, inBackground(call))
		if took := time.Since(start); took > timeout+2*time.Second {
			t.Fatalf("the call took %v with a node timeout of %v", took, timeout)
		}
		return err
	}
	err := timed(func() error { return tryOnce(t.Context(), client.Mutex("k")) })
	wantError(t, err, redlock.ErrNoQuorum)
	wantNoMatch(t, err, context.DeadlineExceeded, redlock.ErrBusy)

	err = timed(func() error { return lease.Extend(t.Context()) })
	wantError(t, err, redlock.ErrNoQuorum)
	wantNoMatch(t, err, context.DeadlineExceeded, redlock.ErrLost)

	rig.Must(t, timed(lease.Release))
}

func TestRefusalDoesNotWaitForHungNodes(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ taken, hung int }{"busy majority": {3, 2}, "split vote": {2, 1}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			bed := newTestbed(t)
			client, proxies := bed.proxiedClient(redlock.WithNodeTimeout(longTTL))
			runOn(t, bed.servers[:c.taken], "SET", "k", "someone else")
			proxies[5-c.hung:].each((*rig.Proxy).Hang)

			err := tryOnce(patientContext(t), client.Mutex("k"))
			wantError(t, err, redlock.ErrBusy)
			wantNoMatch(t, err, context.DeadlineExceeded)
		})
	}
}
