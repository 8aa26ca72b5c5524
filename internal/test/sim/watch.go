package sim

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/redlock/redlock/internal/script"
)

// An exchange is one command on a connection, and its reply.
type exchange struct {
	scriptCall // zero for any other command
	verb       string
	read       []string  // the key and the field of an HGET
	left       time.Time // by the client's clock
	written    time.Duration
	// These are set when it has run.
	reply any
	ran   time.Duration
	era   int
	young bool // its process was one that must not vote
	end   int  // of its reply, among the connection's bytes
	// mayBeSkipped says that the client may have given up on it, after a node timeout without any reply.
	mayBeSkipped bool
}

func (e *exchange) isNote() bool {
	return len(e.meant.Ops) == 1 && e.meant.Ops[0].Verb == script.LeaveNote
}

// requests returns the operations that are about locks.
func (e *exchange) requests() []*script.Op {
	if e.isNote() {
		return nil
	}
	return e.meant.Ops
}

// answer returns the reply to one of them.
func (e *exchange) answer(i int) script.Reply {
	switch reply := e.reply.(type) {
	case error:
		return script.Reply{Err: reply}
	case []any:
		return script.ParseReply(reply[i])
	}
	return script.ParseReply(e.reply)
}

// watchWrite sees a command as the client writes it.
func (c *conn) watchWrite(command []string) *exchange {
	e := &exchange{verb: command[0], left: c.client.clock.mono(), written: c.now()}
	switch e.verb {
	case "hello":
	case "hget":
		e.read = command[1:]
	default:
		e.scriptCall = decodeCall(command)
		c.checkSettings(e)
	}
	if e.verb == "eval" {
		c.expect(justEnough, c.lacks > 0, "%v sends %v the whole script unasked", c.client, c.node)
		c.lacks--
	}
	if len(c.owed) == 0 {
		c.owesSince = e.left
	}
	c.owed = append(c.owed, e)
	for _, op := range e.requests() {
		c.requests, c.verbs = c.requests+1, append(c.verbs, byte(op.Verb))
		c.watchRequest(op)
	}
	return e
}

// checkSettings keeps the model, which goes by what is written, from taking a client's word for its own options.
func (c *conn) checkSettings(e *exchange) {
	maxTTL := (c.client.maxTTL + ms - 1).Truncate(ms)
	if !c.client.quarantines {
		maxTTL = 0
	}
	if e.meant.Prefix != c.prefix || e.meant.MaxTTL != maxTTL {
		c.expect(orderlyRequests, false, "%v sends the prefix %q and a MaxTTL of %v", c.client, e.meant.Prefix, e.meant.MaxTTL)
	}
}

// watchRead sees the replies that a read completes, just before the client does.
func (c *conn) watchRead(n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.client.awaitResume()
	now := c.client.clock.mono()
	if now.Sub(c.owesSince) >= c.timeout {
		for _, e := range c.owed {
			e.mayBeSkipped = true
		}
	}
	for c.read += n; c.hasReadOldest(); c.owed = c.owed[1:] {
		e := c.owed[0]
		if len(e.meant.Ops) > 0 {
			c.owesSince = now
		}
		c.watchReply(e)
		c.owed[0] = nil
	}
}

// hasReadOldest reports whether the client has the oldest reply that it is owed. It takes a batch's only with the read of the marker that follows.
func (c *conn) hasReadOldest() bool {
	if len(c.owed) == 0 {
		return false
	}
	last := c.owed[0]
	if len(c.owed) > 1 && c.owed[1].verb == "hget" {
		last = c.owed[1]
	}
	return last.end != 0 && last.end <= c.read
}

func (c *conn) watchReply(e *exchange) {
	if e.ran != 0 {
		c.answered = c.now()
		if c.era != e.era {
			c.era, c.eraSeen = e.era, c.now()+c.timeout // its session may be from the era before
		}
		if d := c.process.disguise; d != nil && e.meant.Identify && e.written > d.since && c.identified == 0 {
			c.identified = c.now()
		}
	}
	for i, op := range e.requests() {
		reply := e.answer(i)
		if call := c.callOf(op.Args.Value); call != nil && call.client == c.client {
			call.noteAnswer(op, &reply, c.node.index, e)
		}
		if c.tracing() {
			c.tracef("    %v, %v: %s", c.client, c.node, describe(op, &reply, e))
		}
	}
}

// noteExposure follows a call that has run. A client that knows better tells the server of its disguise before it
// writes anything else, unless it has cause to doubt its own clocks.
func (c *conn) noteExposure(e *exchange) {
	d, hasTold := c.sawThrough, c.identified != 0 && (e.written > c.identified || e.isNote() && e.written == c.identified)
	if d != nil && c.process.disguise == d && hasTold && c.client.leapt < c.lastOld-c.timeout-script.SessionLength {
		d.exposed = true
	}
}

func (c *conn) watchRequest(op *script.Op) {
	call := c.callOf(op.Args.Value)
	if op.Verb == script.Swap && call.swapped == 0 {
		_, call.swapped = c.client.clock.read()
	}
	switch {
	case op.Verb == script.Force:
		call.forced = true
		trust, _, _ := script.ParseValue(op.Args.Value)
		c.expect(orderlyRequests, time.Duration(op.Number)*ms >= 2*trust+c.timeout-ms, "a value of call %d is barred for only %d ms", call.id, op.Number)
	case op.Verb == script.Spend: // it cuts the heir's key, and may land after that has been renewed
		heir := c.callOf(op.Other)
		c.expect(orderlyRequests, op.Number == max(heir.ttl, heir.minHold).Milliseconds(), "call %d cuts its key to %d ms", heir.id, op.Number)
	case op.Verb.Places(), op.Verb.GivesBack(), op.Verb == script.Renew, op.Verb == script.WriteBack:
		call.checkRequest(op, c.node.index)
	}
	if !op.Verb.Places() && op.Verb != script.Renew {
		return
	}
	call.grantOf(op.Args.Key, op.Args.Value).sentTo[c.node.index] = true
	if op.Verb == script.Acquire || op.Verb == script.Repair { // which may land after the release
		if millis := number(op.Args.Millis); time.Duration(millis)*ms <= call.trust() {
			c.report.Applied[briefTaking]++
		} else {
			c.expect(briefTaking, false, "call %d takes %q for %d ms", call.id, op.Args.Key.Name, millis)
		}
	}
	if op.Verb == script.Acquire && strings.Contains(op.Args.Value, ".m") != (max(call.ttl, call.minHold) > call.trust()) {
		c.expect(orderlyRequests, false, "call %d has the value %q, with a TTL of %v", call.id, op.Args.Value, call.ttl)
	}
	if op.Verb != script.Renew && op.Verb != script.Repair {
		return
	}
	// A request may wait in its queue for a node timeout.
	queued := c.client.clock.mono().Add(-c.timeout)
	if call.over.IsZero() || !queued.After(call.over) || call.minHold > 0 && !queued.After(call.holdEnds) {
		c.report.Applied[noOrphanRenewal]++
	} else {
		c.expect(noOrphanRenewal, false, "%q is renewed on %v, though no lease of call %d is valid", op.Args.Key.Name, c.node, call.id)
	}
}

func number(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64)
	return n
}

// callOf returns the call that a lock value is of, by its label, or nil for any other text.
func (w *world) callOf(value string) *call {
	_, label, _ := strings.Cut(value, labelPrefix)
	if id, err := strconv.Atoi(label); err == nil {
		return w.calls[id]
	}
	return nil
}

// void notes that a value's lease on a key has no guarantee from now on.
func (w *world) void(value, key string) {
	if c := w.callOf(value); c != nil {
		c.void(key, w.now())
	}
}

var verbNames = map[script.Verb]string{
	script.Acquire: "acquire", script.WriteBack: "write back", script.Renew: "renew", script.Repair: "repair",
	script.Release: "release", script.Force: "force", script.Join: "join", script.Leave: "leave", script.Inspect: "inspect",
	script.Peek: "peek", script.Clean: "clean", script.Lapse: "let lapse", script.Swap: "swap", script.Claim: "claim", script.Restore: "restore", script.Spend: "spend",
}

func describe(op *script.Op, a *script.Reply, e *exchange) string {
	text := fmt.Sprintf("%s %q", verbNames[op.Verb], op.Args.Key.Name)
	if token, label, ours := strings.Cut(strings.TrimPrefix(op.Args.Value, "redlock:"), labelPrefix); ours {
		text += fmt.Sprintf(" for call %s (%.4s)", label, token)
	}
	switch {
	case a.Err != nil:
		text += ": " + a.Err.Error()
	case a.IsBarred():
		text += ": barred"
	case a.IsStillHeld():
		text += ": still held"
	case a.Number == 0:
		text += ": no"
	case a.Number == 1:
		text += ": yes"
	default:
		text += fmt.Sprintf(": yes, %d", a.Number)
	}
	if e.young {
		text += ", too young to vote"
	}
	if e.mayBeSkipped {
		text += ", late"
	}
	return text
}
