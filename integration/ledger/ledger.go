package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"os"

	"github.com/redlock/redlock"
)

// maxMoney keeps sums far from overflow, and exact for clients that read JSON
// numbers as floats.
const maxMoney = 1_000_000_000_000_000

type ledger struct {
	locks *redlock.Client
	store *store
}

type transfer struct {
	From   string `json:"from"`
	To     string `json:"to"`
	Amount int64  `json:"amount"`
}

// An entry is the final decision on one idempotency key. A decline is recorded
// too: otherwise a delayed copy of the request could move the money after its
// sender had been told no.
type entry struct {
	transfer
	declined string // the reason, or "" if the money moved
}

// transfer decides on t once, however often and on however many instances it is
// asked under one id. It returns nil if the money has moved, a *refusal if this
// request does not move it, and any other error if the caller should ask again.
func (l *ledger) transfer(ctx context.Context, id string, t transfer) error {
	label := redlock.WithLabel(fmt.Sprintf("pid %d, transfer %s", os.Getpid(), id))
	var decided entry
	err := l.locks.MultiMutex([]string{t.From, t.To}, label).Do(ctx, func(ctx context.Context) (err error) {
		decided, err = l.decide(ctx, id, t)
		return err
	})
	switch err := workResult(err); {
	case err != nil:
		return err
	case decided.declined != "":
		return refuse(http.StatusUnprocessableEntity, "%s", decided.declined)
	default:
		return nil
	}
}

// workResult drops the news of a lost lease from Do's error. Losing the lease does
// not undo a commit, and the fences made that commit safe, so to report it as a
// failure would tell the sender that money which has moved has not.
func workResult(err error) error {
	if ran, ok := errors.AsType[*redlock.RunError](err); ok {
		return ran.Err
	}
	return err // the work never ran
}

// decide returns the entry for id, and makes it if there is none. It needs the
// lock on both accounts.
func (l *ledger) decide(ctx context.Context, id string, t transfer) (entry, error) {
	accounts := []string{t.From, t.To}
	var earlier *entry
	var from, to int64
	err := l.store.fenced(ctx, accounts, func(tx *sql.Tx) (err error) {
		switch earlier, err = findEntry(ctx, tx, id); {
		case err != nil:
			return err
		case earlier != nil && earlier.transfer != t:
			return reusedKey(id) // which also undoes the claims: these accounts may not exist
		case earlier != nil:
			return nil
		}
		if from, err = readBalance(ctx, tx, t.From); err != nil {
			return err
		}
		to, err = readBalance(ctx, tx, t.To)
		return err
	})
	if err != nil {
		return entry{}, err
	}
	if earlier != nil {
		return *earlier, nil
	}

	// No transaction is open here, and the lock alone keeps the balances as they
	// were read. This is the place for slow work, such as a call to a risk service.
	e := entry{transfer: t}
	switch {
	case from < t.Amount:
		e.declined = fmt.Sprintf("insufficient funds: %s has %d", t.From, from)
	case to+t.Amount > maxMoney:
		e.declined = fmt.Sprintf("%s would have more than %d", t.To, int64(maxMoney))
	}

	return e, l.store.fenced(ctx, accounts, func(tx *sql.Tx) error {
		if err := addEntry(ctx, tx, id, e); err != nil || e.declined != "" {
			return err
		}
		if err := writeBalance(ctx, tx, t.From, from-t.Amount); err != nil {
			return err
		}
		return writeBalance(ctx, tx, t.To, to+t.Amount)
	})
}

func reusedKey(id string) error {
	return refuse(http.StatusConflict, "Idempotency-Key %q was used for a different transfer", id)
}
