package redlock_test

import (
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/rig"
)

// waitRenewedPast returns once the lease has outlived the given time.
func waitRenewedPast(t *testing.T, lease *redlock.Lease, when time.Time) {
	t.Helper()
	time.Sleep(time.Until(when) + 100*time.Millisecond)
	rig.Must(t, lease.Err())
	rig.Must(t, lease.Context().Err())
}

func TestLeaseRenewsItselfWithTwoNodesDown(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	lease := mustAcquire(t, bed.client().Mutex("k", redlock.WithTTL(shortTTL)))
	bed.waitCopies("k", 5)
	bed.servers[0].Kill()
	bed.servers[1].Kill()

	waitRenewedPast(t, lease, time.Now().Add(2*shortTTL))
	wantError(t, tryOnce(t.Context(), bed.client().Mutex("k")), redlock.ErrBusy)
	rig.Must(t, lease.Release())
}

func TestExtendKeepsAnUnrenewedLeaseAlive(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	lease := mustAcquire(t, bed.client().Mutex("k", redlock.WithTTL(shortTTL), redlock.WithoutRenewal()))
	for range 4 {
		time.Sleep(shortTTL / 3)
		rig.Must(t, lease.Extend(t.Context()))
	}
	rig.Must(t, lease.Context().Err())
	wantError(t, tryOnce(t.Context(), bed.client().Mutex("k")), redlock.ErrBusy)
	wantError(t, waitEnded(t, lease), redlock.ErrLost) // Extend did not switch renewal on
}

func TestRenewalNeitherShortensNorTouchesAnothersKey(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	client, proxies := bed.proxiedClient()
	lease := mustAcquire(t, client.Mutex("k"))
	bed.waitCopies("k", 5)
	longer, shorter, foreign := bed.servers[0], bed.servers[1], bed.servers[2]
	rig.Must(t, longer.Admin.PExpire(t.Context(), "k", time.Hour).Err())
	rig.Must(t, shorter.Admin.PExpire(t.Context(), "k", longTTL/2).Err())
	rig.Must(t, foreign.Admin.Set(t.Context(), "k", "someone else", longTTL/2).Err())

	for range 2 { // the second round follows the first one's repair
		rig.Must(t, lease.Extend(t.Context()))
		proxies.waitIdle(t)
	}
	left := func(s *rig.Server) time.Duration { return s.Admin.PTTL(t.Context(), "k").Val() }
	rig.Eventually(t, "the shorter expiry is extended", func() bool { return left(shorter) > longTTL/2 })
	if left(longer) <= longTTL {
		t.Errorf("an expiry of one hour was cut to %v", left(longer))
	}
	if left(foreign) > longTTL/2 {
		t.Errorf("another's key was extended to %v", left(foreign))
	}
	wantValue(t, bed.servers[2:3], "k", "someone else")
}

func TestLeaseIsLostEarlyOnlyWhenAMajorityLacksIt(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	client, proxies := bed.proxiedClient(redlock.WithNodeTimeout(time.Second))
	lease := mustAcquire(t, client.Mutex("k"))
	bed.waitCopies("k", 5)
	until := lease.Until()

	// Two confirm, two deny, and the node that would decide is out of reach.
	runOn(t, bed.servers[:3], "DEL", "k")
	proxies[2].Cut()
	err := lease.Extend(t.Context())
	wantError(t, err, redlock.ErrNoQuorum)
	wantNoMatch(t, err, redlock.ErrLost)
	rig.Must(t, lease.Err())
	if !lease.Until().Equal(until) {
		t.Fatalf("an unconfirmed renewal moved Until by %v", lease.Until().Sub(until))
	}

	proxies.heal(t)
	rig.Eventually(t, "the third node is heard", func() bool { return lease.Extend(t.Context()) != nil && lease.Err() != nil })
	wantError(t, waitEnded(t, lease), redlock.ErrLost)
	if n := bed.copies("k"); n > 2 {
		t.Fatalf("%d nodes have the key: it was repaired without a confirmed renewal", n)
	}
}

func TestRenewalFindsThatTheLockWasTaken(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	lease := mustAcquire(t, bed.client().Mutex("k", redlock.WithTTL(3*shortTTL)))
	bed.waitCopies("k", 5)
	runOn(t, bed.servers[:3], "SET", "k", "someone else")
	until := lease.Until()

	wantError(t, waitEnded(t, lease), redlock.ErrLost)
	if !time.Now().Before(until) {
		t.Fatal("the holder was told only when the lease ran out")
	}
}

func TestRenewalRetriesThroughAnOutage(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	const ttl = 3 * shortTTL
	client, proxies := bed.proxiedClient(redlock.WithTTL(ttl), redlock.WithNodeTimeout(time.Second))
	lease := mustAcquire(t, client.Mutex("k"))
	bed.waitCopies("k", 5)
	until := lease.Until()

	proxies.each((*rig.Proxy).Cut)
	time.Sleep(ttl / 2) // the renewal that was due has failed
	proxies.heal(t)
	waitRenewedPast(t, lease, until)
}

func TestRenewalConfirmedTooLateDoesNotCount(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	client, proxies := bed.proxiedClient(redlock.WithTTL(shortTTL), redlock.WithNodeTimeout(longTTL))
	lease := mustAcquire(t, client.Mutex("k"))
	bed.waitCopies("k", 5)
	runOn(t, bed.servers, "PEXPIRE", "k", longTTL.Milliseconds()) // so the nodes will confirm
	proxies.each(delayRepliesUntilHealed)

	wantError(t, waitEnded(t, lease), redlock.ErrLost)
	proxies.heal(t)
	proxies.waitIdle(t)
	wantError(t, lease.Err(), redlock.ErrLost)
	wantError(t, lease.Extend(t.Context()), redlock.ErrLost)
}

func TestNewLeaseRenewsAfterAnOutageLostTheLast(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	client, proxies := bed.proxiedClient(redlock.WithTTL(shortTTL))
	lock := client.Mutex("k")
	lost := mustAcquire(t, lock)
	proxies.each((*rig.Proxy).Cut)
	wantError(t, waitEnded(t, lost), redlock.ErrLost)

	proxies.heal(t)
	lease := mustAcquire(t, lock)
	wantError(t, lost.Release(), redlock.ErrLost)
	waitRenewedPast(t, lease, lease.Until())
}

func TestRepairRetakesFreeNodesAndLowersNoCounter(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	bed.setCounters(ahead, ahead, ahead, ahead, ahead)
	lease := mustAcquire(t, bed.client().Mutex("k", redlock.WithTTL(shortTTL)))
	bed.waitCopies("k", 5)
	value := bed.servers[4].Admin.Get(t.Context(), "k").Val()

	bed.setCounters(1, ahead+100)
	runOn(t, bed.servers[:2], "DEL", "k")
	bed.waitCopies("k", 5)
	wantValue(t, bed.servers, "k", value)
	bed.waitCounters(ahead+1, ahead+100, ahead+1, ahead+1, ahead+1)
	if left := bed.servers[0].Admin.PTTL(t.Context(), "k").Val(); left <= 0 || left > shortTTL {
		t.Fatalf("the repaired key has %v to live; want at most the TTL, %v", left, shortTTL)
	}
	rig.Must(t, lease.Release())
}

func TestMaxHoldEndsALeaseThatKeepsRenewing(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	const maxHold = shortTTL + shortTTL/2
	before := time.Now()
	lease := mustAcquire(t, bed.client().Mutex("k", redlock.WithTTL(shortTTL), redlock.WithMaxHold(maxHold)))
	after := time.Now()

	wantError(t, waitEnded(t, lease), redlock.ErrLost)
	if age := time.Since(before); age < maxHold || lease.Until().After(after.Add(maxHold)) {
		t.Fatalf("lost at the age of %v, valid for %v; want %v", age, lease.Until().Sub(before), maxHold)
	}
	wantError(t, lease.Extend(t.Context()), redlock.ErrLost)
	mustAcquire(t, bed.client().Mutex("k")) // with no Release from the stuck holder
}

func TestMaxHoldBelowTheTTLCapsTheValidity(t *testing.T) {
	t.Parallel()
	lease := mustAcquire(t, newTestbed(t).client().Mutex("k", redlock.WithMaxHold(shortTTL)))
	limit := time.Now().Add(shortTTL)
	rig.Must(t, lease.Extend(t.Context()))
	if lease.Until().After(limit) {
		t.Fatalf("Until is %v past the longest hold", lease.Until().Sub(limit))
	}
	wantError(t, waitEnded(t, lease), redlock.ErrLost)
}
