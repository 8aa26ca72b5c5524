package redlock

import (
	"context"

	"github.com/redlock/redlock/internal/script"
)

// A renewal is one round that extends a hold, and the repairs that follow from it.
type renewal struct {
	keeper *keeper
	hold   *hold
	round  *round

	// Guarded by keeper.mu.
	applied  bool
	repaired nodeSet
}

// newRenewal prepares a renewal of a hold that is good. The caller holds mu, and sends the round
// after letting go of it.
func (k *keeper) newRenewal(h *hold, now instant) *renewal {
	r := &renewal{keeper: k, hold: h}
	r.round = k.client.newRound(h.op(script.Extend, 0), confirm, now, h.end().left(now))
	r.round.onFinal = r.apply
	return r
}

// apply acts on the verdict, once, and repairs the nodes that have so far answered without the token.
func (r *renewal) apply() {
	k, h, c := r.keeper, r.hold, r.keeper.client
	k.mu.Lock()
	defer k.mu.Unlock()
	// The clock is read under the mutex, so nobody can have seen the hold lost and then see it renewed.
	now := c.now()
	if !k.check(h, now) {
		return
	}
	verdict, lacking := r.round.state()
	if !r.applied {
		r.applied = true
		r.conclude(verdict, now)
	}
	// A repair is a request of its own, because only a confirmed holder may take a free key.
	// Queued under the mutex, it cannot follow the hold's release.
	if lacking &^= r.repaired; verdict == carried && lacking != 0 {
		r.repaired |= lacking
		c.notify(lacking, h.op(script.Repair, h.fence), &h.stake)
	}
}

func (r *renewal) conclude(v verdict, now instant) {
	k, h := r.keeper, r.hold
	scheduled := h.renewal == r
	if scheduled {
		k.forgetRenewal(h)
	}
	switch v {
	case carried:
		if until := r.round.start.add(validity(h.ttl, k.client.drift)); until.mono.After(h.until.mono) {
			h.until, h.trouble = until, nil
		}
		if h.renewal == nil {
			k.planRenewal(h)
		}
	case refused:
		k.retire(h, h.takenAway())
	default:
		h.trouble = r.round.failure()
		if scheduled {
			k.plan(h, now.mono.Add(min(retryPause, h.ttl/10)))
		}
	}
}

// extend renews holds in one round each, and returns the first failure.
func (k *keeper) extend(ctx context.Context, holds []*hold) error {
	c := k.client
	if err := c.inFlight.Acquire(ctx, int64(len(holds))); err != nil {
		return err
	}
	defer c.inFlight.Release(int64(len(holds)))

	renewals, rounds := make([]*renewal, len(holds)), make([]*round, len(holds))
	k.mu.Lock()
	now := c.now()
	for i, h := range holds {
		if !k.check(h, now) {
			k.mu.Unlock()
			return h.err
		}
		renewals[i] = k.newRenewal(h, now)
		rounds[i] = renewals[i].round.awaited()
	}
	k.mu.Unlock()
	c.send(c.everyNode(), rounds...)

	for _, r := range renewals {
		verdict, err := r.round.wait(ctx)
		if err != nil {
			return err
		}
		r.apply()
		k.mu.Lock()
		err = r.hold.err
		k.mu.Unlock()
		if err != nil {
			return err
		}
		if verdict != carried {
			return r.round.failure()
		}
	}
	return nil
}
