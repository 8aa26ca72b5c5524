package model

import (
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"

	"github.com/redlock/redlock/internal/script"
)

// An outcome is a reply in words.
type outcome string

const (
	no        outcome = "no"
	yes       outcome = "yes"
	barred    outcome = "barred"
	stillHeld outcome = "still held"
	contested outcome = "contested"
	failed    outcome = "an error"
)

func drew(fence int64) outcome { return outcome(fmt.Sprint("the fence ", fence)) }

func outcomeOf(op *script.Op, r script.Reply) outcome {
	switch {
	case r.Err != nil:
		return failed
	case r.IsBarred():
		return barred
	case r.IsStillHeld():
		return stillHeld
	case r.IsContested():
		return contested
	case r.Number == 0:
		return no
	case r.Number == 1 && (!op.Verb.Acquires() || op.Args.Mode != script.Exclusive):
		return yes
	}
	return drew(r.Number)
}

func (l *lock) apply(op *script.Op, reply script.Reply) {
	var want outcome
	switch a := op.Args; {
	case op.Verb == script.Join, op.Verb == script.Peek:
		want = l.ask(op, reply)
	case op.Verb == script.Leave:
		want = l.leave(a)
	case op.Verb == script.Inspect:
		want = l.inspect(reply)
	case op.Verb == script.Clean:
		want = l.clean()
	case a.Mode == script.Exclusive:
		want = l.applyExclusive(op, reply)
	default:
		want = l.applyShared(op, reply)
	}
	if got := outcomeOf(op, reply); got != want {
		l.failf(TrueReplies, "%c gives %s (%v), and not %s", op.Verb, got, reply.Err, want)
	}
}

func (l *lock) applyExclusive(op *script.Op, reply script.Reply) outcome {
	a, millis := op.Args, number(op.Args.Millis)
	isBarred := l.isBarred(a.Value)
	// A release that finds its value reads no bar's shadow. Nobody has had the key meanwhile, so its yes is true too.
	if op.Verb == script.Release && (l.has(a.Value) || !l.isFresh) && len(l.barred) == 0 {
		isBarred = isBarred && reply.IsBarred()
	}
	stopsAtBar := isBarred && (op.Verb == script.Renew || op.Verb == script.Repair) || op.Verb == script.Swap && l.isBarred(op.Other)
	if !stopsAtBar {
		l.look()
	}
	isOwn, hasShadow := l.has(a.Value), l.shadow().value == a.Value
	switch op.Verb {
	case script.Acquire:
		return l.acquire(op, reply)
	case script.Claim:
		return l.claim(op, reply)
	case script.Restore:
		return l.restore(op)
	case script.Swap:
		return l.swap(op)
	case script.WriteBack:
		if !isOwn {
			return no
		}
		return l.raise(op.Number)
	case script.Repair:
		if isBarred || l.exists || l.isGone() && !hasShadow {
			return no
		}
		raised := l.raise(op.Number)
		if raised == yes {
			l.take(a.Value, millis)
		}
		return raised
	case script.Force:
		l.bar(a.Value, op.Number)
		if isOwn || hasShadow {
			l.shorten(a.Value, millis)
			return stillHeld
		}
		if !l.exists {
			l.oweWakeUps("")
		}
		return yes
	case script.Spend:
		l.resumed = l.expiring(a.Value, millis)
		l.free(a.Value, "")
		l.look()
		l.shorten(op.Other, op.Number)
		return yes
	}

	if op.Verb == script.Release && isOwn { // the shadow of a key that is there can be no other's, unless someone has tampered with it
		l.shadows[l.key.Lock] = shadow{}
	}
	switch {
	case op.Verb == script.Release, op.Verb == script.Lapse && isBarred:
		l.free(a.Value, a.Ticket)
	case op.Verb == script.Lapse:
		l.shorten(a.Value, op.Number)
	case op.Verb == script.Renew && isOwn && !isBarred:
		l.take(a.Value, max(l.expiry-l.now, millis))
	}
	return confirmation(isBarred, isOwn)
}

func confirmation(isBarred, isOwn bool) outcome {
	switch {
	case isBarred:
		return barred
	case isOwn:
		return yes
	}
	return no
}

// free deletes the lock key and its shadow, where they have this value.
func (l *lock) free(value, sender string) {
	hasKey, hasShadow := l.has(value), l.shadow().value == value
	if hasKey {
		l.record = record{}
	}
	if hasShadow {
		l.shadows[l.key.Lock] = shadow{}
	}
	if hasKey || hasShadow && !l.exists {
		l.oweWakeUps(sender)
	}
}

const (
	lastFence = 1<<53 - 1
	day       = int64(24 * time.Hour / time.Microsecond)
)

var year2026 = time.Date(2026, time.January, 1, 0, 0, 0, 0, time.UTC).UnixMilli()

func (l *lock) counter() int64 { return number(l.records[l.key.Fence()].text) }

func (l *lock) setCounter(n int64) {
	*l.records[l.key.Fence()] = record{exists: true, text: strconv.FormatInt(n, 10)}
}

// raise never lowers the counter.
func (l *lock) raise(fence int64) outcome {
	if l.counter() >= lastFence {
		return failed
	}
	l.setCounter(max(l.counter(), fence))
	return yes
}

func (l *lock) isFarAhead(proposal int64) bool {
	return proposal > l.counter()+day && l.now >= year2026 && proposal > l.now*1000+day
}

func (l *lock) draw(proposal int64) outcome {
	if l.counter() >= lastFence || l.isFarAhead(proposal) {
		return failed
	}
	l.setCounter(max(l.counter()+1, proposal))
	return drew(l.counter())
}

func (l *lock) acquire(op *script.Op, reply script.Reply) outcome {
	a := op.Args
	if !l.admits(a, outcomeOf(op, reply) != no) {
		l.checkRefusal(reply, l.holdersAtFirst(), false)
		return no
	}
	// With a counter that is used up, the key is left to the roll-back.
	if !l.isFarAhead(op.Number) {
		l.take(a.Value, number(a.Millis))
	}
	return l.draw(op.Number)
}

func (l *lock) swap(op *script.Op) outcome {
	result := confirmation(l.isBarred(op.Other), l.has(op.Other))
	if result == yes {
		l.keepForHandle(op.Args.Value, number(op.Args.Millis))
		millis := number(op.Args.Millis)
		l.resumed, l.shadows[resumedKey(l.key)] = unspent, shadow{l.moment() + millis, l.wall() + millis, lasting, l.key.Lock}
	}
	return result
}

// isTryFor reports whether the lock key has the value of a try for the same handle as this one.
func (l *lock) isTryFor(try string) bool {
	mark := func(value string) string {
		token, _, _ := strings.Cut(strings.TrimPrefix(value, "redlock:"), ":")
		_, mark, _ := strings.Cut(token, ".h")
		return mark
	}
	return mark(l.text) == mark(try)
}

// isVoid reports whether a try may no longer have the key by its handle.
func (l *lock) isVoid(try *script.Op) bool {
	return l.isBarred(try.Args.Value) || l.isBarred(try.Other) || l.resumed.text == try.Other
}

// unspent is the record of a handle that no release of the library has resumed.
var unspent = record{exists: true, text: "unspent"}

func (l *lock) claim(op *script.Op, reply script.Reply) outcome {
	if left, _ := l.shadowLeft(); !l.exists && left > 0 && l.shadow().value == op.Other && l.shadow().byClient == noHolder && l.resumed.text == unspent.text {
		l.record = l.expiring(op.Other, left)
	}
	switch {
	case l.expiry <= l.now, l.isVoid(op):
		return no
	case l.isTryFor(op.Args.Value):
		return contested
	case !l.has(op.Other):
		return no
	}
	result := l.draw(op.Number)
	if result == failed {
		return failed
	}
	l.take(op.Args.Value, l.expiry-l.now)
	if left := reply.TimeLeft().Milliseconds(); left != l.expiry-l.now {
		l.failf(TrueReplies, "a claim is told of %d ms, and not of %d", left, l.expiry-l.now)
	}
	return result
}

func (l *lock) restore(op *script.Op) outcome {
	try := op.Args.Value
	switch {
	case l.has(try) && (l.isVoid(op) || l.shadow().value == try && l.shadow().byClient == 0):
		l.free(try, "")
		return yes
	case l.has(try) && l.expiry == 0: // someone has tampered with it
		l.isUnknown = true
		return yes
	case l.has(try):
		l.keepForHandle(op.Other, l.expiry-l.now)
		return yes
	case l.has(op.Other), l.isTryFor(try), !l.exists && l.isGone():
		l.bar(try, script.Lasts(op.Other).Milliseconds())
	}
	return no
}

func (l *lock) clean() outcome {
	switch {
	case !l.isShared(), len(l.liveHolders()) > 0:
	case len(l.holders) == 0:
		l.record = record{}
	case !l.isFresh: // the last holder has expired in this very millisecond, and may have been dropped
		l.isUnknown = true
	}
	return yes
}

func (l *lock) inspect(reply script.Reply) outcome {
	l.recover()
	view, got, want := reply.View(l.key), make(map[seat]int64), l.liveHolders()
	for _, h := range view.Holders {
		got[seatOf(&h.Args)] = h.Left.Milliseconds()
		if h.NotAString != l.isOtherType || l.isShared() && !l.isSharedAs(h.Mode) {
			l.failf(TrueReplies, "the view has %+v", h)
		}
	}
	switch {
	case l.isGone():
		want = l.shadedHolders()
	case !l.exists, l.isShared():
	case l.expiry == 0:
		want[seat{value: l.text}] = -1
	default:
		want[seat{value: l.text}] = l.expiry - l.now
	}
	if !maps.Equal(got, want) {
		l.failf(TrueReplies, "the view has %v, and not %v", got, want)
	}
	least, most := l.clientsIn(l.surePlaces()), l.clientsIn(l.livePlaces())
	if l.wasRefused("TIME") {
		least, most = 0, 0
	}
	if view.Waiters < least || view.Waiters > most {
		l.failf(TrueReplies, "the view has %d waiters, in %v", view.Waiters, l.places)
	}
	return yes
}
