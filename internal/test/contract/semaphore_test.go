package contract

import (
	"context"
	"fmt"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/test/rig"
	"github.com/redlock/redlock/internal/test/rig/testbed"
)

func twoPermitsOnK(c *redlock.Client, opts ...redlock.LockOption) *redlock.Lock {
	return c.Semaphore("k", 2, opts...)
}

// takePermits takes n permits with one try for each.
func takePermits(t *testing.T, lock *redlock.Lock, n int) []*redlock.Lease {
	t.Helper()
	leases := make([]*redlock.Lease, n)
	for i := range leases {
		var err error
		leases[i], err = lock.TryAcquire(t.Context())
		rig.Must(t, err)
	}
	return leases
}

func wantRoundTrips(b *testbed.Bed, most int, work func()) {
	b.T.Helper()
	rig.RunOn(b.T, b.Servers, "CONFIG", "RESETSTAT")
	work()
	if calls := batchesRun(b, nil); calls > most*len(b.Servers) {
		b.T.Fatalf("%d nodes had %d requests; want %d each at most", len(b.Servers), calls, most)
	}
}

func TestLastFreePermitIsFoundInTwoRoundTrips(t *testing.T) {
	t.Parallel()
	const permits = 32
	bed := testbed.NewOf(t, 3, rig.Config{})
	lock := bed.Client().Semaphore("k", permits)
	leases := takePermits(t, lock, permits)
	waitMembers(bed, holdersOfK, 2*permits) // a node that is one acquire behind would seem to have had the release
	for _, lease := range leases[:5] {
		rig.Must(t, lease.Release())
		waitMembers(bed, holdersOfK, 2*(permits-1))
		wantRoundTrips(bed, 2, func() {
			takePermits(t, lock, 1)
			waitMembers(bed, holdersOfK, 2*permits)
		})
	}
	wantRoundTrips(bed, 1, func() { rig.WantError(t, testbed.TryOnce(t.Context(), lock), redlock.ErrBusy) })
}

func TestLastOfTheMostPermitsIsFoundInTwoRoundTrips(t *testing.T) {
	t.Parallel()
	const permits = 1024
	bed := testbed.NewOf(t, 1, rig.Config{})
	client, _ := bed.ProxiedClient()
	others, expiry := []any{"ZADD", holdersOfK}, time.Now().Add(testbed.LongTTL).UnixMilli()
	for _, permit := range numberedKeys(permits - 1) {
		others = append(others, expiry, "#"+permit, expiry, permit+":someone else")
	}
	rig.RunOn(t, bed.Servers, others...)
	rig.RunOn(t, bed.Servers, "SET", "k", "~redlock~permits:1024")

	lock := client.Semaphore("k", permits)
	wantRoundTrips(bed, 2, func() { takePermits(t, lock, 1) })
	rig.WantError(t, testbed.TryOnce(t.Context(), lock), redlock.ErrBusy)
}

// Each node has room for a third holder's majority here, which is why counting would be unsafe.
func TestThreeMajoritiesDoNotShareTwoPermits(t *testing.T) {
	t.Parallel()
	bed := testbed.NewOf(t, 3, rig.Config{})
	first := testbed.Acquire(t, twoPermitsOnK(clientOf(bed, 0, 1)))
	testbed.Acquire(t, twoPermitsOnK(clientOf(bed, 1, 2)))
	rig.WantError(t, testbed.TryOnce(t.Context(), twoPermitsOnK(clientOf(bed, 0, 2))), redlock.ErrBusy)

	// A waiter is told that there is room, so it tries at each poll. Its roll-backs must not wake it.
	third := joinLine(t, bed.Client(), twoPermitsOnK, noRetries)
	waitPlaces(bed, "k", 1)
	if n := startMonitor(bed).throughPolls(3).wakeUps(); n > 0 {
		t.Fatalf("the waiter was woken %d times with nothing released", n)
	}
	third.wantWaiting()
	rig.Must(t, first.Release())
	third.granted()
}

func TestNeverMoreHoldersThanPermitsUnderPartitions(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	const permits = 3
	bed := testbed.New(t)
	var clients []*redlock.Client
	for i := range 5 {
		clients = append(clients, clientOf(bed, i, (i+1)%5, (i+2)%5))
	}

	var section occupancy
	spread(t, 10, 0, 40, func(ctx context.Context, n int) error {
		return doWithTimeout(ctx, clients[n%5].Semaphore("k", permits), func(ctx context.Context) error {
			section.add(+1)
			defer section.add(-1)
			for section.peak() < permits && ctx.Err() == nil { // every permit must be usable
				time.Sleep(10 * time.Millisecond)
			}
			time.Sleep(50 * time.Millisecond)
			return nil
		})
	})
	section.wantPeak(t, permits)
	waitOnlyCounters(bed)
}

func TestPermitReleasedTwiceFreesNoOther(t *testing.T) {
	t.Parallel()
	bed := testbed.NewOf(t, 3, rig.Config{})
	lock := twoPermitsOnK(bed.Client())
	leases := takePermits(t, lock, 2)
	_, err := redlock.Fence(leases[0].Context(), "k")
	rig.WantError(t, err, redlock.ErrNotHeld)
	rig.Must(t, leases[0].Release())
	successor := testbed.Acquire(t, lock)

	rig.WantError(t, leases[0].Release(), redlock.ErrNotHeld)
	rig.WantError(t, testbed.TryOnce(t.Context(), lock), redlock.ErrBusy)
	rig.Must(t, successor.Release())
	rig.Must(t, leases[1].Release())
}

func TestPermitReleasedAfterItExpiredFreesNoOther(t *testing.T) {
	t.Parallel()
	bed := testbed.NewOf(t, 3, rig.Config{})
	client := bed.Client()
	lock := twoPermitsOnK(client)
	steady := testbed.Acquire(t, lock) // keeps the keys alive, so that only the one permit expires
	expired := testbed.Acquire(t, twoPermitsOnK(client, redlock.WithTTL(shortTTL/2), redlock.WithoutRenewal()))
	successor := testbed.Acquire(t, lock)

	rig.WantError(t, expired.Err(), redlock.ErrLost)
	rig.WantError(t, expired.Extend(t.Context()), redlock.ErrLost)
	rig.WantError(t, expired.Release(), redlock.ErrLost)
	rig.WantError(t, testbed.TryOnce(t.Context(), lock), redlock.ErrBusy)
	rig.Must(t, successor.Release())
	rig.Must(t, steady.Release())
	waitOnlyCounters(bed)
}

func TestRepairLeavesAPermitThatAnotherHasOnThatNode(t *testing.T) {
	t.Parallel()
	bed := testbed.NewOf(t, 3, rig.Config{})
	client, proxies := bed.ProxiedClient()
	lease := holdEverywhere(bed, onlyPermitOnK(client))
	rig.RunOn(t, bed.Servers[:1], "FLUSHALL")
	squatter := testbed.Acquire(t, onlyPermitOnK(testbed.Open(t, rig.Addrs(bed.Servers[:1]), testbed.Options()...)))

	watch := startMonitor(bed)
	rig.Must(t, lease.Extend(t.Context()))
	requests := 0
	rig.Eventually(t, "the repair has followed the renewal", func() bool {
		requests += watch.next().requests()
		return requests > len(proxies)
	})
	waitMembers(bed, holdersOfK, 2)
	rig.Must(t, squatter.Release())
}

func TestPermitsFreedTogetherAdmitAsManyWaiters(t *testing.T) {
	t.Parallel()
	bed := testbed.NewOf(t, 3, rig.Config{})
	clients := []*redlock.Client{clientWithoutPolls(bed), clientWithoutPolls(bed)}
	fourPermits := func(c *redlock.Client, _ ...redlock.LockOption) *redlock.Lock { return c.Semaphore("k", 4) }
	holders := takePermits(t, fourPermits(clients[0]), 4)
	var waiters []*waiter
	for _, client := range []int{0, 0, 1, 1, 0} {
		waiters = append(waiters, joinLine(t, clients[client], fourPermits))
	}
	waitPlaces(bed, "k", 2)

	for _, holder := range holders[:3] {
		rig.Must(t, holder.Release())
	}
	for _, w := range waiters[:3] {
		w.granted()
	}
	// Not on every server: a waiter may reach the last one before the release that freed its permit.
	if status := mustInspect(t, clients[0], "k"); status.PermitsInUse != 4 {
		t.Fatalf("%d permits are in use; want all 4", status.PermitsInUse)
	}
	waiters[3].wantWaiting()
	rig.Must(t, holders[3].Release())
	wantServedInOrder(t, waiters[3:]...)
}

func TestUsersOfAKeyThatDisagreeOnItsKindExcludeEachOther(t *testing.T) {
	t.Parallel()
	client := testbed.NewOf(t, 1, rig.Config{}).Client()
	locks := []*redlock.Lock{client.Mutex("k"), client.ReadMutex("k"), client.Semaphore("k", 2), client.Semaphore("k", 20)}
	for _, held := range locks {
		lease := testbed.Acquire(t, held)
		for _, other := range locks {
			if other != held {
				rig.WantError(t, testbed.TryOnce(t.Context(), other), redlock.ErrBusy)
			}
		}
		rig.Must(t, lease.Release())
	}
}

func TestCrowdOnASemaphoreListsItsPermitsOncePerBatch(t *testing.T) {
	t.Parallel()
	const permits = 512
	bed := testbed.NewOf(t, 1, rig.Config{})
	lock := bed.Client(redlock.WithNodeTimeout(5*time.Second)).Semaphore("k", permits)
	var crowd errgroup.Group
	for range permits {
		crowd.Go(func() error {
			_, err := lock.TryAcquire(t.Context())
			return err
		})
	}
	rig.Must(t, crowd.Wait())

	// Each grant reads the last expiry with ZRANGE, and so does each batch, once, to correct it for
	// the clock. Each batch also reads who has expired. The rest list the permits.
	calls := func(command string) (n int) {
		stats, err := bed.Servers[0].Info("Commandstats", "cmdstat_"+command)
		rig.Must(t, err)
		_, err = fmt.Sscanf(stats, "calls=%d", &n)
		rig.Must(t, err)
		return n
	}
	batches := scriptCalls(bed)
	if listings := calls("zrange") - calls("persist") - 2*batches; listings > batches {
		t.Errorf("the permits were listed %d times in %d batches", listings, batches)
	}
}
