package redlock

import (
	"context"
	"errors"

	"github.com/redlock/redlock/internal/redisnode"
	"github.com/redlock/redlock/internal/script"
)

// An attempt is one try for some keys of a lock, with a fresh token, so that a late release of one
// attempt cannot free the next.
type attempt struct {
	dispatcher *dispatcher
	lock       *lockSpec
	keys       []script.Key
	ticket     string // the place in line that it is made from, if any
	permit     int    // the number of the permit that it asks for
	// waitCtx bounds the wait for room among the requests in flight, before anything is sent.
	waitCtx   context.Context
	isPatient bool // see wait

	grants []*grant
	rounds []*round // the latest for each grant
	// stoppedBy is the round that stopped the attempt, unless something else did.
	stoppedBy *round
}

var errTooLate = errors.New("a majority's replies came after the validity had passed; use a longer TTL")

// try makes one attempt, as a part of w. It returns the keys that it got, and an error only if the wait
// is over. MaxWait does not cut it short. When a key has more callers than it can serve, each reaches
// the head of the line with almost no time left, so nobody would ever finish an attempt.
func try(w *wait, lock *lockSpec, keys []script.Key, ticket string) (won []*grant, err error) {
	a := attempt{dispatcher: w.dispatcher, lock: lock, keys: keys, ticket: ticket, waitCtx: w.waitCtx, isPatient: w.isPatient}
	if lock.mode.Permits() > 0 {
		won, err = a.runForAnyPermit(w.ctx)
	} else {
		won, err = a.run(w.ctx)
	}
	if err != nil {
		err = w.failedIn(a.stoppedBy, err)
	}
	return won, err
}

// run returns grants of the keys before the first that it could not get, and why it could not. The
// rest are rolled back, whatever has become of ctx.
func (a *attempt) run(ctx context.Context) ([]*grant, error) {
	d := a.dispatcher
	var weight int64
	for i := range a.keys {
		weight += int64(a.keys[i].Weight())
	}
	if err := d.admit(a.waitCtx, weight); err != nil {
		return nil, err
	}
	defer d.dismiss(weight)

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
	for _, g := range a.grants[won:] {
		d.release(&g.token)
	}
	return a.grants[:won], err
}

// awaitMajority checks that a majority is back, if it has been failing. An acquire would hold the key on the
// other nodes for a node timeout, and a few such callers would keep it from those who do reach a majority.
func (a *attempt) awaitMajority(ctx context.Context) error {
	d, key := a.dispatcher, &a.keys[0]
	if len(d.nodes) == 1 || d.reachesMajority(key) {
		return nil
	}
	peek := script.Op{Verb: script.Peek, Args: &script.Args{Key: key, Mode: a.lock.mode}}
	r := d.newRound(peek, acquireRule, d.now(), d.nodeTimeout)
	d.send(d.everyNode(), r)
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
	d, config := a.dispatcher, a.lock.config
	valid := validity(config.ttl, d.drift)
	value := script.NewValue(d.env.Random(), config.millis, config.label)
	a.grants, a.rounds = make([]*grant, len(a.keys)), make([]*round, len(a.keys))
	for i := range a.keys {
		g := &grant{until: start.add(valid)}
		g.ttl = config.ttl
		g.Args = script.Args{Key: &a.keys[i], Mode: a.lock.mode, Permit: a.permit, Value: value, Millis: config.millis, Ticket: a.ticket}
		r := d.newRound(g.op(script.Acquire, proposal), acquireRule, start, valid)
		r.token = &g.token
		a.grants[i], a.rounds[i] = g, r
	}
	if a.isPatient && len(a.rounds) == 1 {
		d.carry(a.rounds[0])
	} else {
		d.send(d.everyNode(), a.rounds...)
	}
}

// await returns how many of the first n rounds were accepted before one was not, and why it was not.
func (a *attempt) await(ctx context.Context, n int) (int, error) {
	for i, r := range a.rounds[:n] {
		verdict, err := a.dispatcher.await(ctx, r)
		if verdict == accepted {
			continue
		}
		a.stoppedBy = r
		if err != nil {
			return i, err
		}
		return i, a.dispatcher.refusal(r, verdict)
	}
	return n, nil
}

// writeBack chooses the fences of the first n keys, which a majority has granted. Where the nodes'
// counters disagree it starts a second round to put the fence on a majority, and reports that it did.
func (a *attempt) writeBack(n int) (started bool) {
	if a.lock.mode != script.Exclusive {
		return false
	}
	d := a.dispatcher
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

// maxPermitTries bounds one try for a permit. Rivals pick free permits at random, so most of them
// win each round, and only a crowd needs more than two.
const maxPermitTries = 16

// runForAnyPermit is run for a semaphore. Each permit has a number, and is an exclusive lock of its
// own. Counting holders on each node would be unsafe: with 3 nodes and 2 permits, 3 holders could
// each have a majority.
//
// A node that refuses a permit lists those that are taken, so that a free one is found in a second
// round trip rather than in one for each permit.
func (a *attempt) runForAnyPermit(ctx context.Context) ([]*grant, error) {
	permits := a.lock.mode.Permits()
	pick := func(n int) int { return int(a.dispatcher.env.Below(int64(n))) }
	var tried []int
	for a.permit = pick(permits); ; {
		a.stoppedBy = nil
		grants, err := a.run(ctx)
		tried = append(tried, a.permit)
		if a.stoppedBy == nil || len(tried) == maxPermitTries {
			return grants, err
		}
		free := freePermits(a.stoppedBy.snapshot(), permits, tried)
		if len(free) == 0 {
			return grants, err
		}
		a.permit = free[pick(len(free))]
	}
}

// freePermits returns the untried permits that the fewest nodes are known to refuse, if a majority
// might still grant them.
func freePermits(s snapshot, permits int, tried []int) []int {
	if s.verdict != refused || s.details == nil {
		return nil
	}
	refusals := make([]int, permits)
	spare := len(s.votes) - majority(len(s.votes)) // the refusals that a permit can bear
	for node, v := range s.votes {
		taken := s.details[node].TakenPermits()
		if v.kind != pending && v.kind != yes && (v.kind != no || taken == "") {
			spare--
			continue
		}
		for permit := range min(len(taken), permits) {
			if taken[permit] == '1' {
				refusals[permit]++
			}
		}
	}
	for _, permit := range tried {
		refusals[permit] = len(s.votes)
	}
	var free []int
	for permit, n := range refusals {
		if n < spare {
			spare, free = n, free[:0]
		}
		if n == spare {
			free = append(free, permit)
		}
	}
	return free
}
