package redlock

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/redlock/redlock/internal/script"
)

// acquire is the one engine behind every kind of lock.
func (l *Lock) acquire(ctx context.Context, once bool) (*Lease, error) {
	switch {
	case l.err != nil:
		return nil, l.err
	case l.client == nil:
		return nil, invalid("the Lock is empty; get one from a Client")
	case ctx == nil:
		return nil, errNilContext
	}
	c := l.client
	c.calls.RLock()
	defer c.calls.RUnlock()
	if c.isClosed() {
		return nil, ErrClosed
	}

	lease := newLease(ctx, l)
	w := wait{lock: l, ctx: &lease.ctx, patience: &lease.ctx, start: c.now().mono, maxWait: l.config.maxWait, bounded: l.config.boundWait}
	defer w.stop(lease)
	if once {
		w.maxWait, w.bounded = 0, true
	} else if !w.bounded && lease.outer.holdsAny() {
		w.maxWait, w.bounded = nestedMaxWait, true
	}

	err := w.fill(lease)
	if err != nil {
		err = cmp.Or(lease.Err(), err) // a key that it borrowed may have been lost meanwhile
	}
	c.reporter.observeLock(ctx, EventAcquire, l, w.start, err)
	if err != nil {
		return nil, err
	}
	return lease, nil
}

// stop ends the wait and, unless the lease was granted, gives back all that it had gathered. It is
// deferred, because a user's BackOff may panic.
func (w *wait) stop(lease *Lease) {
	c := w.lock.client
	if lease.granted.IsZero() {
		c.keeper.mu.Lock()
		w.held = append(w.held, lease.letGo()...)
		c.keeper.mu.Unlock()
		w.abandon()
	}
	if w.cancel != nil {
		w.cancel()
	}
	if w.timer != nil {
		c.recycle(w.timer)
	}
}

// fill gets a lease a share in each key of its lock.
func (w *wait) fill(lease *Lease) error {
	fresh, err := w.reenter(lease)
	if err != nil {
		return err
	}
	if len(fresh) > 0 && w.ctx.Err() != nil {
		return w.giveUp()
	}
	for {
		if err = w.gather(fresh); err != nil {
			return err
		}
		if err = w.refresh(); err == nil {
			if err = lease.bind(w.held); err == nil {
				return nil
			}
		}
		// A key went while the others were being gathered, so start again.
		w.abandon()
		if errors.Is(err, ErrLost) {
			err = w.lock.client.everyNodeFailed(errTooLate)
		}
		if err := w.failed(err); err != nil {
			return err
		}
		if w.rest(); w.patience.Err() != nil {
			return w.giveUp()
		}
	}
}

// gather takes keys, which are sorted, and puts their holds in w.held. It joins a key's line only
// while it holds all lower keys and no higher one: any other way deadlocks.
func (w *wait) gather(keys []script.Key) error {
	k := &w.lock.client.keeper
	keep := func(won ...*hold) {
		k.mu.Lock()
		defer k.mu.Unlock()
		k.adopt(won)
		w.held, keys = append(w.held, won...), keys[len(won):]
	}
	for len(keys) > 0 {
		// Rivals for one mutex line up in the process before any of them talks to Redis.
		tried := len(keys) > 1 || w.lock.mode != script.Exclusive || w.once()
		if tried {
			won, err := w.tryOutsideLine(keys)
			if keep(won...); err != nil || len(keys) == 0 {
				return err
			}
		}
		h, err := w.waitInLine(&keys[0], tried)
		if err != nil {
			return err
		}
		keep(h)
	}
	return nil
}

// tryOutsideLine asks, in one round, for the keys before the first that others here are waiting for.
// It returns those that it got, and an error only if the wait is over.
func (w *wait) tryOutsideLine(keys []script.Key) ([]*hold, error) {
	free, reason := w.lock.client.lines.firstContended(keys, w.lock.mode)
	if reason != nil && (free == 0 || w.once()) {
		return nil, w.failed(reason)
	}
	won, err := w.try(keys[:free], "")
	if len(won) == free && reason != nil {
		err = w.failed(reason)
	}
	return won, err
}

// try makes one attempt. It returns the keys that it got, and an error only if the wait is over.
// MaxWait does not cut it short: on an overloaded key every head is near its limit, and none would get in.
func (w *wait) try(keys []script.Key, ticket string) (won []*hold, err error) {
	a := attempt{lock: w.lock, keys: keys, ticket: ticket, patience: w.patience}
	if w.lock.mode.Permits() > 0 {
		won, err = a.runForAnySeat(w.ctx)
	} else {
		won, err = a.run(w.ctx)
	}
	if err != nil {
		err = w.lostRound(a.lost, err)
	}
	return won, err
}

// refresh checks the keys that were held during a wait for others, and gives them full validity.
func (w *wait) refresh() error {
	if len(w.held) < 2 || w.reason == nil {
		return nil
	}
	return w.lock.client.keeper.extend(w.ctx, w.held)
}

// bind completes a lease with its fresh holds, unless one of its keys is already lost.
func (l *Lease) bind(fresh []*hold) error {
	k, config := l.keeper(), l.lock.config
	k.mu.Lock()
	defer k.mu.Unlock()
	if err := l.check(); err != nil {
		return err
	}
	now := k.client.now()
	for _, h := range fresh {
		if !k.check(h, now) {
			return h.err
		}
	}
	for _, h := range fresh {
		l.join(h, nil)
		if !config.renews || config.maxHold > 0 {
			h.renews = config.renews
			if config.maxHold > 0 {
				h.limit = new(now.add(config.maxHold))
			}
			k.planRenewal(h)
		}
	}
	slices.SortFunc(l.shares, func(a, b *share) int { return strings.Compare(a.hold.Key.Name, b.hold.Key.Name) })
	l.granted = now.mono
	return nil
}

// abandon releases the holds gathered so far, without waiting.
func (w *wait) abandon() {
	c := w.lock.client
	for _, h := range w.held {
		c.keeper.mu.Lock()
		c.keeper.retire(h, errReleased)
		c.keeper.mu.Unlock()
		c.withdraw(&h.stake, nil)
	}
	w.held = nil
}
