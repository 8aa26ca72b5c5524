package redlock

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// A Lease is one holding of a [Lock]. Its methods are safe for concurrent use.
type Lease struct {
	lock   *Lock
	ctx    leaseContext
	cancel context.CancelCauseFunc
	outer  *Lease // the innermost lease in the context that it was acquired with

	// Guarded by keeper.mu. Once the lease is handed out, the list of shares stays as it is.
	shares   []*share
	granted  time.Time     // when it was handed out; zero until then
	until    time.Time     // when it ended
	err      error         // why it is over; ErrNotHeld after a clean release
	ended    chan struct{} // closed with err; made by the first sibling that waits
	released bool
}

func newLease(ctx context.Context, l *Lock) *Lease {
	lease := &Lease{lock: l, outer: leaseIn(ctx)}
	ctx, lease.cancel = context.WithCancelCause(ctx)
	lease.ctx = leaseContext{ctx, lease}
	return lease
}

func (l *Lease) keeper() *keeper { return &l.lock.client.keeper }

// Context returns the context for the work under the lock. It is a child of the one that the lease
// was acquired with, and it also ends when the lease does, with [Lease.Err] as its [context.Cause].
// It carries the lease, for [Fence] and for nested acquires.
//
// Cancellation only tells the work to stop. The lease is renewed until it is released, because the
// work may still be running.
func (l *Lease) Context() context.Context { return &l.ctx }

// Until returns the end of the lease's validity, which each renewal moves later. Once the lease is
// over, it is never in the future.
func (l *Lease) Until() time.Time {
	k := l.keeper()
	k.mu.Lock()
	defer k.mu.Unlock()
	if l.check() != nil {
		return l.until
	}
	return l.validUntil(k.client.now())
}

func (l *Lease) validUntil(now instant) (until time.Time) {
	for _, s := range l.shares {
		end := s.hold.end()
		if leap := now.wallLeap(end); leap > leapTolerance {
			end.mono = end.mono.Add(-leap) // the wall clock will get there first
		}
		if until.IsZero() || end.mono.Before(until) {
			until = end.mono
		}
	}
	return until
}

// Err returns nil while the lease is good, and then for ever an error that matches [ErrLost],
// [ErrClosed] or, after a clean release, [ErrNotHeld]. It reads the clock and does no I/O, so it is
// right at once after a pause.
func (l *Lease) Err() error {
	k := l.keeper()
	k.mu.Lock()
	defer k.mu.Unlock()
	return l.check()
}

// check is Err for a caller that holds keeper.mu.
func (l *Lease) check() error {
	if l.err == nil {
		now := l.lock.client.now()
		for _, s := range l.shares {
			l.keeper().check(s.hold, now)
		}
	}
	return l.err
}

// end makes err the lease's last word. The caller holds keeper.mu.
func (l *Lease) end(err error) {
	now := l.lock.client.now()
	if l.until = l.validUntil(now); now.mono.Before(l.until) {
		l.until = now.mono
	}
	l.err = err
	l.cancel(err)
	if l.ended != nil {
		close(l.ended)
	}
}

// lose ends a lease one of whose holds is over. Its other keys stop renewing too, except those that
// it borrowed: they are still their lenders'.
func (l *Lease) lose(why error) {
	if l.err != nil {
		return
	}
	l.end(why)
	l.reportLoss(why)
	for _, s := range l.shares {
		if s.lender == nil {
			l.keeper().retire(s.hold, why)
		}
	}
}

func (l *Lease) reportLoss(why error) {
	if r := &l.lock.client.reporter; !l.granted.IsZero() && errors.Is(why, ErrLost) {
		r.warn("redlock: lease lost", "", why)
		r.observeLock(&l.ctx, EventLost, l.lock, l.granted, why)
	}
}

// Extend renews the lease now, in one round, so that it is valid for nearly a whole TTL again. It
// returns what [Lease.Err] does if the lease is over. After [ErrNoQuorum] or the context's error the
// lease is still good until [Lease.Until], and Extend may be called again.
func (l *Lease) Extend(ctx context.Context) error {
	if ctx == nil {
		return errNilContext
	}
	if err := l.Err(); err != nil {
		return err
	}
	holds := make([]*hold, len(l.shares))
	for i, s := range l.shares {
		holds[i] = s.hold
	}
	err := l.keeper().extend(ctx, holds)
	if over := l.Err(); over != nil {
		return over
	}
	if err != nil && errors.Is(err, ctx.Err()) {
		return fmt.Errorf("redlock: extending a lease: %w", err)
	}
	return err
}

var errReleased = fmt.Errorf("%w: the lease is released", ErrNotHeld)

// Release ends the lease, and frees each key that no other lease of the same nest still holds. It
// takes no context, so that a cancelled request cannot leak a lock, and it waits one node timeout
// at most. Nodes that it could not reach are retried in the background until the TTL has passed.
//
// It returns nil if the lease was good to the end, [ErrLost] if it was not, [ErrClosed] if the
// client was closed first, and [ErrNotHeld] if it was released before.
func (l *Lease) Release() error {
	if l == nil {
		return errReleased
	}
	c, k := l.lock.client, l.keeper()
	c.calls.RLock()
	defer c.calls.RUnlock()

	k.mu.Lock()
	if l.released {
		k.mu.Unlock()
		return errReleased
	}
	err := l.check()
	freed := l.letGo()
	k.mu.Unlock()

	if gone := c.free(freed); gone != nil && err == nil {
		err = gone
		k.mu.Lock()
		l.err = gone
		k.mu.Unlock()
		l.reportLoss(gone)
	}
	c.reporter.observeLock(&l.ctx, EventRelease, l.lock, l.granted, err)
	return err
}

// letGo gives up the lease's shares, and returns the holds that nobody has a share in any more.
// The caller holds keeper.mu.
func (l *Lease) letGo() (freed []*hold) {
	l.released = true
	if l.err == nil {
		l.end(errReleased)
	}
	for _, s := range l.shares {
		if s.giveUp(l) {
			l.keeper().retire(s.hold, errReleased)
			freed = append(freed, s.hold)
		}
	}
	return freed
}

// free releases holds that are over, and returns an error if one turns out to have been taken away.
func (c *Client) free(holds []*hold) (gone error) {
	rounds := make([]*round, 0, 1)
	for _, h := range holds {
		rounds = append(rounds, c.withdraw(&h.stake, deliver))
	}
	for i, h := range holds {
		// Past the validity, a key that is missing may just have expired on the way.
		if verdict, _ := rounds[i].wait(context.Background()); verdict == refused && !h.until.passed(c.now()) {
			gone = h.takenAway()
		}
		c.lines.freed(h.Key)
	}
	return gone
}
