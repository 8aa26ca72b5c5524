package redlock_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/rig"
)

const (
	// shortTTL is for tests that wait for an expiry. Renewal at a third of it
	// leaves over a second for a stall of the machine.
	shortTTL = 2 * time.Second
	// longTTL outlasts rig.Timeout: a key that goes away was removed.
	longTTL = 4 * rig.Timeout
	// shortQuarantine is the uptime at which a node votes for a guarded client.
	shortQuarantine = shortTTL + time.Second
)

// A testbed is a set of real servers that belongs to one test.
type testbed struct {
	t       *testing.T
	servers []*rig.Server
}

// newTestbed starts five servers.
func newTestbed(t *testing.T) *testbed {
	t.Helper()
	return newTestbedOf(t, 5, rig.Config{})
}

func newTestbedOf(t *testing.T, n int, config rig.Config) *testbed {
	t.Helper()
	return &testbed{t, rig.StartServers(t, n, config)}
}

// openClient opens a silent client, otherwise on its defaults, until the test ends.
func openClient(t *testing.T, urls []string, opts ...redlock.Option) *redlock.Client {
	t.Helper()
	silent := redlock.WithLogger(slog.New(slog.DiscardHandler))
	client, err := redlock.Open(urls, append([]redlock.Option{silent}, opts...)...)
	rig.Must(t, err)
	t.Cleanup(func() { client.Close() })
	return client
}

// unguarded puts before opts what most tests want: no quarantine to sit out,
// no expiry to hide a missing release, and no timeout from a busy machine.
func unguarded(opts ...redlock.Option) []redlock.Option {
	return append([]redlock.Option{
		redlock.WithoutQuarantine(), redlock.WithTTL(longTTL), redlock.WithNodeTimeout(5 * time.Second),
	}, opts...)
}

// guarded puts before opts the shortest quarantine that tests can rely on.
func guarded(opts ...redlock.Option) []redlock.Option {
	return append([]redlock.Option{redlock.WithTTL(shortTTL), redlock.WithMaxTTL(shortTTL)}, opts...)
}

// client returns an unguarded client that talks straight to the servers.
func (b *testbed) client(opts ...redlock.Option) *redlock.Client {
	b.t.Helper()
	return openClient(b.t, rig.Addrs(b.servers), unguarded(opts...)...)
}

// A network is one client's way to the servers: a proxy for each, in order.
type network []*rig.Proxy

func (b *testbed) network() network {
	b.t.Helper()
	proxies := make(network, len(b.servers))
	for i, s := range b.servers {
		proxies[i] = rig.StartProxy(b.t, s.Addr)
	}
	return proxies
}

// proxiedClient returns an unguarded client on a network of its own. It is
// connected and idle, so the next fault hits a lock request and no handshake.
func (b *testbed) proxiedClient(opts ...redlock.Option) (*redlock.Client, network) {
	b.t.Helper()
	proxies := b.network()
	client := openClient(b.t, proxies.addrs(), unguarded(opts...)...)
	b.t.Cleanup(func() { proxies.heal(b.t) }) // or Close would wait for hung nodes

	const key = "warm-up"
	lease := mustAcquire(b.t, client.Mutex(key, redlock.WithTTL(longTTL)))
	b.waitCopies(key, len(b.servers))
	rig.Must(b.t, lease.Release())
	b.waitCopies(key, 0)
	proxies.waitIdle(b.t)
	return client, proxies
}

func (n network) addrs() []string {
	addrs := make([]string, len(n))
	for i, p := range n {
		addrs[i] = p.Addr
	}
	return addrs
}

// each applies a fault, as in proxies[:2].each((*rig.Proxy).Cut).
func (n network) each(fault func(*rig.Proxy)) {
	for _, p := range n {
		fault(p)
	}
}

// delayRepliesUntilHealed lets requests take effect while the client hears nothing.
func delayRepliesUntilHealed(p *rig.Proxy) { p.DelayReplies(time.Hour) }

func (n network) heal(t *testing.T) {
	t.Helper()
	for _, p := range n {
		rig.Must(t, p.Heal())
	}
}

func (n network) waitIdle(t *testing.T) {
	t.Helper()
	rig.Eventually(t, "every request is answered", func() bool {
		return !slices.ContainsFunc(n, func(p *rig.Proxy) bool { return p.Traffic().Unanswered > 0 })
	})
}

// requestBytes returns how much the client has sent to all nodes together.
func (n network) requestBytes() (total int) {
	for _, p := range n {
		total += p.Traffic().RequestBytes
	}
	return total
}

// runOn sends one command to each of the servers.
func runOn(t *testing.T, servers []*rig.Server, command ...any) {
	t.Helper()
	for _, s := range servers {
		rig.Must(t, s.Admin.Do(t.Context(), command...).Err())
	}
}

// wantValue checks the string that each of the servers has at key.
func wantValue(t *testing.T, servers []*rig.Server, key, want string) {
	t.Helper()
	for _, s := range servers {
		if got, err := s.Admin.Get(t.Context(), key).Result(); got != want {
			t.Fatalf("%s on %s = %q, %v; want %q", key, s.Addr, got, err, want)
		}
	}
}

// copies returns the number of running servers that have key.
func (b *testbed) copies(key string) (n int) {
	b.t.Helper()
	for _, s := range b.servers {
		if s.Running() {
			found, err := s.Admin.Exists(b.t.Context(), key).Result()
			rig.Must(b.t, err)
			n += int(found)
		}
	}
	return n
}

// waitCopies is needed because calls return at quorum, ahead of the last nodes.
func (b *testbed) waitCopies(key string, n int) {
	b.t.Helper()
	rig.Eventually(b.t, "the right number of nodes have "+key, func() bool { return b.copies(key) == n })
}

// scriptCalls returns how many batches the servers have had since CONFIG RESETSTAT.
func (b *testbed) scriptCalls() (total int) {
	b.t.Helper()
	for _, s := range b.servers {
		stats, err := s.Info("Commandstats", "cmdstat_evalsha")
		rig.Must(b.t, err)
		calls := 0
		_, _ = fmt.Sscanf(stats, "calls=%d", &calls) // there is no such field before the first call
		total += calls
	}
	return total
}

// waitOutQuarantine returns once every server votes for a guarded client.
func (b *testbed) waitOutQuarantine() {
	b.t.Helper()
	for _, s := range b.servers {
		rig.Must(b.t, s.WaitUptime(shortQuarantine))
	}
}

// patientContext ends after rig.Timeout, so that a stuck call fails its test.
func patientContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), rig.Timeout)
	t.Cleanup(cancel)
	return ctx
}

func mustAcquire(t *testing.T, lock *redlock.Lock) *redlock.Lease {
	t.Helper()
	return mustAcquireIn(patientContext(t), t, lock)
}

func mustAcquireIn(ctx context.Context, t *testing.T, lock *redlock.Lock) *redlock.Lease {
	t.Helper()
	lease, err := lock.Acquire(ctx)
	rig.Must(t, err)
	return lease
}

func doNothing(context.Context) error { return nil }

// mustNotRun returns work that fails the test.
func mustNotRun(t *testing.T) func(context.Context) error {
	return func(context.Context) error {
		t.Error("the work ran")
		return nil
	}
}

// tryOnce returns the error of one attempt, and releases the lock if it got it.
func tryOnce(ctx context.Context, lock *redlock.Lock) error {
	lease, err := lock.TryAcquire(ctx)
	if err != nil {
		return err
	}
	return lease.Release()
}

func mustFence(t *testing.T, lease *redlock.Lease, key string) int64 {
	t.Helper()
	fence, err := redlock.Fence(lease.Context(), key)
	rig.Must(t, err)
	return fence
}

// waitEnded waits for the lease's context to end, and returns the cause.
func waitEnded(t *testing.T, lease *redlock.Lease) error {
	t.Helper()
	receive(t, lease.Context().Done())
	return context.Cause(lease.Context())
}

// inBackground runs call on a goroutine; pass the result to receive.
func inBackground(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	return result
}

func receive[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(rig.Timeout):
		t.Fatalf("nothing happened in %v", rig.Timeout)
	}
	return value
}

// wantError checks that err matches every target, and reads as one line.
func wantError(t *testing.T, err error, targets ...error) {
	t.Helper()
	for _, target := range targets {
		if !errors.Is(err, target) {
			t.Fatalf("error = %v; want one that matches %q", err, target)
		}
	}
	if strings.ContainsAny(err.Error(), "\r\n") {
		t.Fatalf("error has several lines: %q", err)
	}
}

// wantNoMatch checks that err matches none of the targets.
func wantNoMatch(t *testing.T, err error, targets ...error) {
	t.Helper()
	for _, target := range targets {
		if errors.Is(err, target) {
			t.Fatalf("error = %v; want one that does not match %q", err, target)
		}
	}
}

// wantMention checks that the text of err has each of the words.
func wantMention(t *testing.T, err error, words ...string) {
	t.Helper()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			t.Fatalf("error = %v; want one that mentions %q", err, word)
		}
	}
}
