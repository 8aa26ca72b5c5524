package batch

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
)

const lanes = 4

// withSlowLink has a link that earns several lanes, none of which is open yet.
func withSlowLink(t *testing.T, story func(*destination)) {
	withLimits(t, Limits{Queued: 1000, Batch: 100, Retries: 10, Lanes: lanes, PerLane: time.Millisecond}, story)
}

// keepBusy pushes a request in every millisecond, and then starts the log and its clock anew.
func (d *destination) keepBusy(span time.Duration) {
	for i := range span / time.Millisecond {
		d.mustPush(fmt.Sprint(int(i)))
		time.Sleep(time.Millisecond)
	}
	time.Sleep(time.Second)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.log, d.start = nil, time.Now()
}

func (d *destination) wantLanes(want int) {
	d.t.Helper()
	if open, _ := d.countLanes(); open != want {
		d.t.Errorf("%d lanes are open, want %d", open, want)
	}
}

func TestBatchesOverlapOnASlowLinkAndTheLastLanesAreSpread(t *testing.T) {
	withSlowLink(t, func(d *destination) {
		d.keepBusy(time.Second)
		d.wantLanes(lanes)
		for request := range strings.FieldsSeq("1 2 3 4") {
			d.mustPush(request)
		}
		time.Sleep(4 * time.Millisecond)
		d.mustPush("5")
		time.Sleep(4 * time.Millisecond)
		d.mustPush("6")
		d.wantBatches("0s [1]", "0s [2]", "3.333333ms [3 4]", "6.666666ms [5]", "10ms [6]")
	})
}

func TestARequestWaitsForThoseOfItsKeyAndForNoOthers(t *testing.T) {
	withSlowLink(t, func(d *destination) {
		d.keepBusy(time.Second)
		d.mustPush("1:k")
		d.mustPush("c2:k 3 4:k u5:k")
		d.wantBatches("0s [1:k]", "0s [3]", "10ms [u5:k c2:k 4:k]")
	})
}

func TestOnlySoMuchWeightIsInFlight(t *testing.T) {
	withSlowLink(t, func(d *destination) {
		d.keepBusy(time.Second)
		d.mustPush("1! 2! 3!")
		d.wantBatches("0s [1!]", "0s [2!]", "10ms [3!]")
	})
}

func TestNoRequestWaitsForALaneToConnect(t *testing.T) {
	withSlowLink(t, func(d *destination) {
		d.keepBusy(time.Millisecond)
		d.mustPush("1")
		d.mustPush("2")
		d.wantBatches("0s [1]", "10ms [2]")
		d.wantLanes(2)
	})
}

func TestALaneIsReadyBeforeARequestNeedsIt(t *testing.T) {
	withSlowLink(t, func(d *destination) {
		for range 3 {
			d.keepBusy(time.Millisecond)
		}
		d.wantLanes(1) // for a lone caller
		d.keepBusy(2 * time.Millisecond)
		d.wantLanes(2)
		d.keepBusy(2 * time.Millisecond)
		d.wantLanes(3)
	})
}

func TestOneBurstOpensFewLanes(t *testing.T) {
	withLimits(t, Limits{Queued: 1000, Batch: 100, Lanes: 10, PerLane: time.Millisecond}, func(d *destination) {
		d.keepBusy(time.Millisecond)
		d.keepBusy(roundTrip - time.Millisecond)
		d.wantLanes(growth)
	})
}

func TestSpareLanesClose(t *testing.T) {
	withSlowLink(t, func(d *destination) {
		d.keepBusy(time.Second)
		time.Sleep(linger)
		d.wantLanes(1)
		d.stop()
		d.wantLanes(0)
	})
}

func TestAFailureLeavesOneLane(t *testing.T) {
	withSlowLink(t, func(d *destination) {
		d.keepBusy(time.Second)
		d.setDown(true)
		d.mustPush("c1:k")
		d.setDown(false)
		d.mustPush("2:k")
		time.Sleep(2 * roundTrip)
		d.wantLanes(1)
		d.wantBatches("0s [c1:k]", "60ms [c1:k 2:k]")
	})
}

func TestALaneThatCannotConnectIsDoneWithout(t *testing.T) {
	withSlowLink(t, func(d *destination) {
		d.takesLane = false
		d.keepBusy(time.Second)
		if open, opened := d.countLanes(); open != 1 || opened != lanes {
			t.Errorf("%d lanes are open after %d were tried, want 1 and %d", open, opened, lanes)
		}
		time.Sleep(linger)
		d.keepBusy(time.Second)
		if _, opened := d.countLanes(); opened != lanes+1 {
			t.Errorf("%d more were tried later, want 1", opened-lanes)
		}
	})
}

func TestEachKeysRequestsLeaveInOrderAndNeverOverlap(t *testing.T) {
	for seed := range uint64(20) {
		withSlowLink(t, func(d *destination) {
			const requests = 500
			random := rand.New(rand.NewPCG(seed, 0))
			for i := range requests {
				d.mustPush(fmt.Sprintf("%03d:%d", i, random.IntN(8)))
				time.Sleep(time.Duration(random.IntN(3000)) * time.Microsecond)
			}
			d.stop()

			type departure struct {
				request string
				at      time.Duration
			}
			last, sent := make(map[string]departure), 0
			for _, line := range d.log {
				when, batch, _ := strings.Cut(strings.TrimSuffix(line, "]"), " [")
				at, _ := time.ParseDuration(when)
				for request := range strings.FieldsSeq(batch) {
					key := d.Traits(request).Key
					if before, found := last[key]; found && (before.request > request || at != before.at && at < before.at+roundTrip) {
						t.Fatalf("seed %d: %s left at %v, after %s at %v", seed, request, at, before.request, before.at)
					}
					last[key] = departure{request, at}
					sent++
				}
			}
			if _, opened := d.countLanes(); sent != requests || opened != lanes {
				t.Errorf("seed %d: %d requests left in %d lanes, want %d in %d", seed, sent, opened, requests, lanes)
			}
		})
	}
}

func TestAKeyChangesItsQueueOnlyWhileItHasNoRequests(t *testing.T) {
	var routes Routes
	got := []int{routes.Enter("k", 1), routes.Enter("k", 2), routes.Enter("other", 2)}
	routes.Leave("k")
	got = append(got, routes.Enter("k", 2))
	routes.Leave("k")
	routes.Leave("k")
	if got = append(got, routes.Enter("k", 2)); !slices.Equal(got, []int{1, 1, 2, 1, 2}) {
		t.Errorf("the queues are %v", got)
	}
}

func TestACallerCarriesItsRequestOnlyWhenTheQueueIsConnectedAndIdle(t *testing.T) {
	withDestination(t, func(d *destination) {
		wantWait := func(request string, want time.Duration) {
			t.Helper()
			start := time.Now()
			d.Carry(start.Add(time.Second), func() { d.mustPush(request) })
			if got := time.Since(start); got != want {
				t.Errorf("the caller of %s waited %v, want %v", request, got, want)
			}
		}
		wantWait("1", 0)
		wantWait("2", 0)
		time.Sleep(3 * roundTrip)
		time.AfterFunc(roundTrip/2, func() { d.mustPush("4") })
		wantWait("3", roundTrip)
		d.wantBatches("0s [1]", "10ms [2]", "30ms [3]", "40ms [4]")
	})
}
