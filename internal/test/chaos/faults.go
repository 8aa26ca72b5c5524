//go:build unix

package chaos

import (
	"testing"
	"time"

	"github.com/redlock/redlock/internal/test/rig"
	"github.com/redlock/redlock/internal/test/rig/bank"
	"github.com/redlock/redlock/internal/test/rig/fleet"
	"github.com/redlock/redlock/internal/test/rig/history"
)

// A Fault breaks something and returns the way to heal it. Faults of
// different lists may overlap; those of one list may not.
type Fault struct {
	Name   string
	inject func(*Run) (heal func())

	stopsLocking   bool // no majority is left until it is healed
	voidsExclusion bool // the guarantees do not cover it
}

// The faults, by what they strike.
var (
	NodeFaults = []Fault{
		{Name: "kill a minority", inject: (*Run).killMinority},
		{Name: "kill a majority", inject: (*Run).killMajority, stopsLocking: true},
		{Name: "restart empty", inject: (*Run).restartEmpty},
		{Name: "restart from a stale snapshot", inject: (*Run).restartStale},
		{Name: "rolling restart", inject: (*Run).rollingRestart},
		{Name: "pause nodes", inject: (*Run).pauseNodes},
		{Name: "failover to a lagging replica", inject: (*Run).failover},
		{Name: "lock keys deleted", inject: (*Run).deleteLockKeys}, // first, since a server that has evicted puts them back
		{Name: "a full cache", inject: (*Run).fillCaches},
		{Name: "flush", inject: (*Run).flush},
		{Name: "early expiry on one node", inject: (*Run).expireOnOneNode, voidsExclusion: true},
		{Name: "early expiry on all nodes", inject: (*Run).expireEverywhere, voidsExclusion: true},
	}
	NetworkFaults = []Fault{
		{Name: "partition", inject: (*Run).partition},
		{Name: "delayed replies", inject: (*Run).delayReplies},
		{Name: "dropped replies", inject: (*Run).dropReplies},
		{Name: "late requests", inject: (*Run).holdRequests},
	}
	ClientFaults = []Fault{
		{Name: "skewed clocks", inject: (*Run).skewClocks},
		{Name: "holder stopped past its TTL", inject: (*Run).stopHolder},
		{Name: "holder killed", inject: (*Run).killHolder},
	}
)

// Inject starts a fault, and returns the way to end it.
func (r *Run) Inject(fault Fault) (heal func()) {
	r.t.Logf("%v: %s", bank.Now().Round(time.Millisecond), fault.Name)
	r.fault = fault
	return fault.inject(r)
}

// catch holds a worker between its read and its write. Where earlier faults
// keep everyone from reading, it names any worker.
func (r *Run) catch() bank.Caught {
	limit, anyone := rig.Timeout, r.rand.IntN(len(r.workers))
	if r.mixed {
		limit = ttl / 2
	}
	caught, ok := r.bank.Catch(limit)
	if !ok {
		if !r.mixed {
			r.t.Fatalf("no progress: nobody read a balance for %v", limit)
		}
		return bank.Caught{Client: anyone, LetGo: func() {}}
	}
	r.t.Cleanup(caught.LetGo)
	return caught
}

// record runs harm and enters it in the history.
func (r *Run) record(harm func()) {
	fault := history.Fault{Kind: r.fault.Name, VoidsExclusion: r.fault.voidsExclusion}
	fault.From = bank.Now()
	harm()
	fault.To = bank.Now()
	r.bank.Record(func(h *history.History) { h.Faults = append(h.Faults, fault) })
}

// strike runs harm in the middle of someone's critical section.
func (r *Run) strike(harm func()) {
	defer r.catch().LetGo()
	r.record(harm)
}

// blackOut notes that from now until end is called, the workers reach no majority.
func (r *Run) blackOut(workers ...*worker) (end func()) {
	from := bank.Now()
	return func() {
		span := history.Span{From: from, To: bank.Now()}
		r.bank.Record(func(h *history.History) {
			for _, w := range workers {
				h.Blackouts = append(h.Blackouts, history.Blackout{Span: span, Client: w.config.ID})
			}
		})
	}
}

// RunUnderFaults lets the workload run under the current faults.
func (r *Run) RunUnderFaults() {
	if r.mixed || r.fault.stopsLocking {
		time.Sleep(ttl/4 + time.Duration(r.rand.Int64N(int64(ttl))))
		return
	}
	time.Sleep(ttl / 2) // past a renewal and a node timeout
	r.awaitProgress()
}

func (r *Run) someVoters(n int) (nodes []*fleet.Node) {
	for _, voter := range r.rand.Perm(voterCount)[:n] {
		nodes = append(nodes, r.voters[voter])
	}
	return nodes
}

// each returns a function that does one thing to all the nodes.
func (r *Run) each(nodes []*fleet.Node, do func(*fleet.Node, testing.TB)) func() {
	return func() {
		for _, node := range nodes {
			do(node, r.t)
		}
	}
}

func nothingToHeal() {}

func (r *Run) killMinority() func() {
	nodes := r.someVoters(2)
	r.strike(r.each(nodes, (*fleet.Node).Kill))
	return r.each(nodes, (*fleet.Node).StartEmpty)
}

func (r *Run) killMajority() func() {
	nodes := r.someVoters(3)
	r.strike(r.each(nodes, (*fleet.Node).Kill))
	endBlackout := r.blackOut(r.workers...)
	return func() {
		endBlackout()
		r.each(nodes, (*fleet.Node).StartEmpty)()
	}
}

// restartEmpty wipes a majority or more, so locks and fence counters are really lost.
func (r *Run) restartEmpty() func() {
	r.strike(r.each(r.someVoters(3+r.rand.IntN(3)), (*fleet.Node).StartEmpty))
	return nothingToHeal
}

// restartStale brings back released locks and lower counters.
func (r *Run) restartStale() func() {
	nodes := r.someVoters(3)
	caught := r.catch()
	for _, node := range nodes {
		rig.Must(r.t, node.Admin.Save(r.t.Context()).Err())
	}
	caught.LetGo()
	time.Sleep(ttl / 10) // the saved locks are released, but must not expire
	r.strike(func() {
		for _, node := range nodes {
			node.Kill(r.t)
			node.StartFromDisk(r.t)
		}
	})
	return nothingToHeal
}

// rollingRestart goes as fast as it can with a majority out of quarantine.
func (r *Run) rollingRestart() func() {
	nodes := r.someVoters(voterCount)
	for i, node := range nodes {
		if i >= 2 {
			nodes[i-2].AwaitUptime(r.t, ttl+time.Second)
		}
		r.strike(func() { node.StartEmpty(r.t) })
	}
	return nothingToHeal
}

func (r *Run) pauseNodes() func() {
	nodes := r.someVoters(1 + r.rand.IntN(2))
	r.strike(r.each(nodes, (*fleet.Node).Pause))
	return r.each(nodes, (*fleet.Node).Resume)
}

func (r *Run) failover() func() {
	voter := r.rand.IntN(voterCount)
	master, replica := r.voters[voter], r.spare
	replica.Follow(r.t, master)
	replica.AwaitUptime(r.t, ttl+time.Second) // so that its uptime does not give it away
	replica.FallBehind(r.t)
	r.strike(func() {
		master.Kill(r.t)
		replica.Promote(r.t)
		r.voters[voter], r.spare = replica, master
		for _, w := range r.workers {
			link := &w.links[voter]
			link.Cut() // or a worker that wakes with the old address would find a second master there
			link.Proxy = rig.StartProxy(r.t, replica.Addr)
			if link.impairment != nil {
				link.impairment(link.Proxy)
			}
			r.sendConfig(w)
		}
	})
	return func() { master.StartEmpty(r.t) }
}

// fillCaches has every node evict, locks first, until it is healed.
func (r *Run) fillCaches() func() {
	var stops []func()
	r.strike(func() {
		for _, node := range r.voters {
			stops = append(stops, rig.KeepEvicting(r.t, node.Admin))
		}
	})
	return func() {
		for _, stop := range stops {
			stop()
		}
	}
}

func (r *Run) flush() func() {
	r.strike(r.each(r.someVoters(3+r.rand.IntN(3)), func(node *fleet.Node, tb testing.TB) {
		rig.Must(tb, node.Admin.FlushAll(tb.Context()).Err())
	}))
	return nothingToHeal
}

const deleteVolatileKeys = `
	for _, key in ipairs(redis.call('KEYS', '*')) do
		if redis.call('PTTL', key) >= 0 then redis.call('DEL', key) end
	end`

func (r *Run) deleteLockKeys() func() {
	r.strike(r.each(r.voters, func(node *fleet.Node, tb testing.TB) {
		rig.Must(tb, node.Admin.Eval(tb.Context(), deleteVolatileKeys+" return 0", nil).Err())
	}))
	return nothingToHeal
}

// expireEarly ends a node's keys and their shadows, and leaves its marker. A forward step of its clock does that if
// its clients' clocks are wrong too. Only the fence is left then.
func expireEarly(node *fleet.Node, tb testing.TB) {
	const script = deleteVolatileKeys + `
		for _, hash in ipairs(redis.call('KEYS', '*}shadows')) do
			for _, field in ipairs(redis.call('HKEYS', hash)) do
				if field ~= '~redlock~' then redis.call('HDEL', hash, field) end
			end
		end
		return 0`
	rig.Must(tb, node.Admin.Eval(tb.Context(), script, nil).Err())
}

func (r *Run) expireOnOneNode() func() {
	r.strike(r.each(r.someVoters(1), expireEarly))
	return nothingToHeal
}

func (r *Run) expireEverywhere() func() {
	caught := r.catch()
	r.record(r.each(r.voters, expireEarly))
	return func() { r.expectStaleWrite(caught.LetGo) }
}

// expectStaleWrite wakes a holder that others have overtaken, and sees its write refused.
func (r *Run) expectStaleWrite(wake func()) {
	before := r.bank.Refused()
	wake()
	if !r.mixed {
		rig.Eventually(r.t, "the bank refuses a stale write", func() bool { return r.bank.Refused() > before })
	}
}

// impair sets a fault on some of a worker's links.
func (w *worker) impair(voters []int, impairment func(*rig.Proxy)) {
	for _, voter := range voters {
		w.links[voter].impairment = impairment
		impairment(w.links[voter].Proxy)
	}
}

func (r *Run) healNetwork() {
	for _, w := range r.workers {
		for voter := range w.links {
			link := &w.links[voter]
			link.impairment = nil
			rig.Must(r.t, link.Heal())
			link.DeliverHeld()
		}
	}
}

// partition gives two workers majorities that share one node, and two a minority each.
func (r *Run) partition() func() {
	voters, order := r.rand.Perm(voterCount), r.rand.Perm(len(r.workers))
	unreachable := [][]int{voters[:2], voters[3:], voters[:3], voters[2:]}
	ways := []func(*rig.Proxy){(*rig.Proxy).Cut, (*rig.Proxy).Hang}
	r.strike(func() {
		for i, voters := range unreachable {
			r.workers[order[i]].impair(voters, ways[r.rand.IntN(len(ways))])
		}
	})
	endBlackout := r.blackOut(r.workers[order[2]], r.workers[order[3]])
	return func() {
		endBlackout()
		r.healNetwork()
	}
}

// impairMinorities strikes two links of each worker hard, and the rest lightly.
func (r *Run) impairMinorities(hard, light func(*rig.Proxy)) func() {
	r.strike(func() {
		for _, w := range r.workers {
			voters := r.rand.Perm(voterCount)
			w.impair(voters[:2], hard)
			w.impair(voters[2:], light)
		}
	})
	return r.healNetwork
}

func (r *Run) delayReplies() func() {
	upTo := func(limit time.Duration) func(*rig.Proxy) {
		return func(p *rig.Proxy) { p.DelayReplies(time.Duration(r.rand.Int64N(int64(limit)))) }
	}
	return r.impairMinorities(upTo(2*nodeTimeout), upTo(20*time.Millisecond))
}

func (r *Run) dropReplies() func() {
	return r.impairMinorities((*rig.Proxy).DropReplies, (*rig.Proxy).BreakOnNextReply)
}

// holdRequests has old acquires, renewals and releases land among later ones.
func (r *Run) holdRequests() func() {
	return r.impairMinorities((*rig.Proxy).HoldRequests, func(*rig.Proxy) {})
}

func (r *Run) skewClocks() func() {
	// Where nodes also lose their counters, fences rise only if clocks differ
	// by less than the quarantine, and their rates add to that.
	spread := time.Hour
	if r.mixed {
		spread = ttl / 4
	}
	r.strike(func() {
		for _, w := range r.workers {
			w.config.WallOffset = time.Duration(r.rand.Int64N(int64(spread))) - spread/2
			r.sendConfig(w)
		}
	})
	return func() {
		for _, w := range r.workers {
			w.config.WallOffset = 0
			r.sendConfig(w)
		}
	}
}

func (r *Run) stopHolder() func() {
	caught := r.catch()
	process := r.workers[caught.Client].process
	r.record(func() { rig.Must(r.t, process.Pause()) })
	expired := time.Now().Add(ttl)
	return func() {
		time.Sleep(time.Until(expired))
		r.expectStaleWrite(func() {
			caught.LetGo()
			rig.Must(r.t, process.Resume())
		})
	}
}

func (r *Run) killHolder() func() {
	caught := r.catch()
	defer caught.LetGo()
	w := r.workers[caught.Client]
	r.record(w.process.Kill)
	w.process = nil
	return func() { r.startWorker(w) }
}
