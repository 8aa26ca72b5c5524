// Package script is all that the library says to Redis: the Lua script, the names of keys, and the
// encoding of batches and their replies. It does no I/O.
package script

import (
	"crypto/sha1"
	_ "embed"
	"encoding/hex"
	"strings"
	"time"
)

var (
	//go:embed lua/head.lua
	headLua string
	//go:embed lua/parts.lua
	partsLua string
	//go:embed lua/base.lua
	baseLua string
	//go:embed lua/shadow.lua
	shadowLua string
	//go:embed lua/marker.lua
	markerLua string
	//go:embed lua/sweep.lua
	sweepLua string
	//go:embed lua/taken.lua
	takenLua string
	//go:embed lua/expiry.lua
	expiryLua string
	//go:embed lua/damage.lua
	damageLua string
	//go:embed lua/line.lua
	lineLua string
	//go:embed lua/turn.lua
	turnLua string
	//go:embed lua/mutex.lua
	mutexLua string
	//go:embed lua/repair.lua
	repairLua string
	//go:embed lua/handover.lua
	handoverLua string
	//go:embed lua/shared.lua
	sharedLua string
	//go:embed lua/permits.lua
	permitsLua string
	//go:embed lua/server.lua
	serverLua string
	//go:embed lua/batch.lua
	batchLua string

	source = headLua + asDefine(baseLua+shadowLua+mutexLua+partsLua+onDemand(
		takenLua+lineLua+turnLua,                                     // WAITING
		expiryLua+permitsLua+sharedLua,                               // SHARING
		repairLua+handoverLua+markerLua+serverLua+sweepLua+damageLua, // THE_REST
	)) + batchLua
	digest = func() string {
		sum := sha1.Sum([]byte(source))
		return hex.EncodeToString(sum[:])
	}()
)

// asDefine wraps all the parts in the function define, which runs the first of them once.
func asDefine(parts string) string {
	return "local function define()\nif parts then return parts end\nparts = {}\n" + parts + "return parts\nend\n"
}

// onDemand wraps the further parts for define_up_to of base.lua. Each is inside the one before, and sees its locals.
func onDemand(parts ...string) string {
	const start = "function define_next()\n"
	return start + strings.Join(parts, start) + strings.Repeat("end\n", len(parts))
}

const (
	// MaxBatch is the [Key.Weight] of a full batch: a few milliseconds of a server's time.
	MaxBatch = 1024
	// MaxCall is the most operations of one call. It keeps that below the 3,999 arguments that ElastiCache
	// Serverless allows.
	MaxCall = 400
	// FullSweep is how many shadows a sweep removes before it leaves the rest to the next.
	FullSweep = 256
)

// A Verb says what an operation does. Its value is the code of its Lua handler; the handlers for
// readers and permits have the same letters in lower case.
type Verb byte

// The verbs, with the fields of [Op] that each uses beside its Args.
const (
	Acquire   Verb = 'A' // Number is the proposal
	WriteBack Verb = 'W' // Number is the fence
	Renew     Verb = 'N'
	Repair    Verb = 'P' // Number is the fence
	Release   Verb = 'R'
	Lapse     Verb = 'X' // a release that leaves the key Number milliseconds at most
	Swap      Verb = 'S' // puts the value in the place of Other, with a whole TTL
	Claim     Verb = 'Q' // puts the value in the place of Other, and keeps its expiry; Number is the proposal
	Restore   Verb = 'B' // undoes a Claim of Other
	Spend     Verb = 'U' // deletes a handle's value, records for Millis that it was resumed, and leaves the key of Other Number milliseconds at most
	Force     Verb = 'F' // bars the value for Number milliseconds, and leaves its key Args.Millis at most
	Join      Verb = 'J' // takes or keeps a place in line, for Args.Millis
	Peek      Verb = 'K' // says what Join does, and takes no place
	Clean     Verb = 'C'
	LeaveNote Verb = 'T'
	Leave     Verb = 'L'
	Inspect   Verb = 'I'
)

// Acquires reports whether the verb asks for a new grant. On a mutex, it draws a fence.
func (v Verb) Acquires() bool { return v == Acquire || v == Claim }

// Places reports whether the verb may put its value on a server that lacked it.
func (v Verb) Places() bool { return v.Acquires() || v == Swap || v == Repair }

// MayRepeat reports whether a request may be sent again after its reply was lost. An acquire would find its own key and
// say busy. The first copy of a swap could land after the handle has been used, and bring that back.
func (v Verb) MayRepeat() bool { return !v.Acquires() && v != Swap }

// GivesBack reports whether the verb ends its value's hold of the key. Such a request is retried until it has run.
func (v Verb) GivesBack() bool { return v == Release || v == Lapse || v == Restore || v == Spend }

// An Op is one request about one lock. It must not change once sent.
type Op struct {
	Verb   Verb
	Args   *Args
	Number int64
	Other  string // a second lock value
}

// Op stores the note, about the process with this run id, in the given slot.
func (n Note) Op(prefix string, slot int, runID string) *Op {
	args := &Args{Key: new(NewKey(prefix, record("", slot, "since"))), Value: runID, Millis: Millis(n.Age)}
	if n.OtherAge < 0 {
		return &Op{Verb: LeaveNote, Args: args, Number: -1}
	}
	return &Op{Verb: LeaveNote, Args: args, Number: n.OtherAge.Milliseconds()}
}

// SessionLength is how long a client may go on sending to a server that it has identified.
const SessionLength = 100 * time.Millisecond

// An Identification says what a call does beside its operations.
type Identification struct {
	Identify   bool   // it also returns the server's [Identity]
	Announce   bool   // and records that the client's MaxTTL is in use, for that long after the session
	SpansSlots bool   // it also names a key of another slot, which it does not touch
	Seen       string // the id of the marker that the client has last found there, if any
}
