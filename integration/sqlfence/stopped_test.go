package sqlfence_test

import (
	"context"
	"database/sql"
	"errors"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/integration/internal/sqlrig"
	"github.com/redlock/redlock/internal/test/rig"
	"github.com/redlock/redlock/sqlfence"
)

// A process reads two balances to move 30 from alice to bob, and gets SIGSTOP.
// Its lease ends, and another moves 50 from alice to carol. Then it resumes and
// writes, in a second transaction.
func TestStoppedHolder(t *testing.T) {
	onEachPlatform(t, func(t *testing.T, p platform) {
		if p.Library == pgxSimple || p.Library == gormPrepared {
			t.Skip("TestClaim covers the ways of sending statements, and a pause costs seconds")
		}
		servers := rig.StartServers(t, 3, rig.Config{})
		ttlRunsOut := func(*testing.T, string) {}
		keysVanish := func(t *testing.T, prefix string) {
			rig.Forget(t, servers, prefix+"alice")
			rig.Forget(t, servers, prefix+"bob")
		}

		for name, c := range map[string]struct {
			guarded           bool
			ttl               time.Duration
			endLease          func(t *testing.T, prefix string)
			outcome           string
			alice, bob, carol int64
		}{
			"without the guard 50 appears from nowhere": {false, 2 * time.Second, ttlRunsOut, "written", 70, 130, 150},
			"with the guard the books are right":        {true, 2 * time.Second, ttlRunsOut, "lost", 50, 100, 150},
			// Here the holder's clock says that all is well, and only the table knows better.
			"with the guard and a lease that ends early": {true, time.Hour, keysVanish, "stale", 50, 100, 150},
		} {
			if p.Library != databaseSQL && !c.guarded {
				continue // with no claim, the library makes no difference
			}
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				s := p.newStore(t)
				first := payment{
					Nodes: rig.Addrs(servers), Prefix: name, TTL: c.ttl,
					Driver: s.db.Driver, DSN: s.db.DSN, Dialect: p.Dialect, Access: p.access, Guarded: c.guarded,
					To: "bob", Amount: 30,
				}
				second := first
				second.To, second.Amount, second.TTL = "carol", 50, time.Hour

				holder := payer.StartPaused(t, first)

				c.endLease(t, first.Prefix)
				rig.Must(t, second.make(t.Context(), func() {}))

				holder.Finish(t, c.outcome)
				s.wantBalances(t, c.alice, c.bob, c.carol)
			})
		}
	})
}

var payer = rig.NewHolder("payer", payment.make, sqlfence.ErrStale, redlock.ErrLost)

// A payment from alice, with all that a process needs to make it.
type payment struct {
	Nodes  []string
	Prefix string
	TTL    time.Duration

	Driver, DSN string
	Dialect     sqlfence.Dialect
	Access      access
	Guarded     bool

	To     string
	Amount int64
}

// make returns the database's verdict, whatever became of the lease.
func (p payment) make(ctx context.Context, afterRead func()) error {
	db, err := sql.Open(p.Driver, p.DSN)
	if err != nil {
		return err
	}
	defer func() { _ = db.Close() }()
	s := &store{db: sqlrig.Database{DB: db, DSN: p.DSN}}
	if s.connection, err = p.Access.connect(s.db, p.Dialect); err != nil {
		return err
	}
	defer s.close()
	if p.Guarded {
		if s.guard, err = sqlfence.New(p.Dialect, "fences"); err != nil {
			return err
		}
	}

	client, err := redlock.Open(p.Nodes, redlock.WithPrefix(p.Prefix), redlock.WithTTL(p.TTL),
		redlock.WithMaxWait(rig.Timeout), redlock.WithoutQuarantine()) // no node restarts here
	if err != nil {
		return err
	}
	defer client.Close()
	keys := []string{"alice", p.To}
	lease, err := client.MultiMutex(keys).Acquire(ctx)
	if err != nil {
		return err
	}
	defer lease.Release()
	// On resuming, the write races with the timer that ends the lease's context.
	// Let the write always win.
	ctx = context.WithoutCancel(lease.Context())

	var from, to int64
	err = s.transact(ctx, keys, func(tx transaction) (err error) {
		if from, err = balance(tx, "alice"); err != nil {
			return err
		}
		to, err = balance(tx, p.To)
		return err
	})
	if err != nil {
		return err
	}
	afterRead()
	return s.transact(ctx, keys, func(tx transaction) error {
		return errors.Join(setBalance(tx, "alice", from-p.Amount), setBalance(tx, p.To, to+p.Amount))
	})
}
