package redlock

import (
	"cmp"
	"container/heap"
	"context"
	"math/bits"
	"time"

	"github.com/redlock/redlock/internal/gate"
	"github.com/redlock/redlock/internal/script"
)

const (
	// maxRenewing bounds the scheduled renewals under way from one backlog, so that a burst cannot fill the queues.
	// A client with more grants than that is a crowded one.
	maxRenewing = 1024
	// renewalTick gathers a crowded client's renewals into batches.
	renewalTick = 1 << 24 * time.Nanosecond
)

// A renewal is one round that confirms a grant, and the repairs that follow from it.
type renewal struct {
	grant          *grant
	round          *round
	backlog        *backlog      // that it counts against, if it is a scheduled one
	life           time.Duration // that it gives the key, unless a least hold is longer
	followsReclaim bool

	// Guarded by keeper.mu.
	applied  bool
	repaired nodeSet
}

// A backlog has grants that are due for renewal, and wait until fewer are under way. Guarded by keeper.mu.
type backlog struct {
	due      byExpiry
	underWay int
}

// byExpiry is a heap, of which what expires first is first. A grant that is over stays in it until then.
type byExpiry []expiring

type expiring struct {
	at    time.Duration // by the steady clock
	grant *grant
}

func (h byExpiry) Len() int           { return len(h) }
func (h byExpiry) Less(i, j int) bool { return h[i].at < h[j].at }
func (h byExpiry) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *byExpiry) Push(x any)        { *h = append(*h, x.(expiring)) }

func (h *byExpiry) Pop() any {
	last := len(*h) - 1
	g := (*h)[last].grant
	(*h)[last], *h = expiring{}, (*h)[:last]
	return g
}

func (k *keeper) isCrowdedLocked() bool { return len(k.schedule) > maxRenewing }

// firstPeriodLocked is how long after its acquire a grant is renewed. A crowded client spreads that over the usual
// third of the trust. A burst of leases then brings its load at once, while newcomers can still be held back.
func (k *keeper) firstPeriodLocked(g *grant) time.Duration {
	if !k.isCrowdedLocked() {
		return g.trust / 3
	}
	k.adopted++
	evenly := float64(bits.Reverse32(k.adopted)) / (1 << 32) // 1/2, 1/4, 3/4, 1/8 and so on
	return time.Duration(float64(g.trust/3) * (1 - evenly*15/16))
}

// scheduleRenewalLocked makes a grant due so long after its last confirmed round began.
func (k *keeper) scheduleRenewalLocked(g *grant, began, period time.Duration) {
	due := began + period
	if k.isCrowdedLocked() && period > 4*renewalTick {
		due = due.Truncate(renewalTick)
	}
	k.scheduleLocked(g, due)
}

func (k *keeper) backlogOfLocked(g *grant) *backlog {
	return &k.backlogs[k.dispatcher.budgetOf(g.Key).index]
}

func (k *keeper) enqueueLocked(g *grant) {
	g.inBacklog = true
	heap.Push(&k.backlogOfLocked(g).due, expiring{g.until.steady, g})
}

// dueRenewalsLocked deals with the grants that are due, and returns the renewals to send.
func (k *keeper) dueRenewalsLocked(now instant) (rounds []*round) {
	for len(k.schedule) > 0 && k.schedule[0].due <= now.steady {
		g := k.schedule[0]
		if !k.checkGrantLocked(g, now) {
			continue
		}
		if undecided := g.renewal; undecided != nil {
			g.renewalErr = k.dispatcher.failure(undecided.round)
			k.forgetRenewalLocked(g)
		}
		if !g.inBacklog {
			k.enqueueLocked(g)
		}
		k.scheduleLocked(g, g.endsAt().steady)
	}
	for i := range k.backlogs {
		rounds = k.startRenewalsLocked(&k.backlogs[i], now, rounds)
		k.narrowGateLocked(k.dispatcher.budgets[i], now)
	}
	return rounds
}

func (b *backlog) isReady() bool { return len(b.due) > 0 && b.underWay < maxRenewing }

func (k *keeper) startRenewalsLocked(b *backlog, now instant, rounds []*round) []*round {
	for b.isReady() {
		g := heap.Pop(&b.due).(*grant)
		g.inBacklog = false
		if !k.checkGrantLocked(g, now) {
			continue
		}
		if k.backlogOfLocked(g) != b { // its slot has moved
			k.enqueueLocked(g)
			signal(k.kick)
			continue
		}
		g.renewal = k.newRenewalLocked(g, now, g.scheduledLife(now))
		g.renewal.backlog = b
		b.underWay++
		k.scheduleLocked(g, now.steady+g.renewal.round.deadline.Sub(now.mono))
		rounds = append(rounds, g.renewal.round)
	}
	return rounds
}

// noteTTLLocked follows the shortest TTL in use, if that is below the default.
func (k *keeper) noteTTLLocked(g *grant) {
	hasLapsed := k.shortestTTL == 0 || g.until.steady-g.trust > k.shortestUntil
	if g.trust >= defaultTTL || g.trust > k.shortestTTL && !hasLapsed {
		return
	}
	if hasLapsed || g.trust < k.shortestTTL {
		signal(k.kick)
	}
	k.shortestTTL, k.shortestUntil = g.trust, g.until.steady
}

// narrowGateLocked leaves new callers the less of a budget the more renewals are under way, and none while any wait. So the
// client takes on little more than it can renew in a third of their TTLs. Callers that hold keys go on until half
// of a lease's validity has gone, since they may have to before they can release any.
func (k *keeper) narrowGateLocked(of *budget, now instant) {
	b := &k.backlogs[of.index]
	continuing, starting := maxInFlight, maxInFlight
	// Admitted callers come before a renewal in Go's scheduler, so a short TTL can bear fewer of them.
	if now.steady < k.shortestUntil {
		starting = max(int(maxInFlight*k.shortestTTL/defaultTTL), leastInFlight)
	}
	starting = (starting*(maxRenewing-b.underWay) + maxRenewing - 1) / maxRenewing
	if len(b.due) > 0 && b.due[0].at-now.steady < validity(b.due[0].grant.trust, k.drift)/2 {
		continuing = 0
	}
	of.gate.Narrow(continuing, starting)
}

// scheduledLife is what a scheduled renewal gives the key. With a fixed expiry that is less than the key has left, so the
// renewal moves nothing, and only confirms that the key is there.
func (g *grant) scheduledLife(now instant) time.Duration {
	if expiry, ok := g.expiry(); ok {
		return expiry.left(now).Truncate(time.Millisecond)
	}
	return g.ttl
}

// newRenewalLocked prepares a renewal of a grant that is good. The caller sends the round once it has
// unlocked, because a node that refuses it may bring about the verdict at once.
func (k *keeper) newRenewalLocked(g *grant, now instant, life time.Duration) *renewal {
	r := &renewal{grant: g, life: life, followsReclaim: g.isReclaiming}
	op := g.opFor(script.Renew, 0, max(life, g.leastLeft(k.now)))
	r.round = k.dispatcher.newRound(op, renewRule, now, g.endsAt().left(now))
	r.round.token = &g.token
	r.round.onFinal = func() { _ = k.applyRenewal(r) } // the grant keeps the error for its leases
	return r
}

// lengthen gives grants their lock's whole TTL, and starts its least hold. Their next renewal takes those to the nodes.
func (k *keeper) lengthen(grants []*grant, lock *lockSpec) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, g := range grants {
		g.ttl = lock.config.ttl
		if least := lock.minHold(); least > 0 {
			g.bounds = &bounds{least: k.now().add(least)}
		}
	}
}

// forgetRenewalLocked lets the backlog start another scheduled renewal. The old one still counts if it is
// confirmed in time.
func (k *keeper) forgetRenewalLocked(g *grant) {
	if g.renewal == nil {
		return
	}
	b := g.renewal.backlog
	g.renewal = nil
	b.underWay--
	if len(b.due) > 0 || b.underWay%(maxRenewing/8) == 0 { // to start another, or widen the gate
		signal(k.kick)
	}
}

// applyRenewal acts on the verdict, once, and repairs the nodes that have so far answered without the
// token. It returns why the grant is over, if it is.
func (k *keeper) applyRenewal(r *renewal) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	// The clock is read under the mutex, so nobody can have seen the grant lost and then see it renewed.
	g, now := r.grant, k.nowLocked()
	if !k.checkGrantLocked(g, now) {
		return g.err
	}
	verdict, heard := r.round.state()
	if !r.applied {
		r.applied = true
		k.applyVerdictLocked(r, verdict, now)
	}
	if g.err != nil { // a lease that is lost never sets a key again
		return g.err
	}
	// A repair is a request of its own, because only a confirmed holder may take a free key on a node that votes.
	lacking := heard.negative &^ r.repaired
	if verdict != accepted {
		lacking &= heard.forgetful
		k.reclaimLocked(r, lacking)
	}
	if lacking != 0 { // queued under the mutex, it cannot follow the grant's release
		r.repaired |= lacking
		k.dispatcher.repair(lacking, &g.token, g.fence, max(r.life, g.leastLeft(k.now)))
		k.followRepairLocked(g, r.life, now)
	}
	return nil
}

// reclaimLocked goes with the repair of nodes in quarantine, for a grant that is valid but has not been confirmed. Rivals' tries take the key there
// too, each until its roll-back, and a crowd would never leave it free. So if one repair was not enough, the holder stands first in line.
func (k *keeper) reclaimLocked(r *renewal, on nodeSet) {
	if on == 0 {
		return
	}
	r.grant.isReclaiming = true
	if r.followsReclaim {
		k.dispatcher.notify(on, script.Op{Verb: script.Join, Args: k.lines.FirstPlace(r.grant.Key)}, nil)
	}
}

// followRepairLocked renews a grant soon if its key is to outlast what a repair gives it. The repair may also have
// found a rival's try in the way. Each time it waits twice as long, up to the usual period.
func (k *keeper) followRepairLocked(g *grant, life time.Duration, now instant) {
	soon := now.steady + retryPause<<g.repairs
	outlasts := life > g.trust || g.leastLeft(k.now) > 0
	if outlasts && g.renewal == nil && soon < g.due {
		g.repairs++
		k.scheduleLocked(g, soon)
	}
}

func (k *keeper) applyVerdictLocked(r *renewal, v verdict, now instant) {
	g := r.grant
	scheduled := g.renewal == r
	if scheduled {
		k.forgetRenewalLocked(g)
	}
	switch v {
	case accepted:
		k.ttls.holding(now.mono)
		start := r.round.start
		if until := start.add(validity(min(r.life, g.trust), k.drift)); until.steady > g.until.steady {
			g.until = until
			k.noteTTLLocked(g)
		}
		renewed := start.add(validity(g.ttl, k.drift))
		if expiry, ok := g.expiry(); ok && r.life == g.ttl && renewed.steady > expiry.steady {
			g.bounds.expiry = renewed
		}
		g.renewalErr, g.isReclaiming = nil, false
		if g.renewal == nil {
			k.scheduleRenewalLocked(g, start.steady, g.trust/3)
		}
	case refused:
		k.endGrantLocked(g, g.takenAway())
	default:
		g.renewalErr = k.dispatcher.failure(r.round)
		if scheduled {
			k.scheduleLocked(g, now.steady+min(retryPause, g.trust/10))
		}
	}
}

// admitGrants waits for a share of the budget, for one round for each of grants. The caller gives it back with dismiss.
func (d *dispatcher) admitGrants(ctx context.Context, grants []*grant) (admission, error) {
	entry := admission{class: gate.Keeping, closing: d.closing}
	for _, g := range grants {
		entry.keys = append(entry.keys, *g.Key)
	}
	err := d.admit(&entry, func(error) context.Context { return ctx })
	return entry, err
}

// renewNow renews grants outside the schedule, and returns the first failure. That takes one round each, or two if keys have to be reclaimed.
func (k *keeper) renewNow(ctx context.Context, grants []*grant) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	entry, err := k.dispatcher.admitGrants(ctx, grants)
	if err != nil {
		return cmp.Or(ctx.Err(), err)
	}
	defer entry.dismiss()

	reclaimed, err := k.renewOnce(ctx, grants)
	if reclaimed {
		_, err = k.renewOnce(ctx, grants)
	}
	return err
}

// renewOnce also reports whether it has failed only for want of keys that it has now reclaimed.
func (k *keeper) renewOnce(ctx context.Context, grants []*grant) (reclaimed bool, failure error) {
	d := k.dispatcher
	renewals, rounds := make([]*renewal, len(grants)), make([]*round, len(grants))
	k.mu.Lock()
	now := k.nowLocked()
	for i, g := range grants {
		if !k.checkGrantLocked(g, now) {
			k.mu.Unlock()
			return false, g.err
		}
		if _, ok := g.expiry(); ok {
			g.bounds.goneBy = now.mono.Add(longestLife(g.ttl, k.drift))
		}
		renewals[i] = k.newRenewalLocked(g, now, g.ttl)
		rounds[i] = renewals[i].round
	}
	k.mu.Unlock()
	d.carry(rounds...)

	for _, r := range renewals {
		verdict, err := d.await(ctx, r.round)
		if err == nil {
			err = k.applyRenewal(r)
		}
		if err != nil {
			return false, err
		}
		if verdict == accepted {
			continue
		}
		failure = d.failure(r.round)
		if _, heard := r.round.state(); heard.forgetful == 0 || heard.positive|heard.forgetful != d.everyNode() {
			return false, failure
		}
	}
	return failure != nil, failure
}
