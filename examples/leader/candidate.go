package main

import (
	"context"
	"errors"
	"log"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/redlock/redlock"
)

// office is the key whose holder is the leader.
const office = "leader"

// A candidate is one process's part in the election. This file is the part to copy.
type candidate struct {
	name   string
	client *redlock.Client
	log    *log.Logger
	// work is what only the leader does. It must stop when ctx ends, and give the term to each store that it writes to.
	work func(ctx context.Context, term int64) error
}

// run takes part until ctx ends, and has given up the office when it returns. It returns an error
// if the work fails, or if the set-up is wrong in a way that no retry can mend.
func (c *candidate) run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return c.campaign(ctx) })
	group.Go(func() error { c.follow(ctx); return nil })
	return group.Wait()
}

// campaign leads for one term after another. It needs no pause between them: Do waits in line, and through outages.
func (c *candidate) campaign(ctx context.Context) error {
	lock := c.client.Mutex(office, redlock.WithLabel(c.name))
	for ctx.Err() == nil {
		c.log.Print("campaigns")
		err := lock.Do(ctx, c.lead)
		ran, led := errors.AsType[*redlock.RunError](err)
		switch {
		case led && errors.Is(ran.Lost, redlock.ErrLost):
			c.log.Printf("has lost the lead: %v", ran.Lost)
		case err == nil:
			c.log.Print("has stepped down")
		case led || ctx.Err() == nil:
			return err
		}
	}
	return nil
}

// lead runs under the lease. The fence serves as the term: it is higher for each leader, though not by one.
func (c *candidate) lead(ctx context.Context) error {
	term, err := redlock.Fence(ctx, office)
	if err != nil {
		return err
	}
	c.log.Printf("leads in term %d", term)
	if err := c.work(ctx, term); ctx.Err() == nil || !errors.Is(err, context.Canceled) {
		return err
	}
	return nil // it stopped because it was told to
}

// follow tells who leads. That is a hint, good for routing requests: only the lease entitles anyone to act as the leader.
func (c *candidate) follow(ctx context.Context) {
	for status, err := range c.client.Watch(ctx, office) {
		switch {
		case errors.Is(err, redlock.ErrClosed):
		case errors.Is(err, redlock.ErrQuarantined):
			c.log.Printf("waits for servers that have just started: %v", err)
		case err != nil:
			c.log.Printf("cannot tell who leads: %v", err)
		case status.Label == "": // the key is free, or rivals have split the vote
			c.log.Print("sees no leader")
		case status.Label != c.name:
			c.log.Printf("follows %q", status.Label)
		}
	}
}

// report stands for the leader's real work, such as running a schedule.
func (c *candidate) report(ctx context.Context, term int64) error {
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(5 * time.Second):
			// Timers are late after a pause, and so is the end of ctx. Fence reads the clock.
			if _, err := redlock.Fence(ctx, office); err != nil {
				return err
			}
			c.log.Printf("is at work in term %d", term)
		}
	}
}
