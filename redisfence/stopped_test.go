package redisfence_test

import (
	"context"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/test/rig"
	"github.com/redlock/redlock/internal/test/rig/testbed"
	"github.com/redlock/redlock/redisfence"
)

// A process reads a balance of 100 to take 30 from it, and gets SIGSTOP. Its lease ends, and another
// holder reads the balance to take 50. The first resumes and writes, and then the second does.
// The store is also the lock's one node, and the guard has the lock's prefix.
func testStoppedHolder(t *testing.T, s *store) {
	rig.Slow(t)
	for name, c := range map[string]struct {
		guarded bool
		ttl     time.Duration
		outcome string
	}{
		"without the guard both are paid from one balance": {false, 2 * time.Second, "written"},
		"with the guard": {true, 2 * time.Second, "lost"},
		// Here the holder's clock says that all is well, and only the fence key knows better.
		"with the guard and a lease that ends early": {true, time.Hour, "stale"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			first := withdrawal{Node: s.url, Store: s.masters[0].Addr, Cluster: len(s.masters) > 1, Account: name, TTL: c.ttl, Guarded: c.guarded, Amount: 30}
			second := first
			second.TTL, second.Amount = time.Hour, 50
			rig.Must(t, s.Set(t.Context(), "balance:"+name, 100, 0).Err())

			holder := withdrawer.StartPaused(t, first)
			if c.outcome == "stale" {
				rig.Forget(t, s.masters, "p:"+name)
			}

			rig.Must(t, second.make(rig.Context(t), func() { holder.Finish(t, c.outcome) }))
			s.wantValue(t, "balance:"+name, "50")
		})
	}
}

var withdrawer = rig.NewHolder("withdrawer", withdrawal.make, redisfence.ErrStale, redlock.ErrLost)

// A withdrawal has all that a process needs to make it.
type withdrawal struct {
	Node, Store      string
	Cluster, Guarded bool
	Account          string
	TTL              time.Duration
	Amount           int64
}

// make returns the store's verdict, whatever became of the lease.
func (w withdrawal) make(ctx context.Context, afterRead func()) error {
	store := redis.NewUniversalClient(&redis.UniversalOptions{Addrs: []string{w.Store}, IsClusterMode: w.Cluster})
	defer func() { _ = store.Close() }()
	guard, err := redisfence.New(store, "p:")
	if err != nil {
		return err
	}
	client, err := redlock.Open([]string{w.Node}, testbed.Options(redlock.WithPrefix("p:"), redlock.WithTTL(w.TTL), redlock.WithNodeTimeout(time.Second))...)
	if err != nil {
		return err
	}
	defer client.Close()
	lease, err := client.Mutex(w.Account).Acquire(ctx)
	if err != nil {
		return err
	}
	defer lease.Release()

	// On resuming, the write races with the timer that ends the lease's context. Let the write always win.
	ctx = context.WithoutCancel(lease.Context())
	keys := []string{"balance:" + w.Account}
	eval := func(script string, args ...any) *redis.Cmd {
		if !w.Guarded {
			return store.Eval(ctx, script, keys, args...)
		}
		return guard.Eval(ctx, []string{w.Account}, script, keys, args...)
	}
	balance, err := eval(getScript).Int64()
	if err != nil {
		return err
	}
	afterRead()
	return eval(setScript, balance-w.Amount).Err()
}
