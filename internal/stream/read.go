package stream

import (
	"errors"
	"os"
	"time"
)

// loan is how long a connection's reader leaves the socket to lone callers. Nothing interrupts their reads, and nobody
// sees meanwhile whether the server has hung up.
const loan = 2 * time.Millisecond

func (c *conn) Read(p []byte) (int, error) {
	n, err := c.socket.Read(p)
	if n > 0 {
		c.reads.Add(1)
	}
	return n, err
}

func (c *conn) borrow() bool {
	select {
	case <-c.lent:
		return true
	default:
		return false
	}
}

func (c *conn) endLoanLocked() {
	c.isLent = false
	select {
	case c.recall <- struct{}{}:
	default:
	}
}

// read is the life of the connection's reader. It waits in the socket, so it sees at once if the server hangs up.
func (c *conn) read() {
	for {
		wasCarried, err := c.receive()
		if err == nil && wasCarried {
			err = c.lend()
		}
		if err != nil {
			c.batcher.mu.Lock()
			c.breakLocked(err)
			c.batcher.mu.Unlock()
			return
		}
	}
}

// lend lets a lone caller on a fast link read its next replies itself, for a moment.
func (c *conn) lend() error {
	b := c.batcher
	b.mu.Lock()
	mayLend := len(c.flights) == 0 && c.least.value() < loan/4 && c.socket.IsBuffered() && c.socket.SetReadDeadline(time.Now().Add(loan)) == nil
	if mayLend {
		c.isLent = true
		c.lent <- struct{}{}
	}
	b.mu.Unlock()
	if !mayLend {
		return nil
	}
	timer := time.NewTimer(loan)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-c.recall:
	}
	<-c.lent
	b.mu.Lock()
	defer b.mu.Unlock()
	c.isLent = false
	if c.err != nil { // a caller's read has failed, perhaps in the middle of a reply
		return c.err
	}
	return c.socket.SetReadDeadline(time.Time{})
}

// readAsCaller reads one flight's replies on a socket that is borrowed. If they are late, the reader takes over.
func (c *conn) readAsCaller() {
	if _, err := c.receive(); err != nil {
		c.batcher.mu.Lock()
		c.endLoanLocked()
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			c.breakLocked(err)
		}
		c.batcher.mu.Unlock()
	}
	c.lent <- struct{}{}
}

// receive waits for the replies to the oldest flight, and answers its requests.
func (c *conn) receive() (wasCarried bool, err error) {
	b := c.batcher
	if err := c.in.awaitByte(); err != nil {
		return false, err
	}
	b.mu.Lock()
	if len(c.flights) == 0 {
		b.mu.Unlock()
		return false, errUnasked
	}
	f := c.flights[0]
	b.mu.Unlock()

	if err := c.in.await(f.prelude.calls() + f.batch.calls + f.checks); err != nil {
		return false, err
	}
	now := b.config.Now()
	l := landing{flight: &f, now: now}
	if err := c.decode(&l); err != nil {
		return false, err
	}
	defer clear(c.answers)

	p := pass{now: now.Mono, wall: now.Wall}
	b.mu.Lock()
	isAwaited := c.err == nil && !c.flights[0].isAbandoned
	if c.err == nil {
		c.landLocked(&p, &l, isAwaited)
	}
	b.mu.Unlock()
	if isAwaited && len(f.entries) > 0 {
		c.node.Observe(Outcome{Start: f.sent, Took: now.Mono.Sub(f.sent), Err: l.firstErr, IsDown: l.isDown()})
		for i := range f.entries {
			if a := &c.answers[i]; a.Eligibility != nil {
				f.entries[i].Answer(c.node.index, a)
			}
		}
	}
	p.finish(false)
	return f.isCarried, nil
}
