package contract

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/test/rig"
	"github.com/redlock/redlock/internal/test/rig/testbed"
)

// These tests are not parallel. They measure the whole process, or would starve
// the tests beside them.

// spread calls work with each number from first up to end, on several goroutines.
func spread(t *testing.T, goroutines, first, end int, work func(ctx context.Context, n int) error) {
	t.Helper()
	var taken atomic.Int64
	group, ctx := errgroup.WithContext(t.Context())
	for range goroutines {
		group.Go(func() error {
			for ctx.Err() == nil {
				n := first + int(taken.Add(1)) - 1
				if n >= end {
					break
				}
				if err := work(ctx, n); err != nil {
					return err
				}
			}
			return nil
		})
	}
	rig.Must(t, group.Wait())
}

// cycleNames locks and releases one key for each number from first up to end.
func cycleNames(t *testing.T, client *redlock.Client, goroutines, first, end int) {
	t.Helper()
	spread(t, goroutines, first, end, func(ctx context.Context, n int) error {
		return testbed.TryOnce(ctx, client.Mutex("name:"+strconv.Itoa(n)))
	})
}

func liveHeap() int64 {
	runtime.GC()
	runtime.GC() // the second empties sync.Pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// wantFlatHeap fails if work, in so many steps, keeps as much as a small object for each.
func wantFlatHeap(t *testing.T, steps int, work func()) {
	t.Helper()
	before := liveHeap()
	work()
	if grown := liveHeap() - before; grown > int64(16*steps) {
		t.Fatalf("the heap grew by %d bytes in %d steps", grown, steps)
	}
}

// waitOnlyCounters returns once no server has a key with an expiry.
func waitOnlyCounters(b *testbed.Bed) {
	b.T.Helper()
	for _, s := range b.Servers {
		rig.Eventually(b.T, "only counters are left", func() bool { return hasOnlyCounters(b.T, s) })
	}
}

// hasOnlyCounters allows for the marker too.
func hasOnlyCounters(t *testing.T, s *rig.Server) bool {
	lasting := len(s.Admin.Keys(t.Context(), "~redlock~{*}fence").Val())
	if slices.Equal(s.Admin.HKeys(t.Context(), shadowsKey).Val(), []string{"~redlock~"}) {
		lasting++
	}
	keys, err := s.Admin.DBSize(t.Context()).Result()
	return err == nil && int(keys) == lasting
}

// waitAllSwept is waitOnlyCounters for locks that run out. Their shadows stay until some client uses the servers.
func waitAllSwept(b *testbed.Bed) {
	b.T.Helper()
	bystander := b.Client()
	for _, s := range b.Servers {
		rig.Eventually(b.T, "all is swept", func() bool {
			mustInspect(b.T, bystander, "another key")
			return hasOnlyCounters(b.T, s)
		})
	}
}

func TestDistinctNamesLeaveNothingBehind(t *testing.T) {
	rig.Slow(t)
	const warmUp, names = 10_000, 100_000
	bed := testbed.NewOf(t, 1, rig.Config{})
	client := bed.Client()
	cycleNames(t, client, 64, 0, warmUp)
	wantFlatHeap(t, names-warmUp, func() { cycleNames(t, client, 64, warmUp, names) })

	waitOnlyCounters(bed)
	if keys := bed.Servers[0].Admin.DBSize(t.Context()).Val(); keys == 0 || keys > 16384 {
		t.Fatalf("%d keys are left; want one for each hash slot at most", keys)
	}
}

func TestHungMinorityCostsNoWaitGoroutinesOrMemory(t *testing.T) {
	rig.Slow(t)
	bed := testbed.New(t)
	// With this timeout, one call that waited for a hung node would fail the test.
	client, proxies := bed.ProxiedClient(redlock.WithNodeTimeout(testbed.LongTTL))
	goroutines := runtime.NumGoroutine()
	proxies[:2].Each((*rig.Proxy).Hang)

	const toFillQueues, more = 10_000, 10_000
	start := time.Now()
	// A queue drops its obsolete requests when the dial of a second connection begins, so it is filled after that.
	cycleNames(t, client, 1, 0, 1)
	for _, hung := range proxies[:2] {
		rig.Eventually(t, "a hung node is dialled again", func() bool { return hung.Traffic().Connections > 1 })
	}
	cycleNames(t, client, 64, 0, toFillQueues)
	wantFlatHeap(t, more, func() { cycleNames(t, client, 64, toFillQueues, toFillQueues+more) })
	if took := time.Since(start); took >= testbed.LongTTL {
		t.Fatalf("the calls took %v, so one waited for a hung node", took)
	}
	// Each hung node may have a second connection that is being made, which takes six with the proxy's.
	rig.Eventually(t, "the goroutines are as few as before", func() bool { return runtime.NumGoroutine() <= goroutines+5+2*6 })

	proxies.Heal(t)
	waitOnlyCounters(bed)
}

func TestRacingCancelsLeaveNothingRunning(t *testing.T) {
	rig.Slow(t)
	bed := testbed.NewOf(t, 3, rig.Config{})
	others := goleak.IgnoreCurrent()
	client := bed.Client(redlock.WithTTL(shortTTL))
	var granted, cancelled atomic.Int32

	spread(t, 8, 0, 4000, func(ctx context.Context, n int) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		// From microseconds to a second, so that some cancels win and some lose on any machine.
		defer time.AfterFunc(rand.N(time.Microsecond<<(n%20)), cancel).Stop()
		lease, err := client.Mutex(strconv.Itoa(n % 7)).Acquire(ctx)
		if errors.Is(err, context.Canceled) {
			cancelled.Add(1)
			return nil
		} else if err != nil {
			return err
		}
		granted.Add(1)
		return lease.Release()
	})
	if granted.Load() < 100 || cancelled.Load() < 100 {
		t.Fatalf("%d grants and %d cancels are no race", granted.Load(), cancelled.Load())
	}

	waitOnlyCounters(bed) // which a key that is still renewed would prevent
	rig.Must(t, client.Close())
	goleak.VerifyNone(t, others)
}

func TestSheerLoadQueuesCallersAndStarvesNoRenewal(t *testing.T) {
	rig.Slow(t)
	bed := testbed.NewOf(t, 3, rig.Config{})
	client := bed.Client()
	lease := testbed.AcquireIn(t.Context(), t, client.Mutex("held", redlock.WithTTL(2*time.Second)))

	const callers = 10_000 // more than a node's queue holds
	for until := lease.Until(); !lease.Until().After(until); {
		cycleNames(t, client, callers, 0, callers)
		rig.Must(t, lease.Err())
	}
	rig.Must(t, lease.Release())
}

func TestLeasesNeedNoGoroutineAndShareBatches(t *testing.T) {
	rig.Slow(t)
	bed := testbed.NewOf(t, 3, rig.Config{})
	client, _ := bed.ProxiedClient(redlock.WithTTL(shortTTL))
	goroutines := runtime.NumGoroutine()
	rig.RunOn(t, bed.Servers, "CONFIG", "RESETSTAT")

	leases := make([]*redlock.Lease, 1000)
	spread(t, 200, 0, len(leases), func(_ context.Context, n int) (err error) {
		leases[n], err = client.Mutex(fmt.Sprint(n)).TryAcquire(t.Context())
		return err
	})
	time.Sleep(shortTTL)
	for _, lease := range leases {
		rig.Must(t, lease.Err())
	}
	if n := runtime.NumGoroutine() - goroutines; n > len(leases)/20 { // a few writers and timers may be running
		t.Errorf("%d leases took %d goroutines", len(leases), n)
	}
	// Each node has had an acquire and at least two renewals of each lease.
	if calls, requests := scriptCalls(bed), 3*len(leases)*len(bed.Servers); calls > requests/3 {
		t.Errorf("%d requests took %d calls", requests, calls)
	}
}
