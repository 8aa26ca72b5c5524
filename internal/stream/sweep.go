package stream

import (
	"time"

	"github.com/redlock/redlock/internal/script"
)

// sweepPause is how seldom a connection that is in use has its server look for shadows that have ended. While the server
// finds them, each batch brings another sweep, and so does each sweep that finds the connection idle.
const sweepPause = time.Second

// sweepReach is how many slots in a row a shard's sweeps find clean before they rest.
const sweepReach = 32

// A sweep is a call that removes some of the ended shadows of one slot. A server that is no shard has them all in slot 0.
type sweep struct {
	isSent bool
	slot   int
}

// appendSweepLocked puts a sweep ahead of a batch, if one is due. It is told a slot of that batch.
func (c *conn) appendSweepLocked(p *pass, slot int) sweep {
	switch {
	case c.sweepsLeft > 0:
		slot = c.sweepSlot
	case p.now.Before(c.sweepAt):
		return sweep{}
	case !c.isShard:
		slot = 0
	}
	c.sweepAt = p.now.Add(sweepPause)
	c.out = c.batcher.batches.encoder.Append(c.out, script.Call{Sweeps: true, Slot: slot, Wall: p.wall})
	return sweep{true, slot}
}

// noteSweepLocked goes on in the same slot after a full sweep, and otherwise in a shard's next slot, while that is likely to find something.
func (c *conn) noteSweepLocked(done sweep, swept int64) {
	isFull := swept >= script.FullSweep
	c.sweepSlot, c.sweepsLeft = done.slot, max(c.sweepsLeft-1, 0)
	if c.isShard && swept > 0 {
		c.sweepsLeft = sweepReach
	} else if isFull {
		c.sweepsLeft = 1
	}
	if c.sweepsLeft == 0 {
		return
	}
	for next := done.slot + 1; !isFull && next < done.slot+script.Slots; next++ {
		if c.node.Router.Locate(next%script.Slots) == c.Stream {
			c.sweepSlot = next % script.Slots
			break
		}
	}
}

// resumeSweepingLocked sends a sweep by itself, if one is to follow and no batch is under way.
func (c *conn) resumeSweepingLocked(p *pass) {
	if c.sweepsLeft > 0 && len(c.flights) == 0 && !c.batcher.isStopped && c.isOpenLocked() {
		c.flyLocked(p, flight{prelude: prelude{sweep: c.appendSweepLocked(p, 0)}})
	}
}
