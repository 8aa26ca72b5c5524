// Package sqlfence_test tests the guard on real databases.
package sqlfence_test

import (
	"context"
	"database/sql"
	"fmt"
	"testing"

	"go.uber.org/goleak"

	"github.com/redlock/redlock/integration/internal/sqlrig"
	"github.com/redlock/redlock/internal/rig"
	"github.com/redlock/redlock/sqlfence"
)

func TestMain(m *testing.M) {
	rig.DispatchWorker()
	goleak.VerifyTestMain(m)
}

// A platform is a running server and an isolation level.
type platform struct {
	*sqlrig.Server
	isolation sql.IsolationLevel
}

// onEachPlatform runs test on each server, at its default isolation and at serializable.
func onEachPlatform(t *testing.T, test func(*testing.T, platform)) {
	for name, start := range map[string]func(testing.TB) *sqlrig.Server{
		"PostgreSQL": sqlrig.StartPostgreSQL,
		"MariaDB":    sqlrig.StartMariaDB,
		"SQLite":     sqlrig.StartSQLite,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := start(t)
			for _, isolation := range []sql.IsolationLevel{sql.LevelDefault, sql.LevelSerializable} {
				t.Run(isolation.String(), func(t *testing.T) { test(t, platform{server, isolation}) })
			}
		})
	}
}

// A store is a database with a guard and three accounts of 100 each.
type store struct {
	db        sqlrig.Database
	isolation sql.IsolationLevel
	guard     *sqlfence.Guard // nil for a store that checks no fences
}

func (p platform) newStore(t *testing.T) *store {
	t.Helper()
	s := &store{db: p.NewDatabase(t), isolation: p.isolation}
	s.useTable(t, p.Dialect, "fences")
	s.exec(t, "CREATE TABLE accounts (name VARCHAR(10) PRIMARY KEY, balance BIGINT NOT NULL)")
	s.exec(t, "INSERT INTO accounts VALUES ('alice', 100), ('bob', 100), ('carol', 100)")
	return s
}

func (s *store) useTable(t *testing.T, dialect sqlfence.Dialect, table string) {
	t.Helper()
	var err error
	s.guard, err = sqlfence.New(dialect, table)
	rig.Must(t, err)
	s.exec(t, s.guard.DDL())
}

func (s *store) exec(t *testing.T, statement string) {
	t.Helper()
	_, err := s.db.Exec(statement)
	rig.Must(t, err)
}

// begin returns a transaction that the end of the test rolls back.
func (s *store) begin(t *testing.T) *sql.Tx {
	t.Helper()
	tx, err := s.db.BeginTx(t.Context(), &sql.TxOptions{Isolation: s.isolation})
	rig.Must(t, err)
	return tx
}

// transact claims keys, runs work and commits.
func (s *store) transact(ctx context.Context, keys []string, work func(*sql.Tx) error) error {
	tx, err := s.db.BeginTx(ctx, &sql.TxOptions{Isolation: s.isolation})
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if s.guard != nil {
		if err := s.guard.Claim(ctx, tx, keys...); err != nil {
			return err
		}
	}
	if err := work(tx); err != nil {
		return err
	}
	return tx.Commit()
}

// claim commits a transaction that only claims.
func (s *store) claim(ctx context.Context, keys ...string) error {
	return s.transact(ctx, keys, func(*sql.Tx) error { return nil })
}

func (s *store) wantBalances(t *testing.T, alice, bob, carol int64) {
	t.Helper()
	tx := s.begin(t)
	for name, want := range map[string]int64{"alice": alice, "bob": bob, "carol": carol} {
		if got, err := balance(tx, name); err != nil || got != want {
			t.Errorf("%s has %d (error %v), want %d", name, got, err, want)
		}
	}
	rig.Must(t, tx.Rollback())
}

// The drivers' placeholders differ, and these names and numbers are the tests' own.

func balance(tx *sql.Tx, name string) (amount int64, err error) {
	err = tx.QueryRow(fmt.Sprintf("SELECT balance FROM accounts WHERE name = '%s'", name)).Scan(&amount)
	return amount, err
}

func setBalance(tx *sql.Tx, name string, amount int64) error {
	_, err := tx.Exec(fmt.Sprintf("UPDATE accounts SET balance = %d WHERE name = '%s'", amount, name))
	return err
}
