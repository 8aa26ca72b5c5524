package redisfence

import (
	"fmt"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/script"
)

// fenceKey names the key that keeps the highest fence of lockKey. The names are a stored format.
// No lock's key may contain the marker, so they cannot collide with one, or with each other.
//
// On a cluster it has to be in the slot of the data, so a lock has one for each slot in which it
// protects any. The plain name is kept wherever it will do. So a client that is not recognized as a
// cluster's either uses the same key as the others, or gets CROSSSLOT.
func (g *Guard) fenceKey(lockKey, dataKey string) string {
	plain := g.prefix + script.Marker + "claimed:" + lockKey
	if !g.cluster || slotOf(plain) == slotOf(dataKey) {
		return plain
	}
	return g.prefix + script.Marker + "claimed{" + script.KeyIn(slotOf(dataKey)) + "}:" + lockKey
}

// checkSlots names the keys that a cluster would refuse with a bare CROSSSLOT.
func (g *Guard) checkSlots(keys []string) error {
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
	return nil
}

func slotOf(key string) int { return script.NewKey("", key).Slot }
