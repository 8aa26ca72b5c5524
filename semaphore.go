package redlock

import (
	"context"
	"math/rand/v2"
)

// Counting holders on each node would be unsafe: with 3 nodes and 2 permits, 3 holders could each
// have a majority. So each permit is a numbered seat, and an exclusive lock of its own.

// maxSeatTries bounds one try for a permit. Rivals pick free seats at random, so most of them win
// each round, and only a crowd needs more than two.
const maxSeatTries = 16

// runForAnySeat is run for a semaphore. A node that refuses a seat lists those that are taken, so
// that a free one is found in a second round trip rather than in one for each seat.
func (a *attempt) runForAnySeat(ctx context.Context) ([]*hold, error) {
	permits := a.lock.mode.Permits()
	var tried []int
	for a.seat = rand.IntN(permits); ; {
		a.lost = nil
		holds, err := a.run(ctx)
		tried = append(tried, a.seat)
		if a.lost == nil || len(tried) == maxSeatTries {
			return holds, err
		}
		seats := a.lost.openSeats(permits, tried)
		if len(seats) == 0 {
			return holds, err
		}
		a.seat = seats[rand.IntN(len(seats))]
	}
}

// openSeats returns the untried seats that the fewest nodes are known to refuse, if a majority might
// still grant them.
func (r *round) openSeats(permits int, tried []int) []int {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.verdict != refused || r.details == nil {
		return nil
	}
	refusals := make([]int, permits)
	spare := len(r.votes) - majority(len(r.votes)) // the refusals that a seat can bear
	for node, v := range r.votes {
		seats := r.details[node].Seats()
		if v.stance != silent && v.stance != yes && (v.stance != no || seats == "") {
			spare--
			continue
		}
		for seat := range min(len(seats), permits) {
			if seats[seat] == '1' {
				refusals[seat]++
			}
		}
	}
	for _, seat := range tried {
		refusals[seat] = len(r.votes)
	}
	var seats []int
	for seat, n := range refusals {
		if n < spare {
			spare, seats = n, seats[:0]
		}
		if n == spare {
			seats = append(seats, seat)
		}
	}
	return seats
}
