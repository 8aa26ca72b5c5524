package model

import (
	"fmt"
	"maps"
	"strings"

	"github.com/redlock/redlock/internal/script"
)

// A shadow is a field of the hash that no volatile policy evicts. The zero shadow is a field that is missing.
type shadow struct {
	ends, byClient int64 // by the server's clock, and by a client's; the second is 0 if no reprieve is due
	mode, value    string
}

func (sh shadow) exists() bool { return sh != shadow{} }

func parseShadow(text string) shadow {
	parts := strings.SplitN(text, " ", 4)
	if len(parts) < 4 || strings.Trim(parts[0]+parts[1], "0123456789") != "" {
		return shadow{}
	}
	return shadow{number(parts[0]), number(parts[1]), parts[2], parts[3]}
}

func (sh shadow) trust() int64 {
	trust, _, _ := script.ParseValue(sh.value)
	return trust.Milliseconds()
}

func (s *Step) storedFields() map[string]string {
	hash, _ := s.entry(script.ShadowsKey(s.Prefix, 0))
	return hash.Fields
}

// rememberShadows reads the fields that a call may touch for one of its locks.
func (s *Step) rememberShadows(l *lock) {
	fields := []string{l.key.Lock, l.key.Holders(), resumedKey(l.key)}
	for h := range l.holders {
		fields = append(fields, l.fieldOf(h))
	}
	for _, op := range s.Ops {
		if op.Args.Key.Lock == l.key.Lock {
			fields = append(fields, l.fieldOf(seatOf(op.Args)), op.Args.Value+l.key.Barred(), op.Other+l.key.Barred())
		}
	}
	stored := s.storedFields()
	for _, field := range fields {
		s.shadows[field] = parseShadow(stored[field])
	}
}

// otherFields counts those that the model does not follow. None may come or go.
func (s *Step) otherFields() int {
	stored := s.storedFields()
	n := len(stored)
	for field := range s.shadows {
		if _, isStored := stored[field]; isStored {
			n--
		}
	}
	if _, isMarked := stored[script.Reserved]; isMarked {
		n--
	}
	return n
}

func (s *Step) compareShadows() {
	stored := s.storedFields()
	for field, want := range s.shadows {
		if got := parseShadow(stored[field]); got != want {
			s.failf(OwnChanges, "the shadow %q is %+v, and not %+v", field, got, want)
		}
	}
	if others := s.otherFields(); others != s.otherFieldsAtFirst {
		s.failf(OwnChanges, "%d other shadows have become %d", s.otherFieldsAtFirst, others)
	}
	if hash, _ := s.entry(script.ShadowsKey(s.Prefix, 0)); hash.Expiry != 0 {
		s.failf(OwnChanges, "the shadows expire at %d", hash.Expiry)
	}
}

func (s *Step) wall() int64 { return s.Wall / 1000 }

// moment is the time by which shadows go.
func (s *Step) moment() int64 {
	if s.wasRefused("TIME") {
		return s.wall()
	}
	return s.now
}

// hasEvicted reports whether the server may have evicted the lock's key. For a shard's, or one that outlasts its trust, its settings are enough.
func (l *lock) hasEvicted() bool {
	server, isLong := l.server, l.shadow().ends-l.moment() > l.shadow().trust()
	canEvict := server.MaxMemory > 0 && server.Policy != "" && server.Policy != "noeviction"
	return (server.Evicted > 0 || (isLong || server.IsShard) && canEvict) && !l.wasRefused("INFO")
}

func (l *lock) fieldOf(h seat) string { return h.value + l.key.Holders() }

func (l *lock) shadow() shadow { return l.shadows[l.key.Lock] }

// take gives a writer the key for so many milliseconds.
func (l *lock) take(value string, millis int64) {
	l.record = l.expiring(value, millis)
	l.shadows[l.key.Lock] = shadow{l.moment() + millis, l.wall() + millis, "", value}
}

// lasting is the mode of the field by which a sweep finds a companion that has no expiry.
const lasting = "key"

// noHolder stands for a client's clock in the shadow of a handle.
const noHolder = 1

// keepForHandle is take, with no reprieve.
func (l *lock) keepForHandle(value string, millis int64) {
	l.take(value, millis)
	l.shadows[l.key.Lock] = shadow{l.moment() + millis, noHolder, "", value}
}

// shadowLeft is how long the lock's shadow keeps rivals out, and whether only a client's clock says so.
func (l *lock) shadowLeft() (left int64, isReprieve bool) {
	sh := l.shadow()
	if sh.byClient == noHolder && !l.exists && !l.hasEvicted() { // it has been deleted, and keeps nobody out
		return 0, false
	}
	if sh.ends > l.moment() {
		return min(sh.ends-l.moment(), script.Lasts(sh.value).Milliseconds()), false
	}
	return min(sh.byClient-l.wall(), sh.trust()), true
}

func (l *lock) cutShadow(most int64) {
	if sh := l.shadow(); sh.ends > l.moment()+most {
		l.shadows[l.key.Lock] = shadow{l.moment() + most, min(sh.byClient, l.wall()+most), sh.mode, sh.value}
	}
}

func (l *lock) spendReprieve(left int64) {
	sh := l.shadow()
	l.shadows[l.key.Lock] = shadow{l.moment() + left, 0, sh.mode, sh.value}
}

// isGone reports whether the lock has lost its key or its set of holders, and only its shadow keeps rivals out.
func (l *lock) isGone() bool {
	left, _ := l.shadowLeft()
	lacksSet := l.isShared() && len(l.holders) == 0 && l.shadow().mode != "" && !l.wasRefused("TIME")
	return left > 0 && (!l.exists || lacksSet)
}

// look is what any operation does about a missing key. A writer's comes back if the server has lost it by itself. If
// someone has deleted it, the shadow stays for one trust at most.
func (l *lock) look() {
	if l.exists || !l.shadow().exists() {
		return
	}
	switch left, isReprieve := l.shadowLeft(); {
	case left <= 0 && !l.wasRefused("HDEL"):
		l.shadows[l.key.Lock] = shadow{}
	case left <= 0, l.shadow().mode != "":
	case l.shadow().byClient == noHolder: // only a claim puts a handle back
		l.cutShadow(left)
	case isReprieve:
		l.spendReprieve(left)
		l.record = l.expiring(l.shadow().value, left)
	case l.hasEvicted():
		l.cutShadow(left)
		l.record = l.expiring(l.shadow().value, left)
	default:
		l.cutShadow(l.shadow().trust())
	}
}

// recover is look for an operation that knows the set of holders too.
func (l *lock) recover() {
	l.look()
	if !l.isGone() || l.shadow().mode == "" || l.wasRefused("TIME") {
		return
	}
	switch left, isReprieve := l.shadowLeft(); {
	case len(l.holders) > 0 && l.holdersEnd == 0 && (isReprieve || l.hasEvicted()):
		placeholder := l.stem + l.shadow().mode
		l.dropExpired(placeholder)
		l.followHolders(placeholder)
	case isReprieve:
		l.spendReprieve(left)
	default:
		l.cutShadow(l.shadow().trust())
	}
}

// shadedHolders is what a view has of a lock that is gone.
func (l *lock) shadedHolders() map[seat]int64 {
	sh, holders := l.shadow(), make(map[seat]int64)
	left, _ := l.shadowLeft()
	for h, end := range l.holders {
		if sh.mode != "" && end > l.now {
			holders[h] = min(end-l.now, left)
		}
	}
	switch {
	case len(holders) > 0:
	case sh.mode == "readers":
		holders[seat{sh.value, -1}] = left
	default:
		holders[seat{value: sh.value}] = left
	}
	return holders
}

// dropExpired removes the holders that have expired by both clocks. The others get their reprieve.
func (l *lock) dropExpired(placeholder string) {
	isExtended := false
	for h, end := range l.holders {
		sh := l.shadows[l.fieldOf(h)]
		switch left := min(sh.byClient-l.wall(), sh.trust()); {
		case end > l.now:
		case left > 0:
			l.move(h, l.now+left, 0)
			isExtended = true
		default:
			delete(l.holders, h)
			l.shadows[l.fieldOf(h)] = shadow{}
		}
	}
	if isExtended {
		l.followHolders(placeholder)
	}
}

// move changes a holder's expiry for anyone but that holder.
func (l *lock) move(h seat, expiry, latestByClient int64) {
	l.holders[h] = expiry
	if sh := l.shadows[l.fieldOf(h)]; sh.exists() {
		l.shadows[l.fieldOf(h)] = shadow{expiry, min(sh.byClient, latestByClient), sh.mode, sh.value}
	}
}

// shadeHolders gives the lock the shadow of its last holder. Without one, the set expires as an older release would have it.
func (l *lock) shadeHolders(placeholder string) {
	last, expiry := l.lastHolder()
	l.shadows[l.key.Lock], l.shadows[l.key.Holders()], l.holdersEnd = shadow{}, shadow{}, expiry
	if sh := l.shadows[l.fieldOf(last)]; len(l.holders) > 0 && sh.exists() {
		l.shadows[l.key.Lock] = shadow{expiry, sh.byClient, strings.TrimPrefix(placeholder, l.stem), sh.value}
		l.shadows[l.key.Holders()], l.holdersEnd = shadow{expiry, sh.byClient, lasting, l.key.Lock}, 0
	} else if expiry <= l.now {
		clear(l.holders)
	}
}

// A heap is the shadows before a sweep, and which of their sets of holders were there.
type heap struct {
	fields map[string]string
	sets   map[string]bool
}

func (s *Step) readHeap() heap {
	h := heap{maps.Clone(s.storedFields()), make(map[string]bool)}
	for field := range h.fields {
		if _, exists := s.entry(field); exists && strings.Contains(field, script.Reserved) {
			h.sets[field] = true
		}
	}
	return h
}

// sweep checks that only shadows which have ended by both clocks go, and no set is left without its field.
func (s *Step) sweep(reply script.Reply) {
	const sample = 32
	var swept, left int64
	stored := s.storedFields()
	for field, text := range s.heap.fields {
		sh := parseShadow(text)
		set, hasSet := s.entry(field)
		_, isLocked := s.entry(sh.value)
		isSet := sh.mode == lasting
		isKeptForSet := isSet && hasSet && set.Expiry == 0
		hasEnded := sh.exists() && sh.ends <= s.moment() && sh.byClient <= s.wall()
		now, isStored := stored[field]
		switch {
		case isStored && now != text, !isStored && (!hasEnded || isKeptForSet), s.heap.sets[field] && !hasSet && (!hasEnded || isLocked):
			s.failf(OwnChanges, "a sweep has made %q of the shadow %q at %q, and its set is there: %t", now, text, field, hasSet)
		case !isStored:
			swept++
		case hasEnded && (!isKeptForSet || !isLocked):
			left++
		}
	}
	if len(s.refusals) > 0 || s.isDamaged() {
		return
	}
	size := int64(len(s.heap.fields))
	stopsEarly := left > 0 && (size <= sample || swept+left == size && swept < script.FullSweep)
	if got := fmt.Sprint(reply.Number, reply.Err); got != fmt.Sprint(swept, nil) || stopsEarly || swept >= script.FullSweep+sample {
		s.failf(TrueReplies, "a sweep says %s, has removed %d of %d shadows and has left %d that have ended", got, swept, size, left)
	}
}
