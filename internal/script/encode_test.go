package script_test

import (
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/test/wire"
)

const prefix = "my app:"

func commandOf(t *testing.T, encoder *script.Encoder, call script.Call) []string {
	t.Helper()
	commands, rest := wire.Commands(encoder.Append(nil, call))
	if len(commands) != 1 || len(rest) > 0 {
		t.Fatalf("a call is %d commands and %d bytes", len(commands), len(rest))
	}
	return commands[0]
}

// everyOp has each verb in each of its modes, with just the fields that it sends.
func everyOp() (ops []*script.Op) {
	const value, millis, ticket, other, number = "a\r\nvalue", "10000", "ticket", "other", 1_800_000_000_000_001
	add := func(op script.Op, args script.Args) {
		args.Key = new(script.NewKey(prefix, strings.Repeat("k", 1+len(ops)*4))) // with lengths of one to three digits
		op.Args = &args
		ops = append(ops, &op)
	}
	for _, ticket := range []string{"", ticket} {
		add(script.Op{Verb: script.Acquire, Number: number}, script.Args{Value: value, Millis: millis, Ticket: ticket})
		add(script.Op{Verb: script.Release}, script.Args{Value: value, Ticket: ticket})
	}
	add(script.Op{Verb: script.WriteBack, Number: number}, script.Args{Value: value})
	add(script.Op{Verb: script.Renew}, script.Args{Value: value, Millis: millis})
	add(script.Op{Verb: script.Lapse, Number: 5}, script.Args{Value: value, Ticket: ticket})
	add(script.Op{Verb: script.Swap, Other: other}, script.Args{Value: value, Millis: millis})
	add(script.Op{Verb: script.Claim, Other: other, Number: number}, script.Args{Value: value})
	add(script.Op{Verb: script.Restore, Other: other}, script.Args{Value: value})
	add(script.Op{Verb: script.Spend, Other: other, Number: 5}, script.Args{Value: value, Millis: millis})
	add(script.Op{Verb: script.LeaveNote, Number: -1}, script.Args{Value: value, Millis: millis})
	add(script.Op{Verb: script.Clean}, script.Args{})
	for _, mode := range []script.Mode{script.Exclusive, script.Readers, 12} {
		held := script.Args{Mode: mode, Permit: mode.Permits() / 2, Value: value, Millis: millis}
		add(script.Op{Verb: script.Repair, Number: number}, held)
		add(script.Op{Verb: script.Force, Number: 5}, held)
		for _, verb := range []script.Verb{script.Join, script.Peek, script.Leave, script.Inspect} {
			add(script.Op{Verb: verb}, script.Args{Mode: mode, Ticket: ticket, Millis: millis})
		}
		if mode != script.Exclusive {
			add(script.Op{Verb: script.Renew}, held)
			held.Ticket = ticket
			add(script.Op{Verb: script.Acquire}, held)
			add(script.Op{Verb: script.Release}, held)
		}
	}
	return ops
}

func TestACallDecodesToWhatWasEncoded(t *testing.T) {
	ops := everyOp()
	calls := []script.Call{
		{Ops: ops, Wall: 1_800_000_000_000_000},
		{Sweeps: true},
		{Identification: script.Identification{Identify: true, Seen: "a1:0/5"}, Teaches: true},
		{Identification: script.Identification{Identify: true, Announce: true}, Ops: ops[:2]},
	}
	for _, op := range ops {
		calls = append(calls, script.Call{Ops: []*script.Op{op}})
	}
	encoder := script.NewEncoder(prefix, time.Minute) // one for all, so that what a call leaves in it would show
	for i, call := range calls {
		got, want := wire.Decode(commandOf(t, &encoder, call)), wire.Call{Call: call, Prefix: prefix, MaxTTL: time.Minute}
		for j := range min(len(got.Ops), len(want.Ops)) {
			if got, want := got.Ops[j], want.Ops[j]; !reflect.DeepEqual(got, want) {
				t.Fatalf("in call %d, %+v with %+v reads as %+v with %+v", i, want, want.Args, got, got.Args)
			}
		}
		if !reflect.DeepEqual(got, want) {
			t.Errorf("call %d is %+v, and reads as %+v", i, want, got)
		}
	}
}

func TestEveryCallHasAKeyAndFewerThan3999Arguments(t *testing.T) {
	identification := script.Identification{Identify: true, SpansSlots: true}
	for _, maxTTL := range []time.Duration{0, time.Second} {
		encoder := script.NewEncoder(prefix, maxTTL)
		if empty := commandOf(t, &encoder, script.Call{Identification: identification}); empty[2] == "0" || len(empty) > 10 {
			t.Errorf("an empty batch has %v keys among %d arguments", empty[2], len(empty))
		}
		for _, op := range everyOp() {
			full := script.Call{Ops: slices.Repeat([]*script.Op{op}, script.MaxCall), Identification: identification}
			if got := len(commandOf(t, &encoder, full)); got >= 3999 {
				t.Errorf("a call of %c in mode %d has %d arguments", op.Verb, op.Args.Mode, got)
			}
		}
	}
}
