package main

import (
	"context"

	"gorm.io/gorm"

	"github.com/redlock/redlock/sqlfence"
)

type demoAccount struct {
	Name    string `gorm:"primaryKey"`
	Balance int64
}

type gormStore struct {
	db    *gorm.DB
	guard *sqlfence.Guard
}

// fenced runs work in a transaction that begins with a claim, and commits it even if it only reads.
func (s gormStore) fenced(ctx context.Context, key string, work func(*gorm.DB) error) error {
	return s.db.WithContext(ctx).Transaction(func(tx *gorm.DB) error {
		if err := s.guard.ClaimGORM(ctx, tx, key); err != nil {
			return err
		}
		return work(tx)
	})
}

func (s gormStore) balance(ctx context.Context, name string) (int64, error) {
	account := demoAccount{Name: name}
	err := s.fenced(ctx, name, func(tx *gorm.DB) error { return tx.Take(&account).Error })
	return account.Balance, err
}

func (s gormStore) setBalance(ctx context.Context, name string, balance int64) error {
	return s.fenced(ctx, name, func(tx *gorm.DB) error {
		return tx.Model(&demoAccount{Name: name}).Update("balance", balance).Error
	})
}
