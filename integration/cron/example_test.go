package cron_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/go-co-op/gocron/v2"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/redlocktest"
)

type locker struct {
	client  *redlock.Client
	minHold time.Duration // above the machines' clock skew, and below the shortest period
}

func (l locker) Lock(ctx context.Context, job string) (gocron.Lock, error) {
	lease, err := l.client.Mutex("cron:"+job, redlock.WithMinHold(l.minHold)).TryAcquire(ctx)
	return unlocker{lease}, err
}

type unlocker struct{ *redlock.Lease }

func (u unlocker) Unlock(context.Context) error { return u.Release() }

// Three machines start the same job, and one of them runs it.
func Example() {
	nodes := redlocktest.Start(3)
	defer nodes.Close()

	for range 3 {
		done := make(chan string, 1)
		scheduler, err := gocron.NewScheduler(gocron.WithDistributedLocker(locker{nodes.Client(), 5 * time.Minute}))
		if err != nil {
			log.Panic(err)
		}
		_, err = scheduler.NewJob(gocron.DurationJob(time.Hour), gocron.NewTask(func() { done <- "sent the report" }),
			gocron.WithName("report"), gocron.WithStartAt(gocron.WithStartImmediately()), onLockError(func(error) { done <- "skipped it" }))
		if err != nil {
			log.Panic(err)
		}
		scheduler.Start()
		fmt.Println(<-done, scheduler.Shutdown())
	}
	// Output:
	// sent the report <nil>
	// skipped it <nil>
	// skipped it <nil>
}
