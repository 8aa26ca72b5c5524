package batch

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

const roundTrip, pause = 10 * time.Millisecond, 50 * time.Millisecond

var errDown = errors.New("down")

// A destination takes requests whose first letter is their class: u for urgent, c for cleanup, and
// any other for ordinary. While it is down, it asks for cleanups to be retried.
type destination struct {
	*Queue[string]
	t     *testing.T
	start time.Time
	stop  func()

	mu   sync.Mutex
	down bool
	log  []string
}

func withDestination(t *testing.T, story func(*destination)) {
	synctest.Test(t, func(t *testing.T) {
		d := &destination{t: t, start: time.Now()}
		d.Queue = New(d, Limits{Queued: 3, Batch: 2, Retries: 2, Pause: pause}, time.Now)
		var running sync.WaitGroup
		stop := make(chan struct{})
		running.Go(func() { d.Run(stop) })
		d.stop = sync.OnceFunc(func() { close(stop); running.Wait() })
		defer d.stop()
		story(d)
	})
}

func (*destination) Class(request string) Class {
	return map[byte]Class{'u': Urgent, 'c': Cleanup}[request[0]]
}
func (*destination) Accept(string) error    { return nil }
func (*destination) Idle() <-chan time.Time { return nil }
func (*destination) HangUp()                {}

func (d *destination) Send(batch []string, err error) error {
	if err == nil && len(batch) > 0 {
		d.mu.Lock()
		d.log = append(d.log, fmt.Sprint(time.Since(d.start), batch))
		if d.down {
			err = errDown
		}
		d.mu.Unlock()
		time.Sleep(roundTrip)
	}
	for _, request := range batch {
		if err != nil && d.Class(request) == Cleanup {
			d.Retry(request)
		}
	}
	return err
}

func (d *destination) setDown(down bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.down = down
}

// push returns the requests that were refused, once the queue has done what it can at this instant.
func (d *destination) push(requests string) (refused []string, why error) {
	d.Push(strings.Fields(requests), func(request string, err error) { refused, why = append(refused, request), err })
	synctest.Wait()
	return refused, why
}

func (d *destination) mustPush(requests string) {
	d.t.Helper()
	if refused, why := d.push(requests); why != nil {
		d.t.Fatalf("%q: %v", refused, why)
	}
}

func (d *destination) wantBatches(want ...string) {
	d.t.Helper()
	time.Sleep(time.Second)
	d.mu.Lock()
	defer d.mu.Unlock()
	if !slices.Equal(d.log, want) {
		d.t.Errorf("the batches were %q, want %q", d.log, want)
	}
}

func TestWhatArrivesDuringABatchMakesUpTheNext(t *testing.T) {
	withDestination(t, func(d *destination) {
		d.mustPush("1")
		d.mustPush("2")
		d.mustPush("3 4")
		d.wantBatches("0s [1]", "10ms [2 3]", "20ms [4]")
	})
}

func TestUrgentRequestsGoAheadInEveryBatch(t *testing.T) {
	withDestination(t, func(d *destination) {
		d.mustPush("1 2 3")
		d.mustPush("u1 u2 u3")
		d.wantBatches("0s [1 2]", "10ms [u1 u2 3]", "20ms [u3]")
	})
}

func TestAnUrgentRequestDoesNotTravelWithAFullBatch(t *testing.T) {
	withDestination(t, func(d *destination) {
		d.mustPush("1 2 u1")
		d.wantBatches("0s [u1]", "10ms [1 2]")
	})
}

func TestAFullQueueTakesOnlyCleanups(t *testing.T) {
	withDestination(t, func(d *destination) {
		refused, why := d.push("1 2 3 4 c1 u1 u2 u3 u4")
		if !slices.Equal(refused, []string{"4", "u4"}) || !errors.Is(why, ErrFull) {
			t.Errorf("refused %q: %v", refused, why)
		}
		d.wantBatches("0s [u1 u2]", "10ms [1 2]", "20ms [u3]", "30ms [3 c1]")
	})
}

func TestOnlySoManyRetriesAreKeptAndTheyGoFirstAfterThePause(t *testing.T) {
	withDestination(t, func(d *destination) {
		d.setDown(true)
		d.mustPush("c1 c2 c3")
		d.setDown(false)
		d.mustPush("1")
		d.wantBatches("0s [c1 c2]", "60ms [c1 c2]", "70ms [1]")
	})
}

func TestStoppingFlushesRetriesAtOnceAndRefusesTheRest(t *testing.T) {
	withDestination(t, func(d *destination) {
		d.setDown(true)
		d.mustPush("c1")
		time.Sleep(2 * roundTrip)
		d.stop()
		if _, why := d.push("c2"); !errors.Is(why, ErrStopped) {
			t.Errorf("a request after the stop gave %v", why)
		}
		d.wantBatches("0s [c1]", "20ms [c1]")
	})
}
