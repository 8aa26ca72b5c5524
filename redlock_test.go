package redlock_test

import (
	"context"
	"fmt"
	"io"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/rig"
)

func TestMutexHasOneHolderAtATime(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	client, rival := bed.client(), bed.client()

	lease := mustAcquire(t, client.Mutex("k"))
	bed.waitCopies("k", 5)
	for _, c := range []*redlock.Client{client, rival} {
		err := tryOnce(t.Context(), c.Mutex("k"))
		wantError(t, err, redlock.ErrBusy)
		wantNoMatch(t, err, redlock.ErrNoQuorum)
	}
	rig.Must(t, tryOnce(t.Context(), rival.Mutex("another key")))

	rig.Must(t, lease.Release())
	bed.waitCopies("k", 0)
	rig.Must(t, tryOnce(t.Context(), rival.Mutex("k")))
}

func TestQuorumIsAMajorityOfTheConfiguredNodes(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	for _, c := range []struct{ nodes, quorum int }{{1, 1}, {2, 2}, {3, 2}, {4, 3}, {5, 3}} {
		t.Run(fmt.Sprintf("%d of %d", c.quorum, c.nodes), func(t *testing.T) {
			t.Parallel()
			tryWith := func(live int) error {
				urls := rig.Addrs(bed.servers[:live])
				for len(urls) < c.nodes {
					urls = append(urls, rig.FreePort(t).Addr())
				}
				return tryOnce(t.Context(), openClient(t, urls, unguarded()...).Mutex(fmt.Sprint(t.Name(), live)))
			}
			rig.Must(t, tryWith(c.quorum))
			err := tryWith(c.quorum - 1)
			wantError(t, err, redlock.ErrNoQuorum)
			wantNoMatch(t, err, redlock.ErrBusy)
		})
	}
}

func TestMinorityOfGrantsIsRolledBack(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	client, proxies := bed.proxiedClient()
	runOn(t, bed.servers[:3], "SET", "k", "someone else")
	proxies[:3].each(delayRepliesUntilHealed)

	result := inBackground(func() error { return tryOnce(t.Context(), client.Mutex("k")) })
	bed.waitCopies("k", 5)
	proxies.heal(t)
	wantError(t, receive(t, result), redlock.ErrBusy)
	bed.waitCopies("k", 3)
	wantValue(t, bed.servers[:3], "k", "someone else")
}

func TestLabelsGrantNothing(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	for _, labels := range [][2]string{{"worker-1", "worker-10"}, {"worker-10", "worker-1"}, {"worker-1", "worker-1"}} {
		key := labels[0] + " against " + labels[1]
		first := mustAcquire(t, bed.client().Mutex(key, redlock.WithLabel(labels[0])))
		bed.waitCopies(key, 5)
		second := bed.client().Mutex(key, redlock.WithLabel(labels[1]))
		wantError(t, tryOnce(t.Context(), second), redlock.ErrBusy)

		// Nor does a like label let the first holder free the second's lock.
		runOn(t, bed.servers, "DEL", key)
		lease := mustAcquire(t, second)
		wantError(t, first.Release(), redlock.ErrLost)
		rig.Must(t, lease.Extend(t.Context()))
	}
}

// depositsAfterStop makes sure that every depositor works after the fault.
const depositsAfterStop = 25

// depositor adds 1 to a balance, by read and then write, until its input ends.
// It prints a line after its first deposit, and its count after the last.
// Its arguments are the store's address and the nodes; with none it takes no lock.
var depositor = rig.NewWorker("depositor", func(args []string) error {
	store := redis.NewClient(&redis.Options{Addr: args[0]})
	unlocked := func(ctx context.Context) error {
		balance, err := store.Get(ctx, "balance").Int()
		if err != nil {
			return err
		}
		time.Sleep(time.Millisecond) // room for a lost update
		return store.Set(ctx, "balance", balance+1, 0).Err()
	}
	deposit := unlocked
	if nodes := args[1:]; len(nodes) > 0 {
		client, err := redlock.Open(nodes)
		if err != nil {
			return err
		}
		defer client.Close()
		deposit = func(ctx context.Context) error { return client.Mutex("account").Do(ctx, unlocked) }
	}

	stopped := inBackground(func() error {
		_, err := io.Copy(io.Discard, os.Stdin)
		return err
	})
	count := 0
	for left := depositsAfterStop; left > 0; {
		if err := deposit(context.Background()); err != nil {
			return err
		}
		if count++; count == 1 {
			fmt.Println("depositing")
		}
		if len(stopped) > 0 {
			left--
		}
		time.Sleep(5 * time.Millisecond)
	}
	fmt.Println(count)
	return nil
})

// runDepositors has four processes share a balance, and calls midway once all
// are at work. It returns the number of deposits made and the final balance.
func runDepositors(t *testing.T, nodes []string, midway func()) (deposits, balance int) {
	t.Helper()
	store := rig.StartServer(t, rig.Config{})
	rig.Must(t, store.Admin.Set(t.Context(), "balance", 0, 0).Err())
	readBalance := func() int {
		n, err := store.Admin.Get(t.Context(), "balance").Int()
		rig.Must(t, err)
		return n
	}

	workers := make([]*rig.WorkerProcess, 4)
	for i := range workers {
		workers[i] = depositor.Start(t, append([]string{store.Addr}, nodes...)...)
	}
	for _, w := range workers {
		_, err := w.ReadLine()
		rig.Must(t, err)
	}
	rig.Eventually(t, "100 deposits are made", func() bool { return readBalance() >= 100 })
	midway()
	for _, w := range workers {
		rig.Must(t, w.Stdin.Close())
	}
	for _, w := range workers {
		line, err := w.ReadLine()
		rig.Must(t, err)
		count, err := strconv.Atoi(line)
		rig.Must(t, err)
		rig.Must(t, w.Wait())
		deposits += count
	}
	return deposits, readBalance()
}

// The workers pass no option at all, so they first wait out the quarantine.
func TestProcessesLoseNoUpdateWhileTwoServersDie(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	deposits, balance := runDepositors(t, rig.Addrs(bed.servers), func() {
		bed.servers[0].Kill()
		bed.servers[3].Kill()
	})
	if balance != deposits {
		t.Fatalf("balance = %d after %d deposits", balance, deposits)
	}
}

// This is the control: the same work does go wrong when nothing protects it.
func TestProcessesLoseUpdatesWithoutTheLock(t *testing.T) {
	t.Parallel()
	if deposits, balance := runDepositors(t, nil, func() {}); balance >= deposits {
		t.Fatalf("balance = %d after %d unlocked deposits; the workload is too gentle to prove anything", balance, deposits)
	}
}
