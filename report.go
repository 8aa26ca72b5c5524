package redlock

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// warningInterval is the least time between warnings of one kind about one node.
	warningInterval = 10 * time.Second
	maxWarnings     = 4 * maxNodes
	maxEvents       = 8192
)

// A reporter passes warnings to the logger and events to the observer. Both are users' code, so
// each runs on its own goroutine behind a bounded queue, where it cannot hold up a renewal.
type reporter struct {
	client   *Client
	warnings chan func()
	events   chan func() // nil without an observer
	dropped  atomic.Int64

	mu     sync.Mutex
	topics map[topic]*topicState
}

type topic struct{ message, node string }

type topicState struct {
	warned     time.Time
	suppressed int
}

// start runs the reporter's goroutines in wg, until stop is closed.
func (r *reporter) start(c *Client, wg *sync.WaitGroup, stop <-chan struct{}) {
	r.client, r.topics = c, make(map[topic]*topicState)
	r.warnings = make(chan func(), maxWarnings)
	wg.Go(func() { r.serve(r.warnings, stop) })
	if c.observer != nil {
		r.events = make(chan func(), maxEvents)
		wg.Go(func() { r.serve(r.events, stop) })
	}
}

// serve runs what is queued. Once stopped, it spends one node timeout at most on what is left.
func (r *reporter) serve(queue <-chan func(), stop <-chan struct{}) {
	for {
		select {
		case report := <-queue:
			report()
		case <-stop:
			for end := time.Now().Add(r.client.nodeTimeout); len(queue) > 0 && time.Now().Before(end); {
				(<-queue)()
			}
			return
		}
	}
}

func offer(queue chan<- func(), report func()) bool {
	select {
	case queue <- report:
		return true
	default:
		return false
	}
}

// warn logs a warning about a node, or about none, unless one like it was logged lately.
func (r *reporter) warn(message, node string, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	state := r.topics[topic{message, node}]
	if state == nil {
		state = &topicState{}
		r.topics[topic{message, node}] = state
	} else if time.Since(state.warned) < warningInterval {
		state.suppressed++
		return
	}
	var attrs []any
	if node != "" {
		attrs = append(attrs, "node", node)
	}
	attrs = append(attrs, "error", err)
	if state.suppressed > 0 {
		attrs = append(attrs, "suppressed", state.suppressed)
	}
	*state = topicState{warned: time.Now()}
	offer(r.warnings, func() { cmp.Or(r.client.logger, slog.Default()).Warn(message, attrs...) })
}

func (r *reporter) observe(ctx context.Context, event Event) {
	queued := offer(r.events, func() {
		event.Dropped = r.dropped.Swap(0)
		r.client.observer(ctx, event)
	})
	if !queued {
		r.dropped.Add(1)
	}
}

// observeLock reports something about a lock that began at start and has just ended.
func (r *reporter) observeLock(ctx context.Context, kind EventKind, l *Lock, start time.Time, err error) {
	if r.events == nil {
		return
	}
	keys := make([]string, len(l.keys))
	for i := range keys {
		keys[i] = l.keys[i].Name
	}
	r.observe(ctx, Event{Kind: kind, Keys: keys, Start: start, Duration: r.client.now().mono.Sub(start), Err: err})
}
