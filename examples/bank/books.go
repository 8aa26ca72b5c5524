package main

import (
	"cmp"
	"fmt"
	"sync"
)

const openingBalance = 1000

var accountNames = []string{"alice", "bob", "carol", "dave", "erin"}

// A staleError refuses a holder because a newer one has claimed the account.
type staleError struct {
	name           string
	fence, highest int64
}

func (e staleError) Error() string {
	return fmt.Sprintf("its fence for %s, %d, is lower than %d", e.name, e.fence, e.highest)
}

type account struct {
	balance int
	fence   int64 // the highest that has claimed the account
}

type transfer struct {
	from, to string
	amount   int
}

// books stands for a database that checks fences. Each call is atomic, and
// nothing but the lock ties a read to the write that follows it.
type books struct {
	mu       sync.Mutex
	accounts map[string]account // guarded by mu
	journal  []transfer         // guarded by mu
}

func openBooks() *books {
	b := &books{accounts: map[string]account{}}
	for _, name := range accountNames {
		b.accounts[name] = account{balance: openingBalance}
	}
	return b
}

// claim reads an account and shuts out its earlier holders. If only writes
// recorded the fence, an earlier holder could still write after this read.
func (b *books) claim(name string, fence int64) (account, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.checkLocked(name, fence); err != nil {
		return account{}, err
	}
	a := b.accounts[name]
	a.fence = fence
	b.accounts[name] = a
	return a, nil
}

// write stores both accounts of a transfer, or neither if one has been claimed
// since it was read.
func (b *books) write(t transfer, from, to account) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := cmp.Or(b.checkLocked(t.from, from.fence), b.checkLocked(t.to, to.fence)); err != nil {
		return err
	}
	b.accounts[t.from], b.accounts[t.to] = from, to
	b.journal = append(b.journal, t)
	return nil
}

func (b *books) checkLocked(name string, fence int64) error {
	if highest := b.accounts[name].fence; fence < highest {
		return staleError{name, fence, highest}
	}
	return nil
}

// audit replays the journal, and fails if any balance differs from the result.
func (b *books) audit() (transfers, total int, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change := map[string]int{}
	for _, t := range b.journal {
		change[t.from] -= t.amount
		change[t.to] += t.amount
	}
	for _, name := range accountNames {
		got, want := b.accounts[name].balance, openingBalance+change[name]
		if got != want {
			return 0, 0, fmt.Errorf("the books are off: %s has $%d, and the journal says $%d", name, got, want)
		}
		total += got
	}
	return len(b.journal), total, nil
}
