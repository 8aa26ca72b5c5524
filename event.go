package redlock

import "time"

// An EventKind says what an [Event] is about. More kinds may be added: ignore those that you do not know.
type EventKind string

// The kinds of event.
const (
	// EventAcquire is the end of a wait for a lock. Err is nil if it gave a lease.
	EventAcquire EventKind = "acquire"
	// EventRelease is the release of a lease. It spans the time for which it was held, and Err is what Release returned.
	EventRelease EventKind = "release"
	// EventLost is the moment at which a lease is found lost. It spans the time since it was acquired.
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
