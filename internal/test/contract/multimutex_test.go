package contract

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/test/rig"
	"github.com/redlock/redlock/internal/test/rig/testbed"
)

func TestMultiMutexIgnoresOrderAndRepeats(t *testing.T) {
	t.Parallel()
	bed := testbed.NewOf(t, 3, rig.Config{})
	client, rival := bed.Client(), bed.Client()
	keys := []string{"c", "a", "b", "a", "c"}
	lock := client.MultiMutex(keys)
	if !slices.Equal(keys, []string{"c", "a", "b", "a", "c"}) {
		t.Fatalf("the caller's slice is now %q", keys)
	}
	clear(keys) // the lock must have its own copy

	lease, err := lock.TryAcquire(t.Context())
	rig.Must(t, err)
	for _, key := range []string{"a", "b", "c"} {
		bed.WaitCopies(key, 3)
		rig.WantError(t, testbed.TryOnce(t.Context(), rival.Mutex(key)), redlock.ErrBusy)
	}
	rig.Must(t, lease.Release())
	waitOnlyCounters(bed)
}

func TestMultiMutexOfTheMostKeysTakesOneRoundTrip(t *testing.T) {
	t.Parallel()
	bed := testbed.NewOf(t, 3, rig.Config{})
	client, proxies := bed.ProxiedClient(redlock.WithNodeTimeout(testbed.LongTTL))
	keys := numberedKeys(1024)

	proxies.Each((*rig.Proxy).HoldReplies)
	var lease *redlock.Lease
	acquired := rig.InBackground(func() (err error) {
		lease, err = client.MultiMutex(slices.Concat(keys, keys)).TryAcquire(t.Context()) // repeats do not count
		return err
	})
	for _, s := range bed.Servers {
		rig.Eventually(t, "every key is held before any reply", func() bool { return int(s.Admin.Exists(t.Context(), keys...).Val()) == len(keys) })
	}
	proxies.Heal(t)
	rig.Must(t, rig.Receive(t, acquired))
	rig.Must(t, lease.Extend(t.Context()))
	rig.Must(t, lease.Release())
	waitOnlyCounters(bed)
}

func TestMultiMutexIsAllOrNothing(t *testing.T) {
	t.Parallel()
	bed := testbed.NewOf(t, 3, rig.Config{})
	client, keys := bed.Client(), []string{"a", "b", "c"}
	for _, taken := range keys {
		rig.RunOn(t, bed.Servers, "SET", taken, "someone else")
		err := testbed.TryOnce(t.Context(), client.MultiMutex(keys))
		rig.WantError(t, err, redlock.ErrBusy)
		rig.WantMention(t, err, `"`+taken+`"`)
		rig.WantValue(t, bed.Servers, taken, "someone else")
		rig.RunOn(t, bed.Servers, "DEL", taken)
		waitOnlyCounters(bed)
	}
}

func TestEachKeyOfAMultiMutexHasItsOwnFence(t *testing.T) {
	t.Parallel()
	bed := testbed.NewOf(t, 3, rig.Config{})
	setCounters(bed, ahead, ahead+10, ahead+20) // so that k alone needs a write-back
	client := clientOf(bed, 1, 2)
	before := time.Now().UnixMicro()

	lease := testbed.Acquire(t, client.MultiMutex([]string{"k", "j"}))
	j, k := mustFence(t, lease, "j"), mustFence(t, lease, "k")
	if j < before || j > time.Now().UnixMicro() || k != ahead+21 {
		t.Fatalf("fences = %d and %d; want the clock, and %d", j, k, ahead+21)
	}
	_, err := redlock.Fence(lease.Context(), "l")
	rig.WantError(t, err, redlock.ErrNotHeld)
	rig.Must(t, lease.Release())

	if next := nextFence(t, clientOf(bed, 0, 1)); next <= k {
		t.Fatalf("fence = %d after %d", next, k)
	}
}

func TestLosingOneKeyLosesTheLeaseAndStopsRenewingTheRest(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	bed := testbed.NewOf(t, 3, rig.Config{})
	lease := holdEverywhere(bed, bed.Client().MultiMutex([]string{"j", "k", "l"}, redlock.WithTTL(shortTTL)))
	rig.RunOn(t, bed.Servers, "DEL", "k")

	rig.WantError(t, waitEnded(t, lease), redlock.ErrLost)
	_, err := redlock.Fence(lease.Context(), "j")
	rig.WantError(t, err, redlock.ErrLost)
	waitAllSwept(bed)
}

func TestTransfersInOppositeDirectionsNeitherDeadlockNorStall(t *testing.T) {
	t.Parallel()
	bed := testbed.NewOf(t, 3, rig.Config{})
	clients := []*redlock.Client{clientWithoutPolls(bed), clientWithoutPolls(bed), clientWithoutPolls(bed)}
	routes := [][]string{{"a", "b"}, {"b", "a"}, {"b", "c"}, {"c", "a"}, {"c", "b", "a"}}
	accounts := map[string]*occupancy{"a": {}, "b": {}, "c": {}}

	spread(t, 12, 0, 100, func(ctx context.Context, n int) error {
		route := routes[n%len(routes)]
		return doWithTimeout(ctx, clients[n%len(clients)].MultiMutex(route), func(context.Context) error {
			for _, key := range route {
				accounts[key].add(+1)
				defer accounts[key].add(-1)
			}
			time.Sleep(time.Millisecond)
			return nil
		})
	})
	for _, account := range accounts {
		account.wantPeak(t, 1)
	}
	waitOnlyCounters(bed)
}

// aroundK has a key on each side of "k".
func aroundK(c *redlock.Client, opts ...redlock.LockOption) *redlock.Lock {
	return c.MultiMutex([]string{"l", "k", "j"}, opts...)
}

func TestWaitingMultiMutexHoldsAndRenewsOnlyItsLowerKeys(t *testing.T) {
	t.Parallel()
	testbed.InVirtualTime(t, 3, func(t *testing.T, bed *testbed.Bed) {
		rival := bed.Client()
		holder := holdEverywhere(bed, rival.Mutex("k"))
		// Neither option may apply before the lease is handed out.
		next := joinLine(t, bed.Client(), aroundK, redlock.WithTTL(shortTTL), redlock.WithoutRenewal(), redlock.WithMaxHold(shortTTL))
		waitPlaces(bed, "k", 1)
		token := bed.Servers[0].Admin.Get(t.Context(), "j").Val()

		time.Sleep(shortTTL + shortTTL/4)
		rig.WantValue(t, bed.Servers, "j", token)
		if n := bed.Copies("l") + bed.Copies(lineKey("l")) + bed.Copies(lineKey("j")); n > 0 {
			t.Fatal("the waiter holds a higher key, or is in a second line")
		}

		released := time.Now()
		rig.Must(t, holder.Release())
		lease := next.granted()
		if valid := lease.Until().Sub(released); valid < shortTTL*98/100 {
			t.Fatalf("the lease is valid for %v; want nearly %v", valid, shortTTL)
		}
		rig.WantValue(t, bed.Servers, "j", token)
		rig.WantError(t, waitEnded(t, lease), redlock.ErrLost)
	})
}

func TestMultiMutexChecksItsLowerKeysAfterAWait(t *testing.T) {
	t.Parallel()
	bed := testbed.NewOf(t, 3, rig.Config{})
	client, rival := bed.Client(), bed.Client()
	holder := holdEverywhere(bed, rival.Mutex("k"))
	next := joinLine(t, client, aroundK)
	waitPlaces(bed, "k", 1)
	rig.Forget(t, bed.Servers, "j") // no renewal is due that would notice
	thief := testbed.Acquire(t, rival.Mutex("j"))
	thiefsFence := mustFence(t, thief, "j")

	rig.Must(t, holder.Release())
	waitQueued(t, client, "j", 1)
	bed.WaitCopies("k", 0)
	bed.WaitCopies("l", 0)
	next.wantWaiting()

	rig.Must(t, thief.Release())
	if fence := mustFence(t, next.granted(), "j"); fence <= thiefsFence {
		t.Fatalf("fence = %d after %d", fence, thiefsFence)
	}
}

func TestMultiMutexThatStopsWaitingKeepsNoKey(t *testing.T) {
	t.Parallel()
	for name, stop := range map[string]func(*testing.T, *redlock.Client, *waiter){
		"cancel": func(_ *testing.T, _ *redlock.Client, w *waiter) {
			w.cancel()
			w.wantRefusal(redlock.ErrBusy, context.Canceled)
		},
		"close": func(t *testing.T, client *redlock.Client, w *waiter) {
			rig.Must(t, client.Close())
			w.wantRefusal(redlock.ErrClosed)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			bed := testbed.NewOf(t, 3, rig.Config{})
			rig.RunOn(t, bed.Servers, "SET", "k", "someone else")
			client := bed.Client()
			w := joinLine(t, client, aroundK)
			bed.WaitCopies("j", 3)

			stop(t, client, w)
			rig.RunOn(t, bed.Servers, "DEL", "k")
			waitOnlyCounters(bed)
		})
	}
}

func TestCancelledMultiMutexRenewsNothing(t *testing.T) {
	t.Parallel()
	bed := testbed.NewOf(t, 1, rig.Config{})
	rig.RunOn(t, bed.Servers, "SET", "k", "someone else")
	w := joinLine(t, bed.Client(), aroundK, redlock.WithTTL(shortTTL))
	waitPlaces(bed, "k", 1)
	w.cancel()
	w.wantRefusal(context.Canceled)
	bed.WaitCopies("j", 0)
	waitPlaces(bed, "k", 0)

	watch := startMonitor(bed)
	time.Sleep(shortTTL / 2)
	if log := watch.next(); log.requests() > 0 {
		t.Fatalf("the client still sends: %q", log)
	}
}
