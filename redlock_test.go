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
	"github.com/redlock/redlock/internal/test/rig"
	"github.com/redlock/redlock/internal/test/rig/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

func TestMutexHasOneHolderAtATime(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	client, rival := bed.Client(), bed.Client()

	lease := testbed.Acquire(t, client.Mutex("k"))
	bed.WaitCopies("k", 5)
	for _, c := range []*redlock.Client{client, rival} {
		err := testbed.TryOnce(t.Context(), c.Mutex("k"))
		rig.WantError(t, err, redlock.ErrBusy)
		rig.WantNoMatch(t, err, redlock.ErrNoQuorum)
	}
	rig.Must(t, testbed.TryOnce(t.Context(), rival.Mutex("another key")))

	rig.Must(t, lease.Release())
	bed.WaitCopies("k", 0)
	rig.Must(t, testbed.TryOnce(t.Context(), rival.Mutex("k")))
}

func TestQuorumIsAMajorityOfTheConfiguredNodes(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	for _, c := range []struct{ nodes, quorum int }{{1, 1}, {2, 2}, {3, 2}, {4, 3}, {5, 3}} {
		t.Run(fmt.Sprintf("%d of %d", c.quorum, c.nodes), func(t *testing.T) {
			t.Parallel()
			tryWith := func(live int) error {
				urls := rig.Addrs(bed.Servers[:live])
				for len(urls) < c.nodes {
					urls = append(urls, rig.FreePort(t).Addr())
				}
				return testbed.TryOnce(t.Context(), testbed.Open(t, urls, testbed.Options()...).Mutex(fmt.Sprint(t.Name(), live)))
			}
			rig.Must(t, tryWith(c.quorum))
			err := tryWith(c.quorum - 1)
			rig.WantError(t, err, redlock.ErrNoQuorum)
			rig.WantNoMatch(t, err, redlock.ErrBusy)
		})
	}
}

func TestMinorityOfGrantsIsRolledBack(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	client, proxies := bed.ProxiedClient()
	rig.RunOn(t, bed.Servers[:3], "SET", "k", "someone else")
	proxies[:3].Each((*rig.Proxy).HoldReplies)

	result := rig.InBackground(func() error { return testbed.TryOnce(t.Context(), client.Mutex("k")) })
	bed.WaitCopies("k", 5)
	proxies.Heal(t)
	rig.WantError(t, rig.Receive(t, result), redlock.ErrBusy)
	bed.WaitCopies("k", 3)
	rig.WantValue(t, bed.Servers[:3], "k", "someone else")
}

func TestLabelsGrantNothing(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	for _, labels := range [][2]string{{"worker-1", "worker-10"}, {"worker-10", "worker-1"}, {"worker-1", "worker-1"}} {
		key := labels[0] + " against " + labels[1]
		first := testbed.Acquire(t, bed.Client().Mutex(key, redlock.WithLabel(labels[0])))
		bed.WaitCopies(key, 5)
		second := bed.Client().Mutex(key, redlock.WithLabel(labels[1]))
		rig.WantError(t, testbed.TryOnce(t.Context(), second), redlock.ErrBusy)

		// Nor does a like label let the first holder free the second's lock.
		rig.Forget(t, bed.Servers, key)
		lease := testbed.Acquire(t, second)
		rig.WantError(t, first.Release(), redlock.ErrLost)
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

	stopped := rig.InBackground(func() error {
		_, err := io.Copy(io.Discard, os.Stdin)
		return err
	})
	count := 0
	for left := depositsAfterStop; left > 0; {
		if err := deposit(context.Background()); err != nil {
			return err
		}
		count++
		if count == 1 {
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
	rig.Slow(t)
	t.Parallel()
	bed := testbed.New(t)
	deposits, balance := runDepositors(t, rig.Addrs(bed.Servers), func() {
		bed.Servers[0].Kill()
		bed.Servers[3].Kill()
	})
	if balance != deposits {
		t.Fatalf("balance = %d after %d deposits", balance, deposits)
	}
}

// This is the control: the same work does go wrong when nothing protects it.
func TestProcessesLoseUpdatesWithoutTheLock(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	if deposits, balance := runDepositors(t, nil, func() {}); balance >= deposits {
		t.Fatalf("balance = %d after %d unlocked deposits; the workload is too gentle to prove anything", balance, deposits)
	}
}
