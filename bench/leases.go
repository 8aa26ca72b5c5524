package main

import (
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/redlock/redlock"
)

// earlierLeases are held through a burst, to show whether newcomers cost the holders their leases.
const earlierLeases = 100

// leaseBurst has many callers at once each take a short lease, and hold it for one and a half TTLs.
func (b *bench) leaseBurst(nodes int) error {
	columns := []string{"lost", fmt.Sprintf("lost of %d from before", earlierLeases), "acquires failed", "s until all are done"}
	return b.bySize(columns, andTenfold(b.crowds.burst), func(n int) ([]string, error) {
		return b.burstOf(b.forShortLeases(nodes), n)
	})
}

func (b *bench) burstOf(d deployment, n int) ([]string, error) {
	clients, closeAll, err := openClients(d, 1)
	if err != nil {
		return nil, err
	}
	defer closeAll()
	client, ttl := clients[0], b.crowds.shortTTL
	// The callers have no deadline, so it takes a Close to end their waits.
	watchdog := closeAfter(client, 2*b.crowds.patience)
	defer watchdog.Stop()
	earlier, err := takeLeases(client, earlierLeases, ttl)
	if err != nil {
		return nil, err
	}

	var lost, failed atomic.Int64
	start := time.Now()
	_, _ = repeat(n, 0, func(int) error {
		lease, err := client.Mutex(freshKey(), redlock.WithTTL(ttl)).Acquire(background)
		if err != nil {
			failed.Add(1)
			return nil
		}
		time.Sleep(ttl * 3 / 2)
		if errors.Is(lease.Release(), redlock.ErrLost) {
			lost.Add(1)
		}
		return nil
	})
	took := figure(time.Since(start).Seconds())
	if !watchdog.Stop() {
		took = "over " + took + " (the client was closed)"
	}
	return []string{fmt.Sprint(lost.Load()), strconv.Itoa(countLost(earlier)), fmt.Sprint(failed.Load()), took}, nil
}

// shortAmongLong holds one short lease in a client that is busy renewing many long ones.
func (b *bench) shortAmongLong(nodes int) error {
	return b.bySize([]string{"the short lease", "long ones lost"}, andTenfold(b.crowds.longLeases), func(n int) ([]string, error) {
		return b.holdShortAmong(b.forShortLeases(nodes), n)
	})
}

func (b *bench) holdShortAmong(d deployment, n int) ([]string, error) {
	clients, closeAll, err := openClients(d, 1)
	if err != nil {
		return nil, err
	}
	defer closeAll()
	client := clients[0]
	watchdog := closeAfter(client, b.crowds.patience)
	long, err := takeLeases(client, n, d.ttl)
	var short *redlock.Lease
	if err == nil {
		short, err = client.Mutex(freshKey(), redlock.WithTTL(b.crowds.shortTTL)).Acquire(background)
	}
	if !watchdog.Stop() {
		return []string{fmt.Sprintf("not taken in %v", b.crowds.patience), strconv.Itoa(countLost(long))}, nil
	}
	if err != nil {
		return nil, err
	}

	start, span := time.Now(), b.crowds.shortHold
	sleep(short.Context(), span)
	fate := fmt.Sprintf("kept for %v", span)
	if short.Err() != nil {
		fate = fmt.Sprintf("lost after %s s", figure(time.Since(start).Seconds()))
	}
	return []string{fate, strconv.Itoa(countLost(long))}, nil
}

// forShortLeases allows their TTL even if -ttl is shorter still.
func (b *bench) forShortLeases(nodes int) deployment {
	d := b.direct(b.servers[:nodes])
	d.ttl = max(d.ttl, b.crowds.shortTTL)
	return d
}

func closeAfter(client *redlock.Client, d time.Duration) *time.Timer {
	return time.AfterFunc(d, func() { client.Close() })
}

// takeLeases has 64 callers lock n new keys. A lease that was not given is nil.
func takeLeases(client *redlock.Client, n int, ttl time.Duration) ([]*redlock.Lease, error) {
	leases := make([]*redlock.Lease, n)
	return leases, inParallel(n, 64, func(i int) (err error) {
		leases[i], err = client.Mutex(freshKey(), redlock.WithTTL(ttl)).Acquire(background)
		return err
	})
}

func countLost(leases []*redlock.Lease) (lost int) {
	for _, lease := range leases {
		if lease != nil && errors.Is(lease.Err(), redlock.ErrLost) {
			lost++
		}
	}
	return lost
}
