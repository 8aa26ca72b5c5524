package redlock

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redlock/redlock/internal/batch"
	"github.com/redlock/redlock/internal/redisnode"
	"github.com/redlock/redlock/internal/script"
)

const (
	// maxInFlight is how many keys callers may have in undecided rounds. Further callers wait their
	// turn, so that load alone never fills the queue of a node that keeps up.
	maxInFlight = 2 * maxKeys
	// maxQueued is the backlog at which a node refuses requests. Releases are exempt: there is at
	// most one for each request that it took.
	maxQueued = 4 * maxInFlight
	// maxRetries is how many undelivered releases a queue keeps. The keys of the rest expire.
	maxRetries = 1 << 16
	// retryPause is the rest between tries of a node that fails.
	retryPause = 50 * time.Millisecond
	// jitterAllowance is how late a healthy node's reply may be on a busy machine.
	jitterAllowance = 50 * time.Millisecond
)

var (
	errStale    = errors.New("granted the key over a node timeout after the clock was read for its fence")
	errObsolete = errors.New("was too slow, so the request was not sent")
)

// A node is one voter: a server, a Sentinel group or a whole cluster. It takes rounds, and sooner or
// later records exactly one first answer in each.
type node struct {
	*config
	index    int
	addr     string
	redis    redisnode.Node
	ttls     *ttlsInUse
	reporter *reporter
	senders  []*sender // one for a server; for a cluster, one for each range of slots
}

func newNode(config *config, index int, addr string, redis redisnode.Node, clusters *redisnode.Clusters, ttls *ttlsInUse, reporter *reporter) *node {
	n := &node{config: config, index: index, addr: addr, redis: redis, ttls: ttls, reporter: reporter}
	q := &quarantine{config: config, node: index, addr: addr, clusters: clusters, ttls: ttls, reporter: reporter}
	q.tracker.Drift, q.tracker.Quarantine = config.drift, restartQuarantine(config.maxTTL)
	limits := batch.Limits{Queued: maxQueued, Batch: script.MaxBatch, Retries: maxRetries, Pause: retryPause}
	for _, link := range redis.Links(q.judge) {
		s := &sender{node: n, Link: link}
		s.queue = batch.New(s, limits, config.now.mono)
		n.senders = append(n.senders, s)
	}
	return n
}

func (n *node) senderFor(key *script.Key) *sender {
	return n.senders[key.Slot*len(n.senders)/script.Slots]
}

// push queues rounds, those of one queue side by side, and calls refuse for each that is not taken.
func (n *node) push(rounds []*round, refuse func(*round, error)) {
	if len(rounds) == 1 || len(n.senders) == 1 {
		n.senderFor(rounds[0].op.Args.Key).queue.Push(rounds, refuse)
		return
	}
	bySender := make(map[*sender][]*round)
	for _, r := range rounds {
		s := n.senderFor(r.op.Args.Key)
		bySender[s] = append(bySender[s], r)
	}
	for _, s := range n.senders {
		s.queue.Push(bySender[s], refuse)
	}
}

// isFailing reports whether the node failed the last batch of the queue that a key would go to.
func (n *node) isFailing(key *script.Key) bool { return n.senderFor(key).roundTrip.Load() < 0 }

// failedSince reports whether the node is failing on the queue of key, and last did so after t.
func (n *node) failedSince(key *script.Key, t time.Time) bool {
	return n.isFailing(key) && n.senderFor(key).failedAt.Load().After(t)
}

// overdueAfter is when a request about key has taken this node much longer than usual.
func (n *node) overdueAfter(key *script.Key) time.Duration {
	switch roundTrip := time.Duration(n.senderFor(key).roundTrip.Load()); {
	case roundTrip < 0:
		return 0
	case roundTrip == 0:
		return 5 * jitterAllowance // it is still connecting
	default:
		return 3*roundTrip + jitterAllowance
	}
}

// A sender joins one queue of a node to one link: it is the queue's [batch.Handler].
type sender struct {
	redisnode.Link
	node  *node
	queue *batch.Queue[*round]
	// roundTrip is how long the last batch took, in nanoseconds: 0 before any, and -1 if it failed.
	roundTrip atomic.Int64
	failedAt  atomic.Pointer[time.Time] // when a batch last failed; set before roundTrip says so

	// Scratch space of the queue's goroutine.
	ops     []*script.Op
	answers []redisnode.Answer
}

// Class puts renewals and repairs ahead of the queue, so that no backlog can cost a lease.
func (*sender) Class(r *round) batch.Class {
	switch r.op.Verb {
	case script.Renew, script.Repair:
		return batch.Urgent
	case script.Release:
		return batch.Cleanup
	}
	return batch.Ordinary
}

// Accept notes where a token is going, and keeps its release from the nodes that it never went to.
func (s *sender) Accept(r *round) error {
	switch {
	case r.token == nil:
	case r.op.Verb != script.Release:
		r.token.markOn(s.node.index, r.op.Verb)
	case !r.token.mayBeOn(s.node.index):
		return errNeverHad
	}
	return nil
}

// Send sends the requests that still matter, unless an earlier batch has failed.
func (s *sender) Send(rounds []*round, earlier error) error {
	start := s.node.now.mono()
	live, ops := rounds[:0], s.ops[:0]
	for _, r := range rounds {
		if err := s.obsolete(r, start); err != nil {
			s.drop(r, err)
		} else {
			live, ops = append(live, r), append(ops, &r.op)
		}
	}
	answers := slices.Grow(s.answers[:0], len(live))[:len(live)]

	sent, err := false, earlier
	if err == nil && len(live) > 0 {
		sent, err = s.Exchange(ops, answers)
		s.observe(start, answers, err)
	}
	end := s.node.now()
	for i, r := range live {
		switch {
		case err == nil && answers[i].Number > 0 && s.hasStaleProposal(r, end):
			s.deliver(r, redisnode.Failed(errStale))
		case err == nil:
			s.deliver(r, answers[i])
		case sent || r.op.Verb == script.Release:
			s.deliver(r, redisnode.Failed(err))
		default:
			s.drop(r, err)
		}
	}

	clear(ops)
	clear(answers)
	s.ops, s.answers = ops, answers
	return err
}

// obsolete says why a request need not be sent after all.
func (s *sender) obsolete(r *round, now time.Time) error {
	if r.op.Verb != script.Release {
		if now.After(r.deadline) || r.token != nil && r.token.released.Load() {
			return errObsolete
		}
		return nil
	}
	if !r.token.mayBeOn(s.node.index) {
		return errNeverHad
	}
	if now.Sub(r.start.mono) > max(r.token.ttl, r.deadline.Sub(r.start.mono)) {
		return errObsolete // the key has expired by itself
	}
	return nil
}

// hasStaleProposal reports whether r proposed a fence more than a node timeout ago, by either clock. After
// a pause or a suspend, that could be from before the node lost its counter, and below the fences that it had.
func (s *sender) hasStaleProposal(r *round, now instant) bool {
	return r.op.Verb == script.Acquire && r.op.Args.Mode == script.Exclusive && r.start.add(s.node.nodeTimeout).passed(now)
}

// drop fails a request that is known not to have reached the node.
func (s *sender) drop(r *round, err error) {
	if r.op.Verb == script.Acquire {
		r.token.markNotAcquiredOn(s.node.index)
	}
	r.record(s.node.index, redisnode.Failed(err))
}

func (s *sender) deliver(r *round, a redisnode.Answer) {
	switch {
	case r.op.Verb == script.Acquire && a.Err == nil && a.Number == 0:
		r.token.markNotAcquiredOn(s.node.index)
		if ttl := a.LongerTTL(); ttl > 0 {
			s.node.ttls.refusedFor(ttl)
		}
	case r.op.Verb == script.Release && a.Err != nil && !redisnode.IsPermanent(a.Err):
		s.queue.Retry(r)
	}
	r.record(s.node.index, a)
}

func (s *sender) observe(start time.Time, answers []redisnode.Answer, err error) {
	n := s.node
	took := n.now.mono().Sub(start)
	if err == nil {
		s.roundTrip.Store(int64(max(took, 1)))
	} else {
		s.failedAt.Store(new(start.Add(took)))
		s.roundTrip.Store(-1)
		n.reporter.warn("redlock: node down", n.addr, err)
	}
	if n.observer != nil {
		for _, a := range answers {
			err = cmp.Or(err, a.Err, a.Eligibility.Err)
		}
		n.reporter.observe(context.Background(), Event{Kind: EventNode, Node: n.addr, Start: start, Duration: took, Err: err})
	}
}
