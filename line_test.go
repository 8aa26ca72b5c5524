package redlock_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/rig"
)

func TestFirstComeFirstServedAcrossClients(t *testing.T) {
	t.Parallel()
	forKinds(t, everyKind, 3, func(t *testing.T, bed *testbed, kind lockKind) {
		clients := []*redlock.Client{bed.client(), bed.client(), bed.client()}
		holder := bed.holdEverywhere(kind.rival(clients[0]))
		// Neither taking the clients in turn nor draining one at a time gives this order.
		var waiters []*waiter
		for i, client := range []int{2, 0, 1, 1, 1, 2, 0, 1, 1, 0} {
			waiters = append(waiters, joinLine(t, clients[client], []lockOnK{kind.lock, kind.rival}[i%2]))
		}
		bed.waitPlaces("k", len(clients))

		rig.Must(t, holder.Release())
		wantServedInOrder(t, waiters...)
		bed.waitOnlyCounters()
	})
}

// Were it the other way round, a later waiter of another client could be woken in the gap.
func TestFollowerStandsInLineBeforeItsHeadLeaves(t *testing.T) {
	t.Parallel()
	bed := newTestbedOf(t, 1, rig.Config{})
	holder := bed.holdEverywhere(bed.client().Mutex("k"))
	client := bed.sleeper()
	head, follower := joinLine(t, client, mutexOnK), joinLine(t, client, mutexOnK)
	bed.waitPlaces("k", 1)
	headsTicket := bed.servers[0].Admin.ZRange(t.Context(), lineKey("k"), 0, 0).Val()[0][:32]
	watch := bed.monitor()

	rig.Must(t, holder.Release())
	wantServedInOrder(t, head, follower)
	// From its grant on, the head's ticket is named only when it leaves.
	log := watch.next()
	granted := slices.IndexFunc(log, func(line string) bool { return commandLog{line}.count("set", "k") > 0 })
	log = log[granted+1:]
	left := slices.IndexFunc(log, func(line string) bool {
		return strings.Contains(line, "lua]") && strings.Contains(line, headsTicket)
	})
	if left < 0 || log[:left].polls() == 0 {
		t.Fatalf("the head left a line that its follower was not yet in: %q", log)
	}
}

// queuer waits for "k" once its input is closed, and prints the fence that it gets.
var queuer = rig.NewWorker("queuer", func(nodes []string) error {
	client, err := redlock.Open(nodes, unguarded()...)
	if err != nil {
		return err
	}
	defer client.Close()
	if _, err := io.Copy(io.Discard, os.Stdin); err != nil {
		return err
	}
	return client.Mutex("k").Do(context.Background(), func(ctx context.Context) error {
		fence, err := redlock.Fence(ctx, "k")
		fmt.Println(fence)
		return err
	})
})

func TestFirstComeFirstServedAcrossProcesses(t *testing.T) {
	t.Parallel()
	bed := newTestbedOf(t, 3, rig.Config{})
	holder := bed.holdEverywhere(bed.client().Mutex("k"))
	last := mustFence(t, holder, "k")
	processes := make([]*rig.WorkerProcess, 5)
	for i := range processes {
		processes[i] = queuer.Start(t, rig.Addrs(bed.servers)...)
	}
	arrivals := []int{3, 0, 4, 2, 1}
	for i, process := range arrivals {
		rig.Must(t, processes[process].Stdin.Close())
		bed.waitPlaces("k", i+1)
	}

	rig.Must(t, holder.Release())
	for i, process := range arrivals {
		line, err := processes[process].ReadLine()
		rig.Must(t, err)
		fence, err := strconv.ParseInt(line, 10, 64)
		rig.Must(t, err)
		if fence <= last {
			t.Fatalf("arrival %d has the fence %d, so it went before the one with %d", i, fence, last)
		}
		last = fence
	}
}

func TestKilledHeadDelaysTheNextByTwoSecondsAtMost(t *testing.T) {
	t.Parallel()
	const promise, stall = 2 * time.Second, 500 * time.Millisecond
	bed := newTestbedOf(t, 3, rig.Config{})
	holder := bed.holdEverywhere(bed.client().Mutex("k"))
	head := queuer.Start(t, rig.Addrs(bed.servers)...)
	rig.Must(t, head.Stdin.Close())
	bed.waitPlaces("k", 1)
	next := joinLine(t, bed.client(), mutexOnK, noRetries)
	bed.waitPlaces("k", 2)

	head.Kill()
	rig.Must(t, holder.Release())
	freed := time.Now()
	lease := next.granted()
	if delay := time.Since(freed); delay > promise+stall {
		t.Fatalf("the dead waiter held up the line for %v", delay)
	}
	rig.Must(t, lease.Release())
	bed.waitOnlyCounters()
}

func TestWaiterKeepsItsPlaceForAsLongAsItWaits(t *testing.T) {
	t.Parallel()
	bed := newTestbedOf(t, 3, rig.Config{})
	holder := bed.holdEverywhere(bed.client().Mutex("k"))
	first := joinLine(t, bed.client(), mutexOnK, noRetries)
	bed.monitor().throughPolls(7) // longer than a place lasts by itself
	eager := joinLine(t, bed.client(), mutexOnK, redlock.WithBackOff(func() redlock.BackOff { return &backoff.ZeroBackOff{} }))
	bed.waitPlaces("k", 2)

	rig.Must(t, holder.Release())
	wantServedInOrder(t, first, eager)
}

func TestTryAcquireDoesNotJumpTheLine(t *testing.T) {
	t.Parallel()
	forKinds(t, everyKind, 3, func(t *testing.T, bed *testbed, kind lockKind) {
		// With no wake-ups, the key is free for a long while after the release.
		runOn(t, bed.servers, "ACL", "SETUSER", "default", "-publish")
		here, there := bed.client(), bed.client()
		holder := bed.holdEverywhere(kind.rival(there))
		first := joinLine(t, here, kind.rival, noRetries)
		bed.waitPlaces("k", 1)

		rig.Must(t, holder.Release())
		wantError(t, tryOnce(t.Context(), kind.lock(there)), redlock.ErrBusy)
		wantError(t, tryOnce(t.Context(), kind.lock(here)), redlock.ErrBusy)
		rig.Must(t, first.granted().Release())
		bed.waitOnlyCounters()
		rig.Must(t, tryOnce(t.Context(), kind.lock(there)))
	})
}

func TestLocalWaitersAddNoTraffic(t *testing.T) {
	t.Parallel()
	forKinds(t, everyKind, 1, func(t *testing.T, bed *testbed, kind lockKind) {
		bed.holdEverywhere(kind.rival(bed.client()))
		few, many := bed.network(), bed.network()
		for waiters, proxies := range map[int]network{1: few, 1000: many} {
			client := openClient(t, proxies.addrs(), unguarded(noRetries)...)
			for range waiters {
				startWaiter(t.Context(), t, kind.lock(client))
			}
			waitQueued(t, client, "k", waiters)
		}
		bed.waitPlaces("k", 2)
		bed.waitSubscribers(2)
		watch := bed.monitor()
		watch.throughPolls(3)

		fewBefore, manyBefore := few.requestBytes(), many.requestBytes()
		watch.throughPolls(8)
		// Each has polled about four times, and one may be a poll ahead.
		if one, crowd := few.requestBytes()-fewBefore, many.requestBytes()-manyBefore; crowd > 2*one {
			t.Fatalf("1,000 waiters sent %d bytes while one sent %d", crowd, one)
		}
	})
}

func TestWaitersStayQuietBehindAHolderOfThreeNodesInFive(t *testing.T) {
	t.Parallel()
	forKinds(t, everyKind, 5, func(t *testing.T, bed *testbed, kind lockKind) {
		holder := mustAcquire(t, kind.rival(bed.clientOf(0, 1, 2)))
		first, second := joinLine(t, bed.client(), kind.lock), joinLine(t, bed.client(), kind.rival)
		bed.waitPlaces("k", 2)

		log := bed.monitor().throughPolls(10)
		if grabs, wakeUps := log.count("set", "k"), log.wakeUps(); grabs > 0 || wakeUps > 0 {
			t.Fatalf("the waiters wrote the key %d times, and were woken %d times", grabs, wakeUps)
		}
		rig.Must(t, holder.Release())
		wantServedInOrder(t, first, second)
	})
}

func TestSplitVoteIsRolledBackAndOneContenderWins(t *testing.T) {
	t.Parallel()
	for name, nodes := range map[string]int{"four nodes": 4, "the fifth hung": 5} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			bed := newTestbedOf(t, nodes, rig.Config{})
			// Waiting for the hung node, or for a key to expire, would fail the test.
			left, leftProxies := bed.proxiedClient(redlock.WithNodeTimeout(longTTL))
			right, rightProxies := bed.proxiedClient(redlock.WithNodeTimeout(longTTL))
			leftProxies[4:].each((*rig.Proxy).Hang)
			rightProxies[4:].each((*rig.Proxy).Hang)
			bed.servers = bed.servers[:4]
			watch := bed.monitor()

			// Each takes two nodes, and neither hears a refusal before all four have been given.
			late := network{leftProxies[2], leftProxies[3], rightProxies[0], rightProxies[1]}
			late.each((*rig.Proxy).HoldRequests)
			late.each(delayRepliesUntilHealed)
			first, second := joinLine(t, left, mutexOnK), joinLine(t, right, mutexOnK)
			bed.waitCopies("k", 4)
			late.each((*rig.Proxy).DeliverHeld)
			requests := 0
			rig.Eventually(t, "both have asked all four", func() bool {
				requests += watch.next().requests()
				return requests >= 8
			})
			late.heal(t)

			rig.Eventually(t, "one wins", func() bool { return len(first.done)+len(second.done) > 0 })
			if len(second.done) > 0 {
				first, second = second, first
			}
			wantServedInOrder(t, first, second)
			bed.waitOnlyCounters()
		})
	}
}

func TestWaiterWithoutAQuorumGivesUpItsPlaceAndKeepsItsTicket(t *testing.T) {
	t.Parallel()
	bed := newTestbedOf(t, 3, rig.Config{})
	holder := bed.holdEverywhere(bed.client().Mutex("k"))
	client, proxies := bed.proxiedClient()
	first := joinLine(t, client, mutexOnK)
	bed.waitPlaces("k", 1)
	proxies[:2].each((*rig.Proxy).Cut)

	// The second needs the one node on which the first could keep its place.
	second := joinLine(t, bed.clientOf(1, 2), mutexOnK)
	rig.Must(t, holder.Release())
	lease := second.granted()
	third := joinLine(t, bed.client(), mutexOnK)
	proxies.heal(t)
	bed.waitPlaces("k", 2)

	rig.Must(t, lease.Release())
	wantServedInOrder(t, first, third)
}

func TestFollowerHasItsOwnLimits(t *testing.T) {
	t.Parallel()
	forKinds(t, everyKind, 3, func(t *testing.T, bed *testbed, kind lockKind) {
		const retries, interval = 3, 50 * time.Millisecond
		holder := bed.holdEverywhere(kind.rival(bed.client()))
		client := bed.client()
		head := joinLine(t, client, kind.rival)
		cancelled := joinLine(t, client, kind.lock)
		last := joinLine(t, client, kind.lock)

		var delays atomic.Int32
		for _, limit := range []redlock.LockOption{
			redlock.WithMaxWait(retries * interval),
			redlock.WithBackOff(func() redlock.BackOff {
				return tallyingBackOff{backoff.WithMaxRetries(backoff.NewConstantBackOff(interval), retries), &delays}
			}),
		} {
			start := time.Now()
			err := startWaiter(t.Context(), t, kind.lock(client, limit)).refused(redlock.ErrBusy)
			wantNoMatch(t, err, context.DeadlineExceeded)
			if took := time.Since(start); took < retries*interval {
				t.Fatalf("a follower gave up after %v; want %v at least", took, retries*interval)
			}
		}
		if n := delays.Load(); n != retries+1 {
			t.Fatalf("the BackOff was asked %d times; want %d", n, retries+1)
		}
		cancelled.cancel()
		cancelled.wantRefusal(redlock.ErrBusy, context.Canceled)

		rig.Must(t, holder.Release())
		wantServedInOrder(t, head, last)
	})
}

func TestFollowerGivesUpWithTheHeadsLastReason(t *testing.T) {
	t.Parallel()
	bed := newTestbedOf(t, 3, rig.Config{})
	bed.holdEverywhere(bed.client().Mutex("k"))
	client, proxies := bed.proxiedClient()
	joinLine(t, client, mutexOnK)
	follower := joinLine(t, client, mutexOnK)
	bed.waitPlaces("k", 1)

	proxies[:2].each((*rig.Proxy).Cut)
	rig.Eventually(t, "the head finds no quorum", func() bool {
		return errors.Is(tryOnce(t.Context(), client.Mutex("k")), redlock.ErrNoQuorum)
	})
	follower.cancel()
	wantNoMatch(t, follower.refused(redlock.ErrNoQuorum, context.Canceled), redlock.ErrBusy)
}

func TestFollowerKeepsItsOwnReasonUntilItsHeadHasOne(t *testing.T) {
	t.Parallel()
	bed := newTestbedOf(t, 1, rig.Config{})
	client, proxies := bed.proxiedClient(redlock.WithNodeTimeout(longTTL))
	outer := mustAcquire(t, client.Mutex("j"))
	sibling := mustAcquireIn(outer.Context(), t, client.Mutex("j"))
	proxies.each(delayRepliesUntilHealed)
	joinLine(t, client, mutexOnK)

	foundBusy := make(chan struct{})
	follower := startWaiter(outer.Context(), t, client.MultiMutex([]string{"j", "k"}, redlock.WithBackOff(func() redlock.BackOff {
		close(foundBusy)
		return backoff.NewConstantBackOff(time.Hour)
	})))
	receive(t, foundBusy)
	rig.Must(t, sibling.Release())
	waitQueued(t, client, "k", 2)

	follower.cancel()
	wantNoMatch(t, follower.refused(redlock.ErrBusy, context.Canceled), redlock.ErrNoQuorum)
}

func TestFollowerOfAHeadThatGivesUpKeepsItsTurn(t *testing.T) {
	t.Parallel()
	bed := newTestbedOf(t, 3, rig.Config{})
	holder := bed.holdEverywhere(bed.client().Mutex("k"))
	client := bed.client()
	head := joinLine(t, client, mutexOnK)
	earlier := joinLine(t, bed.client(), mutexOnK)
	follower := joinLine(t, client, mutexOnK)
	later := joinLine(t, bed.client(), mutexOnK)
	bed.waitPlaces("k", 3)

	head.cancel()
	head.wantRefusal(redlock.ErrBusy, context.Canceled)
	rig.Must(t, holder.Release())
	wantServedInOrder(t, earlier, follower, later)
}

func TestCloseEndsWaitersAndClearsTheirPlace(t *testing.T) {
	t.Parallel()
	forKinds(t, everyKind, 3, func(t *testing.T, bed *testbed, kind lockKind) {
		holder := bed.holdEverywhere(kind.rival(bed.client()))
		client := bed.client()
		var waiters []*waiter
		for range 5 {
			waiters = append(waiters, joinLine(t, client, kind.lock))
		}
		bed.waitPlaces("k", 1)
		bed.waitSubscribers(1)

		rig.Must(t, client.Close())
		if n := bed.copies(lineKey("k")); n > 0 {
			t.Fatalf("%d nodes still have the closed client in line", n)
		}
		for _, w := range waiters {
			w.wantRefusal(redlock.ErrClosed)
		}
		bed.waitSubscribers(0)
		rig.Must(t, holder.Release())
	})
}

// Not parallel, because it counts the goroutines of the whole process.
func TestWaitsThatTimeOutLeaveNothingBehind(t *testing.T) {
	const waits, keys = 5000, 50
	bed := newTestbedOf(t, 3, rig.Config{})
	client := bed.client(redlock.WithMaxWait(time.Second))
	names := numberedKeys(keys)
	holder := mustAcquire(t, client.MultiMutex(names))
	goroutines := runtime.NumGoroutine()

	var waiters []*waiter
	for i := range waits {
		key := names[i%keys]
		lock := []*redlock.Lock{client.Mutex(key), client.ReadMutex(key), client.MultiMutex([]string{"!" + key, key})}[i%3]
		waiters = append(waiters, startWaiter(t.Context(), t, lock))
	}
	bed.waitSubscribers(1)
	for _, w := range waiters {
		w.wantRefusal(redlock.ErrBusy)
	}

	if n := redlock.LineEntries(client); n > 0 {
		t.Errorf("the client remembers %d lines and tickets", n)
	}
	rig.Must(t, holder.Release())
	bed.waitOnlyCounters()
	bed.waitSubscribers(0)
	rig.Eventually(t, "the goroutines are as few as before", func() bool { return runtime.NumGoroutine() <= goroutines })
}
