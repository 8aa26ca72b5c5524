package model

import (
	"fmt"
	"strings"
	"time"

	"github.com/redlock/redlock/internal/script"
)

func (s *Step) maxTTLKey() string { return script.MaxTTLKey(s.Prefix, 0) }

func (s *Step) noteKey() string { return script.Note{}.Op(s.Prefix, 0, "").Args.Key.Lock }

func (s *Step) promotionKey() string { return script.PromotionKey(s.Prefix, 0) }

func millis(n int64) time.Duration { return time.Duration(n) * time.Millisecond }

func (s *Step) identify(got script.Identity) {
	server := s.server
	isRefused := len(s.refusals) > 0
	if server.Role != "" && !s.wasRefused("INFO") || s.wasRefused("INFO") && got.Err == nil || got.Err != nil && (!isRefused || s.wasRefused("TIME")) ||
		s.wasRefused("INFO") && !strings.HasSuffix(got.Err.Error(), "(INFO)") {
		s.failf(TrueReplies, "the identity is %+v, with %v refused", got, s.refusals)
	}
	isOutOfMemory := s.wasRefused("HSET") && strings.HasPrefix(s.refusals[0].Text, "OOM")
	if isOutOfMemory && s.MaxTTL > 0 && got.Marker != s.marker() {
		s.failf(TrueReplies, "a server that is out of memory has the marker %+v", got.Marker)
	}
	if got.Err != nil || isRefused && !s.wasRefused("TIME") {
		return
	}
	want := script.Identity{RunID: server.RunID, Role: "master", IsShard: server.IsShard, Uptime: time.Duration(s.now/1000-server.Started/1e6) * time.Second}
	if server.FormerReplID != "" {
		want.PromotedAs = server.ReplID
	}
	if want.PromotedAs != "" && s.MaxTTL > 0 && !s.wasRefused("TIME") {
		want.PromotionAge = s.promotionAge()
	}
	var wantNote, gotNote script.Note
	noted := strings.Fields(s.records[s.noteKey()].text)
	isNoted := s.MaxTTL > 0 && len(noted) == 3 && noted[0] == server.RunID
	if isNoted {
		wantNote = script.Note{Age: millis(s.now - number(noted[1])), OtherAge: millis(-1)}
		if noted[2] != "0" {
			wantNote.OtherAge = millis(s.now - number(noted[2]))
		}
	}
	if isNoted && s.wasRefused("TIME") { // its age is unknown
		wantNote = script.Note{Age: millis(-1), OtherAge: millis(-1)}
	}
	if s.MaxTTL > 0 {
		want.LongerTTL, want.LongerTTLFor = s.announce()
		want.Marker.Err = script.DamagedError(script.ShadowsKey(s.Prefix, 0))
		if !s.isDamaged() {
			want.Marker = s.marker()
		}
	}
	hasNote := got.Note != nil
	if hasNote {
		gotNote, got.Note = *got.Note, nil
	}
	if got != want || hasNote != isNoted || gotNote != wantNote {
		s.failf(TrueReplies, "the identity is %+v with the note %+v, and not %+v with %+v", got, gotNote, want, wantNote)
	}
}

// announce returns a longer MaxTTL that is on record, and for how long. Otherwise the client's own must outlast its session.
func (s *Step) announce() (longer, left time.Duration) {
	recorded, own := s.records[s.maxTTLKey()], s.MaxTTL.Milliseconds()
	if number(recorded.text) > own && recorded.expiry > s.now {
		return millis(number(recorded.text)), millis(recorded.expiry - s.now)
	}
	needed := own + script.SessionLength.Milliseconds()
	if s.Announce && (number(recorded.text) != own || recorded.expiry < s.now+needed) {
		*recorded = s.expiring(script.Millis(s.MaxTTL), needed+min(own/2, 400))
	}
	return 0, 0
}

// promotionAge is how long ago the server's replication id was first seen. A record of another, or from the future, starts anew.
func (s *Step) promotionAge() time.Duration {
	recorded := s.records[s.promotionKey()]
	if id, since, _ := strings.Cut(recorded.text, " "); id == s.server.ReplID && number(since) <= s.now {
		return millis(s.now - number(since))
	}
	*recorded = record{exists: true, text: fmt.Sprint(s.server.ReplID, " ", s.now)}
	return 0
}

func (s *Step) note(op *script.Op, reply script.Reply) {
	var other int64
	if op.Number >= 0 {
		other = s.now - op.Number
	}
	*s.records[op.Args.Key.Lock] = record{exists: true, text: fmt.Sprint(op.Args.Value, " ", s.now-number(op.Args.Millis), " ", other)}
	if len(s.refusals) == 0 && (reply.Err != nil || reply.Number != 1) {
		s.failf(TrueReplies, "a note gives %d (%v)", reply.Number, reply.Err)
	}
}
