package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"runtime/pprof"
	"strconv"

	"github.com/redlock/redlock/internal/sim"
	"github.com/redlock/redlock/internal/sim/exact"
	"github.com/redlock/redlock/internal/sim/simredis"
)

// work runs each seed that it reads, and writes its result. Or else it replays one.
func work(s settings) error {
	if !exact.Available() {
		return errors.New("a worker needs the overlay; use run or replay")
	}
	engine := simredis.NewEngine()
	simulate := func(seed uint64, trace io.Writer) (result sim.Result) {
		exact.Run(seed, func() {
			result = sim.Run(engine, seed, sim.Options{Only: s.names(), Trace: trace, Collect: runtime.GC})
		})
		return result
	}
	switch {
	case s.profile != "":
		return profile(s.profile, func() {
			for i := range uint64(20) {
				simulate(s.seed+i, nil)
			}
		})
	case s.trace:
		// Unbuffered, so that a panic leaves the trace that led to it.
		result := simulate(s.seed, os.Stdout)
		fmt.Printf("seed %d: %d acquisitions, digest %016x\n", s.seed, result.Totals.Acquisitions(), result.Digest)
		return failureOf(result)
	}
	results := json.NewEncoder(os.Stdout)
	for seeds := bufio.NewScanner(os.Stdin); seeds.Scan(); {
		seed, err := strconv.ParseUint(seeds.Text(), 10, 64)
		if err != nil {
			return err
		}
		if err := results.Encode(simulate(seed, nil)); err != nil {
			return err
		}
	}
	return nil
}

func profile(path string, run func()) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	if err = pprof.StartCPUProfile(file); err == nil {
		run()
		pprof.StopCPUProfile()
	}
	return errors.Join(err, file.Close())
}

// failureOf returns a seed's first violations, if it has any.
func failureOf(result sim.Result) (err error) {
	for _, v := range result.Violations[:min(len(result.Violations), 5)] {
		err = errors.Join(err, fmt.Errorf("seed %d: %v", result.Seed, v))
	}
	return err
}

func replay(s settings) error {
	return withWorker(s, func(path string) error {
		worker := exec.Command(path, "worker", "-trace", "-seed", strconv.FormatUint(s.seed, 10), "-only", s.only, "-cpuprofile", s.profile)
		worker.Stdout, worker.Stderr = os.Stdout, os.Stderr
		return worker.Run()
	})
}
