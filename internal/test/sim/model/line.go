package model

import (
	"slices"
	"strings"

	"github.com/redlock/redlock/internal/script"
)

const (
	usualPlace   = 1200 // milliseconds
	longestPlace = 30_000
)

// unknownMode is one that no lock has room for.
const unknownMode script.Mode = -2

// A place is a waiter in a node's line.
type place struct {
	ticket string
	lapses int64
	mode   script.Mode
}

type line struct {
	places     []place // by ticket, lapsed ones too
	lineEnd    int64   // the least expiry of their set
	joined     []string
	senders    []string // the tickets of the call's own operations, which need no wake-up
	isHalfDone bool     // a change to it has failed
	wakeUps
}

func (s *Step) readLine(key *script.Key) (l line) {
	stored, _ := s.entry(key.Line())
	l.lineEnd = stored.Expiry
	for _, m := range stored.Members {
		name := m.Name + strings.Repeat(" ", max(45-len(m.Name), 0))
		p := place{ticket: name[:32], lapses: number(name[32:45]), mode: script.Mode(number(strings.TrimPrefix(name[45:], "permits:")))}
		switch {
		case name[0] == ' ':
			p.lapses = 0
		case name[45:] == modeName(script.Readers):
			p.mode = script.Readers
		case name[45:] != modeName(p.mode): // of a later release, perhaps
			p.mode = unknownMode
		}
		l.places = append(l.places, p)
	}
	return l
}

func (l *lock) isLive(p place) bool { return p.lapses > l.now && p.lapses <= l.now+longestPlace }

func (l *lock) isLong(p place) bool { return p.lapses > l.now+usualPlace }

func (l *lock) livePlaces() []place {
	return slices.DeleteFunc(slices.Clone(l.places), func(p place) bool { return !l.isLive(p) })
}

// mayBeDropped reports whether a place is of a reader that the call lets in. It needs its place no longer.
func (l *lock) mayBeDropped(p place) bool {
	_, isWoken := l.woken[p.ticket]
	return p.mode == script.Readers && (isWoken || slices.Contains(l.senders, p.ticket))
}

// surePlaces are the live places that cannot have been dropped so far.
func (l *lock) surePlaces() []place {
	return slices.DeleteFunc(l.livePlaces(), func(p place) bool { return !l.isFresh && l.mayBeDropped(p) })
}

func (l *lock) clientsIn(places []place) int {
	clients := make(map[string]bool)
	for _, p := range places {
		clients[p.ticket[16:]] = true
	}
	return len(clients)
}

// dropPlace reports whether the ticket had a live one.
func (l *lock) dropPlace(ticket string) bool {
	wasLive := slices.ContainsFunc(l.surePlaces(), func(p place) bool { return p.ticket == ticket })
	l.places = slices.DeleteFunc(l.places, func(p place) bool { return p.ticket == ticket })
	return wasLive
}

func before(places []place, ticket string) []place {
	i := slices.IndexFunc(places, func(p place) bool { return ticket != "" && p.ticket >= ticket })
	if i < 0 {
		return places
	}
	return places[:i]
}

// turnOf says whether a caller must be let in, and whether it may be. They differ only by places that the script need not have dropped yet.
func (l *lock) turnOf(ticket string, mode script.Mode) (must, may bool) {
	room := l.room(mode)
	isOther := func(p place) bool { return p.mode != mode }
	live, sure := before(l.livePlaces(), ticket), before(l.surePlaces(), ticket)
	switch {
	case room < 1:
		return false, false
	case mode == script.Readers:
		must = !slices.ContainsFunc(live, isOther)
		return must, must
	case len(live) == 0:
		return true, true
	}
	stored := before(l.places, ticket)
	stored = stored[slices.Index(stored, live[0]):]
	isFirstOther := len(sure) > 0 && sure[0] == live[0] && isOther(sure[0])
	return len(stored) < room && !slices.ContainsFunc(live, isOther), len(sure) < room && !isFirstOther
}

// admits returns whether a caller is let in, taking the script's word where it is free to choose.
func (l *lock) admits(a *script.Args, wasAdmitted bool) bool {
	l.senders = append(l.senders, a.Ticket)
	l.correct()
	l.noteWhoMayWake()
	must, may := l.turnOf(a.Ticket, a.Mode)
	switch {
	case l.room(a.Mode) < 1:
		return false
	case l.wasRefused("TIME"): // so there is no line
		return true
	case l.isHalfDone:
		return wasAdmitted
	case l.wasRefused("ZREMRANGEBYLEX") && len(l.woken) > 0: // a waiter that is woken may keep its long place beside the short one
		must = false
	}
	if wasAdmitted && !may || !wasAdmitted && must {
		l.failf(FairTurns, "%q is let in: %t, with room for %d and the line %v", a.Ticket, wasAdmitted, l.room(a.Mode), l.places)
	}
	if !wasAdmitted {
		l.oweReminder(a.Ticket)
	}
	return wasAdmitted
}

// ask is a Join or a Peek.
func (l *lock) ask(op *script.Op, reply script.Reply) outcome {
	a := op.Args
	if op.Verb == script.Join {
		l.dropPlace(a.Ticket)
		p := place{a.Ticket, l.now + number(a.Millis), a.Mode}
		l.places = slices.Insert(l.places, len(before(l.places, a.Ticket)), p)
		l.joined = append(l.joined, a.Ticket)
	}
	return confirmation(false, l.admits(a, reply.Number > 0))
}

func (l *lock) leave(a *script.Args) outcome {
	l.senders = append(l.senders, a.Ticket)
	wasStored := slices.ContainsFunc(l.places, func(p place) bool { return p.ticket == a.Ticket })
	wasLive := l.dropPlace(a.Ticket)
	// The script looks at the lock only if someone is left to wake.
	if wasStored && len(l.livePlaces()) > 0 && !l.wasRefused("TIME") {
		l.correct()
	}
	if wasLive {
		l.oweTurn(a, -1)
	}
	return yes
}

// compareLine checks that a live place changes only by its own waiter's word, or by its wake-up.
func (l *lock) compareLine() {
	got, want := l.after.livePlaces(), l.livePlaces()
	if len(got) > 0 && l.after.lineEnd == 0 {
		l.failf(OwnChanges, "the line never expires")
	}
	for i, p := range want {
		_, isWoken := l.woken[p.ticket]
		hasJoined := slices.Contains(l.joined, p.ticket)
		if len(got) == 0 || got[0].ticket != p.ticket {
			// The first reader keeps later writers out. Alone, it can have been behind another only before that left.
			isFirstAlone := i == 0 && len(l.Ops) == 1
			if !l.mayBeDropped(p) || isFirstAlone {
				l.failf(OwnChanges, "the place %v has gone", p)
			}
			continue
		}
		// A waiter that is woken may be dead, so it gets only the usual time to answer.
		shortened := place{p.ticket, min(p.lapses, l.now+usualPlace), p.mode}
		isRight := got[0] == p && (!isWoken || hasJoined) || isWoken && got[0] == shortened
		if !isRight || hasJoined && l.after.lineEnd < got[0].lapses {
			l.failf(OwnChanges, "the place %v is now %v, in a line that ends at %d", p, got[0], l.after.lineEnd)
		}
		got = got[1:]
	}
	if len(got) > 0 {
		l.failf(OwnChanges, "nobody has asked for the places %v", got)
	}
	for i := 1; i < len(l.after.places); i++ {
		if l.after.places[i].ticket == l.after.places[i-1].ticket {
			l.failf(OwnChanges, "a waiter has two places in %v", l.after.places)
		}
	}
}
