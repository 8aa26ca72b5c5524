package redlock_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/rig"
)

func TestMultiMutexIgnoresOrderAndRepeats(t *testing.T) {
	t.Parallel()
	bed := newTestbedOf(t, 3, rig.Config{})
	client, rival := bed.client(), bed.client()
	keys := []string{"c", "a", "b", "a", "c"}
	lock := client.MultiMutex(keys)
	if !slices.Equal(keys, []string{"c", "a", "b", "a", "c"}) {
		t.Fatalf("the caller's slice is now %q", keys)
	}
	clear(keys) // the lock must have its own copy

	lease, err := lock.TryAcquire(t.Context())
	rig.Must(t, err)
	for _, key := range []string{"a", "b", "c"} {
		bed.waitCopies(key, 3)
		wantError(t, tryOnce(t.Context(), rival.Mutex(key)), redlock.ErrBusy)
	}
	rig.Must(t, lease.Release())
	bed.waitOnlyCounters()
}

func TestMultiMutexOfTheMostKeysTakesOneRoundTrip(t *testing.T) {
	t.Parallel()
	bed := newTestbedOf(t, 3, rig.Config{})
	client, _ := bed.proxiedClient()
	keys := numberedKeys(1024)
	runOn(t, bed.servers, "CONFIG", "RESETSTAT")

	lease := mustAcquire(t, client.MultiMutex(slices.Concat(keys, keys))) // repeats do not count
	bed.waitCopies("999", 3)
	if calls := bed.scriptCalls(); calls != len(bed.servers) {
		t.Fatalf("%d nodes had %d requests", len(bed.servers), calls)
	}
	if held := bed.servers[0].Admin.Exists(t.Context(), keys...).Val(); int(held) != len(keys) {
		t.Fatalf("%d of %d keys are held", held, len(keys))
	}
	rig.Must(t, lease.Extend(t.Context()))
	rig.Must(t, lease.Release())
	bed.waitOnlyCounters()
}

func TestMultiMutexIsAllOrNothing(t *testing.T) {
	t.Parallel()
	bed := newTestbedOf(t, 3, rig.Config{})
	client, keys := bed.client(), []string{"a", "b", "c"}
	for _, taken := range keys {
		runOn(t, bed.servers, "SET", taken, "someone else")
		err := tryOnce(t.Context(), client.MultiMutex(keys))
		wantError(t, err, redlock.ErrBusy)
		wantMention(t, err, `"`+taken+`"`)
		wantValue(t, bed.servers, taken, "someone else")
		runOn(t, bed.servers, "DEL", taken)
		bed.waitOnlyCounters()
	}
}

func TestEachKeyOfAMultiMutexHasItsOwnFence(t *testing.T) {
	t.Parallel()
	bed := newTestbedOf(t, 3, rig.Config{})
	bed.setCounters(ahead, ahead+10, ahead+20) // so that k alone needs a write-back
	client := bed.clientOf(1, 2)
	before := time.Now().UnixMicro()

	lease := mustAcquire(t, client.MultiMutex([]string{"k", "j"}))
	j, k := mustFence(t, lease, "j"), mustFence(t, lease, "k")
	if j < before || j > time.Now().UnixMicro() || k != ahead+21 {
		t.Fatalf("fences = %d and %d; want the clock, and %d", j, k, ahead+21)
	}
	_, err := redlock.Fence(lease.Context(), "l")
	wantError(t, err, redlock.ErrNotHeld)
	rig.Must(t, lease.Release())

	if next := nextFence(t, bed.clientOf(0, 1)); next <= k {
		t.Fatalf("fence = %d after %d", next, k)
	}
}

func TestLosingOneKeyLosesTheLeaseAndStopsRenewingTheRest(t *testing.T) {
	t.Parallel()
	bed := newTestbedOf(t, 3, rig.Config{})
	lease := bed.holdEverywhere(bed.client().MultiMutex([]string{"j", "k", "l"}, redlock.WithTTL(shortTTL)))
	runOn(t, bed.servers, "DEL", "k")

	wantError(t, waitEnded(t, lease), redlock.ErrLost)
	_, err := redlock.Fence(lease.Context(), "j")
	wantError(t, err, redlock.ErrLost)
	bed.waitOnlyCounters()
}

func TestTransfersInOppositeDirectionsNeitherDeadlockNorStall(t *testing.T) {
	t.Parallel()
	bed := newTestbedOf(t, 3, rig.Config{})
	clients := []*redlock.Client{bed.sleeper(), bed.sleeper(), bed.sleeper()}
	routes := [][]string{{"a", "b"}, {"b", "a"}, {"b", "c"}, {"c", "a"}, {"c", "b", "a"}}
	accounts := map[string]*occupancy{"a": {}, "b": {}, "c": {}}

	spread(t, 12, 0, 100, func(ctx context.Context, n int) error {
		route := routes[n%len(routes)]
		return doPatiently(ctx, clients[n%len(clients)].MultiMutex(route), func(context.Context) error {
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
	bed.waitOnlyCounters()
}

// aroundK has a key on each side of "k".
func aroundK(c *redlock.Client, opts ...redlock.LockOption) *redlock.Lock {
	return c.MultiMutex([]string{"l", "k", "j"}, opts...)
}

func TestWaitingMultiMutexHoldsAndRenewsOnlyItsLowerKeys(t *testing.T) {
	t.Parallel()
	bed := newTestbedOf(t, 3, rig.Config{})
	rival := bed.client()
	holder := bed.holdEverywhere(rival.Mutex("k"))
	// Neither option may apply before the lease is handed out.
	next := joinLine(t, bed.client(), aroundK, redlock.WithTTL(shortTTL), redlock.WithoutRenewal(), redlock.WithMaxHold(shortTTL))
	bed.waitPlaces("k", 1)
	token := bed.servers[0].Admin.Get(t.Context(), "j").Val()

	time.Sleep(shortTTL + shortTTL/4)
	wantValue(t, bed.servers, "j", token)
	if n := bed.copies("l") + bed.copies(lineKey("l")) + bed.copies(lineKey("j")); n > 0 {
		t.Fatal("the waiter holds a higher key, or stands in a second line")
	}

	released := time.Now()
	rig.Must(t, holder.Release())
	lease := next.granted()
	if valid := lease.Until().Sub(released); valid < shortTTL*98/100 {
		t.Fatalf("the lease is valid for %v; want nearly %v", valid, shortTTL)
	}
	wantValue(t, bed.servers, "j", token)
	wantError(t, waitEnded(t, lease), redlock.ErrLost)
}

func TestMultiMutexChecksItsLowerKeysAfterAWait(t *testing.T) {
	t.Parallel()
	bed := newTestbedOf(t, 3, rig.Config{})
	client, rival := bed.client(), bed.client()
	holder := bed.holdEverywhere(rival.Mutex("k"))
	next := joinLine(t, client, aroundK)
	bed.waitPlaces("k", 1)
	runOn(t, bed.servers, "DEL", "j") // no renewal is due that would notice
	thief := mustAcquire(t, rival.Mutex("j"))
	thiefsFence := mustFence(t, thief, "j")

	rig.Must(t, holder.Release())
	waitQueued(t, client, "j", 1)
	bed.waitCopies("k", 0)
	bed.waitCopies("l", 0)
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
			bed := newTestbedOf(t, 3, rig.Config{})
			runOn(t, bed.servers, "SET", "k", "someone else")
			client := bed.client()
			w := joinLine(t, client, aroundK)
			bed.waitCopies("j", 3)

			stop(t, client, w)
			runOn(t, bed.servers, "DEL", "k")
			bed.waitOnlyCounters()
		})
	}
}

func TestCancelledMultiMutexRenewsNothing(t *testing.T) {
	t.Parallel()
	bed := newTestbedOf(t, 1, rig.Config{})
	runOn(t, bed.servers, "SET", "k", "someone else")
	w := joinLine(t, bed.client(), aroundK, redlock.WithTTL(shortTTL))
	bed.waitPlaces("k", 1)
	w.cancel()
	w.wantRefusal(context.Canceled)
	bed.waitCopies("j", 0)
	bed.waitPlaces("k", 0)

	watch := bed.monitor()
	time.Sleep(shortTTL / 2)
	if log := watch.next(); log.requests() > 0 {
		t.Fatalf("the client still sends: %q", log)
	}
}
