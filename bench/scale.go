package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/redlock/redlock"
)

func liveHeap() float64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

// localWaiters counts the commands that the servers run while many goroutines wait for one key.
func (b *bench) localWaiters() error {
	lines := [][]string{{b.row.heading(), "Redis commands/s, those inside scripts too"}}
	for _, n := range []int{b.waiters, 10 * b.waiters} {
		rate, err := b.trafficOfWaiters(n)
		if err != nil {
			return err
		}
		lines = append(lines, []string{"  " + strconv.Itoa(n), figure(rate)})
	}
	return b.print(lines...)
}

func (b *bench) trafficOfWaiters(n int) (float64, error) {
	client, closeAll, err := openRedlock(b.direct(b.servers), b.ttl)
	if err != nil {
		return 0, err
	}
	defer closeAll()
	lock := client.Mutex(freshKey())
	lease, err := lock.Acquire(background)
	if err != nil {
		return 0, err
	}
	defer lease.Release()

	ctx, cancel := context.WithCancel(background)
	var waiters errgroup.Group
	for range n {
		waiters.Go(func() error {
			if _, err := lock.Acquire(ctx); !errors.Is(err, context.Canceled) {
				return fmt.Errorf("a waiter stopped early: %v", err) //nolint:errorlint // It may be nil.
			}
			return nil
		})
	}
	time.Sleep(2 * b.turn) // for the head's back-off to level out
	before, errBefore := commandsRun(b.servers)
	time.Sleep(10 * b.turn)
	after, errAfter := commandsRun(b.servers)
	cancel()
	return (after - before) / (10 * b.turn).Seconds(), errors.Join(errBefore, errAfter, waiters.Wait())
}

// manyLeases holds leases for two TTLs, so that none lasts without its renewals.
func (b *bench) manyLeases() error {
	lines := [][]string{{b.row.heading(), "lost", "goroutines", "bytes/lease", "client CPU µs/lease", "server CPU µs/lease"}}
	for _, n := range andTenfold(b.leases) {
		if err := b.clearLocks(); err != nil {
			return err
		}
		values, err := b.holdLeases(n, b.leaseTTL)
		if err != nil {
			return err
		}
		lines = append(lines, figures(fmt.Sprintf("%d, TTL %v", n, b.leaseTTL), values...))
	}
	return b.print(lines...)
}

func figures(name string, values ...float64) []string {
	cells := []string{"  " + name}
	for _, value := range values {
		cells = append(cells, figure(value))
	}
	return cells
}

func (b *bench) holdLeases(n int, ttl time.Duration) ([]float64, error) {
	client, closeAll, err := openRedlock(b.direct(b.servers), ttl)
	if err != nil {
		return nil, err
	}
	defer closeAll()

	// The benchmark's own slices are made first, and so are in both readings of the heap.
	leases, outcomes := make([]*redlock.Lease, n), make([]error, n)
	heapBefore := liveHeap()
	if err := inParallel(n, 64, func(i int) (err error) {
		leases[i], err = client.Mutex(freshKey()).Acquire(background)
		return err
	}); err != nil {
		return nil, err
	}
	before, err := readCPU(b.servers)
	if err != nil {
		return nil, err
	}
	goroutines := 0
	for end := time.Now().Add(2 * ttl); time.Now().Before(end); {
		time.Sleep(ttl / 100)
		goroutines = max(goroutines, runtime.NumGoroutine())
	}
	cpu, err := before.microsEach(b.servers, n)
	if err != nil {
		return nil, err
	}
	bytesEach := (liveHeap() - heapBefore) / float64(n)

	_ = inParallel(n, 64, func(i int) error { outcomes[i] = leases[i].Release(); return nil })
	lost := len(slices.DeleteFunc(outcomes, func(err error) bool { return err == nil }))
	return append([]float64{float64(lost), float64(goroutines), bytesEach}, cpu...), nil
}

// hungNodes stops two of the five servers with SIGSTOP under the load of 64 callers.
func (b *bench) hungNodes() error {
	l, err := ours.open(b.direct(b.servers))
	if err != nil {
		return err
	}
	defer l.close()
	lines := [][]string{{b.row.heading(), "locks/s", "p99 ms", "live heap MiB", "goroutines"}}
	const phases = 6
	length := b.hang / phases
	phase := func(name string) error {
		values, err := loadFor(l, length)
		lines = append(lines, figures(name, values...))
		return err
	}
	if _, err := loadFor(l, b.turn); err != nil { // to warm up
		return err
	}
	if err := phase("healthy"); err != nil {
		return err
	}
	for _, s := range b.servers[:2] {
		if err := s.Pause(); err != nil {
			return err
		}
		defer s.Resume() //nolint:errcheck // The server is killed soon after.
	}
	for i := range time.Duration(phases) {
		if err := phase(fmt.Sprintf("hung, to %v", (i+1)*length)); err != nil {
			return err
		}
	}
	return b.print(lines...)
}

// loadFor returns the rate and the p99 of lock and unlock, and the heap and goroutines near the start,
// before the samples add to the heap.
func loadFor(l locker, d time.Duration) ([]float64, error) {
	var heap, goroutines float64
	var gauge sync.WaitGroup
	gauge.Go(func() {
		time.Sleep(d / 20)
		heap, goroutines = liveHeap()/(1<<20), float64(runtime.NumGoroutine())
	})
	took := make([][]time.Duration, 64)
	steps, err := repeat(len(took), d, func(worker int) error {
		start := time.Now()
		err := l.cycle(background, freshKey())
		took[worker] = append(took[worker], time.Since(start))
		return err
	})
	gauge.Wait()
	return []float64{float64(steps) / d.Seconds(), millis(percentile(slices.Concat(took...), 99)), heap, goroutines}, err
}
