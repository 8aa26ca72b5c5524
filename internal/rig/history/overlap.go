package history

import (
	"cmp"
	"slices"
)

// overlaps calls visit for each hold and key, with the holds of that key that
// were still valid when it began.
func (h History) overlaps(visit func(key string, hold Hold, others []Hold)) {
	var holds []Hold
	for _, hold := range h.Holds {
		if hold = h.covered(hold); !hold.empty() {
			holds = append(holds, hold)
		}
	}
	slices.SortFunc(holds, func(a, b Hold) int { return cmp.Compare(a.From, b.From) })
	open := make(map[string][]Hold)
	for _, hold := range holds {
		for _, key := range hold.Keys {
			others := slices.DeleteFunc(open[key], func(other Hold) bool { return other.To <= hold.From })
			visit(key, hold, others)
			open[key] = append(others, hold)
		}
	}
}

func (h History) checkOverlaps() (found []Violation) {
	h.overlaps(func(key string, hold Hold, others []Hold) {
		if hold.Kind == Semaphore && len(others) >= hold.Permits {
			found = append(found, violated(Permits, "%q has %d permits, but %v joined %v", key, hold.Permits, hold, others))
		}
		for _, other := range others {
			if shared := hold.Kind == other.Kind && (hold.Kind == ReadMutex || hold.Kind == Semaphore); !shared {
				found = append(found, violated(Exclusion, "%v overlaps %v", hold, other))
			}
		}
	})
	return found
}

// Shared reports whether two leases of a kind were ever valid on one key at
// once. Readers and permits that never are would pass every rule.
func (h History) Shared(kind Kind) (shared bool) {
	h.overlaps(func(_ string, hold Hold, others []Hold) {
		shared = shared || hold.Kind == kind && slices.ContainsFunc(others, func(o Hold) bool { return o.Kind == kind })
	})
	return shared
}
