package redlock

import (
	"context"
	"time"
)

// An EventKind says what an [Event] is about. More kinds may be added: ignore those that you do not know.
type EventKind string

// The kinds of event.
const (
	// EventAcquire is the end of a wait for a lock. Err is nil if it gave a lease.
	EventAcquire EventKind = "acquire"
	// EventRelease is the release of a lease. It spans the hold, and Err is what Release returned.
	EventRelease EventKind = "release"
	// EventLost is the moment at which a lease is found lost. It spans the hold so far.
	EventLost EventKind = "lost"
	// EventNode is one round trip to a node, which may carry many requests. Err is its first
	// failure, or why the node could not vote.
	EventNode EventKind = "node"
)

// An Event is something that has happened in a client. It may gain fields.
type Event struct {
	Kind     EventKind
	Keys     []string // the lock's keys, without the prefix; none for EventNode
	Node     string   // the node's address, for EventNode
	Start    time.Time
	Duration time.Duration
	Err      error
	Dropped  int64 // events lost since the last one, because the observer was too slow
}

// WithObserver calls observe for each [Event], for metrics and traces. For a lock's events the
// context has the values of the one given to the acquire; it may have ended.
//
// The calls come in order from one goroutine, shortly after the fact, so a slow observer delays
// nothing: once it is 8,192 events behind, new ones are dropped. It must not call [Client.Close].
func WithObserver(observe func(context.Context, Event)) Option {
	return clientOption(func(c *config) error {
		if observe == nil {
			return invalid("WithObserver got nil; leave the option out")
		}
		c.observer = observe
		return nil
	})
}
