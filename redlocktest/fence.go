package redlocktest

import (
	"context"
	"fmt"

	"github.com/redlock/redlock/internal/seam"
)

// maxFence is the highest that [redlock.Fence] ever returns.
const maxFence = 1<<53 - 1

// WithFence returns a context like ctx in which [redlock.Fence] returns fence for key, for a test of code that
// expects to be called under a lock. It needs no nodes. Call it again on the result to add another key.
//
// It locks nothing, so an acquire of the key with that context is an ordinary one. A real lease on the key
// takes precedence, and [redlock.WithoutLeases] hides the fence. WithFence panics unless fence is
// from 1 to 2^53 - 1, as real ones are.
func WithFence(ctx context.Context, key string, fence int64) context.Context {
	if fence < 1 || fence > maxFence {
		panic(fmt.Errorf("redlocktest: no lease can have the fence %d: choose one from 1 to 2^53 - 1", fence))
	}
	return context.WithValue(ctx, seam.ChosenFence(key), fence)
}
