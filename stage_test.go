package redlock

import (
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redlock/redlock/internal/script"
)

// A stage is a client on scripted nodes, for testing timing and bounds on synctest's clock. What
// the nodes really do is tested on real servers.
type stage struct {
	*Client
	t          *testing.T
	start      time.Time
	links      []*scriptedLink
	wallOffset atomic.Int64
}

// A manner is how a scripted node answers.
type manner struct {
	delay   time.Duration
	perOp   time.Duration
	refuse  bool
	busyKey string // refused whatever refuse says
	failure error
}

var errDown = errors.New("down")

type scriptedLink struct {
	mu      sync.Mutex
	manner  manner
	sent    map[script.Verb]int
	batches int
}

func (*scriptedLink) idle() <-chan time.Time { return nil }
func (*scriptedLink) hangUp()                {}

func (l *scriptedLink) exchange(ops []*script.Op, answers []answer) (bool, error) {
	l.mu.Lock()
	m := l.manner
	l.batches++
	for _, op := range ops {
		l.sent[op.Verb]++
	}
	l.mu.Unlock()
	time.Sleep(m.delay + time.Duration(len(ops))*m.perOp)
	if m.failure != nil {
		return false, m.failure
	}
	for i, op := range ops {
		if !m.refuse && op.Hold.Key.Name != m.busyKey {
			answers[i].Number = max(op.Number, 1)
		}
	}
	return true, nil
}

func newStage(t *testing.T, opts ...Option) *stage {
	t.Helper()
	s := &stage{t: t, start: time.Now()}
	skew := clientOption(func(c *config) error {
		c.now = func() instant {
			now := time.Now()
			return instant{now, now.UnixMicro() + time.Duration(s.wallOffset.Load()).Microseconds()}
		}
		return nil
	})
	config, err := newConfig(5, append(opts, skew, WithLogger(slog.New(slog.DiscardHandler))))
	if err != nil {
		t.Fatal(err)
	}
	s.Client = newClient(config)
	for i := range 5 {
		s.links = append(s.links, &scriptedLink{sent: make(map[script.Verb]int)})
		s.addNode(fmt.Sprint("node", i), nil).addLane(s.links[i])
	}
	// Scripted nodes have no pub/sub, so the listener only seems to be running, and waiters poll.
	s.lines.listener = listener{stop: func() {}, idleTimer: time.AfterFunc(time.Hour, func() {})}
	s.Client.start()
	t.Cleanup(func() { s.Close() })
	return s
}

func (s *stage) set(m manner, nodes ...int) {
	for _, i := range nodes {
		s.links[i].mu.Lock()
		s.links[i].manner = m
		s.links[i].mu.Unlock()
	}
}

func (s *stage) sent(node int, verb script.Verb) int {
	s.links[node].mu.Lock()
	defer s.links[node].mu.Unlock()
	return s.links[node].sent[verb]
}

func (s *stage) acquire(key string, opts ...LockOption) *Lease {
	s.t.Helper()
	lease, err := s.Mutex(key, opts...).TryAcquire(s.t.Context())
	if err != nil {
		s.t.Fatal(err)
	}
	return lease
}

// at checks how long after the start of the test something happened.
func (s *stage) at(what string, got time.Time, want time.Duration) {
	s.t.Helper()
	if got := got.Sub(s.start); got != want {
		s.t.Errorf("%s at %v, want %v", what, got, want)
	}
}

func (s *stage) is(what string, err, want error) {
	s.t.Helper()
	if !errors.Is(err, want) {
		s.t.Errorf("%s: got %v, want %v", what, err, want)
	}
}
