package simredis

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/test/rig"
	"github.com/redlock/redlock/internal/test/wire"
)

// A pair is a real server and a simulated one, which get the same requests.
type pair struct {
	*testing.T
	*rand.Rand
	real      *rig.Server
	simulated *Server
	engine    *Engine
	micros    int64
}

func newPair(t *testing.T) *pair {
	seed := rand.Uint64()
	t.Logf("seed %d", seed)
	p := &pair{T: t, Rand: rand.New(rand.NewPCG(seed, 0)), real: rig.StartServer(t, rig.Config{}), engine: NewEngine()}
	info := func(section, field string) string {
		value, err := p.real.Info(section, field)
		rig.Must(t, err)
		return value
	}
	uptime, _ := strconv.ParseInt(info("Server", "uptime_in_seconds"), 10, 64)
	p.simulated = &Server{
		Clock: func() int64 { return p.micros }, Started: time.Now().UnixMicro() - uptime*1e6, Data: Data{},
		RunID: info("Server", "run_id"), ReplID: info("Replication", "master_replid"),
	}
	return p
}

// pinTime has a script see one TIME throughout, and reply with that time first. The simulated server then runs at it.
const pinTime = `local time, real = redis.call('TIME'), redis
local redis = { error_reply = real.error_reply, pcall = function(command, ...)
  if command == 'TIME' then return time end
  return real.pcall(command, ...)
end }
return { time[1] * 1000000 + time[2], (function()
%s
end)() }`

func encode(encoder *script.Encoder, call script.Call) Request {
	commands, _ := wire.Commands(encoder.Append(nil, call))
	return NewRequest(commands[0])
}

// evalOn runs a source on a real server, with the keys and the arguments of a request.
func evalOn(t *testing.T, server *rig.Server, source string, r Request) *redis.Cmd {
	args := make([]any, len(r.Args)-r.Keys)
	for i, arg := range r.Args[r.Keys:] {
		args[i] = arg
	}
	return server.Admin.Eval(t.Context(), source, r.Args[:r.Keys], args...)
}

// eval runs a request on both, and compares the replies.
func (p *pair) eval(r Request) {
	p.Helper()
	reply, err := evalOn(p.T, p.real, fmt.Sprintf(pinTime, r.Source), r).Slice()
	rig.Must(p, err)
	p.micros = reply[0].(int64)
	got, err := p.engine.Eval(p.simulated, r)
	if err != nil {
		got = err
	}
	if want := append(reply, nil)[1]; !alike(got, want) {
		p.Fatalf("%q:\nsimulated %#v\nreal      %#v", r.Args, got, want)
	}
}

func (p *pair) command(args ...string) {
	p.Helper()
	p.eval(Request{Digest: "command", Source: "return redis.pcall(unpack(ARGV))", Args: args})
}

// tolerance is for times in milliseconds, since the real server's clock runs during a script. TTLs here are
// further apart than that, and long enough that nothing expires unless it is meant to.
const tolerance = 5000

var errorCode = regexp.MustCompile(`WRONGTYPE|not an integer|not a( valid)? float|invalid expire|used up|clock`)

func alike(a, b any) bool {
	switch a := a.(type) {
	case []any:
		b, ok := b.([]any)
		return ok && slices.EqualFunc(a, b, alike)
	case int64:
		b, ok := b.(int64)
		isMillis := a > 1000 && a < 1e14 && b > 1000
		return ok && (a == b || isMillis && max(a-b, b-a) < tolerance)
	case error:
		b, ok := b.(error)
		return ok && errorCode.FindString(a.Error()) == errorCode.FindString(b.Error())
	case string:
		b, ok := b.(string)
		if strings.Count(a, " ") == 3 && script.IsOwn(a[strings.LastIndex(a, " ")+1:]) { // a shadow, which starts with two times
			return slices.EqualFunc(strings.Split(a, " "), strings.Split(b, " "), func(a, b string) bool { return alike(a, b) })
		}
		x, errX := strconv.ParseInt(a, 10, 64)
		y, errY := strconv.ParseInt(b, 10, 64)
		if errX == nil && errY == nil {
			return alike(x, y) || x < 1000 && max(x-y, y-x) <= 1 // an uptime
		}
		return ok && cmp.Or(errorCode.FindString(a), a) == cmp.Or(errorCode.FindString(b), b)
	}
	return a == nil && (b == nil || errors.Is(asError(b), redis.Nil))
}

func asError(value any) error {
	err, _ := value.(error)
	return err
}

// compareData also empties both servers.
func (p *pair) compareData() {
	p.Helper()
	keys, err := p.real.Admin.Keys(p.Context(), "*").Result()
	rig.Must(p, err)
	slices.Sort(keys)
	if !slices.Equal(keys, p.simulated.Keys()) {
		p.Fatalf("keys:\nsimulated %q\nreal      %q", p.simulated.Keys(), keys)
	}
	for _, key := range keys {
		p.command("PTTL", key)
		p.command("GET", key)
		p.command("ZRANGE", key, "0", "-1", "WITHSCORES")
		for _, m := range p.simulated.Data[key].Members {
			p.command("SISMEMBER", key, m.Name)
		}
		for field := range p.simulated.Data[key].Fields {
			p.command("HGET", key, field)
		}
		p.command("DEL", key)
	}
}

func pick[T any](p *pair, choices ...T) T { return choices[p.IntN(len(choices))] }

func rounds() int {
	if testing.Short() {
		return 10
	}
	return 60
}

func TestCommandsAreLikeRedis(t *testing.T) {
	p := newPair(t)
	// Each word with a "$" is drawn from its choices.
	soon := strconv.FormatInt(time.Now().Add(time.Hour).UnixMilli(), 10)
	choices := map[string][]string{
		"$k": {"a", "b", "c"}, "$m": {"", "m", "mm", "n", "#1"}, "$rank": {"0", "1", "2", "-1", "-2", "-9", "9", "x"},
		"$ttl": {"600000", "900000", "0", "-5", "1.5"}, "$at": {soon, "1", "x"},
		"$score": {"0", "1", "2.5", "1800000000000123", "x"}, "$bound": {"-inf", "+inf", "0", "1", "2.5"}, "$lex": {"[m", "(m", "[n", "(n", "["},
	}
	forms := []string{
		"GET $k", "SET $k $m", "SET $k $m GET", "SET $k $m NX PX $ttl", "SET $k $m PX $ttl", "SET $k $m PXAT $at", "DEL $k $k", "EXISTS $k $k",
		"PTTL $k", "PEXPIRE $k $ttl", "PUBLISH $k $m", "TIME", "SADD $k $m", "SISMEMBER $k $m",
		"ZADD $k $score $m", "ZADD $k $score $m", "ZADD $k $score $m", "ZCARD $k", "ZSCORE $k $m", "ZREM $k $m $m", "ZRANGE $k $rank $rank",
		"ZRANGE $k $rank $rank WITHSCORES", "ZREMRANGEBYSCORE $k $bound $bound", "ZADD lex 0 $m", "ZREMRANGEBYLEX lex $lex $lex",
		"ZADD $k $score $m $score $m", "ZRANGE $k $bound $bound BYSCORE",
		"PERSIST $k", "HGET $k $m", "HSET $k $m $score", "HSETNX $k $m $score", "HDEL $k $m $m", "HSET one m $m", "HRANDFIELD one 32 WITHVALUES",
	}
	untested := maps.Clone(commands)
	delete(untested, "INFO") // only its fields are alike, which the script reads
	for _, form := range forms {
		delete(untested, strings.Fields(form)[0])
	}
	for name := range untested {
		t.Errorf("no form tests %s", name)
	}
	for range rounds() {
		for range 60 {
			args := strings.Fields(pick(p, forms...))
			for i, word := range args {
				if choices[word] != nil {
					args[i] = pick(p, choices[word]...)
				}
			}
			p.command(args...)
		}
		p.compareData()
	}
}

func TestPatternsAreLikeRedis(t *testing.T) {
	p := newPair(t)
	const source = `local text, pattern, from = ARGV[1], ARGV[2], tonumber(ARGV[3])
		return { { string.find(text, pattern, from) }, { string.match(text, pattern, from) }, { string.find(text, pattern, from, true) } }`
	for range 20 * rounds() {
		text, pattern := "", pick(p, "", "^")
		for range p.IntN(7) {
			text += pick(p, "a", "g", "0", "12", ":", "#", " ")
		}
		for range 1 + p.IntN(3) {
			item := pick(p, "a", ":", ".", "%d", "%x", "%w", "%a", "[^:]", "[1-9]", "[^ag%d]") + pick(p, "", "", "*", "+", "-", "?")
			pattern += pick(p, item, "("+item+")")
		}
		p.eval(Request{Digest: "patterns", Source: source, Args: []string{text, pattern + pick(p, "", "$"), pick(p, "1", "1", "3", "-2")}})
	}
}

func TestTheScriptIsLikeOnRedis(t *testing.T) {
	p := newPair(t)
	for range rounds() {
		prefix := pick(p, "", "{app}")
		encoder := script.NewEncoder(prefix, pick(p, 0, time.Minute, time.Hour))
		keys, holders := []script.Key{script.NewKey(prefix, "a"), script.NewKey(prefix, "b")}, []*script.Args{}
		for i := range 8 {
			millis := script.Millis(time.Duration(i+1) * time.Minute)
			holders = append(holders, &script.Args{
				Key: &keys[p.IntN(2)], Mode: pick(p, script.Exclusive, script.Exclusive, script.Readers, 2, 2), Permit: p.IntN(2),
				Value: script.NewValue(script.Token{Random: [16]byte{byte(i)}}, millis, "label"), Millis: millis, Ticket: fmt.Sprintf("%032d", p.IntN(1000)),
			})
		}
		for range 30 {
			var ops []*script.Op
			for range p.IntN(4) {
				ops = append(ops, p.drawOp(prefix, *pick(p, holders...), *pick(p, holders...)))
			}
			p.eval(encode(&encoder, script.Call{Ops: ops, Wall: time.Now().UnixMicro(), Identification: script.Identification{Identify: p.IntN(3) == 0, Announce: p.IntN(2) == 0}}))
			if p.IntN(10) == 0 {
				p.command("DEL", pick(p, keys...).Lock)
			}
			if key := pick(p, keys...); p.IntN(30) == 0 {
				p.command("SET", pick(p, key.Lock, key.Line(), key.Fence(), key.Holders(), key.Barred()), "rubbish")
			}
		}
		p.compareData()
	}
}

func (p *pair) drawOp(prefix string, args, other script.Args) *script.Op {
	op := &script.Op{Args: &args, Number: time.Now().UnixMicro() + pick[int64](p, 0, 0, -1e9, 1e9, 1e14)}
	op.Verb = pick(p, script.Acquire, script.Acquire, script.Acquire, script.Renew, script.Repair, script.Release, script.Release,
		script.WriteBack, script.Force, script.Join, script.Peek, script.Leave, script.Leave, script.Inspect, script.Clean, 0,
		script.Lapse, script.Swap, script.Claim, script.Restore, script.Spend)
	switch op.Verb {
	case script.WriteBack, script.Swap, script.Claim, script.Restore, script.Spend:
		args.Mode, op.Other = script.Exclusive, other.Value
	case script.Lapse:
		args.Mode, op.Number = script.Exclusive, 90_000
	case script.Force:
		op.Number = 600_000
	case script.Join:
		args.Millis = "25000"
	case 0:
		return script.Note{Age: time.Hour, OtherAge: -1}.Op(prefix, 0, p.simulated.RunID)
	}
	return op
}

// The rest is what a test against a running server cannot time.
func TestTimeIsLikeRedis(t *testing.T) {
	micros := int64(10_900_000)
	s, engine := &Server{Clock: func() int64 { return micros }, Started: micros, Data: Data{}}, NewEngine()
	run := func(args ...string) string {
		reply, err := engine.Eval(s, Request{Source: "return redis.pcall(unpack(ARGV))", Args: args})
		rig.Must(t, err)
		return fmt.Sprint(reply)
	}
	run("SET", "k", "v", "PX", "100")
	micros += 100_999
	if run("PTTL", "k") != "0" {
		t.Error("a key must last through its last millisecond")
	}
	micros++
	if run("PTTL", "k") != "-2" {
		t.Error("a key outlived its last millisecond")
	}
	if info := run("INFO", "server"); !strings.Contains(info, "uptime_in_seconds:1\r") {
		t.Errorf("the uptime is a difference of whole seconds, but INFO says %q", info)
	}
}
