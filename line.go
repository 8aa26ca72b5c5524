package redlock

import (
	"container/list"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/redlock/redlock/internal/script"
)

const (
	// pollInterval is the longest that a head goes without asking the nodes. It covers expiry, lost
	// wake-ups and other libraries' releases, and it keeps the head's place.
	pollInterval = 300 * time.Millisecond
	// pollsPerPlace is for how many of those intervals the place of a dead waiter holds up the line.
	pollsPerPlace = 4
)

// lines are the queues of this client's waiters, by key. Only the head of each talks to Redis, where
// its ticket stands in a line with those of other clients. Safety never depends on a line.
type lines struct {
	client      *Client
	clientID    string // 16 digits
	poll        time.Duration
	placeMillis string // how long a place lasts without a poll

	// mu guards all lines and places. It may be held while sending.
	mu          sync.Mutex
	byKey       map[string]*line
	byTicket    map[string]*place // the heads that have stood in Redis
	lastArrival int64
	listener    listener
}

func (ls *lines) init(c *Client) {
	ls.client, ls.clientID = c, fmt.Sprintf("%016d", rand.Int64N(1e16))
	ls.byKey, ls.byTicket = make(map[string]*line), make(map[string]*place)
	ls.PollEvery(pollInterval)
}

func (ls *lines) PollEvery(interval time.Duration) {
	ls.poll, ls.placeMillis = interval, script.Millis(pollsPerPlace*interval)
}

// A line lasts as long as it has a head.
type line struct {
	head      *place
	followers list.List // of *place
	exclusive int       // places that are not readers'
	// reason is why the head has to wait, and nil until its first try has failed.
	reason   error
	informed chan struct{} // closed when reason is first set; nil if no follower needs that
}

// A place is one waiter's spot in a line.
type place struct {
	line    *line
	element *list.Element // nil for the head
	arrival int64
	// hold describes the place to Redis. Its ticket is set when it first stands there, and then it
	// does not change.
	hold     script.Hold
	signal   chan struct{} // says that it is now the head, or that woken or nudged has changed
	standing bool          // the nodes may have its ticket
	woken    nodeSet       // the nodes that have said "your turn" since it last asked
	nudged   bool          // a wake-up may have been missed
	// behindHolder is set before it becomes the head, if the last one has just got the key to itself.
	behindHolder bool
	verdict      error // a failure of an earlier head that no retry can mend
}

// enter puts a waiter at the end of a key's line.
func (ls *lines) enter(key *script.Key, mode script.Mode) (p *place, isHead bool) {
	p = &place{hold: script.Hold{Key: key, Mode: mode, Millis: ls.placeMillis}}
	now := ls.client.now()
	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.lastArrival = nextArrival(ls.lastArrival, now)
	p.arrival = ls.lastArrival
	if p.line = ls.byKey[key.Name]; p.line == nil {
		p.line = &line{head: p}
		ls.byKey[key.Name] = p.line
	} else {
		p.element, p.signal = p.line.followers.PushBack(p), make(chan struct{}, 1)
	}
	if mode != script.Readers {
		p.line.exclusive++
	}
	return p, p.element == nil
}

// nextArrival keeps a client's tickets distinct and in order. It follows a clock that is set back by
// more than a second, or the client would queue behind everyone until the clock had caught up.
func nextArrival(last int64, now instant) int64 {
	wall := min(max(now.wall, 0), maxProposal)
	if wall <= last && last-wall < time.Second.Microseconds() {
		return last + 1
	}
	return wall
}

// leave takes a waiter out of its line. A head hands over to the next waiter here.
func (ls *lines) leave(p *place, won bool) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	l := p.line
	if p.hold.Mode != script.Readers {
		l.exclusive--
	}
	if l.head != p {
		l.followers.Remove(p.element)
		return
	}
	if first := l.followers.Front(); first == nil {
		delete(ls.byKey, p.hold.Key.Name)
	} else {
		next := l.followers.Remove(first).(*place)
		l.head, next.element = next, nil
		if won {
			l.inform(busy(&p.hold))
		}
		// Queued now, the next ticket is on the nodes before this one's leaving, or its release,
		// can wake someone who came later.
		if won || p.standing {
			ls.register(next)
			ls.client.notify(ls.client.everyNode(), script.Op{Verb: script.Stand, Hold: &next.hold}, nil)
		}
		next.behindHolder = won && p.hold.Mode == script.Exclusive
		signal(next.signal)
	}
	ls.stepOut(p)
	if p.hold.Ticket != "" {
		delete(ls.byTicket, p.hold.Ticket)
		ls.listenIfNeeded()
	}
}

// passOn tells the followers why their head is giving up. Otherwise each would find out by a try
// of its own, one after another, however long ago its limit had passed.
func (ls *lines) passOn(p *place, reason error) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if p.line.head != p || p.verdict != nil {
		return
	}
	if !beyondRetry(reason) {
		p.line.inform(reason)
		return
	}
	// This ends waits outright, so it is kept from those who come later, or need other commands.
	for e := p.line.followers.Front(); e != nil; e = e.Next() {
		if follower := e.Value.(*place); follower.hold.Mode == p.hold.Mode {
			follower.verdict = reason
			signal(follower.signal)
		}
	}
}

// register readies a head to stand in Redis and to be woken. The caller holds mu.
func (ls *lines) register(p *place) {
	p.standing = true
	if p.hold.Ticket != "" {
		return
	}
	// Digits alone, so that Lua's comparison is the same in every locale.
	p.hold.Ticket = fmt.Sprintf("%016d%s", p.arrival, ls.clientID)
	if p.signal == nil {
		p.signal = make(chan struct{}, 1)
	}
	ls.byTicket[p.hold.Ticket] = p
	ls.listenIfNeeded()
}

// stepOut gives up a head's place on the nodes. It keeps its ticket. The caller holds mu.
func (ls *lines) stepOut(p *place) {
	if p.standing {
		p.standing = false
		ls.client.notify(ls.client.everyNode(), script.Op{Verb: script.Leave, Hold: &p.hold}, nil)
	}
}

func (l *line) inform(reason error) {
	if l.reason == nil && l.informed != nil {
		close(l.informed)
	}
	l.reason = reason
}

// firstContended returns the position of the first key that others here must get before a newcomer
// may, with the reason that they are waiting, or else the number of keys.
func (ls *lines) firstContended(keys []script.Key, mode script.Mode) (int, error) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for i := range keys {
		if l := ls.byKey[keys[i].Name]; l != nil && l.reason != nil && (mode != script.Readers || l.exclusive > 0) {
			return i, l.reason
		}
	}
	return len(keys), nil
}

func (ls *lines) Waiting(key string) int {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if l := ls.byKey[key]; l != nil {
		return 1 + l.followers.Len()
	}
	return 0
}

func (ls *lines) Entries() int {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	return len(ls.byKey) + len(ls.byTicket)
}
