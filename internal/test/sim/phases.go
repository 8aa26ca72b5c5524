package sim

import (
	"maps"
	"regexp"
	"slices"
	"sync"
	"testing/synctest"
	"time"

	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/test/sim/simredis"
)

// start makes the nodes, and sets the clients to work.
func (w *world) start() {
	for i := range w.nodeCount {
		n := &node{world: w, index: i, rate: w.rate(w.drift), offset: w.between(-time.Second, time.Second), troubled: longAgo, overlong: map[string]bool{}}
		n.boot(simredis.Data{}, w.longUptime())
		w.nodes = append(w.nodes, n)
	}
	for range w.clientCount {
		w.clients = append(w.clients, w.hire())
	}
	w.spawn(nil, w.tick)
}

func (w *world) longUptime() time.Duration {
	return w.between(shortestDisguise, pick(w.random, 30*time.Minute, 100*day))
}

// hire opens a client that runs the workload.
func (w *world) hire() *client {
	c := w.openClient(w.maxTTL, w.between(-w.skew, w.skew))
	c.startWorkers()
	return c
}

// These keep the garbage to some megabytes, whether batches are small or large.
const (
	scriptsPerCollection = 1500
	operationsPerScript  = 10 // that leave about as much as a script does
)

// tick follows the drift of the clients' clocks, and has the garbage collected at moments that repeat.
func (w *world) tick() {
	for collected := 0; !w.stopped; w.sleep(20 * ms) {
		w.noteClientClocks()
		if work := w.scripts + w.operations/operationsPerScript; w.options.Collect != nil && work > collected+scriptsPerCollection {
			collected = work
			w.outside(synctest.Wait)
			w.options.Collect()
		}
	}
}

func (w *world) noteClientClocks() {
	for _, c := range w.opened {
		if skew := c.clock.skew(); c.ctx.Err() == nil && skew < day {
			w.noteClock(skew)
		}
	}
}

// storm strikes with the plan's faults: one at a time in each track, and the tracks at once.
func (w *world) storm() {
	var tracks sync.WaitGroup
	for track := range trackCount {
		choices := slices.DeleteFunc(slices.Clone(w.faults), func(f *fault) bool { return f.track != track })
		w.spawn(&tracks, func() {
			for w.sleep(w.between(0, w.duration/3)); len(choices) > 0 && w.now() < w.duration; w.sleep(w.between(0, 2*w.maxTTL)) {
				w.strike(pick(w.random, choices...))
			}
		})
	}
	w.sleep(w.duration)
	w.outside(tracks.Wait)
}

func (w *world) strike(f *fault) {
	if f.needsSettledNodes {
		w.settle()
	}
	// A fault does most harm to a lease that lasts, so one often waits for that.
	if w.lingerers = w.IntN(3); w.lingerers > 0 {
		for end := w.now() + w.maxTTL; w.lingerers > 0 && w.now() < end; {
			w.sleep(w.between(0, 10*ms))
		}
	}
	w.tracef("FAULT %s", f.name)
	w.hasStruck = true
	w.totals.add(strikes, f.name, 1)
	if w.held > 0 {
		w.totals.add(strikesOnHeld, f.name, 1)
	}
	f.strike(w)
	w.tracef("end of %s", f.name)
}

// settle waits until every node votes for a new client. Only the nodes' own track may call it.
func (w *world) settle() {
	if !w.unsettled {
		return
	}
	// Some quarantines begin only when a client finds the node changed.
	w.sleep(w.timeout)
	scout := w.openClient(w.maxTTL, 0)
	scout.lookAround()
	scout.close()
	w.sleep(w.quarantine())
	w.unsettled = false
}

// lookAround has the client hear from every node.
func (c *client) lookAround() {
	c.outside(func() { _, _ = c.lib.Inspect(c.ctx, "anything") })
}

// calm ends the workload, once all faults are healed, and checks that locking resumes and leaves nothing behind.
func (w *world) calm() {
	w.tracef("the faults are over")
	w.stopped = true
	close(w.stopping)
	w.sleep(max(w.lastLate-w.now(), 0) + 2*w.timeout)
	for _, c := range w.clients {
		c.lookAround()
	}
	w.settle()

	// Holders may have died, and waiters too.
	timeLimit := 4*w.maxTTL + 2*time.Second + w.timeLimit()
	if w.clocksMoved {
		timeLimit += 30 * time.Second
	}
	// So may a handle go unused, and keep its keys for a TTL. Each hand-over starts the time anew.
	ended := false
	for began := longAgo; !ended && w.lastDetach > began; {
		began = w.now()
		ended = w.await(&w.workers, timeLimit+10*time.Second)
	}
	w.expect(progress, ended, "callers still wait, long after the last fault")
	if !ended {
		return
	}

	const when = "after the faults"
	for _, c := range w.clients {
		c.mustPass(w.freshRequest(), w.timeLimit(), when)
	}
	newcomer := w.openClient(w.maxTTL, 0)
	newcomer.mustPass(w.freshRequest(), 0, when)
	newcomer.mustPass(request{kind: multiMutex, keys: slices.Concat(accountNames[:w.accountCount], vaultNames)}, 2*timeLimit, when)
	w.sleep(8 * w.latency)
	w.checkLeftovers(func(_, value string) bool {
		c := w.callOf(value)
		return c != nil && c.client == newcomer
	})
	w.checkAllExpires()
}

// disperse ends the waits and holds that are left of a crowd, and checks that it leaves nothing behind.
func (w *world) disperse() {
	w.tracef("the crowd leaves")
	w.stopped = true
	close(w.stopping)
	for _, c := range w.opened {
		c.cancel()
	}
	w.expect(progress, w.await(&w.workers, 10*time.Second), "callers still wait, long after their contexts ended")
	w.checkAllExpires()
}

// awaitsSweep reports whether a key is of a kind that may have no expiry.
var awaitsSweep = regexp.MustCompile(`\}(holders|resumed):`).MatchString

func (w *world) checkAllExpires() {
	w.sleep(scale(2*w.longestTTL+w.longestKey+w.timeout+1200*ms, 1+w.drift))
	isRecord := regexp.MustCompile(`\}(fence|promoted|since|shadows)$`).MatchString
	w.checkLeftovers(func(key, _ string) bool { return !isRecord(key) && !awaitsSweep(key) })
	w.sweepAll()
	w.checkLeftovers(func(key, _ string) bool { return !isRecord(key) })
	for _, n := range w.nodes {
		left := slices.DeleteFunc(slices.Sorted(maps.Keys(n.shadows())), func(field string) bool { return field == script.Reserved })
		w.expect(noLeftovers, len(left) == 0, "%v still has the shadows %q", n, left)
	}
}

func (w *world) checkLeftovers(mustBeGone func(key, value string) bool) {
	for _, n := range w.nodes {
		left := slices.DeleteFunc(n.process.Keys(), func(key string) bool { return !mustBeGone(key, n.process.Data[key].Text) || n.overlong[key] })
		w.expect(noLeftovers, len(left) == 0, "%v still has %q", n, left)
	}
}

func (w *world) shutDown() {
	for _, c := range w.opened {
		c.close()
	}
	w.outside(w.goroutines.Wait)
}
