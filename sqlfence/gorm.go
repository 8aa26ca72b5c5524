package sqlfence

import (
	"context"
	"database/sql"
	"fmt"
	"reflect"

	"github.com/redlock/redlock"
)

// ClaimGORM is [Guard.Claim] for the *gorm.DB of a transaction of gorm.io/gorm: the one that Begin
// returns, or that Transaction passes to its function. Any other *gorm.DB is [redlock.ErrInvalid].
//
//	err := db.WithContext(ctx).Transaction(func(tx *gorm.DB) error {
//		if err := guard.ClaimGORM(ctx, tx, "account:42"); err != nil {
//			return err
//		}
//		// Read and write through tx.
//	})
//
// Claim in the outermost transaction, because rolling back a nested one undoes the claim. A claim
// that fails rolls back the outermost. GORM's logger and callbacks do not see a claim's statements.
func (g *Guard) ClaimGORM(ctx context.Context, tx interface{ AddError(error) error }, keys ...string) error {
	// A *gorm.DB has the same methods in a transaction and outside one. Only this field tells.
	pool := field(field(tx, "Statement"), "ConnPool")
	if pool == nil {
		return fmt.Errorf("sqlfence: %w: the transaction is nil, or is no *gorm.DB of gorm.io/gorm; pass the one from Transaction or Begin", redlock.ErrInvalid)
	}
	inner, ok := pool.(sqlTx)
	if !ok {
		return fmt.Errorf("sqlfence: %w: this *gorm.DB is not in a transaction; pass the one from Transaction or Begin", redlock.ErrInvalid)
	}
	// Adding nil returns tx.Error. If that is from Begin, inner is a nil *sql.Tx, or a wrapper of
	// one whose Rollback checks for that.
	if err := tx.AddError(nil); err != nil {
		if inner != sqlTx((*sql.Tx)(nil)) {
			_ = inner.Rollback()
		}
		return fmt.Errorf("sqlfence: the transaction had already failed: %w", err)
	}
	return g.claimOrRollBack(ctx, sqlTransaction{inner}, keys)
}

// field returns an exported field of a struct or of a pointer to one, or nil if there is none.
// It spares this package an import of GORM.
func field(of any, name string) any {
	if v := reflect.Indirect(reflect.ValueOf(of)); v.Kind() == reflect.Struct {
		if f := v.FieldByName(name); f.IsValid() {
			return f.Interface()
		}
	}
	return nil
}
