package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// overloadRounds is the most, since each round has a long turn for every load and contender.
const overloadRounds = 3

// overload offers one key more and more callers, and counts those whose work is done in time.
// redsync's turns can fall to 0: it undoes a failed try with the caller's context, so a deadline that
// passes during a try leaves the key on some servers until it expires.
func (b *bench) overload() error {
	chart := loadChart{capacity: 1 / b.crowds.work.Seconds(), loads: b.crowds.loads, work: b.crowds.work, deadline: b.crowds.deadline}
	lines := [][]string{{b.row.heading()}}
	short := *b
	short.rounds = min(b.rounds, overloadRounds)
	ideal := []string{"  ideal"}
	for _, load := range chart.loads {
		entrants := b.chosen(b.contended(4, func(lockers []locker) ([]float64, error) {
			rate, err := b.usefulWork(lockers, load*chart.capacity, b.warmUp(load))
			return []float64{rate}, err
		}))
		if len(entrants) == 0 {
			return b.printSkipped()
		}
		samples, err := short.takeTurns(1, entrants)
		if err != nil {
			return err
		}
		lines[0], ideal = append(lines[0], fmt.Sprintf("%g× load", load)), append(ideal, figure(chart.ideal(load)))
		for i, e := range entrants {
			if i == len(chart.curves) {
				chart.curves, lines = append(chart.curves, curve{name: e.name}), append(lines, []string{"  " + e.name})
			}
			chart.curves[i].values = append(chart.curves[i].values, percentile(samples[i][0], 50))
			lines[i+1] = append(lines[i+1], medianAndRange(samples[i][0]))
		}
	}
	b.charts.overload = &chart
	return b.print(append(lines, ideal)...)
}

// warmUp outlasts the growth of the line to a deadline's length, during which any library looks good.
// That is slowest just above capacity: at twice the load, it takes two deadlines on average.
func (b *bench) warmUp(load float64) time.Duration {
	if 1 < load && load <= 2 {
		return 4 * b.crowds.deadline
	}
	return 2 * b.crowds.deadline
}

// usefulWork returns how many sections a second end before their callers' deadlines. Callers arrive
// at the given rate, whatever has become of those before.
func (b *bench) usefulWork(lockers []locker, rate float64, warmUp time.Duration) (float64, error) {
	from, to := warmUp, warmUp+2*b.turn
	key, start := freshKey(), time.Now()
	ctx, cancel := context.WithCancel(background)
	defer cancel()

	var inside, useful atomic.Int64
	var callers errgroup.Group
	for i, at := range slices.Concat(arrivals(rate, 0, from), arrivals(rate, from, to)) {
		time.Sleep(at - time.Since(start))
		callers.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, b.crowds.deadline)
			defer cancel()
			unlock, err := lockers[i%len(lockers)].lock(ctx, key)
			if err != nil {
				return nil // To be turned away is the usual fate here, and shows in the figure.
			}
			if inside.Add(1) > 1 {
				return errors.Join(errTwoHolders, unlock())
			}
			if done, now := sleep(ctx, b.crowds.work), time.Since(start); done && from <= now && now < to {
				useful.Add(1)
			}
			inside.Add(-1)
			return unlock()
		})
	}
	time.Sleep(to - time.Since(start))
	cancel()
	err := callers.Wait()
	return float64(useful.Load()) / (to - from).Seconds(), err
}

// arrivals returns the moments of a Poisson process, given that it has just its mean number of
// them. In a turn this short, a number left to chance would move the load by a fifth.
func arrivals(rate float64, from, to time.Duration) []time.Duration {
	moments := make([]time.Duration, int(math.Round(rate*(to-from).Seconds())))
	for i := range moments {
		moments[i] = from + rand.N(to-from)
	}
	slices.Sort(moments)
	return moments
}
