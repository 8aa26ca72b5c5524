package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/redlock/redlock"
)

type semaphoreCase struct {
	permits, callers, clients int
	hold                      time.Duration
}

func (c semaphoreCase) String() string {
	if c.clients == 1 {
		return fmt.Sprintf("%d permits held for %v, %d callers in one client", c.permits, c.hold, c.callers)
	}
	return fmt.Sprintf("%d permits held for %v, %d callers over %d clients", c.permits, c.hold, c.callers, c.clients)
}

// fullSemaphores shows how much of a semaphore is put to use by callers that never pause.
func (b *bench) fullSemaphores(nodes int) error {
	d, closeAll, err := b.distantForOurs(nodes, time.Millisecond)
	if err != nil {
		return err
	}
	defer closeAll()
	lines := [][]string{{b.row.heading(), "mean permits in use", "% of the most possible"}}
	for _, c := range b.crowds.semaphores {
		if err := b.clearLocks(); err != nil {
			return err
		}
		mean, err := b.permitsInUse(d, c)
		if err != nil {
			return fmt.Errorf("%v: %w", c, err)
		}
		lines = append(lines, figures(c.String(), mean, 100*mean/float64(min(c.permits, c.callers))))
	}
	return b.print(lines...)
}

// permitsInUse averages over time, after a warm-up. A permit is in use from the return of its
// acquire to the call of its release.
func (b *bench) permitsInUse(d deployment, c semaphoreCase) (float64, error) {
	clients, closeAll, err := openClients(d, c.clients)
	if err != nil {
		return 0, err
	}
	defer closeAll()
	key, hold, start := freshKey(), c.hold, time.Now()
	from, to := b.turn+hold, 5*b.turn+3*hold
	// Not a deadline, which the library could act on.
	ctx, cancel := context.WithCancel(background)
	defer cancel()
	defer time.AfterFunc(to, cancel).Stop()

	var holders, used atomic.Int64
	callers, ctx := errgroup.WithContext(ctx)
	for i := range c.callers {
		lock := clients[i%len(clients)].Semaphore(key, c.permits)
		callers.Go(func() error {
			sleep(ctx, rand.N(hold)) // callers in step would flatter a library that batches
			for ctx.Err() == nil {
				err := lock.Do(ctx, func(context.Context) error {
					defer holders.Add(-1)
					if n := holders.Add(1); n > int64(c.permits) {
						return fmt.Errorf("%d callers held a permit at once", n)
					}
					entered := time.Since(start)
					time.Sleep(hold)
					used.Add(int64(max(min(time.Since(start), to)-max(entered, from), 0)))
					return nil
				})
				if _, ran := errors.AsType[*redlock.RunError](err); ran || (err != nil && ctx.Err() == nil) {
					return err
				}
			}
			return nil
		})
	}
	err = callers.Wait()
	return float64(used.Load()) / float64(to-from), err
}
