package waitq

import "testing"

func TestArrivalsRiseUnlessTheClockIsSetFarBack(t *testing.T) {
	const last = 5_000_000
	for wall, want := range map[int64]int64{last + 9: last + 9, last: last + 1, last - 9: last + 1, 1_000_000: 1_000_000, -1: 0} {
		if got := nextArrival(last, wall); got != want {
			t.Errorf("at %d the arrival is %d, want %d", wall, got, want)
		}
	}
}
