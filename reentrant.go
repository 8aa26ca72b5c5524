package redlock

import (
	"context"
	"slices"

	"github.com/redlock/redlock/internal/script"
)

// Go has no thread identity, so the context is the owner of a lock. A lease's context leads to the
// lease, and each lease to the one outside it.

type leaseKey struct{}

type leaseContext struct {
	context.Context
	lease *Lease // nil hides those outside
}

func (c *leaseContext) Value(key any) any {
	if key == (leaseKey{}) {
		return c.lease
	}
	return c.Context.Value(key)
}

func leaseIn(ctx context.Context) *Lease {
	lease, _ := ctx.Value(leaseKey{}).(*Lease)
	return lease
}

// WithoutLeases returns a context like ctx that carries no lease, for work that must lock for
// itself. It still ends with ctx: wrap it in [context.WithoutCancel] for work that outlives the lease.
func WithoutLeases(ctx context.Context) context.Context {
	if ctx == nil {
		return nil // whatever takes it next says ErrInvalid
	}
	return &leaseContext{Context: ctx}
}

// Fence returns the fence of the innermost lease on key in ctx: a number below 2^53 that is higher
// for each new holder of the key. The protected store must refuse one lower than it has seen.
//
// If that lease is over, Fence returns what [Lease.Err] does. With no such lease it returns
// [ErrNotHeld], as it does for readers and permits, which have no fences. It does no I/O.
func Fence(ctx context.Context, key string) (int64, error) {
	if ctx == nil {
		return 0, errNilContext
	}
	for lease := leaseIn(ctx); lease != nil; lease = lease.outer {
		s := lease.shareIn(key)
		if s == nil {
			continue
		}
		if err := lease.Err(); err != nil {
			return 0, err
		}
		if s.hold.Mode != script.Exclusive {
			return 0, keyError(ErrNotHeld, key, "is shared here, and only a mutex has a fence")
		}
		return s.hold.fence, nil
	}
	return 0, keyError(ErrNotHeld, key, "has no lease in this context; pass the one from Lease.Context or Do")
}

// A share is one lease's part in a hold. The shares in a hold form a tree, whose root acquired it.
// Guarded by keeper.mu.
type share struct {
	hold   *hold
	lender *share // nil for the root
	// users counts the share's own lease until its release, and each borrower until that one's
	// count is 0. A turn ends only then: a lease nested deeper may outlive the one between.
	users int
	// turn is full while the share is lent out. It is made for the first borrower, and a reader's
	// share has none, since it lends to any number at once.
	turn chan struct{}
}

// shareIn returns the lease's share in a key, if any. The lease has been handed out, so its shares
// are in the order of its lock's keys.
func (l *Lease) shareIn(key string) *share {
	i, found := slices.BinarySearchFunc(l.lock.keys, key, compareName)
	if !found {
		return nil
	}
	return l.shares[i]
}

// join gives the lease a share in h. The caller holds keeper.mu.
func (l *Lease) join(h *hold, lender *share) {
	l.shares = append(l.shares, &share{hold: h, lender: lender, users: 1})
	h.leases = append(h.leases, l)
	if lender != nil {
		lender.users++
	}
}

// giveUp ends a lease's use of its share, and reports whether the hold has no user left.
func (s *share) giveUp(lease *Lease) bool {
	s.hold.leases = slices.DeleteFunc(s.hold.leases, func(l *Lease) bool { return l == lease })
	for s.users--; s.users == 0; s.users-- {
		if s = s.lender; s == nil {
			return true
		}
		if s.turn != nil {
			<-s.turn
		}
	}
	return false
}

// holdsAny reports whether the lease, or one outside it, is unreleased.
func (l *Lease) holdsAny() bool {
	for ; l != nil; l = l.outer {
		k := l.keeper()
		k.mu.Lock()
		released := l.released
		k.mu.Unlock()
		if !released {
			return true
		}
	}
	return false
}

// lenderOf finds the innermost lease outside l, of the same client, that holds key, if any. One that
// was lost is an error: work that believes it is inside a lock must not be given a fresh one.
// The caller holds keeper.mu.
func (l *Lease) lenderOf(key string) (*Lease, error) {
	for outer := l.outer; outer != nil; outer = outer.outer {
		if outer.lock.client != l.lock.client || outer.shareIn(key) == nil {
			continue
		}
		if err := outer.check(); err == errReleased { //nolint:errorlint // This very value marks a clean release.
			continue
		} else if err != nil {
			return nil, err
		}
		return outer, checkNesting(key, outer.lock.mode, l.lock.mode)
	}
	return nil, nil
}

func checkNesting(key string, outer, inner script.Mode) error {
	switch {
	case outer == inner, outer == script.Exclusive && inner == script.Readers:
		return nil
	case outer == script.Readers && inner == script.Exclusive:
		return invalid("writing %s inside a read of it would wait for itself; take the Mutex first", quote(key))
	case outer.Permits() > 0 && inner.Permits() > 0:
		return invalid("%s is held as a semaphore of %d permits, not %d; use one number", quote(key), outer, inner)
	}
	return invalid("%s is used both as a semaphore and as a mutex; give each its own key", quote(key))
}

// reenter borrows the keys that the context already holds, and returns the others.
func (w *wait) reenter(lease *Lease) (fresh []script.Key, err error) {
	if lease.outer == nil {
		return w.lock.keys, nil
	}
	// A key that is lost or misused is reported before any waiting.
	k := lease.keeper()
	k.mu.Lock()
	for i := 0; i < len(w.lock.keys) && err == nil; i++ {
		_, err = lease.lenderOf(w.lock.keys[i].Name)
	}
	k.mu.Unlock()

	for i := 0; i < len(w.lock.keys) && err == nil; i++ {
		var borrowed bool
		if borrowed, err = w.borrow(lease, w.lock.keys[i].Name); !borrowed {
			fresh = append(fresh, w.lock.keys[i])
		}
	}
	return fresh, err
}

// borrow gives lease a share in the context's hold on key, if it has one, once no sibling does.
func (w *wait) borrow(lease *Lease, key string) (bool, error) {
	k := lease.keeper()
	k.mu.Lock()
	defer k.mu.Unlock()
	for {
		outer, err := lease.lenderOf(key)
		if outer == nil || err != nil {
			return false, err
		}
		if w.ctx.Err() != nil {
			return false, w.giveUp()
		}
		lender := outer.shareIn(key)
		if outer.lock.mode == script.Readers {
			lease.join(lender.hold, lender)
			return true, nil
		}
		if lender.turn == nil {
			lender.turn = make(chan struct{}, 1)
		}
		if outer.ended == nil {
			outer.ended = make(chan struct{})
		}

		k.mu.Unlock()
		hasTurn, err := w.awaitTurn(key, lender.turn, outer.ended)
		k.mu.Lock()
		over := outer.check()
		switch {
		case hasTurn && over == nil:
			lease.join(lender.hold, lender)
			return true, nil
		case hasTurn:
			<-lender.turn
		case over == nil:
			return false, err
		}
	}
}

// awaitTurn waits for the siblings that came first, unless the lender ends meanwhile.
func (w *wait) awaitTurn(key string, turn chan<- struct{}, lenderEnded <-chan struct{}) (bool, error) {
	select {
	case turn <- struct{}{}:
		return true, nil
	default:
	}
	reason := keyError(ErrBusy, key, "is lent to another nested lease; to nest deeper, pass that lease's context")
	for {
		if err := w.failed(reason); err != nil {
			return false, err
		}
		select {
		case turn <- struct{}{}:
			return true, nil
		case <-lenderEnded:
			return false, nil
		case <-w.backOffDue():
		case <-w.patience.Done():
		case <-w.lock.client.closing:
		}
	}
}
