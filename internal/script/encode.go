package script

import (
	"strconv"
	"time"
)

// An Encoder turns batches into calls of the script, in RESP. It keeps scratch space, so it serves one goroutine at a time.
type Encoder struct {
	prefix         string
	isTagged       bool // the prefix has a hash tag
	maxTTL         string
	plan, settings []byte
	keys, args     bulks
}

// bulks are strings in RESP, and their number.
type bulks struct {
	encoded []byte
	count   int
}

func (b *bulks) add(texts ...string) {
	for _, text := range texts {
		b.encoded = appendBulk(b.encoded, text)
	}
	b.count += len(texts)
}

func (b *bulks) addCompanions(key *Key, companions ...kind) {
	for _, companion := range companions {
		b.encoded = key.appendArgument(b.encoded, companion)
	}
	b.count += len(companions)
}

func (k *Key) appendArgument(out []byte, companion kind) []byte {
	return append(k.appendName(appendLength(out, '$', k.sizeOf(companion)), companion), '\r', '\n')
}

func (b *bulks) addNumber(n int64) {
	b.encoded = appendNumber(b.encoded, n)
	b.count++
}

func appendLength(out []byte, sigil byte, n int) []byte {
	switch {
	case n < 10:
		return append(out, sigil, '0'+byte(n), '\r', '\n')
	case n < 100:
		return append(out, sigil, '0'+byte(n/10), '0'+byte(n%10), '\r', '\n')
	}
	return append(strconv.AppendInt(append(out, sigil), int64(n), 10), '\r', '\n')
}

func appendBulk[Text string | []byte](out []byte, text Text) []byte {
	return append(append(appendLength(out, '$', len(text)), text...), '\r', '\n')
}

func appendNumber(out []byte, n int64) []byte {
	var digits [20]byte
	return appendBulk(out, strconv.AppendInt(digits[:0], n, 10))
}

// NewEncoder returns the encoder of a client. Its MaxTTL is 0 if it has no quarantine.
func NewEncoder(prefix string, maxTTL time.Duration) Encoder {
	return Encoder{prefix: prefix, isTagged: HasHashTag(prefix), maxTTL: Millis(maxTTL)}
}

// A Call is one run of the script.
type Call struct {
	Ops []*Op
	// Slot is that of its shadows and records. On a shard it is the slot of its operations, and on any other server 0.
	Slot int
	Wall int64 // the client's clock, in microseconds since 1970
	Identification
	// Sweeps has it remove some shadows that have ended, and reply with how many. It excludes Identify.
	Sweeps bool
	// Teaches makes it an EVAL, which brings the script along. That stands in for SCRIPT LOAD, which an ACL may deny.
	Teaches bool
}

// Append appends a call to out. lua/batch.lua describes its layout.
func (e *Encoder) Append(out []byte, c Call) []byte {
	e.plan, e.keys, e.args = e.plan[:0], bulks{encoded: e.keys.encoded[:0]}, bulks{encoded: e.args.encoded[:0]}
	for _, op := range c.Ops {
		e.keys.addCompanions(op.Args.Key, line)
	}
	for _, verb := range [...]Verb{Release, Renew} {
		for _, op := range c.Ops {
			if op.Verb == verb && op.Args.Mode == Exclusive {
				e.keys.addCompanions(op.Args.Key, barred)
			}
		}
	}
	e.settings = e.appendSettings(e.settings[:0], &c, e.keys.count)
	e.keys.encoded = e.appendShadowsKey(e.keys.encoded, c.Slot)
	e.keys.count++
	for _, op := range c.Ops {
		keys, args := e.keys.count, e.args.count
		code := e.add(op)
		e.plan = append(e.plan, code, '0'+byte(e.keys.count-keys), '0'+byte(e.args.count-args))
	}
	if c.Identify {
		if c.SpansSlots {
			e.keys.add(FenceKey(e.prefix, Slots-1-c.Slot))
		}
		e.keys.add(PromotionKey(e.prefix, c.Slot), record(e.prefix, c.Slot, "since"), MaxTTLKey(e.prefix, c.Slot))
	}

	// An identification alone has nine or ten arguments. Past ten, a server that wants a password would not say so.
	out = appendLength(out, '*', 5+e.keys.count+e.args.count)
	if c.Teaches {
		out = appendBulk(appendBulk(out, "eval"), source)
	} else {
		out = appendBulk(appendBulk(out, "evalsha"), digest)
	}
	out = append(appendNumber(out, int64(e.keys.count)), e.keys.encoded...)
	out = appendBulk(appendBulk(out, e.plan), e.settings)
	return append(out, e.args.encoded...)
}

func (e *Encoder) appendSettings(out []byte, c *Call, watched int) []byte {
	errand := "- "
	switch {
	case c.Identify && c.Announce:
		errand = "announce "
	case c.Identify:
		errand = "identify "
	case c.Sweeps:
		errand = "sweep "
	}
	out = append(strconv.AppendInt(append(out, errand...), int64(watched), 10), ' ')
	out = append(strconv.AppendInt(out, max(c.Wall/1000, 0), 10), ' ')
	for _, text := range [...]string{e.maxTTL, " ", c.Seen, " ", e.prefix, Reserved} {
		out = append(out, text...)
	}
	return out
}

// appendShadowsKey appends it as an argument. A prefix with a hash tag has only one, whichever way its server is reached.
func (e *Encoder) appendShadowsKey(out []byte, slot int) []byte {
	if e.isTagged {
		slot = 0
	}
	key := Key{Lock: e.prefix, tag: slotTags()[slot]}
	return key.appendArgument(out, shadows)
}

// add appends the keys and arguments of op, and returns its code.
func (e *Encoder) add(op *Op) byte {
	a, key := op.Args, op.Args.Key
	e.keys.add(key.Lock)
	switch {
	case op.Verb == LeaveNote:
		e.args.add(a.Value, a.Millis)
		e.args.addNumber(op.Number)
	case op.Verb == Clean:
		e.keys.addCompanions(key, holders, barred, fence)
	case op.Verb == Join, op.Verb == Peek, op.Verb == Leave, op.Verb == Inspect:
		e.keys.addCompanions(key, holders)
		e.args.add(a.Ticket, a.Mode.name(), a.Millis)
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
		e.keys.addCompanions(key, fence, holders)
		e.args.add(a.Value, a.Millis)
		e.args.addNumber(op.Number)
		e.addTicket(a)
	case WriteBack:
		e.keys.addCompanions(key, fence)
		e.args.add(a.Value)
		e.args.addNumber(op.Number)
	case Renew:
		e.keys.addCompanions(key, barred)
		e.args.add(a.Value, a.Millis)
	case Repair:
		e.keys.addCompanions(key, fence, barred)
		e.args.add(a.Value, a.Millis)
		e.args.addNumber(op.Number)
	case Release:
		e.args.add(a.Value)
		e.addTicket(a)
	case Force:
		e.keys.addCompanions(key, barred)
		e.args.add(a.Value, a.Millis)
		e.args.addNumber(op.Number)
	case Lapse:
		e.keys.addCompanions(key, barred)
		e.args.add(a.Value, a.Ticket)
		e.args.addNumber(op.Number)
	case Swap:
		e.keys.addCompanions(key, barred, resumed)
		e.args.add(a.Value, op.Other, a.Millis)
	case Claim:
		e.keys.addCompanions(key, barred, resumed, fence)
		e.args.add(a.Value, op.Other)
		e.args.addNumber(op.Number)
	case Restore:
		e.keys.addCompanions(key, barred, resumed)
		e.args.add(a.Value, op.Other)
	case Spend:
		e.keys.addCompanions(key, resumed)
		e.args.add(a.Value, a.Millis, op.Other)
		e.args.addNumber(op.Number)
	}
}

func (e *Encoder) addTicket(a *Args) {
	if a.Ticket != "" {
		e.args.add(a.Ticket)
	}
}

func (e *Encoder) addShared(op *Op) {
	a, key := op.Args, op.Args.Key
	e.keys.addCompanions(key, holders)
	e.args.add(a.Value, a.Millis, a.Mode.name(), a.permit())
	switch op.Verb {
	case Acquire:
		e.args.add(a.Ticket)
	case Release:
		e.keys.addCompanions(key, barred)
		e.args.add(a.Ticket)
	case Renew, Repair, Force:
		e.keys.addCompanions(key, barred)
		e.args.addNumber(op.Number)
	}
}
