package redlocktest_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/redlocktest"
)

func wantFence(ctx context.Context, t *testing.T, key string, want int64, wantErr error) {
	t.Helper()
	if got, err := redlock.Fence(ctx, key); got != want || !errors.Is(err, wantErr) {
		t.Errorf("Fence(%q) = %d, %v; want %d, %v", key, got, err, want, wantErr)
	}
}

func TestWithFenceChoosesAFenceForEachKey(t *testing.T) {
	ctx := redlocktest.WithFence(redlocktest.WithFence(t.Context(), "a", 1), "b", 1<<53-1)
	wantFence(ctx, t, "a", 1, nil)
	wantFence(ctx, t, "b", 1<<53-1, nil)
	wantFence(ctx, t, "c", 0, redlock.ErrNotHeld)
	wantFence(redlocktest.WithFence(ctx, "a", 7), t, "a", 7, nil)
	wantFence(redlock.WithoutLeases(ctx), t, "a", 0, redlock.ErrNotHeld)
}

func TestARealLeaseHidesAChosenFenceOfItsKeyAlone(t *testing.T) {
	ctx := redlocktest.WithFence(redlocktest.WithFence(t.Context(), "a", 1), "b", 2)
	err := redlocktest.New(t, 1).Client(longTimeout).Mutex("a").Do(ctx, func(ctx context.Context) error {
		wantFence(ctx, t, "b", 2, nil)
		fence, err := redlock.Fence(ctx, "a")
		if fence == 1 {
			t.Error("the lease has the chosen fence")
		}
		return err
	})
	if err != nil {
		t.Error(err)
	}
}

func TestWithFenceRefusesWhatNoLeaseHas(t *testing.T) {
	for _, fence := range []int64{-1, 0, 1 << 53} {
		func() {
			defer func() {
				if got := fmt.Sprint(recover()); !strings.Contains(got, fmt.Sprint("the fence ", fence)) {
					t.Errorf("WithFence(%d) panicked with %q", fence, got)
				}
			}()
			redlocktest.WithFence(t.Context(), "k", fence)
		}()
	}
}
