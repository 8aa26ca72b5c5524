package redlocktest_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/redlocktest"
)

// Code that is called under a lock can be tested with no lock at all.
func ExampleWithFence() {
	var highest int64
	debit := func(ctx context.Context) error {
		fence, err := redlock.Fence(ctx, "account:42")
		if err != nil {
			return err
		}
		if fence < highest {
			return fmt.Errorf("fence %d is older than %d", fence, highest)
		}
		highest = fence
		return nil
	}

	fmt.Println(debit(redlocktest.WithFence(context.Background(), "account:42", 8)))
	fmt.Println(debit(redlocktest.WithFence(context.Background(), "account:42", 7)))
	// Output:
	// <nil>
	// fence 7 is older than 8
}

// Locking goes on while a majority of the nodes is in service.
func ExampleNodes_Stop() {
	nodes := redlocktest.Start(3) // in a test, redlocktest.New(t, 3)
	defer nodes.Close()
	client := nodes.Client(redlock.WithLogger(slog.New(slog.DiscardHandler)), redlock.WithNodeTimeout(5*time.Second))

	nodes.Stop(0)
	_, err := client.Mutex("a").TryAcquire(context.Background())
	fmt.Println("one node down:", err)

	nodes.Stop(1)
	_, err = client.Mutex("b").TryAcquire(context.Background())
	fmt.Println("two nodes down, no quorum:", errors.Is(err, redlock.ErrNoQuorum))
	// Output:
	// one node down: <nil>
	// two nodes down, no quorum: true
}

// A holder loses its lease in the middle of its work.
func ExampleNodes_ExpireLocks() {
	nodes := redlocktest.Start(3) // in a test, redlocktest.New(t, 3)
	defer nodes.Close()
	ctx := context.Background()
	lease, err := nodes.Client(redlock.WithLogger(slog.New(slog.DiscardHandler))).Mutex("report").Acquire(ctx)
	if err != nil {
		log.Print(err)
		return
	}
	defer lease.Release()

	nodes.ExpireLocks()
	fmt.Println("lost:", errors.Is(lease.Extend(ctx), redlock.ErrLost)) // or wait for the next renewal
	// Output: lost: true
}
