// Package uptime works out for how long a server is known to have had its data, in its place. It has no
// I/O and no clock.
//
// The uptime in INFO is a difference of wall-clock readings, about a process that may have been
// elsewhere. So it is believed only while nothing that the client has seen on its own clock, and no note
// of another client's, speaks against it.
package uptime

import (
	"sync"
	"time"

	"github.com/redlock/redlock/internal/script"
)

// rounding is how much too high an uptime can be: INFO subtracts whole seconds, so it can say 1 a moment
// after the start.
const rounding = time.Second

// A Contact is one identification of a server.
type Contact struct {
	script.Identity
	// Addr is where the process was reached, if that is known.
	Addr string
	// Generation rises when all the masters of a cluster are new.
	Generation     int
	Sent, Received time.Time
}

// A Finding is what follows from a contact.
type Finding struct {
	// Age is how long, at least, the process has been in its place.
	Age time.Duration
	// Replaced means that it took the place of another process, while it seemed to be running already.
	Replaced bool
	// Promoted means that it was once a replica. A server that drops its replication backlog forgets
	// that, but the tracker does not.
	Promoted bool
	// PromotionAge is how long ago, at least, it was last promoted.
	PromotionAge time.Duration
	// Note is what other clients should be told, if the server would mislead them.
	Note *script.Note
}

// A Tracker remembers the processes of one node. Drift and Quarantine must be set before it is used.
type Tracker struct {
	Drift      float64
	Quarantine time.Duration

	mu         sync.Mutex
	byRunID    map[string]*process
	byAddr     map[string]*process
	generation int
	lastSent   time.Time // of the latest request that any process answered
	oldCluster time.Time // the same, for the last generation
}

// All times of a process are on the client's monotonic clock.
type process struct {
	runID    string
	first    Contact
	lastSent time.Time
	// since is a time at which it was in its place, or later. It only moves later.
	since time.Time
	// other is when another process last answered in its place, if this one seemed to be running then.
	other   time.Time
	doubted bool // its uptime is no evidence

	promotedAs string
	promoted   time.Time // no earlier than its last promotion; zero if it has had none
}

// NeedsPromotionAge reports whether a contact shows a promotion that the tracker has not dated yet.
func (t *Tracker) NeedsPromotionAge(id script.Identity) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.byRunID[id.RunID]
	return id.PromotedAs != "" && (p == nil || p.promotedAs != id.PromotedAs)
}

// Observe takes in a contact. promoted dates its promotion, if [Tracker.NeedsPromotionAge] asked for
// that.
func (t *Tracker) Observe(c Contact, promoted time.Time) Finding {
	t.mu.Lock()
	defer t.mu.Unlock()
	claimed := c.Uptime - rounding // what a client that knew nothing would believe
	if c.Note != nil {
		claimed = c.Note.Age
	}
	p, other := t.locateLocked(c, claimed)
	if c.PromotedAs != "" && c.PromotedAs != p.promotedAs {
		p.promotedAs, p.promoted = c.PromotedAs, c.Received
		if !promoted.IsZero() {
			p.promoted = promoted
		}
	}

	if c.Uptime-p.first.Uptime > t.atMost(c.Received.Sub(p.first.Sent))+rounding {
		p.doubted = true // its clock has stepped forward, so it may be younger than it says
	}
	if c.Note != nil {
		p.heed(c)
	}
	// After an ordinary restart or failover, the process begins after the last one's last answer.
	replaced := !other.IsZero() && c.Received.Sub(latest(p.since, p.promoted)) > t.atMost(c.Received.Sub(other))
	if replaced {
		p.since, p.other, p.doubted = c.Received, other, true
	}

	f := Finding{Age: t.atLeast(c.Sent.Sub(p.since)), Replaced: !p.other.IsZero()}
	if !p.doubted {
		f.Age = max(f.Age, c.Uptime-rounding)
	}
	own := c.Received.Sub(p.since)
	fromTheFuture := c.Note == nil && c.Uptime < 0 || c.Note != nil && c.Note.Age < 0
	if replaced || fromTheFuture || p.doubted && f.Age < t.Quarantine && claimed > t.atMost(own)+rounding {
		f.Note = &script.Note{Age: max(t.atLeast(own), 0), OtherAge: -1}
		if f.Replaced {
			f.Note.OtherAge = c.Received.Sub(p.other)
		}
	}
	if f.Promoted = !p.promoted.IsZero(); f.Promoted {
		f.PromotionAge = t.atLeast(c.Sent.Sub(p.promoted))
	}
	return f
}

// locateLocked returns the process of a contact. If it is new in its place, other is when the one before
// it last answered there.
func (t *Tracker) locateLocked(c Contact, claimed time.Duration) (p *process, other time.Time) {
	if t.byRunID == nil {
		t.byRunID, t.byAddr = make(map[string]*process), make(map[string]*process)
	}
	if c.Generation > t.generation {
		t.generation, t.oldCluster = c.Generation, t.lastSent
	}
	if p = t.byRunID[c.RunID]; p == nil {
		p = &process{runID: c.RunID, first: c, since: c.Received.Add(-max(claimed, -rounding))}
		t.byRunID[c.RunID] = p
	}
	if before := t.byAddr[c.Addr]; c.Addr != "" && before != p {
		t.byAddr[c.Addr], other = p, t.oldCluster
		if before != nil {
			other = latest(other, before.lastSent)
			delete(t.byRunID, before.runID) // if it comes back, it has missed what happened meanwhile
		}
	}
	p.lastSent, t.lastSent = latest(p.lastSent, c.Sent), latest(t.lastSent, c.Sent)
	return p, other
}

// heed applies a note. A client that was here before the note need only count from then, unless another
// process has answered in this place since.
func (p *process) heed(c Contact) {
	since := c.Received.Add(-max(c.Note.Age, 0))
	var other time.Time
	if c.Note.Age >= 0 && c.Note.OtherAge >= 0 {
		other = c.Received.Add(-c.Note.OtherAge)
	}
	if here := p.first.Received; here.Before(since) && !other.After(here) {
		since = here
	}
	p.since, p.other, p.doubted = latest(p.since, since), latest(p.other, other), true
}

// atMost and atLeast bound what a server's clock measures, while the client's measures d.
func (t *Tracker) atMost(d time.Duration) time.Duration {
	return time.Duration(float64(d) * (1 + t.Drift))
}

func (t *Tracker) atLeast(d time.Duration) time.Duration {
	return time.Duration(float64(d) / (1 + t.Drift))
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
