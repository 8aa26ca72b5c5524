//go:build unix

package redlock_test

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/rig"
	"github.com/redlock/redlock/internal/rig/bank"
	"github.com/redlock/redlock/internal/rig/history"
)

const chaosPermits = 2

// A chaosClient is a client whose every lease goes into the bank's history.
type chaosClient struct {
	id        int
	locks     *redlock.Client
	bank      bank.Conn
	nodes     []redis.UniversalClient
	clockRate float64 // as given to WithSkewedClock
}

func newChaosClient(id int, bankAddr string, nodes []*redis.Options, opts ...redlock.Option) (c *chaosClient, err error) {
	c = &chaosClient{id: id, clockRate: 1}
	if c.bank, err = bank.Dial(bankAddr); err != nil {
		return nil, err
	}
	for _, node := range nodes {
		c.nodes = append(c.nodes, redis.NewClient(node))
	}
	c.locks, err = redlock.New(c.nodes, append(opts, redlock.WithLogger(slog.New(slog.DiscardHandler)))...)
	return c, err
}

func (c *chaosClient) close() {
	c.locks.Close()
	c.bank.Close()
	for _, node := range c.nodes {
		_ = node.Close()
	}
}

func (c *chaosClient) lock(kind history.Kind, keys []string) *redlock.Lock {
	switch kind {
	case history.MultiMutex:
		// A wait that gave up would undo a deadlock before it showed as a stall.
		return c.locks.MultiMutex(keys, redlock.WithMaxWait(time.Hour))
	case history.ReadMutex:
		return c.locks.ReadMutex(keys[0])
	case history.Semaphore:
		return c.locks.Semaphore(keys[0], chaosPermits)
	default:
		return c.locks.Mutex(keys[0])
	}
}

// A chaosHold is a lease and its entry in the history. Every time in the entry
// errs towards a shorter hold, so an overlap in the history is a real one.
type chaosHold struct {
	history.Hold
	lease  *redlock.Lease
	client *chaosClient
	entry  int
}

func (c *chaosClient) acquire(ctx context.Context, kind history.Kind, keys ...string) (*chaosHold, error) {
	asked := bank.Now()
	lease, err := c.lock(kind, keys).Acquire(ctx)
	if err != nil {
		return nil, err
	}
	h := &chaosHold{lease: lease, client: c}
	h.Hold = history.Hold{Asked: asked, Client: c.id, Kind: kind, Keys: keys, Permits: chaosPermits}
	h.From = bank.Now()
	h.observe()
	if kind == history.Mutex || kind == history.MultiMutex {
		if h.Fences, err = chaosFences(lease, keys); err != nil && !errors.Is(err, redlock.ErrLost) {
			return nil, err
		}
	}
	h.entry, err = c.bank.Begin(h.Hold)
	return h, err
}

func chaosFences(lease *redlock.Lease, keys []string) (fences map[string]int64, err error) {
	fences = make(map[string]int64)
	for _, key := range keys {
		if fences[key], err = redlock.Fence(lease.Context(), key); err != nil {
			return nil, err
		}
	}
	return fences, nil
}

// observe moves the end of the hold out to the lease's Until, even if that has passed.
func (h *chaosHold) observe() {
	now := bank.Now()
	left := h.lease.Until().Sub(h.client.locks.Now()) // on the client's own clock
	h.To = max(h.To, now+time.Duration(float64(left)/h.client.clockRate))
}

// report brings the entry up to date.
func (h *chaosHold) report() error {
	h.observe()
	return h.client.bank.Amend(h.entry, h.To)
}

// release fails only on errors that no fault explains.
func (h *chaosHold) release() error {
	h.observe()
	// Before the release, or a kill between the two would leave the entry too long.
	if err := h.client.bank.Amend(h.entry, min(h.To, bank.Now())); err != nil {
		return err
	}
	if err := h.lease.Release(); !errors.Is(err, redlock.ErrLost) {
		return err
	}
	return nil
}

// A holder that is stopped, killed or caught by a fault reports nothing more,
// so its first entry must already reach to the true end of its validity.
func TestHoldIsRecordedToItsTrueEndAtAnyClockRate(t *testing.T) {
	t.Parallel()
	const ttl, validity = 100 * time.Hour, 99*time.Hour - 2*time.Millisecond
	nodes := []*redis.Options{{Addr: newTestbedOf(t, 1, rig.Config{}).servers[0].Addr}}
	for _, rate := range []float64{0.5, 1, 2} {
		books := bank.Start(t)
		skew := redlock.WithSkewedClock(rate, func() time.Duration { return 0 })
		c, err := newChaosClient(0, books.Addr, nodes, unguarded(skew, redlock.WithTTL(ttl))...)
		rig.Must(t, err)
		t.Cleanup(c.close)
		c.clockRate = rate

		hold, err := c.acquire(patientContext(t), history.Mutex, "k")
		rig.Must(t, err)
		entry, want := books.History().Holds[0], time.Duration(float64(validity)/rate)
		if got := entry.To - entry.From; got > want || got < want-(bank.Now()-entry.Asked) {
			t.Errorf("at rate %v the hold is recorded for %v; want %v, less the time to acquire it", rate, got, want)
		}
		rig.Must(t, hold.release())
	}
}

// A holder that wakes from a pause finds its lease over, but perhaps renewed since its last report.
func TestHoldThatEndedUnseenIsRecordedToThatEnd(t *testing.T) {
	t.Parallel()
	books := bank.Start(t)
	c, err := newChaosClient(0, books.Addr, []*redis.Options{{Addr: newTestbedOf(t, 1, rig.Config{}).servers[0].Addr}}, unguarded()...)
	rig.Must(t, err)
	t.Cleanup(c.close)
	hold, err := c.acquire(patientContext(t), history.Mutex, "k")
	rig.Must(t, err)
	hold.To = 0 // as if all its validity had come after the last report

	stillValid := bank.Now()
	rig.Must(t, c.locks.Close())
	rig.Must(t, hold.report())
	if got := books.History().Holds[0].To; got < stillValid-(bank.Now()-stillValid) {
		t.Errorf("the hold is recorded until %v; want %v, less the time to record it", got, stillValid)
	}
}
