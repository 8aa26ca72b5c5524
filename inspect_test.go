package redlock_test

import (
	"context"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/rig"
)

func mustInspect(t *testing.T, client *redlock.Client, key string) redlock.Status {
	t.Helper()
	status, err := client.Inspect(t.Context(), key)
	rig.Must(t, err)
	return status
}

// wantStatus compares all but Nodes. The time left may be less than wanted by the length of a test.
func wantStatus(t *testing.T, got, want redlock.Status) {
	t.Helper()
	if want.TimeLeft > 0 && got.TimeLeft <= want.TimeLeft && got.TimeLeft > want.TimeLeft-rig.Timeout {
		got.TimeLeft = want.TimeLeft
	}
	if got.Nodes = nil; !reflect.DeepEqual(got, want) {
		t.Fatalf("status = %+v; want %+v", got, want)
	}
}

// wantEverywhere checks the verdict and each node's view, once the nodes have caught up.
func (b *testbed) wantEverywhere(client *redlock.Client, key string, want redlock.Status) {
	b.t.Helper()
	var status redlock.Status
	rig.Eventually(b.t, "all nodes have the same holders and waiters", func() bool {
		status = mustInspect(b.t, client, key)
		for _, n := range status.Nodes {
			if n.State != want.State || n.Readers != want.Readers || n.PermitsInUse != want.PermitsInUse || n.Waiters != want.Waiters {
				return false
			}
		}
		return true
	})
	wantStatus(b.t, status, want)
	for i, s := range b.servers {
		node := status.Nodes[i]
		if node.Addr != s.Addr || node.Err != nil || node.Nodes != nil {
			b.t.Fatalf("node %d = %+v; want the view of %s", i, node, s.Addr)
		}
		wantStatus(b.t, node.Status, want)
	}
}

var (
	statusFree    = redlock.Status{State: redlock.StateFree}
	statusUnknown = redlock.Status{State: redlock.StateUnknown}
)

func statusHeld(label string, left time.Duration) redlock.Status {
	return redlock.Status{State: redlock.StateHeld, Label: label, TimeLeft: left}
}

func TestInspectMutexes(t *testing.T) {
	t.Parallel()
	b := newTestbed(t)
	holder, operator := b.client(redlock.WithPrefix("p:")), b.client(redlock.WithPrefix("p:"))
	b.wantEverywhere(operator, "k", statusFree)
	if keys := b.servers[0].Admin.DBSize(t.Context()).Val(); keys != 0 {
		t.Fatalf("Inspect left %d keys", keys)
	}

	const label = "a:b \x00\xff"
	lease := mustAcquire(t, holder.MultiMutex([]string{"k", "l"}, redlock.WithLabel(label)))
	b.wantEverywhere(operator, "k", statusHeld(label, longTTL))
	b.wantEverywhere(operator, "l", statusHeld(label, longTTL))
	b.wantEverywhere(b.client(), "k", statusFree) // another prefix

	rig.Must(t, lease.Release())
	b.wantEverywhere(operator, "k", statusFree)
}

func TestInspectCountsClientsInLine(t *testing.T) {
	t.Parallel()
	b := newTestbed(t)
	operator, first, second := b.client(), b.client(), b.client()
	mustAcquire(t, operator.Mutex("k", redlock.WithLabel("holder")))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var waits []<-chan error
	for _, client := range []*redlock.Client{first, first, second} {
		waits = append(waits, inBackground(func() error { return client.Mutex("k").Do(ctx, mustNotRun(t)) }))
	}
	want := statusHeld("holder", longTTL)
	want.Waiters = 2
	b.wantEverywhere(operator, "k", want)

	cancel()
	for _, wait := range waits {
		wantError(t, receive(t, wait), context.Canceled)
	}
	b.wantEverywhere(operator, "k", statusHeld("holder", longTTL))
}

func TestInspectReadersAndPermits(t *testing.T) {
	t.Parallel()
	b := newTestbed(t)
	client := b.client(redlock.WithPrefix("p:"))
	longest := []redlock.LockOption{redlock.WithLabel("longest"), redlock.WithTTL(time.Hour)}
	for _, opts := range [][]redlock.LockOption{nil, longest, nil} {
		mustAcquire(t, client.ReadMutex("r", opts...))
		mustAcquire(t, client.Semaphore("s", 5, opts...))
	}
	// A reader that has died leaves an entry behind, which no longer counts.
	mustAcquire(t, client.ReadMutex("r", redlock.WithTTL(shortTTL), redlock.WithoutRenewal()))

	readers, permits := statusHeld("longest", time.Hour), statusHeld("longest", time.Hour)
	readers.Readers, permits.Permits, permits.PermitsInUse = 3, 5, 3
	b.wantEverywhere(client, "r", readers)
	b.wantEverywhere(client, "s", permits)
}

func TestInspectLocksOfOtherLibraries(t *testing.T) {
	t.Parallel()
	b := newTestbed(t)
	client := b.client()
	runOn(t, b.servers, "SET", "plain", "their token", "PX", longTTL.Milliseconds())
	runOn(t, b.servers, "SET", "lookalike", "redlock:x:y:z")
	runOn(t, b.servers, "SET", "empty", "")
	runOn(t, b.servers, "HSET", "hash", "field", "value")
	b.wantEverywhere(client, "plain", statusHeld("", longTTL))
	for _, key := range []string{"lookalike", "empty", "hash"} {
		b.wantEverywhere(client, key, statusHeld("", -time.Millisecond))
	}
}

func TestInspectGoesByTheMajority(t *testing.T) {
	t.Parallel()
	b := newTestbed(t)
	client := b.client()
	mustAcquire(t, client.Mutex("k", redlock.WithLabel("holder"), redlock.WithoutRenewal()))
	b.waitCopies("k", 5)

	for i, s := range b.servers {
		rig.Must(t, s.Admin.Expire(t.Context(), "k", time.Duration(i+1)*time.Hour).Err())
	}
	wantStatus(t, mustInspect(t, client, "k"), statusHeld("holder", 3*time.Hour))

	runOn(t, b.servers[3:], "SET", "k", "a minority's", "EX", 100_000)
	wantStatus(t, mustInspect(t, client, "k"), statusHeld("holder", time.Hour))

	// Nobody has a majority now, but nobody could get one either.
	runOn(t, b.servers[:1], "DEL", "k")
	wantError(t, tryOnce(t.Context(), client.Mutex("k")), redlock.ErrBusy)
	if status := mustInspect(t, client, "k"); status.State != redlock.StateHeld || status.Label != "" || status.TimeLeft < 2*time.Hour {
		t.Fatalf("status = %+v; want it held by nobody, until three nodes are free", status)
	}

	runOn(t, b.servers[:3], "DEL", "k")
	status := mustInspect(t, client, "k")
	wantStatus(t, status, statusFree)
	wantStatus(t, status.Nodes[4].Status, statusHeld("", 100_000*time.Second))
}

func TestInspectWithNodesDown(t *testing.T) {
	t.Parallel()
	b := newTestbed(t)
	client := b.client()
	mustAcquire(t, client.Mutex("k", redlock.WithLabel("holder"), redlock.WithoutRenewal()))
	b.waitCopies("k", 5)
	runOn(t, b.servers[:2], "DEL", "k")
	b.servers[3].Kill()
	b.servers[4].Kill()
	// One copy is in sight, and the holder may have the two that are not.
	wantStatus(t, mustInspect(t, client, "k"), statusHeld("holder", longTTL))

	b.servers[0].Kill()
	status, err := client.Inspect(t.Context(), "k")
	wantError(t, err, redlock.ErrNoQuorum)
	wantStatus(t, status, statusUnknown)
	for i, want := range []redlock.Status{statusUnknown, statusFree, statusHeld("holder", longTTL), statusUnknown, statusUnknown} {
		node := status.Nodes[i]
		wantStatus(t, node.Status, want)
		if (node.Err == nil) != b.servers[i].Running() {
			t.Errorf("node %d has the error %v", i, node.Err)
		}
	}
}

func TestInspectShowsNodesInQuarantineWithoutCountingThem(t *testing.T) {
	t.Parallel()
	b := newTestbedOf(t, 3, rig.Config{})
	runOn(t, b.servers, "SET", "k", "token", "EX", 3600)
	status, err := openClient(t, rig.Addrs(b.servers), redlock.WithMaxTTL(time.Hour)).Inspect(t.Context(), "k")
	wantError(t, err, redlock.ErrNoQuorum, redlock.ErrQuarantined)
	wantStatus(t, status, statusUnknown)
	for _, node := range status.Nodes {
		wantError(t, node.Err, redlock.ErrQuarantined)
		wantStatus(t, node.Status, statusHeld("", time.Hour))
	}
}

func TestInspectGivesASlowNodeItsTime(t *testing.T) {
	t.Parallel()
	b := newTestbedOf(t, 3, rig.Config{})
	client, proxies := b.proxiedClient()
	proxies[0].DelayReplies(time.Second)
	if node := mustInspect(t, client, "k").Nodes[0]; node.Err != nil || node.State != redlock.StateFree {
		t.Fatalf("the slow node's view = %+v; want free", node)
	}

	proxies[0].Hang()
	status := mustInspect(t, openClient(t, proxies.addrs(), unguarded(redlock.WithNodeTimeout(2*time.Second))...), "k")
	if node := status.Nodes[0]; status.State != redlock.StateFree || node.Err == nil || node.State != redlock.StateUnknown {
		t.Fatalf("status = %+v; want free, and the hung node unknown", status)
	}
}

func TestOperatorsCallsEndWithTheirContextOrTheClient(t *testing.T) {
	t.Parallel()
	for name, call := range map[string]func(context.Context, *redlock.Client, string) error{
		"Inspect": func(ctx context.Context, c *redlock.Client, key string) error {
			status, err := c.Inspect(ctx, key)
			wantStatus(t, status, statusUnknown)
			return err
		},
		"ForceRelease": func(ctx context.Context, c *redlock.Client, key string) error { return c.ForceRelease(ctx, key) },
		"Check": func(ctx context.Context, c *redlock.Client, _ string) error {
			_, err := c.Check(ctx)
			return err
		},
	} {
		client, proxies := newTestbedOf(t, 1, rig.Config{}).proxiedClient()
		var noContext context.Context
		wantError(t, call(noContext, client, "k"), redlock.ErrInvalid)
		if name != "Check" {
			for _, key := range []string{"", strings.Repeat("k", 4097), "a~redlock~b"} {
				wantError(t, call(t.Context(), client, key), redlock.ErrInvalid)
			}
		}

		proxies.each((*rig.Proxy).Hang)
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		wantError(t, call(ctx, client, "k"), context.DeadlineExceeded)
		cancel()

		proxies.heal(t)
		rig.Must(t, client.Close())
		wantError(t, call(t.Context(), client, "k"), redlock.ErrClosed)
	}
}
