package redlock_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/rig"
)

// Without this limit, a sibling that waits for its own caller would hang for good.
// It is the longest test here, and stands first so that it starts first.
func TestWaitInsideALeaseEndsAfterThirtySeconds(t *testing.T) {
	t.Parallel()
	bed := newTestbedOf(t, 1, rig.Config{})
	client := bed.client()
	runOn(t, bed.servers, "SET", "taken", "someone else")
	outer := mustAcquireIn(t.Context(), t, client.Mutex("lent"))
	mustAcquireIn(outer.Context(), t, client.Mutex("lent"))
	wait := func(ctx context.Context, key string) <-chan error {
		return inBackground(func() error { return client.Mutex(key).Do(ctx, doNothing) })
	}
	sibling, nested, plain := wait(outer.Context(), "lent"), wait(outer.Context(), "taken"), wait(t.Context(), "taken")

	time.Sleep(28 * time.Second)
	if len(sibling)+len(nested) > 0 {
		t.Fatal("a wait ended early")
	}
	wantError(t, receive(t, sibling), redlock.ErrBusy)
	wantError(t, receive(t, nested), redlock.ErrBusy)
	runOn(t, bed.servers, "DEL", "taken")
	rig.Must(t, receive(t, plain))
}

func TestLongWaitEndsInAFullLease(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	holder := mustAcquire(t, bed.client().Mutex("k"))
	waiter := bed.client().Mutex("k", redlock.WithTTL(shortTTL), redlock.WithoutRenewal())
	var lease *redlock.Lease
	ctx := patientContext(t)
	result := inBackground(func() (err error) {
		lease, err = waiter.Acquire(ctx)
		return err
	})

	time.Sleep(3 * shortTTL)
	if len(result) > 0 {
		t.Fatalf("the wait ended with %v while the lock was held", <-result)
	}
	released := time.Now()
	rig.Must(t, holder.Release())
	rig.Must(t, receive(t, result))
	// The winning attempt may have set out just before the release.
	if validity := lease.Until().Sub(released); validity < shortTTL/2 {
		t.Fatalf("the lease ends %v after the release; want about %v", validity, shortTTL)
	}
	rig.Must(t, lease.Err())
}

func TestAcquireWaitsForNodesThatAreDownAtTheStart(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	for _, s := range bed.servers {
		s.Kill()
	}
	lock := bed.client(redlock.WithNodeTimeout(time.Second)).Mutex("k")
	ctx := patientContext(t)
	result := inBackground(func() error { return lock.Do(ctx, doNothing) })
	wantError(t, tryOnce(ctx, bed.client().Mutex("k")), redlock.ErrNoQuorum)

	for _, s := range bed.servers[:3] {
		rig.Must(t, s.Start())
	}
	rig.Must(t, receive(t, result))
}

func TestGivingUpNamesTheLastReason(t *testing.T) {
	t.Parallel()
	const patience = 1500 * time.Millisecond
	for name, c := range map[string]struct {
		obstacle    []any
		reason, not error
	}{
		"busy":      {[]any{"SET", "k", "someone else"}, redlock.ErrBusy, redlock.ErrNoQuorum},
		"no quorum": {[]any{"CONFIG", "SET", "min-replicas-to-write", "1"}, redlock.ErrNoQuorum, redlock.ErrBusy},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			bed := newTestbed(t)
			runOn(t, bed.servers, c.obstacle...)
			// Each wait has a client of its own, so that none stands behind another.
			wait := func(ctx context.Context, opts ...redlock.LockOption) <-chan error {
				lock := bed.client().Mutex("k", opts...)
				return inBackground(func() error { return lock.Do(ctx, doNothing) })
			}
			start := time.Now()
			expiring, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			cancelled, cancel := context.WithCancel(t.Context())
			time.AfterFunc(patience, cancel)
			byMaxWait, byDeadline, byCancel := wait(t.Context(), redlock.WithMaxWait(patience)), wait(expiring), wait(cancelled)

			err := receive(t, byMaxWait)
			if waited := time.Since(start); waited < patience {
				t.Errorf("gave up after %v of %v", waited, patience)
			}
			wantError(t, err, c.reason)
			wantNoMatch(t, err, c.not, context.DeadlineExceeded, context.Canceled)

			err = receive(t, byDeadline)
			wantError(t, err, c.reason, context.DeadlineExceeded)
			wantNoMatch(t, err, c.not)

			err = receive(t, byCancel)
			wantError(t, err, c.reason, context.Canceled)
			wantNoMatch(t, err, c.not)
		})
	}
}

func TestEndedContextSendsNothing(t *testing.T) {
	t.Parallel()
	client, proxies := newTestbed(t).proxiedClient()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	sent := proxies.requestBytes()

	wantError(t, tryOnce(ctx, client.Mutex("k")), context.Canceled)
	wantError(t, client.Mutex("k").Do(ctx, mustNotRun(t)), context.Canceled)
	rig.Must(t, client.Close())
	if n := proxies.requestBytes() - sent; n != 0 {
		t.Fatalf("%d bytes were sent", n)
	}
}

func TestMaxWaitOfZeroOrLessIsOneTry(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	runOn(t, bed.servers, "SET", "taken", "someone else")
	for _, limit := range []time.Duration{0, -time.Second} {
		client := bed.client(redlock.WithMaxWait(limit))
		rig.Must(t, client.Mutex("free after "+limit.String()).Do(t.Context(), doNothing))
		err := client.Mutex("taken").Do(patientContext(t), mustNotRun(t))
		wantError(t, err, redlock.ErrBusy)
		wantNoMatch(t, err, context.DeadlineExceeded)
	}
}

func TestMaxWaitDoesNotBoundTheHold(t *testing.T) {
	t.Parallel()
	const limit = time.Second
	lease := mustAcquire(t, newTestbed(t).client().Mutex("k", redlock.WithMaxWait(limit)))
	waitRenewedPast(t, lease, time.Now().Add(limit))
}

// A tallyingBackOff counts the delays that it hands out.
type tallyingBackOff struct {
	redlock.BackOff
	delays *atomic.Int32
}

func (b tallyingBackOff) NextBackOff() time.Duration {
	b.delays.Add(1)
	return b.BackOff.NextBackOff()
}

func TestBackOffPacesAndEndsEachWait(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	runOn(t, bed.servers, "SET", "k", "someone else")
	const retries, interval = 3, 100 * time.Millisecond
	var delays atomic.Int32
	lock := bed.client().Mutex("k", redlock.WithBackOff(func() redlock.BackOff {
		return tallyingBackOff{backoff.WithMaxRetries(backoff.NewConstantBackOff(interval), retries), &delays}
	}))

	for range 2 { // the second wait must not inherit a spent BackOff
		start := time.Now()
		err := lock.Do(patientContext(t), mustNotRun(t))
		wantError(t, err, redlock.ErrBusy)
		wantNoMatch(t, err, context.DeadlineExceeded)
		if n, took := delays.Swap(0), time.Since(start); n != retries+1 || took < retries*interval {
			t.Fatalf("asked for %d delays in %v; want %d in %v or more", n, took, retries+1, retries*interval)
		}
	}
}

func TestLongBackOffDoesNotOutlastMaxWait(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	runOn(t, bed.servers, "SET", "k", "someone else")
	lock := bed.client().Mutex("k", redlock.WithMaxWait(time.Second),
		redlock.WithBackOff(func() redlock.BackOff { return backoff.NewConstantBackOff(time.Hour) }))
	err := lock.Do(patientContext(t), mustNotRun(t))
	wantError(t, err, redlock.ErrBusy)
	wantNoMatch(t, err, context.DeadlineExceeded)
}
