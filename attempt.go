package redlock

import (
	"cmp"
	"context"
	"errors"

	"github.com/redlock/redlock/internal/gate"
	"github.com/redlock/redlock/internal/handle"
	"github.com/redlock/redlock/internal/redisnode"
	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/waitq"
)

// An attempt is one try for some keys of a lock, with a fresh token, so that a late release of one
// attempt cannot free the next.
type attempt struct {
	wait   *wait
	lock   *lockSpec
	keys   []script.Key
	from   origin
	class  gate.Class
	claims *handle.Handle // for a try of Resume

	grants []*grant
	rounds []*round // the latest for each grant
	// stoppedBy is the round that stopped the attempt, unless something else did.
	stoppedBy *round
}

// An origin is where in line an attempt is made from. The zero origin is outside the line.
type origin struct {
	lines  *waitq.Lines
	place  *waitq.Place
	ticket string // empty for a newcomer's first try
	permit int    // the number of the permit that it asks for; at first a hint, which is negative for none
}

var errTooLate = errors.New("a majority's replies came after the validity had passed; use a longer TTL")

// queued starts the caller's wait, and its followers', if the attempt has to wait for room.
func (a *attempt) queued(reason error) context.Context {
	if a.from.place != nil {
		a.from.lines.Explain(a.from.place, reason)
	}
	a.wait.begin()
	return a.wait.waitCtx
}

// run returns grants of the keys before the first that it could not get, and why it could not. The
// rest are rolled back, whatever has become of ctx.
func (a *attempt) run(ctx context.Context) ([]*grant, error) {
	d := a.wait.dispatcher
	room := admission{class: a.class, key: &a.keys[0], once: a.wait.once(), closing: a.wait.closing}
	for i := range a.keys {
		room.weight += a.keys[i].Weight()
	}
	if err := d.admit(&room, a.queued); err != nil {
		return nil, err
	}
	defer d.dismiss(&room)

	if err := a.awaitMajority(ctx); err != nil {
		return nil, err
	}
	start := d.now()
	proposal, err := start.proposal()
	if err != nil {
		return nil, err
	}
	a.ask(start, proposal)
	won, err := a.await(ctx, len(a.keys))
	if (a.claims == nil || err == nil) && a.writeBack(won) {
		if backed, backErr := a.await(ctx, won); backErr != nil {
			won, err = backed, backErr
		}
	}
	if a.claims != nil {
		won, err = a.settleClaim(start, won, err)
	}
	switch {
	case won == 0:
	case ctx.Err() != nil: // in a race with a grant, cancellation wins
		won, err = 0, ctx.Err()
	case a.grants[0].until.passed(d.now()):
		won, err = 0, d.everyNodeFailed(errTooLate)
	}
	if failure, ok := errors.AsType[*QuorumError](err); ok && failure.overload == "" {
		failure.outranTTL = a.grants[0].until.passed(d.now())
	}
	if won == 0 && a.from.ticket != "" { // before the roll-back can give its turn away
		a.from.lines.Rejoin(a.from.place, a.grants[0].acquiredOn.Load() != 0)
	}
	a.rollBack(won)
	return a.grants[:won], err
}

// rollBack undoes the attempt for all but its first n keys.
func (a *attempt) rollBack(n int) {
	d := a.wait.dispatcher
	for _, g := range a.grants[n:] {
		if a.claims == nil {
			d.release(&g.token)
		} else {
			d.giveBack(&g.token, script.Op{Verb: script.Restore, Args: &g.Args, Other: a.claims.Value}, a.claims.TTL)
		}
	}
}

// awaitMajority checks that a majority is back, if it has been failing. An acquire would hold the key on the
// other nodes for a node timeout, and a few such callers would keep it from those who do reach a majority.
func (a *attempt) awaitMajority(ctx context.Context) error {
	d, key := a.wait.dispatcher, &a.keys[0]
	if len(d.nodes) == 1 || d.reachesMajority(key) {
		return nil
	}
	peek := script.Op{Verb: script.Peek, Args: &script.Args{Key: key, Mode: a.lock.mode}}
	r := d.sendToAll(peek, acquireRule, false)
	verdict, err := d.await(ctx, r)
	if err == nil && verdict == noQuorum {
		err = d.failure(r)
	}
	if err != nil {
		a.stoppedBy = r
	}
	return err
}

func (a *attempt) ask(start instant, proposal int64) {
	d, config := a.wait.dispatcher, a.lock.config
	valid := validity(config.ttl, d.drift)
	op, t := script.Op{Verb: script.Acquire, Number: proposal}, script.Token{Random: d.env.Random(), Acquired: start.wall, Lasts: a.lock.minHold()}
	if h := a.claims; h != nil {
		op.Verb, op.Other, t.Claims, t.Lasts = script.Claim, h.Value, h.Value, max(t.Lasts, h.TTL)
	}
	if t.Lasts <= config.ttl {
		t.Lasts = 0
	}
	value := script.NewValue(t, config.millis, config.label)
	a.grants, a.rounds = make([]*grant, len(a.keys)), make([]*round, len(a.keys))
	for i := range a.keys {
		g := &grant{until: start.add(valid)}
		g.ttl = config.ttl
		g.Args = script.Args{Key: &a.keys[i], Mode: a.lock.mode, Permit: max(a.from.permit, 0), Value: value, Millis: config.millis, Ticket: a.from.ticket}
		op.Args = &g.Args
		r := d.newRound(op, acquireRule, start, valid)
		r.token = &g.token
		a.grants[i], a.rounds[i] = g, r
	}
	if a.wait.isPatient && len(a.rounds) == 1 {
		d.carry(a.rounds[0])
	} else {
		d.send(d.everyNode(), a.rounds...)
	}
}

// await returns how many of the first n rounds were accepted before one was not, and why it was not.
func (a *attempt) await(ctx context.Context, n int) (int, error) {
	for i, r := range a.rounds[:n] {
		verdict, err := a.wait.dispatcher.await(ctx, r)
		if verdict == accepted {
			continue
		}
		a.stoppedBy = r
		if err != nil {
			return i, err
		}
		return i, a.wait.dispatcher.refusal(r, verdict)
	}
	return n, nil
}

// writeBack chooses the fences of the first n keys, which a majority has granted. Where the nodes'
// counters disagree it starts a second round to put the fence on a majority, and reports that it did.
func (a *attempt) writeBack(n int) (started bool) {
	if a.lock.mode != script.Exclusive {
		return false
	}
	d := a.wait.dispatcher
	for i, g := range a.grants[:n] {
		acquire := a.rounds[i]
		var settled bool
		if g.fence, settled = acquire.fence(); settled {
			continue
		}

		now := d.now()
		r := d.newRound(g.op(script.WriteBack, g.fence), acquireRule, now, g.until.left(now))
		r.acquire = acquire
		behind := d.everyNode()
		for node := range d.nodes {
			if first := acquire.voteOf(node); first.kind == yes && first.fence == g.fence {
				r.record(node, redisnode.Answer{Reply: script.Reply{Number: 1}, Eligibility: redisnode.Eligibility{Source: first.source}})
				behind &^= only(node)
			}
		}
		d.send(behind, r)
		a.rounds[i], started = r, true
	}
	return started
}

// settleClaim makes a try of Resume win every key or none. Its validity follows the time that the handle's value had
// left, since a claim does not move the expiry.
func (a *attempt) settleClaim(start instant, won int, err error) (int, error) {
	d := a.wait.dispatcher
	if won < len(a.keys) {
		if r := a.stoppedBy; r.op.Verb == script.Claim && isUsedUp(r.snapshot()) {
			return 0, keyError(ErrLost, r.op.Args.Key.Name, "is no longer kept for this handle, which was resumed before, has run out, or was released by force")
		}
		return 0, err
	}
	if err := checkDeadline(a.claims, d.now()); err != nil {
		return 0, err
	}
	least := min(a.lock.config.ttl, a.claims.TTL)
	for _, r := range a.rounds {
		claim := cmp.Or(r.acquire, r).snapshot()
		for node, v := range claim.votes {
			if v.kind == yes {
				least = min(least, claim.detail(node).TimeLeft())
			}
		}
	}
	for _, g := range a.grants {
		g.until = start.add(validity(least, d.drift))
	}
	return won, nil
}

// isUsedUp reports whether so many nodes will never have a handle's value again that no claim can get a majority.
func isUsedUp(claim snapshot) bool {
	left := len(claim.votes)
	for node, v := range claim.votes {
		if v.kind == no && !claim.detail(node).IsContested() {
			left--
		}
	}
	return left < majority(len(claim.votes))
}

func checkDeadline(h *handle.Handle, now instant) error {
	if now.wall < h.Deadline {
		return nil
	}
	return keyError(ErrLost, h.Keys[0], "was not resumed within its TTL of "+h.TTL.String()+", by this machine's clock")
}
