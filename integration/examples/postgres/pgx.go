package main

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/redlock/redlock/sqlfence"
)

type pgxStore struct {
	pool  *pgxpool.Pool
	guard *sqlfence.Guard
}

// fenced runs work in a transaction that begins with a claim, and commits it even if it only reads.
func (s pgxStore) fenced(ctx context.Context, key string, work func(pgx.Tx) error) error {
	return pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
		if err := sqlfence.ClaimPgx(ctx, s.guard, tx, key); err != nil {
			return err
		}
		return work(tx)
	})
}

func (s pgxStore) balance(ctx context.Context, name string) (balance int64, err error) {
	err = s.fenced(ctx, name, func(tx pgx.Tx) error {
		return tx.QueryRow(ctx, "SELECT balance FROM demo_accounts WHERE name = $1", name).Scan(&balance)
	})
	return balance, err
}

func (s pgxStore) setBalance(ctx context.Context, name string, balance int64) error {
	return s.fenced(ctx, name, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, "UPDATE demo_accounts SET balance = $1 WHERE name = $2", balance, name)
		return err
	})
}
