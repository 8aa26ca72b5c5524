package redlock

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redlock/redlock/internal/script"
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
	*config
	warnings chan func()
	events   chan func() // nil without an observer
	dropped  atomic.Int64
	stop     chan struct{}
	running  sync.WaitGroup

	mu     sync.Mutex
	topics map[topic]*topicState
}

type topic struct{ message, node string }

type topicState struct {
	warned     time.Time
	suppressed int
}

// startReporter runs a reporter's goroutines, until close.
func startReporter(config *config) *reporter {
	r := &reporter{config: config, topics: make(map[topic]*topicState), stop: make(chan struct{})}
	r.warnings = make(chan func(), maxWarnings)
	r.running.Go(func() { r.serve(r.warnings) })
	if config.observer != nil {
		r.events = make(chan func(), maxEvents)
		r.running.Go(func() { r.serve(r.events) })
	}
	return r
}

func (r *reporter) close() {
	close(r.stop)
	r.running.Wait()
}

// serve runs what is queued. Once stopped, it spends one node timeout at most on what is left.
func (r *reporter) serve(queue <-chan func()) {
	for {
		select {
		case report := <-queue:
			report()
		case <-r.stop:
			for end := r.now.mono().Add(r.nodeTimeout); len(queue) > 0 && r.now.mono().Before(end); {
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
	} else if r.now.mono().Sub(state.warned) < warningInterval {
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
	*state = topicState{warned: r.now.mono()}
	offer(r.warnings, func() { cmp.Or(r.logger, slog.Default()).Warn(message, attrs...) })
}

func (r *reporter) observe(ctx context.Context, event Event) {
	queued := offer(r.events, func() {
		event.Dropped = r.dropped.Swap(0)
		r.observer(ctx, event)
	})
	if !queued {
		r.dropped.Add(1)
	}
}

// observeLock reports something about a lock that began at start and has just ended.
func (r *reporter) observeLock(ctx context.Context, kind EventKind, lock []script.Key, start time.Time, err error) {
	if r.events == nil {
		return
	}
	keys := make([]string, len(lock))
	for i := range keys {
		keys[i] = lock[i].Name
	}
	r.observe(ctx, Event{Kind: kind, Keys: keys, Start: start, Duration: r.now.mono().Sub(start), Err: err})
}
