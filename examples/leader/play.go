package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/redlocktest"
)

// scene is how long the play rests on each leader. Watch tells the followers within that time.
const scene = time.Second

// An actor is a candidate that has just been elected. It stands for a process, which the play can stop.
type actor struct {
	*candidate
	stop     context.CancelFunc
	termOver <-chan struct{}
}

// play runs three candidates on embedded nodes, and ends a term in each of the three ways.
// out must be safe for concurrent use.
func play(ctx context.Context, out io.Writer) error {
	nodes := redlocktest.Start(3)
	defer nodes.Close()
	fmt.Fprint(out, "Three candidates campaign on 3 embedded nodes. Set REDLOCK_NODES to run one on real servers.\n\n")

	ctx, end := context.WithCancel(ctx)
	defer end()
	cast, ctx := errgroup.WithContext(ctx)
	elected := make(chan actor)
	for _, name := range []string{"a", "b", "c"} {
		c, err := newCandidate(name, nodes.Addrs(), out)
		if err != nil {
			return err
		}
		defer c.client.Close()
		life, stop := context.WithCancel(ctx)
		c.work = func(ctx context.Context, term int64) error {
			select {
			case <-ctx.Done():
			case elected <- actor{c, stop, ctx.Done()}:
			}
			return c.report(ctx, term)
		}
		cast.Go(func() error {
			if err := c.run(life); !errors.Is(err, redlock.ErrClosed) { // which is the crash below
				return err
			}
			return nil
		})
	}

	for _, act := range []struct {
		story string
		do    func(leader actor)
	}{
		{"The nodes drop the lease of %s. It finds out at its next renewal; until then, only the term tells two leaders apart.",
			func(actor) { nodes.ExpireLocks() }},
		{"%s crashes. The others wait for its lease to run out, in " + ttl.String() + " at most.",
			func(leader actor) { leader.client.Close() }}, // it leaves the key behind
		{"%s is told to stop. It releases the lease, so the next leader need not wait.",
			func(leader actor) { leader.stop() }},
		{"%s is told to stop too. Each term was higher than the last, so a store can refuse a former leader.",
			func(leader actor) { leader.stop() }},
	} {
		select {
		case <-ctx.Done():
		case leader := <-elected:
			time.Sleep(scene)
			fmt.Fprintf(out, "\n"+act.story+"\n", leader.name)
			act.do(leader)
			<-leader.termOver
		}
	}
	end()
	return cast.Wait()
}
