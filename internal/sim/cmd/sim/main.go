// Command sim runs the simulator on every core. It builds its workers with an overlay on Go's runtime, so that each
// seed repeats exactly. Run it inside the module; docs/testing.md has examples.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/redlock/redlock/internal/sim"
)

const usage = `usage: go run ./internal/sim/cmd/sim <command> [flags]

  run      run seeds until there have been so many acquisitions, and print the totals
  replay   run one seed, and print its trace
  breaks   plant each known break in a copy of the library, and show which checks catch it
  totals   add up the files that run has kept with -state
  faults   list the faults
  crowds   list the crowds

For the flags of one: <command> -h`

// settings are the flags of all commands.
type settings struct {
	seed, twice  uint64
	acquisitions int64
	workers      int
	only, state  string
	planted      string
	keepGoing    bool
	profile      string
	trace        bool
	files        []string
}

func main() {
	if err := dispatch(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func dispatch(args []string) error {
	if len(args) == 0 {
		return errors.New(usage)
	}
	var s settings
	flags := flag.NewFlagSet(args[0], flag.ExitOnError)
	flags.Uint64Var(&s.seed, "seed", 1, "the seed, or the first of them")
	flags.StringVar(&s.only, "only", "", "strike with these faults alone, or run these crowds alone, separated by commas")
	flags.StringVar(&s.planted, "break", "", "plant this break")
	flags.IntVar(&s.workers, "workers", runtime.NumCPU(), "how many seeds run at once")
	var command func(settings) error
	switch args[0] {
	case "run":
		command = run
		flags.Int64Var(&s.acquisitions, "acquisitions", 100_000, "how many to make, those in the state included; crowds count only with -only")
		flags.Uint64Var(&s.twice, "twice", 0, "run one seed in so many twice, and compare")
		flags.StringVar(&s.state, "state", "", "keep the totals and the next seed in this file, and resume from it")
		flags.BoolVar(&s.keepGoing, "keep-going", false, "go on after a seed has failed")
	case "replay":
		command = replay
		flags.StringVar(&s.profile, "cpuprofile", "", "write a profile of this seed and the next 19, and no trace")
	case "breaks":
		command = plantBreaks
		flags.Int64Var(&s.acquisitions, "acquisitions", 1_000_000, "how many a break may survive")
	case "totals":
		command = addUp
	case "faults":
		fmt.Println(strings.Join(sim.FaultNames(), "\n"))
		return nil
	case "crowds":
		fmt.Println(strings.Join(sim.CrowdNames(), "\n"))
		return nil
	case "worker":
		command = work
		flags.BoolVar(&s.trace, "trace", false, "replay the seed")
		flags.StringVar(&s.profile, "cpuprofile", "", "as for replay")
	default:
		return errors.New(usage)
	}
	_ = flags.Parse(args[1:]) // it exits on an error
	if s.files = flags.Args(); len(s.files) > 0 && args[0] != "totals" || s.workers < 1 {
		return errors.New(usage)
	}
	if err := checkNames(s.names()); err != nil {
		return err
	}
	return command(s)
}

func checkNames(names []string) error {
	crowds := 0
	for _, name := range names {
		if slices.Contains(sim.CrowdNames(), name) {
			crowds++
		} else if !slices.Contains(sim.FaultNames(), name) {
			return fmt.Errorf("no fault or crowd is called %q; the commands faults and crowds list them", name)
		}
	}
	if crowds > 0 && crowds < len(names) {
		return errors.New("a crowd runs without faults; give -only either crowds or faults")
	}
	return nil
}

func (s settings) names() []string {
	return strings.FieldsFunc(s.only, func(r rune) bool { return r == ',' })
}

func (s settings) replayCommand(seed uint64) string {
	command := sim.ReplayCommand(seed)
	if s.only != "" {
		command += " -only " + s.only
	}
	if s.planted != "" {
		command += " -break " + s.planted
	}
	return command
}
