// Bank moves money between accounts under a lock while things go wrong, and then
// checks the books. It exits with status 1 if they are off.
//
// It runs on five embedded nodes, two of which it stops. To use your own Redis
// servers, list them in REDLOCK_NODES, separated by commas or spaces. It then
// stops nothing, and touches only keys that start with "bank-demo:".
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/redlocktest"
)

const (
	clientCount      = 3 // each stands for a process of its own
	workersPerClient = 2
	transfersPerAct  = 50

	ttl      = 3 * time.Second
	stallTTL = time.Second
	maxWait  = 30 * time.Second // for any one lock
)

func main() {
	logging.Disable() // go-redis would print each failed dial
	if err := run(context.Background(), os.Stdout, os.Getenv("REDLOCK_NODES")); err != nil {
		fmt.Fprintln(os.Stderr, "bank:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer, nodeList string) error {
	var embedded *redlocktest.Nodes
	addrs := strings.Fields(strings.ReplaceAll(nodeList, ",", " "))
	if len(addrs) == 0 {
		embedded = redlocktest.Start(5)
		defer embedded.Close()
		addrs = embedded.Addrs()
		fmt.Fprintln(out, "Started 5 embedded nodes. Set REDLOCK_NODES to use real ones.")
	} else {
		fmt.Fprintf(out, "Using the %d nodes in REDLOCK_NODES.\n", len(addrs))
	}

	b := &bank{out: out, books: openBooks()}
	for range clientCount {
		client, err := redlock.Open(addrs,
			redlock.WithPrefix("bank-demo:"),
			redlock.WithTTL(ttl),
			redlock.WithMaxTTL(ttl),
			redlock.WithMaxWait(maxWait),
			redlock.WithLogger(slog.New(slog.DiscardHandler)), // the faults are told below
		)
		if err != nil {
			return err
		}
		defer client.Close()
		b.clients = append(b.clients, client)
	}
	if err := awaitQuorum(ctx, out, b.clients[0]); err != nil {
		return err
	}
	fmt.Fprintf(out, "%d accounts hold $%d. %d workers on %d clients move it around.\n\n",
		len(accountNames), len(accountNames)*openingBalance, clientCount*workersPerClient, clientCount)

	if err := b.trade(ctx); err != nil {
		return err
	}
	if embedded != nil {
		embedded.Stop(0)
		embedded.Stop(1)
		fmt.Fprintln(out, "Two of the five nodes stop. The other three are still a majority.")
		if err := b.trade(ctx); err != nil {
			return err
		}
	}
	if err := b.stall(ctx); err != nil {
		return err
	}

	transfers, total, err := b.books.audit()
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "\nThe books balance: $%d after %d transfers, and each account matches the journal.\n", total, transfers)
	return nil
}

// awaitQuorum waits for servers that have only just started, and says why. It
// fails after a few tries if too many cannot be reached.
func awaitQuorum(ctx context.Context, out io.Writer, client *redlock.Client) error {
	probe := client.Mutex("probe")
	lease, err := probe.TryAcquire(ctx)
	// On a busy machine, a first try can run out while the client is still connecting.
	for tries := 1; tries < 5 && errors.Is(err, redlock.ErrNoQuorum) && !errors.Is(err, redlock.ErrQuarantined); tries++ {
		lease, err = probe.TryAcquire(ctx)
	}
	if errors.Is(err, redlock.ErrQuarantined) {
		fmt.Fprintf(out, "Waiting up to %v for a quarantine to end: a server that has just started may have\n"+
			"forgotten a lock, so it has no vote until any such lock has expired.\n", ttl+time.Second)
		lease, err = probe.Acquire(ctx)
	}
	switch {
	case err == nil:
		return lease.Release()
	case errors.Is(err, redlock.ErrBusy):
		return nil // another run of the demo has it, so a majority votes
	default:
		return err
	}
}
