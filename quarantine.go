package redlock

import (
	"fmt"
	"sync"
	"time"

	"github.com/redlock/redlock/internal/script"
)

// A standing says which server answered, and whether it may vote.
type standing struct {
	source
	err error // why it may not vote
}

// judge gives the standing of a server that identified itself in a batch sent at the given time.
// If the server is newly seen to be a promoted replica, sight asks it since when.
func (n *node) judge(id script.Identity, sent time.Time, sight func() script.Reply) standing {
	c := n.client
	s := standing{source: source{server: id.RunID}}
	if id.IsShard {
		s.cluster = c.clusters.of(n.index, id.RunID)
	}
	if !c.quarantine {
		if s.server == "" {
			s.server = n.addr // the same address given twice still counts once
		}
		return s
	}
	if id.Err != nil {
		s.err = setupError{fmt.Errorf("cannot vote, because INFO does not give its uptime: %w; "+
			"allow INFO, or accept the risk with WithoutQuarantine", id.Err)}
		return s
	}

	why, left := "started", restartQuarantine(c.maxTTL)-id.Uptime
	if since, promoted := n.promotions.since(id, c.now, sight); promoted {
		// Part of this time passes on the client's clock, which may run fast.
		quarantine := c.maxTTL + time.Duration(float64(c.maxTTL)*c.drift)
		if rest := quarantine - sent.Sub(since); rest > left {
			why, left = "was promoted", rest
		}
	}
	if left > 0 {
		s.err = fmt.Errorf("%w: it %s lately and may have forgotten a lock that is still held; it votes in about %v",
			ErrQuarantined, why, roundUp(left, time.Second))
		c.reporter.warn("redlock: node quarantined", n.addr, s.err)
	}
	return s
}

// restartQuarantine is the uptime from which a server has outlived every lock that it could have
// forgotten. INFO subtracts whole seconds, so it can say 1 a moment after the start.
func restartQuarantine(maxTTL time.Duration) time.Duration {
	return roundUp(maxTTL, time.Second) + time.Second
}

func roundUp(d, unit time.Duration) time.Duration { return (d + unit - 1).Truncate(unit) }

// promotions remembers when a node's servers were first seen as promoted replicas. INFO does not
// say when a promotion happened, only that one has.
type promotions struct {
	mu      sync.Mutex
	byRunID map[string]promotion
}

type promotion struct {
	replicationID string
	seen          time.Time
}

// since returns a time no earlier than the server's last promotion, if it has had one.
func (p *promotions) since(id script.Identity, now clock, sight func() script.Reply) (time.Time, bool) {
	p.mu.Lock()
	known, found := p.byRunID[id.RunID]
	p.mu.Unlock()
	// A server that drops its replication backlog forgets its promotion, but this client does not.
	if id.PromotedAs == "" || id.PromotedAs == known.replicationID {
		return known.seen, found
	}

	reply := sight()
	seen := now().mono
	if reply.Err == nil { // otherwise this client's own sighting will do
		seen = seen.Add(-reply.Age())
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.byRunID == nil {
		p.byRunID = make(map[string]promotion)
	}
	p.byRunID[id.RunID] = promotion{id.PromotedAs, seen}
	return seen, true
}
