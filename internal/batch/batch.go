// Package batch is an ordered, bounded queue of requests to one destination, and the loop that sends
// them in batches. Whatever arrives while one batch is under way makes up the next, so batching adds
// no delay. It knows nothing of what the requests mean.
package batch

import (
	"errors"
	"slices"
	"sync"
	"time"
)

// Why a queue refuses a request. The texts follow the name of the destination.
var (
	ErrFull    = errors.New("is too far behind to take more requests")
	ErrStopped = errors.New("was not asked, because the client is closing")
)

// A Class says how a request is queued.
type Class uint8

// The classes.
const (
	// Ordinary requests are sent in order, and refused when the queue is full.
	Ordinary Class = iota
	// Cleanup requests are sent in order with the ordinary ones, and never refused for want of room.
	// The handler bounds them, by accepting at most one for each request that it took before.
	Cleanup
	// Urgent requests go ahead of the others, and have a bound of their own.
	Urgent
)

// A Handler gives requests their meaning. Class and Accept run inside Push, with the queue's mutex
// held. The rest run on the goroutine of Run.
type Handler[T any] interface {
	Class(request T) Class
	// Accept has the last word on a request for which there is room.
	Accept(request T) error
	// Send delivers a batch, which it may reorder or overwrite but not keep, and returns an error if
	// the destination did not answer. If earlier is not nil, the batch before has just failed with it,
	// and Send should fail this one without waiting for the destination again.
	Send(batch []T, earlier error) error
	// Idle fires when the handler wants HangUp to be called. It may be nil.
	Idle() <-chan time.Time
	HangUp()
}

// Limits are the bounds of a queue.
type Limits struct {
	Queued  int           // requests that wait, and as many urgent ones
	Batch   int           // requests in a batch, and as many urgent ones
	Retries int           // requests kept by Retry
	Pause   time.Duration // the rest after a failure, and before a retry
}

// A Queue holds the requests for one destination.
type Queue[T any] struct {
	handler Handler[T]
	limits  Limits
	now     func() time.Time
	kick    chan struct{}

	mu      sync.Mutex
	waiting []T  // guarded by mu
	urgent  []T  // guarded by mu
	stopped bool // guarded by mu

	// Owned by the goroutine of Run.
	retries []T // oldest first
	retryAt time.Time
	spare   []T // an emptied slice, to become waiting
	batch   []T
}

// New returns an empty queue. Nothing is sent until Run is called.
func New[T any](handler Handler[T], limits Limits, now func() time.Time) *Queue[T] {
	return &Queue[T]{handler: handler, limits: limits, now: now, kick: make(chan struct{}, 1)}
}

// Push queues requests side by side, so that they leave in one batch if they fit. It never blocks
// on the destination. It calls refuse, with the queue's mutex held, for each that it does not take.
func (q *Queue[T]) Push(requests []T, refuse func(T, error)) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, request := range requests {
		if err := q.pushLocked(request); err != nil {
			refuse(request, err)
		}
	}
}

func (q *Queue[T]) pushLocked(request T) error {
	class, list := q.handler.Class(request), &q.waiting
	if class == Urgent {
		list = &q.urgent
	}
	switch {
	case q.stopped:
		return ErrStopped
	case class != Cleanup && len(*list) >= q.limits.Queued:
		return ErrFull
	}
	if err := q.handler.Accept(request); err != nil {
		return err
	}
	if *list = append(*list, request); len(*list) == 1 {
		q.wake()
	}
	return nil
}

func (q *Queue[T]) wake() {
	select {
	case q.kick <- struct{}{}:
	default:
	}
}

// Len returns how many requests wait, urgent ones and retries aside.
func (q *Queue[T]) Len() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.waiting)
}

// Retry has a request sent again after the pause, unless too many wait for that already. Only the
// handler's Send may call it.
func (q *Queue[T]) Retry(request T) {
	if len(q.retries) == 0 {
		q.retryAt = q.now().Add(q.limits.Pause)
	}
	if len(q.retries) < q.limits.Retries {
		q.retries = append(q.retries, request)
	}
}

// Run sends until stop is closed, and then once more, to flush what is left.
func (q *Queue[T]) Run(stop <-chan struct{}) {
	defer q.handler.HangUp()
	pause := time.NewTimer(q.limits.Pause)
	defer pause.Stop()
	for kick, paused := q.kick, (<-chan time.Time)(nil); ; {
		select {
		case <-kick:
		case <-paused:
		case <-q.handler.Idle():
			q.handler.HangUp()
			continue
		case <-stop:
			q.drain(true)
			return
		}
		kick, paused = q.kick, nil
		if !q.drain(false) {
			kick = nil // requests gather while the destination rests
		}
		if kick == nil || len(q.retries) > 0 {
			pause.Reset(q.retryAt.Sub(q.now()))
			paused = pause.C
		}
	}
}

// drain sends all that is queued, and reports whether the destination answered.
func (q *Queue[T]) drain(last bool) bool {
	q.mu.Lock()
	taken := q.waiting
	q.waiting, q.stopped = q.spare, last
	q.mu.Unlock()

	// Retries go first: they are older, and a later request may depend on them.
	work := taken
	if len(q.retries) > 0 && (last || !q.now().Before(q.retryAt)) {
		work, q.retries = slices.Concat(q.retries, taken), nil
	}
	var err error
	for more := true; more; more = len(work) > 0 {
		n := min(len(work), q.limits.Batch)
		q.takeUrgent()
		// Replies come when the whole batch has run, so urgent requests do not travel with a full one.
		if len(q.batch) > 0 && n == q.limits.Batch {
			err = q.sendBatch(err)
		}
		q.batch = append(q.batch, work[:n]...)
		err = q.sendBatch(err)
		work = work[n:]
	}

	clear(taken)
	q.spare = nil
	if cap(taken) <= q.limits.Queued {
		q.spare = taken[:0]
	}
	if err != nil {
		q.retryAt = q.now().Add(q.limits.Pause)
	}
	return err == nil
}

func (q *Queue[T]) sendBatch(earlier error) error {
	err := q.handler.Send(q.batch, earlier)
	clear(q.batch)
	q.batch = q.batch[:0]
	return err
}

// takeUrgent starts a batch with the urgent requests, up to a batch's worth.
func (q *Queue[T]) takeUrgent() {
	q.mu.Lock()
	defer q.mu.Unlock()
	n := min(len(q.urgent), q.limits.Batch)
	q.batch = append(q.batch, q.urgent[:n]...)
	if q.urgent = slices.Delete(q.urgent, 0, n); len(q.urgent) > 0 {
		q.wake()
	}
}
