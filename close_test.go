package redlock_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/rig"
)

func TestCloseEndsLeasesButLeavesTheirKeysToExpire(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	client := bed.client()
	lease := mustAcquire(t, client.Mutex("k", redlock.WithTTL(2*shortTTL)))
	nested := mustAcquireIn(lease.Context(), t, client.Mutex("k"))
	bed.waitCopies("k", 5)

	rig.Must(t, client.Close())
	for _, l := range []*redlock.Lease{nested, lease} {
		wantError(t, waitEnded(t, l), redlock.ErrClosed)
		wantError(t, l.Err(), redlock.ErrClosed)
		wantError(t, l.Extend(t.Context()), redlock.ErrClosed)
		_, err := redlock.Fence(l.Context(), "k")
		wantError(t, err, redlock.ErrClosed)
		wantError(t, l.Release(), redlock.ErrClosed)
	}
	if n := bed.copies("k"); n != 5 {
		t.Fatalf("%d nodes have the key while its work may be running; want 5", n)
	}
	bed.waitCopies("k", 0)
}

func TestCloseEndsWaits(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	client, proxies := bed.proxiedClient()
	runOn(t, bed.servers, "SET", "taken", "someone else")
	outer := mustAcquire(t, client.Mutex("lent"))
	mustAcquireIn(outer.Context(), t, client.Mutex("lent"))
	bed.waitCopies("lent", 5)
	sent := proxies.requestBytes()

	var waits []<-chan error
	for _, key := range []string{"lent", "taken", "taken"} {
		waits = append(waits, inBackground(func() error {
			return client.Mutex(key).Do(context.WithoutCancel(outer.Context()), mustNotRun(t))
		}))
	}
	rig.Eventually(t, "a wait has begun", func() bool { return proxies.requestBytes() > sent })
	rig.Must(t, client.Close())
	for _, wait := range waits {
		wantError(t, receive(t, wait), redlock.ErrClosed)
	}
}

func TestClosedClientRefusesLocks(t *testing.T) {
	t.Parallel()
	client := openClient(t, []string{rig.FreePort(t).Addr()})
	madeBefore := client.Mutex("k")
	rig.Must(t, client.Close())
	rig.Must(t, client.Close())
	for _, lock := range []*redlock.Lock{madeBefore, client.Mutex("k")} {
		wantError(t, tryOnce(t.Context(), lock), redlock.ErrClosed)
		wantError(t, lock.Do(patientContext(t), mustNotRun(t)), redlock.ErrClosed)
	}
}

func TestCloseDuringDoIsARunError(t *testing.T) {
	t.Parallel()
	client := newTestbed(t).client()
	run := wantRunError(t, client.Mutex("k").Do(patientContext(t), func(context.Context) error { return client.Close() }))
	rig.Must(t, run.Err)
	wantError(t, run.Lost, redlock.ErrClosed)
}

func TestCloseFlushesReleasesToSlowNodes(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	client, proxies := bed.proxiedClient()
	var leases []*redlock.Lease
	for i := range 10 {
		leases = append(leases, mustAcquire(t, client.Mutex(strconv.Itoa(i))))
		bed.waitCopies(strconv.Itoa(i), 5)
	}
	proxies[:2].each(func(p *rig.Proxy) { p.DelayReplies(500 * time.Millisecond) })
	for _, lease := range leases {
		rig.Must(t, lease.Release()) // at quorum, so these pile up for the slow two
	}

	rig.Must(t, client.Close())
	for i := range leases {
		if n := bed.copies(strconv.Itoa(i)); n != 0 {
			t.Fatalf("%d nodes still have key %d", n, i)
		}
	}
}

// Not parallel: it counts the goroutines of the whole process.
func TestCloseStopsEveryGoroutineThoughNodesHang(t *testing.T) {
	bed := newTestbed(t)
	others := goleak.IgnoreCurrent()
	client := bed.client(redlock.WithNodeTimeout(time.Second))
	mustAcquire(t, client.Mutex("held"))
	bed.waitCopies("held", 5)
	rig.Must(t, bed.servers[0].Pause())
	rig.Must(t, bed.servers[1].Pause())
	rig.Must(t, tryOnce(t.Context(), client.Mutex("k")))

	rig.Must(t, receive(t, inBackground(client.Close)))
	goleak.VerifyNone(t, others)
}
