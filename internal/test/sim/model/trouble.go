package model

import (
	"errors"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/test/sim/simredis"
)

// A server is in trouble if it refuses commands, or has damaged keys. An operation may then fail halfway, so the model
// asks less of it: that its error names the cause, and that it has harmed nobody else.

// A Refusal is a command that the server has refused during a call.
type Refusal struct{ Command, Text string }

func (s *Step) wasRefused(command string) bool {
	return slices.ContainsFunc(s.refusals, func(r Refusal) bool { return r.Command == command })
}

func isReadOnly(text string) bool { return strings.HasPrefix(text, "READONLY") }

// judgeFailure is for a call that has failed as a whole.
func (s *Step) judgeFailure(err error) {
	isReplica := s.Identify && s.server.Role != "" || slices.ContainsFunc(s.refusals, func(r Refusal) bool { return isReadOnly(r.Text) })
	isExplained := isReplica && isReadOnly(err.Error()) || s.wasRefused("EXISTS") && strings.HasSuffix(err.Error(), "(EXISTS)")
	if !isExplained {
		s.failf(TrueReplies, "the call fails with %v", err)
	}
}

var seatName = regexp.MustCompile(`^\d*:`)

// damagedKeys returns the companions of a lock that hold what the library never writes.
func (s *Step) damagedKeys(key *script.Key) (damaged []string) {
	shadows := script.ShadowsKey(s.Prefix, 0)
	isSound := map[string]func(simredis.Entry) bool{
		key.Line():   func(e simredis.Entry) bool { return e.Type == simredis.SortedSet },
		key.Barred(): func(e simredis.Entry) bool { return e.Type == simredis.Set },
		shadows:      func(e simredis.Entry) bool { return e.Type == simredis.Hash },
		key.Fence(): func(e simredis.Entry) bool {
			_, err := strconv.ParseInt(e.Text, 10, 64)
			return e.Type == simredis.String && err == nil
		},
		key.Holders(): func(e simredis.Entry) bool {
			for i, m := range e.Members {
				isMark := strings.HasPrefix(m.Name, "#") && i+1 < len(e.Members)
				if !isMark && !seatName.MatchString(m.Name) || m.Score != math.Trunc(m.Score) {
					return false
				}
			}
			return e.Type == simredis.SortedSet
		},
	}
	for _, name := range [...]string{shadows, key.Line(), key.Barred(), key.Fence(), key.Holders()} {
		if e, exists := s.entry(name); exists && !isSound[name](e) {
			damaged = append(damaged, name)
		}
	}
	return damaged
}

// explains reports whether an operation's error is one that the server's trouble accounts for, and says so.
func (l *lock) explains(op *script.Op, err error) bool {
	if key, isDamaged := errors.AsType[script.DamagedError](err); isDamaged {
		return slices.Contains(l.damaged, string(key))
	}
	for _, r := range l.refusals {
		isNeeded := r.Command != "PUBLISH" && (r.Command != "TIME" || needsClock(op) || len(l.holders) > 0)
		if isNeeded && !isReadOnly(r.Text) && err.Error() == r.Text+" ("+r.Command+")" {
			return true
		}
	}
	// The bars are not among a mutex's keys for a release, and finding damage takes commands too.
	isUnnamed := op.Verb == script.Release && slices.Contains(l.damaged, l.key.Barred()) || len(l.damaged) > 0 && len(l.refusals) > 0
	return isUnnamed && !isReadOnly(err.Error())
}

// needsClock reports whether an operation is of readers or permits. Mutexes and lines make do without TIME.
func needsClock(op *script.Op) bool {
	return op.Args.Mode != script.Exclusive && (op.Args.Value != "" || op.Verb != script.Leave)
}

// applyInTrouble takes the place of apply once the model can no longer follow the lock.
func (l *lock) applyInTrouble(op *script.Op, reply script.Reply) {
	l.isUnknown = true
	if reply.Err != nil && !l.explains(op, reply.Err) && l.counter() < lastFence && !l.isFarAhead(op.Number) {
		l.failf(TrueReplies, "%c fails with %v, with %q damaged and %v refused", op.Verb, reply.Err, l.damaged, l.refusals)
	}
	if len(l.Ops) > 1 {
		return
	}
	got, a := l.after, op.Args
	isYes := reply.Number > 0 && (op.Verb.Places() || op.Verb == script.Renew)
	if _, isSeated := got.holders[seatOf(a)]; isYes && !got.has(a.Value) && !isSeated {
		l.failf(TrueReplies, "%c says yes, and the lock key is %+v", op.Verb, got.record)
	}
	if isYes && op.Verb.Acquires() && a.Mode == script.Exclusive && slices.Contains(l.damaged, l.key.Fence()) {
		l.failf(TrueReplies, "%c draws the fence %d from a damaged counter", op.Verb, reply.Number)
	}
	wasCleaned := op.Verb == script.Clean && reply.Err == nil && len(l.refusals) == 0
	if wasCleaned && len(got.damaged) > 0 || !wasCleaned && len(l.refusals) == 0 && slices.Contains(l.damaged, l.key.Fence()) != slices.Contains(got.damaged, l.key.Fence()) {
		l.failf(OwnChanges, "%q were damaged, and now %q are", l.damaged, got.damaged)
	}
	keepsTheSound := l.keeps(l.key.Barred(), slices.Equal(l.barred, got.barred)) && l.keeps(l.key.Line(), slices.Equal(l.places, got.places)) &&
		l.keeps(l.key.Holders(), maps.Equal(l.holders, got.holders))
	if wasCleaned && !keepsTheSound {
		l.failf(OwnChanges, "a sound companion has gone with %q", l.damaged)
	}
}

func (l *lock) keeps(companion string, isSame bool) bool {
	return isSame || slices.Contains(l.damaged, companion)
}

// compareInTrouble checks that a writer who has asked for nothing still has its key. So must a reader or a permit
// holder whose placeholder has lost its expiry.
func (l *lock) compareInTrouble() {
	if l.isShared() && l.expiry == 0 && len(l.damaged) == 0 {
		for h, end := range l.liveHolders() {
			hasAsked := slices.ContainsFunc(l.Ops, func(op *script.Op) bool { return op.Args.Value == h.value })
			if !hasAsked && l.after.liveHolders()[h] < min(end, script.Lasts(h.value).Milliseconds()) {
				l.failf(OwnChanges, "%v had %d ms left, and the holders now have %v", h, end, l.after.liveHolders())
			}
		}
	}
	isAbout := func(op *script.Op) bool { return op.Args.Value == l.text || op.Other == l.text }
	if !l.exists || l.isShared() || slices.ContainsFunc(l.Ops, isAbout) {
		return
	}
	uncorrected := l.record
	l.correct()
	if l.after.record != uncorrected && l.after.record != l.record {
		l.failf(OwnChanges, "the lock key is %+v, and not %+v", l.after.record, l.record)
	}
}

// isUnaffected reports whether an operation that gets past the refusals must do all that it usually does, but for the line.
func (l *lock) isUnaffected() bool {
	isOverlong := script.Lasts(l.text) > 0 && l.expiry > l.now+script.Lasts(l.text).Milliseconds()
	isSpent := slices.ContainsFunc(l.Ops, func(op *script.Op) bool { return op.Verb == script.Spend || op.Verb == script.Clean })
	isClockless := l.wasRefused("TIME") && slices.ContainsFunc(l.Ops, func(op *script.Op) bool { return op.Verb.Acquires() && l.isFarAhead(op.Number) })
	return !l.isShared() && !isOverlong && !isSpent && !isClockless
}
