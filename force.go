package redlock

import (
	"context"
	"slices"

	"github.com/redlock/redlock/internal/script"
)

// ForceRelease takes key from whoever holds it now: a writer, all readers or permit holders, or
// another library. It returns nil once a majority has let go, and also if the key was free. It first
// asks the nodes who holds the key, and spares whoever reaches them later. It also deletes the
// lock's companion keys where they are damaged. If the key holds a value of another type than a string,
// it learns that from the nodes, leaves the key alone and returns [ErrInvalid].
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
	found, err := c.inspect(ctx, key, forceRule)
	if err != nil {
		return err
	}
	holders := holdersIn(found.all)
	if slices.ContainsFunc(holders, func(h *holder) bool { return h.NotAString }) {
		return invalid("key %s holds a value that is no lock; check the key and the prefix, or delete it by hand", quote(key))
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
		rounds[i] = c.dispatcher.newRound(op, forceRule, start, c.nodeTimeout)
	}
	return c.askAll(ctx, rounds...)
}
