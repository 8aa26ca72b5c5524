package redlock

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/redlock/redlock/internal/script"
)

// A round is one request to the nodes, and their votes on it. Lanes write the votes. Replies that
// come after the verdict are still recorded, for write-back and repair.
type round struct {
	client   *Client
	op       script.Op
	stake    *stake // what the request plants or clears, if anything
	rule     rule   // nil if nobody wants the replies
	start    instant
	deadline time.Time
	changed  chan struct{} // signalled when the verdict changes; nil if nobody waits
	grants   *round        // for a write-back, the acquire that it completes
	onFinal  func()        // called without mu on the verdict, and on each later "no"

	mu       sync.Mutex
	verdict  verdict
	votes    []vote
	details  []script.Reply // by node; nil while every reply is a bare number
	negative nodeSet        // said no, whether or not they may vote
	gaveUp   bool           // the verdict did not wait for the silent nodes
}

// newRound prepares a round that ends one node timeout after start, or sooner if limit says so.
func (c *Client) newRound(op script.Op, rule rule, start instant, limit time.Duration) *round {
	r := &round{client: c, op: op, rule: rule, start: start, deadline: start.mono.Add(min(limit, c.nodeTimeout))}
	if rule != nil {
		r.votes = make([]vote, len(c.nodes))
	}
	return r
}

// awaited makes r fit for wait. Call it before sending.
func (r *round) awaited() *round {
	r.changed = make(chan struct{}, 1)
	return r
}

// notify sends a request whose replies nobody wants.
func (c *Client) notify(to nodeSet, op script.Op, s *stake) {
	r := c.newRound(op, nil, c.now(), c.nodeTimeout)
	r.stake = s
	c.send(to, r)
}

// signal wakes the receiver of a channel with room for one, unless it is already due to wake.
func signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}

var (
	errNoToken   = errors.New("does not have this holder's key")
	errDuplicate = errors.New("is the same server as another node, and counts once; list independent servers")
	errOutbid    = errors.New("gave no grant that can back this fence")
	errNoReply   = errors.New("has not replied yet")
)

// record takes a node's answer. Only its first counts: "absent" in reply to a repeated release
// proves nothing.
func (r *round) record(node int, a answer) {
	if r.rule == nil {
		return
	}
	negative := a.Err == nil && a.Number == 0
	if a.Err == nil || isSetupError(a.standing.err) {
		a.Err = a.standing.err
	}
	if a.Err == nil && r.grants != nil && !backsFence(r.grants.voteOf(node), r.op.Number) {
		a.Err = errOutbid
	}

	r.mu.Lock()
	if r.votes[node].stance != silent {
		r.mu.Unlock()
		return
	}
	cast(r.votes, node, a.vote())
	if negative {
		r.negative |= only(node)
	}
	if !a.IsBare() {
		if r.details == nil {
			r.details = make([]script.Reply, len(r.votes))
		}
		r.details[node] = a.Reply
	}
	before := r.verdict
	if !before.final() {
		r.verdict = r.rule(count(r.votes))
	}
	after := r.verdict
	r.mu.Unlock()

	if r.onFinal != nil && after.final() && (after != before || negative) {
		r.onFinal()
	}
	if after != before {
		signal(r.changed)
	}
}

func (a answer) vote() vote {
	switch {
	case a.Err == nil && a.Number > 0:
		return vote{stance: yes, source: a.standing.source, fence: a.Number}
	case a.Err == nil:
		return vote{stance: no, source: a.standing.source}
	case isSetupError(a.Err):
		return vote{stance: unfit}
	}
	return vote{stance: excused}
}

func (r *round) voteOf(node int) vote {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.votes[node]
}

func (r *round) state() (v verdict, negative nodeSet) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.verdict, r.negative
}

// wait returns the final verdict, or else the context's error or ErrClosed. It waits on its own
// timer, because go-redis does not heed contexts.
func (r *round) wait(ctx context.Context) (verdict, error) {
	var timer *time.Timer
	for {
		v, _ := r.state()
		if v.final() {
			return v, nil
		}
		limit := r.deadline
		if v == leaning {
			limit = r.overdueAt()
		}
		left := limit.Sub(r.client.now().mono)
		if left <= 0 {
			return r.giveUp(), nil
		}
		if timer == nil {
			timer = r.client.timers.Get().(*time.Timer)
			defer r.client.recycle(timer)
		}
		timer.Reset(left)
		select {
		case <-r.changed:
		case <-timer.C:
		case <-ctx.Done():
			return open, ctx.Err()
		case <-r.client.closing:
			return open, ErrClosed
		}
	}
}

func (c *Client) recycle(timer *time.Timer) {
	timer.Stop()
	c.timers.Put(timer)
}

// overdueAt is when all the silent nodes will have taken much longer than they usually do.
func (r *round) overdueAt() time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	var patience time.Duration
	for i, v := range r.votes {
		if v.stance == silent {
			patience = max(patience, r.client.nodes[i].laneFor(r).patience())
		}
	}
	return r.start.mono.Add(min(patience, r.deadline.Sub(r.start.mono)))
}

// giveUp decides without the silent nodes.
func (r *round) giveUp() verdict {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.verdict.final() {
		r.verdict, r.gaveUp = r.rule(count(r.votes).closed()), true
	}
	return r.verdict
}

// failure explains a round without a quorum.
func (r *round) failure() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	failure := &QuorumError{beyondRetry: count(r.votes).beyondRetry()}
	for i := range r.votes {
		if err := r.causeOf(i); err != nil {
			failure.Nodes = append(failure.Nodes, &NodeError{Addr: r.client.nodes[i].addr, Err: err})
		}
	}
	return failure
}

// causeOf says why a node did not help the round, if it did not. The caller holds mu.
func (r *round) causeOf(node int) error {
	switch r.votes[node].stance {
	case silent:
		if r.gaveUp {
			limit := r.deadline.Sub(r.start.mono)
			if limit < r.client.nodeTimeout {
				return fmt.Errorf("gave no reply within the %v of validity that the TTL left", limit.Round(time.Millisecond))
			}
			return fmt.Errorf("gave no reply within %v", limit)
		}
		if !r.verdict.final() {
			return errNoReply
		}
	case no:
		if r.op.Verb == script.Extend || r.op.Verb == script.WriteBack {
			return errNoToken
		}
	case excused, unfit:
		return r.details[node].Err
	case duplicate:
		return errDuplicate
	}
	return nil
}

// everyNodeFailed is the QuorumError for a cause that all nodes share.
func (c *Client) everyNodeFailed(cause error) error {
	failure := &QuorumError{}
	for _, n := range c.nodes {
		failure.Nodes = append(failure.Nodes, &NodeError{Addr: n.addr, Err: cause})
	}
	return failure
}
