package redlock_test

import (
	"context"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/rig"
	"github.com/redlock/redlock/internal/script"
)

func TestWhichKindsNest(t *testing.T) {
	t.Parallel()
	bed := newTestbedOf(t, 1, rig.Config{})
	client, proxies := bed.proxiedClient()
	locks := map[string]*redlock.Lock{
		"write": client.Mutex("k"), "multi": client.MultiMutex([]string{"k"}), "read": client.ReadMutex("k"),
		"permit": client.Semaphore("k", 2), "permit of 3": client.Semaphore("k", 3),
	}
	for _, c := range []struct{ outer, inner, refusal string }{
		{"write", "multi", ""},
		{"write", "read", ""},
		{"write", "permit", "semaphore"},
		{"multi", "write", ""},
		{"multi", "multi", ""},
		{"multi", "read", ""},
		{"multi", "permit", "semaphore"},
		{"read", "read", ""},
		{"read", "write", "inside a read"},
		{"read", "multi", "inside a read"},
		{"read", "permit", "semaphore"},
		{"permit", "permit", ""},
		{"permit", "permit of 3", "2 permits, not 3"},
		{"permit", "write", "semaphore"},
		{"permit", "multi", "semaphore"},
		{"permit", "read", "semaphore"},
	} {
		t.Run(c.inner+" inside "+c.outer, func(t *testing.T) {
			outer := mustAcquire(t, locks[c.outer])
			defer outer.Release()
			sent := proxies.requestBytes()
			err := locks[c.inner].Do(outer.Context(), doNothing)
			if c.refusal == "" {
				rig.Must(t, err)
			} else {
				wantInvalid(t, err, `"k"`, c.refusal)
			}
			if proxies.requestBytes() != sent {
				t.Error("the nested call used the network")
			}
			rig.Must(t, outer.Release())
		})
	}
}

func TestReadInsideAWriteIsStillAWriteToOthers(t *testing.T) {
	t.Parallel()
	bed := newTestbedOf(t, 1, rig.Config{})
	client := bed.client()
	write := mustAcquire(t, client.Mutex("k"))
	read := mustAcquireIn(write.Context(), t, client.ReadMutex("k"))
	if got, want := mustFence(t, read, "k"), mustFence(t, write, "k"); got != want {
		t.Fatalf("fence = %d; want the writer's, %d", got, want)
	}
	wantError(t, tryOnce(write.Context(), client.Mutex("k")), redlock.ErrBusy) // a sibling of the read
	wantInvalid(t, tryOnce(read.Context(), client.Mutex("k")), "inside a read")

	rig.Must(t, write.Release())
	wantError(t, tryOnce(t.Context(), client.ReadMutex("k")), redlock.ErrBusy)
	rig.Must(t, read.Release())
	bed.waitOnlyCounters()
}

func TestNestedReadersShareAndPassAWaitingWriter(t *testing.T) {
	t.Parallel()
	bed := newTestbedOf(t, 1, rig.Config{})
	client := bed.client()
	outer := mustAcquire(t, client.ReadMutex("k"))
	writer := joinLine(t, client, mutexOnK)
	bed.waitPlaces("k", 1)

	leases := []*redlock.Lease{outer}
	for range 3 {
		sibling, err := client.ReadMutex("k").TryAcquire(outer.Context())
		rig.Must(t, err)
		leases = append(leases, sibling)
	}
	for _, lease := range leases {
		bed.waitMembers(holdersOfK, 1)
		rig.Must(t, lease.Release())
	}
	writer.granted()
}

func TestSiblingsShareOnePermitInTurn(t *testing.T) {
	t.Parallel()
	bed := newTestbedOf(t, 1, rig.Config{})
	lock := bed.client().Semaphore("k", 5)
	outer := mustAcquire(t, lock)
	var section occupancy
	spread(t, 20, 0, 20, func(context.Context, int) error { return lock.Do(outer.Context(), section.stay) })
	section.wantPeak(t, 1)

	nested := mustAcquireIn(outer.Context(), t, lock)
	wantError(t, tryOnce(outer.Context(), lock), redlock.ErrBusy)
	rig.Must(t, tryOnce(nested.Context(), lock))
	rig.Must(t, tryOnce(redlock.WithoutLeases(outer.Context()), lock)) // a permit of its own
	takePermits(t, lock, 4)
}

func TestMultiMutexReentersTheKeysItHasAndTakesTheRest(t *testing.T) {
	t.Parallel()
	bed := newTestbedOf(t, 1, rig.Config{})
	client := bed.client()
	outer := mustAcquire(t, client.MultiMutex([]string{"b", "d"}))
	wantHeld := func(want map[string]int) {
		t.Helper()
		for _, key := range []string{"a", "b", "c", "d"} {
			if got := bed.copies(key); got != want[key] {
				t.Fatalf("%d nodes have %s; want %d", got, key, want[key])
			}
		}
	}
	lock := client.MultiMutex([]string{"c", "b", "a"})

	inner := mustAcquireIn(outer.Context(), t, lock)
	wantHeld(map[string]int{"a": 1, "b": 1, "c": 1, "d": 1})
	for _, key := range []string{"b", "d"} {
		if got, want := mustFence(t, inner, key), mustFence(t, outer, key); got != want {
			t.Fatalf("fence of %s = %d; want the outer lease's, %d", key, got, want)
		}
	}
	rig.Must(t, tryOnce(outer.Context(), client.Mutex("d"))) // only b is lent out
	rig.Must(t, inner.Release())
	wantHeld(map[string]int{"b": 1, "d": 1})

	inner = mustAcquireIn(outer.Context(), t, lock)
	rig.Must(t, outer.Release())
	wantHeld(map[string]int{"a": 1, "b": 1, "c": 1})
	rig.Must(t, inner.Release())
	wantHeld(nil)
}

func TestNestedMultiMutexThatFailsGivesBackWhatItBorrowed(t *testing.T) {
	t.Parallel()
	bed := newTestbedOf(t, 1, rig.Config{})
	client := bed.client()
	runOn(t, bed.servers, "SET", "k", "someone else")
	outer := mustAcquire(t, client.Mutex("j"))

	wantError(t, tryOnce(outer.Context(), aroundK(client)), redlock.ErrBusy)
	rig.Must(t, tryOnce(outer.Context(), client.Mutex("j")))
	rig.Must(t, outer.Release())
}

func TestNestedMultiMutexThatLosesItsOwnKeySparesTheOuterLease(t *testing.T) {
	t.Parallel()
	bed := newTestbedOf(t, 1, rig.Config{})
	client := bed.client()
	outer := mustAcquire(t, client.Mutex("j"))
	inner := mustAcquireIn(outer.Context(), t, aroundK(client))
	runOn(t, bed.servers, "DEL", "k")

	wantError(t, inner.Extend(t.Context()), redlock.ErrLost)
	wantError(t, inner.Release(), redlock.ErrLost)
	rig.Must(t, outer.Extend(t.Context()))
	rig.Must(t, outer.Release())
	bed.waitOnlyCounters()
}

func TestSiblingMultiMutexesDoNotDeadlock(t *testing.T) {
	t.Parallel()
	bed := newTestbedOf(t, 3, rig.Config{})
	client := bed.client()
	outer := mustAcquire(t, client.MultiMutex([]string{"b", "d"}))
	routes := [][]string{{"a", "b", "d"}, {"d", "c", "b"}, {"c", "a", "d"}, {"d", "b"}}
	var section occupancy
	spread(t, 8, 0, 40, func(_ context.Context, n int) error {
		return client.MultiMutex(routes[n%len(routes)]).Do(outer.Context(), section.stay)
	})
	section.wantPeak(t, 1)
	rig.Must(t, outer.Release())
	bed.waitOnlyCounters()
}

func TestNoKindReplacesALostLeaseByAFreshOne(t *testing.T) {
	t.Parallel()
	forKinds(t, kindsBesideMutex, 1, func(t *testing.T, bed *testbed, kind lockKind) {
		lock := kind.lock(bed.client())
		outer := mustAcquire(t, lock)
		nested := mustAcquireIn(outer.Context(), t, lock)
		runOn(t, bed.servers, "FLUSHALL")
		wantError(t, outer.Extend(t.Context()), redlock.ErrLost)

		wantError(t, waitEnded(t, nested), redlock.ErrLost)
		wantError(t, lock.Do(context.WithoutCancel(outer.Context()), mustNotRun(t)), redlock.ErrLost)
		bed.waitOnlyCounters()
	})
}

func TestNestedWaitEndsWhenABorrowedKeyIsLost(t *testing.T) {
	t.Parallel()
	bed := newTestbedOf(t, 1, rig.Config{})
	client := bed.client()
	outer := mustAcquire(t, client.Mutex("a"))
	mustAcquire(t, bed.client().Mutex("b"))
	nested := inBackground(func() error {
		return client.MultiMutex([]string{"a", "b"}, redlock.WithMaxWait(time.Hour)).Do(context.WithoutCancel(outer.Context()), mustNotRun(t))
	})
	line := script.NewKey("", "b").Line
	bed.waitCopies(line, 1)
	runOn(t, bed.servers, "DEL", "a")
	wantError(t, outer.Extend(t.Context()), redlock.ErrLost)
	wantError(t, receive(t, nested), redlock.ErrLost)
}
