// Command bench compares redlock with other Go lock libraries, on five redis-server processes that
// it starts on loopback. Contenders take turns within each round, so that noise falls on all alike.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"regexp"
	"runtime"
	"runtime/pprof"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/redlock/redlock/internal/rig"
)

// A plan sizes a run.
type plan struct {
	rounds   int
	turn     time.Duration // one contender's share of a round
	hang     time.Duration
	waiters  int // and ten times as many
	leases   int // and ten times as many
	leaseTTL time.Duration
}

var fullPlan = plan{rounds: 5, turn: time.Second, hang: time.Minute, waiters: 1000, leases: 10_000, leaseTTL: 30 * time.Second}

// A bench is one run: its servers, and what it has measured.
type bench struct {
	plan
	servers []*rig.Server
	out     io.Writer
	panels  []panel // for the chart
}

var workloads = []struct {
	name string
	run  func(*bench) error
}{
	{"distinct", (*bench).distinctKeys},
	{"single", (*bench).singleNode},
	{"kinds", (*bench).otherKinds},
	{"hot", (*bench).hotKey},
	{"handover", (*bench).handover},
	{"waiters", (*bench).localWaiters},
	{"leases", (*bench).manyLeases},
	{"hung", (*bench).hungNodes},
}

func main() {
	if err := command(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func command() error {
	p := fullPlan
	flag.IntVar(&p.rounds, "rounds", p.rounds, "rounds of each comparison")
	only := regexp.MustCompile("")
	flag.TextVar(only, "only", only, "run the workloads that match: distinct, single, kinds, hot, handover, waiters, leases, hung")
	chart := flag.String("chart", "", "write an SVG chart to this file")
	profile := flag.String("cpuprofile", "", "write a CPU profile to this file")
	flag.Parse()
	if p.rounds < 1 {
		return errors.New("-rounds must be 1 or more")
	}
	if *profile != "" {
		file, err := os.Create(*profile)
		if err == nil {
			err = pprof.StartCPUProfile(file)
		}
		if err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	panels, err := run(p, only, os.Stdout)
	if err != nil || *chart == "" {
		return err
	}
	return os.WriteFile(*chart, drawChart(panels), 0o644)
}

func run(p plan, only *regexp.Regexp, out io.Writer) ([]panel, error) {
	logging.Disable()
	b := &bench{plan: p, out: out}
	for range 5 {
		server, err := rig.LaunchServer(rig.Config{})
		if err != nil {
			return nil, fmt.Errorf("starting redis-server: %w", err)
		}
		defer server.Close()
		b.servers = append(b.servers, server)
	}
	version, err := b.servers[0].Info("Server", "redis_version")
	if err != nil {
		return nil, err
	}
	fmt.Fprintf(out, "Redis %s, %s, %s/%s, %d cores. Medians of %d rounds, with their range.\n",
		version, runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), p.rounds)

	matched := false
	for _, w := range workloads {
		if only.MatchString(w.name) {
			matched = true
			if err := w.run(b); err != nil {
				return nil, fmt.Errorf("%s: %w", w.name, err)
			}
		}
	}
	if !matched {
		return nil, fmt.Errorf("no workload matches %q; -help lists them", only)
	}
	return b.panels, nil
}
