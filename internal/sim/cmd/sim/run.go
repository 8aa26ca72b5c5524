package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/redlock/redlock/internal/sim"
)

// A part is what has come of the seeds from First up to Next.
type part struct {
	First, Next uint64
	Only        string
	Commit      string // empty outside a git checkout
	Compared    int
	Failed      []uint64
	Totals      sim.Totals
}

func loadPart(path string, p *part) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return json.Unmarshal(text, p)
}

// save replaces the file whole, so that a run may be stopped at any moment.
func (p *part) save(path string) error {
	if path == "" {
		return nil
	}
	text, err := json.Marshal(p)
	if err != nil {
		return err
	}
	if err := os.WriteFile(path+".new", text, 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

func (p *part) String() string {
	return fmt.Sprintf("Seeds %d to %d: %d acquisitions, %d seeds failed, %d ran twice alike.",
		p.First, p.Next-1, p.Totals.Acquisitions(), len(p.Failed), p.Compared)
}

// made counts the acquisitions toward the goal. Crowds come on top, so that they take no seeds from the faults.
func (p *part) made() int64 {
	if p.Only != "" {
		return p.Totals.Acquisitions()
	}
	return p.Totals.Acquisitions() - p.Totals.InCrowds()
}

func (p *part) failure() error {
	if len(p.Failed) > 0 {
		return fmt.Errorf("these seeds failed: %v", p.Failed)
	}
	return nil
}

func run(s settings) error {
	commit, _ := exec.Command("git", "describe", "--always", "--dirty").Output()
	here := strings.TrimSpace(string(commit))
	p := part{First: s.seed, Next: s.seed, Only: s.only, Commit: here, Totals: sim.Totals{}}
	if err := loadPart(s.state, &p); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if p.Only != s.only {
		return fmt.Errorf("%s is of a run with -only %q", s.state, p.Only)
	}
	if p.Commit != here {
		return fmt.Errorf("%s is of commit %s, and this is %s; check that out, or start another file", s.state, p.Commit, here)
	}
	var err error
	if before := p.Totals.Acquisitions(); p.made() < s.acquisitions {
		err = withWorker(s, func(path string) error {
			cpu, err := p.extend(path, s)
			fmt.Fprintf(os.Stderr, "%v of processor time: %.1f million acquisitions for each core-hour\n",
				cpu.Round(time.Second), float64(p.Totals.Acquisitions()-before)/cpu.Hours()/1e6)
			return err
		})
	}
	fmt.Printf("%v\n\n%s", &p, p.Totals.Markdown())
	return errors.Join(err, p.failure())
}

func (p *part) extend(path string, s settings) (time.Duration, error) {
	var saveErr error
	told := time.Now()
	cpu, err := runSeeds(path, s, p.Next, func(o outcome) bool {
		p.Totals.Add(o.Totals)
		if p.Next++; o.compared {
			p.Compared++
		}
		failure := failureOf(o.Result)
		if failure != nil {
			p.Failed = append(p.Failed, o.Seed)
			fmt.Fprintf(os.Stderr, "%v\nreplay it with: %s\n", failure, s.replayCommand(o.Seed))
		}
		if time.Since(told) > time.Minute {
			told = time.Now()
			fmt.Fprintln(os.Stderr, p)
		}
		saveErr = p.save(s.state)
		return saveErr == nil && (failure == nil || s.keepGoing) && p.made() < s.acquisitions
	})
	return cpu, errors.Join(err, saveErr)
}

// addUp prints the totals of parts that share no seed.
func addUp(s settings) (failure error) {
	parts, totals := make([]part, len(s.files)), sim.Totals{}
	for i, path := range s.files {
		p := &parts[i]
		if err := loadPart(path, p); err != nil {
			return err
		}
		for j, other := range parts[:i] {
			if p.Commit != other.Commit {
				return fmt.Errorf("%s and %s are of different commits", s.files[j], path)
			}
			if p.Only == other.Only && p.First < other.Next && other.First < p.Next {
				return fmt.Errorf("%s and %s have seeds in common", s.files[j], path)
			}
		}
		fmt.Println(p)
		totals.Add(p.Totals)
		failure = errors.Join(failure, p.failure())
	}
	fmt.Print("\n", totals.Markdown())
	return failure
}
