package redlock

import (
	"sync/atomic"
	"time"

	"github.com/redlock/redlock/internal/script"
)

// A stake is one attempt's token for one key, and where it may have been planted.
type stake struct {
	script.Hold
	ttl time.Duration
	// These gain a node when an acquire or a repair is queued for it. The first loses it again once
	// the acquire is known to have left nothing there. A release goes to no other node.
	acquired, repaired atomic.Uint32
	// withdrawn stops acquires and repairs that are still queued.
	withdrawn atomic.Bool
}

func (s *stake) plant(node int, by script.Verb) {
	if by == script.Repair {
		s.repaired.Or(uint32(only(node)))
	} else {
		s.acquired.Or(uint32(only(node)))
	}
}

func (s *stake) clear(node int) { s.acquired.And(^uint32(only(node))) }

func (s *stake) mayBeOn(node int) bool {
	return nodeSet(s.acquired.Load() | s.repaired.Load()).has(node)
}

func (s *stake) op(verb script.Verb, number int64) script.Op {
	return script.Op{Verb: verb, Hold: &s.Hold, Number: number}
}

// withdraw starts to release the stake on all nodes, which goes on whether or not anyone waits.
// With no rule, the round has no votes.
func (c *Client) withdraw(s *stake, rule rule) *round {
	s.withdrawn.Store(true)
	r := c.newRound(s.op(script.Release, 0), rule, c.now(), c.nodeTimeout)
	r.stake = s
	c.send(c.everyNode(), r.awaited())
	return r
}

// A hold is a stake that a majority has granted. All leases that re-enter a key share one.
type hold struct {
	stake
	fence int64 // 0 for readers and permits

	// Guarded by keeper.mu.
	until   instant  // the end of the validity; it only moves later
	limit   *instant // when MaxHold ends the hold, if ever
	renews  bool
	err     error    // why the hold is over; set once, and then it is out of the agenda
	leases  []*Lease // the unreleased ones that have a share in it
	renewal *renewal // the scheduled one that is under way
	trouble error    // why the latest renewal failed
	due     time.Time
	rank    int  // in the agenda
	waiting bool // in the keeper's backlog
}

// end is when the hold is lost unless it is renewed first.
func (h *hold) end() instant {
	if h.limit != nil && h.limit.mono.Before(h.until.mono) {
		return *h.limit
	}
	return h.until
}

// lapse says why the hold is lost, if its time is up.
func (h *hold) lapse(now instant) error {
	switch {
	case h.limit != nil && h.limit.passed(now):
		return keyError(ErrLost, h.Key.Name, "was held for as long as WithMaxHold allows")
	case !h.until.passed(now):
		return nil
	}
	trouble := h.trouble
	if trouble == nil && h.renewal != nil {
		trouble = h.renewal.round.failure()
	}
	if trouble != nil {
		// As text only: ErrNoQuorum from Do must mean that the function never ran.
		return keyError(ErrLost, h.Key.Name, "ran out, and renewing it failed with "+trouble.Error())
	}
	return keyError(ErrLost, h.Key.Name, "ran out before it was renewed")
}

func (h *hold) takenAway() error {
	return keyError(ErrLost, h.Key.Name, "is gone from a majority of the nodes")
}
