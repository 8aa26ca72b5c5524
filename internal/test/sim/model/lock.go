package model

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/test/sim/simredis"
)

// A lock is all that a node has of one key. The model changes it operation by operation, and then compares.
type lock struct {
	*Step
	key *script.Key

	record                     // the lock key
	isOtherType bool           // than a string
	holders     map[seat]int64 // the readers or permit holders, with their expiries
	marks       map[int]int64  // of the permits that are taken; only read, since they follow from the holders
	holdersEnd  int64          // the expiry of their set; 0 for none
	followed    int64          // the expiry that this call has given the placeholder
	barred      []string       // sorted
	barsEnd     int64
	resumed     record
	line

	after       *lock // as the script has left it
	isCorrected bool  // which happens once in a call
	damaged     []string
	isUnknown   bool           // someone has tampered with it, or an operation may have failed halfway
	isFresh     bool           // no operation of the call has been about it yet
	atFirst     map[seat]int64 // the holders before the call
	seen        []seat         // every holder that it has had during the call
	offers      []offer
}

// A seat is a reader, or the holder of a permit.
type seat struct {
	value  string
	permit int // -1 for a reader
}

func seatOf(a *script.Args) seat {
	if a.Mode == script.Readers {
		return seat{a.Value, -1}
	}
	return seat{a.Value, a.Permit}
}

func number(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64)
	return n
}

func resumedKey(key *script.Key) string {
	return strings.Replace(key.Barred(), "}barred:", "}resumed:", 1)
}

func (s *Step) readLock(key *script.Key) *lock {
	l := &lock{Step: s, key: key, record: s.readRecord(key.Lock), resumed: s.readRecord(resumedKey(key)), isFresh: true}
	stored, _ := s.entry(key.Lock)
	l.isOtherType = stored.Type != simredis.String

	holders, _ := s.entry(key.Holders())
	l.holders, l.marks, l.holdersEnd = make(map[seat]int64), make(map[int]int64), holders.Expiry
	for _, m := range holders.Members {
		permit, value, _ := strings.Cut(m.Name, ":")
		switch {
		case strings.HasPrefix(permit, "#"):
			l.marks[int(number(permit[1:]))] = int64(m.Score)
		case permit == "":
			l.holders[seat{value, -1}] = int64(m.Score)
		default:
			l.holders[seat{value, int(number(permit))}] = int64(m.Score)
		}
	}
	l.atFirst, l.seen = maps.Clone(l.holders), slices.Collect(maps.Keys(l.holders))

	barred, _ := s.entry(key.Barred())
	l.barsEnd = barred.Expiry
	for _, m := range barred.Members {
		l.barred = append(l.barred, m.Name)
	}
	l.line, l.damaged = s.readLine(key), s.damagedKeys(key)
	l.isUnknown = l.isOdd()
	return l
}

func modeName(mode script.Mode) string {
	switch mode {
	case script.Exclusive:
		return ""
	case script.Readers:
		return "readers"
	}
	return "permits:" + strconv.Itoa(mode.Permits())
}

func (l *lock) isShared() bool {
	permits, isSemaphore := strings.CutPrefix(l.text, l.stem+"permits:")
	return l.isSharedAs(script.Readers) || isSemaphore && number(permits) > 0
}

func (l *lock) isSharedAs(mode script.Mode) bool { return l.text == l.stem+modeName(mode) }

func (l *lock) has(value string) bool { return l.exists && l.text == value }

func (l *lock) isBarred(value string) bool {
	return slices.Contains(l.barred, value) || l.shadows[value+l.key.Barred()].exists()
}

func (l *lock) bar(value string, millis int64) {
	l.shadows[value+l.key.Barred()] = shadow{l.moment() + millis, l.wall() + millis, "bar", ""}
	if !slices.Contains(l.barred, value) {
		l.barred = append(l.barred, value)
		slices.Sort(l.barred)
	}
	l.barsEnd = max(l.barsEnd, l.now+millis)
}

// shorten leaves the key and the shadow of a value so many milliseconds at most.
func (l *lock) shorten(value string, millis int64) {
	if l.has(value) && (l.expiry == 0 || l.expiry > l.now+millis) {
		l.expiry = l.now + millis
	}
	if l.shadow().value == value {
		l.cutShadow(millis)
	}
}

func (l *lock) lastHolder() (last seat, expiry int64) {
	for h, end := range l.holders {
		if end > expiry || end == expiry && memberName(h) > memberName(last) {
			last, expiry = h, end
		}
	}
	return last, expiry
}

func memberName(h seat) string {
	if h.permit < 0 {
		return ":" + h.value
	}
	return strconv.Itoa(h.permit) + ":" + h.value
}

// followHolders makes the lock key last exactly as long as its last holder.
func (l *lock) followHolders(placeholder string) {
	_, expiry := l.lastHolder()
	l.shadeHolders(placeholder)
	l.record, l.followed = record{}, expiry
	if expiry >= l.now {
		l.record = record{true, placeholder, expiry}
	}
}

// lag is how far a move between clocks has left the holders' expiries behind the lock key's.
func (l *lock) lag() int64 {
	_, last := l.lastHolder()
	lag := l.expiry - last
	if !l.isShared() || l.expiry == 0 || last == 0 || -1 <= lag && lag <= 1 {
		return 0
	}
	return lag
}

// correct is the only change that a stranger may make to an expiry: nobody keeps more than its value allows, and
// readers and permit holders keep what they had before a move.
func (l *lock) correct() {
	latest := func(value string) int64 { return l.now + cmp.Or(script.Lasts(value).Milliseconds(), math.MaxInt64/2) }
	if l.recover(); l.isGone() {
		return
	}
	last, expiry := l.lastHolder()
	placeholder, isShared := l.text, l.isShared()
	wasCorrected := l.isCorrected
	l.isCorrected = wasCorrected || l.exists
	switch lag := l.lag(); {
	case wasCorrected:
	case !isShared:
		if l.expiry > latest(l.text) {
			l.shorten(l.text, latest(l.text)-l.now)
		}
	case lag != 0 || expiry > latest(last.value):
		for h, end := range l.holders {
			l.move(h, min(end+lag, latest(h.value)), math.MaxInt64)
		}
		l.followHolders(placeholder)
	}
	if isShared {
		l.dropExpired(placeholder)
	}
}

// liveHolders has the time that each has left.
func (l *lock) liveHolders() map[seat]int64 {
	live, lag := make(map[seat]int64), l.lag()
	for h, end := range l.holders {
		if l.isShared() && end+lag > l.now {
			live[h] = end + lag - l.now
		}
	}
	return live
}

// room is how many more of a mode the lock could take.
func (l *lock) room(mode script.Mode) int {
	const unlimited = 1 << 30
	switch {
	case l.exists && !l.isSharedAs(mode), l.isGone(), mode == unknownMode:
		return 0
	case mode == script.Readers:
		return unlimited
	}
	return max(mode.Permits(), 1) - len(l.liveHolders())
}

// isOdd reports whether the readers or permit holders are not as the script leaves them, though they pass for sound.
func (l *lock) isOdd() bool {
	marks := make(map[int]int64)
	for h, end := range l.holders {
		if script.Lasts(h.value) == 0 {
			return true
		}
		if h.permit >= 0 {
			marks[h.permit] = end
		}
	}
	return !maps.Equal(marks, l.marks) || l.isShared() && (l.expiry == 0 || l.holdersEnd != 0 && l.holdersEnd != l.expiry)
}

func (l *lock) compareHolders() {
	got := l.after
	if got.record != l.record || got.isOtherType != l.isOtherType {
		l.failf(OwnChanges, "the lock key is %+v, and not %+v", got.record, l.record)
	}
	if !maps.Equal(got.liveHolders(), l.liveHolders()) {
		l.failf(OwnChanges, "the holders have %v left, and not %v", got.liveHolders(), l.liveHolders())
	}
	if len(l.holders) > 0 && got.holdersEnd != l.holdersEnd || got.isOdd() || len(got.damaged) > 0 {
		l.failf(OwnChanges, "the holders %v have the marks %v, their set ends at %d, and %q are damaged", got.holders, got.marks, got.holdersEnd, got.damaged)
	}
	if !slices.Equal(got.barred, l.barred) || got.barsEnd != l.barsEnd {
		l.failf(OwnChanges, "%q are barred until %d, and not %q until %d", got.barred, got.barsEnd, l.barred, l.barsEnd)
	}
	if got.resumed != l.resumed {
		l.failf(OwnChanges, "the handle on record is %+v, and not %+v", got.resumed, l.resumed)
	}
}
