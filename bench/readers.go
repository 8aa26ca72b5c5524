package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redlock/redlock"
)

// localReaders times the entry of many readers in one client, behind a writer and with none.
func (b *bench) localReaders(nodes int) error {
	d, closeAll, err := b.distantForOurs(nodes, 2*time.Millisecond)
	if err != nil {
		return err
	}
	defer closeAll()
	columns := []string{"ms from a writer's release until all are in", "ms with no writer"}
	return b.bySize(columns, andTenfold(b.crowds.readers), func(n int) ([]string, error) {
		free, err := b.readFreely(d, n)
		if err != nil {
			return nil, err
		}
		behind, err := b.readBehindWriter(d, n)
		return []string{behind, free}, err
	})
}

func (b *bench) readFreely(d deployment, n int) (string, error) {
	clients, closeAll, err := openClients(d, 1)
	if err != nil {
		return "", err
	}
	defer closeAll()
	start := time.Now()
	return startReaders(clients, freshKey(), n).await(start, b.crowds.patience), nil
}

func (b *bench) readBehindWriter(d deployment, n int) (string, error) {
	clients, closeAll, err := openClients(d, 2)
	if err != nil {
		return "", err
	}
	defer closeAll()
	key := freshKey()
	writer, err := clients[0].Mutex(key).Acquire(background)
	if err != nil {
		return "", err
	}
	r := startReaders(clients[1:], key, n)
	time.Sleep(b.turn) // for all to join the line
	return r.admit(writer, b.crowds.patience)
}

// readerClients gives each reader a client, so that the server sees every one of them.
func (b *bench) readerClients() error {
	columns := []string{"ms until all are in", "Redis commands each", "commands/s while they wait", "longest unrelated acquire ms"}
	return b.bySize(columns, andTenfold(b.crowds.readerClients), b.readFromClients)
}

func (b *bench) readFromClients(n int) ([]string, error) {
	d := b.direct(b.servers[:1])
	clients, closeAll, err := openClients(d, 2+n)
	if err != nil {
		return nil, err
	}
	defer closeAll()
	by, _, err := b.newBystander(clients[0], d.servers, b.turn)
	if err != nil {
		return nil, err
	}
	key := freshKey()
	writer, err := clients[1].Mutex(key).Acquire(background)
	if err != nil {
		return nil, err
	}
	r := startReaders(clients[2:], key, n)
	time.Sleep(2 * b.turn) // for their back-off to level out
	waiting, errWaiting := by.watch(func() { time.Sleep(3 * b.turn) })
	var took string
	entering, errEntering := by.watch(func() { took, err = r.admit(writer, b.crowds.patience) })

	longest := figure(millis(slices.Max(slices.Concat(waiting.acquires, entering.acquires))))
	if failed := waiting.failed + entering.failed; failed > 0 {
		longest += fmt.Sprintf(" (%d failed)", failed)
	}
	return []string{took, figure(entering.commands / float64(n)), figure(waiting.commandRate()), longest}, errors.Join(err, errWaiting, errEntering)
}

// readers each acquire one key once, and hold it until their client closes.
type readers struct {
	n       int
	entered atomic.Int64
	trying  sync.WaitGroup
	giveUp  func()
}

func startReaders(clients []*redlock.Client, key string, n int) *readers {
	ctx, cancel := context.WithCancel(background)
	r := &readers{n: n, giveUp: cancel}
	for i := range n {
		r.trying.Go(func() {
			if _, err := clients[i%len(clients)].ReadMutex(key).Acquire(ctx); err == nil {
				r.entered.Add(1)
			}
		})
	}
	return r
}

// admit releases the writer, and times the readers from that call.
func (r *readers) admit(writer *redlock.Lease, patience time.Duration) (string, error) {
	early, start := r.entered.Load(), time.Now()
	err := writer.Release()
	took := r.await(start, patience)
	switch {
	case errors.Is(err, redlock.ErrLost):
		return took + " (the writer's lease was lost)", nil
	case early > 0:
		return "", fmt.Errorf("%d readers entered beside the writer", early)
	}
	return took, err
}

// await returns a cell with the milliseconds from start until the last reader is in, or gives up.
func (r *readers) await(start time.Time, patience time.Duration) string {
	defer r.giveUp()
	defer time.AfterFunc(patience, r.giveUp).Stop()
	r.trying.Wait()
	took := figure(millis(time.Since(start)))
	if entered := int(r.entered.Load()); entered < r.n {
		return fmt.Sprintf("over %s (%d entered)", took, entered)
	}
	return took
}
