package contract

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
	"github.com/redlock/redlock/internal/test/rig"
	"github.com/redlock/redlock/internal/test/rig/testbed"
)

func TestManyReadersOrOneWriter(t *testing.T) {
	t.Parallel()
	bed := testbed.NewOf(t, 3, rig.Config{})
	clients := []*redlock.Client{bed.Client(), bed.Client()}
	var readers []*redlock.Lease
	for i := range 10 {
		lease, err := clients[i%2].ReadMutex("k").TryAcquire(t.Context())
		rig.Must(t, err)
		readers = append(readers, lease)
	}
	_, err := redlock.Fence(readers[0].Context(), "k")
	rig.WantError(t, err, redlock.ErrNotHeld)

	for _, reader := range readers {
		rig.WantError(t, testbed.TryOnce(t.Context(), clients[0].Mutex("k")), redlock.ErrBusy)
		rig.Must(t, reader.Release())
	}
	testbed.Acquire(t, clients[0].Mutex("k"))
	for _, client := range clients {
		rig.WantError(t, testbed.TryOnce(t.Context(), client.ReadMutex("k")), redlock.ErrBusy)
	}
}

func TestReadersOnAnyMajorityKeepAWriterOut(t *testing.T) {
	t.Parallel()
	bed := testbed.NewOf(t, 3, rig.Config{})
	left, right := testbed.Acquire(t, clientOf(bed, 0, 1).ReadMutex("k")), testbed.Acquire(t, clientOf(bed, 1, 2).ReadMutex("k"))
	writer := clientOf(bed, 0, 2).Mutex("k")
	for _, reader := range []*redlock.Lease{left, right} {
		rig.WantError(t, testbed.TryOnce(t.Context(), writer), redlock.ErrBusy)
		rig.Must(t, reader.Release())
	}
	rig.Must(t, testbed.TryOnce(t.Context(), writer))
}

func TestReadersAndPermitsKeepPlainClientsOut(t *testing.T) {
	t.Parallel()
	bed := testbed.NewOf(t, 1, rig.Config{})
	client := bed.Client()
	plainLock := func() bool { return bed.Servers[0].Admin.SetNX(t.Context(), "k", "token", testbed.LongTTL).Val() }

	for _, lock := range []*redlock.Lock{client.ReadMutex("k"), client.Semaphore("k", 3)} {
		for _, lease := range []*redlock.Lease{testbed.Acquire(t, lock), testbed.Acquire(t, lock)} {
			if plainLock() {
				t.Fatal("SET NX took a key that is shared")
			}
			rig.Must(t, lease.Release())
		}
		if !plainLock() {
			t.Fatal("SET NX was refused after the last release")
		}
		rig.WantError(t, testbed.TryOnce(t.Context(), lock), redlock.ErrBusy)
		rig.WantValue(t, bed.Servers, "k", "token")

		rig.RunOn(t, bed.Servers, "DEL", "k")
		rig.RunOn(t, bed.Servers, "RPUSH", "k", "of another type")
		rig.WantError(t, testbed.TryOnce(t.Context(), lock), redlock.ErrBusy)
		rig.RunOn(t, bed.Servers, "DEL", "k")
	}
}

func TestReadersAndPermitsWithDifferentTTLsDoNotCutEachOtherShort(t *testing.T) {
	t.Parallel()
	for name, lock := range map[string]lockOnK{"readers": readMutexOnK, "permits": twoPermitsOnK} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			bed := testbed.NewOf(t, 1, rig.Config{})
			client, node := bed.Client(), bed.Servers[0].Admin
			short := lock(client, redlock.WithTTL(shortTTL), redlock.WithoutRenewal())
			long := testbed.Acquire(t, lock(client))
			wantLongLife := func(after string) {
				t.Helper()
				left, setLeft := node.PTTL(t.Context(), "k").Val(), node.PTTL(t.Context(), holdersOfK).Val()
				if left < rig.Timeout || setLeft != -1 {
					t.Fatalf("after the short lease's %s, the key has %v to live, and its set %v", after, left, setLeft)
				}
			}

			lease := testbed.Acquire(t, short)
			wantLongLife("start")
			rig.Must(t, lease.Extend(t.Context()))
			wantLongLife("renewal")
			rig.WantError(t, waitEnded(t, lease), redlock.ErrLost)
			rig.WantError(t, lease.Release(), redlock.ErrLost)
			wantLongLife("end")
			rig.Must(t, long.Extend(t.Context()))

			// Nor does the long one, once released, keep the key for a short one that has died.
			testbed.Acquire(t, short)
			rig.Must(t, long.Release())
			if left := node.PTTL(t.Context(), "k").Val(); left <= 0 || left > shortTTL {
				t.Fatalf("the key has %v to live; want %v at most", left, shortTTL)
			}
		})
	}
}

func TestWaitingWriterHoldsBackNewReaders(t *testing.T) {
	t.Parallel()
	bed := testbed.NewOf(t, 3, rig.Config{})
	here, there := bed.Client(), bed.Client()
	reader := holdEverywhere(bed, there.ReadMutex("k"))
	writer := joinLine(t, here, mutexOnK)
	waitPlaces(bed, "k", 1)

	for _, client := range []*redlock.Client{here, there} {
		rig.WantError(t, testbed.TryOnce(t.Context(), client.ReadMutex("k")), redlock.ErrBusy)
	}
	late := joinLine(t, there, readMutexOnK)
	rig.Must(t, reader.Extend(t.Context()))
	rig.Must(t, reader.Release())
	wantServedInOrder(t, writer, late)
}

func TestWriterThatGivesUpWakesTheReadersBehindIt(t *testing.T) {
	t.Parallel()
	bed := testbed.NewOf(t, 1, rig.Config{})
	here, there := clientWithoutPolls(bed), clientWithoutPolls(bed)
	holdEverywhere(bed, there.ReadMutex("k"))
	writer := joinLine(t, here, mutexOnK)
	waitPlaces(bed, "k", 1)
	remote, local := joinLine(t, there, readMutexOnK), joinLine(t, here, readMutexOnK)
	waitPlaces(bed, "k", 2)
	waitSubscribers(bed, 2)
	watch := startMonitor(bed)

	writer.cancel()
	remote.granted()
	local.granted()
	if watch.next().wakeUps() == 0 {
		t.Fatal("no reader was woken")
	}
}

func TestReadersInLineEnterTogetherUpToTheNextWriter(t *testing.T) {
	t.Parallel()
	bed := testbed.NewOf(t, 3, rig.Config{})
	clients := []*redlock.Client{clientWithoutPolls(bed), clientWithoutPolls(bed)}
	holder := holdEverywhere(bed, clients[0].Mutex("k"))
	var readers []*waiter
	for i := range 6 {
		readers = append(readers, joinLine(t, clients[i%2], readMutexOnK))
	}
	writer := joinLine(t, clientWithoutPolls(bed), mutexOnK)
	late := joinLine(t, clients[0], readMutexOnK)
	waitPlaces(bed, "k", 3)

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
	rig.Slow(t)
	t.Parallel()
	for name, readersCrowd := range map[string]bool{"a writer among readers": true, "a reader among writers": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			bed := testbed.NewOf(t, 3, rig.Config{})
			clients := []*redlock.Client{bed.Client(), bed.Client(), bed.Client()}
			var witness sync.RWMutex // always free for whoever the lock lets in
			enter := func(ctx context.Context, client *redlock.Client, reads bool) error {
				lock, try, unlock := client.Mutex("k"), witness.TryLock, witness.Unlock
				if reads {
					lock, try, unlock = client.ReadMutex("k"), witness.TryRLock, witness.RUnlock
				}
				return doWithTimeout(ctx, lock, func(context.Context) error {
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
			waitOnlyCounters(bed)
		})
	}
}
