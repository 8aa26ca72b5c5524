//go:build unix

package redlock_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redlock/redlock/internal/rig"
	"github.com/redlock/redlock/internal/rig/bank"
	"github.com/redlock/redlock/internal/rig/fleet"
	"github.com/redlock/redlock/internal/rig/history"
)

const chaosVoters = 5

// One teller's clock runs slow and one's fast, within the default drift factor.
var chaosClockRates = []float64{1, 1, 0.995, 1.005}

// A chaosSite is the containers, which outlast the runs made on them.
type chaosSite struct {
	voters []*fleet.Node
	spare  *fleet.Node // the replica in a failover
}

func startChaosSite(t *testing.T) *chaosSite {
	t.Helper()
	f := fleet.Start(t)
	site := &chaosSite{spare: f.Add(t)}
	for range chaosVoters {
		site.voters = append(site.voters, f.Add(t))
	}
	return site
}

// awaitVotes waits out the quarantine that follows a restart.
func (s *chaosSite) awaitVotes(t *testing.T, maxTTL time.Duration) {
	t.Helper()
	for _, node := range s.voters {
		node.AwaitUptime(t, maxTTL+time.Second)
	}
}

// A chaosBench is one run: a bank, its tellers, and a proxy on the way from
// each teller to each voter. It belongs to the test's goroutine.
type chaosBench struct {
	*chaosSite
	t     *testing.T
	rand  *rand.Rand
	bank  *bank.Bank
	desks []*chaosDesk
	fault chaosFault // the one being injected

	// mixed means that faults overlap, so there may be no progress while they last.
	mixed bool
}

// A chaosDesk is a teller's place, which a new teller takes after a kill.
type chaosDesk struct {
	orders tellerOrders
	teller *rig.WorkerProcess // nil while dead
	links  [chaosVoters]chaosLink
}

type chaosLink struct {
	*rig.Proxy
	impairment func(*rig.Proxy) // kept so that it outlasts a failover
}

// runChaos starts the workload, lets scenario break and mend things, and judges the result.
func runChaos(t *testing.T, site *chaosSite, seed uint64, totals *chaosTotals, scenario func(*chaosBench)) {
	t.Helper()
	b := &chaosBench{chaosSite: site, t: t, rand: rand.New(rand.NewPCG(seed, 0)), bank: bank.Start(t, chaosAccounts...)}
	// Deferred, so that a run that gets stuck is judged too.
	defer func() {
		h := b.bank.History()
		violations := judgeChaos(t, h, chaosMinHolds)
		totals.add(h, b.bank.Refused(), violations)
		if t.Failed() {
			t.Logf("to repeat this schedule of faults, set REDLOCK_CHAOS_SEED=%d", seed)
		}
	}()

	prefix := fmt.Sprintf("run-%d:", bank.Now())
	for id, rate := range chaosClockRates {
		desk := &chaosDesk{orders: tellerOrders{ID: id, Seed: b.rand.Uint64(), Bank: b.bank.Addr, Prefix: prefix, ClockRate: rate}}
		for voter, node := range site.voters {
			desk.links[voter].Proxy = rig.StartProxy(t, node.Addr)
		}
		b.desks = append(b.desks, desk)
	}
	site.awaitVotes(t, chaosTTL)
	for _, desk := range b.desks {
		b.hire(desk)
	}
	b.awaitRecovery()
	rig.Eventually(t, "readers have shared a key, and both permits were in use", func() bool {
		h := b.bank.History()
		return h.Shared(history.ReadMutex) && h.Shared(history.Semaphore)
	})

	scenario(b)

	b.stopWork()
	b.checkNothingIsLeft(prefix)
	b.dismissTellers()
}

func (b *chaosBench) hire(desk *chaosDesk) {
	desk.teller = chaosTeller.Start(b.t)
	b.instruct(desk)
}

// instruct sends a teller its current orders.
func (b *chaosBench) instruct(desk *chaosDesk) {
	if desk.teller == nil {
		return
	}
	desk.orders.Nodes = nil
	for _, link := range desk.links {
		desk.orders.Nodes = append(desk.orders.Nodes, link.Addr)
	}
	line, err := json.Marshal(desk.orders)
	rig.Must(b.t, err)
	rig.Must(b.t, desk.teller.Send(string(line)))
}

const (
	chaosProgress = 5   // acquisitions of each kind of lock that count as progress
	chaosMinHolds = 100 // acquisitions without which a run shows too little
)

// awaitProgress returns once, from now on, every kind of lock has been taken,
// every account written, and each of the given tellers has had a lease. It fails
// if none of what is missing happens for a long time: a slow machine is no stall.
func (b *chaosBench) awaitProgress(tellers ...*chaosDesk) {
	b.t.Helper()
	since := bank.Now()
	var before map[string]int
	var changed time.Time
	for {
		missing := b.missingProgress(since, tellers)
		switch {
		case len(missing) == 0:
			return
		case !maps.Equal(missing, before):
			before, changed = missing, time.Now()
		case time.Since(changed) > rig.Timeout:
			b.t.Fatalf("no progress for %v; still missing: %v", rig.Timeout, missing)
		}
		time.Sleep(100 * time.Millisecond)
	}
}

// missingProgress counts, by name, what has yet to happen.
func (b *chaosBench) missingProgress(since time.Duration, tellers []*chaosDesk) map[string]int {
	h := b.bank.History()
	missing := map[string]int{"leases in all": chaosMinHolds - len(h.Holds)}
	for _, kind := range history.Kinds {
		missing[string(kind)] = chaosProgress
	}
	for _, account := range chaosAccounts {
		missing["write to "+account] = 1
	}
	for _, desk := range tellers {
		missing[fmt.Sprint("client ", desk.orders.ID)] = 1
	}
	for _, hold := range h.Holds {
		if hold.Asked > since {
			missing[string(hold.Kind)]--
			missing[fmt.Sprint("client ", hold.Client)]--
		}
	}
	for _, update := range h.Updates {
		if update.From > since {
			missing["write to "+update.Account]--
		}
	}
	maps.DeleteFunc(missing, func(_ string, count int) bool { return count <= 0 })
	return missing
}

func (b *chaosBench) awaitRecovery() {
	b.t.Helper()
	b.awaitProgress(b.desks...)
	// A teller that used it would have a voter to itself, which no lock survives.
	keys, err := b.spare.Admin.Keys(b.t.Context(), "*").Result()
	rig.Must(b.t, err)
	if len(keys) > 0 {
		b.t.Fatalf("the rig let a teller reach the spare server, which has %q", keys)
	}
}

func (b *chaosBench) stopWork() {
	for _, desk := range b.desks {
		desk.orders.Stop = true
		b.instruct(desk)
	}
	for _, desk := range b.desks {
		_, err := desk.teller.ReadLine()
		rig.Must(b.t, err)
	}
}

// checkNothingIsLeft runs while the clients are still open, since closing them
// would also stop a renewal that had been forgotten.
func (b *chaosBench) checkNothingIsLeft(prefix string) {
	const inFlight = time.Second // for requests that were on their way when the work stopped
	deadline := time.Now().Add(chaosTTL + inFlight)
	for voter, node := range b.voters {
		for {
			overdue := time.Now().After(deadline)
			keys, err := node.Admin.Keys(b.t.Context(), prefix+"*").Result()
			rig.Must(b.t, err)
			keys = slices.DeleteFunc(keys, func(key string) bool {
				return strings.HasSuffix(key, "}fence") || strings.HasSuffix(key, "}promoted")
			})
			if len(keys) == 0 {
				break
			}
			if overdue {
				b.t.Fatalf("a TTL after the work stopped, voter %d still has %q", voter, keys)
			}
			time.Sleep(50 * time.Millisecond)
		}
	}
}

// dismissTellers fails if one of them met an unexpected error or a data race.
func (b *chaosBench) dismissTellers() {
	for _, desk := range b.desks {
		rig.Must(b.t, desk.teller.Stdin.Close())
	}
	for _, desk := range b.desks {
		rig.Must(b.t, desk.teller.Wait())
	}
}
