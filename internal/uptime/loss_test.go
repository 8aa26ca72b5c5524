package uptime

import (
	"testing"
	"time"

	"github.com/redlock/redlock/internal/script"
)

func TestTheOldestMarkerCounts(t *testing.T) {
	old := script.Marker{Text: "old", Loss: script.Flush, Age: time.Hour}
	young := script.Marker{Text: "young", Loss: script.Eviction, Age: time.Second}
	for _, c := range []struct {
		markers []script.Marker
		loss    script.Loss
		age     time.Duration
	}{
		{[]script.Marker{young}, script.Eviction, time.Second},
		{[]script.Marker{young, old}, script.Flush, time.Hour},
		{[]script.Marker{old, young}, script.Flush, time.Hour},
		{[]script.Marker{young, {Text: "whole"}}, script.NoLoss, 0},
	} {
		now, tracker := time.Now(), new(Tracker)
		found := tracker.Observe(Contact{Identity: script.Identity{RunID: "a"}, Markers: c.markers, Sent: now, Received: now})
		if found.Loss != c.loss || found.LossAge != c.age {
			t.Errorf("%+v give the loss %d, %v ago", c.markers, found.Loss, found.LossAge)
		}
	}
}
