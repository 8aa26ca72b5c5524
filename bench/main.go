// Command bench compares redlock with other Go lock libraries, on servers that it starts on loopback.
// Contenders take turns within each round, so that noise falls on all alike.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime/pprof"
	"time"
)

func main() {
	if err := command(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func command() error {
	p := fullPlan
	flag.Func("only", "run the rows whose names match this `regexp` up to a slash or the end, such as 'cluster|five/64'", func(s string) (err error) {
		p.only, err = rowPattern(s)
		return err
	})
	flag.Func("contenders", "compare those whose names start with this `regexp`, such as 'redlock|bsm'", func(s string) (err error) {
		p.contenders, err = regexp.Compile("^(?:" + s + ")")
		return err
	})
	flag.IntVar(&p.rounds, "rounds", p.rounds, "rounds of each comparison")
	flag.DurationVar(&p.turn, "duration", p.turn, "one contender's turn in a round; rows with few samples take a multiple")
	flag.DurationVar(&p.think, "think", p.think, "a caller's mean pause between cycles, on the network")
	flag.DurationVar(&p.ttl, "ttl", p.ttl, "redlock's TTL and MaxTTL; a run first waits this long for the quarantine to end")
	list := flag.Bool("list", false, "list the rows, and run none")
	chart := flag.String("chart", "", "write an SVG of bar charts to this file, and "+overloadFile+" beside it")
	profile := flag.String("cpuprofile", "", "write a CPU profile to this file; pprof's -tagfocus contender=redlock picks one out")
	flag.Parse()
	switch {
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q; choose rows with -only", flag.Arg(0))
	case p.rounds < 1:
		return errors.New("-rounds must be 1 or more")
	case p.turn <= 0 || p.think < 0:
		return errors.New("-duration must be above 0, and -think 0 or more")
	case p.ttl < time.Second:
		return errors.New("-ttl must be 1s or more")
	case filepath.Base(*chart) == overloadFile:
		return errors.New("-chart needs another name: " + overloadFile + " is written beside it")
	case *list:
		rows, err := p.chosenRows()
		for _, r := range rows {
			fmt.Printf("%-26s %s: %s\n", r.name, r.section, r.title)
		}
		return err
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
	charts, err := run(p, os.Stdout)
	if err != nil || *chart == "" {
		return err
	}
	return charts.write(*chart)
}

// rowPattern matches whole parts of a name, so that "five" does not also choose the network's rows.
func rowPattern(s string) (*regexp.Regexp, error) { return regexp.Compile("^(?:" + s + ")(?:/|$)") }
