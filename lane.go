package redlock

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redlock/redlock/internal/script"
)

const (
	// maxQueued is the backlog at which a node refuses requests. Releases are exempt: there is at
	// most one for each request that it took.
	maxQueued = 4 * maxInFlight
	// maxRetries is how many undelivered releases a lane keeps. The keys of the rest expire.
	maxRetries = 1 << 16
	// retryPause is the rest between tries of a node that fails.
	retryPause = 50 * time.Millisecond
	// jitterAllowance is how late a healthy node's reply may be on a busy machine.
	jitterAllowance = 50 * time.Millisecond
)

var (
	errBacklog  = errors.New("is too far behind to take more requests")
	errObsolete = errors.New("was too slow, so the request was not sent")
	errNoStake  = errors.New("never had this holder's key")
	errStopped  = errors.New("was not asked, because the client is closing")
)

// A lane is an ordered queue of requests to a node, and the goroutine that sends it in batches.
// Whatever arrives while one batch is under way makes up the next, so batching adds no delay.
type lane struct {
	node *node
	link link
	kick chan struct{}
	// roundTrip is how long the last batch took, in nanoseconds: 0 before any, and -1 if it failed.
	roundTrip atomic.Int64

	// Guarded by client.queues.
	queue    []*round
	renewals []*round // these and repairs go ahead of the queue, so that no backlog can cost a lease
	stopped  bool

	// Owned by the goroutine.
	retries []*round // releases to send again, oldest first
	retryAt time.Time
	spare   []*round
	batch   []*round
	ops     []*script.Op
	answers []answer
}

// patience is how long after a request the node is overdue.
func (l *lane) patience() time.Duration {
	switch roundTrip := time.Duration(l.roundTrip.Load()); {
	case roundTrip < 0:
		return 0
	case roundTrip == 0:
		return 5 * jitterAllowance // it is still connecting
	default:
		return 3*roundTrip + jitterAllowance
	}
}

// push queues a request. The caller holds client.queues.
func (l *lane) push(r *round) error {
	queue := &l.queue
	if r.op.Verb == script.Extend || r.op.Verb == script.Repair {
		queue = &l.renewals
	}
	switch {
	case l.stopped:
		return errStopped
	case r.op.Verb == script.Release:
		if !r.stake.mayBeOn(l.node.index) {
			return errNoStake
		}
	case len(*queue) >= maxQueued:
		return errBacklog
	case r.stake != nil:
		r.stake.plant(l.node.index, r.op.Verb)
	}
	if *queue = append(*queue, r); len(*queue) == 1 {
		signal(l.kick)
	}
	return nil
}

// run sends until stop is closed, and then once more, to flush releases.
func (l *lane) run(stop <-chan struct{}) {
	defer l.link.hangUp()
	pause := time.NewTimer(retryPause)
	defer pause.Stop()
	for kick, paused := l.kick, (<-chan time.Time)(nil); ; {
		select {
		case <-kick:
		case <-paused:
		case <-l.link.idle():
			l.link.hangUp()
			continue
		case <-stop:
			l.drain(true)
			return
		}
		kick, paused = l.kick, nil
		if !l.drain(false) {
			kick = nil // requests gather while the node rests
		}
		if kick == nil || len(l.retries) > 0 {
			pause.Reset(l.retryAt.Sub(l.node.client.now().mono))
			paused = pause.C
		}
	}
}

// drain sends all that is queued, and reports whether the node answered.
func (l *lane) drain(last bool) bool {
	c := l.node.client
	c.queues.Lock()
	queue := l.queue
	l.queue, l.stopped = l.spare, last
	c.queues.Unlock()

	// Retries go first, or an acquire would find its own client's last key in the way.
	work := queue
	if len(l.retries) > 0 && (last || !c.now().mono.Before(l.retryAt)) {
		work, l.retries = slices.Concat(l.retries, queue), nil
	}
	var err error
	for more := true; more; more = len(work) > 0 {
		n := min(len(work), script.MaxBatch)
		err = l.sendBatch(append(l.takeRenewals(), work[:n]...), err)
		work = work[n:]
	}

	clear(queue)
	l.spare = nil
	if cap(queue) <= maxQueued {
		l.spare = queue[:0]
	}
	if err != nil {
		l.retryAt = c.now().mono.Add(retryPause)
	}
	return err == nil
}

// takeRenewals starts a batch with the renewals that are waiting, up to a batch of their own.
func (l *lane) takeRenewals() []*round {
	l.node.client.queues.Lock()
	defer l.node.client.queues.Unlock()
	n := min(len(l.renewals), script.MaxBatch)
	l.batch = append(l.batch[:0], l.renewals[:n]...)
	if l.renewals = slices.Delete(l.renewals, 0, n); len(l.renewals) > 0 {
		signal(l.kick)
	}
	return l.batch
}

// sendBatch sends the requests that still matter, unless an earlier batch has failed.
func (l *lane) sendBatch(rounds []*round, earlier error) error {
	c := l.node.client
	start := c.now()
	batch, ops := rounds[:0], l.ops[:0]
	for _, r := range rounds {
		if err := l.obsolete(r, start.mono); err != nil {
			l.drop(r, err)
		} else {
			batch, ops = append(batch, r), append(ops, &r.op)
		}
	}
	answers := slices.Grow(l.answers[:0], len(batch))[:len(batch)]

	sent, err := false, earlier
	if err == nil && len(batch) > 0 {
		sent, err = l.link.exchange(ops, answers)
		l.observe(start, answers, err)
	}
	for i, r := range batch {
		switch {
		case err == nil:
			l.deliver(r, answers[i])
		case sent || r.op.Verb == script.Release:
			l.deliver(r, failed(err))
		default:
			l.drop(r, err)
		}
	}

	clear(rounds)
	clear(ops)
	clear(answers)
	l.batch, l.ops, l.answers = batch, ops, answers
	return err
}

// obsolete says why a request need not be sent after all.
func (l *lane) obsolete(r *round, now time.Time) error {
	if r.op.Verb != script.Release {
		if now.After(r.deadline) || r.stake != nil && r.stake.withdrawn.Load() {
			return errObsolete
		}
		return nil
	}
	if !r.stake.mayBeOn(l.node.index) {
		return errNoStake
	}
	if now.Sub(r.start.mono) > max(r.stake.ttl, r.deadline.Sub(r.start.mono)) {
		return errObsolete // the key has expired by itself
	}
	return nil
}

// drop fails a request that is known not to have reached the node.
func (l *lane) drop(r *round, err error) {
	if r.op.Verb == script.Acquire {
		r.stake.clear(l.node.index)
	}
	r.record(l.node.index, failed(err))
}

func (l *lane) deliver(r *round, a answer) {
	switch {
	case r.op.Verb == script.Acquire && a.Err == nil && a.Number == 0:
		r.stake.clear(l.node.index)
	case r.op.Verb == script.Release && a.Err != nil && !isSetupError(a.Err) && len(l.retries) < maxRetries:
		if len(l.retries) == 0 {
			l.retryAt = l.node.client.now().mono.Add(retryPause)
		}
		l.retries = append(l.retries, r)
	}
	r.record(l.node.index, a)
}

func (l *lane) observe(start instant, answers []answer, err error) {
	c := l.node.client
	took := c.now().mono.Sub(start.mono)
	if err == nil {
		l.roundTrip.Store(int64(max(took, 1)))
	} else {
		l.roundTrip.Store(-1)
		c.reporter.warn("redlock: node down", l.node.addr, err)
	}
	if c.observer != nil {
		for _, a := range answers {
			err = cmp.Or(err, a.Err, a.standing.err)
		}
		c.reporter.observe(context.Background(), Event{Kind: EventNode, Node: l.node.addr, Start: start.mono, Duration: took, Err: err})
	}
}
