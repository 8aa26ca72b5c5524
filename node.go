package redlock

import (
	"sync"
	"time"

	"github.com/redlock/redlock/internal/batch"
	"github.com/redlock/redlock/internal/redisnode"
	"github.com/redlock/redlock/internal/script"
)

const (
	// maxInFlight is the weight of the keys that callers may have in undecided rounds. Further callers wait their
	// turn, so that load alone never fills the queue of a node that keeps up.
	maxInFlight = 2 * maxKeys
	// maxQueued is the backlog at which a node refuses requests. Releases are exempt: there is at
	// most one for each request that it took.
	maxQueued = 4 * maxInFlight
	// maxRetries is how many undelivered releases a queue keeps. The keys of the rest expire.
	maxRetries = 1 << 16
	// maxLanes is the most connections that carry a queue's batches. With that many, a request waits for a
	// sixteenth of a round trip at most.
	maxLanes = 16
	// roundTripPerLane keeps a server on the same machine to one lane. There the time goes into work and not
	// into waiting, and overlapping would only make the batches smaller.
	roundTripPerLane = 250 * time.Microsecond
	// laneLinger is how long a spare lane keeps its connection.
	laneLinger = 10 * time.Second
	// retryPause is the rest between tries of a node that fails.
	retryPause = 50 * time.Millisecond
	// jitterAllowance is how late a healthy node's reply may be on a busy machine.
	jitterAllowance = 50 * time.Millisecond
)

// A node is one voter: a server, a Sentinel group or a whole cluster. It takes rounds, and sooner or
// later records exactly one first answer in each.
type node struct {
	*config
	index    int
	addr     string
	redis    redisnode.Node
	judge    redisnode.Judge
	ttls     *ttlsInUse
	reporter *reporter
	senders  []*sender     // one for a server; for a cluster, one for each shard that it may have
	routes   *batch.Routes // of a cluster's slots to its senders; nil for a server
}

// newNode returns a node whose goroutines run in workers.
func newNode(config *config, index int, addr string, redis redisnode.Node, clusters *redisnode.Clusters, ttls *ttlsInUse, reporter *reporter, workers *sync.WaitGroup) *node {
	q := &quarantine{config: config, node: index, addr: addr, clusters: clusters, ttls: ttls, reporter: reporter}
	q.tracker.Drift, q.tracker.Quarantine = config.drift, restartQuarantine(config.maxTTL)
	n := &node{config: config, index: index, addr: addr, redis: redis, judge: q.judge, ttls: ttls, reporter: reporter}
	limits := batch.Limits{
		Queued: maxQueued, Batch: script.MaxBatch, Retries: maxRetries, Pause: retryPause,
		Lanes: maxLanes, PerLane: roundTripPerLane, Linger: laneLinger,
	}
	for shard := range redis.Shards() {
		s := &sender{node: n, shard: shard}
		s.queue = batch.New(s, limits, config.now.mono, workers.Go)
		n.senders = append(n.senders, s)
	}
	if len(n.senders) > 1 {
		n.routes = batch.NewRoutes(script.Slots, redis.ShardOf)
	}
	return n
}

func (n *node) senderFor(key *script.Key) *sender {
	if n.routes == nil {
		return n.senders[0]
	}
	return n.senders[n.routes.Of(key.Slot)]
}

// push queues rounds, those of one queue side by side, and calls refuse for each that is not taken.
func (n *node) push(rounds []*round, refuse func(*round, error)) {
	if n.routes == nil {
		n.senders[0].queue.Push(rounds, refuse)
		return
	}
	refuseRouted := func(r *round, err error) {
		n.done(r)
		refuse(r, err)
	}
	if len(rounds) == 1 {
		n.senders[n.routes.Enter(rounds[0].op.Args.Key.Slot)].queue.Push(rounds, refuseRouted)
		return
	}
	byShard := make(map[int][]*round)
	for _, r := range rounds {
		shard := n.routes.Enter(r.op.Args.Key.Slot)
		byShard[shard] = append(byShard[shard], r)
	}
	for shard, rounds := range byShard {
		n.senders[shard].queue.Push(rounds, refuseRouted)
	}
}

// done notes that a round has left its queue for good.
func (n *node) done(r *round) {
	if n.routes != nil {
		n.routes.Leave(r.op.Args.Key.Slot)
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
