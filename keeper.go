package redlock

import (
	"container/heap"
	"sync"
	"time"
)

const (
	// maxRenewing bounds the scheduled renewals under way, so that a burst cannot fill the queues.
	maxRenewing = maxKeys
	// longestNap is how soon the keeper notices a suspend, which timers do not.
	longestNap = 250 * time.Millisecond
	// leapTolerance tells a suspend or a clock step from the error of reading two clocks in turn.
	leapTolerance = 10 * time.Millisecond
)

// The keeper is the one scheduler that renews all of a client's holds and ends those that run out.
// Its mutex guards every hold, share and lease of the client, so that "valid" and "lost" are decided
// in one place. It may be held while taking client.queues or a round's mutex, and never the reverse.
type keeper struct {
	client *Client
	kick   chan struct{}

	mu       sync.Mutex
	agenda   agenda    // every hold that is not over
	backlog  []*hold   // due for renewal, and waiting for room
	renewing int       // holds with a scheduled renewal under way
	wakeAt   time.Time // when the goroutine looks next; zero if only a kick will wake it
	closed   bool
}

// adopt starts to look after holds that were just granted. The caller holds mu.
func (k *keeper) adopt(holds []*hold) {
	for _, h := range holds {
		if k.closed {
			h.err = ErrClosed
			continue
		}
		h.renews, h.due = true, h.until.mono
		heap.Push(&k.agenda, h)
		k.planRenewal(h)
	}
}

// planRenewal sets a hold's next look for a third of its TTL after its last confirmed round began.
func (k *keeper) planRenewal(h *hold) {
	due := h.until.mono
	if h.renews {
		due = due.Add(h.ttl/3 - validity(h.ttl, k.client.drift))
	}
	k.plan(h, due)
}

// plan sets a hold's next look, for its end at the latest.
func (k *keeper) plan(h *hold, due time.Time) {
	if end := h.end().mono; end.Before(due) {
		due = end
	}
	h.due = due
	heap.Fix(&k.agenda, h.rank)
	if k.wakeAt.IsZero() || due.Before(k.wakeAt) {
		k.wakeAt = due
		signal(k.kick)
	}
}

// retire ends a hold for good, and with it the leases that have a share in it.
func (k *keeper) retire(h *hold, why error) {
	if h.err != nil {
		return
	}
	h.err = why
	heap.Remove(&k.agenda, h.rank)
	k.forgetRenewal(h)
	for _, lease := range h.leases {
		lease.lose(why)
	}
}

// check retires a hold whose time is up, and reports whether it is still good.
func (k *keeper) check(h *hold, now instant) bool {
	if h.err == nil {
		if err := h.lapse(now); err != nil {
			k.retire(h, err)
		}
	}
	return h.err == nil
}

// close ends all holds, and leaves their keys to expire: the work may still be running.
func (k *keeper) close() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.closed, k.backlog = true, nil
	now := k.client.now()
	for len(k.agenda) > 0 {
		if h := k.agenda[0]; k.check(h, now) {
			k.retire(h, ErrClosed)
		}
	}
}

func (k *keeper) run() {
	c := k.client
	timer := time.NewTimer(longestNap)
	defer timer.Stop()
	for last, kicked := c.now(), false; ; {
		k.mu.Lock()
		now := c.now()
		if now.wallLeap(last) > leapTolerance {
			for _, h := range k.agenda {
				h.due = now.mono // all equal, so the heap is still in order
			}
		}
		last = now
		rounds := k.work(now)
		// After a kick, nap even with nothing to do, or every short lease would need one.
		nap := longestNap
		if len(k.agenda) > 0 {
			nap = min(nap, k.agenda[0].due.Sub(now.mono))
		}
		if len(k.agenda) > 0 || kicked {
			k.wakeAt = now.mono.Add(nap)
			timer.Reset(nap)
		} else {
			k.wakeAt = time.Time{}
		}
		k.mu.Unlock()
		c.send(c.everyNode(), rounds...)

		select {
		case <-timer.C:
			kicked = false
		case <-k.kick:
			kicked = true
		case <-c.closing:
			return
		}
	}
}

// work deals with the holds that are due, and returns the renewals to send.
func (k *keeper) work(now instant) (rounds []*round) {
	for len(k.agenda) > 0 && !k.agenda[0].due.After(now.mono) {
		h := k.agenda[0]
		if !k.check(h, now) {
			continue
		}
		if overdue := h.renewal; overdue != nil {
			h.trouble = overdue.round.failure()
			k.forgetRenewal(h)
		}
		if h.renews && !h.waiting {
			h.waiting = true
			k.backlog = append(k.backlog, h)
		}
		k.plan(h, now.mono.Add(h.end().left(now)))
	}
	for len(k.backlog) > 0 && k.renewing < maxRenewing {
		h := k.backlog[0]
		k.backlog[0], k.backlog = nil, k.backlog[1:]
		if h.waiting = false; h.renews && k.check(h, now) {
			h.renewal = k.newRenewal(h, now)
			k.renewing++
			k.plan(h, h.renewal.round.deadline)
			rounds = append(rounds, h.renewal.round)
		}
	}
	return rounds
}

// forgetRenewal makes room for another scheduled renewal. The old one still counts if it is
// confirmed in time.
func (k *keeper) forgetRenewal(h *hold) {
	if h.renewal == nil {
		return
	}
	h.renewal = nil
	k.renewing--
	if len(k.backlog) > 0 {
		signal(k.kick)
	}
}

// An agenda is a heap of holds, the soonest due first.
type agenda []*hold

func (a agenda) Len() int           { return len(a) }
func (a agenda) Less(i, j int) bool { return a[i].due.Before(a[j].due) }

func (a agenda) Swap(i, j int) {
	a[i], a[j] = a[j], a[i]
	a[i].rank, a[j].rank = i, j
}

func (a *agenda) Push(x any) {
	h := x.(*hold)
	h.rank, *a = len(*a), append(*a, h)
}

func (a *agenda) Pop() any {
	last := len(*a) - 1
	h := (*a)[last]
	(*a)[last], *a = nil, (*a)[:last]
	return h
}
