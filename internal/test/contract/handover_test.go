package contract

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/test/rig"
	"github.com/redlock/redlock/internal/test/rig/testbed"
)

func mustDetach(t *testing.T, lease *redlock.Lease) string {
	t.Helper()
	handle, err := lease.Detach(lease.Context())
	rig.Must(t, err)
	return handle
}

func mustResume(t *testing.T, client *redlock.Client, handle string, opts ...redlock.LockOption) *redlock.Lease {
	t.Helper()
	lease, err := client.Resume(t.Context(), handle, opts...)
	rig.Must(t, err)
	return lease
}

func resumeErr(ctx context.Context, client *redlock.Client, handle string, opts ...redlock.LockOption) error {
	_, err := client.Resume(ctx, handle, opts...)
	return err
}

func handOverPassesWaiters(s site) {
	lease := testbed.Acquire(s.T, s.client().Mutex("k"))
	fence := mustFence(s.T, lease, "k")
	var waiters int64
	waiter := s.waitInLine(s.client(), "k", func(ctx context.Context) (err error) {
		waiters, err = redlock.Fence(ctx, "k")
		return err
	})
	for _, worker := range []*redlock.Client{s.client(), s.client(), s.client()} {
		handle := mustDetach(s.T, lease)
		if url.QueryEscape(handle) != handle {
			s.Fatalf("the handle %q is not safe in a URL", handle)
		}
		rig.WantError(s, waitEnded(s.T, lease), redlock.ErrNotHeld)
		rig.WantError(s, lease.Release(), redlock.ErrNotHeld)
		s.wantBusy(worker.Mutex("k"))

		lease = mustResume(s.T, worker, handle+"\n")
		if next := mustFence(s.T, lease, "k"); next <= fence {
			s.Fatalf("the fence went from %d to %d", fence, next)
		}
		fence = mustFence(s.T, lease, "k")
	}
	rig.Must(s, lease.Release())
	rig.Must(s, rig.Receive(s, waiter))
	if waiters <= fence {
		s.Fatalf("the waiter had the fence %d, and so came before the last worker with %d", waiters, fence)
	}
}

func handleResumesOnce(s site) {
	workers := []*redlock.Client{s.client(), s.client(), s.client(), s.client()}
	for round := range 10 {
		lock := workers[0].MultiMutex([]string{"a", "b", "c"}[:1+round%3])
		handle := mustDetach(s.T, testbed.Acquire(s.T, lock))
		leases := make(chan *redlock.Lease, 2*len(workers))
		var calls []<-chan error
		for _, worker := range append(workers, workers...) {
			calls = append(calls, rig.InBackground(func() error {
				lease, err := worker.Resume(s.Context(), handle)
				if err == nil {
					leases <- lease
				}
				return err
			}))
		}
		for _, call := range calls {
			if err := rig.Receive(s, call); err != nil {
				rig.WantError(s, err, redlock.ErrLost)
			}
		}
		if len(leases) != 1 {
			s.Fatalf("%d of the copies resumed; want 1", len(leases))
		}
		rig.Must(s, (<-leases).Release())
		rig.WantError(s, resumeErr(s.Context(), workers[1], handle), redlock.ErrLost)
	}
}

func handOverOfSeveralKeys(s site) {
	keys := []string{"a", "b:\x00\xff", "{c}", strings.Repeat("d", 4096)}
	worker := s.client(redlock.WithMaxTTL(shortTTL)) // which a forced release waits out
	lease := mustResume(s.T, worker, mustDetach(s.T, testbed.Acquire(s.T, s.client().MultiMutex(keys))), redlock.WithLabel("worker"))
	for _, key := range keys {
		mustFence(s.T, lease, key)
		if mustInspect(s.T, worker, key).Label != "worker" {
			s.Fatalf("the worker does not hold %.9q", key)
		}
	}

	// Without one of its keys the handle is of no use, and the others are soon free.
	handle := mustDetach(s.T, lease)
	rig.Must(s, worker.ForceRelease(s.Context(), "{c}"))
	rig.WantError(s, resumeErr(s.Context(), worker, handle, redlock.WithLabel("late")), redlock.ErrLost)
	if label := mustInspect(s.T, worker, "a").Label; label == "late" {
		s.Fatal("a Resume that failed kept a key")
	}
	rig.Must(s, worker.MultiMutex(keys).Do(rig.Context(s), doNothing))
}

func TestDetachRefusesWhatCannotBeHandedOver(t *testing.T) {
	t.Parallel()
	testbed.InVirtualTime(t, 3, func(t *testing.T, b *testbed.Bed) {
		client := b.Client()
		outer := testbed.Acquire(t, client.Mutex("nest"))
		inner := testbed.AcquireIn(outer.Context(), t, client.MultiMutex([]string{"nest", "other"}))
		held := testbed.AcquireIn(t.Context(), t, client.Mutex("cron", redlock.WithMinHold(time.Minute)))
		for why, lease := range map[string]*redlock.Lease{
			"is shared": testbed.Acquire(t, client.ReadMutex("read")), "only a Mutex": testbed.Acquire(t, client.Semaphore("permit", 2)),
			"is lent": outer, "re-entered": inner, "least hold": held,
		} {
			_, err := lease.Detach(t.Context())
			rig.WantError(t, err, redlock.ErrInvalid)
			rig.WantMention(t, err, why)
			rig.Must(t, lease.Extend(t.Context()))
		}
		rig.Must(t, inner.Release())
		mustDetach(t, outer)
		time.Sleep(time.Minute)
		mustDetach(t, held)
		_, err := held.Detach(t.Context())
		rig.WantError(t, err, redlock.ErrNotHeld)
	})
}

func TestDetachThatFailsReleasesTheLock(t *testing.T) {
	t.Parallel()
	breakOnSwap := func(p *rig.Proxy) { p.BreakOnReplyTo("\r\nS33\r\n") } // the plan of a call with one swap
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for name, c := range map[string]struct {
		fault func(*testbed.Bed, rig.Network)
		ctx   context.Context
		want  error
	}{
		"its context has ended": {func(*testbed.Bed, rig.Network) {}, ended, context.Canceled},
		"the key was taken":     {func(b *testbed.Bed, _ rig.Network) { rig.RunOn(t, b.Servers[:2], "DEL", "k") }, t.Context(), redlock.ErrLost},
		"replies are lost":      {func(_ *testbed.Bed, n rig.Network) { n[:2].Each(breakOnSwap) }, t.Context(), redlock.ErrNoQuorum},
	} {
		t.Run(name, func(t *testing.T) {
			b := testbed.NewOf(t, 3, rig.Config{})
			client, network := b.ProxiedClient()
			lease := testbed.Acquire(t, client.Mutex("k"))
			b.WaitCopies("k", 3)
			network.WaitIdle(t)
			c.fault(b, network)
			handle, err := lease.Detach(c.ctx)
			rig.WantError(t, err, c.want)
			if handle != "" || lease.Err() == nil {
				t.Fatalf("the handle is %q, and the lease says %v", handle, lease.Err())
			}
			b.WaitCopies("k", 0)
		})
	}
}

func TestDetachHeedsOneNodesBar(t *testing.T) {
	t.Parallel()
	b := testbed.NewOf(t, 3, rig.Config{})
	client, network := b.ProxiedClient()
	lease := holdEverywhere(b, client.Mutex("k"))
	network.WaitIdle(t)
	rig.RunOn(t, b.Servers[:1], "SADD", barredOfK, b.Servers[0].Admin.Get(t.Context(), "k").Val())
	network[2].HoldReplies()
	_, err := lease.Detach(t.Context())
	rig.WantError(t, err, redlock.ErrLost)
	rig.WantMention(t, err, "released by force")
}

func TestResumeRefusesBadHandles(t *testing.T) {
	t.Parallel()
	testbed.InVirtualTime(t, 1, func(t *testing.T, b *testbed.Bed) {
		client := b.Client()
		handle := mustDetach(t, testbed.Acquire(t, client.Mutex("k")))
		refuse := func(client *redlock.Client, text, why string) {
			t.Helper()
			err := resumeErr(t.Context(), client, text)
			rig.WantError(t, err, redlock.ErrInvalid)
			rig.WantMention(t, err, why)
			if strings.Contains(err.Error(), handle[20:40]) {
				t.Fatalf("the error quotes the handle: %v", err)
			}
		}
		refuse(client, "", "empty")
		refuse(client, fmt.Sprintf("%q", handle), "quotes")
		refuse(client, strings.Replace(handle, "1_", "3_", 1), "newer")
		for i := len("redlock1_"); i < len(handle); i++ {
			refuse(client, handle[:i], "damaged")
			refuse(client, handle[:i]+map[bool]string{true: "B", false: "A"}[handle[i] == 'A']+handle[i+1:], "damaged")
		}
		refuse(b.Client(redlock.WithPrefix("other:")), handle, "prefix")
		rig.Must(t, mustResume(t, client, handle).Release())
	})
}

func TestHandleLastsOneTTL(t *testing.T) {
	t.Parallel()
	testbed.InVirtualTime(t, 3, func(t *testing.T, b *testbed.Bed) {
		const ttl = 10 * time.Second
		client := b.Client(redlock.WithTTL(ttl))
		lease := testbed.Acquire(t, client.Mutex("k", redlock.WithoutRenewal()))
		time.Sleep(ttl * 9 / 10)
		handle := mustDetach(t, lease)
		time.Sleep(ttl * 9 / 10)
		lease = mustResume(t, client, handle, redlock.WithoutRenewal())
		if left := time.Until(lease.Until()); left < ttl*9/10 {
			t.Fatalf("the lease is valid for %v; it should have been renewed at once", left)
		}

		handle = mustDetach(t, lease)
		time.Sleep(ttl - ttl/200) // past the deadline, while the nodes still have the key
		b.WaitCopies("k", 3)
		rig.WantError(t, resumeErr(t.Context(), client, handle), redlock.ErrLost)
		time.Sleep(ttl / 100)
		behind := b.Client(testbed.WithSkewedClock(1, func() time.Duration { return -time.Hour }))
		rig.WantError(t, resumeErr(t.Context(), behind, handle), redlock.ErrLost)
		rig.Must(t, testbed.TryOnce(t.Context(), client.Mutex("k")))
	})
}

// A queue delivers the job again when a worker gives up, and that must not find the handle used.
func TestResumeThatGivesUpLeavesTheHandleAsItWas(t *testing.T) {
	t.Parallel()
	b := testbed.NewOf(t, 1, rig.Config{})
	client := b.Client()
	handle := mustDetach(t, testbed.Acquire(t, client.Mutex("k", redlock.WithLabel("handler"))))
	expiry := b.Servers[0].Admin.PTTL(t.Context(), "k").Val()

	worker, network := b.ProxiedClient()
	network[0].HoldReplies()
	ctx, giveUp := context.WithCancel(t.Context())
	first := rig.InBackground(func() error {
		return resumeErr(ctx, worker, handle, redlock.WithLabel("first"), redlock.WithTTL(rig.Timeout))
	})
	rig.Eventually(t, "the first try has the key", func() bool { return mustInspect(t, client, "k").Label == "first" })
	rig.WantError(t, resumeErr(t.Context(), client, handle, redlock.WithMaxWait(0)), redlock.ErrBusy)
	rig.WantError(t, testbed.TryOnce(t.Context(), client.Mutex("k")), redlock.ErrBusy) // which corrects the expiry
	giveUp()
	rig.WantError(t, rig.Receive(t, first), context.Canceled)

	network.Heal(t)
	rig.Eventually(t, "the try is undone", func() bool { return mustInspect(t, client, "k").Label == "handler" })
	if left := b.Servers[0].Admin.PTTL(t.Context(), "k").Val(); left > expiry || left < expiry-2*rig.Timeout {
		t.Fatalf("the key had %v left, and now has %v", expiry, left)
	}
	rig.Must(t, mustResume(t, client, handle).Release())
}

func TestResumeNeedsAMajorityThatHasTheHandle(t *testing.T) {
	t.Parallel()
	testbed.InVirtualTime(t, 3, func(t *testing.T, b *testbed.Bed) {
		client := b.Client()
		handle := mustDetach(t, testbed.Acquire(t, client.Mutex("k")))
		time.Sleep(time.Second)
		b.Cut(0, 1)
		err := resumeErr(t.Context(), client, handle, redlock.WithMaxWait(time.Second))
		if !errors.Is(err, redlock.ErrNoQuorum) || errors.Is(err, redlock.ErrLost) {
			t.Fatalf("without a majority, Resume says %v", err)
		}
		b.Heal()
		handle = mustDetach(t, mustResume(t, client, handle))

		time.Sleep(time.Second)
		rig.RunOn(t, b.Servers[:2], "DEL", "k")
		rig.WantError(t, resumeErr(t.Context(), client, handle), redlock.ErrLost)
	})
}

func TestHandOversLeaveOneRecord(t *testing.T) {
	t.Parallel()
	b := testbed.NewOf(t, 1, rig.Config{})
	client, s := b.Client(), siteOn(b)
	lease, sizes := testbed.Acquire(t, client.Mutex("k")), make(map[int64]bool)
	for range 20 {
		lease = mustResume(t, client, mustDetach(t, lease))
		mustInspect(t, client, "k") // which follows the record
		var size int64
		for _, key := range s.stored() {
			size += b.Servers[0].Admin.MemoryUsage(t.Context(), key).Val()
		}
		sizes[size] = true
	}
	if len(sizes) != 1 || sizes[0] {
		t.Fatalf("the server keeps %v bytes for the lock; want one size throughout", sizes)
	}
}

// Whenever Close falls, an error that invites another delivery must leave the handle good.
func TestCloseDuringResume(t *testing.T) {
	t.Parallel()
	b := testbed.NewOf(t, 1, rig.Config{})
	other := b.Client()
	for i := range 40 {
		handle := mustDetach(t, testbed.Acquire(t, other.Mutex(fmt.Sprint(i))))
		client := b.Client()
		mustInspect(t, client, "warm-up")
		resume := rig.InBackground(func() error { return resumeErr(t.Context(), client, handle) })
		for start := time.Now(); time.Since(start) < time.Duration(i)*40*time.Microsecond; {
			runtime.Gosched()
		}
		rig.Must(t, client.Close())
		if err := rig.Receive(t, resume); errors.Is(err, redlock.ErrClosed) {
			mustResume(t, other, handle)
		} else if err != nil {
			rig.WantError(t, err, redlock.ErrLost)
		}
	}
}
