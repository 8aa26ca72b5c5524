package main

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/redlock/redlock/integration/internal/sqlrig"
	"github.com/redlock/redlock/internal/test/rig"
)

const (
	transfersToApply = 5000
	customerCount    = 16
	accountCount     = 32
	openingBalance   = 200 // low enough that some transfers are declined

	// customerTimeout is longer than lockTTL, so a customer gives up on a stopped
	// instance only after that instance's leases have run out.
	customerTimeout = lockTTL + time.Second
)

// startShopping opens the accounts, and sets the customers to work until finishAndAudit is called.
func startShopping(t *testing.T, nodes []*rig.Server) (w *workload, finishAndAudit func()) {
	db := sqlrig.StartPostgreSQL(t).NewDatabase(t)
	w = &workload{instances: startInstances(t, 2, db.DSN, rig.Addrs(nodes)), answers: map[string]decision{}}
	opening := balances{}
	for i := range accountCount {
		opening[nameOf(i)] = openingBalance
	}
	w.instances[0].open(t, opening)

	ctx, finish := context.WithCancel(t.Context())
	var customers sync.WaitGroup
	t.Cleanup(customers.Wait) // which follows the end of ctx
	for i := range customerCount {
		customers.Go(func() { w.shop(ctx, t, i) })
	}
	return w, func() {
		finish()
		customers.Wait()
		w.audit(t, db, opening)
	}
}

func TestBooksBalanceBesideACacheThatKeepsEvicting(t *testing.T) {
	node := rig.StartServer(t, rig.Config{})
	w, finishAndAudit := startShopping(t, []*rig.Server{node})
	w.awaitMore(t, 1)
	retriedBefore := w.retried.Load() // in the quarantine
	evictedLocks := countEvictedLocks(t, node)
	stop := rig.KeepEvicting(t, node.Admin)
	w.awaitMore(t, transfersToApply/2)
	finishAndAudit()

	stop()

	evicted := evictedLocks.Load()
	if evicted < 100 {
		t.Errorf("only %d lock keys were evicted", evicted)
	}
	t.Logf("%d lock keys evicted, %d requests sent again meanwhile", evicted, w.retried.Load()-retriedBefore)
}

func TestBooksBalanceThroughFaults(t *testing.T) {
	nodes := rig.StartServers(t, 5, rig.Config{})
	w, finishAndAudit := startShopping(t, nodes)

	w.awaitMore(t, transfersToApply/5)
	nodes[0].Kill()
	nodes[1].Kill()
	w.awaitMore(t, transfersToApply/5)
	rig.Must(t, nodes[0].Start())
	rig.Must(t, nodes[1].Start())

	w.freezeAnInstance(t, nodes[2:])
	w.awaitMore(t, transfersToApply/5)

	// The nodes that came back empty now have to vote.
	rig.Must(t, nodes[1].WaitUptime(lockTTL+time.Second))
	nodes[2].Kill()
	nodes[3].Kill()
	w.awaitMore(t, max(transfersToApply/5, transfersToApply-w.applied.Load()))

	finishAndAudit()

	// The race detector reports on the instances through their exit status.
	for _, service := range w.instances {
		service.client.CloseIdleConnections()
		rig.Must(t, service.Signal(syscall.SIGTERM))
		rig.Must(t, service.Wait())
	}
}

func countEvictedLocks(t *testing.T, node *rig.Server) *atomic.Int64 {
	rig.Must(t, node.Admin.ConfigSet(t.Context(), "notify-keyspace-events", "Ke").Err())
	events, count := node.Admin.PSubscribe(t.Context(), "__keyspace@0__:ledger:account-*"), new(atomic.Int64)
	var counter sync.WaitGroup
	counter.Go(func() {
		for range events.Channel() {
			count.Add(1)
		}
	})
	t.Cleanup(func() {
		_ = events.Close()
		counter.Wait()
	})
	return count
}

func nameOf(account int) string { return fmt.Sprint("account-", account) }

// A decision is what a customer was told, or what the journal says.
type decision struct {
	transfer
	applied bool
}

type workload struct {
	instances []instance
	frozen    atomic.Bool // instance 0 is stopped, and a load balancer would avoid it

	applied, retried atomic.Int64

	mu      sync.Mutex
	answers map[string]decision // by idempotency key; guarded by mu
}

// shop makes transfers until ctx ends, and sends every tenth to both instances.
func (w *workload) shop(ctx context.Context, t *testing.T, customer int) {
	for n := 0; ctx.Err() == nil && !t.Failed(); n++ {
		pick := rand.Perm(accountCount)
		id, order := fmt.Sprint(customer, "/", n), transfer{nameOf(pick[0]), nameOf(pick[1]), 1 + rand.Int64N(50)}
		var duplicate sync.WaitGroup
		if n%10 == 0 {
			duplicate.Go(func() { w.insist(t, customer+1, id, order) })
		}
		w.insist(t, customer, id, order)
		duplicate.Wait()
	}
}

// insist sends a transfer to each instance in turn until one gives a final answer.
func (w *workload) insist(t *testing.T, turn int, id string, order transfer) {
	for deadline := time.Now().Add(rig.Timeout); ; turn++ {
		target := w.instances[turn%2]
		if w.frozen.Load() {
			target = w.instances[1]
		}
		got := target.withTimeout(customerTimeout).transfer(id, order)
		switch {
		case got.status == http.StatusOK, got.status == http.StatusUnprocessableEntity:
			w.record(t, id, decision{order, got.status == http.StatusOK})
			return
		case got.status != 0 && got.status != http.StatusServiceUnavailable, time.Now().After(deadline):
			t.Errorf("transfer %s: %v", id, got)
			return
		}
		w.retried.Add(1)
	}
}

func (w *workload) record(t *testing.T, id string, d decision) {
	w.mu.Lock()
	defer w.mu.Unlock()
	earlier, repeated := w.answers[id]
	if repeated && earlier != d {
		t.Errorf("transfer %s was both applied and declined", id)
	}
	if !repeated && d.applied {
		w.applied.Add(1)
	}
	w.answers[id] = d
}

// awaitMore fails if the transfers stall, however slow the machine is.
func (w *workload) awaitMore(t *testing.T, n int64) {
	t.Helper()
	for goal, seen := w.applied.Load()+n, w.applied.Load(); seen < goal; seen = w.applied.Load() {
		rig.Eventually(t, "another transfer is applied", func() bool { return w.applied.Load() > seen })
	}
}

// freezeAnInstance stops instance 0 while it holds a lock. It resumes it once its
// customers have given up, and the other instance has used the locked account.
func (w *workload) freezeAnInstance(t *testing.T, voters []*rig.Server) {
	t.Helper()
	var held string
	rig.Eventually(t, "the instance is stopped with a lock in hand", func() bool {
		rig.Must(t, w.instances[0].Pause())
		time.Sleep(100 * time.Millisecond) // for what it has sent to arrive
		if held = heldBy(t, w.instances[0], voters); held == "" {
			rig.Must(t, w.instances[0].Resume())
		}
		return held != ""
	})
	w.frozen.Store(true)
	retriedBefore := w.retried.Load()
	rig.Eventually(t, "a customer gives up on the stopped instance", func() bool { return w.retried.Load() > retriedBefore })

	other := nameOf(0)
	if held == other {
		other = nameOf(1)
	}
	w.insist(t, 1, "overtaking", transfer{held, other, 1})
	w.awaitMore(t, 100)

	rig.Must(t, w.instances[0].Resume())
	w.frozen.Store(false)
}

// heldBy returns an account whose lock bears the instance's label on all voters.
func heldBy(t *testing.T, holder instance, voters []*rig.Server) string {
	label := "pid " + holder.pid + ","
	for i := range accountCount {
		if !slices.ContainsFunc(voters, func(node *rig.Server) bool {
			return !strings.Contains(node.Admin.Get(t.Context(), "ledger:"+nameOf(i)).Val(), label)
		}) {
			return nameOf(i)
		}
	}
	return ""
}

// audit checks the database against what the customers were told.
func (w *workload) audit(t *testing.T, db sqlrig.Database, opening balances) {
	t.Helper()
	want := maps.Clone(opening)
	for _, d := range w.answers {
		if d.applied {
			want[d.From] -= d.Amount
			want[d.To] += d.Amount
		}
	}
	for _, service := range w.instances {
		service.wantBalances(t, want)
	}

	var total, lowest int64
	rig.Must(t, db.QueryRow("SELECT sum(balance), min(balance) FROM accounts").Scan(&total, &lowest))
	if total != accountCount*openingBalance || lowest < 0 {
		t.Errorf("the total is %d and the lowest balance %d, want %d and at least 0", total, lowest, accountCount*openingBalance)
	}

	journal := map[string]decision{}
	rows, err := db.Query("SELECT id, payer, payee, amount, declined = '' FROM transfers")
	rig.Must(t, err)
	for rows.Next() {
		var id string
		var d decision
		rig.Must(t, rows.Scan(&id, &d.From, &d.To, &d.Amount, &d.applied))
		journal[id] = d
	}
	rig.Must(t, rows.Err())
	if !maps.Equal(journal, w.answers) {
		t.Errorf("the journal's %d entries differ from the %d answers given", len(journal), len(w.answers))
	}

	declined := int64(len(w.answers)) - w.applied.Load()
	if declined == 0 {
		t.Error("no transfer was declined, so no balance was ever at risk of going negative")
	}
	t.Logf("%d transfers applied, %d declined, %d requests sent again", w.applied.Load(), declined, w.retried.Load())
}
