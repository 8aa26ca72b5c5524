// Package script is all that the library says to Redis: the Lua script, the names of keys, and the
// encoding of batches and their replies. It does no I/O.
package script

import (
	"crypto/sha1"
	_ "embed"
	"encoding/hex"
	"time"
)

var (
	//go:embed lua/base.lua
	baseLua string
	//go:embed lua/expiry.lua
	expiryLua string
	//go:embed lua/damage.lua
	damageLua string
	//go:embed lua/line.lua
	lineLua string
	//go:embed lua/mutex.lua
	mutexLua string
	//go:embed lua/repair.lua
	repairLua string
	//go:embed lua/shared.lua
	sharedLua string
	//go:embed lua/server.lua
	serverLua string
	//go:embed lua/batch.lua
	batchLua string

	// A script defines its functions anew on every call, and that costs more than taking a lock.
	// So what an uncontended mutex does not need is only defined on demand.
	source = baseLua + mutexLua +
		"function load_the_rest()\nload_the_rest = function() end\n" +
		expiryLua + lineLua + repairLua + sharedLua + serverLua + damageLua + "end\n" +
		batchLua
	digest = func() string {
		sum := sha1.Sum([]byte(source))
		return hex.EncodeToString(sum[:])
	}()
)

const (
	// MaxBatch is the [Key.Weight] of a full batch: a few milliseconds of a server's time.
	MaxBatch = 1024
	// MaxCall is the most operations of one command. It keeps that below the 3,999 arguments that ElastiCache
	// Serverless allows.
	MaxCall = 400
)

// A Verb says what an operation does. Its value is the code of its Lua handler; the handlers for
// readers and permits have the same letters in lower case.
type Verb byte

// The verbs, with the fields of [Op] that each uses beside its Args.
const (
	Acquire      Verb = 'A' // Number is the proposal
	WriteBack    Verb = 'W' // Number is the fence
	Renew        Verb = 'N'
	Repair       Verb = 'P' // Number is the fence
	Release      Verb = 'R'
	Force        Verb = 'F' // Number is how many milliseconds the value stays barred
	Join         Verb = 'J' // takes or keeps a place in line, for Args.Millis
	Peek         Verb = 'K' // says what Join does, and takes no place
	Clean        Verb = 'C'
	note         Verb = 'T'
	Leave        Verb = 'L'
	Inspect      Verb = 'I'
	promotionAge Verb = 'G'
)

// An Op is one request about one lock. Commands point into it, so it must not change once sent.
type Op struct {
	Verb   Verb
	Args   *Args
	Number int64
}

// PromotionAge asks how long ago a client first saw this replication id, and records the present if none
// has. The record is kept in the given slot. Read the reply with [Reply.Age].
func PromotionAge(prefix string, slot int, replicationID string) *Op {
	return &Op{Verb: promotionAge, Args: &Args{Key: recordKey(prefix, slot, "promoted"), Value: replicationID}}
}

func recordKey(prefix string, slot int, kind string) *Key {
	record := companion(prefix, slot, kind)
	return &Key{Lock: record, Line: record, Slot: slot}
}

// noteLife is how long a [Note] is kept: longer than the longest quarantine.
const noteLife = 31 * 24 * time.Hour

// LeaveNote stores a note about the process with this run id, in the given slot.
func LeaveNote(prefix string, slot int, runID string, n Note) *Op {
	args := &Args{Key: recordKey(prefix, slot, "since"), Value: runID, Millis: Millis(n.Age)}
	if n.OtherAge < 0 {
		return &Op{Verb: note, Args: args, Number: -1}
	}
	return &Op{Verb: note, Args: args, Number: n.OtherAge.Milliseconds()}
}

// Age is the answer to [PromotionAge].
func (r Reply) Age() time.Duration { return time.Duration(r.Number-1) * time.Millisecond }

// SessionLength is how long a client may go on sending to a server that it has identified.
const SessionLength = 100 * time.Millisecond

// An Identification says what a command does beside its operations.
type Identification struct {
	Identify bool // it also returns the server's [Identity]
	Announce bool // and records that the client's MaxTTL is in use, for that long after the session
	Slot     int  // of the records that it reads and writes
}

// An Encoder turns batches into commands. It keeps scratch space, so it serves one goroutine.
type Encoder struct {
	prefix       string
	stem, maxTTL string
	plan         []byte
	keys, args   []any
}

// NewEncoder returns the encoder of a client. Its MaxTTL is 0 if it has no quarantine.
func NewEncoder(prefix string, maxTTL time.Duration) Encoder {
	return Encoder{prefix: prefix, stem: prefix + Marker, maxTTL: Millis(maxTTL)}
}

// Command returns the EVALSHA that runs ops in order. lua/batch.lua describes its layout.
func (e *Encoder) Command(ops []*Op, id Identification) []any {
	for _, op := range ops {
		e.keys = append(e.keys, &op.Args.Key.Line)
	}
	for _, op := range ops {
		if op.Verb == Release && op.Args.Mode == Exclusive {
			e.keys = append(e.keys, &op.Args.Key.barred)
		}
	}
	watched := len(e.keys)
	for _, op := range ops {
		keys, args := len(e.keys), len(e.args)
		code := e.add(op)
		e.plan = append(e.plan, code, '0'+byte(len(e.keys)-keys), '0'+byte(len(e.args)-args))
	}
	identify := 0
	if id.Identify {
		if identify = 1; id.Announce {
			identify = 2
		}
		// Also without a quarantine, since some services refuse a script that has no key.
		e.keys = append(e.keys, companion(e.prefix, id.Slot, "since"), MaxTTLKey(e.prefix, id.Slot))
	}
	command := make([]any, 0, 9+len(e.keys)+len(e.args))
	command = append(command, "evalsha", &digest, len(e.keys))
	command = append(command, e.keys...)
	command = append(command, &e.stem, string(e.plan), identify, &e.maxTTL, watched, SessionLength.Milliseconds())
	command = append(command, e.args...)

	clear(e.keys)
	clear(e.args)
	e.plan, e.keys, e.args = e.plan[:0], e.keys[:0], e.args[:0]
	return command
}

// WithSource turns a command into the EVAL that also teaches the server the script. It stands in
// for SCRIPT LOAD, which an ACL may deny.
func WithSource(command []any) []any {
	return append([]any{"eval", &source}, command[2:]...)
}

// add appends the keys and arguments of op, and returns its code. They go in as pointers, which
// go-redis follows, because a string put in an interface is an allocation.
func (e *Encoder) add(op *Op) byte {
	a, key := op.Args, op.Args.Key
	e.keys = append(e.keys, &key.Lock)
	switch {
	case op.Verb == promotionAge:
		e.args = append(e.args, &a.Value)
	case op.Verb == note:
		e.args = append(e.args, &a.Value, &a.Millis, &op.Number, noteLife.Milliseconds())
	case op.Verb == Clean:
		e.keys = append(e.keys, &key.holders, &key.barred, &key.Fence)
	case op.Verb == Join, op.Verb == Peek, op.Verb == Leave, op.Verb == Inspect:
		e.keys = append(e.keys, &key.holders)
		e.args = append(e.args, &a.Ticket, a.Mode.name(), &a.Millis)
	case a.Mode == Exclusive:
		e.addExclusive(op)
	default:
		e.addShared(op)
		return byte(op.Verb) - 'A' + 'a'
	}
	return byte(op.Verb)
}

func (e *Encoder) addExclusive(op *Op) {
	a, key := op.Args, op.Args.Key
	switch op.Verb {
	case Acquire:
		e.keys = append(e.keys, &key.Fence, &key.holders)
		e.args = append(e.args, &a.Value, &a.Millis, &op.Number, &a.Ticket)
	case WriteBack:
		e.keys = append(e.keys, &key.Fence)
		e.args = append(e.args, &a.Value, &op.Number)
	case Renew:
		e.keys = append(e.keys, &key.barred)
		e.args = append(e.args, &a.Value, &a.Millis)
	case Repair:
		e.keys = append(e.keys, &key.Fence, &key.barred)
		e.args = append(e.args, &a.Value, &a.Millis, &op.Number)
	case Release:
		e.args = append(e.args, &a.Value, &a.Ticket)
	case Force:
		e.keys = append(e.keys, &key.barred)
		e.args = append(e.args, &a.Value, &a.Ticket, &op.Number)
	}
}

func (e *Encoder) addShared(op *Op) {
	a, key := op.Args, op.Args.Key
	e.keys = append(e.keys, &key.holders)
	e.args = append(e.args, &a.Value, &a.Millis, a.Mode.name(), a.permit())
	switch op.Verb {
	case Acquire:
		e.args = append(e.args, &a.Ticket)
	case Release:
		e.keys = append(e.keys, &key.barred)
		e.args = append(e.args, &a.Ticket)
	case Renew, Repair, Force:
		e.keys = append(e.keys, &key.barred)
		e.args = append(e.args, &op.Number)
	}
}
