package redlock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redlock/redlock/internal/redisnode"
	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/waitq"
)

// wakeGrace is how long a head that some nodes have woken waits for a majority to. Trying sooner
// would find the old key on the nodes that the release has yet to reach.
const wakeGrace = 5 * time.Millisecond

// newLines connects a client's lines to its nodes.
func newLines(d *dispatcher) *waitq.Lines {
	clientID := fmt.Sprintf("%016d", d.env.Below(1e16))
	return waitq.New(waitq.Config{
		ClientID: clientID, Nodes: len(d.nodes), Quorum: majority(len(d.nodes)), Now: d.now.mono, Busy: busy,
		Notify: func(op script.Op) {
			if op.Verb != script.Join || d.reachesMajority(op.Args.Key) { // see waiter.ask
				d.notify(d.everyNode(), op, nil)
			}
		},
		Subscribe: func(ctx context.Context, node int, confirmed func(), wake func(string)) bool {
			return redisnode.IsPermanent(d.nodes[node].redis.Subscribe(ctx, script.Channel(d.prefix, clientID), confirmed, wake))
		},
	})
}

// A waiter is an acquisition while it is in the line for one key.
type waiter struct {
	*wait
	lines *waitq.Lines
	lock  *lockSpec
	key   []script.Key // just one
	place *waitq.Place
}

// acquire gets the key, after all who came earlier. It is told whether the key was just tried.
func (w *waiter) acquire(tried bool) (g *grant, err error) {
	var isHead bool
	w.place, isHead = w.lines.Enter(&w.key[0], w.lock.mode, min(w.dispatcher.now().wall, maxProposal))
	defer func() {
		if g == nil && w.ctx.Err() == nil && (errors.Is(err, ErrBusy) || errors.Is(err, ErrNoQuorum)) {
			w.lines.GiveUp(w.place, w.reason, isPermanent(w.reason))
		}
		w.lines.Leave(w.place, g != nil)
	}()
	if !isHead {
		if err := w.follow(); err != nil {
			return nil, err
		}
		// A new head tries at once, since the line's reason may be stale and its own time short.
		tried = w.place.BehindHolder()
	}
	if !tried {
		// It does not join the line on the nodes first, so that a key that is free costs one round
		// and leaves nothing to clear.
		if g, err := w.try(); g != nil || err != nil {
			return g, err
		}
	}
	return w.lead()
}

// follow waits, with no I/O, until the waiter is the head.
func (w *waiter) follow() error {
	d := w.dispatcher
	for {
		position := w.lines.Position(w.place)
		// A follower makes no try of its own, so its limits apply only once its head has made one.
		var due <-chan time.Time
		var err error
		switch {
		case position.Reason != nil:
			err = w.failed(position.Reason)
			due = w.backOffDue()
		case w.waitCtx.Err() != nil || d.isClosed():
			err = w.failed(cmp.Or(w.reason, d.everyNodeFailed(errNoReply)))
		}
		if err != nil || position.IsHead {
			return err
		}
		select {
		case <-w.place.Changed():
		case <-position.HasReason:
		case <-due:
		case <-w.waitCtx.Done():
		case <-d.closing:
		}
	}
}

// lead is the life of a head that has to wait. It asks for the lock only when a majority has said
// that it is its turn, so that it never grabs the nodes that a holder lacks just to roll them back.
func (w *waiter) lead() (*grant, error) {
	for {
		hasQuorum := !errors.Is(w.reason, ErrNoQuorum)
		joined := w.lines.KeepWaiting(w.place, w.reason, hasQuorum)

		var ready bool
		var err error
		if joined || !hasQuorum {
			ready, err = w.sleep()
		}
		if !ready && err == nil {
			ready, err = w.ask(hasQuorum)
		}
		if err != nil {
			return nil, err
		}
		if ready {
			if g, err := w.try(); g != nil || err != nil {
				return g, err
			}
		}
	}
}

func (w *waiter) try() (*grant, error) {
	won, err := try(w.wait, w.lock, w.key, w.place.Args().Ticket)
	if len(won) == 0 {
		return nil, err
	}
	return won[0], nil
}

// ask reports whether a majority would grant the head the lock, and takes or keeps its place on the nodes.
// Without a quorum it takes no place, not even for a moment: on a minority that only holds others up.
func (w *waiter) ask(hasQuorum bool) (bool, error) {
	d := w.dispatcher
	if err := d.inFlight.Acquire(w.waitCtx, 1); err != nil {
		return false, w.failed(err)
	}
	op := script.Op{Verb: script.Join, Args: w.place.Args()}
	if hasQuorum {
		w.lines.Register(w.place)
	} else {
		op = script.Op{Verb: script.Peek, Args: new(*op.Args)} // a copy, since the place may get its ticket meanwhile
	}
	r := d.newRound(op, acquireRule, d.now(), d.nodeTimeout)
	d.send(d.everyNode(), r)
	verdict, err := d.await(w.waitCtx, r)
	d.inFlight.Release(1)

	if verdict == accepted {
		return true, nil
	}
	if err == nil {
		err = d.refusal(r, verdict)
	}
	return false, w.failedIn(r, err)
}

// sleep returns when it is time to ask again, and reports whether a majority has woken the head.
func (w *waiter) sleep() (bool, error) {
	wakeAt := w.nextTry()
	for due := false; ; {
		switch wake := w.lines.Woken(w.place, due); wake {
		case waitq.Woken, waitq.Ask:
			return wake == waitq.Woken, nil
		case waitq.PartlyWoken:
			if soon := w.dispatcher.now.mono().Add(wakeGrace); soon.Before(wakeAt) {
				wakeAt = soon
			}
		}
		select {
		case <-w.place.Changed():
		case <-w.after(wakeAt):
			due = true
		case <-w.waitCtx.Done():
			return false, w.giveUp()
		case <-w.dispatcher.closing:
			return false, ErrClosed
		}
	}
}
