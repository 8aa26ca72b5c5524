// Package redlock locks keys across several independent Redis masters.
//
// A [Client] asks all its nodes at once, and gives a [Lease] when a majority has granted the key
// inside a validity window that allows for clock drift. The lease renews itself until it is
// released, and its context ends if it is lost.
//
//	err := client.Mutex("account:42").Do(ctx, func(ctx context.Context) error {
//		fence, err := redlock.Fence(ctx, "account:42")
//		if err != nil {
//			return err
//		}
//		return store.Debit(ctx, "account:42", fence, 100)
//	})
//
// No lock with a time limit can stop a holder that was paused and wakes after its lease. The
// fencing token that [Fence] returns can: it rises with each holder, and the protected store refuses
// one that is out of date. Package sqlfence is that check for SQL databases.
//
// A node that has just started may have forgotten a lock, so it does not vote until it has been up
// for the longest TTL, and up to a second or two more. On servers that are all new, the first lock
// therefore takes about 11 s. Package redlocktest has nodes for unit tests, with no such wait.
//
// The repository's docs/guarantees.md says what is promised, and on which assumptions.
package redlock
