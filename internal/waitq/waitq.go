// Package waitq keeps a client's waiters in line, by key, and wakes them. Only the head of a line
// talks to Redis, where its ticket is in a line with those of other clients. Safety never depends on a line.
package waitq

import (
	"cmp"
	"container/list"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/redlock/redlock/internal/script"
)

const (
	// PollInterval is the longest that a head goes without asking the nodes. It covers expiry, lost
	// wake-ups and other libraries' releases, and it keeps the head's place.
	PollInterval = 300 * time.Millisecond
	// pollsPerPlace is for how many of those intervals the place of a dead waiter holds up the line.
	pollsPerPlace = 4
	// longestPlace is the most that the nodes believe of a place.
	longestPlace = 30 * time.Second
)

// Config is what the lines need of their client. Notify and Busy are called with the lines' mutex held.
type Config struct {
	ClientID string // 16 digits
	Nodes    int
	Quorum   int
	Now      func() time.Time
	// Notify queues an operation on every node, and ignores the replies. It must not block.
	Notify func(script.Op)
	// Busy returns the error for a waiter that finds a lock held.
	Busy func(*script.Args) error
	// Subscribe passes on the tickets that a node wakes, until its connection fails or ctx ends.
	// It reports whether the node refused the subscription for good, as an ACL may.
	Subscribe func(ctx context.Context, node int, confirmed func(), wake func(ticket string)) (refused bool)
}

// Lines are the lines of one client.
type Lines struct {
	config      Config
	poll        time.Duration
	placeMillis string // how long a place lasts without a poll
	listeners   sync.WaitGroup

	// mu guards what follows, and every line and place.
	mu            sync.Mutex
	byKey         map[string]*line
	byTicket      map[string]*Place // the heads that have joined the line in Redis
	lastArrival   int64
	subscriptions subscriptions
}

// New returns lines with nobody in them. They start no goroutine until somebody waits.
func New(config Config) *Lines {
	ls := &Lines{config: config, byKey: make(map[string]*line), byTicket: make(map[string]*Place)}
	ls.PollEvery(PollInterval)
	return ls
}

// PollEvery changes the poll interval of lines that are not yet in use. A test lengthens it, because
// polling hides lost wake-ups.
func (ls *Lines) PollEvery(interval time.Duration) {
	ls.poll, ls.placeMillis = interval, script.Millis(min(pollsPerPlace*interval, longestPlace))
}

// Poll returns the poll interval.
func (ls *Lines) Poll() time.Duration { return ls.poll }

// Probe describes a place at the very front of a key's line, which no waiter has.
func (ls *Lines) Probe(key *script.Key) *script.Args {
	return &script.Args{Key: key, Ticket: ls.ticket(0), Millis: ls.placeMillis}
}

// ticket has digits alone, so that Lua's comparison is the same in every locale.
func (ls *Lines) ticket(arrival int64) string {
	return fmt.Sprintf("%016d%s", arrival, ls.config.ClientID)
}

// A line lasts as long as it has a head.
type line struct {
	head      *Place
	followers list.List // of *Place
	exclusive int       // places that are not readers'
	// reason is why the head has to wait, and nil until its first try has failed.
	reason    error
	hasReason chan struct{} // closed when reason is first set; nil if no follower needs that
}

func (l *line) setReasonLocked(reason error) {
	if l.reason == nil && l.hasReason != nil {
		close(l.hasReason)
	}
	l.reason = reason
}

// A Place is one waiter's spot in a line. Only that waiter calls its methods.
type Place struct {
	line    *line
	element *list.Element // nil for the head
	arrival int64
	// args describes the place to Redis. Its ticket is set when it first joins the line there, and
	// then it does not change.
	args         script.Args
	changed      chan struct{}
	joined       bool   // the nodes may have its ticket
	wokenBy      uint32 // a bit for each node that has said "your turn" since it last asked
	recheck      bool   // a wake-up may have been missed
	behindHolder bool   // set before it becomes the head
	fatal        error  // a permanent failure of an earlier head
}

// Args describes the place to Redis. Call it only as the head.
func (p *Place) Args() *script.Args { return &p.args }

// Changed says that the waiter should look again: it is now the head, it has been woken, or its
// head has failed for good.
func (p *Place) Changed() <-chan struct{} { return p.changed }

// BehindHolder reports, to a head, whether the head before it has just got the key to itself.
func (p *Place) BehindHolder() bool { return p.behindHolder }

func (p *Place) signalLocked() {
	select {
	case p.changed <- struct{}{}:
	default:
	}
}

// Enter puts a waiter at the end of a key's line. It arrives at wall, in microseconds since 1970,
// which must have at most 16 digits. Every place must be given to [Lines.Leave].
func (ls *Lines) Enter(key *script.Key, mode script.Mode, wall int64) (p *Place, isHead bool) {
	p = &Place{args: script.Args{Key: key, Mode: mode, Millis: ls.placeMillis}}
	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.lastArrival = nextArrival(ls.lastArrival, wall)
	p.arrival = ls.lastArrival
	if p.line = ls.byKey[key.Name]; p.line == nil {
		p.line = &line{head: p}
		ls.byKey[key.Name] = p.line
	} else {
		p.element, p.changed = p.line.followers.PushBack(p), make(chan struct{}, 1)
	}
	if mode != script.Readers {
		p.line.exclusive++
	}
	return p, p.element == nil
}

// nextArrival keeps a client's tickets distinct and in order. It follows a clock that is set back by
// more than a second, or the client would queue behind everyone until the clock had caught up.
func nextArrival(last, wall int64) int64 {
	wall = max(wall, 0)
	if wall <= last && last-wall < time.Second.Microseconds() {
		return last + 1
	}
	return wall
}

// Leave takes a waiter out of its line, and says whether it got the lock. A head hands over to the
// next waiter here.
func (ls *Lines) Leave(p *Place, won bool) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	l := p.line
	if p.args.Mode != script.Readers {
		l.exclusive--
	}
	if l.head != p {
		l.followers.Remove(p.element)
		return
	}
	if first := l.followers.Front(); first == nil {
		delete(ls.byKey, p.args.Key.Name)
	} else {
		next := l.followers.Remove(first).(*Place)
		l.head, next.element = next, nil
		if won {
			l.setReasonLocked(ls.config.Busy(&p.args))
		}
		// Queued now, the next ticket is on the nodes before this one's leaving, or its release,
		// can wake someone who came later.
		if won || p.joined {
			ls.registerLocked(next)
			ls.config.Notify(script.Op{Verb: script.Join, Args: &next.args})
		}
		next.behindHolder = won && p.args.Mode == script.Exclusive
		next.signalLocked()
	}
	ls.leaveNodesLocked(p)
	if p.args.Ticket != "" {
		delete(ls.byTicket, p.args.Ticket)
		ls.listenIfNeededLocked()
	}
}

// A Position is what a follower knows of its line.
type Position struct {
	IsHead bool
	// Reason is why it has to wait. It is nil until the head's first try has failed, and then
	// HasReason is closed.
	Reason    error
	HasReason <-chan struct{}
}

// Position returns how things are for a waiter that entered behind others.
func (ls *Lines) Position(p *Place) Position {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	l := p.line
	position := Position{IsHead: l.head == p, Reason: cmp.Or(p.fatal, l.reason)}
	if position.Reason == nil {
		if l.hasReason == nil {
			l.hasReason = make(chan struct{})
		}
		position.HasReason = l.hasReason
	}
	return position
}

// KeepWaiting tells the followers why their head has to wait, and reports whether the nodes may have
// its ticket. A head without a quorum gives up its place on the nodes, and keeps its ticket: on a
// minority, the place would only hold others up.
func (ls *Lines) KeepWaiting(head *Place, reason error, hasQuorum bool) (joined bool) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	head.line.setReasonLocked(reason)
	if !hasQuorum {
		ls.leaveNodesLocked(head)
	}
	return head.joined
}

// GiveUp tells the followers why their head is giving up. Otherwise each would find out by a try
// of its own, one after another, however long ago its limit had passed.
func (ls *Lines) GiveUp(p *Place, reason error, permanent bool) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if p.line.head != p || p.fatal != nil {
		return
	}
	if !permanent {
		p.line.setReasonLocked(reason)
		return
	}
	// This ends waits outright, so only the present followers of the same mode get it. The set-up may
	// be mended before a later waiter comes, and an ACL may allow the commands of another mode.
	for e := p.line.followers.Front(); e != nil; e = e.Next() {
		if follower := e.Value.(*Place); follower.args.Mode == p.args.Mode {
			follower.fatal = reason
			follower.signalLocked()
		}
	}
}

// Register gives a head its ticket, and has it woken from now on. The caller then sends the Join.
func (ls *Lines) Register(head *Place) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.registerLocked(head)
}

func (ls *Lines) registerLocked(p *Place) {
	p.joined = true
	if p.args.Ticket != "" {
		return
	}
	p.args.Ticket = ls.ticket(p.arrival)
	if p.changed == nil {
		p.changed = make(chan struct{}, 1)
	}
	ls.byTicket[p.args.Ticket] = p
	ls.listenIfNeededLocked()
}

func (ls *Lines) leaveNodesLocked(p *Place) {
	if p.joined {
		p.joined = false
		ls.config.Notify(script.Op{Verb: script.Leave, Args: &p.args})
	}
}

// FirstContended returns the position of the first key that others here must get before a newcomer
// may, with the reason that they are waiting, or else the number of keys.
func (ls *Lines) FirstContended(keys []script.Key, mode script.Mode) (int, error) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for i := range keys {
		if l := ls.byKey[keys[i].Name]; l != nil && l.reason != nil && (mode != script.Readers || l.exclusive > 0) {
			return i, l.reason
		}
	}
	return len(keys), nil
}

// Waiting returns how many of the client's goroutines are in line for a key. The nodes see only the first.
func (ls *Lines) Waiting(key string) int {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if l := ls.byKey[key]; l != nil {
		return 1 + l.followers.Len()
	}
	return 0
}

// Entries returns how many lines and tickets are remembered, which is none once nobody waits.
func (ls *Lines) Entries() int {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	return len(ls.byKey) + len(ls.byTicket)
}
