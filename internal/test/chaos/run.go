//go:build unix

// Package chaos runs a bank on Redis containers while nodes, links and clients fail, and judges the
// recorded history. TestChaos, in the top folder, chooses the faults. docs/testing.md has the method.
package chaos

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redlock/redlock/internal/test/rig"
	"github.com/redlock/redlock/internal/test/rig/bank"
	"github.com/redlock/redlock/internal/test/rig/fleet"
	"github.com/redlock/redlock/internal/test/rig/history"
)

const voterCount = 5

// One worker's clock runs slow and one's fast, within the default drift factor.
var clockRates = []float64{1, 1, 0.995, 1.005}

// Servers are the containers, which outlast the runs made on them.
type Servers struct {
	voters []*fleet.Node
	spare  *fleet.Node // the replica in a failover
}

// StartServers starts five voters and a spare for the length of a test.
func StartServers(t *testing.T) *Servers {
	t.Helper()
	f := fleet.Start(t)
	servers := &Servers{spare: f.Add(t)}
	for range voterCount {
		servers.voters = append(servers.voters, f.Add(t))
	}
	return servers
}

// awaitVotes waits out the quarantine that follows a restart.
func (s *Servers) awaitVotes(t *testing.T, maxTTL time.Duration) {
	t.Helper()
	for _, node := range s.voters {
		node.AwaitUptime(t, maxTTL+time.Second)
	}
}

// A Run is a bank, its workers, and a proxy on the way from
// each worker to each voter. It belongs to the test's goroutine.
type Run struct {
	*Servers
	t       *testing.T
	rand    *rand.Rand
	bank    *bank.Bank
	workers []*worker
	fault   Fault // the one being injected

	// mixed means that faults overlap, so there may be no progress while they last.
	mixed bool
}

// A worker is a client process and its links. After a kill, a new process takes its place.
type worker struct {
	config  workerConfig
	process *rig.WorkerProcess // nil while dead
	links   [voterCount]link
}

type link struct {
	*rig.Proxy
	impairment func(*rig.Proxy) // kept so that it outlasts a failover
}

// Play starts the workload, lets scenario break and heal things, and judges the result.
func Play(t *testing.T, servers *Servers, seed uint64, totals *Totals, scenario func(*Run)) {
	t.Helper()
	r := &Run{Servers: servers, t: t, rand: rand.New(rand.NewPCG(seed, 0)), bank: bank.Start(t, accounts...)}
	// Deferred, so that a run that gets stuck is judged too.
	defer func() {
		h := r.bank.History()
		violations := judge(t, h, minLeases)
		totals.add(h, r.bank.Refused(), violations)
		if t.Failed() {
			t.Logf("to repeat this schedule of faults, set REDLOCK_CHAOS_SEED=%d", seed)
		}
	}()

	prefix := fmt.Sprintf("run-%d:", bank.Now())
	for id, rate := range clockRates {
		w := &worker{config: workerConfig{ID: id, Seed: r.rand.Uint64(), Bank: r.bank.Addr, Prefix: prefix, ClockRate: rate}}
		for voter, node := range servers.voters {
			w.links[voter].Proxy = rig.StartProxy(t, node.Addr)
		}
		r.workers = append(r.workers, w)
	}
	servers.awaitVotes(t, ttl)
	for _, w := range r.workers {
		r.startWorker(w)
	}
	r.AwaitRecovery()
	rig.Eventually(t, "readers have shared a key, and both permits were in use", func() bool {
		h := r.bank.History()
		return h.Shared(history.ReadMutex) && h.Shared(history.Semaphore)
	})

	scenario(r)

	r.stopWork()
	r.checkNothingIsLeft(prefix)
	r.endWorkers()
}

func (r *Run) startWorker(w *worker) {
	w.process = workerProgram.Start(r.t)
	r.sendConfig(w)
}

// sendConfig sends a worker its current configuration.
func (r *Run) sendConfig(w *worker) {
	if w.process == nil {
		return
	}
	w.config.Nodes = nil
	for _, link := range w.links {
		w.config.Nodes = append(w.config.Nodes, link.Addr)
	}
	line, err := json.Marshal(w.config)
	rig.Must(r.t, err)
	rig.Must(r.t, w.process.Send(string(line)))
}

const (
	minProgress = 5   // acquisitions of each kind of lock that count as progress
	minLeases   = 100 // acquisitions without which a run shows too little
)

// awaitProgress returns once, from now on, every kind of lock has been taken,
// every account written, and each of the given workers has had a lease. It fails
// if none of what is missing happens for a long time: a slow machine is no stall.
func (r *Run) awaitProgress(workers ...*worker) {
	r.t.Helper()
	since := bank.Now()
	var before map[string]int
	var changed time.Time
	for {
		missing := r.missingProgress(since, workers)
		switch {
		case len(missing) == 0:
			return
		case !maps.Equal(missing, before):
			before, changed = missing, time.Now()
		case time.Since(changed) > rig.Timeout:
			r.t.Fatalf("no progress for %v; still missing: %v", rig.Timeout, missing)
		}
		time.Sleep(100 * time.Millisecond)
	}
}

// missingProgress counts, by name, what has yet to happen.
func (r *Run) missingProgress(since time.Duration, workers []*worker) map[string]int {
	h := r.bank.History()
	missing := map[string]int{"leases in all": minLeases - len(h.Leases)}
	for _, kind := range history.Kinds {
		missing[string(kind)] = minProgress
	}
	for _, account := range accounts {
		missing["write to "+account] = 1
	}
	for _, w := range workers {
		missing[fmt.Sprint("client ", w.config.ID)] = 1
	}
	for _, lease := range h.Leases {
		if lease.Asked > since {
			missing[string(lease.Kind)]--
			missing[fmt.Sprint("client ", lease.Client)]--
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

// AwaitRecovery returns once every worker locks again.
func (r *Run) AwaitRecovery() {
	r.t.Helper()
	r.awaitProgress(r.workers...)
	// A worker that used it would have a voter to itself, which no lock survives.
	keys, err := r.spare.Admin.Keys(r.t.Context(), "*").Result()
	rig.Must(r.t, err)
	if len(keys) > 0 {
		r.t.Fatalf("the rig let a worker reach the spare server, which has %q", keys)
	}
}

func (r *Run) stopWork() {
	for _, w := range r.workers {
		w.config.Stop = true
		r.sendConfig(w)
	}
	for _, w := range r.workers {
		_, err := w.process.ReadLine()
		rig.Must(r.t, err)
	}
}

// checkNothingIsLeft runs while the clients are still open, since closing them
// would also stop a renewal that had been forgotten.
func (r *Run) checkNothingIsLeft(prefix string) {
	const inFlight = time.Second // for requests that were on their way when the work stopped
	deadline := time.Now().Add(ttl + inFlight)
	for voter, node := range r.voters {
		for {
			overdue := time.Now().After(deadline)
			keys, err := node.Admin.Keys(r.t.Context(), prefix+"*").Result()
			rig.Must(r.t, err)
			keys = slices.DeleteFunc(keys, func(key string) bool {
				return strings.HasSuffix(key, "}fence") || strings.HasSuffix(key, "}promoted") || awaitsSweep(r.t, node, key)
			})
			if len(keys) == 0 {
				break
			}
			if overdue {
				r.t.Fatalf("a TTL after the work stopped, voter %d still has %q", voter, keys)
			}
			time.Sleep(50 * time.Millisecond)
		}
	}
}

// awaitsSweep reports whether a key has only holders that have expired. An idle client sweeps none.
func awaitsSweep(t *testing.T, node *fleet.Node, key string) bool {
	var expiries []int64
	switch {
	case strings.HasSuffix(key, "}shadows"):
		for _, shadow := range node.Admin.HGetAll(t.Context(), key).Val() {
			ends, _, _ := strings.Cut(shadow, " ")
			expiry, _ := strconv.ParseInt(ends, 10, 64) // the marker has none
			expiries = append(expiries, expiry)
		}
	case strings.Contains(key, "}holders:"):
		for _, holder := range node.Admin.ZRangeWithScores(t.Context(), key, 0, -1).Val() {
			expiries = append(expiries, int64(holder.Score))
		}
	default:
		return false
	}
	return !slices.ContainsFunc(expiries, func(expiry int64) bool { return expiry > time.Now().UnixMilli() })
}

// endWorkers fails if one of them met an unexpected error or a data race.
func (r *Run) endWorkers() {
	for _, w := range r.workers {
		rig.Must(r.t, w.process.Stdin.Close())
	}
	for _, w := range r.workers {
		rig.Must(r.t, w.process.Wait())
	}
}
