package stream

import (
	"sync/atomic"
	"time"
)

// A Stream is the way to one server.
type Stream struct {
	Health
	// Shard tells the streams of a cluster apart. It is 0 for any other node's.
	Shard  int
	server Server

	seen atomic.Pointer[[]sighting] // by the last session that found any

	// These are set by its first request.
	batcher *Batcher
	node    *Node

	// Guarded by Batcher.mu.
	isActive bool
	queue    queue
	conn     *conn
	dial     *dial // under way, or done and not yet used
	// After a failure, no dial begins before dialAt.
	dialAt       time.Time
	pause        time.Duration
	awaitsDialAt bool
	spareErr     error // why the last dial beside the present connection failed
	// deadline is when the server counts as failing, unless it answers first. It is zero while nothing is awaited.
	deadline time.Time

	hasManyRenewals   bool
	manyRenewalsUntil time.Time
}

// New returns a stream, which does nothing until a [Batcher] gives it a request.
func New(server Server, shard int) *Stream { return &Stream{server: server, Shard: shard} }

// tendLocked acts on all that has happened to the stream since its last pass.
func (s *Stream) tendLocked(p *pass) {
	if c := s.conn; c != nil && c.err != nil {
		s.dropConnLocked(p, c.err)
	}
	if c := s.conn; c != nil && len(c.flights) > 0 && !p.now.Before(c.stallsAt()) {
		c.isStalled = true
		if soon := p.now.Add(s.longestPause()); soon.Before(s.dialAt) { // a rest that began while it worked may be long
			s.dialAt = soon
		}
	}
	if s.dial != nil && s.dial.isDone {
		s.finishDialLocked(p)
	}
	if !s.deadline.IsZero() && !p.now.Before(s.deadline) {
		s.timeOutLocked(p)
	}
	s.requeueLocked(p)
	isStopped := s.batcher.isStopped
	if q := &s.queue; isStopped || !p.now.Before(q.lazyUntil) {
		q.lazyUntil = time.Time{}
	}
	if isStopped && !s.isOpenLocked() {
		s.keepOnlyGiveBacksLocked(p)
	}
	if s.dial == nil && s.needsConnLocked() && !p.now.Before(s.dialAt) {
		s.startDialLocked(p)
	}
}

// keepOnlyGiveBacksLocked spares a client that is closing the wait for a server which has nothing of it.
func (s *Stream) keepOnlyGiveBacksLocked(p *pass) {
	s.queue.keep(func(e *entry) bool {
		if !s.stillMattersLocked(p, e) {
			return false
		}
		if !e.op.Verb.GivesBack() {
			p.fail(s.node, e, errStopped, unsent)
		}
		return e.op.Verb.GivesBack()
	})
}

// scheduleLocked asks for the stream's next pass, and reports whether it needs any more.
func (s *Stream) scheduleLocked(p *pass) bool {
	b, q, c := s.batcher, &s.queue, s.conn
	isIdle := q.size() == 0 && len(q.retries) == 0 && len(q.returned) == 0
	if isIdle && b.isStopped && (c == nil || !c.isAwaited()) {
		s.hangUpLocked()
	}
	if isIdle && s.conn == nil && s.dial == nil {
		s.isActive, s.awaitsDialAt = false, false
		return false
	}
	s.awaitsDialAt = p.now.Before(s.dialAt) && s.needsConnLocked()
	wake := func(isAwaited bool, at time.Time) {
		if isAwaited {
			b.wakeByLocked(at)
		}
	}
	wake(s.awaitsDialAt, s.dialAt)
	wake(len(q.retries) > 0, q.retryAt)
	wake(!q.lazyUntil.IsZero(), q.lazyUntil)
	wake(!s.deadline.IsZero(), s.deadline)
	if c != nil && len(c.flights) > 0 && !c.isStalled {
		b.wakeByLocked(c.stallsAt())
	}
	return true
}
