package sim

import (
	"bytes"
	"container/list"
	"context"
	"encoding/binary"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/seam"
	"github.com/redlock/redlock/internal/topology"
)

// A client is one process that uses the library.
type client struct {
	*world
	id          int
	lib         *redlock.Client
	ctx         context.Context
	cancel      context.CancelFunc
	maxTTL      time.Duration
	quarantines bool
	clock       *clock
	links       []*link
	open        list.List // the calls that have a lease, oldest first

	resumed   chan struct{} // nil unless it is paused
	pauseEnds time.Duration // the end of its last pause
	troubled  time.Duration // the end of its last pause, or the last step of its clock
	leapt     time.Duration // when its wall clock last gained on its monotonic one
	drainedAt time.Duration // when its Shutdown began, or 0
	dead      bool          // nothing more leaves it
	// suspends says that its clocks may part by a suspend, and so never by a step: one could hide the other.
	suspends bool
	// beforeReading, if set, runs in each goroutine that reads the clock. Goroutines otherwise switch only where they block.
	beforeReading atomic.Pointer[func()]
}

func (c *client) String() string { return fmt.Sprintf("client %d", c.id) }

type envOption struct {
	redlock.Option
	change func(*seam.Env)
}

func (o envOption) ChangeEnv(env *seam.Env) { o.change(env) }

// openClient starts a client whose wall clock is off by so much, on sound links.
func (w *world) openClient(maxTTL, skew time.Duration) *client {
	c := &client{world: w, id: len(w.opened), maxTTL: maxTTL, quarantines: !w.durable, suspends: w.chance(0.5), pauseEnds: longAgo, troubled: longAgo, leapt: longAgo}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.clock = &clock{epoch: w.epoch, rate: w.rate(w.drift)}
	if w.clocksAgree {
		c.clock.rate = 1
	}
	c.clock.step(skew - c.clock.skew())
	w.opened, w.longestTTL = append(w.opened, c), max(w.longestTTL, maxTTL)

	var addrs []string
	for _, n := range w.nodes {
		addrs = append(addrs, n.addr())
		c.links = append(c.links, &link{world: w, client: c, node: n, troubled: longAgo, answered: longAgo, eraSeen: longAgo})
	}
	options := []redlock.Option{
		envOption{redlock.WithLogger(slog.New(slog.DiscardHandler)), c.changeEnv},
		redlock.WithPrefix(w.prefix), redlock.WithTTL(w.ttl), redlock.WithMaxTTL(maxTTL),
		redlock.WithNodeTimeout(w.timeout), redlock.WithDriftFactor(w.drift),
	}
	if w.durable {
		options = append(options, redlock.WithoutQuarantine())
	}
	var err error
	if c.lib, err = redlock.Open(addrs, options...); err != nil {
		panic(err)
	}
	w.tracef("%v opens, with a MaxTTL of %v, and a clock that is off by %v and runs at %.4f", c, maxTTL, skew, c.clock.rate)
	return c
}

func (c *client) changeEnv(env *seam.Env) {
	var mu sync.Mutex
	source, connected := rand.NewPCG(c.Uint64(), c.Uint64()), 0
	env.Now = c.readClock
	env.LooksOut = false // its connections would hide the streams' from the scenes that count them
	env.Random = func() (random [16]byte) {
		mu.Lock()
		defer mu.Unlock()
		binary.LittleEndian.PutUint64(random[:], source.Uint64())
		binary.LittleEndian.PutUint64(random[8:], source.Uint64())
		return random
	}
	env.Connect = func(_ topology.Address, config topology.Config) topology.Node {
		connected++
		return c.links[connected-1].open(config)
	}
}

func (c *client) readClock() (mono time.Time, wall int64) {
	if before := c.beforeReading.Load(); before != nil {
		(*before)()
	}
	return c.clock.read()
}

// preempt holds up the next goroutine that reads the clock. That must hold no mutex, or virtual time would stand still.
// So it passes over the streams, which read the clock under theirs.
func (c *client) preempt(d time.Duration) {
	c.beforeReading.Store(new(func() {
		if !isInStream() && c.beforeReading.Swap(nil) != nil {
			time.Sleep(d)
		}
	}))
}

func isInStream() bool { return bytes.Contains(debug.Stack(), []byte("/internal/stream.")) }

// awaitResume comes before all that a client does to the world, or learns from it.
func (c *client) awaitResume() {
	for c.resumed != nil {
		resumed := c.resumed
		c.outside(func() { <-resumed })
	}
}

func (c *client) pause(d time.Duration, isSuspend bool) {
	c.tracef("%v stops for %v", c, d)
	c.resumed, c.pauseEnds, c.troubled = make(chan struct{}), c.now()+d, c.now()+d
	c.clock.pause()
	c.sleep(d)
	c.clock.resume(isSuspend)
	if isSuspend {
		c.leapt = c.now()
	}
	close(c.resumed)
	c.resumed = nil
}

// oldestLease returns nil if the client has none.
func (c *client) oldestLease() *call {
	if c.open.Len() == 0 {
		return nil
	}
	return c.open.Front().Value.(*call)
}

// crash kills the client. Its leases count until their validity ends.
func (c *client) crash() {
	c.tracef("%v crashes", c)
	for call := c.oldestLease(); call != nil; call = c.oldestLease() {
		call.end(c.clock.trueTime(call.lease.Until()))
	}
	c.dead = true
	c.close()
}

func (c *client) close() {
	c.cancel()
	c.outside(func() { c.lib.Close() })
}

// isSound reports whether the client has run, and reached a majority that can vote, from a time until now.
func (c *client) isSound(since time.Duration) bool {
	sound := 0
	for _, l := range c.links {
		if l.isSound(since) {
			sound++
		}
	}
	return sound >= c.quorum() && c.troubled+2*c.timeout < since && c.ctx.Err() == nil
}

// reachOnly gives the weather to each link but those to some nodes.
func (c *client) reachOnly(nodes []*node, rest weather) {
	for _, l := range c.links {
		l.weather = rest
	}
	for _, n := range nodes {
		c.links[n.index].weather = weather{}
	}
}
