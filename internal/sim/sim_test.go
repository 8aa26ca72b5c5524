package sim_test

import (
	"strings"
	"testing"
	"testing/synctest"

	"github.com/redlock/redlock/internal/sim"
	"github.com/redlock/redlock/internal/sim/simredis"
)

// TestSeeds needs nothing but Go. Without the overlay a seed fixes the options and the first faults, but not the
// order of goroutines.
func TestSeeds(t *testing.T) {
	seeds := uint64(4)
	if testing.Short() {
		seeds = 2
	}
	engine, totals := simredis.NewEngine(), sim.Totals{}
	for seed := uint64(1); seed <= seeds; seed++ {
		var trace strings.Builder
		var result sim.Result
		synctest.Test(t, func(*testing.T) { result = sim.Run(engine, seed, sim.Options{Trace: &trace, Limit: 300}) })
		if len(result.Violations) > 0 {
			t.Fatalf("%s\nseed %d: %v\nThis build lacks the overlay, so the seed may not repeat exactly. Try: %s",
				&trace, seed, result.Violations[0], sim.ReplayCommand(seed))
		}
		if result.Totals.Acquisitions() == 0 {
			t.Fatalf("seed %d made no acquisition", seed)
		}
		totals.Add(result.Totals)
	}
	t.Log("\n" + totals.Markdown())
}
