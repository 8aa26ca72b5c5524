package stream

import (
	"errors"
	"slices"

	"github.com/redlock/redlock/internal/script"
)

// A server can lose its data at any moment of a session. So each batch is followed by a read of the server's
// [script.Marker], and its answers count only if that is still the one by which the session was judged. A shard has
// one in each slot of its site, and any of them will do, since the others may be on the move.

// unmarked is the eligibility of answers that fail that check. The next session finds out what has happened.
var unmarked = Eligibility{Err: markedError{errors.New("no longer has the marker that vouches for its data, as after a flush or a restart"), interrupted}}

// IsUnmarked reports whether the server has lost its marker since its session began.
func (e *Eligibility) IsUnmarked() bool { return e == &unmarked }

// A sighting is the marker that a server had in one slot.
type sighting struct {
	slot int
	script.Marker
}

// lastSeenIn returns the id of the marker that any connection of the stream has last found in a slot, if one has.
func (s *Stream) lastSeenIn(slot int) string {
	if seen := s.seen.Load(); seen != nil {
		for _, m := range *seen {
			if m.slot == slot {
				return m.ID()
			}
		}
	}
	return ""
}

// appendChecksLocked ends a batch with its reads of the markers, and returns how many they are.
func (c *conn) appendChecksLocked() int {
	if c.batcher.config.MaxTTL == 0 {
		return 0
	}
	for _, slot := range c.slots {
		c.out = c.batcher.batches.encoder.AppendMarkerRead(c.out, slot)
	}
	return len(c.slots)
}

// readChecks reports whether the server has lost all the markers of its session. A session without any does not vote as it is.
func (c *conn) readChecks(n int) (isUnmarked bool, broken error) {
	isUnmarked = n > 0 && len(c.markers) > 0
	for range n {
		text, broken := c.in.text()
		if broken != nil {
			return false, broken
		}
		if slices.ContainsFunc(c.markers, func(m sighting) bool { return m.Text == string(text) }) {
			isUnmarked = false
		}
	}
	return isUnmarked, nil
}
