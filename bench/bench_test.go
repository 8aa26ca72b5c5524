package main

import (
	"encoding/xml"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/redlock/redlock/internal/rig"
)

// The figures are not judged here: a loaded machine would make that a lottery.
func TestEveryWorkloadRuns(t *testing.T) {
	rig.NeedTool(t, "redis-server", "apt-get install redis-server")
	var out strings.Builder
	tiny := plan{rounds: 1, turn: 30 * time.Millisecond, hang: 300 * time.Millisecond, waiters: 10, leases: 10, leaseTTL: 500 * time.Millisecond}
	panels, err := run(tiny, regexp.MustCompile(""), &out)
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"floor", "rueidislock", "Semaphore", "p99 wait", "next holder", "Local waiters", "Leases held", "hung, to"} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("the report lacks %q:\n%s", want, &out)
		}
	}
	var chart struct {
		Bars []struct{} `xml:"rect"`
	}
	if err := xml.Unmarshal(drawChart(panels), &chart); err != nil || len(chart.Bars) != 1+3*4+2*3 {
		t.Errorf("the chart has %d rectangles, %v", len(chart.Bars), err)
	}
}

func TestRatiosAreAgainstTheBestRival(t *testing.T) {
	fixed := func(name string, rival bool, values ...float64) entrant {
		return entrant{name, func() ([]float64, error) { return values, nil }, rival}
	}
	var out strings.Builder
	b := &bench{plan: plan{rounds: 3}, out: &out}
	err := b.compare("title", []metric{{name: "rate"}, {name: "wait", lower: true}},
		[]entrant{fixed("ours", false, 60, 2), fixed("a", true, 10, 8), fixed("b", true, 20, 50), fixed("floor", false, 100, 1)})
	if err != nil || !regexp.MustCompile(`best rival +3\.00 +4\.00\n`).MatchString(out.String()) {
		t.Errorf("%v:\n%s", err, &out)
	}
}
