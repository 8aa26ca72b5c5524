package stream

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redlock/redlock/internal/script"
)

// A Batcher has the streams of one client. Whatever arrives while no batch can leave makes up the next. No
// timer holds a batch back.
type Batcher struct {
	config  Config
	nodes   []*Node
	kick    chan struct{} // asks for a pass
	workers sync.WaitGroup
	waking  atomic.Int32 // callers that have their answers, and have yet to run

	// mu guards what follows, and the state of every stream and connection. One mutex for them all means that
	// all nodes get this client's requests in one order, so that its own callers never split a vote.
	mu        sync.Mutex
	streams   []*Stream // those that have a connection, a dial or a request
	isCalled  bool      // a pass is on its way
	isStopped bool
	timer     *time.Timer // asks for a pass at wakeAt
	wakeAt    time.Time
	lastSize  int // of the last batch
	batches   batchMaker
}

// NewBatcher returns the batcher for these nodes. It dials none of them before their first requests.
func NewBatcher(config Config, nodes []*Node) *Batcher {
	b := &Batcher{config: config, nodes: nodes, kick: make(chan struct{}, 1)}
	b.batches.encoder = script.NewEncoder(config.Prefix, config.MaxTTL)
	for i, n := range nodes {
		n.index = i
	}
	b.timer = time.AfterFunc(time.Hour, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.wakeAt = time.Time{}
		b.callLocked()
	})
	b.timer.Stop()
	b.workers.Go(b.run)
	return b
}

// Send queues requests side by side, on each node that has its bit in to. It never waits for a server.
func Send[R Request](b *Batcher, to uint32, requests ...R) {
	var p pass
	b.mu.Lock()
	for _, r := range requests {
		b.pushLocked(&p, to, r)
	}
	b.callIfDueLocked()
	b.mu.Unlock()
	p.finish(false)
}

// Carry is [Send] for a caller that holds no mutex, and will wait for the answers next. If it is alone, it writes the
// request itself, and with one node it reads the reply too. That spares it the wake-ups of two goroutines, which on
// a fast link take a quarter of its time. It returns within a moment, answered or not.
func (b *Batcher) Carry(to uint32, r Request) {
	var p pass
	b.mu.Lock()
	b.pushLocked(&p, to, r)
	isAlone := b.lastSize <= 1 && !b.isCalled && !b.isStopped
	if isAlone {
		p.carried = r
		b.planLocked(&p)
	} else {
		b.callIfDueLocked()
	}
	b.mu.Unlock()
	p.finish(isAlone)
}

// Waking says that an answer is about to wake a caller, which will call [Batcher.Awake] as soon as it runs. Such a
// caller often sends more, so a small batch waits for it.
func (b *Batcher) Waking() { b.waking.Add(1) }

// Awake follows each Waking, on a goroutine that holds no mutex.
func (b *Batcher) Awake() {
	if b.waking.Add(-1) == 0 {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.callIfDueLocked()
	}
}

func (b *Batcher) pushLocked(p *pass, to uint32, r Request) {
	e := entry{Request: r, op: r.Op()}
	for i, n := range b.nodes {
		if to&(1<<i) == 0 {
			continue
		}
		s := n.Router.Locate(e.slot())
		if err := b.admitLocked(n, s, &e); err != nil {
			p.fail(n, &e, err, unsent)
		} else {
			s.queue.listFor(&e).add(e)
		}
	}
}

func (b *Batcher) admitLocked(n *Node, s *Stream, e *entry) error {
	if b.isStopped {
		return errStopped
	}
	b.activateLocked(n, s)
	q := &s.queue
	if !e.IsLazy() { // even one that is refused ends the wait of lazy ones
		q.lazyUntil = time.Time{}
	} else if q.size() == 0 {
		q.lazyUntil = b.config.Now().Mono.Add(RetryPause)
		b.wakeByLocked(q.lazyUntil)
	}
	if !e.isCleanup() && q.listFor(e).isFull() {
		return ErrFull
	}
	return e.Accept(n.index)
}

func (b *Batcher) activateLocked(n *Node, s *Stream) {
	if s.batcher == nil {
		s.batcher, s.node = b, n
		s.epoch.Store(new(b.config.Now().Mono))
	}
	if !s.isActive {
		s.isActive, b.streams = true, append(b.streams, s)
	}
}

// callIfDueLocked asks for a pass if a request could leave, or needs a dial.
func (b *Batcher) callIfDueLocked() {
	if !b.isCalled && slices.ContainsFunc(b.streams, (*Stream).wantsPassLocked) {
		b.callLocked()
	}
}

func (b *Batcher) callLocked() {
	if !b.isCalled {
		b.isCalled = true
		b.kick <- struct{}{} // run takes it before isCalled is cleared
	}
}

// wakeByLocked asks for a pass at t or sooner.
func (b *Batcher) wakeByLocked(t time.Time) {
	if b.wakeAt.IsZero() || t.Before(b.wakeAt) {
		b.wakeAt = t
		b.timer.Reset(t.Sub(b.config.Now().Mono))
	}
}

// run makes the passes that no caller does.
func (b *Batcher) run() {
	defer b.timer.Stop()
	for isOver := false; !isOver; {
		<-b.kick
		var p pass
		b.mu.Lock()
		b.isCalled = false
		b.planLocked(&p)
		isOver = b.isStopped && len(b.streams) == 0
		b.mu.Unlock()
		p.finish(true)
	}
}

// planLocked does all that is due on any stream, and leaves to p what must wait until the mutex is free.
func (b *Batcher) planLocked(p *pass) {
	now := b.config.Now()
	p.now, p.wall = now.Mono, now.Wall
	for i := 0; i < len(b.streams); i++ { //nolint:intrange // A request that moves may add a stream.
		b.streams[i].tendLocked(p)
	}
	// When one stream has a place in its window, all get their batches. They then keep in step, and share them.
	if slices.ContainsFunc(b.streams, (*Stream).canSendLocked) {
		for _, s := range b.streams {
			s.sendLocked(p)
		}
		b.batches.forget()
	}
	b.streams = slices.DeleteFunc(b.streams, func(s *Stream) bool { return !s.scheduleLocked(p) })
	b.callIfDueLocked()
}

// Queued returns how many requests wait for a stream, apart from renewals and those that give something back.
func (b *Batcher) Queued(s *Stream) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(s.queue.ordinary.entries) - s.queue.ordinary.cleanups
}

// EachUnanswered visits the requests that are queued or in flight, with the mutex held.
func (b *Batcher) EachUnanswered(visit func(Request)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, s := range b.streams {
		lists := [][]entry{s.queue.urgent.entries, s.queue.ordinary.entries, s.queue.returned}
		for i := 0; s.conn != nil && i < len(s.conn.flights); i++ {
			lists = append(lists, s.conn.flights[i].entries)
		}
		for _, e := range slices.Concat(lists...) {
			visit(e.Request)
		}
	}
}

// Close refuses further requests, retries none after a pause, and waits until every connection is closed.
func (b *Batcher) Close() {
	b.mu.Lock()
	b.isStopped = true
	for _, s := range b.streams {
		s.dialAt = time.Time{}
	}
	b.callLocked()
	b.mu.Unlock()
	b.workers.Wait()
}
