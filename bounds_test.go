package redlock

import (
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redlock/redlock/internal/rig"
	"github.com/redlock/redlock/internal/script"
)

func TestBoundsCallersWaitTheirTurnUnderLoad(t *testing.T) {
	rig.Slow(t)
	onStage(t, func(s *stage) {
		// All at once, these would outlast the node timeout and overflow the queues.
		const callers = maxQueued + maxInFlight
		s.set(manner{delay: 150 * milli}, 0, 1, 2, 3, 4)
		var wg sync.WaitGroup
		for i := range callers {
			lock := s.Mutex(strconv.Itoa(i))
			wg.Go(func() {
				_, err := lock.TryAcquire(s.t.Context())
				s.is("an acquire", err, nil)
			})
			if i%maxInFlight == 0 {
				synctest.Wait()
			}
		}
		wg.Wait()
		synctest.Wait()
		s.nodes[0].mu.Lock()
		defer s.nodes[0].mu.Unlock()
		if got := s.nodes[0].batches; got > callers/100 {
			t.Errorf("%d acquires took %d batches", callers, got)
		}
	})
}

func TestBoundsAHungNodeQueuesOnlySoMuch(t *testing.T) {
	onStage(t, func(s *stage) {
		s.set(manner{delay: time.Second, failure: errDown}, 4)
		for range maxQueued + maxInFlight {
			s.is("Release", s.acquire("k").Release(), nil)
		}
		s.at("the work was done", time.Now(), 0)
		queued := s.dispatcher.nodes[4].senders[0].queue.Len()
		if queued != maxQueued {
			t.Errorf("%d requests are queued, want the bound of %d", queued, maxQueued)
		}

		before := s.sent(4, script.Acquire)
		s.set(manner{}, 4)
		time.Sleep(2 * time.Second)
		if got := s.sent(4, script.Acquire) - before; got != 0 {
			t.Errorf("the node was sent %d acquires that were already released", got)
		}
	})
}

func TestBoundsABurstOfRenewalsWaitsItsTurn(t *testing.T) {
	onStage(t, func(s *stage) {
		leases := make([]*Lease, maxQueued+maxRenewing)
		for i := range leases {
			leases[i] = s.acquire(strconv.Itoa(i))
		}
		synctest.Wait()
		s.set(manner{delay: 200 * milli}, 0, 1, 2, 3, 4)
		s.wallOffset.Store(int64(time.Second)) // after a suspend, all are due
		time.Sleep(defaultTTL / 48)
		if got := s.sent(0, script.Renew); got != maxRenewing {
			t.Errorf("%d renewals are under way, want the bound of %d", got, maxRenewing)
		}
		time.Sleep(defaultTTL)
		for _, lease := range leases {
			if err := lease.Err(); err != nil {
				t.Fatal(err)
			}
		}
	})
}

func TestBoundsRenewalsPassABacklog(t *testing.T) {
	rig.Slow(t)
	onStage(t, func(s *stage) {
		leases := make([]*Lease, maxQueued)
		for i := range leases {
			leases[i] = s.acquire(strconv.Itoa(i))
		}
		short := s.acquire("short", WithTTL(2*time.Second))
		synctest.Wait()
		s.set(manner{perOp: milli / 2}, 0, 1, 2, 3, 4) // the releases will take twice that TTL
		s.set(manner{perOp: milli / 2, refuse: true}, 4)
		for _, lease := range leases {
			go lease.Release()
		}
		time.Sleep(3 * time.Second)
		if s.sent(4, script.Repair) == 0 {
			t.Error("no repair has passed the backlog")
		}
		time.Sleep(defaultTTL)
		s.is("the lease", short.Err(), nil)
	})
}

func TestBoundsOnlySoManyReleasesAreKeptForRetry(t *testing.T) {
	rig.Slow(t)
	onStage(t, func(s *stage) {
		leases := make([]*Lease, maxRetries+1)
		for i := range leases {
			leases[i] = s.acquire(strconv.Itoa(i))
		}
		synctest.Wait()
		s.set(manner{delay: 100 * milli, failure: errDown}, 4)
		for _, lease := range leases {
			s.is("Release", lease.Release(), nil)
		}
		time.Sleep(time.Second)
		before := s.sent(4, script.Release)
		s.set(manner{}, 4)
		time.Sleep(time.Second)
		if got := s.sent(4, script.Release) - before; got != maxRetries {
			t.Errorf("%d releases were kept, want %d", got, maxRetries)
		}
	})
}
