package redlock_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/rig"
)

type observedRequest struct{}

// An observation is an event, and the request that its context named.
type observation struct {
	redlock.Event
	request any
}

// An eventBook keeps what a client reports.
type eventBook struct {
	mu   sync.Mutex
	seen []observation
}

func (b *eventBook) observe(ctx context.Context, e redlock.Event) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.seen = append(b.seen, observation{e, ctx.Value(observedRequest{})})
}

func (b *eventBook) of(kinds ...redlock.EventKind) []observation {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(b.seen), func(o observation) bool { return !slices.Contains(kinds, o.Kind) })
}

func TestObserverSeesTheLifeOfALock(t *testing.T) {
	t.Parallel()
	b := newTestbedOf(t, 1, rig.Config{})
	var book eventBook
	client := b.client(redlock.WithObserver(book.observe), redlock.WithPrefix("p:"))
	ctx := context.WithValue(t.Context(), observedRequest{}, 42)
	const wait = 100 * time.Millisecond

	began := time.Now()
	lease := mustAcquireIn(ctx, t, client.MultiMutex([]string{"b", "a"}))
	_, err := client.Mutex("a", redlock.WithMaxWait(wait)).Acquire(ctx)
	wantError(t, err, redlock.ErrBusy)
	rig.Must(t, lease.Release())
	wantError(t, lease.Release(), redlock.ErrNotHeld) // no second event

	lease = mustAcquireIn(ctx, t, client.Mutex("found by renewal"))
	runOn(t, b.servers, "FLUSHALL")
	wantError(t, lease.Extend(ctx), redlock.ErrLost)
	wantError(t, lease.Release(), redlock.ErrLost)

	lease = mustAcquireIn(ctx, t, client.ReadMutex("found by release"))
	runOn(t, b.servers, "FLUSHALL")
	wantError(t, lease.Release(), redlock.ErrLost)

	b.servers[0].Kill()
	wantError(t, tryOnce(ctx, client.Semaphore("s", 2)), redlock.ErrNoQuorum)
	rig.Must(t, client.Close()) // delivers the rest
	ended := time.Now()

	both, renewed, released := []string{"a", "b"}, []string{"found by renewal"}, []string{"found by release"}
	want := []redlock.Event{
		{Kind: redlock.EventAcquire, Keys: both},
		{Kind: redlock.EventAcquire, Keys: both[:1], Duration: wait, Err: redlock.ErrBusy},
		{Kind: redlock.EventRelease, Keys: both, Duration: wait},
		{Kind: redlock.EventAcquire, Keys: renewed},
		{Kind: redlock.EventLost, Keys: renewed, Err: redlock.ErrLost},
		{Kind: redlock.EventRelease, Keys: renewed, Err: redlock.ErrLost},
		{Kind: redlock.EventAcquire, Keys: released},
		{Kind: redlock.EventLost, Keys: released, Err: redlock.ErrLost},
		{Kind: redlock.EventRelease, Keys: released, Err: redlock.ErrLost},
		{Kind: redlock.EventAcquire, Keys: []string{"s"}, Err: redlock.ErrNoQuorum},
	}
	got := book.of(redlock.EventAcquire, redlock.EventRelease, redlock.EventLost)
	if len(got) != len(want) {
		t.Fatalf("events = %+v; want %+v", got, want)
	}
	for i, e := range got {
		if e.Kind != want[i].Kind || !slices.Equal(e.Keys, want[i].Keys) || !errors.Is(e.Err, want[i].Err) ||
			e.Duration <= want[i].Duration || e.Node != "" || e.Dropped != 0 || e.request != 42 ||
			e.Start.Before(began) || e.Start.Add(e.Duration).After(ended) {
			t.Errorf("event %d = %+v; want %+v, lasting longer, in the caller's context", i, e, want[i])
		}
	}
}

func TestObserverHearsOfALeaseThatRunsOutUnattended(t *testing.T) {
	t.Parallel()
	var book eventBook
	client := newTestbedOf(t, 1, rig.Config{}).client(redlock.WithObserver(book.observe))
	mustAcquire(t, client.Mutex("k", redlock.WithTTL(shortTTL), redlock.WithoutRenewal()))
	rig.Eventually(t, "the loss is reported", func() bool { return len(book.of(redlock.EventLost)) == 1 })
}

func TestObserverSeesEachNode(t *testing.T) {
	t.Parallel()
	proxies := newTestbedOf(t, 2, rig.Config{}).network()
	const delay = 50 * time.Millisecond
	proxies[0].DelayReplies(delay)
	proxies[1].Cut()

	for want, opts := range map[error][]redlock.Option{
		nil:                    unguarded(),
		redlock.ErrQuarantined: {redlock.WithMaxTTL(time.Hour), redlock.WithNodeTimeout(5 * time.Second)},
	} {
		var book eventBook
		client := openClient(t, proxies.addrs(), append(opts, redlock.WithObserver(book.observe))...)
		_, err := client.Inspect(t.Context(), "k")
		wantError(t, err, redlock.ErrNoQuorum)
		rig.Must(t, client.Close())

		events := book.of(redlock.EventNode)
		if len(events) != 2 || events[0].Node == events[1].Node {
			t.Fatalf("events = %+v; want one for each node", events)
		}
		for _, e := range events {
			slow := e.Node == proxies[0].Addr && e.Duration >= delay && errors.Is(e.Err, want)
			down := e.Node == proxies[1].Addr && e.Err != nil
			if !slow && !down || e.Keys != nil || e.Start.IsZero() {
				t.Errorf("event = %+v; want the slow node with the error %v, or the other with its failure", e, want)
			}
		}
	}
}

// A turnstile blocks users' code that the client calls, until it is opened.
type turnstile struct {
	reached, opened chan struct{}
	reach, open     func()
}

func newTurnstile() *turnstile {
	s := &turnstile{reached: make(chan struct{}), opened: make(chan struct{})}
	s.reach, s.open = sync.OnceFunc(func() { close(s.reached) }), sync.OnceFunc(func() { close(s.opened) })
	return s
}

func (s *turnstile) pass() {
	s.reach()
	<-s.opened
}

func (s *turnstile) Write(line []byte) (int, error) {
	s.pass()
	return len(line), nil
}

func TestBlockedObserverAndLoggerCannotMakeALeaseLapse(t *testing.T) {
	t.Parallel()
	b := newTestbedOf(t, 3, rig.Config{})
	b.servers[0].Kill() // something to warn of
	observer, logger := newTurnstile(), newTurnstile()
	defer observer.open()
	defer logger.open()
	client := b.client(
		redlock.WithObserver(func(context.Context, redlock.Event) { observer.pass() }),
		redlock.WithLogger(slog.New(slog.NewTextHandler(logger, nil))))

	lease := mustAcquire(t, client.Mutex("k", redlock.WithTTL(shortTTL)))
	receive(t, observer.reached)
	receive(t, logger.reached)
	goal := time.Now().Add(2 * shortTTL)
	// A loss is reported from inside the scheduler that renews the other lease.
	doomed := mustAcquire(t, client.Mutex("doomed", redlock.WithMaxHold(10*time.Millisecond)))
	wantError(t, waitEnded(t, doomed), redlock.ErrLost)
	rig.Eventually(t, "the lease has outlived its first TTL", func() bool { return lease.Err() != nil || lease.Until().After(goal) })
	rig.Must(t, lease.Release())
}

func TestEventsPastTheBoundAreDroppedAndCounted(t *testing.T) {
	t.Parallel()
	const bound, excess = 8192, 100
	var book eventBook
	gate := newTurnstile()
	defer gate.open()
	client := openClient(t, []string{rig.FreePort(t).Addr()}, redlock.WithObserver(func(ctx context.Context, e redlock.Event) {
		gate.pass()
		book.observe(ctx, e)
	}))
	// With its context over, an acquire makes exactly one event and no request.
	over, cancel := context.WithCancel(t.Context())
	cancel()
	report := func() { wantError(t, tryOnce(over, client.Mutex("k")), context.Canceled) }

	report()
	receive(t, gate.reached)
	for range bound + excess {
		report()
	}
	gate.open()
	rig.Must(t, client.Close())

	var dropped int64
	for _, e := range book.seen {
		dropped += e.Dropped
	}
	if len(book.seen) != 1+bound || dropped != excess {
		t.Fatalf("%d events came, and %d were counted as dropped; want %d and %d", len(book.seen), dropped, 1+bound, excess)
	}
}
