//go:build unix

package redlock_test

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"golang.org/x/sync/errgroup"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/rig"
	"github.com/redlock/redlock/internal/rig/bank"
	"github.com/redlock/redlock/internal/rig/history"
)

const (
	chaosTTL         = 2 * time.Second
	chaosNodeTimeout = 500 * time.Millisecond
)

var chaosAccounts = []string{"ann", "bob", "cyd"}

// tellerOrders is all that the bench tells a teller. It comes as a line of
// JSON at the start, and again whenever a field changes.
type tellerOrders struct {
	ID        int
	Seed      uint64
	Bank      string
	Prefix    string
	ClockRate float64

	Nodes      []string      // an address changes in a failover
	WallOffset time.Duration // a change is a step of the clock
	Stop       bool          // finish the work and say so, but keep the client open
}

// A teller is a process with one client, on which it runs every workload at once.
var chaosTeller = rig.NewWorker("chaos teller", func([]string) error {
	logging.Disable()
	var orders atomic.Pointer[tellerOrders]
	input := bufio.NewScanner(os.Stdin)
	nextOrders := func() bool {
		var next tellerOrders
		if !input.Scan() || json.Unmarshal(input.Bytes(), &next) != nil {
			return false
		}
		orders.Store(&next)
		return true
	}
	if !nextOrders() {
		return errors.New("no orders")
	}
	client, err := newTellerClient(orders.Load)
	if err != nil {
		return err
	}
	defer client.close()

	ctx, stop := context.WithCancel(context.Background())
	work, ctx := errgroup.WithContext(ctx)
	for i, workload := range tellerWorkloads {
		t := teller{client, rand.New(rand.NewPCG(orders.Load().Seed, uint64(i)))}
		work.Go(func() error { return t.repeat(ctx, workload) })
	}
	dismissed := make(chan struct{})
	go func() {
		defer close(dismissed)
		defer stop()
		for nextOrders() {
			if orders.Load().Stop {
				stop()
			}
		}
	}()
	if err := work.Wait(); err != nil {
		return err
	}
	fmt.Println("stopped")
	<-dismissed
	return nil
})

func newTellerClient(orders func() *tellerOrders) (*chaosClient, error) {
	first := orders()
	var nodes []*redis.Options
	for i, addr := range first.Nodes {
		// Like a Sentinel client, it finds the current master whenever it dials.
		nodes = append(nodes, &redis.Options{Addr: addr, Dialer: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, orders().Nodes[i])
		}})
	}
	client, err := newChaosClient(first.ID, first.Bank, nodes,
		redlock.WithPrefix(first.Prefix),
		redlock.WithTTL(chaosTTL),
		redlock.WithMaxTTL(chaosTTL),
		redlock.WithMaxWait(5*chaosTTL),
		redlock.WithNodeTimeout(chaosNodeTimeout),
		redlock.WithSkewedClock(first.ClockRate, func() time.Duration { return orders().WallOffset }))
	if err != nil {
		return nil, err
	}
	client.clockRate = first.ClockRate
	return client, nil
}

type teller struct {
	*chaosClient
	rand *rand.Rand
}

var tellerWorkloads = []func(teller, context.Context) error{
	teller.deposit, teller.transfer, teller.audit, teller.visitVault, teller.closeBooks,
}

func (t teller) repeat(ctx context.Context, workload func(teller, context.Context) error) error {
	for ctx.Err() == nil {
		err := workload(t, ctx)
		if err != nil && !errors.Is(err, redlock.ErrBusy) && !errors.Is(err, redlock.ErrNoQuorum) && !errors.Is(err, context.Canceled) {
			return err
		}
		t.linger(80 * time.Millisecond)
	}
	return nil
}

func (t teller) linger(atMost time.Duration) { time.Sleep(time.Duration(t.rand.Int64N(int64(atMost)))) }

func (t teller) account() string { return chaosAccounts[t.rand.IntN(len(chaosAccounts))] }

func (t teller) deposit(ctx context.Context) error {
	hold, err := t.acquire(ctx, history.Mutex, t.account())
	if err != nil {
		return err
	}
	return errors.Join(t.post(hold, map[string]int64{hold.Keys[0]: 1 + t.rand.Int64N(100)}), hold.release())
}

// transfer names its accounts in either order, as a deadlock would need.
func (t teller) transfer(ctx context.Context) error {
	order := t.rand.Perm(len(chaosAccounts))
	from, to, amount := chaosAccounts[order[0]], chaosAccounts[order[1]], 1+t.rand.Int64N(100)
	hold, err := t.acquire(ctx, history.MultiMutex, from, to)
	if err != nil {
		return err
	}
	return errors.Join(t.post(hold, map[string]int64{from: -amount, to: amount}), hold.release())
}

// post reads and then writes. It does not look at its lease in between, since
// a pause could follow any such look: only the fence can stop a stale write.
func (t teller) post(hold *chaosHold, amounts map[string]int64) error {
	if hold.Fences == nil {
		return nil
	}
	statement, err := t.bank.Read(bank.Claim{Client: t.id, Fences: hold.Fences})
	if err != nil || statement.Balances == nil {
		return err
	}
	t.linger(10 * time.Millisecond)
	return t.bank.Post(bank.Posting{Statement: statement, Amounts: amounts})
}

func (t teller) audit(ctx context.Context) error {
	return t.occupy(ctx, history.ReadMutex, t.account(), 30*time.Millisecond)
}

func (t teller) visitVault(ctx context.Context) error {
	return t.occupy(ctx, history.Semaphore, "vault", 150*time.Millisecond)
}

// closeBooks holds a lock of any kind long enough for renewals and repairs.
func (t teller) closeBooks(ctx context.Context) error {
	kind := []history.Kind{history.Mutex, history.Mutex, history.ReadMutex, history.Semaphore}[t.rand.IntN(4)]
	key := "books"
	if kind == history.Semaphore {
		key = "archive"
	}
	return t.occupy(ctx, kind, key, 2*chaosTTL)
}

// occupy holds a lock for a while, or until the lease or the run ends.
func (t teller) occupy(ctx context.Context, kind history.Kind, key string, atMost time.Duration) error {
	hold, err := t.acquire(ctx, kind, key)
	if err != nil {
		return err
	}
	stay, cancel := context.WithTimeout(hold.lease.Context(), time.Duration(t.rand.Int64N(int64(atMost))))
	defer cancel()
	for err == nil && stay.Err() == nil {
		select {
		case <-stay.Done():
		case <-time.After(chaosTTL / 10):
			err = hold.report()
		}
	}
	return errors.Join(err, hold.release())
}
