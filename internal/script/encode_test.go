package script

import (
	"slices"
	"strings"
	"testing"
	"time"
)

func TestEveryCallHasAKeyAndFewerThan3999Arguments(t *testing.T) {
	key := NewKey("", "k")
	for _, maxTTL := range []time.Duration{0, time.Second} {
		encoder := NewEncoder("", maxTTL)
		if probe := encoder.Command(nil, Identification{Identify: true}); probe[2] == 0 || len(probe) > 10 {
			t.Errorf("an empty batch has %v keys among %d arguments", probe[2], len(probe))
		}
		for _, verb := range []Verb{Acquire, WriteBack, Renew, Repair, Release, Force, Join, Peek, Clean, note, Leave, Inspect, promotionAge} {
			for _, mode := range []Mode{Exclusive, Readers, 2} {
				op := &Op{Verb: verb, Args: &Args{Key: &key, Mode: mode, Ticket: "1"}}
				if got := len(encoder.Command(slices.Repeat([]*Op{op}, MaxCall), Identification{Identify: true})); got >= 3999 {
					t.Errorf("a call of %c in mode %d has %d arguments", verb, mode, got)
				}
			}
		}
	}
}

func TestLongNamesWeighMore(t *testing.T) {
	short, long := NewKey("locks:", strings.Repeat("k", 200)), NewKey("", strings.Repeat("k", 4096))
	if short.Weight() != 1 || long.Weight() != 13 {
		t.Errorf("the weights are %d and %d, want 1 and 13", short.Weight(), long.Weight())
	}
}
