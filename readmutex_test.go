package redlock_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/rig"
)

func TestManyReadersOrOneWriter(t *testing.T) {
	t.Parallel()
	bed := newTestbedOf(t, 3, rig.Config{})
	clients := []*redlock.Client{bed.client(), bed.client()}
	var readers []*redlock.Lease
	for i := range 10 {
		lease, err := clients[i%2].ReadMutex("k").TryAcquire(t.Context())
		rig.Must(t, err)
		readers = append(readers, lease)
	}
	_, err := redlock.Fence(readers[0].Context(), "k")
	wantError(t, err, redlock.ErrNotHeld)

	for _, reader := range readers {
		wantError(t, tryOnce(t.Context(), clients[0].Mutex("k")), redlock.ErrBusy)
		rig.Must(t, reader.Release())
	}
	mustAcquire(t, clients[0].Mutex("k"))
	for _, client := range clients {
		wantError(t, tryOnce(t.Context(), client.ReadMutex("k")), redlock.ErrBusy)
	}
}

func TestReadersOnAnyMajorityKeepAWriterOut(t *testing.T) {
	t.Parallel()
	bed := newTestbedOf(t, 3, rig.Config{})
	left, right := mustAcquire(t, bed.clientOf(0, 1).ReadMutex("k")), mustAcquire(t, bed.clientOf(1, 2).ReadMutex("k"))
	writer := bed.clientOf(0, 2).Mutex("k")
	for _, reader := range []*redlock.Lease{left, right} {
		wantError(t, tryOnce(t.Context(), writer), redlock.ErrBusy)
		rig.Must(t, reader.Release())
	}
	rig.Must(t, tryOnce(t.Context(), writer))
}

func TestReadersAndPermitsKeepPlainClientsOut(t *testing.T) {
	t.Parallel()
	bed := newTestbedOf(t, 1, rig.Config{})
	client := bed.client()
	plainLock := func() bool { return bed.servers[0].Admin.SetNX(t.Context(), "k", "token", longTTL).Val() }

	for _, lock := range []*redlock.Lock{client.ReadMutex("k"), client.Semaphore("k", 3)} {
		for _, lease := range []*redlock.Lease{mustAcquire(t, lock), mustAcquire(t, lock)} {
			if plainLock() {
				t.Fatal("SET NX took a key that is shared")
			}
			rig.Must(t, lease.Release())
		}
		if !plainLock() {
			t.Fatal("SET NX was refused after the last release")
		}
		wantError(t, tryOnce(t.Context(), lock), redlock.ErrBusy)
		wantValue(t, bed.servers, "k", "token")

		runOn(t, bed.servers, "DEL", "k")
		runOn(t, bed.servers, "RPUSH", "k", "of another type")
		wantError(t, tryOnce(t.Context(), lock), redlock.ErrBusy)
		runOn(t, bed.servers, "DEL", "k")
	}
}

func TestSharersWithDifferentTTLsDoNotCutEachOtherShort(t *testing.T) {
	t.Parallel()
	for name, share := range map[string]lockOnK{"readers": readMutexOnK, "permits": twoPermitsOnK} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			bed := newTestbedOf(t, 1, rig.Config{})
			client, node := bed.client(), bed.servers[0].Admin
			short := share(client, redlock.WithTTL(shortTTL), redlock.WithoutRenewal())
			long := mustAcquire(t, share(client))
			wantLongLife := func(after string) {
				t.Helper()
				for _, key := range []string{"k", holdersOfK} {
					if left := node.PTTL(t.Context(), key).Val(); left < rig.Timeout {
						t.Fatalf("after the short lease's %s, %s has %v to live", after, key, left)
					}
				}
			}

			lease := mustAcquire(t, short)
			wantLongLife("start")
			rig.Must(t, lease.Extend(t.Context()))
			wantLongLife("renewal")
			wantError(t, waitEnded(t, lease), redlock.ErrLost)
			wantError(t, lease.Release(), redlock.ErrLost)
			wantLongLife("end")
			rig.Must(t, long.Extend(t.Context()))

			// Nor does the long one, once released, keep the key for a short one that has died.
			mustAcquire(t, short)
			rig.Must(t, long.Release())
			if left := node.PTTL(t.Context(), "k").Val(); left <= 0 || left > shortTTL {
				t.Fatalf("the key has %v to live; want %v at most", left, shortTTL)
			}
		})
	}
}

func TestWaitingWriterHoldsBackNewReaders(t *testing.T) {
	t.Parallel()
	bed := newTestbedOf(t, 3, rig.Config{})
	here, there := bed.client(), bed.client()
	reader := bed.holdEverywhere(there.ReadMutex("k"))
	writer := joinLine(t, here, mutexOnK)
	bed.waitPlaces("k", 1)

	for _, client := range []*redlock.Client{here, there} {
		wantError(t, tryOnce(t.Context(), client.ReadMutex("k")), redlock.ErrBusy)
	}
	late := joinLine(t, there, readMutexOnK)
	rig.Must(t, reader.Extend(t.Context()))
	rig.Must(t, reader.Release())
	wantServedInOrder(t, writer, late)
}

func TestWriterThatGivesUpWakesTheReadersBehindIt(t *testing.T) {
	t.Parallel()
	bed := newTestbedOf(t, 1, rig.Config{})
	here, there := bed.sleeper(), bed.sleeper()
	bed.holdEverywhere(there.ReadMutex("k"))
	writer := joinLine(t, here, mutexOnK)
	bed.waitPlaces("k", 1)
	remote, local := joinLine(t, there, readMutexOnK), joinLine(t, here, readMutexOnK)
	bed.waitPlaces("k", 2)
	bed.waitSubscribers(2)
	watch := bed.monitor()

	writer.cancel()
	remote.granted()
	local.granted()
	if watch.next().wakeUps() == 0 {
		t.Fatal("no reader was woken")
	}
}

func TestReadersInLineEnterTogetherUpToTheNextWriter(t *testing.T) {
	t.Parallel()
	bed := newTestbedOf(t, 3, rig.Config{})
	clients := []*redlock.Client{bed.sleeper(), bed.sleeper()}
	holder := bed.holdEverywhere(clients[0].Mutex("k"))
	var readers []*waiter
	for i := range 6 {
		readers = append(readers, joinLine(t, clients[i%2], readMutexOnK))
	}
	writer := joinLine(t, bed.sleeper(), mutexOnK)
	late := joinLine(t, clients[0], readMutexOnK)
	bed.waitPlaces("k", 3)

	rig.Must(t, holder.Release())
	for _, reader := range readers {
		reader.granted()
	}
	for _, reader := range readers {
		writer.wantWaiting()
		rig.Must(t, reader.lease.Release())
	}
	wantServedInOrder(t, writer, late)
}

func TestNeitherReadersNorWritersStarve(t *testing.T) {
	t.Parallel()
	for name, readersCrowd := range map[string]bool{"a writer among readers": true, "a reader among writers": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			bed := newTestbedOf(t, 3, rig.Config{})
			clients := []*redlock.Client{bed.client(), bed.client(), bed.client()}
			var witness sync.RWMutex // always free for whoever the lock lets in
			enter := func(ctx context.Context, client *redlock.Client, reads bool) error {
				lock, try, unlock := client.Mutex("k"), witness.TryLock, witness.Unlock
				if reads {
					lock, try, unlock = client.ReadMutex("k"), witness.TryRLock, witness.RUnlock
				}
				return doPatiently(ctx, lock, func(context.Context) error {
					if !try() {
						return errors.New("a writer was not alone")
					}
					defer unlock()
					time.Sleep(10*time.Millisecond + rand.N(20*time.Millisecond)) // so that readers never all leave at once
					return nil
				})
			}

			var crowd errgroup.Group
			var entries atomic.Int32
			var enough atomic.Bool
			ctx := t.Context()
			for i := range 8 {
				crowd.Go(func() (err error) {
					for ; err == nil && !enough.Load(); entries.Add(1) {
						err = enter(ctx, clients[i%2], readersCrowd)
					}
					return err
				})
			}
			for _, client := range clients { // the last is not one of the crowd's
				before := entries.Load()
				rig.Eventually(t, "the crowd is at work", func() bool { return entries.Load() > before+8 })
				rig.Must(t, enter(ctx, client, !readersCrowd))
			}
			enough.Store(true)
			rig.Must(t, crowd.Wait())
			bed.waitOnlyCounters()
		})
	}
}
