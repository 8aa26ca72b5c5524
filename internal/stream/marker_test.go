package stream

import (
	"testing"
	"time"

	"github.com/redlock/redlock/internal/script"
)

// onMarkedStage is onStage for a client with a quarantine, on one server that has a marker.
func onMarkedStage(t *testing.T, story func(s *stage)) {
	t.Helper()
	onColdStage(t, 1, func(s *stage) {
		s.config.MaxTTL, s.first.marker = time.Minute, "first 1 none"
		s.send(script.Peek)
		story(s)
	})
}

func TestAnswersCountOnlyUnderTheMarkerOfTheirSession(t *testing.T) {
	onMarkedStage(t, func(s *stage) {
		for i, wantUnmarked := range []bool{false, true, false} {
			if i == 1 {
				s.first.change(func(*fakeSocket) { s.first.marker = "second 2 flush" })
			}
			a := s.send(script.Acquire).finals(0)[0]
			if a.Err != nil || a.Eligibility.IsUnmarked() != wantUnmarked || IsInterrupted(a.Eligibility.Err) != wantUnmarked {
				t.Errorf("answer %d is %+v, with the eligibility %+v", i, a, a.Eligibility)
			}
		}
		if seen := s.first.stream.lastSeenIn(0); seen != "second" {
			t.Errorf("the stream has last seen %q", seen)
		}
	})
}

func TestAGarbledSweepOrMarkerBreaksTheConnection(t *testing.T) {
	for _, garbled := range []string{"sweep", "hget"} {
		onMarkedStage(t, func(s *stage) {
			s.sleep(sweepPause)
			s.first.set(manner{garbles: garbled})
			if a := s.send(script.Acquire).finals(0)[0]; !IsInterrupted(a.Err) {
				t.Errorf("after a garbled %s, the answer is %+v", garbled, a)
			}
		})
	}
}

func TestSweepsAreRareUntilTheyFindMuch(t *testing.T) {
	onStage(t, 1, func(s *stage) {
		wantSweeps := func(want int) {
			t.Helper()
			s.first.change(func(*fakeSocket) {
				if s.first.sweeps != want {
					t.Errorf("%d sweeps have left %d shadows; want %d sweeps", s.first.sweeps, s.first.ended, want)
				}
			})
		}
		s.first.change(func(*fakeSocket) { s.first.ended = 10*script.FullSweep + 1 })
		s.send(script.Peek)
		s.sleep(time.Minute)
		wantSweeps(1)
		s.send(script.Peek)
		wantSweeps(12)
		s.sleep(time.Minute)
		wantSweeps(12)
	})
}
