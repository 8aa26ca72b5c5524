package main

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redlock/redlock"
)

// heldVariable lists the runs that a command is inside. It grants nothing: an inner run is refused and
// does not re-enter, since two of them side by side would then both be inside the lock.
const heldVariable = "REDLOCK_HELD"

// An outerRun is a run whose job this process belongs to.
type outerRun struct {
	root int // the process that the run's job descends from
	mark string
}

// markOf stands for a key, with its prefix, as held under a label. It names no nodes, whose addresses
// can be spelled in many ways: the label that they report shows whether a run is the one in the way.
func markOf(key, label string) string { return digest(key) + digest(label) }

func digest(text string) string { return fmt.Sprintf("%.8x", sha256.Sum256([]byte(text))) }

// A tie is how this process stands to an outer run.
type tie int

const (
	untied tie = iota // the run has ended, or does not wait for this process
	loose             // in another session, but with a parent in the job, which may be about to leave it as a daemon
	tied              // the run cannot end before this process
)

// outerRuns returns the runs that may be waiting for this process.
func outerRuns() []outerRun {
	runs := ancestorRuns()
	for entry := range strings.SplitSeq(os.Getenv(heldVariable), ",") {
		root, mark, _ := strings.Cut(entry, ":")
		if pid, err := strconv.Atoi(root); err == nil && pid > 0 && !slices.Contains(runs, outerRun{pid, mark}) {
			runs = append(runs, outerRun{pid, mark})
		}
	}
	return slices.DeleteFunc(runs, func(run outerRun) bool { return tieTo(run.root) == untied })
}

func heldAssignment(runs []outerRun) string {
	entries := make([]string, len(runs))
	for i, run := range runs {
		entries[i] = fmt.Sprintf("%d:%s", run.root, run.mark)
	}
	return heldVariable + "=" + strings.Join(entries, ",")
}

// A selfCheck finds out whether a wait for a key is a wait for oneself.
type selfCheck struct {
	client      *redlock.Client
	prefix, key string
}

// suspects returns the outer runs that have the same key, on whatever nodes.
func (c selfCheck) suspects() []outerRun {
	return slices.DeleteFunc(outerRuns(), func(run outerRun) bool { return !strings.HasPrefix(run.mark, digest(c.prefix+c.key)) })
}

// refusal returns an error if the holder is an outer run with at least this tie.
func (c selfCheck) refusal(ctx context.Context, least tie) error {
	if len(c.suspects()) == 0 {
		return nil
	}
	status, _ := c.client.Inspect(ctx, c.key) // without a quorum it has no label
	for _, run := range c.suspects() {
		if run.mark == markOf(c.prefix+c.key, status.Label) && tieTo(run.root) >= least {
			return &exitError{status: exitBusy, reason: fmt.Errorf(
				"%q is held by a redlock run that this one is inside, so it would wait for itself; drop one of the two, or use another key", c.key)}
		}
	}
	return nil
}

// repeat checks until ctx ends, for nodes that could not tell at first, and for a loose tie that lasts.
func (c selfCheck) repeat(ctx context.Context) error {
	for len(c.suspects()) > 0 {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(longWait):
		}
		if err := c.refusal(ctx, loose); err != nil {
			return err
		}
	}
	return nil
}
