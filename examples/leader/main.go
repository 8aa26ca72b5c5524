// Leader elects one of several processes to do a job, and another when that one stops, dies or loses its lease.
//
// By itself it plays an election among three candidates, on embedded nodes. To be one candidate on your own Redis
// servers, list them in REDLOCK_NODES, separated by commas or spaces, and run this in several terminals:
//
//	REDLOCK_NODES=localhost:6379 go run ./examples/leader [NAME]
//
// It then runs until it gets TERM or INT, and touches only keys that start with "leader-demo:".
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/redlock/redlock"
)

const (
	prefix = "leader-demo:"
	// ttl is the longest that the office stays empty after its holder dies. A shorter one
	// would cost the leader its lease in a shorter stall.
	ttl = 3 * time.Second
)

func main() {
	logging.Disable() // go-redis would print each failed dial
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	if err := run(ctx, os.Stdout, os.Getenv("REDLOCK_NODES"), os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "leader:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer, nodeList string, args []string) error {
	addrs := strings.Fields(strings.ReplaceAll(nodeList, ",", " "))
	host, _ := os.Hostname() // the process id will do without it
	name := fmt.Sprintf("%s:%d", host, os.Getpid())
	switch {
	case len(addrs) == 0 && len(args) == 0:
		return play(ctx, out)
	case len(addrs) == 0 || len(args) > 1 || len(args) == 1 && (args[0] == "" || args[0][0] == '-'):
		return errors.New("usage: REDLOCK_NODES=host:port,... leader [NAME], or leader alone for a demo")
	case len(args) == 1:
		name = args[0]
	}
	c, err := newCandidate(name, addrs, out)
	if err != nil {
		return err
	}
	defer c.client.Close()
	return c.run(ctx)
}

// newCandidate returns a candidate that signs its lines in out. The caller closes its client.
func newCandidate(name string, addrs []string, out io.Writer) (*candidate, error) {
	client, err := redlock.Open(addrs,
		redlock.WithPrefix(prefix),
		redlock.WithTTL(ttl),
		redlock.WithMaxTTL(ttl),
		redlock.WithLogger(slog.New(slog.DiscardHandler)), // the candidate tells of faults itself
	)
	if err != nil {
		return nil, err
	}
	c := &candidate{name: name, client: client, log: log.New(out, name+" ", log.Ltime|log.Lmsgprefix)}
	c.work = c.report
	return c, nil
}
