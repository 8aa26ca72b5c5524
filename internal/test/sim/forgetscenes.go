package sim

import (
	"fmt"
	"strings"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/script"
)

// lostMarker checks who waits for a server that has lost its marker, for how long, and what they are told.
func (w *world) lostMarker() {
	w.useShortTimes()
	n, veteran := w.nodes[0], w.extra()
	try := func(c *client) error {
		r := on(mutex, w.freshKey())
		r.once = true
		call := c.acquire(c.ctx, r)
		if call.err == nil {
			return call.release()
		}
		return call.err
	}
	isKnown := w.chance(0.7)
	if isKnown {
		w.expectError(noLateVote, "the first use of an old server", try(veteran), nil)
	}
	w.sleep(pick(w.random, 0, nextSession))

	cause := "a flush"
	switch p := n.process; w.IntN(3) {
	case 0:
		n.flush()
	case 1:
		p.Policy, p.Evicted, cause = "allkeys-lru", 1, "dedicated server"
		delete(p.Data, script.ShadowsKey(w.prefix, 0))
	default: // INFO shows nothing, and evictions that could not have taken the marker do not count
		p.Policy, p.Evicted = "volatile-lru", 1
		delete(p.Data, script.ShadowsKey(w.prefix, 0))
		if !isKnown || w.chance(0.5) {
			w.expectError(noLateVote, "the first use of a server that shows no loss", try(w.extra()), nil)
		}
		if !isKnown {
			return
		}
	}
	lostAt := w.now()
	for _, c := range []*client{veteran, w.extra()} {
		err := try(c)
		w.expectError(noEarlyVote, "TryAcquire after the loss of the marker", err, redlock.ErrQuarantined)
		w.expect(causesNamed, strings.Contains(fmt.Sprint(err), cause), "%v does not say %q", err, cause)
	}

	if w.chance(0.5) { // which shortens nobody's wait
		n.setClock(w.maxTTL*3/4, nil)
	}
	late := pick(w.random, veteran, w.extra())
	w.sleep(lostAt + scale(w.maxTTL, 0.95) - w.now())
	w.expectError(noEarlyVote, "TryAcquire near the end of the quarantine", try(late), redlock.ErrQuarantined)
	w.sleep(scale(w.maxTTL, 0.1) + nextSession)
	w.expectError(noLateVote, "TryAcquire after the quarantine", try(veteran), nil)
	w.expectError(noLateVote, "a newcomer's TryAcquire after the quarantine", try(w.extra()), nil)
}

// noMarker checks that a server which cannot store one does not vote.
func (w *world) noMarker() {
	w.nodes[0].process.Refuse = func(command string, _ []string) string {
		if command == "HSET" {
			return "NOPERM no permission"
		}
		return ""
	}
	c := w.extra()
	err := c.acquire(c.ctx, on(mutex, w.freshKey())).err
	w.expectError(noEarlyVote, "Acquire on a server without a marker", err, redlock.ErrNoQuorum)
	w.expect(causesNamed, strings.Contains(fmt.Sprint(err), "(HSET); allow it"), "%v does not name the command", err)
}

// heapOfShadows checks that a client sweeps all that crashed holders have left, whether it is busy or idle, and then stops.
func (w *world) heapOfShadows() {
	w.latency = ms
	n, c := w.nodes[0], w.extra()
	c.lookAround()
	for i := range script.FullSweep * (2 + w.IntN(3)) {
		n.shadows()[fmt.Sprint(w.prefix, "dead", i)] = "1 1  " + valueTrustedFor(w.maxTTL)
	}
	w.sleep(1100 * ms)
	isClosing := w.chance(0.3)
	for range pick(w.random, 1, 3) {
		c.spawn(nil, c.lookAround)
		w.sleep(w.between(0, w.latency))
	}
	if isClosing {
		c.close()
		clear(n.shadows())
		return
	}
	w.sleep(30 * w.latency)
	w.expect(noLeftovers, len(n.shadows()) == 1, "%d shadows are left of a heap", len(n.shadows())-1)
	commands := n.process.Commands
	w.sleep(2000 * ms)
	w.expect(justEnough, n.process.Commands == commands, "an idle client goes on sweeping")
}
