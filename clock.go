package redlock

import (
	"sync"
	"time"
)

// An instant is a reading of both clocks. The monotonic one stands still during a suspend, and the
// wall clock can be set back, so a deadline has passed as soon as either says so.
type instant struct {
	mono time.Time
	wall int64 // microseconds since 1970
}

type clock func() instant

func (now clock) mono() time.Time { return now().mono }

func (t instant) add(d time.Duration) instant {
	return instant{t.mono.Add(d), t.wall + d.Microseconds()}
}

// left is the time from now to t, by the clock that gives less.
func (t instant) left(now instant) time.Duration {
	return min(t.mono.Sub(now.mono), time.UnixMicro(t.wall).Sub(time.UnixMicro(now.wall)))
}

func (t instant) passed(now instant) bool { return t.left(now) <= 0 }

// wallLeap is how much further the wall clock has gone than the monotonic one since earlier.
func (t instant) wallLeap(earlier instant) time.Duration {
	return time.UnixMicro(t.wall).Sub(time.UnixMicro(earlier.wall)) - t.mono.Sub(earlier.mono)
}

// expiryPrecision covers the rounding of an expiry to milliseconds on a node.
const expiryPrecision = 2 * time.Millisecond

// validity is how long after the start of a round its grants may be trusted.
func validity(ttl time.Duration, drift float64) time.Duration {
	return ttl - time.Duration(float64(ttl)*drift) - expiryPrecision
}

func roundUp(d, unit time.Duration) time.Duration { return (d + unit - 1).Truncate(unit) }

// maxProposal falls in the year 2219. It leaves 2^50 fences below 2^53, where Lua, JSON and
// JavaScript begin to lose digits.
const maxProposal = 1<<53 - 1<<50

// proposal is the least fence that an attempt starting at t will take.
func (t instant) proposal() (int64, error) {
	if t.wall > maxProposal {
		return 0, invalid("this machine's clock reads %s, which would use up the fences; set the clock",
			time.UnixMicro(t.wall).UTC().Format(time.DateOnly))
	}
	return max(t.wall, 1), nil
}

// A timerPool recycles timers. Each client has its own, since a timer cannot leave a synctest bubble.
type timerPool struct{ pool sync.Pool }

// get returns a timer for the caller to Reset.
func (p *timerPool) get() *time.Timer {
	if timer, ok := p.pool.Get().(*time.Timer); ok {
		return timer
	}
	return time.NewTimer(time.Hour)
}

func (p *timerPool) put(timer *time.Timer) {
	timer.Stop()
	p.pool.Put(timer)
}
