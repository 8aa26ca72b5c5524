package contract

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/test/rig"
	"github.com/redlock/redlock/internal/test/rig/testbed"
)

const (
	// shortTTL is for tests that wait for an expiry. Renewal at a third of it
	// leaves over a second for a stall of the machine.
	shortTTL = 2 * time.Second
	// shortQuarantine is the uptime at which a node votes for a client with quarantineOptions.
	shortQuarantine = shortTTL + time.Second
	// shadowsKey is that of a server that is no shard, with no prefix.
	shadowsKey = "~redlock~{1bz}shadows"
)

// quarantineOptions puts before opts the shortest quarantine that tests can rely on.
func quarantineOptions(opts ...redlock.Option) []redlock.Option {
	return append([]redlock.Option{redlock.WithTTL(shortTTL), redlock.WithMaxTTL(shortTTL)}, opts...)
}

// scriptCalls returns how many calls the servers have had since CONFIG RESETSTAT. Identifications are among them, so an
// exact count needs batchesRun.
func scriptCalls(b *testbed.Bed) (total int) {
	b.T.Helper()
	for _, s := range b.Servers {
		stats, err := s.Info("Commandstats", "cmdstat_evalsha")
		rig.Must(b.T, err)
		calls := 0
		_, _ = fmt.Sscanf(stats, "calls=%d", &calls) // there is no such field before the first call
		total += calls
	}
	return total
}

// batchesRun counts the batches by the EXISTS that each begins with. That leaves out the identifications, one for
// each session, whose number depends on the speed of the machine.
func batchesRun(b *testbed.Bed, network rig.Network) (total int) {
	b.T.Helper()
	network.WaitIdle(b.T)
	for _, s := range b.Servers {
		total += commandCalls(b.T, s, "exists")
	}
	return total
}

// waitOutQuarantine returns once every server votes for a client with quarantineOptions.
func waitOutQuarantine(b *testbed.Bed) {
	b.T.Helper()
	for _, s := range b.Servers {
		rig.Must(b.T, s.WaitUptime(shortQuarantine))
	}
}

func doNothing(context.Context) error { return nil }

// mustNotRun returns work that fails the test.
func mustNotRun(t *testing.T) func(context.Context) error {
	return func(context.Context) error {
		t.Error("the work ran")
		return nil
	}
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
	rig.Receive(t, lease.Context().Done())
	return context.Cause(lease.Context())
}

// waitLasts waits until every server has key, for a little less than d.
func waitLasts(b *testbed.Bed, key string, d time.Duration) {
	b.T.Helper()
	for _, s := range b.Servers {
		rig.Eventually(b.T, fmt.Sprint(s.Addr, " has ", key, " for ", d), func() bool {
			left := s.Admin.PTTL(b.T.Context(), key).Val()
			return left <= d && left > d-2*rig.Timeout
		})
	}
}

// revoke releases key by force, while its holders let go as soon as they are told.
func revoke(t *testing.T, operator *redlock.Client, key string, leases ...*redlock.Lease) {
	t.Helper()
	force := rig.InBackground(func() error { return operator.ForceRelease(t.Context(), key) })
	for _, lease := range leases {
		rig.Eventually(t, "the holder is told", func() bool { return lease.Extend(t.Context()) != nil && lease.Err() != nil })
		rig.WantError(t, lease.Release(), redlock.ErrLost)
	}
	rig.Must(t, rig.Receive(t, force))
}

// keepLocking takes and releases each key over and over, until stop is called. A try that fails then fails the test.
// Each key has one caller, so an acquire that overtook the last release would find it busy.
func keepLocking(t *testing.T, client *redlock.Client, keys ...string) (stop func()) {
	var callers errgroup.Group
	var isStopped atomic.Bool
	for _, key := range keys {
		callers.Go(func() (err error) {
			for err == nil && !isStopped.Load() {
				err = testbed.TryOnce(t.Context(), client.Mutex(key))
			}
			return err
		})
	}
	return func() {
		t.Helper()
		isStopped.Store(true)
		rig.Must(t, callers.Wait())
	}
}

// lockConnection returns the id of the one connection on which a server gets scripts.
func lockConnection(t *testing.T, s *rig.Server) string {
	t.Helper()
	var ids []string
	for line := range strings.Lines(s.Admin.ClientList(t.Context()).Val()) {
		if strings.Contains(line, " cmd=eval") || strings.Contains(line, " cmd=hget") {
			ids = append(ids, strings.Fields(line)[0])
		}
	}
	if len(ids) != 1 {
		t.Fatalf("%s gets scripts on the connections %q; want one", s.Addr, ids)
	}
	return ids[0]
}

func hasWaiterSubscribed(t *testing.T, s *rig.Server) bool {
	return len(s.Admin.PubSubChannels(t.Context(), "~redlock~wake:*").Val()) > 0
}
