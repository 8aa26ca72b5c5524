package stream

import (
	"slices"

	"github.com/redlock/redlock/internal/script"
)

// A batch is requests that are written together. Streams share it, so it never changes.
type batch struct {
	entries []entry // in the order of their calls
	calls   int
	weight  int
	hasSwap bool
}

// A batchMaker encodes batches, and remembers the last for the other streams of its pass.
type batchMaker struct {
	encoder script.Encoder
	taken   []entry // what a stream is about to send

	last     batch
	lastFrom []entry // as they were taken
	bySlot   bool
	encoded  []byte
	ops      []*script.Op
}

// keptBytes is the most that an idle buffer keeps.
const keptBytes = 1 << 20

// make returns the batch of the entries that were taken, and its bytes, which last until the next call. A shard
// takes a call for each slot.
func (m *batchMaker) make(bySlot bool, wall int64) (batch, []byte) {
	isSame := func(a, b entry) bool { return a.op == b.op && a.bounces == b.bounces && a.isRepeat == b.isRepeat }
	if bySlot != m.bySlot || !slices.EqualFunc(m.taken, m.lastFrom, isSame) {
		m.encode(bySlot, wall)
	}
	clear(m.taken)
	m.taken = m.taken[:0]
	return m.last, m.encoded
}

func (m *batchMaker) encode(bySlot bool, wall int64) {
	entries := slices.Clone(m.taken)
	m.lastFrom, m.bySlot, m.encoded = entries, bySlot, m.encoded[:0]
	if bySlot && len(entries) > 1 {
		m.lastFrom = slices.Clone(entries)
		slices.SortStableFunc(entries, func(a, b entry) int { return a.slot() - b.slot() })
	}
	m.last = batch{entries: entries}
	for i := range entries {
		e := &entries[i]
		m.ops, m.last.weight = append(m.ops, e.op), m.last.weight+e.weight()
		m.last.hasSwap = m.last.hasSwap || e.op.Verb == script.Swap
		e.endsCall = i == len(entries)-1 || len(m.ops) == script.MaxCall || bySlot && e.slot() != entries[i+1].slot()
		if e.endsCall {
			call := script.Call{Ops: m.ops, Wall: wall}
			if bySlot {
				call.Slot = e.slot()
			}
			m.encoded = m.encoder.Append(m.encoded, call)
			m.last.calls++
			clear(m.ops)
			m.ops = m.ops[:0]
		}
	}
}

// forget ends a pass.
func (m *batchMaker) forget() {
	m.last, m.lastFrom = batch{}, nil
	if cap(m.encoded) > keptBytes {
		m.encoded = nil
	}
}
