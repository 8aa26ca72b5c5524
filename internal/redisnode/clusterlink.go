package redisnode

import (
	"context"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/uptime"
)

// A clusterLink reaches a Redis Cluster, with one script call for each slot in a batch. Any call
// may be redirected, so each one identifies the shard that ran it.
type clusterLink struct {
	*clusterNode
	judge   Judge
	encoder script.Encoder
}

func (*clusterLink) Idle() <-chan time.Time { return nil }
func (*clusterLink) HangUp()                {}

// A slotCall is the part of a batch that falls in one slot.
type slotCall struct {
	ops        []*script.Op
	positions  []int // of ops in the batch
	cmd        singleShot
	addr       string // of the shard that ran it, or that it was redirected to
	redirected bool
}

func (c *slotCall) key() *script.Key { return c.ops[0].Args.Key }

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
	l.eval(ctx, calls, script.Identification{Identify: true, Announce: l.Announces()})
	end, wall := l.Now()

	anyAnswered := false
	var notes []*slotCall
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
		id, slot := script.ParseIdentity(identity), call.key().Slot
		contact := uptime.Contact{Identity: id, Addr: call.addr, Redirected: call.redirected, Generation: l.generation(ctx, call), Sent: start, Received: end, Wall: wall}
		eligibility, note := l.judge(contact, func() script.Reply { return l.promotionAge(ctx, slot, id) })
		if note != nil {
			notes = append(notes, &slotCall{ops: []*script.Op{script.LeaveNote(l.Prefix, slot, id.RunID, *note)}})
		}
		for i, entry := range entries {
			answers[call.positions[i]] = parseAnswer(entry, eligibility)
		}
	}
	l.eval(ctx, notes, script.Identification{}) // one that fails is left again by the next call
	if anyAnswered {
		return true, nil
	}
	return true, err
}

// eval sends the calls in one pipeline for each shard, and leaves each one's outcome in its cmd.
//
// The cluster client's own pipeline would not say which address answered, and it reads replies on
// goroutines of its own, where a panic cannot be contained.
func (l *clusterLink) eval(ctx context.Context, calls []*slotCall, id script.Identification) {
	byShard := make(map[*redis.Client][]*slotCall)
	var mapErr error
	for _, call := range calls {
		id.Slot = call.key().Slot
		call.cmd = newSingleShot(ctx, l.encoder.Command(call.ops, id))
		var shard *redis.Client
		if mapErr == nil {
			shard, mapErr = l.masterFor(ctx, call.key().Lock)
		}
		if mapErr != nil {
			call.cmd.SetErr(mapErr)
		} else {
			byShard[shard] = append(byShard[shard], call)
		}
	}

	var others sync.WaitGroup
	defer others.Wait()
	left := len(byShard)
	for shard, calls := range byShard {
		if left--; left > 0 {
			others.Go(func() { l.evalOn(ctx, shard, calls) })
		} else {
			l.evalOn(ctx, shard, calls)
		}
	}
}

func (l *clusterLink) evalOn(ctx context.Context, shard *redis.Client, calls []*slotCall) {
	pipeline(ctx, shard, calls)
	var again []*slotCall
	for _, call := range calls {
		if call.cmd.lacksScript() {
			call.cmd = newSingleShot(ctx, script.WithSource(call.cmd.Args()))
			again = append(again, call)
		}
	}
	pipeline(ctx, shard, again)

	var redirected sync.WaitGroup
	defer redirected.Wait()
	for _, call := range calls {
		if call.addr, call.redirected = redirect(call.cmd.Err()); !call.redirected {
			call.addr = shard.Options().Addr
			continue
		}
		redirected.Go(func() {
			call.cmd = newSingleShot(ctx, script.WithSource(call.cmd.Args())) // the other shard may lack it
			call.cmd.SetErr(l.follow(ctx, call.cmd))
		})
	}
}

// follow has the cluster client find the shard for a command that no shard has run yet.
func (l *clusterLink) follow(ctx context.Context, cmd singleShot) (err error) {
	defer contain(&err)
	return l.redis.Process(ctx, cmd)
}

func pipeline(ctx context.Context, shard *redis.Client, calls []*slotCall) {
	var panicked error
	defer func() {
		for i := 0; panicked != nil && i < len(calls); i++ {
			calls[i].cmd.SetErr(panicked)
		}
	}()
	defer contain(&panicked)
	pipe := shard.Pipeline()
	for _, call := range calls {
		_ = pipe.Process(ctx, call.cmd)
	}
	_, _ = pipe.Exec(ctx) // the errors stay in the commands
}

// promotionAge asks when the promoted shard that serves slot was first seen. The record lives in the
// shard's lowest slot: one for each slot would start the quarantine anew for every key.
//
// The slots come from go-redis's own map, since CLUSTER SLOTS might go to the master that has just
// failed. A stale map can only misplace the record, which makes another client wait longer.
func (l *clusterLink) promotionAge(ctx context.Context, slot int, id script.Identity) script.Reply {
	recordIn := func(slot int) (*script.Op, *redis.Client, error) {
		op := script.PromotionAge(l.Prefix, slot, id.PromotedAs)
		shard, err := l.masterFor(ctx, op.Args.Key.Lock)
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
	l.eval(ctx, []*slotCall{call}, script.Identification{})
	entries, _, err := call.cmd.split(1)
	if err != nil {
		return script.Reply{Err: err}
	}
	return script.ParseReply(entries[0])
}
