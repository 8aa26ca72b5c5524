package redlock

import (
	"context"
	"errors"

	"github.com/redlock/redlock/internal/script"
)

// An attempt is one try for some keys of a lock, with a fresh token, so that a late release of one
// attempt cannot free the next.
type attempt struct {
	lock   *Lock
	keys   []script.Key
	ticket string // the place in line that it is made from, if any
	seat   int    // the permit that it asks for
	// patience bounds the wait for room among the requests in flight, before anything is sent.
	patience context.Context

	holds  []*hold
	rounds []*round // the latest for each hold
	// lost is the round that stopped the attempt, unless something else did.
	lost *round
}

var errTooLate = errors.New("a majority's replies came after the validity had passed; use a longer TTL")

// run returns holds on the keys before the first that it could not get, and why it could not. The
// rest are rolled back, whatever has become of ctx.
func (a *attempt) run(ctx context.Context) ([]*hold, error) {
	c := a.lock.client
	if !c.inFlight.TryAcquire(int64(len(a.keys))) {
		if err := c.inFlight.Acquire(a.patience, int64(len(a.keys))); err != nil {
			return nil, err
		}
	}
	defer c.inFlight.Release(int64(len(a.keys)))

	start := c.now()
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
	case a.holds[0].until.passed(c.now()):
		won, err = 0, c.everyNodeFailed(errTooLate)
	}
	for _, h := range a.holds[won:] {
		c.withdraw(&h.stake, nil)
	}
	return a.holds[:won], err
}

func (a *attempt) ask(start instant, proposal int64) {
	c, config := a.lock.client, a.lock.config
	valid := validity(config.ttl, c.drift)
	value := script.NewValue(config.millis, config.label)
	a.holds, a.rounds = make([]*hold, len(a.keys)), make([]*round, len(a.keys))
	for i := range a.keys {
		h := &hold{until: start.add(valid)}
		h.ttl = config.ttl
		h.Hold = script.Hold{Key: &a.keys[i], Mode: a.lock.mode, Seat: a.seat, Value: value, Millis: config.millis, Ticket: a.ticket}
		r := c.newRound(h.op(script.Acquire, proposal), contest, start, valid).awaited()
		r.stake = &h.stake
		a.holds[i], a.rounds[i] = h, r
	}
	c.send(c.everyNode(), a.rounds...)
}

// await returns how many of the first n rounds were carried before one was not, and why it was not.
func (a *attempt) await(ctx context.Context, n int) (int, error) {
	for i, r := range a.rounds[:n] {
		verdict, err := r.wait(ctx)
		if verdict == carried {
			continue
		}
		a.lost = r
		if err != nil {
			return i, err
		}
		return i, r.refusal(verdict)
	}
	return n, nil
}

// refusal is the error for a request for a lock that was not carried.
func (r *round) refusal(v verdict) error {
	if v == refused && r.op.Verb != script.WriteBack {
		return busy(r.op.Hold)
	}
	return r.failure()
}

func busy(h *script.Hold) error {
	if h.Mode.Permits() > 0 {
		return keyError(ErrBusy, h.Key.Name, "has no permit free, or is held as another kind or size of lock, or others are ahead in line")
	}
	return keyError(ErrBusy, h.Key.Name, "is held, or others are ahead in line")
}

// writeBack chooses the fences of the first n holds, which are granted. Where the nodes' counters
// disagree it starts a second round to put the fence on a majority, and reports that it did.
func (a *attempt) writeBack(n int) (started bool) {
	if a.lock.mode != script.Exclusive {
		return false
	}
	c := a.lock.client
	for i, h := range a.holds[:n] {
		grants := a.rounds[i]
		var settled bool
		grants.mu.Lock()
		h.fence, settled = chooseFence(grants.votes)
		grants.mu.Unlock()
		if settled {
			continue
		}

		now := c.now()
		r := c.newRound(h.op(script.WriteBack, h.fence), contest, now, h.until.left(now)).awaited()
		r.grants = grants
		behind := c.everyNode()
		for node := range c.nodes {
			if first := grants.voteOf(node); first.stance == yes && first.fence == h.fence {
				r.record(node, answer{script.Reply{Number: 1}, standing{source: first.source}})
				behind &^= only(node)
			}
		}
		c.send(behind, r)
		a.rounds[i], started = r, true
	}
	return started
}
