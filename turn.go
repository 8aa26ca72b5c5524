package redlock

import (
	"cmp"
	"errors"
	"time"

	"github.com/redlock/redlock/internal/script"
)

// wakeGrace is how long a head that some nodes have woken waits for a majority to. Trying sooner
// would find the old key on the nodes that the release has yet to reach.
const wakeGrace = 5 * time.Millisecond

// waitInLine gets one key, after all who came earlier. It is told whether the key was just tried.
func (w *wait) waitInLine(key *script.Key, tried bool) (h *hold, err error) {
	ls := &w.lock.client.lines
	p, isHead := ls.enter(key, w.lock.mode)
	defer func() {
		if h == nil && w.ctx.Err() == nil && (errors.Is(err, ErrBusy) || errors.Is(err, ErrNoQuorum)) {
			ls.passOn(p, w.reason)
		}
		ls.leave(p, h != nil)
	}()
	if !isHead {
		if err := w.follow(p); err != nil {
			return nil, err
		}
		// A new head tries at once, since the line's reason may be stale and its own time short.
		tried = p.behindHolder
	}
	if !tried {
		// It takes no place first, so that a key that is free costs one round and leaves nothing to clear.
		if h, err := w.tryFrom(p); h != nil || err != nil {
			return h, err
		}
	}
	return w.lead(p)
}

// follow waits, with no I/O, until p is the head.
func (w *wait) follow(p *place) error {
	ls := &w.lock.client.lines
	for {
		ls.mu.Lock()
		l := p.line
		reason, isHead := cmp.Or(p.verdict, l.reason), l.head == p
		if reason == nil && l.informed == nil {
			l.informed = make(chan struct{})
		}
		informed := l.informed
		ls.mu.Unlock()

		// The head's first try stands in for this waiter's, so its limits apply only after that.
		var due <-chan time.Time
		var err error
		switch {
		case reason != nil:
			err = w.failed(reason)
			informed, due = nil, w.backOffDue()
		case w.patience.Err() != nil || w.lock.client.isClosed():
			err = w.failed(cmp.Or(w.reason, w.lock.client.everyNodeFailed(errNoReply)))
		}
		if err != nil || isHead {
			return err
		}
		select {
		case <-p.signal:
		case <-informed:
		case <-due:
		case <-w.patience.Done():
		case <-w.lock.client.closing:
		}
	}
}

// lead is the life of a head that has to wait. It asks for the lock only when a majority has said
// that it is its turn, so that it never grabs the nodes that a holder lacks just to roll them back.
func (w *wait) lead(p *place) (*hold, error) {
	ls := &w.lock.client.lines
	for {
		ls.mu.Lock()
		p.line.inform(w.reason)
		cutOff := errors.Is(w.reason, ErrNoQuorum)
		if cutOff {
			ls.stepOut(p) // on a minority, its place would only hold others up
		}
		askNow := !p.standing && !cutOff
		ls.mu.Unlock()

		var ready bool
		var err error
		if !askNow {
			ready, err = w.sleep(p)
		}
		if !ready && err == nil {
			ready, err = w.stand(p)
		}
		if err != nil {
			return nil, err
		}
		if ready {
			if h, err := w.tryFrom(p); h != nil || err != nil {
				return h, err
			}
		}
	}
}

func (w *wait) tryFrom(p *place) (*hold, error) {
	won, err := w.try([]script.Key{*p.hold.Key}, p.hold.Ticket)
	if len(won) == 0 {
		return nil, err
	}
	return won[0], nil
}

// stand takes or keeps p's place on the nodes, and reports whether a majority would grant it the lock.
func (w *wait) stand(p *place) (bool, error) {
	c := w.lock.client
	if err := c.inFlight.Acquire(w.patience, 1); err != nil {
		return false, w.failed(err)
	}
	c.lines.mu.Lock()
	c.lines.register(p)
	c.lines.mu.Unlock()
	r := c.newRound(script.Op{Verb: script.Stand, Hold: &p.hold}, contest, c.now(), c.nodeTimeout).awaited()
	c.send(c.everyNode(), r)
	verdict, err := r.wait(w.patience)
	c.inFlight.Release(1)

	if verdict == carried {
		return true, nil
	}
	if err == nil {
		err = r.refusal(verdict)
	}
	return false, w.lostRound(r, err)
}

// sleep returns when it is time to ask again, and reports whether a majority has woken p.
func (w *wait) sleep(p *place) (bool, error) {
	c := w.lock.client
	wakeAt := w.nextTry()
	for due := false; ; {
		c.lines.mu.Lock()
		woken := p.woken.size()
		ready := woken >= majority(len(c.nodes))
		if ready || due || p.nudged {
			p.woken, p.nudged = 0, false
			c.lines.mu.Unlock()
			return ready, nil
		}
		c.lines.mu.Unlock()
		if soon := c.now().mono.Add(wakeGrace); woken > 0 && soon.Before(wakeAt) {
			wakeAt = soon
		}

		select {
		case <-p.signal:
		case <-w.after(wakeAt):
			due = true
		case <-w.patience.Done():
			return false, w.giveUp()
		case <-c.closing:
			return false, ErrClosed
		}
	}
}
