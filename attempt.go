package redlock

import (
	"context"
	"errors"

	"github.com/redlock/redlock/internal/gate"
	"github.com/redlock/redlock/internal/redisnode"
	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/waitq"
)

// An attempt is one try for some keys of a lock, with a fresh token, so that a late release of one
// attempt cannot free the next.
type attempt struct {
	wait  *wait
	lock  *lockSpec
	keys  []script.Key
	from  origin
	class gate.Class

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

// try makes one attempt, as a part of w. It returns the keys that it got, and an error only if the wait
// is over. MaxWait does not cut it short. When a key has more callers than it can serve, each reaches
// the head of the line with almost no time left, so nobody would ever finish an attempt.
func try(w *wait, lock *lockSpec, keys []script.Key, from origin) (won []*grant, err error) {
	a := attempt{wait: w, lock: lock, keys: keys, from: from, class: gate.Starting}
	if w.isHolding || from.ticket != "" {
		a.class = gate.Continuing
	}
	if lock.mode.Permits() > 0 {
		won, err = a.runForAnyPermit(w.ctx)
	} else {
		won, err = a.run(w.ctx)
	}
	if err != nil {
		if outranTTL(err) {
			w.outruns++
		}
		err = w.failedIn(a.stoppedBy, err)
	}
	return won, err
}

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
	room := admission{class: a.class, key: &a.keys[0], once: a.wait.once()}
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
	if a.writeBack(won) {
		if backed, backErr := a.await(ctx, won); backErr != nil {
			won, err = backed, backErr
		}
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
	for _, g := range a.grants[won:] {
		d.release(&g.token)
	}
	return a.grants[:won], err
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
	value := script.NewValue(d.env.Random(), config.millis, config.label)
	a.grants, a.rounds = make([]*grant, len(a.keys)), make([]*round, len(a.keys))
	for i := range a.keys {
		g := &grant{until: start.add(valid)}
		g.ttl = config.ttl
		g.Args = script.Args{Key: &a.keys[i], Mode: a.lock.mode, Permit: max(a.from.permit, 0), Value: value, Millis: config.millis, Ticket: a.from.ticket}
		r := d.newRound(g.op(script.Acquire, proposal), acquireRule, start, valid)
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
