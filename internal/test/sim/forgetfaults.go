package sim

import (
	"slices"
	"strings"

	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/test/sim/check"
	"github.com/redlock/redlock/internal/test/sim/model"
	"github.com/redlock/redlock/internal/test/sim/simredis"
)

// These faults are what a server that is also a cache does. None of them exempts anybody from exclusion.

// shadows returns the fields of that hash, or nil.
func (n *node) shadows() map[string]string {
	if hash := n.process.Data[script.ShadowsKey(n.prefix, 0)]; hash != nil {
		return hash.Fields
	}
	return nil
}

// repeatedly strikes some nodes many times, over a TTL or so.
func (w *world) repeatedly(strike func(*node)) {
	nodes, pause := w.someNodes(), pick(w.random, w.latency, w.ttl/8)
	for range 1 + w.IntN(40) {
		for _, n := range nodes {
			strike(n)
		}
		w.sleep(w.between(0, 2*pause))
	}
}

// remove deletes a share of the keys that pass a test, and returns them.
func (n *node) remove(share float64, mayGo func(key string, e *simredis.Entry) bool) []string {
	gone := slices.DeleteFunc(n.process.Keys(), func(key string) bool { return !mayGo(key, n.process.Data[key]) || !n.chance(share) })
	for _, key := range gone {
		delete(n.process.Data, key)
	}
	if len(gone) > 0 {
		n.tracef("%v loses %q", n, gone)
	}
	return gone
}

// evictVolatileKeys counts as no trouble, so leases must go on, and least holds and handles must last.
func (w *world) evictVolatileKeys() {
	share := pick(w.random, 0.2, 1)
	w.repeatedly(func(n *node) {
		n.process.Policy = "volatile-lru"
		n.process.Evicted += len(n.remove(share, func(_ string, e *simredis.Entry) bool { return e.Expiry != 0 }))
	})
}

func (w *world) evictAnyKeys() {
	share := pick(w.random, 0.02, 0.3)
	w.repeatedly(func(n *node) {
		n.process.Policy, n.troubled = "allkeys-random", w.now()+2*w.longestTTL
		gone := n.remove(share, func(string, *simredis.Entry) bool { return true })
		n.process.Evicted += len(gone)
		switch {
		case slices.Contains(gone, script.ShadowsKey(w.prefix, 0)):
			n.loseData()
			// Its companions that have no expiry are left to be evicted too.
			for key := range n.process.Data {
				n.overlong[key] = n.overlong[key] || awaitsSweep(key)
			}
		case slices.ContainsFunc(gone, func(key string) bool { return strings.HasSuffix(key, "}fence") }):
			// No quarantine follows, so only the clients' clocks keep the fences rising.
			n.history.Losses = append(n.history.Losses, check.Loss{At: n.now(), Unguarded: true})
		}
	})
	// A client that has yet to see a marker must find the cause of its loss.
	w.settle()
}

// deleteLockKeys is a program that takes them for entries of its cache.
func (w *world) deleteLockKeys() {
	share := pick(w.random, 0.2, 1)
	w.repeatedly(func(n *node) {
		n.remove(share, func(key string, _ *simredis.Entry) bool { return !strings.Contains(key, script.Reserved) })
		n.troubled, w.cutShort = w.now()+2*w.longestTTL, w.now()
	})
}

// loseData notes that the running process has lost locks, and must not vote for a quarantine.
func (n *node) loseData() {
	n.process.forgot = n.now()
	n.history.Losses = append(n.history.Losses, check.Loss{At: n.now()})
	n.changed()
}

func (n *node) flush() {
	n.tracef("%v is flushed", n)
	n.process.Data = simredis.Data{}
	n.process.Flushes++
	n.loseData()
}

func (w *world) flushNodes() {
	nodes := w.someNodes()
	for range pick(w.random, 1, 1, 3) {
		for _, n := range nodes {
			n.flush()
		}
		w.sleep(w.between(0, pick(w.random, w.latency, 2*w.maxTTL)))
	}
}

// swapDatabases brings the first database back later, with its marker and without the locks that were taken meanwhile.
func (w *world) swapDatabases() {
	nodes, spare := w.someNodes(), make(map[*node]simredis.Data)
	for _, n := range nodes {
		spare[n] = simredis.Data{}
	}
	for range 2 {
		for _, n := range nodes {
			w.tracef("%v swaps its databases", n)
			n.process.Data, spare[n] = spare[n], n.process.Data
			n.process.Swaps++
			n.loseData()
		}
		w.sleep(w.between(w.timeout+2*script.SessionLength, 2*w.quarantine()))
	}
}

// restartBehindProxy keeps the clients' connections. An empty server may even have the script, from a client with another prefix.
func (w *world) restartBehindProxy() {
	nodes := w.someNodes()
	data := w.lagBehind(nodes)
	for _, n := range nodes {
		kept, isEmpty := n.conns, w.chance(0.5)
		if isEmpty {
			clear(data[n])
		}
		n.conns = nil
		n.kill()
		n.bootWithLoss(data[n], 0).hasScript = isEmpty
		n.conns = kept
		for _, c := range kept {
			c.process = n.process
		}
	}
}

// sweepAll sweeps as a client would long afterwards, so that only what no sweep removes is left.
func (w *world) sweepAll() {
	for _, n := range w.nodes {
		server, afterwards := n.process.Server, n.wall()+(200*365*day).Microseconds()
		server.Clock = func() int64 { return afterwards }
		sweep := encodeCall(model.Call{Prefix: w.prefix, Sweeps: true, Wall: afterwards})
		for swept := any(nil); swept != int64(0); {
			reply, _ := w.runScript(&server, sweep) // it records any error
			swept = reply.([]any)[0]
		}
	}
}
