package sim

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/test/sim/check"
)

// handOver works under a lock, detaches it, and has a queue deliver the handle any number of times.
func (c *client) handOver() {
	kind, keys := mutex, []string{c.account()}
	if c.chance(0.3) {
		kind, keys = multiMutex, c.someAccounts()
	}
	from := c.acquire(c.ctx, c.drawRequest(kind, keys...))
	if from.err != nil {
		return
	}
	from.update(from.work)
	if from.detach() != nil || c.chance(0.01) {
		return
	}

	var deliveries sync.WaitGroup
	var heirs []*call
	deliver := func(after time.Duration) {
		c.sleep(after)
		to := pick(c.random, c.clients...)
		r := to.drawRequest(kind, keys...)
		r.resumes = from
		ctx, cancel := to.drawContext()
		defer cancel()
		heir := to.acquire(ctx, r)
		heirs = append(heirs, heir)
		if heir.err == nil {
			heir.update(heir.work)
			_ = heir.release()
		}
	}
	pause := pick(c.random, 0, 0, 0, 0, c.between(0, 4*c.latency), c.between(0, 40*c.latency))
	if c.chance(0.03) {
		pause = c.between(0, from.ttl)
	}
	for range 1 + c.IntN(3) {
		c.spawn(&deliveries, func() { deliver(pause) })
	}
	c.outside(deliveries.Wait)
	if !c.hasStruck && c.skew < from.ttl/8 && pause+c.roundTrips(20) < from.ttl/2 {
		c.expect(handleNotWasted, !allLost(heirs), "each Resume of call %d said that it was lost, and none had it", from.id)
	}
	// One more copy comes much later, when a snapshot or a replica may have brought the handle's value back.
	if c.chance(0.2) {
		c.spawn(&c.workers, func() { deliver(c.between(0, 2*c.quarantine())) })
	}
}

func (c *call) detach() (err error) {
	w := c.client
	c.abandon()
	c.gaveBack = true
	w.outside(func() { c.handle, err = c.lease.Detach(w.ctx) })
	w.lastDetach = w.now()
	w.tracef("%v, call %d: Detach says %v", w, c.id, err)
	return err
}

func allLost(calls []*call) bool {
	for _, c := range calls {
		if !errors.Is(c.err, redlock.ErrLost) || c.ttl < c.client.roundTrips(20) { // so short a lease may end before it is returned
			return false
		}
	}
	return true
}

// checkHeir applies the rules of a hand-over to a Resume that has succeeded.
func (c *call) checkHeir() {
	w, from := c.client, c.resumes
	// Only the deadline stops a value that has come back on a node whose clock is behind, and only if the heir's is right.
	if from.heir != nil && w.clocksMoved && w.skew > ms {
		w.report.Exempted[resumedOnce]++
		return
	}
	w.expect(resumedOnce, from.heir == nil, "call %d resumed call %d a second time", c.id, from.id)
	from.heir = c
	for _, key := range c.keys {
		if last := w.lastHolder[key]; last == from || from.keyLeaseOf(key).Void == check.Never {
			w.expect(nobodyBetween, last == from, "call %d had %q between call %d and its heir, call %d", last.id, key, from.id, c.id)
		}
	}
}

// runCron is a job that each client tries at about the same time.
func (c *client) runCron() {
	r := request{kind: mutex, keys: []string{"cron"}, once: true, minHold: c.between(10*ms, 2*c.ttl).Truncate(ms)}
	if c.chance(0.2) {
		r.kind, r.keys = multiMutex, []string{"cron", "other cron"}
	}
	if call := c.acquire(c.ctx, r); call.err == nil {
		call.update(call.work)
		_ = call.release()
	}
}

// checkKeyWasKept applies to a key's next holder the least hold of the last, and the long TTL of one that has not let go.
func (c *call) checkKeyWasKept(next *check.KeyLease) {
	last := c.client.lastHolder[next.Key]
	if last == nil {
		return
	}
	if last.minHold > 0 {
		c.checkKeptFor(leastHoldKept, last.minHold, last, next.Key)
	}
	excludes := next.Permits == 0 || last.keyLeaseOf(next.Key).Permits == 0
	if last.ttl > last.trust() && !last.gaveBack && excludes {
		c.checkKeptFor(longTTLKept, last.ttl, last, next.Key)
	}
}

func (c *call) checkKeptFor(rule check.Rule, d time.Duration, last *call, key string) {
	w := c.client
	kept := w.now() >= last.asked+scale(d, 1-2*w.drift)
	forgotten := len(w.history.Losses) > 0 && w.history.Losses[len(w.history.Losses)-1].At >= last.asked-w.quarantine()
	if !kept && (forgotten || w.cutShort >= last.asked || last.forced || last.keyLeaseOf(key).Void != check.Never) {
		w.report.Exempted[rule]++
	} else {
		w.expect(rule, kept, "call %d has %q inside the %v that call %d asked for at %v", c.id, key, d, last.id, last.asked)
	}
}

// shutDown stops a client as a service does on TERM.
func (c *client) shutDown() {
	c.awaitResume()
	ctx, cancel := context.WithTimeout(context.Background(), c.between(0, 3*c.ttl))
	defer cancel()
	c.tracef("%v shuts down", c)
	c.drainedAt, c.troubled = c.now(), -longAgo
	var err error
	c.outside(func() { err = c.lib.Shutdown(ctx) })
	for open := c.open.Front(); err == nil && open != nil; open = open.Next() {
		call := open.Value.(*call)
		c.expect(holdersFinish, !errors.Is(call.lease.Err(), redlock.ErrClosed), "Shutdown cut call %d short, and did not say so", call.id)
	}
	c.expect(holdersFinish, err == nil || ctx.Err() != nil, "Shutdown gave up early: %v", err)
	c.close()
}
