package stream

import (
	"reflect"
	"testing"

	"github.com/redlock/redlock/internal/script"
)

func TestABatchIsSharedOnlyWhereItWouldBeTheSame(t *testing.T) {
	var ops []*script.Op
	for _, slot := range []int{2, 1} {
		ops = append(ops, &script.Op{Verb: script.Release, Args: &script.Args{Key: new(script.NewKey("", script.KeyIn(slot)))}})
	}
	type taking struct {
		first  entry
		bySlot bool
	}
	batchOf := func(m *batchMaker, as taking) (batch, string) {
		as.first.op = ops[0]
		m.taken = append(m.taken, as.first, entry{op: ops[1]})
		made, encoded := m.make(as.bySlot, 0)
		return made, string(encoded)
	}
	takings := []taking{{}, {first: entry{isRepeat: true}}, {first: entry{bounces: 1}}, {bySlot: true}}
	for _, before := range takings {
		for _, next := range takings {
			shared := &batchMaker{encoder: script.NewEncoder("", 0)}
			batchOf(shared, before)
			got, gotBytes := batchOf(shared, next)
			want, wantBytes := batchOf(&batchMaker{encoder: script.NewEncoder("", 0)}, next)
			if !reflect.DeepEqual(got, want) || gotBytes != wantBytes {
				t.Errorf("after %+v, %+v got the batch %+v; want %+v", before, next, got, want)
			}
		}
	}
}

func TestEachCallOfABatchCanBeRefusedWhole(t *testing.T) {
	onStage(t, 1, func(s *stage) {
		s.first.set(manner{refusal: errDown})
		for _, r := range s.sendMany(script.Acquire, script.MaxCall+1) {
			s.answer(r, 0, 0, errDown)
		}
		s.first.set(manner{})
		s.answer(s.send(script.Acquire), 0, 0, nil)
	})
}
