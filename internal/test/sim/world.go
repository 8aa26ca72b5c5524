package sim

import (
	"fmt"
	"sync"
	"time"

	"github.com/redlock/redlock/internal/test/sim/check"
	"github.com/redlock/redlock/internal/test/sim/simredis"
)

const (
	µs  = time.Microsecond
	ms  = time.Millisecond
	day = 24 * time.Hour
)

// dawn is the true date at the start, in microseconds. A node does not trust a clock that reads synctest's 2000.
var dawn = time.Date(2027, time.March, 1, 0, 0, 0, 0, time.UTC).UnixMicro()

// A world is one run. Its times are true ones, since the start, unless they are said to be a client's.
type world struct {
	plan
	crowd   *crowd // nil in a run with a workload and faults
	options Options
	epoch   time.Time

	// mu guards all else in this package, but clients' clocks and randomness. The simulator's code always runs
	// with it held, and lets go of it only to block, in outside. So it reads as if it had one thread, and
	// virtual time, which stands still while anyone waits for a mutex, never waits for this one.
	mu sync.Mutex
	random
	engine     *simredis.Engine
	nodes      []*node
	clients    []*client // that run the workload
	opened     []*client // all that there have been
	calls      []*call
	accounts   map[string]*account
	lastHolder map[string]*call // by key

	goroutines, workers sync.WaitGroup
	stopping            chan struct{} // closed when the workload is to end
	stopped             bool
	acquisitions        int
	scripts             int // that have run
	operations          int // in those
	held                int // leases
	lingerers           int // how many of the next leases are to be held for long
	uniques             int // names given out

	longestTTL     time.Duration // the longest MaxTTL of any client so far
	longestKey     time.Duration // the longest TTL or least hold of any call so far
	hasStruck      bool          // a fault has
	unsettled      bool          // a node may be in quarantine
	clocksMoved    bool          // a node's has been set
	cutShort       time.Duration // when a fault last came that may end a least hold, a long TTL or a handle early; 0 for never
	lastDetach     time.Duration // when a lease was last detached
	lastLate       time.Duration // when the last request that is late arrives
	slowest, ahead time.Duration // the extremes of the clocks behind fences, as offsets from the true time

	history check.History
	report  *check.Report
	totals  Totals
	digest  uint64
}

func (w *world) now() time.Duration { return time.Since(w.epoch) }

// outside runs something that blocks.
func (w *world) outside(block func()) {
	w.mu.Unlock()
	defer w.mu.Lock()
	block()
}

func (w *world) sleep(d time.Duration) {
	w.mu.Unlock()
	time.Sleep(d)
	w.mu.Lock()
}

// sleepUnless sleeps until one of two channels is closed, at most.
func (w *world) sleepUnless(d time.Duration, a, b <-chan struct{}) {
	timer := time.NewTimer(d)
	defer timer.Stop()
	w.outside(func() {
		select {
		case <-timer.C:
		case <-a:
		case <-b:
		}
	})
}

// spawn starts a goroutine in a group, which may be nil.
func (w *world) spawn(group *sync.WaitGroup, run func()) {
	if group != nil {
		group.Add(1)
	}
	w.goroutines.Go(func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		run()
		if group != nil {
			group.Done()
		}
	})
}

// await reports whether a group ends within a time.
func (w *world) await(group *sync.WaitGroup, limit time.Duration) bool {
	done, deadline := make(chan struct{}), w.now()+limit
	w.spawn(nil, func() {
		w.outside(group.Wait)
		close(done)
	})
	w.sleepUnless(limit, done, nil)
	return w.now() < deadline
}

func (w *world) tracing() bool { return w.options.Trace != nil }

func (w *world) tracef(format string, args ...any) {
	if w.tracing() {
		fmt.Fprintf(w.options.Trace, "%11.6f  %s\n", w.now().Seconds(), fmt.Sprintf(format, args...))
	}
}

// expect applies a rule.
func (w *world) expect(rule check.Rule, holds bool, format string, args ...any) {
	w.report.Applied[rule]++
	if !holds {
		w.report.Fail(rule, w.now(), format, args...)
		w.tracef("VIOLATION of %s: %s", rule, fmt.Sprintf(format, args...))
		if w.options.OnViolation != nil {
			w.options.OnViolation(w.report.Violations[len(w.report.Violations)-1])
		}
	}
}

// mix adds to the digest.
func (w *world) mix(n int64) { w.digest = mixed(w.digest, n) }

func mixed(digest uint64, n int64) uint64 { return (digest ^ uint64(n)) * 0x100000001b3 }

// freshKey returns a key that nobody has used. They share a slot, so that they leave only one counter.
func (w *world) freshKey() string {
	w.uniques++
	return fmt.Sprintf("{fresh}%d", w.uniques)
}

// quarantine bounds how long a node may stay out after a client has found it changed.
func (w *world) quarantine() time.Duration {
	return scale(w.longestTTL+2*time.Second, 1+2*w.drift)
}

// noteClock takes in the offset of a clock that a fence may come from.
func (w *world) noteClock(offset time.Duration) {
	w.slowest, w.ahead = min(w.slowest, offset), max(w.ahead, offset)
	if w.history.Skewed == check.Never && w.ahead-w.slowest >= scale(w.maxTTL, 1-w.drift)-w.timeout {
		w.history.Skewed = w.now()
		w.tracef("clocks now differ by more than a quarantine makes up for")
	}
}

func scale(d time.Duration, factor float64) time.Duration { return time.Duration(float64(d) * factor) }

func isFresh(key string) bool { return key[0] == '{' }
