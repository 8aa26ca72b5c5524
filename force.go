package redlock

import (
	"context"
	"slices"
	"time"

	"github.com/redlock/redlock/internal/foreign"
	"github.com/redlock/redlock/internal/script"
)

// ForceRelease takes key from whoever holds it now: a writer, all readers or permit holders, or
// another library. It returns nil once a majority has let go, and also if the key was free. It first
// asks the nodes who holds the key, and spares whoever reaches them later. It also deletes the
// lock's companion keys where they are damaged.
//
// If a node that answers in time has data at the key, it leaves the key alone on all of them and returns [ErrInvalid].
// A node that is late keeps its data too, but the others let go. Data is a value of another type
// than a string, or a string with no expiry that is plainly no lock's token, such as a JSON document. Any string with
// an expiry is deleted, and so is any that could be a token, such as a number or a few words.
//
// The old holder learns of it at its next renewal, with [ErrLost]. Until then it believes that it
// has the lock, and only the fence protects the store. After [ErrNoQuorum], some nodes may have let go.
func (c *Client) ForceRelease(ctx context.Context, key string) error {
	k, err := c.newKey(key)
	if err == nil {
		err = c.ready(ctx)
	}
	if err != nil {
		return err
	}
	c.dispatcher.notify(c.dispatcher.everyNode(), script.Op{Verb: script.Clean, Args: &script.Args{Key: &k}}, nil)
	found, err := c.inspect(ctx, key, responsiveNodesRule)
	if err != nil {
		return err
	}
	holders := holdersIn(found.all)
	for _, h := range holders {
		if data := h.data(); data != "" {
			return invalid("key %s holds %s, which is no lock; check the key and the prefix, and if it must go, run DEL %s on each node",
				quote(key), data, quote(k.Lock))
		}
	}
	for chunk := range slices.Chunk(holders, maxKeys) {
		if err := c.evict(ctx, chunk); err != nil {
			return err
		}
	}
	return nil
}

// evict releases holders by their tokens, and bars their repair and renewal: a repair or an acquire
// that is still on its way would otherwise bring the key back.
func (c *Client) evict(ctx context.Context, holders []*holder) error {
	start := c.now()
	rounds := make([]*round, len(holders))
	for i, h := range holders {
		// The holder's last confirmed renewal began before this round ends. The second TTL is for drift.
		ttl, _, _ := script.ParseValue(h.Value)
		barFor := c.nodeTimeout + 2*ttl
		op := script.Op{Verb: script.Force, Args: &h.Args, Number: barFor.Milliseconds()}
		rounds[i] = c.dispatcher.newRound(op, responsiveNodesRule, start, c.nodeTimeout)
	}
	return c.askAll(ctx, rounds...)
}

// data says what a holder is if it is plainly someone's data, and is empty if it may be a lock.
func (h *holder) data() string {
	if h.NotAString {
		return "a value of another type than a string"
	}
	neverExpires := slices.ContainsFunc(h.left, func(left time.Duration) bool { return left < 0 })
	if _, _, ours := script.ParseValue(h.Value); ours || !neverExpires {
		return ""
	}
	if kind := foreign.KindOfData(h.Value); kind != "" {
		return kind + " with no expiry"
	}
	return ""
}
