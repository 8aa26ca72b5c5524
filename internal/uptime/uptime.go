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
	// Markers has the identity's, and on a shard those of its other slots that were asked.
	Markers []script.Marker
	Addr    string // where the process was reached
	// Generation rises when all the masters of a cluster are new.
	Generation     int
	Sent, Received time.Time
	// Wall is the client's wall clock on receipt, in microseconds since 1970.
	Wall int64
}

// after returns the time from an earlier request to this reply, by the monotonic clock, and by whichever
// clock gives more. The monotonic one stands still during a suspend.
func (c *Contact) after(earlier *Contact) (mono, longer time.Duration) {
	mono = c.Received.Sub(earlier.Sent)
	return mono, max(mono, time.UnixMicro(c.Wall).Sub(time.UnixMicro(earlier.Wall)))
}

func later(a, b *Contact) *Contact {
	if a == nil || b.Sent.After(a.Sent) {
		return b
	}
	return a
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
	// Loss is how it may have lost locks while it was running, and LossAge how long ago that was, at least.
	Loss    script.Loss
	LossAge time.Duration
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
	last       *Contact // with any process
	oldCluster *Contact // the same, for the last generation
}

// All times of a process are on the client's monotonic clock.
type process struct {
	runID       string
	first, last *Contact
	// since is a time at which it was in its place, or later. It only moves later.
	since time.Time
	// other is when another process last answered in its place, if this one seemed to be running then.
	other time.Time
	// doubted means that its uptime is no evidence for this client. refuted means that a suspend of the
	// client cannot explain that. Only then are others told, since a note can cost them their leases.
	doubted, refuted bool
	replaced         bool

	promotedAs string
	promoted   time.Time // no earlier than its last promotion; zero if it has had none

	lost map[string]time.Time // by the ids of its markers that follow a loss: no earlier than that loss
}

// Observe takes in a contact.
func (t *Tracker) Observe(c Contact) Finding {
	t.mu.Lock()
	defer t.mu.Unlock()
	claimed := c.Uptime - rounding // what a client that knew nothing would believe
	if c.Note != nil {
		claimed = c.Note.Age
	}
	p, other := t.locateLocked(&c, claimed)
	if c.PromotedAs != "" && c.PromotedAs != p.promotedAs {
		p.promotedAs, p.promoted = c.PromotedAs, c.Received.Add(-c.PromotionAge)
	}

	mono, longer := c.after(p.first)
	if grown := c.Uptime - p.first.Uptime - rounding; grown > t.atMost(mono) {
		// Its clock has stepped forward, so it may be younger than it says.
		p.doubted, p.refuted = true, p.refuted || grown > t.atMost(longer)
	}
	// A note with no other process in it may only mean that its writer came after the clock was set back.
	if c.Note != nil && (c.Note.OtherAge >= 0 || c.Uptime >= p.first.Uptime) {
		p.heed(c)
	}
	// After an ordinary restart or failover, the process begins after the last one's last answer.
	isNews := false
	if other != nil {
		mono, longer := c.after(other)
		if age := c.Received.Sub(latest(p.since, p.promoted)); age > t.atMost(mono) {
			p.since, p.doubted, p.replaced = c.Received, true, true
			isNews = age > t.atMost(longer)
			if isNews {
				p.other, p.refuted = other.Sent, true
			}
		}
	}

	f := Finding{Age: t.atLeast(c.Sent.Sub(p.since)), Replaced: p.replaced || !p.other.IsZero()}
	if !p.doubted {
		f.Age = max(f.Age, c.Uptime-rounding)
	}
	own := c.Received.Sub(p.since)
	fromTheFuture := c.Note == nil && c.Uptime < 0 || c.Note != nil && c.Note.Age < 0
	if isNews || fromTheFuture || p.refuted && f.Age < t.Quarantine && claimed > t.atMost(own)+rounding {
		f.Note = &script.Note{Age: max(t.atLeast(own), 0), OtherAge: -1}
		if !p.other.IsZero() {
			f.Note.OtherAge = c.Received.Sub(p.other)
		}
	}
	f.Promoted = !p.promoted.IsZero()
	if f.Promoted {
		f.PromotionAge = t.atLeast(c.Sent.Sub(p.promoted))
	}
	f.Loss, f.LossAge = t.lossLocked(p, &c)
	return f
}

// lossLocked returns the last loss of a process. A marker proves that there has been none since it was made, so
// the oldest counts. Its age is taken from the server only once, since that server's clock may step forward.
func (t *Tracker) lossLocked(p *process, c *Contact) (loss script.Loss, age time.Duration) {
	lost, isWhole := make(map[string]time.Time), false
	for _, m := range c.Markers {
		if m.Loss == script.NoLoss {
			isWhole = true
			continue
		}
		at, isKnown := p.lost[m.ID()]
		if !isKnown {
			at = c.Received.Add(-m.Age)
		}
		lost[m.ID()] = at
		if since := t.atLeast(c.Sent.Sub(at)); loss == script.NoLoss || since > age {
			loss, age = m.Loss, since
		}
	}
	p.lost = lost
	if isWhole {
		return script.NoLoss, 0
	}
	return loss, age
}

// locateLocked returns the process of a contact. If it is new in its place, other is the last contact
// with the one before it.
func (t *Tracker) locateLocked(c *Contact, claimed time.Duration) (p *process, other *Contact) {
	if t.byRunID == nil {
		t.byRunID, t.byAddr = make(map[string]*process), make(map[string]*process)
	}
	if c.Generation > t.generation {
		t.generation, t.oldCluster = c.Generation, t.last
	}
	p, known := t.byRunID[c.RunID]
	if !known {
		p = &process{runID: c.RunID, first: c, since: c.Received.Add(-max(claimed, -rounding))}
		t.byRunID[c.RunID] = p
	}
	if before := t.byAddr[c.Addr]; before != p {
		t.byAddr[c.Addr], other = p, t.oldCluster
		if before != nil {
			other = later(other, before.last)
			delete(t.byRunID, before.runID) // if it comes back, it has missed what happened meanwhile
		}
	}
	p.last, t.last = later(p.last, c), later(t.last, c)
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
	p.since, p.other, p.doubted, p.refuted = latest(p.since, since), latest(p.other, other), true, true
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
