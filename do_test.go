package redlock_test

import (
	"context"
	"errors"
	"runtime"
	"testing"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/rig"
)

func wantRunError(t *testing.T, err error) *redlock.RunError {
	t.Helper()
	run, ok := errors.AsType[*redlock.RunError](err)
	if !ok {
		t.Fatalf("error = %#v; want a *RunError", err)
	}
	return run
}

func TestDoHoldsTheLockUntilItsFunctionReturns(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	ctx, cancel := context.WithCancel(patientContext(t))
	var inside context.Context
	rig.Must(t, bed.client().Mutex("k").Do(ctx, func(ctx context.Context) error {
		inside = ctx
		cancel()
		receive(t, ctx.Done())
		wantError(t, tryOnce(t.Context(), bed.client().Mutex("k")), redlock.ErrBusy)
		_, err := redlock.Fence(ctx, "k")
		return err
	}))
	bed.waitCopies("k", 0)
	_, err := redlock.Fence(inside, "k")
	wantError(t, err, redlock.ErrNotHeld)
}

func TestDoTellsTheWorksErrorFromTheLocks(t *testing.T) {
	t.Parallel()
	declined := errors.New("card declined")
	for name, c := range map[string]struct {
		result error
		lose   bool
	}{
		"work fails":                   {declined, false},
		"work fails on another's lock": {redlock.ErrBusy, false},
		"lock is lost":                 {nil, true},
		"both":                         {declined, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			bed := newTestbedOf(t, 3, rig.Config{})
			err := bed.client().Mutex("k").Do(patientContext(t), func(context.Context) error {
				bed.waitCopies("k", 3)
				if c.lose {
					runOn(t, bed.servers[:2], "DEL", "k")
				}
				return c.result
			})

			run := wantRunError(t, err)
			if run.Err != c.result || (run.Lost != nil) != c.lose { //nolint:errorlint // Err is the very value returned
				t.Fatalf("Err, Lost = %v, %v; want %v, lost: %t", run.Err, run.Lost, c.result, c.lose)
			}
			if c.result != nil {
				wantError(t, err, c.result)
				wantMention(t, err, c.result.Error())
			}
			if c.lose {
				wantError(t, err, redlock.ErrLost)
			}
			bed.waitCopies("k", 0)
		})
	}
}

func TestDoStopsTheWorkWhenTheLeaseEnds(t *testing.T) {
	t.Parallel()
	lock := newTestbed(t).client().Mutex("k", redlock.WithTTL(shortTTL), redlock.WithoutRenewal())
	run := wantRunError(t, lock.Do(patientContext(t), func(ctx context.Context) error {
		<-ctx.Done()
		wantError(t, context.Cause(ctx), redlock.ErrLost)
		return ctx.Err()
	}))
	wantError(t, run.Err, context.Canceled)
	wantError(t, run.Lost, redlock.ErrLost)
}

func TestDoThatNeverRanGivesNoRunError(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	runOn(t, bed.servers, "SET", "k", "someone else")
	err := bed.client().Mutex("k", redlock.WithMaxWait(0)).Do(t.Context(), mustNotRun(t))
	wantError(t, err, redlock.ErrBusy)
	if _, ran := errors.AsType[*redlock.RunError](err); ran {
		t.Fatalf("error = %#v, which says that the work ran", err)
	}
}

func TestDoReleasesHoweverItsFunctionEnds(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	lock := bed.client().Mutex("k")
	for _, c := range []struct {
		leave     func()
		recovered any
	}{
		{func() { panic("boom") }, "boom"},
		{runtime.Goexit, nil},
	} {
		recovered := make(chan any)
		go func() {
			defer func() { recovered <- recover() }()
			err := lock.Do(t.Context(), func(context.Context) error {
				c.leave()
				return nil
			})
			t.Errorf("Do returned %v", err)
		}()
		if got := receive(t, recovered); got != c.recovered {
			t.Fatalf("recovered %v; want %v", got, c.recovered)
		}
		bed.waitCopies("k", 0)
	}
}
