package stream

import (
	"net"
	"slices"
	"sync/atomic"
	"time"
)

// longestStall keeps a long node timeout from costing a lease whose connection was forgotten.
const longestStall = 250 * time.Millisecond

// A conn is one connection, to one process. One goroutine at a time writes to it, and one reads.
type conn struct {
	*Stream
	socket Socket
	reads  atomic.Int64 // that have had any bytes

	// These belong to whoever reads.
	in          replyReader
	answers     []Answer
	eligibility *Eligibility
	markers     []sighting // on which that rests

	// lent has a token while a lone caller may read. recall asks the reader to take it back.
	lent, recall chan struct{}

	// Guarded by Batcher.mu.
	session
	err            error    // why it is of no more use
	flights        []flight // oldest first
	urgentWeight   int      // of those
	ordinaryWeight int
	owesSince      time.Time // its last reply, or the oldest flight if that is later
	isStalled      bool      // it has owed a reply for so long that another connection is wanted
	hasServed      bool
	isLent         bool
	least          leastOfLate
	out, spare     []byte // what is to be written, and the buffer for what follows
	isWriting      bool
	sweepsLeft     int // that follow at once, from sweepSlot on, even if they find nothing
	sweepSlot      int
	sweepAt        time.Time // when one is due otherwise

	// These belong to the pass that has set isWriting.
	nextWriter *conn
	isSmall    bool
}

// A flight is a batch that awaits its replies.
type flight struct {
	batch
	prelude
	checks      int // the reads of markers that follow the batch
	sent        time.Time
	behind      int // the weight in flight with it
	readsBefore int64
	isUrgent    bool
	isCarried   bool
	isAbandoned bool
}

func newConn(s *Stream, socket Socket) *conn {
	c := &conn{Stream: s, socket: socket, eligibility: &noEligibility, lent: make(chan struct{}, 1), recall: make(chan struct{}, 1)}
	c.in.from = c
	return c
}

// stallsAt is when a new connection is tried, unless this one has answered by then. A proxy or a firewall may have
// forgotten it and told neither end.
func (c *conn) stallsAt() time.Time {
	timeout, oldest := c.batcher.config.Timeout, &c.flights[0]
	// A large batch may still be going out, on a link so narrow that a new connection's handshake would always beat it.
	// After an idle spell it has a prelude, whose reply shows at once whether the connection is alive.
	isGoingOut := oldest.behind > smallWrite && (oldest.prelude.calls() == 0 || c.reads.Load() > oldest.readsBefore)
	// A swap gets no second try, so a new connection could only fail it sooner.
	if isGoingOut || oldest.hasSwap {
		return c.owesSince.Add(timeout)
	}
	return c.owesSince.Add(max(min(timeout/4, longestStall), 3*c.least.value()))
}

// isAwaited reports whether any request still waits for a reply on it.
func (c *conn) isAwaited() bool {
	return slices.ContainsFunc(c.flights, func(f flight) bool { return !f.isAbandoned && len(f.entries) > 0 })
}

func (c *conn) startLocked(p *pass) {
	c.batcher.workers.Go(c.read)
	c.leaveNoteLocked(p)
}

// closeLocked does not wait, since closing TLS writes to the socket.
func (c *conn) closeLocked() {
	isOwed := len(c.flights) > 0
	c.err = net.ErrClosed
	c.batcher.workers.Go(func() {
		if isOwed {
			c.socket.Abort()
		} else {
			_ = c.socket.Close()
		}
	})
}

// breakLocked has the next pass drop the connection.
func (c *conn) breakLocked(err error) {
	if c.err == nil {
		c.err = err
		c.batcher.callLocked()
	}
}

func (c *conn) weightOf(f *flight) *int {
	if f.isUrgent {
		return &c.urgentWeight
	}
	return &c.ordinaryWeight
}
