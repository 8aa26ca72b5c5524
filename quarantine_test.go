package redlock_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/rig"
)

func TestFreshNodesVoteOnlyAfterMaxTTL(t *testing.T) {
	t.Parallel()
	launched := time.Now()
	bed := newTestbedOf(t, 1, rig.Config{})
	const maxTTL = 2 * shortTTL // the lock's own TTL must not set the quarantine
	client := openClient(t, rig.Addrs(bed.servers), guarded(redlock.WithMaxTTL(maxTTL))...)

	err := tryOnce(t.Context(), client.Mutex("k"))
	wantError(t, err, redlock.ErrNoQuorum, redlock.ErrQuarantined)
	wantNoMatch(t, err, redlock.ErrBusy)

	mustAcquire(t, client.Mutex("k"))
	if age := time.Since(launched); age < maxTTL {
		t.Fatalf("the node voted at the age of %v; want %v at least", age, maxTTL)
	}
}

func TestQuarantineLastsTenSecondsAtLeastByDefault(t *testing.T) {
	t.Parallel()
	bed := newTestbedOf(t, 1, rig.Config{})
	bed.waitOutQuarantine()
	client := openClient(t, rig.Addrs(bed.servers), redlock.WithTTL(shortTTL))
	wantError(t, tryOnce(t.Context(), client.Mutex("k")), redlock.ErrQuarantined)
}

func TestNodeThatForgotALockDoesNotVoteARivalIn(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	left, right := bed.network(), bed.network()
	left[3:].each((*rig.Proxy).Cut)
	right[:2].each((*rig.Proxy).Cut)
	holder := openClient(t, left.addrs(), guarded()...)
	rival := openClient(t, right.addrs(), guarded()...)
	bed.waitOutQuarantine()
	// The rival has seen the shared node in good standing, and must not rely on that.
	rig.Must(t, rival.Mutex("another key").Do(patientContext(t), doNothing))

	first := mustAcquire(t, holder.Mutex("k"))
	firstFence := mustFence(t, first, "k")
	rig.Must(t, bed.servers[2].Start())

	second := mustAcquire(t, rival.Mutex("k"))
	if time.Now().Before(first.Until()) {
		t.Fatal("the rival entered while the first lease was valid")
	}
	wantError(t, first.Err(), redlock.ErrLost)
	if fence := mustFence(t, second, "k"); fence <= firstFence {
		t.Fatalf("fence = %d after %d", fence, firstFence)
	}
}

func TestQuarantinedNodeIsWrittenToButConfirmsNoRenewal(t *testing.T) {
	t.Parallel()
	bed := newTestbedOf(t, 3, rig.Config{})
	proxies := bed.network()
	const ttl = 2 * shortTTL
	client := openClient(t, proxies.addrs(), guarded(redlock.WithTTL(ttl), redlock.WithMaxTTL(ttl))...)
	for _, s := range bed.servers {
		rig.Must(t, s.WaitUptime(ttl+time.Second))
	}
	rig.Must(t, bed.servers[2].Start())

	lease := mustAcquire(t, client.Mutex("k"))
	bed.waitCopies("k", 3)
	proxies[0].Cut()
	wantError(t, lease.Extend(t.Context()), redlock.ErrNoQuorum)
	rig.Must(t, lease.Err())
}

func TestSnapshotDoesNotEndTheQuarantine(t *testing.T) {
	t.Parallel()
	bed := newTestbedOf(t, 1, rig.Config{})
	client := openClient(t, rig.Addrs(bed.servers), guarded()...)
	rig.Must(t, client.Mutex("k").Do(patientContext(t), doNothing))
	runOn(t, bed.servers, "SAVE") // all that a node in good standing has, but not the lock

	first := mustAcquire(t, client.Mutex("k", redlock.WithoutRenewal()))
	rig.Must(t, bed.servers[0].StartFromDisk())
	mustAcquire(t, openClient(t, rig.Addrs(bed.servers), guarded()...).Mutex("k"))
	if time.Now().Before(first.Until()) {
		t.Fatal("the rival entered while the first lease was valid")
	}
}

func TestLeaseOutlivesARollingRestart(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	client := openClient(t, rig.Addrs(bed.servers), guarded()...)
	bed.waitOutQuarantine()
	lease := mustAcquireIn(t.Context(), t, client.Mutex("k"))
	fence := mustFence(t, lease, "k")

	for i, s := range bed.servers {
		if i >= 2 { // two in quarantine at most
			rig.Must(t, bed.servers[i-2].WaitUptime(shortQuarantine))
		}
		rig.Must(t, s.Start())
		bed.waitCopies("k", 5)
		wantValue(t, bed.servers[i:i+1], counterOfK, strconv.FormatInt(fence, 10))
	}
	bed.waitOutQuarantine()

	rig.Must(t, lease.Extend(t.Context()))
	if got := mustFence(t, lease, "k"); got != fence {
		t.Fatalf("the fence changed from %d to %d", fence, got)
	}
	wantError(t, tryOnce(t.Context(), bed.client().Mutex("k")), redlock.ErrBusy)
	rig.Must(t, lease.Release())
}

func TestNodeThatHidesItsUptimeDoesNotVote(t *testing.T) {
	t.Parallel()
	bed := newTestbedOf(t, 3, rig.Config{})
	runOn(t, bed.servers, "ACL", "SETUSER", "default", "-info")

	err := tryOnce(t.Context(), openClient(t, rig.Addrs(bed.servers), guarded()...).Mutex("k"))
	wantError(t, err, redlock.ErrNoQuorum)
	wantMention(t, err, "INFO", "WithoutQuarantine")
	rig.Must(t, tryOnce(t.Context(), bed.client().Mutex("another key")))
}
