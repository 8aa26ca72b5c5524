package redisnode

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock/internal/script"
)

// clusterLinks splits a cluster's slots into ranges, so that a hung shard stalls few others.
const clusterLinks = 16

// A clusterNode is a whole Redis Cluster, which has one vote.
type clusterNode struct {
	base
	redis *redis.ClusterClient
}

func (n *clusterNode) Links(judge Judge) []Link {
	links := make([]Link, clusterLinks)
	for i := range links {
		links[i] = &clusterLink{Config: n.Config, judge: judge, redis: n.redis, encoder: script.Encoder{Prefix: n.Prefix}}
	}
	return links
}

// Servers lists the shards' masters. Under a prefix with a hash tag, that is a single one.
func (n *clusterNode) Servers() (servers []Server, err error) {
	defer contain(&err)
	ctx, cancel := context.WithTimeout(context.Background(), n.Timeout)
	defer cancel()
	shards := make(map[*redis.Client][]int)
	for _, slot := range script.SlotsUnder(n.Prefix) {
		shard, err := n.redis.MasterForKey(ctx, script.FenceKey(n.Prefix, slot))
		if err != nil {
			return nil, classify(err)
		}
		shards[shard] = append(shards[shard], slot)
	}
	for shard, slots := range shards {
		s := subject{Config: &n.Config, redis: shard, slots: slots, isShard: true}
		servers = append(servers, Server{shard.Options().Addr, script.ProbeName(slots[0]), s.describe})
	}
	slices.SortFunc(servers, func(a, b Server) int { return strings.Compare(a.Addr, b.Addr) })
	return servers, nil
}

// A clusterLink reaches a Redis Cluster, with one script call for each slot in a batch. Any call
// may be redirected, so each one identifies the shard that ran it.
type clusterLink struct {
	Config
	judge   Judge
	redis   *redis.ClusterClient
	encoder script.Encoder
}

func (*clusterLink) Idle() <-chan time.Time { return nil }
func (*clusterLink) HangUp()                {}

// A slotCall is the part of a batch that falls in one slot.
type slotCall struct {
	ops       []*script.Op
	positions []int // of ops in the batch
	cmd       singleShot
}

func (l *clusterLink) Exchange(ops []*script.Op, answers []Answer) (sent bool, err error) {
	var calls []*slotCall
	bySlot := make(map[int]*slotCall)
	for i, op := range ops {
		call := bySlot[op.Args.Key.Slot]
		if call == nil {
			call = &slotCall{}
			bySlot[op.Args.Key.Slot] = call
			calls = append(calls, call)
		}
		call.ops, call.positions = append(call.ops, op), append(call.positions, i)
	}

	ctx, cancel := context.WithTimeout(context.Background(), l.Timeout)
	defer cancel()
	start := l.now()
	l.eval(ctx, calls)

	anyAnswered := false
	for _, call := range calls {
		var entries []any
		var identity any
		if entries, identity, err = call.cmd.split(len(call.ops)); err != nil {
			// A hung master sends no redirect, so go-redis would take a minute to find its successor.
			l.redis.ReloadState(ctx)
			for _, position := range call.positions {
				answers[position] = Failed(err)
			}
			continue
		}
		anyAnswered = true
		id := script.ParseIdentity(identity)
		eligibility := l.judge(id, start, func() script.Reply { return l.promotionAge(ctx, call.ops[0].Args.Key.Slot, id) })
		for i, entry := range entries {
			answers[call.positions[i]] = parseAnswer(entry, eligibility)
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

// promotionAge asks when the promoted shard that serves slot was first seen. The record lives in the
// shard's lowest slot: one for each slot would start the quarantine anew for every key.
//
// The slots come from go-redis's own map, since CLUSTER SLOTS might go to the master that has just
// failed. A stale map can only misplace the record, which makes another client wait longer.
func (l *clusterLink) promotionAge(ctx context.Context, slot int, id script.Identity) script.Reply {
	recordIn := func(slot int) (*script.Op, *redis.Client, error) {
		op := script.PromotionAge(l.Prefix, slot, id.PromotedAs)
		shard, err := l.redis.MasterForKey(ctx, op.Args.Key.Lock)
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
