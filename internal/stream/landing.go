package stream

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/redlock/redlock/internal/script"
)

// A landing is what the replies to a flight say of their server.
type landing struct {
	*flight
	now        Time
	identity   identity
	swept      int64 // shadows
	isUnmarked bool
	isServed   bool  // it has run some call of the batch
	refused    error // the first call that it has not run, for any reason but a slot's move or the lack of the script
	firstErr   error
}

func (l *landing) isDown() bool { return l.refused != nil && !l.isServed }

// decode fills in the answers of a flight whose replies have come.
func (c *conn) decode(l *landing) (broken error) {
	if l.identity, broken = c.readPrelude(&l.prelude, l.sent, l.now); broken != nil {
		return broken
	}
	if l.sweep.isSent {
		var swept [1]Answer // one that is refused is tried again after the usual pause
		if _, broken = c.in.answers(swept[:]); broken != nil {
			return broken
		}
		l.swept = swept[0].Number
	}
	c.answers = slices.Grow(c.answers[:0], len(l.entries))[:len(l.entries)]
	for from, i := 0, 0; i < len(l.entries); i++ {
		if !l.entries[i].endsCall {
			continue
		}
		call := c.answers[from : i+1]
		refused, broken := c.in.answers(call)
		if broken != nil {
			return broken
		}
		refused = c.classify(refused)
		l.isServed = l.isServed || refused == nil
		if l.refused == nil && !IsMoving(refused) && !HasCode(refused, "NOSCRIPT") {
			l.refused = refused
		}
		for j := range call {
			a := &call[j]
			a.Eligibility, a.Received, a.IsRepeat = c.eligibility, l.now.Steady, l.entries[from+j].isRepeat
			if refused != nil {
				a.Err, a.Eligibility = refused, &noEligibility
			}
			if l.firstErr == nil {
				l.firstErr = a.Err
			}
		}
		from = i + 1
	}
	if l.isUnmarked, broken = c.readChecks(l.checks); broken != nil {
		return broken
	}
	if l.isUnmarked {
		c.eligibility = &unmarked
		for i := range c.answers {
			c.answers[i].Eligibility = &unmarked
		}
	}
	if l.firstErr == nil {
		l.firstErr = c.eligibility.Err
	}
	return nil
}

// landLocked takes a flight out of the window. A request that is sent again at once loses its answer's eligibility.
func (c *conn) landLocked(p *pass, l *landing, isAwaited bool) {
	b, took := c.batcher, p.now.Sub(l.sent)
	c.flights = slices.Delete(c.flights, 0, 1)
	*c.weightOf(l.flight) -= l.weight
	c.owesSince, c.isStalled, c.deadline = p.now, false, time.Time{}
	c.unansweredSince.Store(0)
	if len(c.flights) > 0 {
		c.deadline = p.now.Add(b.config.Timeout)
		c.unansweredSince.Store(c.stamp(p.now))
		b.wakeByLocked(c.stallsAt())
	}
	c.least.add(c.least.networkShare(took, l.behind), p.now)
	c.noteIdentityLocked(p, &l.identity)
	if l.isUnmarked {
		c.began = time.Time{}
	}

	switch {
	case l.isDown():
		c.trouble.Store(&trouble{l.refused, p.now})
		c.server.Doubt()
		c.began = time.Time{}
	case len(l.entries) > 0:
		c.hasServed = true
		c.roundTrip.Store(int64(max(took, 1)))
		c.trouble.Store(nil)
		if !c.socket.IsOutdated() {
			c.pause = 0
		}
	}
	if len(l.entries) >= manyRequests {
		c.floodedAt.Store(c.stamp(p.now))
	}
	// A new connection may reach the new master, or bring new credentials.
	if HasCode(l.refused, "READONLY", "MASTERDOWN", "NOAUTH") {
		c.breakLocked(l.refused)
	}
	for i := 0; i < len(l.entries) && l.firstErr != nil && isAwaited; i++ {
		if a := &c.answers[i]; a.Err != nil {
			c.sortOutLocked(p, l.entries[i], a)
		}
	}
	if l.sweep.isSent {
		c.noteSweepLocked(l.sweep, l.swept)
	}
	c.resumeSweepingLocked(p)
	if c.dial != nil && c.dial.isDone || b.isStopped {
		b.callLocked()
	}
	b.callIfDueLocked()
}

// maxBounces is how often a request is sent again at once, after a server has said that it did not run it.
const maxBounces = 3

// sortOutLocked deals with a request whose reply is an error.
func (c *conn) sortOutLocked(p *pass, e entry, a *Answer) {
	lacksScript, isRedirected := HasCode(a.Err, "NOSCRIPT"), HasCode(a.Err, "MOVED", "ASK")
	c.lacksScript = c.lacksScript || lacksScript
	if (lacksScript || isRedirected) && e.bounces < maxBounces {
		e.bounces++
		if lacksScript {
			c.queue.returned = append(c.queue.returned, e)
		} else {
			// It sends no ASKING: while a slot is on its way, neither shard would run a script of whose keys some are missing.
			c.moveLocked(c.node.Router.Redirect(c.server, redirectIn(a.Err), e.slot()), e)
		}
		a.Eligibility = nil
		return
	}
	if isRedirected {
		a.Err = errMoving
	}
	if HasCode(a.Err, "NOAUTH") { // they have worked on this connection
		a.Err = markedError{a.Err, interrupted}
	}
	e.isRepeat = e.isRepeat || !HasCode(a.Err, "TRYAGAIN")
	a.IsRetried = c.retryLocked(p, e, a.Err)
}

// classify is [Classify] for the refusal of a whole call.
func (c *conn) classify(refused error) error {
	if refused == nil {
		return nil
	}
	if !c.isShard && (IsMoving(refused) || HasCode(refused, "CLUSTERDOWN")) {
		return errLoneShard
	}
	if isCrossSlot(refused) {
		return errHiddenShards
	}
	return Classify(refused)
}

// redirectIn returns the address in "MOVED slot address".
func redirectIn(err error) string {
	said, _ := errors.AsType[script.ServerError](err)
	return string(said[strings.LastIndexByte(string(said), ' ')+1:])
}
