package redlock_test

import (
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/rig"
)

// The names and values here are written out on purpose. Clients of different
// versions share the nodes, so a change that fails these tests breaks exclusion
// or restarts the fences.

func TestStoredFormat(t *testing.T) {
	t.Parallel()
	bed := newTestbedOf(t, 1, rig.Config{})
	node := bed.servers[0].Admin
	for _, c := range []struct{ prefix, key, lock, counter string }{
		{"", "account:42", "account:42", "~redlock~{534}fence"},
		{"Lock:", "account:42", "Lock:account:42", "Lock:~redlock~{ia5}fence"},
		{"", "{user:7}:cart", "{user:7}:cart", "~redlock~{3au}fence"},
		{"", "{user:7}:orders", "{user:7}:orders", "~redlock~{3au}fence"},
		{"", "a{}b}", "a{}b}", "~redlock~{caj}fence"},
		{"{app}", "account:42", "{app}account:42", "{app}~redlock~{a4x}fence"},
	} {
		runOn(t, bed.servers, "FLUSHALL")
		client := bed.client(redlock.WithPrefix(c.prefix))
		lease := mustAcquire(t, client.Mutex(c.key, redlock.WithTTL(time.Minute+999*time.Microsecond), redlock.WithLabel("req:9")))

		if keys := node.Keys(t.Context(), "*").Val(); len(keys) != 2 || !slices.Contains(keys, c.lock) || !slices.Contains(keys, c.counter) {
			t.Fatalf("keys = %q; want %q and %q", keys, c.lock, c.counter)
		}
		if value := node.Get(t.Context(), c.lock).Val(); !regexp.MustCompile(`^redlock:[\w-]{22}:60000:req:9$`).MatchString(value) {
			t.Errorf("lock value = %q", value)
		}
		if left := node.PTTL(t.Context(), c.lock).Val(); left < rig.Timeout || left > time.Minute {
			t.Errorf("the lock has %v to live; want nearly a minute", left)
		}
		fence := strconv.FormatInt(mustFence(t, lease, c.key), 10)

		rig.Must(t, lease.Release())
		if keys := node.Keys(t.Context(), "*").Val(); !slices.Equal(keys, []string{c.counter}) {
			t.Errorf("keys after the release = %q; want the counter alone", keys)
		}
		wantValue(t, bed.servers, c.counter, fence)
		if left := node.PTTL(t.Context(), c.counter).Val(); left != -1 {
			t.Errorf("the counter expires in %v", left)
		}
	}
}

func TestDefaultLabelIsHostAndProcess(t *testing.T) {
	t.Parallel()
	bed := newTestbedOf(t, 1, rig.Config{})
	mustAcquire(t, bed.client().Mutex("k"))
	host, err := os.Hostname()
	rig.Must(t, err)
	want := ":" + host + ":" + strconv.Itoa(os.Getpid())
	if value := bed.servers[0].Admin.Get(t.Context(), "k").Val(); !strings.HasSuffix(value, want) {
		t.Fatalf("lock value = %q; want it to end in %q", value, want)
	}
}

func TestEachAcquireHasAFreshToken(t *testing.T) {
	t.Parallel()
	bed := newTestbedOf(t, 1, rig.Config{})
	lock := bed.client().Mutex("k")
	seen := make(map[string]bool)
	for range 100 {
		lease := mustAcquire(t, lock)
		value := bed.servers[0].Admin.Get(t.Context(), "k").Val()
		if seen[value] {
			t.Fatalf("%q was used twice", value)
		}
		seen[value] = true
		rig.Must(t, lease.Release())
	}
}

func TestLockAndPlainSetNXExcludeEachOther(t *testing.T) {
	t.Parallel()
	bed := newTestbedOf(t, 1, rig.Config{})
	lock := bed.client(redlock.WithPrefix("Lock:")).Mutex("k")
	plainLock := func() bool {
		return bed.servers[0].Admin.Do(t.Context(), "SET", "Lock:k", "token", "NX", "PX", longTTL.Milliseconds()).Val() == "OK"
	}

	lease := mustAcquire(t, lock)
	if plainLock() {
		t.Fatal("SET NX took a held lock")
	}
	rig.Must(t, lease.Release())
	if !plainLock() {
		t.Fatal("SET NX was refused a free lock")
	}
	wantError(t, tryOnce(t.Context(), lock), redlock.ErrBusy)
	rig.Must(t, tryOnce(t.Context(), bed.client(redlock.WithPrefix("Other:")).Mutex("k")))
}

func TestKeyOfAnotherTypeIsBusyAndUntouched(t *testing.T) {
	t.Parallel()
	bed := newTestbedOf(t, 1, rig.Config{})
	lock := bed.client().Mutex("k")
	lease := mustAcquire(t, lock)
	runOn(t, bed.servers, "DEL", "k")
	runOn(t, bed.servers, "HSET", "k", "field", "data")

	wantError(t, tryOnce(t.Context(), lock), redlock.ErrBusy)
	wantError(t, lease.Extend(t.Context()), redlock.ErrLost)
	wantError(t, lease.Release(), redlock.ErrLost)
	if got := bed.servers[0].Admin.HGet(t.Context(), "k", "field").Val(); got != "data" {
		t.Fatalf("the hash now holds %q", got)
	}
}

func TestKeysAndLabelsAreAnyBytes(t *testing.T) {
	t.Parallel()
	bed := newTestbedOf(t, 1, rig.Config{})
	client, rival := bed.client(), bed.client()
	// All are held together, so no two may be taken for the same key.
	for _, text := range []string{
		"k", "K", "k ", " ", "\x00", "\xff\xfe", "line\r\nbreak", "口座", "%s %d", `'"\]]`, "*", "{", "}{", "{}", "0", "redlock:",
	} {
		lease, err := client.Mutex(text, redlock.WithLabel(text)).TryAcquire(t.Context())
		rig.Must(t, err)
		if value := bed.servers[0].Admin.Get(t.Context(), text).Val(); !strings.HasSuffix(value, ":"+text) {
			t.Fatalf("value of %q = %q", text, value)
		}
		wantError(t, tryOnce(t.Context(), rival.Mutex(text)), redlock.ErrBusy)
		rig.Must(t, lease.Extend(t.Context()))
		defer func() {
			rig.Must(t, lease.Release())
			bed.waitCopies(text, 0)
		}()
	}
}
