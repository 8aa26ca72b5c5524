package sim

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/test/sim/check"
)

var leaseScenes = []scene{
	{"nests", []int{1, 3}, (*world).nests},
	{"siblings", []int{1, 3}, (*world).siblings},
	{"lifetimes", []int{1, 3, 5}, (*world).lifetimes},
	{"blackouts", []int{1, 1, 3, 5}, (*world).blackouts},
	{"interruptions", []int{1, 3}, (*world).interruptions},
	{"no-room", []int{1}, (*world).noRoom},
	{"hand-overs", []int{1, 3, 5}, (*world).handOvers},
	{"misuse", []int{1}, (*world).misuse},
	{"forced-releases", []int{1, 3}, (*world).forcedReleases},
	{"deaf-holder", []int{1}, (*world).deafHolder},
	{"least-holds", []int{3, 5}, (*world).leastHolds},
	{"many-holds", []int{3}, (*world).manyHolds},
	{"shutdowns", []int{1, 3}, (*world).shutdowns},
	{"traffic", []int{3}, (*world).traffic},
	{"connections", []int{1, 3}, (*world).connections},
}

// The rules of those scenes.
const (
	reentryRules  check.Rule = "rules of re-entry"
	endsOnTime    check.Rule = "a lease ends on time"
	statedOutcome check.Rule = "the documented outcome"
	keptOrFreed   check.Rule = "a key is kept or freed as documented"
)

// expectError applies a rule to an outcome, which must match one of those wanted. A nil among them is success.
func (w *world) expectError(rule check.Rule, what string, got error, want ...error) bool {
	matches := slices.ContainsFunc(want, func(err error) bool { return errors.Is(got, err) })
	w.tracef("%s: %v", what, got)
	w.expect(rule, matches, "%s: got %v, want %v", what, got, want)
	return matches
}

// expectMention checks whether an error's text has some words.
func (w *world) expectMention(err error, words string, want bool) {
	w.expect(causesNamed, err != nil && strings.Contains(err.Error(), words) == want, "%q should be in the error: %t; it is %v", words, want, err)
}

// expectKey checks that all the nodes have a key, or that none has.
func (w *world) expectKey(key string, isKept bool, when string) {
	got, want := w.nodesWith(key), 0
	if isKept {
		want = w.nodeCount
	}
	w.expect(keptOrFreed, got == want, "%s, %d nodes have %.20q, and not %d", when, got, key, want)
}

func (w *world) nodesWith(key string) (count int) {
	for _, n := range w.nodes {
		if n.hasLock(key) {
			count++
		}
	}
	return count
}

// timeLeft is that of a lock key, or 0 if the node lacks it.
func (n *node) timeLeft(key string) time.Duration {
	if !n.hasLock(key) {
		return 0
	}
	return time.Duration(n.process.Data[n.prefix+key].Expiry-n.wall()/1000) * ms
}

func (n *node) hasLock(key string) bool {
	e := n.process.Data[n.prefix+key]
	return e != nil && (e.Expiry == 0 || e.Expiry >= n.wall()/1000)
}

// wipe takes a key from nodes behind its holders' backs, as an eviction would.
func (w *world) wipe(key string, nodes []*node) {
	w.tracef("%q is wiped from %v", key, nodes)
	for _, n := range nodes {
		for name := range n.process.Data {
			if name == w.prefix+key || strings.HasSuffix(name, "}holders:"+key) {
				delete(n.process.Data, name)
			}
		}
		delete(n.shadows(), w.prefix+key)
	}
}

// letLand waits for the requests that a call has left under way on sound links.
func (w *world) letLand() { w.sleep(8 * w.latency) }

// onceSent does something with each link when so many more operations have left on it, and the last has yet to arrive.
func (c *client) onceSent(operations int, do func(*link)) {
	for _, l := range c.links {
		last := l.requests + operations
		c.spawn(nil, func() {
			for l.requests < last {
				if c.ctx.Err() != nil {
					return
				}
				c.sleep(c.latency / 8)
			}
			c.sleep(µs)
			do(l)
		})
	}
}

// cutOffAfter has each link refuse what follows so many more operations. Those are still answered.
func (c *client) cutOffAfter(operations int) {
	c.onceSent(operations, func(l *link) { l.refused = true })
}

// useShortTimes suits a scene that lets leases run out.
func (w *world) useShortTimes() { w.ttl, w.maxTTL, w.timeout = 2*time.Second, 2*time.Second, 200*ms }

// validityOf is the formula of docs/protocol.md.
func (w *world) validityOf(trust time.Duration) time.Duration {
	return trust - scale(trust, w.drift) - 2*ms
}

// enrol is register for the scenes that judge a call by themselves, because [client.acquire] knows neither of misuse
// nor of a lease with several lenders.
func (c *client) enrol(r request) (*call, []redlock.LockOption) {
	c.totals.add(kinds, string(r.kind), 1) // so that a run of such scenes alone comes to an end
	return c.register(r)
}

// lockFor returns the lock of a call that it has enrolled.
func (c *client) lockFor(r request, permits int) *redlock.Lock {
	_, options := c.enrol(r)
	return c.newLock(r, permits, options)
}

// errorOf runs something that blocks.
func (w *world) errorOf(block func() error) (err error) {
	w.outside(func() { err = block() })
	return err
}
