package sqlfence

import (
	"context"
	"fmt"
	"time"

	"github.com/redlock/redlock"
)

// rollbackTimeout bounds the wait for a silent server. After it pgx closes the connection,
// which ends the transaction too.
const rollbackTimeout = 5 * time.Second

// ClaimPgx is [Guard.Claim] for a pgx.Tx of github.com/jackc/pgx/v5, and a guard for [PostgreSQL].
// A pool or a connection has no Rollback, so passing one does not compile.
//
//	err := pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
//		if err := sqlfence.ClaimPgx(ctx, guard, tx, "account:42"); err != nil {
//			return err
//		}
//		// Read and write through tx.
//	})
//
// Claim in the outermost transaction. A nested one is a savepoint: rolling it back undoes the claim,
// and leaves the outer one free to commit.
//
// The compiler infers Row, which is pgx.Row. It spares this package an import of pgx, and is why
// this is not a method.
func ClaimPgx[Row interface{ Scan(dest ...any) error }](ctx context.Context, g *Guard, tx interface {
	QueryRow(ctx context.Context, sql string, args ...any) Row
	Rollback(ctx context.Context) error
}, keys ...string) error {
	if tx == nil {
		return errNilTransaction
	}
	return g.claimOrRollBack(ctx, pgxTransaction[Row]{tx.QueryRow, tx.Rollback}, keys)
}

type pgxTransaction[Row interface{ Scan(dest ...any) error }] struct {
	queryRow func(ctx context.Context, sql string, args ...any) Row
	rollback func(ctx context.Context) error
}

func (t pgxTransaction[Row]) raise(ctx context.Context, g *Guard, digest, key []byte, fence int64) (highest int64, err error) {
	if g.dialect != PostgreSQL {
		return 0, fmt.Errorf("%w: pgx needs a Guard for PostgreSQL; give New that dialect", redlock.ErrInvalid)
	}
	err = t.queryRow(ctx, g.sql.upsert, digest, key, fence).Scan(&highest)
	return highest, err
}

// rollBack does not use the claim's context, which has ended if the lease is lost. pgx would then send
// nothing, and a savepoint's writes would stay in the outer transaction.
func (t pgxTransaction[Row]) rollBack() {
	ctx, cancel := context.WithTimeout(context.Background(), rollbackTimeout)
	defer cancel()
	_ = t.rollback(ctx)
}
