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
	//go:embed lua/line.lua
	lineLua string
	//go:embed lua/mutex.lua
	mutexLua string
	//go:embed lua/mend.lua
	mendLua string
	//go:embed lua/shared.lua
	sharedLua string
	//go:embed lua/server.lua
	serverLua string
	//go:embed lua/batch.lua
	batchLua string

	// A script defines its functions anew on every call, and that costs more than taking a lock.
	// So what an uncontended mutex does not need is only defined on demand.
	source = baseLua + mutexLua +
		"local function load_the_rest()\n" + lineLua + mendLua + sharedLua + serverLua + "end\n" +
		batchLua
	digest = func() string {
		sum := sha1.Sum([]byte(source))
		return hex.EncodeToString(sum[:])
	}()
)

// MaxBatch is the most operations of one call, beside as many renewals: a few milliseconds of a server's time.
const MaxBatch = 1024

// A Verb says what an operation does. Its value is the code of its Lua handler; the handlers for
// readers and permits have the same letters in lower case.
type Verb byte

// The verbs, with the fields of [Op] that each uses beside the hold.
const (
	Acquire   Verb = 'A' // Number is the proposal
	WriteBack Verb = 'W' // Number is the fence
	Extend    Verb = 'E'
	Repair    Verb = 'P' // Number is the fence
	Release   Verb = 'R'
	Force     Verb = 'F' // Number is how many milliseconds the hold stays barred
	Stand     Verb = 'S' // the hold's Millis is how long the place lasts
	Leave     Verb = 'L'
	Inspect   Verb = 'I'
	sight     Verb = 'G'
)

// An Op is one request about one lock. Commands point into it, so it must not change once sent.
type Op struct {
	Verb   Verb
	Hold   *Hold
	Number int64
}

// Sight asks how long ago a client first saw this replication id, and records the present if none
// has. The record is kept in the given slot. Read the reply with [Reply.Age].
func Sight(prefix string, slot int, replicationID string) *Op {
	record := companion(prefix, slot, "promoted")
	return &Op{Verb: sight, Hold: &Hold{Key: &Key{Lock: record, Line: record, Slot: slot}, Value: replicationID}}
}

// Age is the answer to [Sight].
func (r Reply) Age() time.Duration { return time.Duration(r.Number-1) * time.Millisecond }

// An Encoder turns batches into commands. It keeps scratch space, so it serves one goroutine.
type Encoder struct {
	Prefix string

	plan       []byte
	keys, args []any
}

// Command returns the EVALSHA that runs ops in order, and then identifies the server if asked to.
func (e *Encoder) Command(ops []*Op, identify bool) []any {
	for _, op := range ops {
		e.keys = append(e.keys, &op.Hold.Key.Line)
	}
	for _, op := range ops {
		keys, args := len(e.keys), len(e.args)
		code := e.add(op)
		e.plan = append(e.plan, code, '0'+byte(len(e.keys)-keys), '0'+byte(len(e.args)-args))
	}
	command := make([]any, 0, 6+len(e.keys)+len(e.args))
	command = append(command, "evalsha", &digest, len(e.keys))
	command = append(command, e.keys...)
	command = append(command, e.Prefix+Marker, string(e.plan), identify)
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
	h, key := op.Hold, op.Hold.Key
	e.keys = append(e.keys, &key.Lock)
	switch {
	case op.Verb == sight:
		e.args = append(e.args, &h.Value)
	case op.Verb == Stand, op.Verb == Leave, op.Verb == Inspect:
		e.keys = append(e.keys, key.Holders())
		e.args = append(e.args, &h.Ticket, h.Mode.sign(), &h.Millis)
	case h.Mode == Exclusive:
		e.addExclusive(op)
	default:
		e.addShared(op)
		return byte(op.Verb) - 'A' + 'a'
	}
	return byte(op.Verb)
}

func (e *Encoder) addExclusive(op *Op) {
	h, key := op.Hold, op.Hold.Key
	switch op.Verb {
	case Acquire:
		e.keys = append(e.keys, &key.Fence)
		e.args = append(e.args, &h.Value, &h.Millis, &op.Number, &h.Ticket)
	case WriteBack:
		e.keys = append(e.keys, &key.Fence)
		e.args = append(e.args, &h.Value, &op.Number)
	case Extend:
		e.keys = append(e.keys, key.Barred())
		e.args = append(e.args, &h.Value, &h.Millis)
	case Repair:
		e.keys = append(e.keys, &key.Fence, key.Barred())
		e.args = append(e.args, &h.Value, &h.Millis, &op.Number)
	case Release:
		e.args = append(e.args, &h.Value, &h.Ticket)
	case Force:
		e.keys = append(e.keys, key.Barred())
		e.args = append(e.args, &h.Value, &h.Ticket, &op.Number)
	}
}

func (e *Encoder) addShared(op *Op) {
	h, key := op.Hold, op.Hold.Key
	e.keys = append(e.keys, key.Holders())
	e.args = append(e.args, &h.Value, &h.Millis, h.Mode.sign(), h.seat())
	switch op.Verb {
	case Acquire, Release:
		e.args = append(e.args, &h.Ticket)
	case Extend, Repair, Force:
		e.keys = append(e.keys, key.Barred())
		e.args = append(e.args, &op.Number)
	}
}
