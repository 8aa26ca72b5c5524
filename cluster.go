package redlock

import (
	"context"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock/internal/script"
)

// A clusterLink reaches a Redis Cluster, with one script call for each slot in a batch. Any call
// may be redirected, so each one identifies the shard that ran it.
type clusterLink struct {
	node    *node
	redis   *redis.ClusterClient
	encoder script.Encoder
}

func newClusterLink(n *node, rdb *redis.ClusterClient) *clusterLink {
	return &clusterLink{node: n, redis: rdb, encoder: script.Encoder{Prefix: n.client.prefix}}
}

func (*clusterLink) idle() <-chan time.Time { return nil }
func (*clusterLink) hangUp()                {}

// A slotCall is the part of a batch that falls in one slot.
type slotCall struct {
	ops       []*script.Op
	positions []int // of ops in the batch
	cmd       singleShot
}

func (l *clusterLink) exchange(ops []*script.Op, answers []answer) (sent bool, err error) {
	var calls []*slotCall
	bySlot := make(map[int]*slotCall)
	for i, op := range ops {
		call := bySlot[op.Hold.Key.Slot]
		if call == nil {
			call = &slotCall{}
			bySlot[op.Hold.Key.Slot] = call
			calls = append(calls, call)
		}
		call.ops, call.positions = append(call.ops, op), append(call.positions, i)
	}

	c := l.node.client
	ctx, cancel := context.WithTimeout(context.Background(), c.nodeTimeout)
	defer cancel()
	start := c.now().mono
	l.eval(ctx, calls)

	anyAnswered := false
	for _, call := range calls {
		var entries []any
		var identity any
		if entries, identity, err = call.cmd.split(len(call.ops)); err != nil {
			// A hung master sends no redirect, so go-redis would take a minute to find its successor.
			l.redis.ReloadState(ctx)
			for _, position := range call.positions {
				answers[position] = failed(err)
			}
			continue
		}
		anyAnswered = true
		id := script.ParseIdentity(identity)
		standing := l.node.judge(id, start, func() script.Reply { return l.sight(ctx, call.ops[0].Hold.Key.Slot, id) })
		for i, entry := range entries {
			answers[call.positions[i]] = parseAnswer(entry, standing)
		}
	}
	if anyAnswered {
		return true, nil
	}
	return true, err
}

// eval pipelines the calls, and leaves each one's outcome in its cmd.
func (l *clusterLink) eval(ctx context.Context, calls []*slotCall) {
	pipe := l.redis.Pipeline()
	for _, call := range calls {
		call.cmd = newSingleShot(ctx, l.encoder.Command(call.ops, true))
		_ = pipe.Process(ctx, call.cmd)
	}
	_, _ = pipe.Exec(ctx)
	for _, call := range calls {
		if call.cmd.lacksScript() {
			call.cmd = newSingleShot(ctx, script.WithSource(call.cmd.Args()))
			_ = pipe.Process(ctx, call.cmd)
		}
	}
	_, _ = pipe.Exec(ctx)
}

// sight asks when the promoted shard that serves slot was first seen. The record lives in the
// shard's lowest slot: one for each slot would start the quarantine anew for every key.
//
// The slots come from go-redis's own map, since CLUSTER SLOTS might go to the master that has just
// failed. A stale map can only misplace the record, which makes another client wait longer.
func (l *clusterLink) sight(ctx context.Context, slot int, id script.Identity) script.Reply {
	recordIn := func(slot int) (*script.Op, *redis.Client, error) {
		op := script.Sight(l.node.client.prefix, slot, id.PromotedAs)
		shard, err := l.redis.MasterForKey(ctx, op.Hold.Key.Lock)
		return op, shard, err
	}
	op, home, err := recordIn(slot)
	if err != nil {
		return script.Reply{Err: err}
	}
	for lower := range slot {
		if lowest, shard, _ := recordIn(lower); shard == home {
			op = lowest
			break
		}
	}
	call := &slotCall{ops: []*script.Op{op}}
	l.eval(ctx, []*slotCall{call})
	entries, _, err := call.cmd.split(1)
	if err != nil {
		return script.Reply{Err: err}
	}
	return script.ParseReply(entries[0])
}

// clusters works out which nodes are one cluster: those that have ever reached the same shard.
// Comparing shards within a round is not enough, since a slot can move between two replies.
type clusters struct {
	mu      sync.Mutex
	byShard map[string]int  // the first node to reach each run id
	joined  [maxNodes]int32 // each node's cluster, or 0 before it has reached a shard
}

// of notes that a node has reached a shard, and returns a number for the node's cluster.
func (c *clusters) of(node int, runID string) int32 {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byShard == nil {
		c.byShard = make(map[string]int)
	}
	if c.joined[node] == 0 {
		c.joined[node] = int32(node) + 1
	}
	first, seen := c.byShard[runID]
	if !seen {
		c.byShard[runID], first = node, node
	}
	from, to := c.joined[node], c.joined[first]
	for i, cluster := range c.joined {
		if cluster == from {
			c.joined[i] = to
		}
	}
	return to
}
