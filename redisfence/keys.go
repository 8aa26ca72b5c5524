package redisfence

import (
	"fmt"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/script"
)

// fenceKey names the key that keeps the highest fence of lockKey. The names are a stored format.
// No lock's key may contain the marker, so they cannot collide with one.
func (g *Guard) fenceKey(hashTag, lockKey string) string {
	return g.prefix + script.Reserved + "claimed" + hashTag + ":" + lockKey
}

// moveToSlot puts the guard's keys in the slot of the data, as a cluster needs. So there a lock has a
// fence key for each slot in which it protects data, and each slot has its cutoff.
func (g *Guard) moveToSlot(c *call) error {
	keys := c.keys
	slot := slotOf(keys[0])
	for _, key := range keys[1:] {
		if slotOf(key) != slot {
			return fmt.Errorf("%w: keys %.64q and %.64q are in different slots of the cluster; give them the same hash tag, such as {bank}",
				redlock.ErrInvalid, keys[0], key)
		}
	}
	if script.HasHashTag(g.prefix) && slotOf(g.prefix) != slot {
		return fmt.Errorf("%w: the hash tag of prefix %.64q keeps fences out of the slot of key %.64q; use a prefix without one",
			redlock.ErrInvalid, g.prefix, keys[0])
	}
	for i, claim := range c.claims {
		c.claims[i].fenceKey = g.fenceKeyIn(slot, claim.lockKey)
	}
	c.cutoffKey = g.fenceKeyIn(slot, cutoffName)
	return nil
}

// fenceKeyIn keeps a name that is in the slot already, because a guard that has yet to learn of the
// cluster uses that name with success.
func (g *Guard) fenceKeyIn(slot int, lockKey string) string {
	if plain := g.fenceKey("", lockKey); slotOf(plain) == slot {
		return plain
	}
	return g.fenceKey("{"+script.KeyIn(slot)+"}", lockKey)
}

func slotOf(key string) int { return script.NewKey("", key).Slot }
