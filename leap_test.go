package redlock

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redlock/redlock/internal/script"
)

// These tests are of suspends, steps and pauses, in which a client's two clocks part.

func TestTimingASuspendEndsLeasesAtOnce(t *testing.T) {
	onStage(t, func(s *stage) {
		asked := s.acquire("k")
		synctest.Wait()
		s.wallOffset.Store(int64(4 * time.Second))
		s.at("after a short suspend, the validity ends", asked.Until(), defaultValidity-4*time.Second)
		s.wallOffset.Store(int64(time.Hour))
		s.is("a lease that is asked", asked.Err(), ErrLost)
	})
	onStage(t, func(s *stage) {
		watched := s.acquire("k")
		synctest.Wait()
		s.wallOffset.Store(int64(time.Hour))
		<-watched.Context().Done()
		s.at("the context of a lease that nobody asks ended", time.Now(), longestSleep)
	})
}

// The keeper looks at its grants when it notices a suspend. One that a round brings afterwards must allow for it too.
func TestTimingASuspendDuringARoundCounts(t *testing.T) {
	const suspend, roundTrip = 8 * time.Second, 600 * milli
	const end = defaultValidity - suspend
	suspendSoon := func(s *stage) {
		s.set(manner{delay: roundTrip}, 0, 1, 2, 3, 4)
		time.AfterFunc(milli, func() { s.wallOffset.Store(int64(suspend)) })
	}
	endsAt := func(s *stage, lease *Lease, want time.Duration) {
		s.t.Helper()
		s.at("the validity ends", lease.Until(), want)
		<-lease.Context().Done()
		s.at("the context ended", time.Now(), want)
	}
	read := func(s *stage, opts ...LockOption) *Lease { // a mutex would refuse so stale a fence
		s.acquire("keeps the keeper awake")
		suspendSoon(s)
		lease, err := s.ReadMutex("k", opts...).TryAcquire(s.t.Context())
		if err != nil {
			s.t.Fatal(err)
		}
		return lease
	}
	// The grant is due as soon as it is won, and may be renewed before its lease is handed out, even with WithoutRenewal.
	readUnrenewed := func(s *stage, opt LockOption) *Lease {
		time.AfterFunc(milli, func() { s.set(manner{failure: errDown}, 0, 1, 2, 3, 4) })
		return read(s, opt)
	}
	for name, story := range map[string]func(*stage){
		"an acquire": func(s *stage) { endsAt(s, readUnrenewed(s, WithoutRenewal()), end) },
		"an acquire whose MaxHold is the sooner by the monotonic clock": func(s *stage) {
			endsAt(s, readUnrenewed(s, WithMaxHold(5*time.Second)), end)
		},
		"an acquire that is then renewed in time": func(s *stage) {
			lease := read(s)
			time.Sleep(time.Minute)
			s.is("the lease", lease.Err(), nil)
		},
		"Extend": func(s *stage) {
			lease := s.acquire("k", WithoutRenewal())
			time.Sleep(100 * milli)
			suspendSoon(s)
			s.is("Extend", lease.Extend(s.t.Context()), nil)
			endsAt(s, lease, 100*milli+end)
		},
	} {
		t.Run(name, func(t *testing.T) { onStage(t, story) })
	}
}

func TestTimingAClockThatIsSetBackHidesNoSuspend(t *testing.T) {
	const back, suspend = -30 * time.Second, 5 * time.Second
	for _, leaps := range [][]time.Duration{{back, suspend}, {suspend, back}} {
		onStage(t, func(s *stage) {
			fixed, aged := s.acquire("a", WithoutRenewal()), s.acquire("b", WithMaxHold(8*time.Second))
			for _, leap := range leaps {
				synctest.Wait()
				s.wallOffset.Add(int64(leap))
				time.Sleep(time.Second)
			}
			s.at("the validity ends", fixed.Until(), defaultValidity-suspend)
			<-aged.Context().Done()
			s.at("the MaxHold ended", time.Now(), 8*time.Second-suspend)
			<-fixed.Context().Done()
			s.at("the context ended", time.Now(), defaultValidity-suspend)
		})
	}
}

func TestTimingALeapThatOnlyACallerSawIsActedOn(t *testing.T) {
	onStage(t, func(s *stage) {
		fixed, renewed := s.acquire("a", WithoutRenewal()), s.acquire("b")
		time.Sleep(milli)
		s.wallOffset.Store(int64(8 * time.Second))
		s.is("the leases", errors.Join(fixed.Err(), renewed.Err()), nil)
		s.wallOffset.Store(0)
		<-fixed.Context().Done()
		s.at("the context ended", time.Now(), fixed.Until().Sub(s.start))
		time.Sleep(time.Minute)
		s.is("the one that renews", renewed.Err(), nil)
	})
}

func TestTimingALeapThatOneLeaseSawCountsForAll(t *testing.T) {
	for _, leap := range []time.Duration{8 * time.Second, -8 * time.Second} {
		onStage(t, func(s *stage) {
			asked, other := s.acquire("a", WithoutRenewal()), s.acquire("b", WithoutRenewal())
			time.Sleep(milli)
			s.wallOffset.Store(int64(leap))
			s.nextReading.Store(new(func(mono time.Time) time.Time { // of which the keeper makes two, to be sure of a leap
				s.nextReading.Store(new(func(mono time.Time) time.Time {
					s.wallOffset.Store(0)
					return mono
				}))
				return mono
			}))
			s.is("the lease that saw it", asked.Err(), nil)
			<-other.Context().Done()
			s.at("the other's context ended", time.Now(), defaultValidity-leap.Abs())
		})
	}
}

func TestTimingARenewalAtTheInstantOfWakingCounts(t *testing.T) {
	onStage(t, func(s *stage) {
		lease := s.acquire("k", WithoutRenewal())
		s.wallOffset.Store(int64(5 * time.Second))
		s.is("Extend", lease.Extend(s.t.Context()), nil)
		s.at("the validity ends", lease.Until(), defaultValidity)
	})
}

func TestTimingAStepBackThatOnlyACallerSawIsActedOn(t *testing.T) {
	onStage(t, func(s *stage) {
		fixed, renewed := s.acquire("a", WithoutRenewal()), s.acquire("b")
		time.Sleep(milli)
		s.wallOffset.Store(int64(-8 * time.Second))
		s.is("the leases", errors.Join(fixed.Err(), renewed.Err()), nil)
		time.Sleep(milli)
		s.wallOffset.Store(0) // as a suspend would
		<-fixed.Context().Done()
		s.at("the context ended", time.Now(), defaultValidity-8*time.Second)
		s.is("the one that renews", renewed.Err(), nil)
	})
}

func TestTimingAGrantFromBetweenTwoStepsSeesALaterSuspend(t *testing.T) {
	const leap = 9 * time.Second
	for name, grant := range map[string]func(*stage, *Lease) *Lease{
		"an acquire": func(s *stage, _ *Lease) *Lease { return s.acquire("k", WithoutRenewal()) },
		"Extend": func(s *stage, older *Lease) *Lease {
			s.is("Extend", older.Extend(s.t.Context()), nil)
			return older
		},
	} {
		t.Run(name, func(t *testing.T) {
			onStage(t, func(s *stage) {
				older := s.acquire("older", WithoutRenewal())
				time.Sleep(10 * milli)
				s.wallOffset.Store(int64(leap))
				lease := grant(s, older)
				time.Sleep(10 * milli)
				s.wallOffset.Store(0)
				time.Sleep(2 * time.Second)
				s.wallOffset.Store(int64(leap))
				s.is("11 s into a TTL of 10 s, the lease", lease.Err(), ErrLost)
			})
		})
	}
}

// Newcomers wait while renewals do, so a client with many leases would stall at each step of its clock if all fell due then.
func TestTimingALeapBringsARenewalForwardByNoMoreThanItsLength(t *testing.T) {
	const usual = defaultTTL / 3
	for leap, due := range map[time.Duration]time.Duration{
		-time.Hour: usual, -20 * milli: usual, leapTolerance - milli: usual,
		20 * milli: usual - 20*milli, 2 * time.Second: usual - 2*time.Second, 5 * time.Second: longestSleep,
	} {
		t.Run(leap.String(), func(t *testing.T) {
			onStage(t, func(s *stage) {
				s.acquire("k")
				time.Sleep(milli)
				s.wallOffset.Store(int64(leap))
				time.Sleep(due - 2*milli)
				before := s.sent(0, script.Renew)
				time.Sleep(2 * milli)
				if after := s.sent(0, script.Renew); before != 0 || after != 1 {
					t.Errorf("%d renewals just before %v and %d just after; want 0 and 1", before, due, after)
				}
			})
		})
	}
}

func TestTimingSmallLeapsAddUp(t *testing.T) {
	const leaps, each = 36, leapTolerance - milli
	onStage(t, func(s *stage) {
		lease := s.acquire("k", WithoutRenewal())
		time.Sleep(milli)
		for range leaps {
			s.wallOffset.Add(int64(each))
			time.Sleep(longestSleep)
		}
		<-lease.Context().Done()
		s.at("the context ended", time.Now().Truncate(time.Microsecond), defaultValidity-leaps*each) // as the wall clock is read
	})
}

func TestTimingAStepBackAfterASmallGainHidesNoSuspend(t *testing.T) {
	const gain = leapTolerance - milli
	onStage(t, func(s *stage) {
		s.wallOffset.Store(int64(gain))
		lease := s.acquire("k", WithoutRenewal(), WithTTL(time.Second))
		time.Sleep(milli)
		s.wallOffset.Store(int64(-gain))
		time.Sleep(599 * milli)
		s.wallOffset.Add(int64(400 * milli))
		s.is("a whole TTL later, the lease", lease.Err(), ErrLost)
	})
}

// onQuietStage leaves the next reading of the clocks to the keeper. The batcher looks at its streams only a quarter of a
// second after a request.
func onQuietStage(t *testing.T, story func(s *stage)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { story(newStage(t, WithNodeTimeout(time.Minute))) })
}

func TestTimingAPauseAfterTheKeepersLookDoesNotDelayTheNext(t *testing.T) {
	onQuietStage(t, func(s *stage) {
		lease := s.acquire("k", WithoutRenewal(), WithTTL(500*milli))
		time.Sleep(100 * milli)
		s.nextReading.Store(new(func(mono time.Time) time.Time {
			time.Sleep(200 * milli)
			return mono
		}))
		<-lease.Context().Done()
		s.at("the context ended", time.Now(), 493*milli)
	})
}

func TestTimingAPauseInsideAReadingOfTheClocksIsNoLeap(t *testing.T) {
	onQuietStage(t, func(s *stage) {
		lease := s.acquire("k", WithoutRenewal())
		time.Sleep(600 * milli) // past the batcher's looks after the acquire and the announcement, which fall on the keeper's
		s.nextReading.Store(new(func(time.Time) time.Time {
			time.Sleep(5 * time.Second)
			return time.Now()
		}))
		time.Sleep(6 * time.Second)
		s.at("the validity ends", lease.Until(), defaultValidity)
	})
}

func TestLeapsOfCenturiesDoNotOverflowTheSteadyClock(t *testing.T) {
	const centuries = 250 * 365 * 24 * time.Hour
	mono, wall := time.Now(), int64(0)
	clock := newSteadyClock(func() (time.Time, int64) { return mono, wall })
	for range 3 {
		before := clock.now()
		wall += centuries.Microseconds()
		if after := clock.now(); after.steady < before.steady+longestTTL {
			t.Fatalf("a leap took the steady clock from %v to %v", before.steady, after.steady)
		}
		wall = 0
	}
}
