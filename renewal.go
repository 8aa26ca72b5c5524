package redlock

import (
	"context"

	"github.com/redlock/redlock/internal/script"
)

// A renewal is one round that extends a grant, and the repairs that follow from it.
type renewal struct {
	grant *grant
	round *round

	// Guarded by keeper.mu.
	applied  bool
	repaired nodeSet
}

// dueRenewalsLocked deals with the grants that are due, and returns the renewals to send.
func (k *keeper) dueRenewalsLocked(now instant) (rounds []*round) {
	for len(k.schedule) > 0 && !k.schedule[0].due.After(now.mono) {
		g := k.schedule[0]
		if !k.checkGrantLocked(g, now) {
			continue
		}
		if undecided := g.renewal; undecided != nil {
			g.renewalErr = k.dispatcher.failure(undecided.round)
			k.forgetRenewalLocked(g)
		}
		if g.renews && !g.inBacklog {
			g.inBacklog = true
			k.backlog = append(k.backlog, g)
		}
		k.scheduleLocked(g, now.mono.Add(g.endsAtLocked().left(now)))
	}
	for len(k.backlog) > 0 && k.renewing < maxRenewing {
		g := k.backlog[0]
		k.backlog[0], k.backlog = nil, k.backlog[1:]
		if g.inBacklog = false; g.renews && k.checkGrantLocked(g, now) {
			g.renewal = k.newRenewalLocked(g, now)
			k.renewing++
			k.scheduleLocked(g, g.renewal.round.deadline)
			rounds = append(rounds, g.renewal.round)
		}
	}
	return rounds
}

// newRenewalLocked prepares a renewal of a grant that is good. The caller sends the round once it has
// unlocked, because a node that refuses it may bring about the verdict at once.
func (k *keeper) newRenewalLocked(g *grant, now instant) *renewal {
	r := &renewal{grant: g}
	r.round = k.dispatcher.newRound(g.op(script.Renew, 0), renewRule, now, g.endsAtLocked().left(now))
	r.round.onFinal = func() { _ = k.applyRenewal(r) } // the grant keeps the error for its leases
	return r
}

// forgetRenewalLocked makes room for another scheduled renewal. The old one still counts if it is
// confirmed in time.
func (k *keeper) forgetRenewalLocked(g *grant) {
	if g.renewal == nil {
		return
	}
	g.renewal = nil
	k.renewing--
	if len(k.backlog) > 0 {
		signal(k.kick)
	}
}

// applyRenewal acts on the verdict, once, and repairs the nodes that have so far answered without the
// token. It returns why the grant is over, if it is.
func (k *keeper) applyRenewal(r *renewal) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	// The clock is read under the mutex, so nobody can have seen the grant lost and then see it renewed.
	g, now := r.grant, k.now()
	if !k.checkGrantLocked(g, now) {
		return g.err
	}
	verdict, lacking := r.round.state()
	if !r.applied {
		r.applied = true
		k.applyVerdictLocked(r, verdict, now)
	}
	// A repair is a request of its own, because only a confirmed holder may take a free key.
	// Queued under the mutex, it cannot follow the grant's release.
	if lacking &^= r.repaired; verdict == accepted && lacking != 0 {
		r.repaired |= lacking
		k.dispatcher.notify(lacking, g.op(script.Repair, g.fence), &g.token)
	}
	return g.err
}

func (k *keeper) applyVerdictLocked(r *renewal, v verdict, now instant) {
	g := r.grant
	scheduled := g.renewal == r
	if scheduled {
		k.forgetRenewalLocked(g)
	}
	switch v {
	case accepted:
		k.ttls.holding(now.mono)
		if until := r.round.start.add(validity(g.ttl, k.drift)); until.mono.After(g.until.mono) {
			g.until, g.renewalErr = until, nil
		}
		if g.renewal == nil {
			k.scheduleRenewalLocked(g)
		}
	case refused:
		k.endGrantLocked(g, g.takenAway())
	default:
		g.renewalErr = k.dispatcher.failure(r.round)
		if scheduled {
			k.scheduleLocked(g, now.mono.Add(min(retryPause, g.ttl/10)))
		}
	}
}

// renewNow renews grants in one round each, outside the schedule, and returns the first failure.
func (k *keeper) renewNow(ctx context.Context, grants []*grant) error {
	d := k.dispatcher
	var weight int64
	for _, g := range grants {
		weight += int64(g.Key.Weight())
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := d.admit(ctx, weight); err != nil {
		return err
	}
	defer d.dismiss(weight)

	renewals, rounds := make([]*renewal, len(grants)), make([]*round, len(grants))
	k.mu.Lock()
	now := k.now()
	for i, g := range grants {
		if !k.checkGrantLocked(g, now) {
			k.mu.Unlock()
			return g.err
		}
		renewals[i] = k.newRenewalLocked(g, now)
		rounds[i] = renewals[i].round
	}
	k.mu.Unlock()
	d.send(d.everyNode(), rounds...)

	for _, r := range renewals {
		verdict, err := d.await(ctx, r.round)
		if err == nil {
			err = k.applyRenewal(r)
		}
		if err != nil {
			return err
		}
		if verdict != accepted {
			return d.failure(r.round)
		}
	}
	return nil
}
