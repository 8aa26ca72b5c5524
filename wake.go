package redlock

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock/internal/script"
)

const (
	// listenerLinger keeps the subscriptions through the gaps between waits.
	listenerLinger = 2 * time.Second
	// refusedPause is the rest after a server has refused a subscription, which an ACL may do.
	refusedPause = 10 * time.Second
)

// A listener is a client's one subscription on each node, through which releases wake its heads.
// Wake-ups are hints: without them a waiter still polls. Guarded by lines.mu.
type listener struct {
	stop      context.CancelFunc // nil while there are no subscriptions
	idleTimer *time.Timer
	idleSince time.Time
	live      int // subscriptions that their nodes have confirmed
}

// listenIfNeeded starts the subscriptions for the first head, and lets them end after the last.
// The caller holds mu, within a call that Close waits for.
func (ls *lines) listenIfNeeded() {
	c, l := ls.client, &ls.listener
	if len(ls.byTicket) == 0 {
		l.idleSince = time.Now()
		if l.idleTimer == nil {
			l.idleTimer = time.AfterFunc(listenerLinger, func() { ls.stopListening(listenerLinger) })
		}
		l.idleTimer.Reset(listenerLinger)
	} else if l.stop == nil {
		var ctx context.Context
		ctx, l.stop = context.WithCancel(context.Background())
		for _, n := range c.nodes {
			c.workers.Go(func() { ls.listen(ctx, n) })
		}
	}
}

// stopListening ends the subscriptions if no head has needed them for the given time.
func (ls *lines) stopListening(idle time.Duration) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if l := &ls.listener; l.stop != nil && len(ls.byTicket) == 0 && time.Since(l.idleSince) >= idle {
		l.stop()
		l.idleTimer.Stop()
		l.stop = nil
	}
}

func (ls *lines) listen(ctx context.Context, n *node) {
	for ctx.Err() == nil {
		pause := pollInterval
		if isSetupError(nodeFailure(ls.subscribe(ctx, n))) {
			pause = refusedPause
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

// subscribe passes on a node's wake-ups until the connection fails or ctx ends.
func (ls *lines) subscribe(ctx context.Context, n *node) error {
	ctx, cancel := context.WithCancel(ctx)
	pubsub := n.redis.Subscribe(ctx, script.Channel(ls.client.prefix, ls.clientID))
	closed := make(chan struct{})
	context.AfterFunc(ctx, func() { // only closing interrupts a read
		defer close(closed)
		_ = pubsub.Close()
	})
	defer func() {
		cancel()
		<-closed
	}()

	for confirmed := false; ; {
		message, err := pubsub.Receive(ctx)
		if err != nil {
			if confirmed {
				ls.subscriptionChanged(-1)
			}
			return err
		}
		switch message := message.(type) {
		case *redis.Message:
			ls.wake(message.Payload, n.index)
		case *redis.Subscription:
			if !confirmed {
				confirmed = true
				ls.subscriptionChanged(+1)
			}
		}
	}
}

func (ls *lines) wake(ticket string, node int) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if p := ls.byTicket[ticket]; p != nil {
		p.woken |= only(node)
		if n := p.woken.size(); n == 1 || n == majority(len(ls.client.nodes)) {
			signal(p.signal)
		}
	}
}

// subscriptionChanged has every head ask again once a majority can wake it, since the release that
// it is waiting for may have come before.
func (ls *lines) subscriptionChanged(by int) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.listener.live += by
	if by > 0 && ls.listener.live >= majority(len(ls.client.nodes)) {
		for _, p := range ls.byTicket {
			p.nudge()
		}
	}
}

// freed tells a key's head of this client's own release, if pub/sub will not.
func (ls *lines) freed(key *script.Key) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if l := ls.byKey[key.Name]; l != nil && ls.listener.live < majority(len(ls.client.nodes)) {
		l.head.nudge()
	}
}

func (p *place) nudge() {
	p.nudged = true
	signal(p.signal)
}
