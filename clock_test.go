package redlock

import (
	"errors"
	"testing"
	"time"
)

func TestValidityAllowsForDriftAndRounding(t *testing.T) {
	for _, c := range []struct {
		ttl   time.Duration
		drift float64
		want  time.Duration
	}{
		{10 * time.Second, 0.01, 9898 * time.Millisecond},
		{time.Second, 0, 998 * time.Millisecond},
		{shortestTTL, maxDrift, 3 * time.Millisecond},
		{longestTTL, 0.5, 15*24*time.Hour - 2*time.Millisecond},
	} {
		if got := validity(c.ttl, c.drift); got != c.want {
			t.Errorf("validity(%v, %v) = %v, want %v", c.ttl, c.drift, got, c.want)
		}
	}
}

func TestADeadlinePassesByEitherClock(t *testing.T) {
	now := time.Now()
	start := instant{now, now.UnixMicro()}
	deadline := start.add(time.Second)
	for _, c := range []struct {
		name       string
		mono, wall time.Duration
		want       bool
	}{
		{"just before", time.Second - time.Microsecond, time.Second - time.Microsecond, false},
		{"on the dot", time.Second, time.Second, true},
		{"after a suspend", 0, time.Hour, true},
		{"with the wall clock set back", time.Second, -time.Hour, true},
	} {
		now := instant{start.mono.Add(c.mono), start.wall + c.wall.Microseconds()}
		if got := deadline.passed(now); got != c.want {
			t.Errorf("%s: passed = %v", c.name, got)
		}
	}
}

func TestProposalsStayInTheRangeOfFences(t *testing.T) {
	for wall, want := range map[int64]int64{-5: 1, 1_800_000_000_000_001: 1_800_000_000_000_001, maxProposal: maxProposal} {
		if got, err := (instant{wall: wall}).proposal(); got != want || err != nil {
			t.Errorf("at %d the proposal is %d, %v", wall, got, err)
		}
	}
	if _, err := (instant{wall: maxProposal + 1}).proposal(); !errors.Is(err, ErrInvalid) {
		t.Errorf("a clock past the range gave %v", err)
	}
}

func TestQuarantineOutlastsTheTTLDespiteWholeSeconds(t *testing.T) {
	for ttl, want := range map[time.Duration]time.Duration{
		shortestTTL: 2 * time.Second, time.Second: 2 * time.Second, 1001 * time.Millisecond: 3 * time.Second,
	} {
		if got := restartQuarantine(ttl) + time.Second; got != want {
			t.Errorf("with a MaxTTL of %v a server votes at an uptime of %v, want %v", ttl, got, want)
		}
	}
}
