package redlock_test

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/rig"
)

// What a Mutex promises, these tests ask of the other kinds of lock.

func TestEveryKindTakesOneRoundTripWhenUncontended(t *testing.T) {
	t.Parallel()
	forKinds(t, everyKind, 3, func(t *testing.T, bed *testbed, kind lockKind) {
		client, _ := bed.proxiedClient()
		watch := bed.monitor()
		lease := bed.holdEverywhere(kind.lock(client))
		if n := watch.next().requests(); n != len(bed.servers) {
			t.Fatalf("%d nodes had %d requests", len(bed.servers), n)
		}
		wantError(t, tryOnce(t.Context(), kind.rival(client)), redlock.ErrBusy)

		rig.Must(t, lease.Release())
		bed.waitOnlyCounters()
		if log := watch.next(); log.polls()+log.count("subscribe") > 0 {
			t.Fatalf("with nobody waiting, the client stood in line or subscribed: %q", log)
		}
	})
}

func TestEveryKindKeepsARivalOutOfANodeThatForgotIt(t *testing.T) {
	t.Parallel()
	forKinds(t, kindsBesideMutex, 3, func(t *testing.T, bed *testbed, kind lockKind) {
		holder := openClient(t, bed.networkTo(0, 1).addrs(), guarded()...)
		rival := openClient(t, bed.networkTo(1, 2).addrs(), guarded()...)
		bed.waitOutQuarantine()
		first := mustAcquire(t, kind.rival(holder))
		rig.Must(t, bed.servers[1].Start())

		mustAcquire(t, kind.lock(rival))
		if time.Now().Before(first.Until()) {
			t.Fatal("the rival entered while the first lease was valid")
		}
		wantError(t, first.Err(), redlock.ErrLost)
	})
}

func TestEveryKindIsRefusedByNodesInQuarantine(t *testing.T) {
	t.Parallel()
	bed := newTestbedOf(t, 3, rig.Config{})
	client := openClient(t, rig.Addrs(bed.servers), redlock.WithTTL(longTTL), redlock.WithNodeTimeout(rig.Timeout))
	for _, kind := range kindsBesideMutex {
		err := tryOnce(t.Context(), kind.lock(client))
		wantError(t, err, redlock.ErrNoQuorum, redlock.ErrQuarantined)
		wantNoMatch(t, err, redlock.ErrBusy)
	}
	bed.waitOnlyCounters()
}

func TestEveryKindRenewsWithANodeDown(t *testing.T) {
	t.Parallel()
	forKinds(t, kindsBesideMutex, 3, func(t *testing.T, bed *testbed, kind lockKind) {
		lease := bed.holdEverywhere(kind.lock(bed.client(), redlock.WithTTL(shortTTL)))
		bed.servers[0].Kill()
		waitRenewedPast(t, lease, lease.Until().Add(shortTTL+shortTTL/4))
		wantError(t, tryOnce(t.Context(), kind.rival(bed.client())), redlock.ErrBusy)
		rig.Must(t, lease.Release())
	})
}

func TestEveryKindRepairsEachNodeThatLosesIt(t *testing.T) {
	t.Parallel()
	forKinds(t, kindsBesideMutex, 3, func(t *testing.T, bed *testbed, kind lockKind) {
		lease := bed.holdEverywhere(kind.lock(bed.client()))
		keys := bed.servers[0].Admin.DBSize(t.Context()).Val()
		for _, s := range bed.servers {
			rig.Must(t, s.Admin.FlushAll(t.Context()).Err())
			rig.Must(t, lease.Extend(t.Context()))
			rig.Eventually(t, "the node has every key again", func() bool { return s.Admin.DBSize(t.Context()).Val() == keys })
		}
		wantError(t, tryOnce(t.Context(), kind.rival(bed.client())), redlock.ErrBusy)
		rig.Must(t, lease.Release())
		bed.waitOnlyCounters()
	})
}

func TestEveryKindLearnsThatItsKeyWasTaken(t *testing.T) {
	t.Parallel()
	forKinds(t, kindsBesideMutex, 3, func(t *testing.T, bed *testbed, kind lockKind) {
		lease := bed.holdEverywhere(kind.lock(bed.client(), redlock.WithTTL(2*shortTTL)))
		runOn(t, bed.servers[:2], "DEL", "k")
		// The rival has come and gone, and the lease must not carry on as if it had not.
		rig.Must(t, kind.rival(bed.client()).Do(patientContext(t), doNothing))

		cause := waitEnded(t, lease)
		wantError(t, cause, redlock.ErrLost)
		wantMention(t, cause, `"k" is gone`)
		wantError(t, lease.Extend(t.Context()), redlock.ErrLost)
		wantError(t, lease.Release(), redlock.ErrLost)
		bed.waitOnlyCounters()
	})
}

func TestEveryKindIsToldOfACutBeforeARivalEnters(t *testing.T) {
	t.Parallel()
	forKinds(t, kindsBesideMutex, 3, func(t *testing.T, bed *testbed, kind lockKind) {
		client, proxies := bed.proxiedClient(redlock.WithTTL(shortTTL))
		lease := bed.holdEverywhere(kind.lock(client))
		proxies.each((*rig.Proxy).Cut)

		rival := mustAcquire(t, kind.rival(bed.client()))
		if time.Now().Before(lease.Until()) {
			t.Fatal("the rival entered while the first lease was valid")
		}
		wantError(t, waitEnded(t, lease), redlock.ErrLost)
		rig.Must(t, rival.Release())
		bed.waitOnlyCounters()
	})
}

func TestEveryKindExpiresWithoutATrace(t *testing.T) {
	t.Parallel()
	forKinds(t, kindsBesideMutex, 1, func(t *testing.T, bed *testbed, kind lockKind) {
		for _, limit := range []redlock.LockOption{redlock.WithoutRenewal(), redlock.WithMaxHold(shortTTL / 4)} {
			lease := mustAcquire(t, kind.lock(bed.client(), redlock.WithTTL(shortTTL/4), limit))
			wantError(t, waitEnded(t, lease), redlock.ErrLost)
			bed.waitOnlyCounters()
		}
	})
}

func TestEveryKindRollsBackAMinorityOfGrants(t *testing.T) {
	t.Parallel()
	forKinds(t, kindsBesideMutex, 3, func(t *testing.T, bed *testbed, kind lockKind) {
		runOn(t, bed.servers[:2], "SET", "k", "someone else")
		client, proxies := bed.proxiedClient()
		proxies[:2].each(delayRepliesUntilHealed)
		try := inBackground(func() error { return tryOnce(t.Context(), kind.lock(client)) })
		bed.waitCopies("k", 3)
		proxies.heal(t)

		wantError(t, receive(t, try), redlock.ErrBusy)
		wantValue(t, bed.servers[:2], "k", "someone else")
		runOn(t, bed.servers[:2], "DEL", "k")
		bed.waitOnlyCounters()
	})
}

func numberedKeys(n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = strconv.Itoa(i)
	}
	return keys
}

func TestEveryKindRefusesWhatIsPastItsLimits(t *testing.T) {
	t.Parallel()
	proxies := newTestbedOf(t, 1, rig.Config{}).network()
	client := openClient(t, proxies.addrs())
	refuse := func(lock *redlock.Lock, words ...string) {
		t.Helper()
		wantInvalid(t, lock.Do(patientContext(t), mustNotRun(t)), words...)
	}

	refuse(client.MultiMutex(nil), "0 keys", "1024")
	refuse(client.MultiMutex(numberedKeys(1025)), "1025 keys", "1024")
	for _, permits := range []int{0, -1, 1025, math.MaxInt} {
		refuse(client.Semaphore("k", permits), fmt.Sprint(permits, " permits"), "1024")
	}
	for key, why := range map[string]string{"": "0 bytes", strings.Repeat("x", 4097): "4097 bytes", "a~redlock~b": "reserved"} {
		refuse(client.MultiMutex([]string{"a", key, "z"}), why)
		refuse(client.ReadMutex(key), why)
		refuse(client.Semaphore(key, 2), why)
	}
	for _, kind := range kindsBesideMutex {
		refuse(kind.lock(client, redlock.WithTTL(30)), "30ns")
		refuse(kind.lock(client, redlock.WithTTL(time.Hour)), "MaxTTL")
		refuse(kind.lock(client, redlock.WithLabel(strings.Repeat("x", 257))), "257 bytes")
	}
	if n := proxies.requestBytes(); n > 0 {
		t.Fatalf("%d bytes were sent", n)
	}
}

func TestReadersAndPermitsTakeAnyKeyLabelAndTTL(t *testing.T) {
	t.Parallel()
	bed := newTestbedOf(t, 1, rig.Config{})
	client := bed.client(redlock.WithTTL(thirtyDays))
	for _, text := range []string{"#0", "0:", ":", "\x00\xff", "line\r\nbreak", "}{", "%d", strings.Repeat("x", 4096)} {
		label := redlock.WithLabel(text[:min(len(text), 256)])
		for _, lock := range []*redlock.Lock{client.ReadMutex(text, label), client.Semaphore(text, 2, label)} {
			first, second := mustAcquire(t, lock), mustAcquire(t, lock)
			rig.Must(t, first.Release())
			rig.Must(t, second.Extend(t.Context()))
			wantError(t, tryOnce(t.Context(), client.Mutex(text)), redlock.ErrBusy)
			rig.Must(t, second.Release())
		}
	}
	bed.waitOnlyCounters()
}
