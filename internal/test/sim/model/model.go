// Package model says what each operation must do on a node, and judges the script's every call by that. It shares no
// code with the Lua. It is exact about values, expiries, bars and fences. About the line it says only who must, who may and who
// must not enter or be woken, so that the script stays free in how it finds them.
package model

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/test/sim/check"
	"github.com/redlock/redlock/internal/test/sim/simredis"
)

// The rules of a node.
const (
	TrueReplies check.Rule = "a node's reply is true"
	OwnChanges  check.Rule = "a node stores what was asked, and no more"
	FairTurns   check.Rule = "a node keeps to its line"
	DueWakeUps  check.Rule = "a node wakes those whose turn it is"
)

// Rules lists them.
var Rules = []check.Rule{TrueReplies, OwnChanges, FairTurns, DueWakeUps}

// A Call is one call of the script, as its client meant it.
type Call struct {
	Ops    []*script.Op
	Prefix string
	MaxTTL time.Duration // 0 without a quarantine
	Wall   int64
	Sweeps bool
	script.Identification
}

// A Message is one that the script has published.
type Message struct{ Channel, Text string }

// A Step is one call on one server. Its times are in milliseconds, by that server's clock, which stands still meanwhile.
type Step struct {
	Call
	server *simredis.Server
	now    int64
	stem   string
	locks  []*lock
	// records are the keys that belong to no one lock, as they must be: fence counters, and what is noted of the server.
	records         map[string]*record
	woken           map[string]int // by ticket, the permit that was named or else -1
	countersAtFirst map[string]int64
	// shadows are the fields that its locks may touch, as they must be.
	shadows            map[string]shadow
	otherFieldsAtFirst int
	markerAtFirst      string
	shadowsType        simredis.Type
	heap               heap // only for a sweep
	refusals           []Refusal
	fail               func(rule check.Rule, detail string)
}

// A record is a string key. The zero record is a key that is missing.
type record struct {
	exists bool
	text   string
	expiry int64 // 0 for none
}

// Before reads what a call is about, just before the server runs it.
func Before(server *simredis.Server, call Call) *Step {
	s := &Step{Call: call, server: server, now: server.Clock() / 1000, stem: call.Prefix + script.Reserved, records: make(map[string]*record), countersAtFirst: make(map[string]int64)}
	s.shadows, s.shadowsType, s.markerAtFirst = make(map[string]shadow), simredis.Hash, s.storedFields()[script.Reserved]
	if hash, exists := s.entry(script.ShadowsKey(s.Prefix, 0)); exists {
		s.shadowsType = hash.Type
	}
	for _, op := range call.Ops {
		switch key := op.Args.Key; {
		case op.Verb == script.LeaveNote:
			s.remember(key.Lock)
		case s.lockOf(key) == nil:
			s.locks = append(s.locks, s.readLock(key))
			s.rememberShadows(s.lockOf(key))
			s.remember(key.Fence())
			s.countersAtFirst[key.Fence()] = number(s.records[key.Fence()].text)
		}
	}
	s.otherFieldsAtFirst = s.otherFields()
	if call.Sweeps {
		s.heap = s.readHeap()
	}
	if call.Identify {
		s.remember(s.maxTTLKey())
		s.remember(s.noteKey())
		s.remember(s.promotionKey())
	}
	return s
}

// An Outcome is what has come of a call, beside its changes to the server's data.
type Outcome struct {
	Result   any
	Err      error
	Messages []Message
	Refusals []Refusal
}

// Judge holds an outcome and the server's data to the model, and calls fail for each difference.
func (s *Step) Judge(o Outcome, fail func(rule check.Rule, detail string)) {
	s.fail, s.refusals = fail, o.Refusals
	if o.Err != nil {
		s.judgeFailure(o.Err)
		return
	}
	entries, isWhole := s.entriesOf(o.Result)
	if !isWhole || s.wasRefused("EXISTS") && !s.Sweeps {
		s.failf(TrueReplies, "the result is %v", o.Result)
		return
	}
	s.readWakeUps(o.Messages)
	if s.Sweeps { // which no client sends beside operations
		s.sweep(script.ParseReply(entries[0]))
		return
	}
	if s.Identify {
		s.identify(script.ParseIdentity(entries[len(s.Ops)]))
	}
	for _, l := range s.locks {
		l.after = s.readLock(l.key)
	}
	for i, op := range s.Ops {
		s.apply(op, script.ParseReply(entries[i]))
	}
	s.compare()
}

// entriesOf returns one for each operation, and then any identity. Only a lone number may come without a list.
func (s *Step) entriesOf(result any) (entries []any, isWhole bool) {
	if _, isNumber := result.(int64); isNumber {
		return []any{result}, len(s.Ops) == 1 && !s.Identify
	}
	entries, isList := result.([]any)
	if s.Identify || s.Sweeps {
		return entries, len(entries) == len(s.Ops)+1
	}
	return entries, isList && len(entries) == len(s.Ops)
}

func (s *Step) apply(op *script.Op, reply script.Reply) {
	if op.Verb == script.LeaveNote {
		s.note(op, reply)
		return
	}
	l := s.lockOf(op.Args.Key)
	isAboutLine := op.Verb == script.Join || op.Verb == script.Peek || op.Verb == script.Leave
	switch {
	case isAboutLine && reply.Err != nil && !l.isUnknown && len(l.damaged) == 0 && l.explains(op, reply.Err) && l.isUnaffected() && (l.exists || !l.shadow().exists()):
		l.isHalfDone = true
	case l.isUnknown, len(l.damaged) > 0, len(s.refusals) > 0 && (reply.Err != nil || !l.isUnaffected()):
		l.applyInTrouble(op, reply)
	default:
		l.apply(op, reply)
		l.noteWhoMayWake()
	}
	l.isFresh = false
}

func (s *Step) compare() {
	isUnknown := len(s.refusals) > 0 && (s.Identify || len(s.locks) == 0)
	for _, l := range s.locks {
		if l.isUnknown {
			isUnknown = true
			l.compareInTrouble()
			continue
		}
		l.compareHolders()
		if len(s.refusals) == 0 {
			l.compareOffers()
			l.compareLine()
		}
	}
	if !isUnknown {
		s.compareShadows()
	}
	if marker := s.storedFields()[script.Reserved]; marker != s.markerAtFirst && (!s.Identify || s.MaxTTL == 0) {
		s.failf(OwnChanges, "the marker %q has become %q", s.markerAtFirst, marker)
	}
	if !isUnknown && len(s.refusals) == 0 {
		s.compareWakeUps()
	}
	for key, want := range s.records {
		got := s.readRecord(key)
		hasFallen := strings.HasSuffix(key, "}fence") && number(got.text) < s.countersAtFirst[key] && !s.wasRefused("SET")
		if hasFallen || !isUnknown && got != *want {
			s.failf(OwnChanges, "%q is %+v, and not %+v", key, got, *want)
		}
	}
}

func (s *Step) failf(rule check.Rule, format string, args ...any) {
	detail := fmt.Sprintf(format, args...) + ", after"
	for _, op := range s.Ops {
		detail += fmt.Sprintf(" %c(%q mode %d, %.14s %s %s)", op.Verb, op.Args.Key.Name, op.Args.Mode, op.Args.Value, op.Args.Millis, op.Args.Ticket)
	}
	s.fail(rule, fmt.Sprintf("%s at %d", detail, s.now))
}

func (s *Step) lockOf(key *script.Key) *lock {
	i := slices.IndexFunc(s.locks, func(l *lock) bool { return l.key.Lock == key.Lock })
	if i < 0 {
		return nil
	}
	return s.locks[i]
}

// entry returns an empty one for a key that is missing or has expired.
func (s *Step) entry(key string) (_ simredis.Entry, exists bool) {
	e := s.server.Data[key]
	if e == nil || e.Expiry != 0 && e.Expiry < s.now {
		return simredis.Entry{}, false
	}
	return *e, true
}

func (s *Step) readRecord(key string) record {
	e, exists := s.entry(key)
	return record{exists, e.Text, e.Expiry}
}

func (s *Step) remember(key string) { s.records[key] = new(s.readRecord(key)) }

// expiring is a key that is set now, for so many milliseconds.
func (s *Step) expiring(text string, millis int64) record { return record{true, text, s.now + millis} }
