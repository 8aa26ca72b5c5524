package redlock_test

import (
	"context"
	"runtime"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/rig"
)

func TestReentryNeedsNoNetworkAndKeepsTheFence(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	client, proxies := bed.proxiedClient()
	outer := mustAcquire(t, client.Mutex("k"))
	bed.waitCopies("k", 5)
	sent := proxies.requestBytes()

	// Other options, a derived context and any depth make no difference.
	leases := []*redlock.Lease{outer}
	for i := range 100 {
		ctx := context.WithoutCancel(leases[i].Context())
		inner, err := client.Mutex("k", redlock.WithTTL(shortTTL), redlock.WithMaxHold(shortTTL)).TryAcquire(ctx)
		rig.Must(t, err)
		if mustFence(t, inner, "k") != mustFence(t, outer, "k") || !inner.Until().Equal(outer.Until()) {
			t.Fatalf("at depth %d the fence or the validity is not the outer lease's", i+1)
		}
		leases = append(leases, inner)
	}
	for i := len(leases) - 1; i > 0; i-- {
		rig.Must(t, leases[i].Release())
		wantError(t, waitEnded(t, leases[i]), redlock.ErrNotHeld)
		rig.Must(t, leases[i-1].Err())
	}
	if n := proxies.requestBytes() - sent; n != 0 {
		t.Fatalf("%d bytes were sent", n)
	}
}

func TestLastReleaseInAnyOrderFreesTheKey(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	lock, rival := bed.client().Mutex("k"), bed.client().Mutex("k")
	for _, order := range [][]int{{0, 1, 2}, {0, 2, 1}, {1, 0, 2}, {1, 2, 0}, {2, 0, 1}, {2, 1, 0}} {
		leases := []*redlock.Lease{mustAcquire(t, lock)}
		for i := range 2 {
			leases = append(leases, mustAcquireIn(leases[i].Context(), t, lock))
		}
		bed.waitCopies("k", 5)
		last := leases[order[2]]
		for _, i := range order[:2] {
			rig.Must(t, leases[i].Release())
			wantError(t, leases[i].Release(), redlock.ErrNotHeld) // and does not count again
			rig.Must(t, last.Extend(t.Context()))
			wantError(t, tryOnce(t.Context(), rival), redlock.ErrBusy)
		}
		rig.Must(t, last.Release())
		bed.waitCopies("k", 0)
	}
}

func TestSiblingsTakeTurns(t *testing.T) {
	t.Parallel()
	lock := newTestbed(t).client().Mutex("k")
	total := 0
	rig.Must(t, lock.Do(patientContext(t), func(ctx context.Context) error {
		group, ctx := errgroup.WithContext(ctx)
		for range 50 {
			group.Go(func() error {
				return lock.Do(ctx, func(context.Context) error {
					seen := total
					runtime.Gosched()
					total = seen + 1
					return nil
				})
			})
		}
		return group.Wait()
	}))
	if total != 50 {
		t.Fatalf("total = %d; want 50", total)
	}
}

func TestSiblingOfANestedLeaseIsKeptOut(t *testing.T) {
	t.Parallel()
	client := newTestbed(t).client()
	lock := client.Mutex("k")
	outer := mustAcquire(t, lock)
	ctx := outer.Context()
	inner := mustAcquireIn(ctx, t, lock)

	wantError(t, tryOnce(ctx, lock), redlock.ErrBusy)
	err := client.Mutex("k", redlock.WithMaxWait(50*time.Millisecond)).Do(ctx, mustNotRun(t))
	wantError(t, err, redlock.ErrBusy)
	wantNoMatch(t, err, context.DeadlineExceeded)
	brief, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
	defer cancel()
	wantError(t, lock.Do(brief, mustNotRun(t)), redlock.ErrBusy, context.DeadlineExceeded)

	// The inner lease's own nested lease keeps siblings out after it has gone.
	innermost := mustAcquireIn(inner.Context(), t, lock)
	rig.Must(t, inner.Release())
	wantError(t, tryOnce(ctx, lock), redlock.ErrBusy)
	rig.Must(t, innermost.Release())
	rig.Must(t, tryOnce(ctx, lock))
}

func TestLostLeaseIsNeverReplacedByAFreshOne(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	lock := bed.client().Mutex("k")
	outer := mustAcquire(t, lock)
	detached := context.WithoutCancel(outer.Context())
	inner := mustAcquireIn(detached, t, lock)
	sibling := inBackground(func() error { return lock.Do(detached, mustNotRun(t)) })
	bed.waitCopies("k", 5)

	runOn(t, bed.servers, "DEL", "k")
	wantError(t, inner.Extend(t.Context()), redlock.ErrLost)
	wantError(t, receive(t, sibling), redlock.ErrLost)
	for _, lease := range []*redlock.Lease{inner, outer} {
		wantError(t, waitEnded(t, lease), redlock.ErrLost)
		wantError(t, tryOnce(detached, lock), redlock.ErrLost)
		wantError(t, lease.Release(), redlock.ErrLost)
	}
	wantError(t, lock.Do(detached, mustNotRun(t)), redlock.ErrLost)
	if n := bed.copies("k"); n != 0 {
		t.Fatalf("%d nodes have the key again", n)
	}
	rig.Must(t, tryOnce(redlock.WithoutLeases(detached), lock))
}

func TestKeyIsAcquiredAfreshAfterACleanRelease(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	lock := bed.client().Mutex("k")
	first := mustAcquire(t, lock)
	fence := mustFence(t, first, "k")
	rig.Must(t, first.Release())
	bed.waitCopies("k", 0)

	second := mustAcquireIn(context.WithoutCancel(first.Context()), t, lock)
	bed.waitCopies("k", 5)
	if got := mustFence(t, second, "k"); got <= fence {
		t.Fatalf("fence = %d after %d", got, fence)
	}
}

func TestReentryIsPerKeyAndClient(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	client := bed.client()
	a := mustAcquire(t, client.Mutex("a"))
	b := mustAcquireIn(a.Context(), t, client.Mutex("b"))
	bed.waitCopies("b", 5)

	rig.Must(t, tryOnce(b.Context(), client.Mutex("a"))) // through a lease on another key
	wantError(t, tryOnce(a.Context(), client.Mutex("b")), redlock.ErrBusy)
	wantError(t, tryOnce(a.Context(), bed.client().Mutex("a")), redlock.ErrBusy)
}

func TestWithoutLeasesHidesLeasesAndNothingElse(t *testing.T) {
	t.Parallel()
	lock := newTestbed(t).client().Mutex("k")
	type requestID struct{}
	lease := mustAcquireIn(context.WithValue(patientContext(t), requestID{}, 7), t, lock)
	ctx := redlock.WithoutLeases(lease.Context())

	wantError(t, tryOnce(ctx, lock), redlock.ErrBusy)
	_, err := redlock.Fence(ctx, "k")
	wantError(t, err, redlock.ErrNotHeld)
	if got := ctx.Value(requestID{}); got != 7 {
		t.Fatalf("value = %v; want 7", got)
	}
	rig.Must(t, lease.Release())
	receive(t, ctx.Done())
}
