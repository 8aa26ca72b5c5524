package stream

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/uptime"
)

// A session is the time for which a server's identity is trusted, which is [script.SessionLength]. One connection reaches one
// process, so that need not identify itself in every batch. Sessions are that short to show a change of role, or the end
// of a quarantine, soon.
type session struct {
	// These three never change.
	judge     Judge
	announces func() bool // see [Config.Announces]
	isShard   bool

	began       time.Time // zero if there is none
	slots       []int     // in which it has identified itself
	announced   bool      // the client's MaxTTL, in this session
	lacksScript bool
	// triesSlots has it identify itself with keys of two slots. Otherwise an address that hides shards would serve until a batch has such keys.
	triesSlots bool
	notes      []*script.Op // to be left on the server
	// While all the slots of its site are on the move, it identifies itself in one of a batch too. That has no records,
	// so it serves only a connection that has read them before.
	isHomeless, wasAtHome bool
}

// A prelude is the calls that go ahead of a batch.
type prelude struct {
	site    Site // it has a slot for each call that identifies the server
	homes   int  // how many of those are its own
	teaches bool
	notes   int
	sweep   sweep // which comes last
	confirm func(runID string, roundTrip time.Duration) error
}

func (p *prelude) calls() int {
	if p.sweep.isSent {
		return p.notes + len(p.site.Slots) + 1
	}
	return p.notes + len(p.site.Slots)
}

// An identity is what a prelude has found.
type identity struct {
	refused  error // why the server did not say who it is
	isAtHome bool  // it did so in a slot of its own site
	markers  []sighting
	notes    []*script.Op // that its judge wants to leave there
}

// appendPreludeLocked has the next batch start a session or bring a sweep, if those are due. It is told a slot of that batch.
func (c *conn) appendPreludeLocked(at *pass, slot int) (p prelude) {
	if c.lacksScript || at.now.Sub(c.began) > script.SessionLength || !c.announced && c.announces() {
		c.out, p = c.beginSession(&c.batcher.batches.encoder, c.out, Time{Mono: at.now, Wall: at.wall}, slot)
	}
	p.sweep = c.appendSweepLocked(at, slot)
	return p
}

func (c *conn) beginSession(encoder *script.Encoder, out []byte, now Time, spareSlot int) ([]byte, prelude) {
	p := prelude{site: c.server.Site(), teaches: c.lacksScript, confirm: c.socket.Inquire()}
	p.homes = len(p.site.Slots)
	if c.isHomeless && c.wasAtHome {
		p.site.Slots = append(slices.Clip(p.site.Slots), spareSlot)
	}
	c.began, c.slots, c.announced, c.lacksScript = now.Mono, p.site.Slots, c.announces(), false
	for _, slot := range p.site.Slots { // each teaches, since a shard learns nothing from a call whose slot is on the move
		id := script.Identification{Identify: true, Announce: c.announced, SpansSlots: c.triesSlots, Seen: c.lastSeenIn(slot)}
		out = encoder.Append(out, script.Call{Slot: slot, Wall: now.Wall, Identification: id, Teaches: p.teaches})
	}
	return out, p
}

// readPrelude sets the eligibility of the answers that follow.
func (c *conn) readPrelude(p *prelude, sent time.Time, now Time) (found identity, broken error) {
	for i := 0; i < p.notes && broken == nil; i++ {
		_, broken = c.in.answers(make([]Answer, 1)) // a note that is refused is asked for again in the next session
	}
	if len(p.site.Slots) == 0 {
		return found, broken
	}
	contact, isKnown := uptime.Contact{Addr: p.site.Addr, Generation: p.site.Generation, Sent: sent, Received: now.Mono, Wall: now.Wall}, false
	for i, slot := range p.site.Slots {
		id, refused, broken := c.in.identity()
		if broken != nil {
			return found, broken
		}
		found.refused = cmp.Or(found.refused, c.classify(refused))
		if refused == nil && !isKnown {
			contact.Identity, isKnown, found.isAtHome = id, true, i < p.homes
		}
		// A slot that has only just become its lowest or its highest has a new record of its promotion, and none of the others.
		contact.PromotionAge, contact.Note = max(contact.PromotionAge, id.PromotionAge), cmp.Or(contact.Note, id.Note)
		if id.LongerTTL > contact.LongerTTL {
			contact.LongerTTL, contact.LongerTTLFor = id.LongerTTL, id.LongerTTLFor
		}
		if id.Marker.Text != "" {
			found.markers, contact.Markers = append(found.markers, sighting{slot, id.Marker}), append(contact.Markers, id.Marker)
		}
	}
	c.markers = found.markers
	if HasCode(found.refused, "MOVED") {
		c.server.Doubt()
	}
	switch {
	case !isKnown && IsMoving(found.refused):
		found.refused = errHomeless
	case isKnown:
		found.refused = whyUnfit(&contact.Identity, c.isShard)
	}
	if found.refused != nil {
		c.eligibility, c.markers = &Eligibility{Err: found.refused}, nil
		return found, nil
	}
	if p.confirm != nil {
		if err := p.confirm(contact.RunID, now.Mono.Sub(sent)); err != nil {
			return found, err
		}
	}
	eligibility, note := c.judge(contact)
	c.eligibility = &eligibility
	for i := 0; note != nil && i < p.homes; i++ {
		found.notes = append(found.notes, note.Op(c.batcher.config.Prefix, p.site.Slots[i], contact.RunID))
	}
	return found, nil
}

func (c *conn) noteIdentityLocked(p *pass, found *identity) {
	c.isHomeless = !found.isAtHome && (c.isHomeless || IsMoving(found.refused))
	c.wasAtHome = c.wasAtHome || found.isAtHome
	if found.markers != nil {
		c.seen.Store(new(found.markers))
	}
	switch {
	case HasCode(found.refused, "READONLY", "MASTERDOWN"):
		c.breakLocked(found.refused)
	case found.refused != nil:
		c.began, c.lacksScript = time.Time{}, c.lacksScript || HasCode(found.refused, "NOSCRIPT")
	case found.notes != nil:
		c.notes = found.notes
		c.leaveNoteLocked(p)
	}
}

// leaveNoteLocked sends a note on this very connection, since it is about the process at its other end.
func (c *conn) leaveNoteLocked(p *pass) {
	for _, note := range c.notes {
		c.out = c.batcher.batches.encoder.Append(c.out, script.Call{Ops: []*script.Op{note}, Slot: note.Args.Key.Slot})
	}
	if c.notes != nil {
		c.flyLocked(p, flight{prelude: prelude{notes: len(c.notes)}})
	}
	c.notes = nil
}

// connect returns a connection on which the server has identified itself. No request is sent before that: a key
// that was never sent needs no release, so a node that stays down leaves nothing to remember.
func (s *Stream) connect(ctx context.Context, judge Judge, announces func() bool) (*conn, error) {
	socket, err := s.server.Dial(ctx)
	if err != nil {
		return nil, err
	}
	c := newConn(s, socket)
	c.judge, c.announces, c.isShard = judge, announces, s.server.Site().IsShard
	c.triesSlots = !c.isShard
	isWatching := context.AfterFunc(ctx, socket.Abort)
	err = c.identify()
	if HasCode(err, "NOSCRIPT") {
		c.lacksScript = true
		err = c.identify()
	}
	c.triesSlots = false
	if errors.Is(err, errHiddenShards) { // a shard that is given as a server says the same, and can say more
		c.lacksScript = true
		err = cmp.Or(c.identify(), err)
	}
	// The slots of a shard's records may be on the move. It can still take releases.
	if IsMoving(err) {
		c.began, err = time.Time{}, nil
	}
	if !isWatching() {
		return nil, ctx.Err()
	}
	if err = cmp.Or(err, socket.SetDeadline(time.Time{})); err != nil {
		_ = socket.Close()
		return nil, err
	}
	return c, nil
}

// Look names the master that a new connection reaches, if any. A process that is promoted again has another name. It leaves
// the stream and its judge alone, and announces no MaxTTL. The stream must have had a request.
func (s *Stream) Look(ctx context.Context) (master string) {
	name := func(contact uptime.Contact) (Eligibility, *script.Note) {
		master = contact.RunID + contact.PromotedAs
		return Eligibility{}, nil
	}
	c, err := s.connect(ctx, name, func() bool { return false })
	if err == nil {
		_ = c.socket.Close()
	}
	return master
}

// identify starts the first session, and waits for its replies. Nobody else has the connection yet.
func (c *conn) identify() error {
	config := &c.batcher.config
	encoder, start := script.NewEncoder(config.Prefix, config.MaxTTL), config.Now()
	out, p := c.beginSession(&encoder, nil, start, 0)
	if err := c.socket.SetDeadline(time.Now().Add(config.Timeout)); err != nil {
		return err
	}
	if _, err := c.socket.Write(out); err != nil {
		return err
	}
	if err := c.in.await(p.calls()); err != nil {
		return err
	}
	now := config.Now()
	c.least.add(now.Mono.Sub(start.Mono), now.Mono)
	found, broken := c.readPrelude(&p, start.Mono, now)
	c.notes, c.wasAtHome = found.notes, found.isAtHome
	return cmp.Or(broken, found.refused)
}
