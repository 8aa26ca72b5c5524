package contract

import (
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/rig"
	"github.com/redlock/redlock/internal/rig/testbed"
)

func leastHoldOutlastsRelease(s site) {
	rival := s.client()
	for key, least := range map[string]time.Duration{"above the TTL": 30 * 24 * time.Hour, "below the TTL": testbed.LongTTL / 2} {
		lease := testbed.Acquire(s.T, s.client().MultiMutex([]string{key, "beside " + key}, redlock.WithMinHold(least)))
		if valid := time.Until(lease.Until()); valid > testbed.LongTTL {
			s.Fatalf("the lease is valid for %v, which is above its TTL", valid)
		}
		rig.Must(s, lease.Release())
		for _, key := range []string{key, "beside " + key} {
			s.wantBusy(rival.Mutex(key))
			s.wantBusy(rival.ReadMutex(key))
			if left := mustInspect(s.T, rival, key).TimeLeft; left > least || left < least-rig.Timeout {
				s.Fatalf("%q has %v left; want about %v", key, left, least)
			}
		}
		rig.Must(s, rival.ForceRelease(s.Context(), key))
		rig.Must(s, testbed.TryOnce(s.Context(), rival.Mutex(key)))
	}
}

func TestLeastHoldEndsOnTime(t *testing.T) {
	t.Parallel()
	const ttl = 10 * time.Second
	for name, c := range map[string]struct {
		least, work, want time.Duration
		crashes           bool
	}{
		"a quick job":                  {least: 3 * time.Second, want: 3 * time.Second},
		"a hold of many TTLs":          {least: time.Minute, work: 25 * time.Second, want: time.Minute},
		"a release near the end":       {least: time.Minute, work: 58 * time.Second, want: time.Minute},
		"a job that outlasts its hold": {least: 3 * time.Second, work: 5 * time.Second, want: 5 * time.Second},
		"a crash in a long hold":       {least: time.Minute, crashes: true, want: time.Minute},
		"a crash in a short hold":      {least: time.Second, crashes: true, want: ttl},
	} {
		t.Run(name, func(t *testing.T) {
			testbed.InVirtualTime(t, 3, func(t *testing.T, b *testbed.Bed) {
				client, rival, start := b.Client(redlock.WithTTL(ttl)), b.Client(), time.Now()
				lease := testbed.Acquire(t, client.Mutex("cron", redlock.WithMinHold(c.least)))
				if time.Sleep(c.work); c.crashes {
					rig.Must(t, client.Close())
				} else {
					rig.Must(t, lease.Release())
				}
				for _, at := range []time.Duration{c.want / 2, c.want - 10*time.Millisecond} {
					if time.Sleep(at - time.Since(start)); at > c.work {
						rig.WantError(t, testbed.TryOnce(t.Context(), rival.Mutex("cron")), redlock.ErrBusy)
					}
				}
				time.Sleep(c.want + 10*time.Millisecond - time.Since(start))
				rig.Must(t, testbed.TryOnce(t.Context(), rival.Mutex("cron")))
			})
		})
	}
}

func TestLeastHoldIsRepaired(t *testing.T) {
	t.Parallel()
	b := testbed.NewOf(t, 3, rig.Config{})
	lease := testbed.Acquire(t, b.Client().Mutex("cron", redlock.WithMinHold(time.Hour)))
	b.WaitCopies("cron", 3)
	rig.RunOn(t, b.Servers[:1], "DEL", "cron")
	rig.Must(t, lease.Extend(t.Context()))
	b.WaitCopies("cron", 3)
	if left := b.Servers[0].Admin.PTTL(t.Context(), "cron").Val(); left < time.Hour-rig.Timeout {
		t.Fatalf("the repair lasts %v", left)
	}
}

// A roll-back can be lost, so an attempt must not ask for more than its TTL.
func TestAttemptThatFailsTakesNoLeastHold(t *testing.T) {
	t.Parallel()
	b := testbed.NewOf(t, 1, rig.Config{})
	client, network := b.ProxiedClient()
	network[0].HoldReplies()
	rig.InBackground(func() error {
		return testbed.TryOnce(t.Context(), client.Mutex("cron", redlock.WithMinHold(time.Hour)))
	})
	b.WaitCopies("cron", 1)
	if left := b.Servers[0].Admin.PTTL(t.Context(), "cron").Val(); left > testbed.LongTTL {
		t.Fatalf("an attempt that may yet fail has the key for %v", left)
	}
}

func TestLeastHoldIsForMutexes(t *testing.T) {
	t.Parallel()
	testbed.InVirtualTime(t, 1, func(t *testing.T, b *testbed.Bed) {
		client, hour := b.Client(redlock.WithMinHold(time.Hour)), redlock.WithMinHold(time.Hour)
		for _, lock := range []*redlock.Lock{
			client.ReadMutex("k", hour), client.Semaphore("k", 2, hour),
			client.Mutex("k", redlock.WithMinHold(9*time.Millisecond)), client.Mutex("k", redlock.WithMinHold(30*24*time.Hour+1)),
		} {
			rig.WantError(t, testbed.TryOnce(t.Context(), lock), redlock.ErrInvalid)
		}
		rig.Must(t, testbed.TryOnce(t.Context(), client.ReadMutex("k")))
		rig.Must(t, testbed.TryOnce(t.Context(), client.Mutex("k")))
		rig.WantError(t, testbed.TryOnce(t.Context(), client.Mutex("k")), redlock.ErrBusy)
	})
}

func TestReleaseInALeastHoldFindsALoss(t *testing.T) {
	t.Parallel()
	b := testbed.NewOf(t, 1, rig.Config{})
	lease := testbed.Acquire(t, b.Client().Mutex("cron", redlock.WithMinHold(time.Hour)))
	rig.Must(t, b.Client().ForceRelease(t.Context(), "cron"))
	next := testbed.Acquire(t, b.Client().Mutex("cron"))
	rig.WantError(t, lease.Release(), redlock.ErrLost)
	rig.Must(t, next.Release())
}

func TestCronJobTriesAgainAfterASplitVote(t *testing.T) {
	t.Parallel()
	testbed.InVirtualTime(t, 3, func(t *testing.T, b *testbed.Bed) {
		client := b.Client()
		// A key that is held on every node is not waited for.
		rig.RunOn(t, b.Servers, "SET", "held", "a holder", "PX", 1)
		rig.WantError(t, testbed.TryOnce(t.Context(), client.Mutex("held", redlock.WithMinHold(time.Minute))), redlock.ErrBusy)

		b.Cut(0) // so that each verdict waits for both of the other nodes
		for _, keys := range [][]string{{"alone"}, {"first", "second"}} {
			rig.RunOn(t, b.Servers[1:2], "SET", keys[len(keys)-1], "a rival that rolls back", "PX", 2)
			rig.WantError(t, testbed.TryOnce(t.Context(), client.MultiMutex(keys)), redlock.ErrBusy)
			rig.Must(t, testbed.TryOnce(t.Context(), client.MultiMutex(keys, redlock.WithMinHold(time.Minute))))
		}
	})
}

func TestReleaseLeavesTheLeastHoldOnEveryNode(t *testing.T) {
	t.Parallel()
	b := testbed.New(t)
	rig.RunOn(t, b.Servers[:1], "SET", "cron", "a rival that has yet to roll back")
	lease := testbed.Acquire(t, b.Client().Mutex("cron", redlock.WithMinHold(time.Hour)))
	b.WaitCopies("cron", 5)
	mustInspect(t, b.Client(), "cron")
	rig.RunOn(t, b.Servers[:1], "DEL", "cron")
	rig.RunOn(t, b.Servers[1:2], "PEXPIRE", "cron", 60_000) // as if the hold had not reached it
	rig.Must(t, lease.Release())
	for _, s := range b.Servers {
		rig.Eventually(t, s.Addr+" has the hold", func() bool { return s.Admin.PTTL(t.Context(), "cron").Val() > time.Hour-2*rig.Timeout })
	}
}

func TestLeastHoldOfANestedLockIsNeverIgnored(t *testing.T) {
	t.Parallel()
	testbed.InVirtualTime(t, 1, func(t *testing.T, b *testbed.Bed) {
		client, minute := b.Client(), redlock.WithMinHold(time.Minute)
		outer := testbed.Acquire(t, client.Mutex("k", minute))
		middle := testbed.AcquireIn(outer.Context(), t, client.MultiMutex([]string{"k", "plain"}))
		rig.Must(t, testbed.TryOnce(middle.Context(), client.Mutex("k", minute)))
		rig.WantError(t, testbed.TryOnce(middle.Context(), client.Mutex("k", redlock.WithMinHold(time.Hour))), redlock.ErrInvalid)
		rig.WantError(t, testbed.TryOnce(middle.Context(), client.Mutex("plain", minute)), redlock.ErrInvalid)
	})
}
