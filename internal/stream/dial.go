package stream

import (
	"context"
	"time"
)

const (
	// ConnectingSteps is the dial, the handshake and the first call. A server counts as failing once they have taken a node timeout each.
	ConnectingSteps = 3
	// LongestPause is what the rest between dials grows to. A lease may depend on the next one.
	LongestPause = 250 * time.Millisecond
	// longestSparePause is the same while the old connection still works.
	longestSparePause = 10 * time.Second
)

// A dial is the making of a connection.
type dial struct {
	cancel context.CancelFunc
	start  time.Time
	reads  int64 // that the old connection had made by then
	isDone bool
	conn   *conn
	err    error
}

// needsConnLocked reports whether a new connection is wanted. An old one stays until the new one has answered:
// a server that has stalled may be at its limit of clients.
func (s *Stream) needsConnLocked() bool {
	switch c := s.conn; {
	case c == nil:
		return s.queue.isDue()
	case c.isStalled:
		return s.queue.isDue() || c.isAwaited()
	default:
		return s.queue.isDue() && c.socket.IsOutdated() && !s.batcher.isStopped
	}
}

func (s *Stream) startDialLocked(p *pass) {
	b := s.batcher
	s.queue.keep(func(e *entry) bool {
		e.hasWaited = true
		return s.stillMattersLocked(p, e)
	})
	if !s.needsConnLocked() {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	d := &dial{cancel: cancel, start: p.now}
	s.dial = d
	switch {
	case s.conn != nil:
		d.reads = s.conn.reads.Load()
	case s.IsFailing(), b.isStopped:
		s.deadline = p.now.Add(b.config.Timeout)
	default:
		s.deadline = p.now.Add(ConnectingSteps * b.config.Timeout)
		s.trouble.Store(&trouble{err: s.explainLocked(errConnecting)})
		s.unansweredSince.CompareAndSwap(0, s.stamp(p.now))
	}
	b.workers.Go(func() {
		defer cancel()
		c, err := s.connect(ctx, s.node.Judge, b.config.Announces)
		b.mu.Lock()
		defer b.mu.Unlock()
		if err == nil && !c.wasAtHome && s.conn != nil && !s.conn.isStalled { // it could not vote, and the old one may
			c.closeLocked()
			c, err = nil, errHomeless
		}
		d.isDone, d.conn, d.err = true, c, err
		if s.dial == d {
			b.callLocked()
		} else if c != nil {
			c.closeLocked()
		}
	})
}

// explainLocked prepares a failure to connect. What has let this client in once is not set up wrongly: its
// credentials are being changed, or it has some other trouble that may pass.
func (s *Stream) explainLocked(err error) error {
	switch {
	case markOf(err) == final:
		return err
	// A cluster's shards share their passwords, but each has a certificate of its own.
	case s.connectedAt.Load() != 0, s.node.hasLoggedIn && IsRefusal(err):
		return markedError{err, passing}
	case s.node.hasLoggedIn:
		return err
	}
	return s.server.Explain(err)
}

func (s *Stream) finishDialLocked(p *pass) {
	d, old := s.dial, s.conn
	switch {
	case d.err != nil && old != nil:
		s.spareErr = d.err
		s.backOffLocked(p)
	case d.err != nil:
		s.deadline = time.Time{}
		s.backOffLocked(p)
		s.failQueueLocked(p, d.start, s.explainLocked(d.err), false)
	case old == nil, old.isStalled && old.reads.Load() == d.reads, old.socket.IsOutdated() && (old.isStalled || len(old.flights) == 0):
		s.adoptLocked(p, d.conn)
	case old.socket.IsOutdated():
		return // the new connection's requests must not overtake the last of the old one's
	default: // the old one has answered after all
		d.conn.closeLocked()
		s.backOffLocked(p)
	}
	s.dial = nil
}

// longestPause leaves each round time for a dial of its own.
func (s *Stream) longestPause() time.Duration {
	return min(LongestPause, max(s.batcher.config.Timeout/2, RetryPause))
}

func (s *Stream) backOffLocked(p *pass) {
	most := s.longestPause()
	if s.conn != nil && !s.conn.isStalled && s.conn.socket.IsOutdated() {
		most = longestSparePause
	}
	s.pause = min(max(2*s.pause, RetryPause), most)
	s.dialAt = p.now.Add(s.pause)
}

func (s *Stream) adoptLocked(p *pass, c *conn) {
	if s.conn != nil {
		s.dropConnLocked(p, errForgotten)
	}
	s.conn, s.deadline, s.spareErr, s.node.hasLoggedIn = c, time.Time{}, nil, true
	s.roundTrip.Store(int64(c.least.value()))
	s.connectedAt.Store(s.stamp(p.now))
	s.unansweredSince.Store(0)
	s.trouble.Store(nil)
	if c.markers != nil {
		s.seen.Store(new(c.markers))
	}
	c.startLocked(p)
}

func (s *Stream) hangUpLocked() {
	if d := s.dial; d != nil {
		d.cancel()
		if d.conn != nil {
			d.conn.closeLocked()
		}
	}
	if s.conn != nil {
		s.conn.closeLocked()
	}
	s.conn, s.dial, s.deadline = nil, nil, time.Time{}
}
