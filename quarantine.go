package redlock

import (
	"fmt"
	"sync"
	"time"

	"github.com/redlock/redlock/internal/redisnode"
	"github.com/redlock/redlock/internal/script"
)

// A quarantine says whether one node's servers may vote. One that has started or been promoted lately
// may not, until every lock that it could have forgotten has run out.
type quarantine struct {
	*config
	node       int
	addr       string
	clusters   *redisnode.Clusters // shared by the client's nodes
	reporter   *reporter
	promotions promotions
}

// judge is the node's [redisnode.Judge].
func (q *quarantine) judge(id script.Identity, sent time.Time, promotionAge func() script.Reply) redisnode.Eligibility {
	e := redisnode.Eligibility{Source: redisnode.Source{Server: id.RunID}}
	if id.IsShard {
		e.Source.Cluster = q.clusters.Of(q.node, id.RunID)
	}
	if !q.quarantines {
		if e.Source.Server == "" {
			e.Source.Server = q.addr // the same address given twice still counts once
		}
		return e
	}
	if id.Err != nil {
		e.Err = redisnode.Permanent(fmt.Errorf("cannot vote, because INFO does not give its uptime: %w; "+
			"allow INFO, or accept the risk with WithoutQuarantine", id.Err))
		return e
	}

	why, left := "started", restartQuarantine(q.maxTTL)-id.Uptime
	if since, promoted := q.promotions.since(id, q.now, promotionAge); promoted {
		// Part of this time passes on the client's clock, which may run fast.
		length := q.maxTTL + time.Duration(float64(q.maxTTL)*q.drift)
		if rest := length - sent.Sub(since); rest > left {
			why, left = "was promoted", rest
		}
	}
	if left > 0 {
		e.Err = fmt.Errorf("%w: it %s lately and may have forgotten a lock that is still held; it votes in about %v",
			ErrQuarantined, why, roundUp(left, time.Second))
		q.reporter.warn("redlock: node quarantined", q.addr, e.Err)
	}
	return e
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
func (p *promotions) since(id script.Identity, now clock, promotionAge func() script.Reply) (time.Time, bool) {
	p.mu.Lock()
	known, found := p.byRunID[id.RunID]
	p.mu.Unlock()
	// A server that drops its replication backlog forgets its promotion, but this client does not.
	if id.PromotedAs == "" || id.PromotedAs == known.replicationID {
		return known.seen, found
	}

	reply := promotionAge()
	seen := now().mono
	if reply.Err == nil { // otherwise the time at which this client first saw it will do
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
