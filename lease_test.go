package redlock_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/rig"
)

// wantValidity checks that the lease lasts for validity from a moment between
// earliest and latest.
func wantValidity(t *testing.T, lease *redlock.Lease, validity time.Duration, earliest, latest time.Time) {
	t.Helper()
	const rounding = time.Microsecond
	if start := lease.Until().Add(-validity); start.Before(earliest.Add(-rounding)) || start.After(latest.Add(rounding)) {
		t.Fatalf("the lease ends %v after the earliest start; want %v to %v",
			lease.Until().Sub(earliest), validity, validity+latest.Sub(earliest))
	}
}

func TestValidityIsTheTTLLessTheDrift(t *testing.T) {
	t.Parallel()
	bed := newTestbedOf(t, 1, rig.Config{})
	for name, c := range map[string]struct {
		opts     []redlock.Option
		lockOpts []redlock.LockOption
		want     time.Duration
	}{
		"defaults":     {want: 9898 * time.Millisecond},
		"client's TTL": {opts: []redlock.Option{redlock.WithTTL(100 * time.Second)}, want: 98998 * time.Millisecond},
		"drift factor": {opts: []redlock.Option{redlock.WithDriftFactor(0.2)}, want: 7998 * time.Millisecond},
		"lock's TTL wins": {
			opts:     []redlock.Option{redlock.WithTTL(100 * time.Second)},
			lockOpts: []redlock.LockOption{redlock.WithTTL(20 * time.Second)},
			want:     19798 * time.Millisecond,
		},
	} {
		t.Run(name, func(t *testing.T) {
			client := openClient(t, rig.Addrs(bed.servers), append(c.opts, redlock.WithoutQuarantine())...)
			before := time.Now()
			lease := mustAcquire(t, client.Mutex(name, c.lockOpts...))
			wantValidity(t, lease, c.want, before, time.Now())
		})
	}
}

func TestValidityRunsFromBeforeTheRequest(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	client, proxies := bed.proxiedClient(redlock.WithTTL(100 * time.Second))
	const validity, delay = 98998 * time.Millisecond, 300 * time.Millisecond
	proxies.each(func(p *rig.Proxy) { p.DelayReplies(delay) })

	before := time.Now()
	lease := mustAcquire(t, client.Mutex("k"))
	wantValidity(t, lease, validity, before, time.Now().Add(-delay))

	before = time.Now()
	rig.Must(t, lease.Extend(t.Context()))
	wantValidity(t, lease, validity, before, time.Now().Add(-delay))
}

func TestSuspendedHolderKnowsAtOnceThatItsLeaseIsOver(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	var slept atomic.Int64 // a suspend moves the wall clock alone
	client, proxies := bed.proxiedClient(redlock.WithSkewedClock(1, func() time.Duration { return time.Duration(slept.Load()) }))
	askedErr, askedFence := mustAcquire(t, client.Mutex("a")), mustAcquire(t, client.Mutex("b"))
	proxies.each((*rig.Proxy).Hang)

	slept.Store(int64(longTTL))
	wantError(t, askedErr.Err(), redlock.ErrLost)
	_, err := redlock.Fence(askedFence.Context(), "b")
	wantError(t, err, redlock.ErrLost)

	slept.Store(0)
	wantError(t, askedErr.Err(), redlock.ErrLost)
	wantError(t, waitEnded(t, askedErr), redlock.ErrLost)
}

func TestWallClockSetBackDoesNotLengthenALease(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	var step atomic.Int64
	client := bed.client(redlock.WithSkewedClock(1, func() time.Duration { return time.Duration(step.Load()) }))
	lease := mustAcquire(t, client.Mutex("k", redlock.WithTTL(shortTTL), redlock.WithoutRenewal()))
	step.Store(int64(-time.Hour))
	time.Sleep(shortTTL)
	wantError(t, lease.Err(), redlock.ErrLost)
}

func TestLeaseContextIsAChildOfTheCallers(t *testing.T) {
	t.Parallel()
	type requestID struct{}
	parent := context.WithValue(patientContext(t), requestID{}, 7)
	lease := mustAcquireIn(parent, t, newTestbed(t).client().Mutex("k"))
	ctx := lease.Context()

	want, _ := parent.Deadline()
	if got, _ := ctx.Deadline(); !got.Equal(want) || ctx.Value(requestID{}) != 7 {
		t.Fatalf("deadline, value = %v, %v; want the parent's", got, ctx.Value(requestID{}))
	}
	rig.Must(t, ctx.Err())

	rig.Must(t, lease.Release())
	wantError(t, ctx.Err(), context.Canceled)
	wantError(t, context.Cause(ctx), redlock.ErrNotHeld)
	rig.Must(t, parent.Err())
}

func TestCancellationStopsTheWorkButKeepsTheLock(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	ctx, cancel := context.WithCancelCause(patientContext(t))
	lease := mustAcquireIn(ctx, t, bed.client().Mutex("k", redlock.WithTTL(shortTTL)))
	hungUp := errors.New("the caller hung up")
	cancel(hungUp)
	wantError(t, waitEnded(t, lease), hungUp)

	time.Sleep(shortTTL + shortTTL/4)
	rig.Must(t, lease.Err())
	mustFence(t, lease, "k")
	wantError(t, tryOnce(t.Context(), bed.client().Mutex("k")), redlock.ErrBusy)

	runOn(t, bed.servers, "PEXPIRE", "k", longTTL.Milliseconds())
	rig.Must(t, lease.Release())
	bed.waitCopies("k", 0)
}

func TestReleasedLeaseIsNotHeld(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	lock := bed.client().Mutex("k")
	old := mustAcquire(t, lock)
	rig.Must(t, old.Release())
	current := mustAcquire(t, lock)

	_, fenceErr := redlock.Fence(old.Context(), "k")
	for _, err := range []error{old.Release(), old.Err(), old.Extend(t.Context()), fenceErr} {
		wantError(t, err, redlock.ErrNotHeld)
		wantNoMatch(t, err, redlock.ErrLost)
	}
	rig.Must(t, current.Extend(t.Context()))
}

func TestOneOfManyConcurrentReleasesWins(t *testing.T) {
	t.Parallel()
	lease := mustAcquire(t, newTestbed(t).client().Mutex("k"))
	var results []<-chan error
	for range 16 {
		results = append(results, inBackground(lease.Release))
	}
	won := 0
	for _, result := range results {
		if err := receive(t, result); err == nil {
			won++
		} else {
			wantError(t, err, redlock.ErrNotHeld)
		}
	}
	if won != 1 {
		t.Fatalf("%d releases returned nil; want 1", won)
	}
}

func TestExpiredLeaseCannotBeRevived(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	lease := mustAcquire(t, bed.client().Mutex("k", redlock.WithTTL(shortTTL), redlock.WithoutRenewal()))
	until := lease.Until()
	wantError(t, waitEnded(t, lease), redlock.ErrLost)
	if time.Now().Before(until) || lease.Until().After(until) {
		t.Fatalf("the lease ended at %v with Until %v; want the first Until, %v", time.Now(), lease.Until(), until)
	}

	rig.Must(t, bed.client().Mutex("k").Do(patientContext(t), doNothing))
	bed.waitCopies("k", 0)
	wantError(t, lease.Extend(t.Context()), redlock.ErrLost)
	wantError(t, lease.Release(), redlock.ErrLost)
	if n := bed.copies("k"); n != 0 {
		t.Fatalf("%d nodes have the key again", n)
	}
}

func TestReleaseClearsWhatIsLeftOfALostLease(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	lease := mustAcquire(t, bed.client().Mutex("k"))
	bed.waitCopies("k", 5)
	runOn(t, bed.servers[:3], "SET", "k", "someone else")
	wantError(t, lease.Extend(t.Context()), redlock.ErrLost)

	wantError(t, lease.Release(), redlock.ErrLost)
	bed.waitCopies("k", 3)
	wantValue(t, bed.servers[:3], "k", "someone else")
	wantError(t, lease.Err(), redlock.ErrLost)
}
