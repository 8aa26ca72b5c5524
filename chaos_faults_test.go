//go:build unix

package redlock_test

import (
	"testing"
	"time"

	"github.com/redlock/redlock/internal/rig"
	"github.com/redlock/redlock/internal/rig/bank"
	"github.com/redlock/redlock/internal/rig/fleet"
	"github.com/redlock/redlock/internal/rig/history"
)

// A chaosFault breaks something and returns the way to mend it. Faults of
// different lists may overlap; those of one list may not.
type chaosFault struct {
	name   string
	inject func(*chaosBench) (mend func())

	stopsLocking   bool // no majority is left until it is mended
	voidsExclusion bool // the guarantees do not cover it
}

var (
	chaosNodeFaults = []chaosFault{
		{name: "kill a minority", inject: (*chaosBench).killMinority},
		{name: "kill a majority", inject: (*chaosBench).killMajority, stopsLocking: true},
		{name: "restart empty", inject: (*chaosBench).restartEmpty},
		{name: "restart from a stale snapshot", inject: (*chaosBench).restartStale},
		{name: "rolling restart", inject: (*chaosBench).rollingRestart},
		{name: "pause nodes", inject: (*chaosBench).pauseNodes},
		{name: "failover to a lagging replica", inject: (*chaosBench).failover},
		{name: "early expiry on one node", inject: (*chaosBench).expireOnOneNode, voidsExclusion: true},
		{name: "early expiry on all nodes", inject: (*chaosBench).expireEverywhere, voidsExclusion: true},
	}
	chaosNetworkFaults = []chaosFault{
		{name: "partition", inject: (*chaosBench).partition},
		{name: "delayed replies", inject: (*chaosBench).delayReplies},
		{name: "dropped replies", inject: (*chaosBench).dropReplies},
		{name: "late requests", inject: (*chaosBench).holdRequests},
	}
	chaosClientFaults = []chaosFault{
		{name: "skewed clocks", inject: (*chaosBench).skewClocks},
		{name: "holder stopped past its TTL", inject: (*chaosBench).stopHolder},
		{name: "holder killed", inject: (*chaosBench).killHolder},
	}
)

func (b *chaosBench) inject(fault chaosFault) (mend func()) {
	b.t.Logf("%v: %s", bank.Now().Round(time.Millisecond), fault.name)
	b.fault = fault
	return fault.inject(b)
}

// catch holds a teller between its read and its write. Where earlier faults
// keep everyone from reading, it names any teller.
func (b *chaosBench) catch() bank.Caught {
	limit, anyone := rig.Timeout, b.rand.IntN(len(b.desks))
	if b.mixed {
		limit = chaosTTL / 2
	}
	caught, ok := b.bank.Catch(limit)
	if !ok {
		if !b.mixed {
			b.t.Fatalf("no progress: nobody read a balance for %v", limit)
		}
		return bank.Caught{Client: anyone, LetGo: func() {}}
	}
	b.t.Cleanup(caught.LetGo)
	return caught
}

// record runs harm and enters it in the history.
func (b *chaosBench) record(harm func()) {
	fault := history.Fault{Kind: b.fault.name, VoidsExclusion: b.fault.voidsExclusion}
	fault.From = bank.Now()
	harm()
	fault.To = bank.Now()
	b.bank.Record(func(h *history.History) { h.Faults = append(h.Faults, fault) })
}

// strike runs harm in the middle of someone's critical section.
func (b *chaosBench) strike(harm func()) {
	defer b.catch().LetGo()
	b.record(harm)
}

// blackOut notes that from now until end is called, the desks reach no majority.
func (b *chaosBench) blackOut(desks ...*chaosDesk) (end func()) {
	from := bank.Now()
	return func() {
		span := history.Span{From: from, To: bank.Now()}
		b.bank.Record(func(h *history.History) {
			for _, desk := range desks {
				h.Blackouts = append(h.Blackouts, history.Blackout{Span: span, Client: desk.orders.ID})
			}
		})
	}
}

// dwell lets the workload run under the current faults.
func (b *chaosBench) dwell() {
	if b.mixed || b.fault.stopsLocking {
		time.Sleep(chaosTTL/4 + time.Duration(b.rand.Int64N(int64(chaosTTL))))
		return
	}
	time.Sleep(chaosTTL / 2) // past a renewal and a node timeout
	b.awaitProgress()
}

func (b *chaosBench) someVoters(n int) (nodes []*fleet.Node) {
	for _, voter := range b.rand.Perm(chaosVoters)[:n] {
		nodes = append(nodes, b.voters[voter])
	}
	return nodes
}

// each returns a function that does one thing to all the nodes.
func (b *chaosBench) each(nodes []*fleet.Node, do func(*fleet.Node, testing.TB)) func() {
	return func() {
		for _, node := range nodes {
			do(node, b.t)
		}
	}
}

func nothingToMend() {}

func (b *chaosBench) killMinority() func() {
	nodes := b.someVoters(2)
	b.strike(b.each(nodes, (*fleet.Node).Kill))
	return b.each(nodes, (*fleet.Node).StartEmpty)
}

func (b *chaosBench) killMajority() func() {
	nodes := b.someVoters(3)
	b.strike(b.each(nodes, (*fleet.Node).Kill))
	endBlackout := b.blackOut(b.desks...)
	return func() {
		endBlackout()
		b.each(nodes, (*fleet.Node).StartEmpty)()
	}
}

// restartEmpty wipes a majority or more, so locks and fence counters are really lost.
func (b *chaosBench) restartEmpty() func() {
	b.strike(b.each(b.someVoters(3+b.rand.IntN(3)), (*fleet.Node).StartEmpty))
	return nothingToMend
}

// restartStale brings back released locks and lower counters.
func (b *chaosBench) restartStale() func() {
	nodes := b.someVoters(3)
	caught := b.catch()
	for _, node := range nodes {
		rig.Must(b.t, node.Admin.Save(b.t.Context()).Err())
	}
	caught.LetGo()
	time.Sleep(chaosTTL / 10) // the saved locks are released, but must not expire
	b.strike(func() {
		for _, node := range nodes {
			node.Kill(b.t)
			node.StartFromDisk(b.t)
		}
	})
	return nothingToMend
}

// rollingRestart goes as fast as it can with a majority out of quarantine.
func (b *chaosBench) rollingRestart() func() {
	nodes := b.someVoters(chaosVoters)
	for i, node := range nodes {
		if i >= 2 {
			nodes[i-2].AwaitUptime(b.t, chaosTTL+time.Second)
		}
		b.strike(func() { node.StartEmpty(b.t) })
	}
	return nothingToMend
}

func (b *chaosBench) pauseNodes() func() {
	nodes := b.someVoters(1 + b.rand.IntN(2))
	b.strike(b.each(nodes, (*fleet.Node).Pause))
	return b.each(nodes, (*fleet.Node).Resume)
}

func (b *chaosBench) failover() func() {
	voter := b.rand.IntN(chaosVoters)
	master, replica := b.voters[voter], b.spare
	replica.Follow(b.t, master)
	replica.AwaitUptime(b.t, chaosTTL+time.Second) // so that its uptime does not give it away
	replica.FallBehind(b.t)
	b.strike(func() {
		master.Kill(b.t)
		replica.Promote(b.t)
		b.voters[voter], b.spare = replica, master
		for _, desk := range b.desks {
			link := &desk.links[voter]
			link.Cut() // or a teller that wakes with the old address would find a second master there
			link.Proxy = rig.StartProxy(b.t, replica.Addr)
			if link.impairment != nil {
				link.impairment(link.Proxy)
			}
			b.instruct(desk)
		}
	})
	return func() { master.StartEmpty(b.t) }
}

// expireEarly does to a node's keys what a forward step of its clock would.
func expireEarly(node *fleet.Node, tb testing.TB) {
	const script = `
		for _, key in ipairs(redis.call('KEYS', '*')) do
			if redis.call('PTTL', key) >= 0 then redis.call('DEL', key) end
		end
		return 0`
	rig.Must(tb, node.Admin.Eval(tb.Context(), script, nil).Err())
}

func (b *chaosBench) expireOnOneNode() func() {
	b.strike(b.each(b.someVoters(1), expireEarly))
	return nothingToMend
}

func (b *chaosBench) expireEverywhere() func() {
	caught := b.catch()
	b.record(b.each(b.voters, expireEarly))
	return func() { b.expectStaleWrite(caught.LetGo) }
}

// expectStaleWrite wakes a holder that others have overtaken, and sees its write refused.
func (b *chaosBench) expectStaleWrite(wake func()) {
	before := b.bank.Refused()
	wake()
	if !b.mixed {
		rig.Eventually(b.t, "the bank refuses a stale write", func() bool { return b.bank.Refused() > before })
	}
}

// impair sets a fault on some of a desk's links.
func (desk *chaosDesk) impair(voters []int, impairment func(*rig.Proxy)) {
	for _, voter := range voters {
		desk.links[voter].impairment = impairment
		impairment(desk.links[voter].Proxy)
	}
}

func (b *chaosBench) mendNetwork() {
	for _, desk := range b.desks {
		for voter := range desk.links {
			link := &desk.links[voter]
			link.impairment = nil
			rig.Must(b.t, link.Heal())
			link.DeliverHeld()
		}
	}
}

// partition gives two tellers majorities that share one node, and two a minority each.
func (b *chaosBench) partition() func() {
	voters, order := b.rand.Perm(chaosVoters), b.rand.Perm(len(b.desks))
	unreachable := [][]int{voters[:2], voters[3:], voters[:3], voters[2:]}
	ways := []func(*rig.Proxy){(*rig.Proxy).Cut, (*rig.Proxy).Hang}
	b.strike(func() {
		for i, voters := range unreachable {
			b.desks[order[i]].impair(voters, ways[b.rand.IntN(len(ways))])
		}
	})
	endBlackout := b.blackOut(b.desks[order[2]], b.desks[order[3]])
	return func() {
		endBlackout()
		b.mendNetwork()
	}
}

// impairMinorities strikes two links of each teller hard, and the rest lightly.
func (b *chaosBench) impairMinorities(hard, light func(*rig.Proxy)) func() {
	b.strike(func() {
		for _, desk := range b.desks {
			voters := b.rand.Perm(chaosVoters)
			desk.impair(voters[:2], hard)
			desk.impair(voters[2:], light)
		}
	})
	return b.mendNetwork
}

func (b *chaosBench) delayReplies() func() {
	upTo := func(limit time.Duration) func(*rig.Proxy) {
		return func(p *rig.Proxy) { p.DelayReplies(time.Duration(b.rand.Int64N(int64(limit)))) }
	}
	return b.impairMinorities(upTo(2*chaosNodeTimeout), upTo(20*time.Millisecond))
}

func (b *chaosBench) dropReplies() func() {
	return b.impairMinorities((*rig.Proxy).DropReplies, (*rig.Proxy).BreakOnNextReply)
}

// holdRequests has old acquires, renewals and releases land among later ones.
func (b *chaosBench) holdRequests() func() {
	return b.impairMinorities((*rig.Proxy).HoldRequests, func(*rig.Proxy) {})
}

func (b *chaosBench) skewClocks() func() {
	// Where nodes also lose their counters, fences rise only if clocks differ
	// by less than the quarantine, and their rates add to that.
	spread := time.Hour
	if b.mixed {
		spread = chaosTTL / 4
	}
	b.strike(func() {
		for _, desk := range b.desks {
			desk.orders.WallOffset = time.Duration(b.rand.Int64N(int64(spread))) - spread/2
			b.instruct(desk)
		}
	})
	return func() {
		for _, desk := range b.desks {
			desk.orders.WallOffset = 0
			b.instruct(desk)
		}
	}
}

func (b *chaosBench) stopHolder() func() {
	caught := b.catch()
	teller := b.desks[caught.Client].teller
	b.record(func() { rig.Must(b.t, teller.Pause()) })
	expired := time.Now().Add(chaosTTL)
	return func() {
		time.Sleep(time.Until(expired))
		b.expectStaleWrite(func() {
			caught.LetGo()
			rig.Must(b.t, teller.Resume())
		})
	}
}

func (b *chaosBench) killHolder() func() {
	caught := b.catch()
	defer caught.LetGo()
	desk := b.desks[caught.Client]
	b.record(desk.teller.Kill)
	desk.teller = nil
	return func() { b.hire(desk) }
}
