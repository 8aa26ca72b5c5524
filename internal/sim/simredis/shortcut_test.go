package simredis

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/redlock/redlock/internal/rig"
	"github.com/redlock/redlock/internal/script"
)

func withoutShortCuts(r Request) Request {
	r.Args = slices.Clone(r.Args)
	r.Args[r.Keys+2] = "0"
	return r
}

// The short cut in plain.lua must be invisible: a twin server runs each batch without it.
func TestThePlainShortCutChangesNoResult(t *testing.T) {
	p, twin := newPair(t), newPair(t)
	for range rounds() {
		encoder := script.NewEncoder("", time.Hour)
		keys := []script.Key{script.NewKey("", "{a}1"), script.NewKey("", "{a}2"), script.NewKey("", "b")}
		for range 20 {
			var ops []*script.Op
			for range 1 + p.IntN(5) {
				args := &script.Args{Key: &keys[p.IntN(len(keys))], Value: script.NewValue(script.Token{Random: [16]byte{byte(p.IntN(2))}}, "600000", ""), Millis: "600000"}
				verb := pick(p, script.Acquire, script.Acquire, script.Release, script.Release, script.Renew, script.Join, script.Leave)
				if verb == script.Join || verb == script.Leave || p.IntN(2) == 0 {
					args.Ticket = fmt.Sprintf("%016d%s", p.IntN(3), script.ClientID(0))
				}
				if verb == script.Join {
					args.Millis = "25000"
				}
				ops = append(ops, &script.Op{Verb: verb, Args: args, Number: time.Now().UnixMicro() + pick[int64](p, 0, 0, 0, -1e9, 1e14)})
			}
			request := NewRequest(encoder.Command(ops, script.Identification{}))
			if got, want := fmt.Sprint(p.eval(request)), fmt.Sprint(twin.eval(withoutShortCuts(request))); got != want {
				t.Fatalf("%q gave %s, and without the short cut %s", request.Args, got, want)
			}
			key := pick(p, keys...)
			for _, name := range []string{key.Lock, key.Fence} {
				if got, want := fmt.Sprint(p.command("GET", name)), fmt.Sprint(twin.command("GET", name)); got != want {
					t.Fatalf("%q left %s at %s, and without the short cut %s", request.Args, got, name, want)
				}
			}
			if p.IntN(8) == 0 {
				command := pick(p, []string{"SET", key.Fence, pick(p, "rubbish", "1.5", "9007199254740991", "7")}, []string{"DEL", key.Fence}, []string{"DEL", key.Fence}, []string{"SADD", key.Fence, "m"})
				p.command(command...)
				twin.command(command...)
			}
		}
	}
}

// So must the one in succession.lua. Places lapse within a second, so both twins are simulated, on a clock that stands still.
func TestTheShortCutOfASuccessionChangesNoResult(t *testing.T) {
	p := &pair{Rand: rand.New(rand.NewPCG(1, 2))}
	engine, encoder := NewEngine(), script.NewEncoder("app:", time.Hour)
	key, other := script.NewKey("app:", "k"), script.NewKey("app:", "other")
	value := script.NewValue(script.Token{}, "600000", "")
	ticket := func() string { return fmt.Sprintf("%016d%s", p.IntN(4), script.ClientID(int64(p.IntN(2)))) }
	seldom := func() bool { return p.IntN(12) == 0 }
	shorter := 0
	for range 100 * rounds() {
		now := pick[int64](p, 1_800_000_000_000, 1_800_000_000_000, 10_000) // milliseconds
		before := &Server{Clock: func() int64 { return now * 1000 }, Data: Data{}}
		do := func(args ...string) {
			_, err := engine.Eval(before, Request{Digest: "command", Source: "return redis.pcall(unpack(ARGV))", Args: args})
			rig.Must(t, err)
		}
		do("SET", key.Lock, pick(p, value, value, value, value, "another's"), "PX", "600000")
		places := map[string]string{}
		for range p.IntN(5) {
			left := pick[int64](p, -1, 0, 1, 500, 500, 1200, 1200, 1201, 40_000)
			places[ticket()] = fmt.Sprintf("%013d%s", now+left, pick(p, "", "", "", "", "", "readers", "permits:2"))
		}
		for ticket, rest := range places {
			do("ZADD", key.Line, "0", ticket+rest)
		}
		do("PEXPIRE", key.Line, pick(p, "1200", "40000"))
		if seldom() {
			do("SADD", key.Barred(), pick(p, value, "another's"))
		}
		if seldom() {
			do(pick(p, []string{"SET", key.Line, "rubbish"}, []string{"ZADD", key.Line, "0", " rubbish"}, []string{"DEL", key.Lock})...)
		}

		var ops []*script.Op
		for range p.IntN(4) {
			args := &script.Args{Key: &key, Ticket: ticket(), Millis: pick(p, "0", "900", "1200", "25000")}
			if seldom() {
				args.Key = &other
			} else if seldom() {
				args.Mode = pick(p, script.Readers, 2)
			}
			ops = append(ops, &script.Op{Verb: pick(p, script.Join, script.Leave), Args: args})
		}
		ops = append(ops, &script.Op{Verb: script.Release, Args: &script.Args{Key: &key, Value: value, Ticket: pick(p, "", ticket(), ticket())}})
		request := NewRequest(encoder.Command(ops, script.Identification{}))

		got, commands := outcomeOf(t, engine, before, request, &key)
		want, usual := outcomeOf(t, engine, before, withoutShortCuts(request), &key)
		if got != want {
			t.Fatalf("%q, with the places %q,\ngave %s,\nand without the short cut %s", request.Args, places, got, want)
		}
		if commands < usual && request.Args[request.Keys+2] == "-1" {
			shorter++
		}
	}
	if shorter < 5*rounds() {
		t.Errorf("only %d batches took the short cut", shorter)
	}
}

// Redis checks its memory only at a script's first write, so a removal before the ZADD would let the line grow.
func TestTheShortCutOfASuccessionTakesNoPlaceWithoutMemory(t *testing.T) {
	server, encoder, key := rig.StartServer(t, rig.Config{}), script.NewEncoder("", 0), script.NewKey("", "k")
	run := func(ops ...*script.Op) []any {
		replies, err := server.Admin.Do(t.Context(), script.WithSource(encoder.Command(ops, script.Identification{}))...).Slice()
		rig.Must(t, err)
		return replies
	}
	join := func(arrival int) *script.Op {
		return &script.Op{Verb: script.Join, Args: &script.Args{Key: &key, Ticket: fmt.Sprintf("%016d%s", arrival, script.ClientID(0)), Millis: "30000"}}
	}
	holder := &script.Args{Key: &key, Value: script.NewValue(script.Token{}, "600000", ""), Millis: "600000"}
	run(&script.Op{Verb: script.Acquire, Args: holder, Number: 1}, join(1))
	rig.Must(t, server.Admin.ConfigSet(t.Context(), "maxmemory", "1").Err())

	replies := run(join(2), &script.Op{Verb: script.Release, Args: holder})
	rig.WantMention(t, script.ParseReply(replies[0]).Err, "OOM")
	if released := script.ParseReply(replies[1]); released.Number != 1 {
		t.Errorf("the release gave %+v; want it to work", released)
	}
}

// outcomeOf runs a request on a copy of a server. It describes all that a client could tell of that, and counts the commands.
func outcomeOf(t *testing.T, engine *Engine, original *Server, r Request, key *script.Key) (outcome string, commands int) {
	var messages, places []string
	s := &Server{Clock: original.Clock, Data: original.Snapshot()}
	s.Publish = func(channel, message string) { messages = append(messages, channel+" "+message) }
	reply, err := engine.Eval(s, r)
	rig.Must(t, err)
	if line := s.Data[key.Line]; line != nil {
		for _, m := range line.Members {
			if len(m.Name) < 45 {
				continue
			}
			lapses, _ := strconv.ParseInt(m.Name[32:45], 10, 64)
			if left := lapses - s.millis(); left > 0 && left <= 30_000 {
				places = append(places, fmt.Sprint(m.Name, " lasts:", line.Expiry >= lapses))
			}
		}
	}
	return fmt.Sprintf("reply %v, lock %+v, places %q, wake-ups %q", reply, s.Data[key.Lock], places, messages), s.Commands
}
