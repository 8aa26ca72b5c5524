package main

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"text/tabwriter"
	"time"

	"github.com/redlock/redlock/internal/rig"
)

// A metric is one column of a comparison.
type metric struct {
	name    string
	lower   bool // is better
	charted bool
}

// An entrant measures one turn, with a value for each metric.
type entrant struct {
	name  string
	turn  func() ([]float64, error)
	rival bool // whether the first entrant is rated against it
}

// enter makes entrants of contenders. The first is ours, and the rest are its rivals.
func enter(contenders []contender, turn func(contender) ([]float64, error)) (entrants []entrant) {
	for i, c := range contenders {
		entrants = append(entrants, entrant{c.name, func() ([]float64, error) { return turn(c) }, i > 0})
	}
	return entrants
}

// compare gives each entrant a turn in every round, starting with another each time. It prints the
// medians, and how many times better the first entrant is than its best rival.
func (b *bench) compare(title string, metrics []metric, entrants []entrant) error {
	samples := make([][][]float64, len(entrants)) // by entrant, metric and round
	for i := range samples {
		samples[i] = make([][]float64, len(metrics))
	}
	for round := range b.rounds {
		for i := range entrants {
			i = (i + round) % len(entrants)
			if err := b.clearLocks(); err != nil {
				return err
			}
			values, err := entrants[i].turn()
			if err != nil {
				return fmt.Errorf("%s: %w", entrants[i].name, err)
			}
			for m, value := range values {
				samples[i][m] = append(samples[i][m], value)
			}
		}
	}

	rows := [][]string{{title}}
	for _, e := range entrants {
		rows = append(rows, []string{"  " + e.name})
	}
	ratios := []string{"  times better than the best rival"}
	for m, metric := range metrics {
		rows[0] = append(rows[0], metric.name)
		chart := panel{title: title + ": " + metric.name, lower: metric.lower}
		var advantages []float64
		for i, e := range entrants {
			s := samples[i][m]
			median := percentile(s, 50)
			rows[i+1] = append(rows[i+1], fmt.Sprintf("%s (%s-%s)", figure(median), figure(slices.Min(s)), figure(slices.Max(s))))
			chart.bars = append(chart.bars, bar{e.name, median})
			if advantage := chart.bars[0].value / median; e.rival && metric.lower {
				advantages = append(advantages, 1/advantage)
			} else if e.rival {
				advantages = append(advantages, advantage)
			}
		}
		if len(advantages) > 0 {
			ratios = append(ratios, fmt.Sprintf("%.2f", slices.Min(advantages)))
		}
		if metric.charted {
			b.panels = append(b.panels, chart)
		}
	}
	if len(ratios) > 1 {
		rows = append(rows, ratios)
	}
	return b.print(rows...)
}

// clearLocks keeps one contender's leftovers from slowing the next.
func (b *bench) clearLocks() error {
	for _, s := range b.servers {
		if err := s.Admin.FlushAll(background).Err(); err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) print(rows ...[]string) error {
	table := tabwriter.NewWriter(b.out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table)
	for _, row := range rows {
		fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	return table.Flush()
}

// figure rounds to three digits, which is more than the noise allows.
func figure(x float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(x, 'g', 3, 64), 64)
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}

// percentile is by nearest rank.
func percentile[T cmp.Ordered](values []T, p int) T {
	return slices.Sorted(slices.Values(values))[(len(values)*p+99)/100-1]
}

func millis(d time.Duration) float64 { return d.Seconds() * 1e3 }

// cpuTime is the processor time, in seconds, of this process and of the servers.
type cpuTime struct{ client, servers float64 }

func readCPU(servers []*rig.Server) (cpu cpuTime, err error) {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		return cpu, err
	}
	cpu.client = time.Duration(usage.Utime.Nano() + usage.Stime.Nano()).Seconds()
	cpu.servers, err = sumInfo(servers, "CPU", "used_cpu_sys", "used_cpu_user")
	return cpu, err
}

// microsEach returns the client's and the servers' processor time since before, for each of n.
func (before cpuTime) microsEach(servers []*rig.Server, n int) ([]float64, error) {
	now, err := readCPU(servers)
	return []float64{(now.client - before.client) * 1e6 / float64(n), (now.servers - before.servers) * 1e6 / float64(n)}, err
}

func sumInfo(servers []*rig.Server, section string, fields ...string) (sum float64, err error) {
	for _, s := range servers {
		for _, field := range fields {
			text, err := s.Info(section, field)
			if err != nil {
				return 0, err
			}
			value, err := strconv.ParseFloat(text, 64)
			if err != nil {
				return 0, err
			}
			sum += value
		}
	}
	return sum, nil
}
