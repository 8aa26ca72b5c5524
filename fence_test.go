package redlock_test

import (
	"context"
	"fmt"
	"math/bits"
	"slices"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/rig"
	"github.com/redlock/redlock/internal/script"
)

// ahead is a counter that no proposal reaches before the year 2100, so that the
// counters alone decide the fence. Lua's tostring would lose its last digits.
const ahead int64 = 4_321_098_765_432_107

// counterOfK names the fence counter of the key "k", which most tests lock.
var counterOfK = script.NewKey("", "k").Fence

// setCounters sets the fence counter of key "k" on the first servers.
func (b *testbed) setCounters(counters ...int64) {
	b.t.Helper()
	for i, n := range counters {
		runOn(b.t, b.servers[i:i+1], "SET", counterOfK, n)
	}
}

// counters returns each server's fence counter, or 0 where there is none.
func (b *testbed) counters() []int64 {
	counters := make([]int64, len(b.servers))
	for i, s := range b.servers {
		counters[i], _ = s.Admin.Get(b.t.Context(), counterOfK).Int64()
	}
	return counters
}

func (b *testbed) waitCounters(want ...int64) {
	b.t.Helper()
	rig.Eventually(b.t, fmt.Sprint("the counters are ", want), func() bool { return slices.Equal(b.counters(), want) })
}

// nextFence takes the lock on "k", releases it, and returns the fence that it had.
func nextFence(t *testing.T, client *redlock.Client) int64 {
	t.Helper()
	lease := mustAcquire(t, client.Mutex("k"))
	fence := mustFence(t, lease, "k")
	rig.Must(t, lease.Release())
	return fence
}

func clockOffBy(offset time.Duration) redlock.Option {
	return redlock.WithSkewedClock(1, func() time.Duration { return offset })
}

func TestUsualFenceIsTheClockAndTakesOneRoundTrip(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	client, _ := bed.proxiedClient()
	bed.setCounters(1, 20, 300)
	runOn(t, bed.servers, "CONFIG", "RESETSTAT")

	before := time.Now().UnixMicro()
	fence := mustFence(t, mustAcquire(t, client.Mutex("k")), "k")
	if after := time.Now().UnixMicro(); fence < before || fence > after {
		t.Fatalf("fence = %d; want %d to %d", fence, before, after)
	}
	bed.waitCounters(fence, fence, fence, fence, fence)
	if n := bed.scriptCalls(); n != 5 {
		t.Fatalf("five nodes got %d requests", n)
	}
}

func TestFencesRiseUnderContentionWhateverTheClocks(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	const turns = 20
	offsets := []time.Duration{0, -time.Hour, time.Hour, 0}
	seen := make(chan int64, turns*len(offsets))
	group, ctx := errgroup.WithContext(patientContext(t))
	for _, offset := range offsets {
		lock := bed.client(clockOffBy(offset)).Mutex("k")
		group.Go(func() (err error) {
			for i := 0; i < turns && err == nil; i++ {
				err = lock.Do(ctx, func(ctx context.Context) error {
					fence, err := redlock.Fence(ctx, "k")
					seen <- fence
					return err
				})
			}
			return err
		})
	}
	rig.Must(t, group.Wait())
	close(seen)
	var last int64
	for fence := range seen {
		if fence <= last {
			t.Fatalf("fence %d followed %d", fence, last)
		}
		last = fence
	}
}

func TestFencesRiseAcrossAnyMajorities(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	bed.setCounters(ahead, ahead, ahead, ahead, ahead)
	var clients []*redlock.Client
	var firstNodes []int
	for members := range uint(1 << 5) {
		if bits.OnesCount(members) != 3 {
			continue
		}
		urls := rig.Addrs(bed.servers)
		for i := range urls {
			if members>>i&1 == 0 {
				urls[i] = rig.FreePort(t).Addr()
			}
		}
		clients = append(clients, openClient(t, urls, unguarded()...))
		firstNodes = append(firstNodes, bits.TrailingZeros(members))
	}

	for i, first := range clients {
		for _, second := range clients {
			// Failed attempts have run one counter far ahead, and second may not reach that node.
			lead := slices.Max(bed.counters()) + 1000
			rig.Must(t, bed.servers[firstNodes[i]].Admin.Set(t.Context(), counterOfK, lead, 0).Err())
			if a, b := nextFence(t, first), nextFence(t, second); a != lead+1 || b <= a {
				t.Fatalf("with a counter at %d, the fences were %d and then %d", lead, a, b)
			}
		}
	}
}

func TestLeaseWaitsForAMajorityToHaveItsFence(t *testing.T) {
	t.Parallel()
	bed := newTestbedOf(t, 3, rig.Config{})
	client, proxies := bed.proxiedClient(redlock.WithNodeTimeout(time.Second))
	bed.setCounters(ahead, ahead+10, ahead)
	proxies[2].Cut()
	delayRepliesUntilHealed(proxies[1])

	result := inBackground(func() error { return tryOnce(t.Context(), client.Mutex("k")) })
	bed.waitCopies("k", 2)
	proxies[:1].waitIdle(t)
	proxies[0].Cut() // after its grant and before the write-back
	rig.Must(t, proxies[1].Heal())
	wantError(t, receive(t, result), redlock.ErrNoQuorum)

	proxies.heal(t)
	bed.waitCopies("k", 0)
}

func TestWriteBackNeedsTheToken(t *testing.T) {
	t.Parallel()
	bed := newTestbedOf(t, 3, rig.Config{})
	client, proxies := bed.proxiedClient()
	bed.setCounters(ahead, ahead+10, ahead+20)
	proxies.each(delayRepliesUntilHealed)

	result := inBackground(func() error { return client.Mutex("k", redlock.WithMaxWait(0)).Do(t.Context(), mustNotRun(t)) })
	bed.waitCopies("k", 3)
	runOn(t, bed.servers, "DEL", "k") // as if it expired early
	proxies.heal(t)
	if err := receive(t, result); err == nil {
		t.Fatal("got a lease whose fence no majority has")
	}
	rig.Must(t, client.Close())
	bed.waitCounters(ahead+1, ahead+11, ahead+21)
}

func TestNodeThatGrantedAHigherFenceDoesNotBackALowerOne(t *testing.T) {
	t.Parallel()
	bed := newTestbedOf(t, 3, rig.Config{})
	client, proxies := bed.proxiedClient()
	bed.setCounters(ahead, ahead+10, ahead+20)
	proxies[1:].each(delayRepliesUntilHealed)

	result := inBackground(func() error { return tryOnce(t.Context(), client.Mutex("k")) })
	bed.waitCopies("k", 3)
	proxies[:1].waitIdle(t)
	proxies[0].Hang()
	rig.Must(t, proxies[1].Heal())
	rig.Eventually(t, "the write-back has set out", func() bool { return proxies[0].Traffic().Unanswered > 0 })
	proxies[0].Cut()
	rig.Must(t, proxies[2].Heal()) // it has the token, and would complete a majority
	wantError(t, receive(t, result), redlock.ErrNoQuorum)
}

func TestFencesAreExactToTheEndOfTheirRange(t *testing.T) {
	t.Parallel()
	const limit = 1 << 53
	bed := newTestbedOf(t, 2, rig.Config{})
	client := bed.client()
	bed.setCounters(7, limit-4)

	for want := int64(limit - 3); want < limit; want++ {
		if fence := nextFence(t, client); fence != want {
			t.Fatalf("fence = %d; want %d", fence, want)
		}
		wantValue(t, bed.servers, counterOfK, strconv.FormatInt(want, 10))
	}
	err := tryOnce(t.Context(), client.Mutex("k"))
	wantError(t, err, redlock.ErrNoQuorum)
	wantMention(t, err, "fence counter")
	bed.waitCopies("k", 0)
	wantValue(t, bed.servers, counterOfK, "9007199254740991")
}

func TestDamagedCounterIsNeverRestarted(t *testing.T) {
	t.Parallel()
	for _, text := range []string{"oops", "", "nan", "99999999999999999999"} {
		t.Run(text, func(t *testing.T) {
			t.Parallel()
			bed := newTestbedOf(t, 1, rig.Config{})
			runOn(t, bed.servers, "SET", counterOfK, text)
			wantError(t, tryOnce(t.Context(), bed.client().Mutex("k")), redlock.ErrNoQuorum)
			wantValue(t, bed.servers, counterOfK, text)
			bed.waitCopies("k", 0)
		})
	}
}

func TestWildClockCannotUseUpTheFences(t *testing.T) {
	t.Parallel()
	bed := newTestbedOf(t, 1, rig.Config{})
	err := bed.client(clockOffBy(250*365*24*time.Hour)).Mutex("k").Do(patientContext(t), mustNotRun(t))
	wantError(t, err, redlock.ErrInvalid)
	wantMention(t, err, "clock")
	bed.waitCounters(0)

	if fence := nextFence(t, bed.client(clockOffBy(-100*365*24*time.Hour))); fence != 1 {
		t.Fatalf("fence = %d from a clock before 1970; want 1", fence)
	}
}

func TestFencesRiseAfterEveryNodeLosesItsData(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	before := nextFence(t, bed.client())
	for _, s := range bed.servers {
		rig.Must(t, s.Start())
	}
	if after := nextFence(t, bed.client()); after <= before {
		t.Fatalf("fence %d followed %d", after, before)
	}
}

func TestFenceIsThatOfTheInnermostLeaseOnTheKey(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	client := bed.client()
	runOn(t, bed.servers, "SET", script.NewKey("", "a").Fence, ahead)
	a := mustAcquire(t, client.Mutex("a"))
	b := mustAcquireIn(a.Context(), t, client.Mutex("b"))
	elsewhere := mustAcquireIn(b.Context(), t, bed.client(redlock.WithPrefix("app:")).Mutex("a"))

	if got := mustFence(t, b, "a"); got != ahead+1 {
		t.Errorf("fence of a, seen through a lease on b = %d; want %d", got, ahead+1)
	}
	if got := mustFence(t, elsewhere, "a"); got >= ahead {
		t.Errorf("fence of the inner lease on a = %d, which is the outer one's", got)
	}
	for _, ctx := range []context.Context{t.Context(), a.Context()} {
		_, err := redlock.Fence(ctx, "b")
		wantError(t, err, redlock.ErrNotHeld)
	}
}
