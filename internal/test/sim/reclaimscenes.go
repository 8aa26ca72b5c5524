package sim

import (
	"slices"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/test/sim/simredis"
)

// A blackout is a lease whose nodes forget it, so many at once that no majority can vote.
type blackout struct {
	*client
	held *call
}

// blackouts checks that such a lease goes on if it can reclaim its keys on every node, and only then.
func (w *world) blackouts() {
	w.useShortTimes()
	for _, follow := range []func(*blackout){
		(*blackout).goOn, (*blackout).extendAtOnce, (*blackout).faceACrowd, (*blackout).missANode, (*blackout).findARival, (*blackout).beBarred,
		(*blackout).beRefused, (*blackout).extendAfterAFlush,
	} {
		w.freshServers()
		b := &blackout{client: w.openClient(w.maxTTL, 0)}
		r := b.freshRequest()
		r.ttl = pick(w.random, w.maxTTL, 3*w.maxTTL)
		b.held = b.acquire(b.ctx, r)
		if b.expectError(statedOutcome, "Acquire of a free key", b.held.err, nil) {
			b.sleep(b.between(8*b.latency, b.maxTTL))
			follow(b)
		}
		b.close()
	}
	w.blackoutWithTrust(longestRevocation, false)
	w.blackoutWithTrust(longestRevocation+time.Second, false)
	w.blackoutWithTrust(w.maxTTL, true)
	if w.nodeCount > 1 {
		w.holdInABlackout()
	}
	w.freshServers()
}

const longestRevocation = 10 * time.Second

// blackoutWithTrust checks that a key is not reclaimed if its lease could have outlasted a forced release, or if another master could give it away.
func (w *world) blackoutWithTrust(trust time.Duration, failsOver bool) {
	w.freshServers()
	c := w.openClient(trust, 0)
	defer c.close()
	r := c.freshRequest()
	r.ttl = trust
	if failsOver && w.chance(0.3) {
		r.ttl -= ms
	}
	held := c.acquire(c.ctx, r)
	if !c.expectError(statedOutcome, "Acquire of a free key", held.err, nil) {
		return
	}
	c.letLand()
	c.lookAround() // which starts the session that announces its MaxTTL
	isPromoted, isFlushed := w.chance(0.5), !failsOver && w.chance(0.5)
	for _, n := range w.nodes {
		if isFlushed {
			n.flush()
			continue
		}
		switch old := n.kill(); {
		case !failsOver:
			startEmpty(n, old)
		case isPromoted:
			n.promote(old, simredis.Data{}, 0)
		default: // the address moves to a server that was running
			n.bootWithLoss(simredis.Data{}, ancient)
		}
	}
	if !isFlushed { // which falls into the client's session
		c.lookAround()
	}
	var want error
	if trust > longestRevocation || failsOver && !isPromoted || r.ttl < trust {
		want = redlock.ErrNoQuorum
	}
	c.expectError(countedVotes, "Extend in a blackout", held.extend(), want)
	c.letLand()
	c.expectKey(r.keys[0], want == nil, "after an Extend in a blackout")
	c.expectError(statedOutcome, "Release in a blackout", held.release(), nil)
}

// holdInABlackout checks the same of a least hold that is still being spread.
func (w *world) holdInABlackout() {
	w.freshServers()
	trust := pick(w.random, longestRevocation, longestRevocation+time.Second)
	c := w.openClient(trust, 0)
	defer c.close()
	c.links[0].refused = true
	r := on(mutex, w.freshKey())
	r.ttl, r.minHold = trust, time.Minute
	held := c.acquire(c.ctx, r)
	if !c.expectError(statedOutcome, "Acquire with a least hold", held.err, nil) {
		return
	}
	c.expectError(statedOutcome, "Release in a least hold", held.release(), nil)
	c.letLand()
	w.forget(w.nodes[1:])
	c.sleep(trust / 2)
	isBack := w.nodesWith(r.keys[0]) > 0
	c.expect(keptOrFreed, isBack == (trust <= longestRevocation), "after a blackout, a least hold with a trust of %v is back: %t", trust, isBack)
}

// forget restarts nodes with no data.
func (w *world) forget(nodes []*node) {
	for _, n := range nodes {
		startEmpty(n, n.kill())
	}
}

func (b *blackout) forgetOnMost() { b.forget(pick(b.random, b.nodes, b.majority())) }

// expectOutcome waits until the quarantine is over, and releases.
func (b *blackout) expectOutcome(want error, after string) {
	b.held.hold(3 * b.maxTTL)
	for i := 0; i < len(b.held.keys) && want == nil; i++ {
		b.expectKey(b.held.keys[i], true, "after "+after)
	}
	b.expectError(keyRepaired, "Release after "+after, b.held.release(), want)
}

func (b *blackout) goOn() {
	b.forgetOnMost()
	b.expectOutcome(nil, "a blackout")
}

func (b *blackout) extendAtOnce() {
	b.forgetOnMost()
	b.lookAround()
	b.expectError(keyRepaired, "Extend in a blackout", b.held.extend(), nil)
	b.expectOutcome(nil, "an Extend in a blackout")
}

// extendAfterAFlush has the flush fall into the client's session.
func (b *blackout) extendAfterAFlush() {
	b.lookAround()
	for _, n := range pick(b.random, b.nodes, b.majority()) {
		n.flush()
	}
	b.expectError(keyRepaired, "Extend after a flush", b.held.extend(), nil)
	b.expectOutcome(nil, "an Extend after a flush")
}

// faceACrowd has rivals try without a pause. Between them, they nearly always have the key on a node that does not vote.
func (b *blackout) faceACrowd() {
	b.forget(b.nodes)
	end := b.now() + b.maxTTL*3/4
	for _, rival := range b.extras(4) {
		defer rival.close()
		r := on(mutex, b.held.keys[0])
		r.once = true
		for _, l := range rival.links {
			l.lag = b.between(10*ms, 20*ms)
		}
		b.spawn(nil, func() {
			for b.now() < end {
				b.expectError(noEarlyVote, "TryAcquire in a blackout", rival.acquire(rival.ctx, r).err, redlock.ErrNoQuorum)
				b.sleep(µs)
			}
		})
	}
	b.expectOutcome(nil, "rivals' tries in a blackout")
}

func (b *blackout) missANode() {
	b.links[b.IntN(b.nodeCount)].refused = true
	b.forget(b.nodes)
	b.lookAround()
	b.expectError(countedVotes, "Extend with a node out of reach", b.held.extend(), redlock.ErrNoQuorum)
	b.expectOutcome(redlock.ErrLost, "a blackout with a node out of reach")
}

// findARival leaves another value on one node, as a snapshot can. Nothing shows that it is no holder's.
func (b *blackout) findARival() {
	b.forget(b.nodes)
	pick(b.random, b.nodes...).plant(b.prefix+b.held.keys[0], valueTrustedFor(time.Minute), time.Minute)
	b.lookAround()
	b.expectError(countedVotes, "Extend beside another value", b.held.extend(), redlock.ErrNoQuorum)
	b.expectOutcome(redlock.ErrLost, "a blackout that brought back another value")
}

func (b *blackout) beBarred() {
	b.forget(b.nodes)
	for _, g := range b.held.grants {
		b.nodes[0].bar(g)
	}
	b.lookAround()
	b.expectError(forcedIsLost, "Extend of a value that a node in quarantine has barred", b.held.extend(), redlock.ErrLost)
	b.expectError(forcedIsLost, "Release after a bar in a blackout", b.held.release(), redlock.ErrLost)
}

// beRefused has the voters lose the key too. The lease is then over, and must not put it back on the rest.
func (b *blackout) beRefused() {
	restarted := b.minority()
	for _, key := range b.held.keys {
		b.wipe(key, b.nodes)
	}
	b.forget(restarted)
	for _, l := range b.links {
		if !slices.Contains(restarted, l.node) {
			l.lag = 60 * ms // so that the others have answered by the verdict
		}
	}
	b.expectError(statedOutcome, "Extend of a key that a majority lacks", b.held.extend(), redlock.ErrLost)
	b.sleep(b.timeout)
	b.expectKey(b.held.keys[0], false, "after a refusal beside a quarantine")
	b.expectError(statedOutcome, "Release of a key that a majority lacks", b.held.release(), redlock.ErrLost)
}
