package redlock

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/stream"
	"github.com/redlock/redlock/internal/topology"
)

const (
	// retryPause is the rest between tries of a request that fails.
	retryPause = stream.RetryPause
	// jitterAllowance is how late a healthy node's reply may be on a busy machine.
	jitterAllowance = 50 * time.Millisecond
)

// A node is one voter: a server, a Sentinel group or a whole cluster. Its streams take rounds, and sooner or
// later record an answer in each.
type node struct {
	*config
	index    int
	addr     string
	redis    topology.Node
	reporter *reporter
	lookout  *lookout
	// longReleases counts the releases that it has yet to get, of keys that would stay for longer than they were trusted.
	longReleases atomic.Int64
}

// A nodeList is all of a client's nodes, and what they share.
type nodeList struct {
	*config
	all     []*node
	ttls    *ttlsInUse
	batcher *stream.Batcher
	// unusedRounds have a pending vote for each node. Made anew, rounds would be the larger part of a lock's garbage.
	unusedRounds sync.Pool
}

// newNodeList makes the nodes of these addresses, and starts their batcher.
func newNodeList(config *config, addrs []string, connect func(int, topology.Config) topology.Node, reporter *reporter) *nodeList {
	list := &nodeList{config: config, ttls: &ttlsInUse{config: config, nodes: len(addrs)}}
	voters, clusters := make([]*stream.Node, len(addrs)), new(stream.Clusters)
	for i, addr := range addrs {
		redis := connect(i, topology.Config{Prefix: config.prefix, Timeout: config.nodeTimeout, Now: config.env.Now})
		n := &node{config: config, index: i, addr: addr, redis: redis, reporter: reporter, lookout: newLookout()}
		q := &quarantine{config: config, node: i, addr: addr, clusters: clusters, ttls: list.ttls, reporter: reporter, lookout: n.lookout}
		q.tracker.Drift, q.tracker.Quarantine = config.drift, restartQuarantine(config.leastAge)
		list.all, voters[i] = append(list.all, n), &stream.Node{Router: redis, Judge: q.judge, Observe: n.observe}
	}
	streams := stream.Config{Prefix: config.prefix, Timeout: config.nodeTimeout, Announces: list.ttls.announces, Now: func() stream.Time {
		now := config.now()
		return stream.Time{Mono: now.mono, Wall: now.wall, Steady: now.steady}
	}}
	if config.quarantines {
		streams.MaxTTL = roundUp(config.maxTTL, time.Millisecond)
	}
	list.batcher = stream.NewBatcher(streams, voters)
	return list
}

// lookOut runs the node's lookout until ctx ends.
func (n *node) lookOut(ctx context.Context) {
	n.lookout.run(ctx, &n.env, n.redis.Locate(0).Look, func() { n.reporter.warn("redlock: node down", n.addr, errDealt) })
}

func (n *node) observe(o stream.Outcome) {
	if o.IsDown || stream.HasCode(o.Err, "OOM", "MISCONF") { // a server that refuses writes grants nothing either
		n.reporter.warn("redlock: node down", n.addr, o.Err)
	}
	if n.observer != nil {
		n.reporter.observe(context.Background(), Event{Kind: EventNode, Node: n.addr, Start: o.Start, Duration: o.Took, Err: o.Err})
	}
}

// streamFor returns the stream where a key belongs at present.
func (n *node) streamFor(key *script.Key) *stream.Stream { return n.redis.Locate(key.Slot) }

// wasFloodedSince reports whether the node is sound on the stream of key, and has answered a batch of hundreds after t.
func (n *node) wasFloodedSince(key *script.Key, t time.Time) bool {
	return n.streamFor(key).WasFloodedSince(t) && !n.isSilent(key)
}

// isSilent reports whether the node is failing on the stream of key, or is so slow to answer that it seems about to.
func (n *node) isSilent(key *script.Key) bool {
	s := n.streamFor(key)
	return s.IsFailing() || s.SilenceBefore(n.now.mono()) > max(overdueAfter(s), n.nodeTimeout/4)
}

// overdueAfter is when a request on a stream has taken much longer than usual.
func overdueAfter(s *stream.Stream) time.Duration {
	switch roundTrip := s.RoundTrip(); {
	case s.IsFailing():
		return 0
	case roundTrip == 0:
		return 5 * jitterAllowance // it is still connecting
	default:
		return 3*roundTrip + jitterAllowance
	}
}
