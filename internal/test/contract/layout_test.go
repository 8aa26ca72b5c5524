package contract

import (
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/test/rig"
	"github.com/redlock/redlock/internal/test/rig/testbed"
)

// The names and values here are written out on purpose. Clients of different
// versions share the nodes, so a change that fails these tests breaks exclusion
// or restarts the fences.

func TestStoredFormat(t *testing.T) {
	t.Parallel()
	bed := testbed.NewOf(t, 1, rig.Config{})
	node := bed.Servers[0].Admin
	for _, c := range []struct{ prefix, key, lock, counter, shadows string }{
		{"", "account:42", "account:42", "~redlock~{534}fence", shadowsKey},
		{"Lock:", "account:42", "Lock:account:42", "Lock:~redlock~{ia5}fence", "Lock:~redlock~{1bz}shadows"},
		{"", "{user:7}:cart", "{user:7}:cart", "~redlock~{3au}fence", shadowsKey},
		{"", "{user:7}:orders", "{user:7}:orders", "~redlock~{3au}fence", shadowsKey},
		{"", "a{}b}", "a{}b}", "~redlock~{caj}fence", shadowsKey},
		{"{app}", "account:42", "{app}account:42", "{app}~redlock~{a4x}fence", "{app}~redlock~{1bz}shadows"},
	} {
		rig.RunOn(t, bed.Servers, "FLUSHALL")
		client := bed.Client(redlock.WithPrefix(c.prefix))
		lease := testbed.Acquire(t, client.Mutex(c.key, redlock.WithTTL(time.Minute+999*time.Microsecond), redlock.WithLabel("req:9")))

		wantKeys(t, node, slices.Sorted(slices.Values([]string{c.lock, c.counter, c.shadows}))...)
		wantPattern(t, node.HGet(t.Context(), c.shadows, c.lock).Val(), `\d{13} \d{13}  `+regexp.QuoteMeta(node.Get(t.Context(), c.lock).Val()))
		if value := node.Get(t.Context(), c.lock).Val(); !regexp.MustCompile(`^redlock:[\w-]{22}\.t\w{8}:60000:req:9$`).MatchString(value) {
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
		rig.WantValue(t, bed.Servers, c.counter, fence)
		if left := node.PTTL(t.Context(), c.counter).Val(); left != -1 {
			t.Errorf("the counter expires in %v", left)
		}
	}
}

func TestStoredFormatOfTheMarkerAndOfABar(t *testing.T) {
	t.Parallel()
	bed := newOldBed(t, 1, time.Hour)
	node, client := bed.Servers[0].Admin, testbed.Open(t, rig.Addrs(bed.Servers))
	lease := testbed.Acquire(t, client.Mutex("k"))
	wantPattern(t, node.HGet(t.Context(), shadowsKey, "~redlock~").Val(), `[0-9a-f]{40}:0/\d+\.\d+ \d{13} \d{13} none`)
	value := node.Get(t.Context(), "k").Val()
	revoke(t, client, "k", lease)
	wantPattern(t, node.HGet(t.Context(), shadowsKey, value+"~redlock~{k}barred:k").Val(), `\d{13} \d{13} bar `)
}

func TestDefaultLabelIsHostAndProcess(t *testing.T) {
	t.Parallel()
	bed := testbed.NewOf(t, 1, rig.Config{})
	testbed.Acquire(t, bed.Client().Mutex("k"))
	host, err := os.Hostname()
	rig.Must(t, err)
	want := ":" + host + ":" + strconv.Itoa(os.Getpid())
	if value := bed.Servers[0].Admin.Get(t.Context(), "k").Val(); !strings.HasSuffix(value, want) {
		t.Fatalf("lock value = %q; want it to end in %q", value, want)
	}
}

func TestEachAcquireHasAFreshToken(t *testing.T) {
	t.Parallel()
	bed := testbed.NewOf(t, 1, rig.Config{})
	lock := bed.Client().Mutex("k")
	seen := make(map[string]bool)
	for range 100 {
		lease := testbed.Acquire(t, lock)
		value := bed.Servers[0].Admin.Get(t.Context(), "k").Val()
		if seen[value] {
			t.Fatalf("%q was used twice", value)
		}
		seen[value] = true
		rig.Must(t, lease.Release())
	}
}

func TestLockAndPlainSetNXExcludeEachOther(t *testing.T) {
	t.Parallel()
	bed := testbed.NewOf(t, 1, rig.Config{})
	lock := bed.Client(redlock.WithPrefix("Lock:")).Mutex("k")
	plainLock := func() bool {
		return bed.Servers[0].Admin.Do(t.Context(), "SET", "Lock:k", "token", "NX", "PX", testbed.LongTTL.Milliseconds()).Val() == "OK"
	}

	lease := testbed.Acquire(t, lock)
	if plainLock() {
		t.Fatal("SET NX took a held lock")
	}
	rig.Must(t, lease.Release())
	if !plainLock() {
		t.Fatal("SET NX was refused a free lock")
	}
	rig.WantError(t, testbed.TryOnce(t.Context(), lock), redlock.ErrBusy)
	rig.Must(t, testbed.TryOnce(t.Context(), bed.Client(redlock.WithPrefix("Other:")).Mutex("k")))
}

func TestKeyOfAnotherTypeIsBusyAndUntouched(t *testing.T) {
	t.Parallel()
	bed := testbed.NewOf(t, 1, rig.Config{})
	lock := bed.Client().Mutex("k")
	lease := testbed.Acquire(t, lock)
	rig.RunOn(t, bed.Servers, "DEL", "k")
	rig.RunOn(t, bed.Servers, "HSET", "k", "field", "data")

	rig.WantError(t, testbed.TryOnce(t.Context(), lock), redlock.ErrBusy)
	rig.WantError(t, lease.Extend(t.Context()), redlock.ErrLost)
	rig.WantError(t, lease.Release(), redlock.ErrLost)
	if got := bed.Servers[0].Admin.HGet(t.Context(), "k", "field").Val(); got != "data" {
		t.Fatalf("the hash now holds %q", got)
	}
}

func TestKeysAndLabelsAreAnyBytes(t *testing.T) {
	t.Parallel()
	bed := testbed.NewOf(t, 1, rig.Config{})
	client, rival := bed.Client(), bed.Client()
	// All are held together, so no two may be taken for the same key.
	for _, text := range []string{
		"k", "K", "k ", " ", "\x00", "\xff\xfe", "line\r\nbreak", "口座", "%s %d", `'"\]]`, "*", "{", "}{", "{}", "0", "redlock:",
	} {
		lease, err := client.Mutex(text, redlock.WithLabel(text)).TryAcquire(t.Context())
		rig.Must(t, err)
		if value := bed.Servers[0].Admin.Get(t.Context(), text).Val(); !strings.HasSuffix(value, ":"+text) {
			t.Fatalf("value of %q = %q", text, value)
		}
		rig.WantError(t, testbed.TryOnce(t.Context(), rival.Mutex(text)), redlock.ErrBusy)
		rig.Must(t, lease.Extend(t.Context()))
		defer func() {
			rig.Must(t, lease.Release())
			bed.WaitCopies(text, 0)
		}()
	}
}
