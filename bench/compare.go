package main

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"runtime/pprof"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"text/tabwriter"
	"time"

	"github.com/redlock/redlock/internal/test/rig"

	"github.com/redis/go-redis/v9"
)

// A metric is one column of a comparison.
type metric struct {
	name    string
	lower   bool // is better
	charted bool
	unrated bool // neither more nor less is better
}

// An entrant measures one turn, with a value for each metric.
type entrant struct {
	name   string
	turn   func() ([]float64, error)
	isPeer bool // it is another library, which ours is rated against
}

func enter(contenders []contender, turn func(contender) ([]float64, error)) (entrants []entrant) {
	for _, c := range contenders {
		entrants = append(entrants, entrant{c.name, func() ([]float64, error) { return turn(c) }, c.isPeer})
	}
	return entrants
}

// compare prints the entrants' medians, and how many times better ours is than the best peer.
func (b *bench) compare(metrics []metric, entrants []entrant) error {
	if entrants = b.chosen(entrants); len(entrants) == 0 {
		return b.printSkipped()
	}
	samples, err := b.takeTurns(len(metrics), entrants)
	if err != nil {
		return err
	}

	lines := [][]string{{b.row.heading()}}
	for _, e := range entrants {
		lines = append(lines, []string{"  " + e.name})
	}
	medians := make([][]float64, len(entrants)) // by entrant and metric
	for m, metric := range metrics {
		lines[0] = append(lines[0], metric.name)
		chart := panel{section: b.row.section, title: b.row.title, metric: metric}
		for i, e := range entrants {
			s := samples[i][m]
			median := percentile(s, 50)
			medians[i] = append(medians[i], median)
			lines[i+1] = append(lines[i+1], medianAndRange(s))
			chart.bars = append(chart.bars, bar{e.name, median})
		}
		if metric.charted {
			b.charts.panels = append(b.charts.panels, chart)
		}
	}
	return b.print(append(lines, ratios(metrics, entrants, medians)...)...)
}

func (b *bench) chosen(entrants []entrant) []entrant {
	return slices.DeleteFunc(entrants, func(e entrant) bool { return b.contenders != nil && !b.contenders.MatchString(e.name) })
}

func (b *bench) printSkipped() error {
	return b.print([]string{b.row.heading() + " is skipped: none of its entrants matches -contenders."})
}

func medianAndRange(samples []float64) string {
	return fmt.Sprintf("%s (%s-%s)", figure(percentile(samples, 50)), figure(slices.Min(samples)), figure(slices.Max(samples)))
}

// takeTurns gives each entrant a turn in every round, starting with another each time. It returns the
// values by entrant, metric and round.
func (b *bench) takeTurns(metrics int, entrants []entrant) ([][][]float64, error) {
	samples := make([][][]float64, len(entrants))
	for i := range samples {
		samples[i] = make([][]float64, metrics)
	}
	for round := range b.rounds {
		for i := range entrants {
			i = (i + round) % len(entrants)
			err := b.clearLocks()
			if err != nil {
				return nil, err
			}
			var values []float64
			pprof.Do(background, pprof.Labels("contender", entrants[i].name), func(context.Context) { values, err = entrants[i].turn() })
			if err != nil {
				return nil, fmt.Errorf("%s: %w", entrants[i].name, err)
			}
			for m := range metrics {
				samples[i][m] = append(samples[i][m], values[m])
			}
		}
	}
	return samples, nil
}

// ratios returns a line that rates ours against the best peer in each metric. Ours comes first, unless it was left out.
func ratios(metrics []metric, entrants []entrant, medians [][]float64) [][]string {
	if entrants[0].name != ours.name || !slices.ContainsFunc(entrants, func(e entrant) bool { return e.isPeer }) {
		return nil
	}
	line := []string{"  ratio to the best peer"}
	for m, metric := range metrics {
		least, best := math.Inf(1), ""
		for i, e := range entrants {
			advantage := medians[0][m] / medians[i][m]
			if metric.lower {
				advantage = 1 / advantage
			}
			if e.isPeer && advantage < least {
				least, best = advantage, e.name
			}
		}
		cell := fmt.Sprintf("%.2f (%s)", least, best)
		if metric.unrated {
			cell = ""
		}
		line = append(line, cell)
	}
	return [][]string{line}
}

// clearLocks keeps one contender's leftovers from slowing the next.
func (b *bench) clearLocks() error {
	for _, s := range b.launched {
		if err := flushUnnoticed(s.Admin); err != nil {
			return err
		}
	}
	return nil
}

// flushUnnoticed keeps redlock's markers and resets the server's counts, or each turn would begin with a quarantine.
func flushUnnoticed(server *redis.Client) error {
	const markerField = "~redlock~"
	hashes, err := server.Keys(background, "*}shadows").Result()
	if err != nil {
		return err
	}
	steps := server.Pipeline()
	steps.FlushAll(background)
	steps.ConfigResetStat(background)
	for _, hash := range hashes {
		if marker := server.HGet(background, hash, markerField).Val(); marker != "" {
			steps.HSet(background, hash, markerField, marker)
		}
	}
	_, err = steps.Exec(background)
	return err
}

func (b *bench) print(lines ...[]string) error {
	table := tabwriter.NewWriter(b.out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table)
	for _, line := range lines {
		fmt.Fprintln(table, strings.Join(line, "\t"))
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
