package sim

import (
	"strconv"
	"strings"
	"time"

	"github.com/redlock/redlock/internal/test/sim/simredis"
)

func (w *world) someNodes() []*node { return sample(w.random, w.nodes, 1+w.IntN(w.nodeCount)) }

func (w *world) minority() []*node { return sample(w.random, w.nodes, w.nodeCount-w.quorum()) }

func (w *world) majority() []*node { return sample(w.random, w.nodes, w.quorum()) }

// restart kills nodes, and after a while has each start again. Most stops are short: those are the dangerous ones.
func (w *world) restart(nodes []*node, start func(n *node, old *process)) {
	var old []*process
	for _, n := range nodes {
		old = append(old, n.kill())
	}
	w.sleep(w.between(0, pick(w.random, 5*ms, 50*ms, w.maxTTL)))
	for i, n := range nodes {
		start(n, old[i])
	}
}

func startEmpty(n *node, _ *process) { n.bootWithLoss(simredis.Data{}, 0) }

func (w *world) restartEmpty() { w.restart(w.someNodes(), startEmpty) }

func (w *world) restartWithAllData() {
	w.restart(w.someNodes(), func(n *node, old *process) { n.boot(old.Snapshot(), 0) })
}

// lagBehind returns the data that nodes had a while ago.
func (w *world) lagBehind(nodes []*node) map[*node]simredis.Data {
	data := make(map[*node]simredis.Data)
	for _, n := range nodes {
		data[n] = n.process.Snapshot()
	}
	w.sleep(w.between(0, pick(w.random, 10*ms, w.ttl)))
	return data
}

func (w *world) restartFromSnapshot() {
	nodes := w.someNodes()
	data := w.lagBehind(nodes)
	w.restart(nodes, func(n *node, _ *process) { n.bootWithLoss(data[n], 0) })
}

func (w *world) rollingRestart() {
	for _, n := range sample(w.random, w.nodes, w.quorum()+w.IntN(2)) {
		w.restart([]*node{n}, startEmpty)
		w.sleep(w.between(w.maxTTL/2, w.maxTTL+time.Second))
	}
}

// promote puts a replica, whose clock is off by so much from its master's, in that master's place.
func (n *node) promote(master *process, data simredis.Data, step time.Duration) {
	n.setClock(step, data)
	n.bootWithLoss(data, n.longUptime()).FormerReplID = master.ReplID
}

func (w *world) failOver() {
	nodes := w.someNodes()
	data := w.lagBehind(nodes)
	w.restart(nodes, func(n *node, old *process) { n.promote(old, data[n], w.between(-time.Second, time.Second)) })
}

func (w *world) freezeNodes() {
	d := w.between(0, 2*w.maxTTL)
	for _, n := range w.someNodes() {
		w.tracef("%v freezes for %v", n, d)
		n.frozenUntil, n.troubled = w.now()+d, w.now()+d+2*w.timeout
	}
	w.sleep(d + 2*w.latency)
}

// disguiseFrom notes that the process, which has just begun, seems old from a time on.
func (n *node) disguiseFrom(since time.Duration) {
	p := n.process
	p.disguise = &disguise{lost: p.forgot, since: since, until: p.forgot + n.quarantine()}
	p.forgot = longAgo
}

// replaceServers moves addresses to servers that have long been running.
func (w *world) replaceServers() {
	w.restart(w.someNodes(), func(n *node, _ *process) {
		n.bootWithLoss(simredis.Data{}, w.longUptime())
		n.disguiseFrom(w.now())
	})
}

// bootWithClockBehind restarts machines whose clocks are a minute behind until NTP corrects them.
func (w *world) bootWithClockBehind() {
	nodes := w.someNodes()
	w.restart(nodes, func(n *node, old *process) {
		n.setClock(-time.Minute, nil)
		startEmpty(n, old)
	})
	w.sleep(w.between(0, w.maxTTL*3/4))
	for _, n := range nodes {
		n.setClock(time.Minute, nil)
		n.disguiseFrom(w.now())
	}
}

func (w *world) setClocksBack() {
	for _, n := range w.someNodes() {
		n.setClock(-pick(w.random, time.Hour, time.Hour, w.between(0, 2*w.maxTTL)), n.process.Data)
	}
}

// setClocksForward has the keys that are there expire early. Their shadows make up for that only as far as the clients' clocks agree.
func (w *world) setClocksForward() {
	for _, n := range w.someNodes() {
		if !w.clocksAgree {
			n.voidHolders()
		}
		n.setClock(w.between(0, 2*w.maxTTL), nil)
		w.cutShort = w.now()
	}
	if w.clocksAgree { // a holder gets one reprieve
		w.sleep(2 * w.longestTTL)
	}
}

// moveSlots does to the keys what a move to a shard with another clock does.
func (w *world) moveSlots() {
	step := pick(w.random, 15*time.Second, -15*time.Second, w.between(-w.ttl, w.ttl).Truncate(ms))
	for _, n := range w.someNodes() {
		n.process.Rebase(step)
		n.setClock(step, nil)
	}
}

// corruptCounters puts a minority's fence counters near 2^53 for a while, until an operator sets them right.
func (w *world) corruptCounters() {
	absurd := strconv.FormatInt(1<<53-pick[int64](w.random, 3, 100, 1<<40), 10)
	nodes, highest := w.minority(), w.highestCounter(0)
	for _, n := range nodes {
		for key, e := range n.process.Data {
			if strings.HasSuffix(key, "}fence") {
				e.Text = absurd
			}
		}
		n.changed()
		n.troubled = -longAgo
	}
	w.sleep(w.between(0, 2*w.maxTTL))
	highest = w.highestCounter(highest)
	for _, n := range nodes {
		for key, e := range n.process.Data {
			if strings.HasSuffix(key, "}fence") {
				e.Text = strconv.FormatInt(highest, 10)
			}
		}
		n.troubled = w.now() + 2*w.timeout
	}
}

// highestCounter returns the highest that is not absurd, on any node, or else least.
func (w *world) highestCounter(least int64) int64 {
	for _, n := range w.nodes {
		for key, e := range n.process.Data {
			if counter, _ := strconv.ParseInt(e.Text, 10, 64); strings.HasSuffix(key, "}fence") && counter < 1<<52 {
				least = max(least, counter)
			}
		}
	}
	return least
}

func (w *world) narrowServers() {
	for _, n := range w.someNodes() {
		n.narrow, n.process.Narrow = true, true
	}
}

// flushScripts has servers lose the script a few times, with connections open and calls on their way.
func (w *world) flushScripts() {
	for range 1 + w.IntN(20) {
		for _, n := range w.someNodes() {
			w.tracef("%v loses the script", n)
			n.process.hasScript = false
		}
		w.sleep(w.between(0, pick(w.random, 4*w.latency, w.timeout)))
	}
}
