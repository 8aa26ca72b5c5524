package sqlfence

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/redlock/redlock"
)

var errNilTransaction = fmt.Errorf("sqlfence: %w: the transaction is nil; begin one first", redlock.ErrInvalid)

// A transaction is what a claim needs of a database library.
type transaction interface {
	// raise locks the key's row until the transaction ends, lifts it to at least fence, and
	// returns what the row then holds.
	raise(ctx context.Context, g *Guard, digest, key []byte, fence int64) (highest int64, err error)
	// rollBack leaves the transaction unusable even if it fails.
	rollBack()
}

// sqlTx is a *sql.Tx or a wrapper of one. A pool or a bare connection has no Rollback.
type sqlTx interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	Rollback() error
}

type sqlTransaction struct{ tx sqlTx }

func (t sqlTransaction) raise(ctx context.Context, g *Guard, digest, key []byte, fence int64) (int64, error) {
	if g.sql.readBack == "" {
		return t.queryFence(ctx, g.sql.upsert, digest, key, fence)
	}
	if _, err := t.tx.ExecContext(ctx, g.sql.upsert, digest, key, fence, fence); err != nil {
		return 0, err
	}
	return t.queryFence(ctx, g.sql.readBack, digest)
}

// queryFence avoids QueryRowContext: where GORM fails to prepare a statement, it drops
// the error and returns a Row whose Scan panics.
func (t sqlTransaction) queryFence(ctx context.Context, query string, args ...any) (fence int64, err error) {
	rows, err := t.tx.QueryContext(ctx, query, args...)
	if err != nil {
		return 0, err
	}
	defer func() { _ = rows.Close() }()
	if !rows.Next() {
		if err := rows.Err(); err != nil {
			return 0, err
		}
		return 0, sql.ErrNoRows
	}
	if err := rows.Scan(&fence); err != nil {
		return 0, err
	}
	return fence, rows.Close() // the statement can still fail after its row
}

func (t sqlTransaction) rollBack() { _ = t.tx.Rollback() }
