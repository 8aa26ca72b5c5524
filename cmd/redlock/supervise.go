package main

import (
	"os"
	"time"

	"github.com/redlock/redlock"
)

// longestSleep bounds how late a deadline is seen after a suspend, during which timers stand still.
const longestSleep = 100 * time.Millisecond

// A supervisor keeps a command's process group inside the validity of its lease.
//
// A renewal is due when two thirds of the TTL are left. It may fail for another third. Then the
// group gets TERM, and with a tenth of the TTL left it gets KILL.
type supervisor struct {
	group *group
	lease *redlock.Lease
	ttl   time.Duration

	killAt time.Time // as the group was last told
	ending bool      // TERM was sent, so killAt no longer moves
	unsafe bool      // the group was ended for the lock's sake
}

// supervise returns once the whole group is gone, with the command's own result, and whether it had
// to be stopped.
func supervise(g *group, lease *redlock.Lease, ttl time.Duration, signals <-chan os.Signal) (exit *exitError, stopped bool) {
	s := supervisor{group: g, lease: lease, ttl: ttl}
	s.followLease()
	tick := time.NewTicker(min(ttl/50, longestSleep))
	defer tick.Stop()

	var lingering time.Time // since when the rest of the group has outlived the command
	for told := false; ; {
		state := g.poll()
		if state.empty {
			// The watchdog may have been the one that emptied it.
			return state.exit, s.unsafe || !s.ending && passed(s.killAt)
		}
		s.followLease()
		switch {
		case state.exit == nil || s.ending:
		case state.killed:
			s.end() // what it left behind is half of an interrupted job
		case lingering.IsZero():
			lingering = time.Now()
		case !told && time.Since(lingering) > longWait:
			told = true
			notice("the command has exited; keeping the lock until the processes that it started have too")
		}

		select {
		case sig := <-signals:
			if state.exit == nil {
				g.forward(sig)
			} else {
				s.end()
			}
		case <-g.changed:
		case <-tick.C:
		}
	}
}

// followLease moves the deadline on after a renewal, and enforces it.
func (s *supervisor) followLease() {
	if !s.ending {
		// Once the old deadline has passed, the watchdog may have struck, and a renewal is too late.
		killAt := s.lease.Until().Add(-s.ttl / 10)
		if s.killAt.IsZero() || killAt.After(s.killAt) && !passed(s.killAt) {
			s.killAt = killAt
			s.group.killBy(killAt)
		}
		if s.unsafe = s.lease.Err() != nil || passed(s.killAt.Add(-s.grace())); s.unsafe {
			s.end()
		}
	}
	if passed(s.killAt) {
		s.group.kill()
	}
}

// grace is the time from TERM to KILL.
func (s *supervisor) grace() time.Duration { return s.ttl/3 - s.ttl/10 }

// end sends TERM, and fixes the time for KILL.
func (s *supervisor) end() {
	if s.ending {
		return
	}
	s.ending = true
	if killAt := time.Now().Add(s.grace()); killAt.Before(s.killAt) && !passed(s.killAt) {
		s.killAt = killAt
		s.group.killBy(killAt)
	}
	if !passed(s.killAt) {
		s.group.terminate()
	}
}

// passed reports whether either clock has reached t. The monotonic one stands still during a
// suspend, and the wall clock can be set back.
func passed(t time.Time) bool {
	now := time.Now()
	return !now.Before(t) || !now.Round(0).Before(t)
}

// notice is say for the supervisor, which must not wait for a stalled terminal or a full pipe.
func notice(text string) { go say("%s", text) }

// A groupState is what has become of a command and the processes that it started.
type groupState struct {
	exit   *exitError // the command's, once it has ended
	killed bool       // a signal ended it
	empty  bool       // all the others have ended too
}
