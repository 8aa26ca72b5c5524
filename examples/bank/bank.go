package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/redlock/redlock"
)

type bank struct {
	out     io.Writer
	clients []*redlock.Client
	books   *books
}

// move makes a transfer by plain read-then-write, which is right only while
// nobody else touches the two accounts. It calls think between the two steps.
func (b *bank) move(ctx context.Context, client *redlock.Client, t transfer, think func(from account), opts ...redlock.LockOption) error {
	err := client.MultiMutex([]string{t.from, t.to}, opts...).Do(ctx, func(ctx context.Context) error {
		from, err := b.read(ctx, t.from)
		if err != nil {
			return err
		}
		to, err := b.read(ctx, t.to)
		if err != nil {
			return err
		}
		think(from)
		t.amount = min(t.amount, from.balance)
		from.balance -= t.amount
		to.balance += t.amount
		return b.books.write(t, from, to)
	})
	if ran, ok := errors.AsType[*redlock.RunError](err); ok && ran.Err == nil {
		return nil // the lease was lost, but the books accepted its fences, so the money moved
	}
	return err
}

func (b *bank) read(ctx context.Context, name string) (account, error) {
	fence, err := redlock.Fence(ctx, name)
	if err != nil {
		return account{}, err
	}
	return b.books.claim(name, fence)
}

// trade has all workers make random transfers at once.
func (b *bank) trade(ctx context.Context) error {
	var started atomic.Int64
	workers, ctx := errgroup.WithContext(ctx)
	for i := range len(b.clients) * workersPerClient {
		workers.Go(func() error {
			for started.Add(1) <= transfersPerAct {
				pick := rand.Perm(len(accountNames))
				t := transfer{accountNames[pick[0]], accountNames[pick[1]], 1 + rand.IntN(20)}
				if err := b.move(ctx, b.clients[i%len(b.clients)], t, thinkBriefly); err != nil {
					return err
				}
			}
			return nil
		})
	}
	if err := workers.Wait(); err != nil {
		return err
	}
	fmt.Fprintf(b.out, "  %d transfers go through.\n", transfersPerAct)
	return nil
}

// thinkBriefly gives other workers time to interfere, if the lock let them.
func thinkBriefly(account) { time.Sleep(time.Millisecond) }

// stall plays a holder that freezes between its read and its write. A frozen
// process renews nothing and notices nothing, so only the fence can stop it.
func (b *bank) stall(ctx context.Context) error {
	var rivalErr error
	freeze := func(alice account) {
		fmt.Fprintln(b.out, "Each holder of an account gets a higher number than the last, called its fence.")
		fmt.Fprintf(b.out, "  A holder locks alice with fence %d, reads her balance, and stalls past its %v lease.\n", alice.fence, stallTTL)
		rivalErr = b.move(ctx, b.clients[1], transfer{"alice", "carol", 25}, func(alice account) {
			fmt.Fprintf(b.out, "  Another locks alice with fence  %d, and pays carol from her account.\n", alice.fence)
		})
	}
	err := b.move(ctx, b.clients[0], transfer{"alice", "bob", 100}, freeze,
		redlock.WithTTL(stallTTL), redlock.WithoutRenewal())
	stale, refused := errors.AsType[staleError](err)
	switch {
	case rivalErr != nil:
		return rivalErr
	case refused:
		fmt.Fprintf(b.out, "  The first holder wakes and writes its old figures.\n  Refused: %v.\n", stale)
		return nil
	case err == nil:
		return errors.New("the stalled holder's write was accepted")
	default:
		return err
	}
}
