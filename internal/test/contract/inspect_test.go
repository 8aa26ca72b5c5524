package contract

import (
	"context"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/test/rig"
	"github.com/redlock/redlock/internal/test/rig/testbed"
)

func mustInspect(t *testing.T, client *redlock.Client, key string) redlock.Status {
	t.Helper()
	status, err := client.Inspect(t.Context(), key)
	rig.Must(t, err)
	return status
}

// wantStatus compares all but Key, Age and Nodes. The time left may be less than wanted by the length of a test.
func wantStatus(t *testing.T, got, want redlock.Status) {
	t.Helper()
	if want.TimeLeft > 0 && got.TimeLeft <= want.TimeLeft && got.TimeLeft > want.TimeLeft-rig.Timeout {
		got.TimeLeft = want.TimeLeft
	}
	got.Key, got.Age, got.Nodes = "", 0, nil
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("status = %+v; want %+v", got, want)
	}
}

// wantEverywhere checks the verdict and each node's view, once the nodes have caught up.
func wantEverywhere(b *testbed.Bed, client *redlock.Client, key string, want redlock.Status) {
	b.T.Helper()
	var status redlock.Status
	rig.Eventually(b.T, "all nodes have the same holders and waiters", func() bool {
		status = mustInspect(b.T, client, key)
		for _, n := range status.Nodes {
			if n.State != want.State || n.Readers != want.Readers || n.PermitsInUse != want.PermitsInUse || n.Waiters != want.Waiters {
				return false
			}
		}
		return true
	})
	wantStatus(b.T, status, want)
	for i, s := range b.Servers {
		node := status.Nodes[i]
		if node.Addr != s.Addr || node.Err != nil || node.Nodes != nil {
			b.T.Fatalf("node %d = %+v; want the view of %s", i, node, s.Addr)
		}
		wantStatus(b.T, node.Status, want)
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
	b := testbed.New(t)
	holder, operator := b.Client(redlock.WithPrefix("p:")), b.Client(redlock.WithPrefix("p:"))
	wantEverywhere(b, operator, "k", statusFree)
	if keys := b.Servers[0].Admin.DBSize(t.Context()).Val(); keys != 0 {
		t.Fatalf("Inspect left %d keys", keys)
	}

	const label = "a:b \x00\xff"
	lease := testbed.Acquire(t, holder.MultiMutex([]string{"k", "l"}, redlock.WithLabel(label)))
	wantEverywhere(b, operator, "k", statusHeld(label, testbed.LongTTL))
	wantEverywhere(b, operator, "l", statusHeld(label, testbed.LongTTL))
	wantEverywhere(b, b.Client(), "k", statusFree) // another prefix

	rig.Must(t, lease.Release())
	wantEverywhere(b, operator, "k", statusFree)
}

func TestInspectCountsClientsInLine(t *testing.T) {
	t.Parallel()
	b := testbed.New(t)
	operator, first, second := b.Client(), b.Client(), b.Client()
	// A node that the waiters reached first would lack the key until the holder's first renewal.
	holdEverywhere(b, operator.Mutex("k", redlock.WithLabel("holder")))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var waits []<-chan error
	for _, client := range []*redlock.Client{first, first, second} {
		waits = append(waits, rig.InBackground(func() error { return client.Mutex("k").Do(ctx, mustNotRun(t)) }))
	}
	want := statusHeld("holder", testbed.LongTTL)
	want.Waiters = 2
	wantEverywhere(b, operator, "k", want)

	cancel()
	for _, wait := range waits {
		rig.WantError(t, rig.Receive(t, wait), context.Canceled)
	}
	wantEverywhere(b, operator, "k", statusHeld("holder", testbed.LongTTL))
}

func TestInspectReadersAndPermits(t *testing.T) {
	t.Parallel()
	b := testbed.New(t)
	client := b.Client(redlock.WithPrefix("p:"))
	longest := []redlock.LockOption{redlock.WithLabel("longest"), redlock.WithTTL(time.Hour)}
	for _, opts := range [][]redlock.LockOption{nil, longest, nil} {
		testbed.Acquire(t, client.ReadMutex("r", opts...))
		testbed.Acquire(t, client.Semaphore("s", 5, opts...))
	}
	// A reader that has died leaves an entry behind, which no longer counts.
	testbed.Acquire(t, client.ReadMutex("r", redlock.WithTTL(shortTTL), redlock.WithoutRenewal()))

	readers, permits := statusHeld("longest", time.Hour), statusHeld("longest", time.Hour)
	readers.Readers, permits.Permits, permits.PermitsInUse = 3, 5, 3
	wantEverywhere(b, client, "r", readers)
	wantEverywhere(b, client, "s", permits)
}

func TestInspectLocksOfOtherLibraries(t *testing.T) {
	t.Parallel()
	b := testbed.New(t)
	client := b.Client()
	rig.RunOn(t, b.Servers, "SET", "plain", "their token", "PX", testbed.LongTTL.Milliseconds())
	rig.RunOn(t, b.Servers, "SET", "lookalike", "redlock:x:y:z")
	rig.RunOn(t, b.Servers, "SET", "empty", "")
	rig.RunOn(t, b.Servers, "HSET", "hash", "field", "value")
	wantEverywhere(b, client, "plain", statusHeld("", testbed.LongTTL))
	for _, key := range []string{"lookalike", "empty", "hash"} {
		wantEverywhere(b, client, key, statusHeld("", -time.Millisecond))
	}
}

func TestInspectGoesByTheMajority(t *testing.T) {
	t.Parallel()
	b := testbed.New(t)
	client := b.Client()
	testbed.Acquire(t, client.Mutex("k", redlock.WithLabel("holder"), redlock.WithoutRenewal()))
	b.WaitCopies("k", 5)

	for i, s := range b.Servers {
		rig.Must(t, s.Admin.Expire(t.Context(), "k", time.Duration(i+1)*time.Hour).Err())
	}
	wantStatus(t, mustInspect(t, client, "k"), statusHeld("holder", 3*time.Hour))

	rig.RunOn(t, b.Servers[3:], "SET", "k", "a minority's", "EX", 100_000)
	wantStatus(t, mustInspect(t, client, "k"), statusHeld("holder", time.Hour))

	// Nobody has a majority now, but nobody could get one either.
	rig.Forget(t, b.Servers[:1], "k")
	if status := mustInspect(t, client, "k"); status.State != redlock.StateHeld || status.Label != "" || status.TimeLeft < 2*time.Hour {
		t.Fatalf("status = %+v; want it held by nobody, until three nodes are free", status)
	}
	rig.WantError(t, testbed.TryOnce(t.Context(), client.Mutex("k")), redlock.ErrBusy)

	rig.Forget(t, b.Servers[:3], "k")
	status := mustInspect(t, client, "k")
	wantStatus(t, status, statusFree)
	wantStatus(t, status.Nodes[4].Status, statusHeld("", 100_000*time.Second))
}

func TestInspectWithNodesDown(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	b := testbed.New(t)
	client := b.Client()
	testbed.Acquire(t, client.Mutex("k", redlock.WithLabel("holder"), redlock.WithoutRenewal()))
	b.WaitCopies("k", 5)
	rig.Forget(t, b.Servers[:2], "k")
	b.Servers[3].Kill()
	b.Servers[4].Kill()
	// One copy is in sight, and the holder may have the two that are not.
	wantStatus(t, mustInspect(t, client, "k"), statusHeld("holder", testbed.LongTTL))

	b.Servers[0].Kill()
	status, err := client.Inspect(t.Context(), "k")
	rig.WantError(t, err, redlock.ErrNoQuorum)
	wantStatus(t, status, statusUnknown)
	for i, want := range []redlock.Status{statusUnknown, statusFree, statusHeld("holder", testbed.LongTTL), statusUnknown, statusUnknown} {
		node := status.Nodes[i]
		wantStatus(t, node.Status, want)
		if (node.Err == nil) != b.Servers[i].Running() {
			t.Errorf("node %d has the error %v", i, node.Err)
		}
	}
}

func TestInspectShowsNodesInQuarantineWithoutCountingThem(t *testing.T) {
	t.Parallel()
	b := testbed.NewOf(t, 3, rig.Config{})
	rig.RunOn(t, b.Servers, "SET", "k", "token", "EX", 3600)
	status, err := testbed.Open(t, rig.Addrs(b.Servers), redlock.WithMaxTTL(time.Hour)).Inspect(t.Context(), "k")
	rig.WantError(t, err, redlock.ErrNoQuorum, redlock.ErrQuarantined)
	wantStatus(t, status, statusUnknown)
	if len(status.Nodes) != len(b.Servers) {
		t.Fatalf("nodes = %+v; want all %d", status.Nodes, len(b.Servers))
	}
	for _, node := range status.Nodes {
		rig.WantError(t, node.Err, redlock.ErrQuarantined)
		wantStatus(t, node.Status, statusHeld("", time.Hour))
	}
}

func TestInspectGivesASlowNodeItsTime(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	b := testbed.NewOf(t, 3, rig.Config{})
	client, proxies := b.ProxiedClient()
	proxies[0].DelayReplies(time.Second)
	if node := mustInspect(t, client, "k").Nodes[0]; node.Err != nil || node.State != redlock.StateFree {
		t.Fatalf("the slow node's view = %+v; want free", node)
	}

	proxies[0].Hang()
	status := mustInspect(t, testbed.Open(t, proxies.Addrs(), testbed.Options(redlock.WithNodeTimeout(2*time.Second))...), "k")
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
		client, proxies := testbed.NewOf(t, 1, rig.Config{}).ProxiedClient()
		var noContext context.Context
		rig.WantError(t, call(noContext, client, "k"), redlock.ErrInvalid)
		if name != "Check" {
			for _, key := range []string{"", strings.Repeat("k", 4097), "a~redlock~b"} {
				rig.WantError(t, call(t.Context(), client, key), redlock.ErrInvalid)
			}
		}

		proxies.Each((*rig.Proxy).Hang)
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		rig.WantError(t, call(ctx, client, "k"), context.DeadlineExceeded)
		cancel()

		proxies.Heal(t)
		rig.Must(t, client.Close())
		rig.WantError(t, call(t.Context(), client, "k"), redlock.ErrClosed)
	}
}
