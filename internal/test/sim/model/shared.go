package model

import (
	"maps"
	"slices"
	"time"

	"github.com/redlock/redlock/internal/script"
)

// open reports whether the lock is free or held in this mode, and then leaves it only holders that are alive.
func (l *lock) open(mode script.Mode) bool {
	l.correct()
	if l.exists && !l.isSharedAs(mode) || l.isGone() {
		return false
	}
	// Holders whose placeholder has gone may have overlapped a writer.
	if !l.exists {
		clear(l.holders)
		l.followed = 0
	}
	return true
}

func (l *lock) seatUntil(a *script.Args, expiry int64) {
	l.holders[seatOf(a)], l.seen = expiry, append(l.seen, seatOf(a))
	l.shadows[l.fieldOf(seatOf(a))] = shadow{expiry, l.wall() + expiry - l.now, modeName(a.Mode), a.Value}
	if expiry > l.followed {
		l.followHolders(l.stem + modeName(a.Mode))
	}
}

// unseat is a release. A holder whose placeholder has gone leaves too, so that the shadow goes with the last.
func (l *lock) unseat(a *script.Args, isOpen bool) {
	expiry, isSeated := l.holders[seatOf(a)]
	l.shadows[l.fieldOf(seatOf(a))] = shadow{}
	switch {
	case isSeated && isOpen:
		delete(l.holders, seatOf(a))
		if expiry >= l.followed {
			l.followHolders(l.text)
		}
		l.oweTurn(a, seatOf(a).permit)
	case isSeated && l.shadow().mode == modeName(a.Mode):
		delete(l.holders, seatOf(a))
		l.shadeHolders(l.stem + modeName(a.Mode))
		if len(l.livePlaces()) > 0 {
			l.correct()
			l.oweWakeUps(a.Ticket)
		}
	}
}

// holderOf returns whoever has a permit.
func (l *lock) holderOf(permit int) (_ seat, taken bool) {
	for h := range l.liveHolders() {
		if h.permit == permit && permit >= 0 {
			return h, true
		}
	}
	return seat{}, false
}

func (l *lock) applyShared(op *script.Op, reply script.Reply) outcome {
	a, end := op.Args, l.now+number(op.Args.Millis)
	isBarred := l.isBarred(a.Value)
	switch {
	case op.Verb == script.Acquire:
		return l.share(a, reply)
	case op.Verb == script.Renew && isBarred:
		return barred
	case op.Verb == script.Repair && isBarred:
		return no
	}
	if op.Verb == script.Repair {
		l.correct()
		if _, isSeated := l.holders[seatOf(a)]; isSeated && l.isGone() && l.shadow().mode == modeName(a.Mode) {
			l.followHolders(l.stem + modeName(a.Mode))
		}
	}
	isOpen := l.open(a.Mode)
	expiry, isOwn := l.holders[seatOf(a)]
	isOwn = isOwn && isOpen

	switch op.Verb {
	case script.Renew:
		if isOwn {
			l.seatUntil(a, max(expiry, end))
		}
	case script.Repair:
		if _, taken := l.holderOf(seatOf(a).permit); taken || !isOpen {
			return no
		}
		l.seatUntil(a, max(expiry, end))
		return yes
	case script.Release:
		l.unseat(a, isOpen)
	case script.Force:
		l.bar(a.Value, op.Number)
		if !isOwn {
			l.recover()
		}
		if l.isGone() {
			l.shorten(a.Value, end-l.now)
			if l.shadow().mode == modeName(a.Mode) {
				return stillHeld
			}
		}
		if !isOwn {
			l.oweWakeUps("")
			return yes
		}
		if expiry > end {
			l.move(seatOf(a), end, l.wall()+end-l.now)
			l.followHolders(l.text)
		}
		return stillHeld
	}
	return confirmation(isBarred, isOwn)
}

func (l *lock) share(a *script.Args, reply script.Reply) outcome {
	if !l.open(a.Mode) {
		l.checkRefusal(reply, l.holdersAtFirst(), false)
		return no
	}
	free, _ := reply.FreePermits()
	rival, taken := l.holderOf(seatOf(a).permit)
	if !taken && l.admits(a, reply.Number > 0) {
		l.seatUntil(a, max(l.holders[seatOf(a)], l.now+number(a.Millis)))
		if a.Mode != script.Readers && l.dropPlace(a.Ticket) {
			l.oweAfterwards(a.Ticket)
		}
		return yes
	}
	var rivals []seat
	if taken && l.atFirst[rival] == l.holders[rival] {
		rivals = []seat{rival}
	}
	l.checkRefusal(reply, rivals, taken)
	if taken {
		l.noteWhoMayWake()
		must, may := l.turnOf(a.Ticket, a.Mode)
		l.offers = append(l.offers, offer{reply, a.Mode, must})
		if len(free) > 0 && !may {
			l.failf(FairTurns, "the permits %v are offered out of turn", free)
		}
	}
	return no
}

// holdersAtFirst returns the holders that have been there since before the call.
func (l *lock) holdersAtFirst() []seat {
	return slices.DeleteFunc(slices.Collect(maps.Keys(l.liveHolders())), func(h seat) bool { return l.atFirst[h] == 0 })
}

// checkRefusal checks that a refusal tells of a trust above the client's MaxTTL: the writer's, or at least that of each of rivals.
func (l *lock) checkRefusal(reply script.Reply, rivals []seat, mayOffer bool) {
	longest := func(holders []seat) (longest time.Duration) {
		for _, h := range holders {
			trust, _, _ := script.ParseValue(h.value)
			if l.MaxTTL > 0 && trust > l.MaxTTL {
				longest = max(longest, trust)
			}
		}
		return longest
	}
	least, most := longest(rivals), longest(l.seen)
	if !l.isShared() {
		least = longest([]seat{{value: l.text}})
		most = least
	}
	free, _ := reply.FreePermits()
	if told := reply.LongerTTL(); told < least || told > most || told > 0 && told <= l.MaxTTL || len(free) > 0 && !mayOffer {
		l.failf(TrueReplies, "a refusal tells of a TTL of %v, and not of %v to %v, and offers %v", told, least, most, free)
	}
}

// An offer is the refusal of a permit that is taken.
type offer struct {
	script.Reply
	mode   script.Mode
	isOwed bool // it was the caller's turn
}

// compareOffers checks that the permits offered are free when the call ends, and that they go round.
func (l *lock) compareOffers() {
	const mostForEach = 4
	var offered []int
	for _, o := range l.offers {
		if o.mode != l.offers[0].mode || !l.isSharedAs(o.mode) {
			return
		}
	}
	for _, o := range l.offers {
		permits, all := o.FreePermits()
		room := l.room(o.mode)
		for _, permit := range permits {
			_, taken := l.holderOf(permit)
			if taken || permit < 0 || permit >= o.mode.Permits() || slices.Contains(offered, permit) {
				l.failf(TrueReplies, "permit %d is offered, beside %v and the holders %v", permit, offered, l.liveHolders())
			}
			offered = append(offered, permit)
		}
		isShort := o.isOwed && len(permits) < min(room/len(l.offers), mostForEach)
		if isShort || len(permits) > mostForEach || all != (len(permits) == 0 || len(permits) == room) {
			l.failf(TrueReplies, "%v are offered, as all: %t, of %d free permits", permits, all, room)
		}
	}
}
