package sim

import (
	"fmt"
	"slices"
	"time"
)

// A plan is what a seed draws before it starts.
type plan struct {
	nodeCount, clientCount, workerCount, accountCount, permits int

	prefix               string
	ttl, maxTTL, timeout time.Duration
	drift                float64
	durable              bool // the nodes lose no data, so the clients have no quarantine

	latency     time.Duration // the longest that a sound link takes, one way
	connLife    time.Duration // the clients' ConnMaxLifetime, or 0
	skew        time.Duration // of clients' wall clocks at the start, either way
	clocksAgree bool          // the clients' wall clocks are right, and stay so
	duration    time.Duration // in which faults begin
	think       time.Duration // a worker's mean rest between jobs
	bursty      bool          // a client's workers start their jobs together
	longHold    float64       // the chance that a lease is held for about a TTL
	deadline    float64       // the chance that a call's context has one
	crowded     bool          // many workers share one large semaphore, and keep it full
	jobs        []*job        // to draw from, with repeats
	faults      []*fault
}

// quota is about how many acquisitions a seed makes while its faults begin, if nothing is in their way.
const quota = 3000

func drawPlan(r random, only []string) plan {
	p := plan{
		nodeCount: pick(r, 1, 1, 2, 3, 3, 3, 3, 4, 5, 5), clientCount: 2 + r.IntN(3), workerCount: pick(r, 2, 4, 8, 12),
		accountCount: pick(r, 2, 6, 16, 40, 40), permits: pick(r, 1, 2, 3, 8),
		prefix: pick(r, "", "app:", "{app}"), maxTTL: pick(r, 500*ms, time.Second, time.Second, 2*time.Second, 2500*ms),
		drift: pick(r, 0.01, 0.01, 0.01, 0.002, 0.05), durable: r.chance(0.08),
		latency: pick(r, 200*µs, ms, ms, 4*ms), bursty: r.chance(0.6), longHold: pick(r, 0.001, 0.003, 0.01),
	}
	p.ttl = pick(r, p.maxTTL, p.maxTTL, p.maxTTL/2)
	p.timeout = min(pick(r, 50*ms, 100*ms, 250*ms, time.Second), p.maxTTL/2)
	nearTheMargin := scale(p.maxTTL-p.timeout, 0.4) // either way
	p.skew = pick(r, 0, ms, p.maxTTL/8, nearTheMargin, time.Hour)
	p.clocksAgree = p.skew == 0
	p.duration = r.between(3*time.Second, 8*time.Second)
	for i := range jobs {
		p.jobs = append(p.jobs, slices.Repeat([]*job{&jobs[i]}, jobs[i].weight*pick(r, 0, 1, 1, 3))...)
	}
	p.jobs = append(p.jobs, &jobs[0])

	density := pick(r, 0.15, 0.3, 0.6)
	for i := range faults {
		f := &faults[i]
		wanted := r.chance(density) && len(only) == 0 || slices.Contains(only, f.name)
		if wanted && p.nodeCount >= f.leastNodes && (!p.durable || !f.needsQuarantine) {
			p.faults = append(p.faults, f)
		}
	}

	p.deadline = 0.04
	if r.chance(0.15) {
		p.deadline = 0.8
	}
	if p.crowded = r.chance(0.1); p.crowded {
		p.workerCount = 24
		p.permits = p.clientCount * p.workerCount / pick(r, 3, 4, 6)
		p.jobs = append(p.jobs, slices.Repeat([]*job{&crowdJob}, len(p.jobs))...)
	}
	if r.chance(0.15) {
		p.connLife = r.between(100*ms, 2*time.Second)
	}
	p.think = p.duration * time.Duration(p.clientCount*p.workerCount) / quota
	return p
}

// drawSoundPlan is for a crowd. It has no workload, and its clocks agree, so that the order of arrival is plain.
// A crowd may change the plan until it opens a client.
func drawSoundPlan(r random) plan {
	return plan{
		nodeCount: pick(r, 1, 3, 3, 5), latency: pick(r, 400*µs, ms, 2*ms, 4*ms), prefix: pick(r, "", "app:"),
		ttl: 10 * time.Second, maxTTL: 10 * time.Second, timeout: time.Second, drift: 0.0001,
	}
}

// roundTrips is how long so many take on a sound link, on average.
func (p plan) roundTrips(n int) time.Duration { return time.Duration(n) * p.latency * 5 / 4 }

func (p plan) quorum() int { return p.nodeCount/2 + 1 }

func (p plan) String() string {
	var names []string
	for _, f := range p.faults {
		names = append(names, f.name)
	}
	return fmt.Sprintf("%d nodes, %d clients of %d workers, %d accounts, %d permits, TTL %v, MaxTTL %v, node timeout %v, "+
		"drift %v, quarantine %t, latency %v, ConnMaxLifetime %v, skew %v, deadlines on %v of calls, faults %v",
		p.nodeCount, p.clientCount, p.workerCount, p.accountCount,
		p.permits, p.ttl, p.maxTTL, p.timeout, p.drift, !p.durable, p.latency, p.connLife, p.skew, p.deadline, names)
}
