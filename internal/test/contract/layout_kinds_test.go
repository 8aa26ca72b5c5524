package contract

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/test/rig"
	"github.com/redlock/redlock/internal/test/rig/testbed"
)

// As in layout_test.go, names and values are written out because clients of different versions
// share the nodes.

// wantPattern returns the groups of a pattern that all of text must match.
func wantPattern(t *testing.T, text, pattern string) []string {
	t.Helper()
	match := regexp.MustCompile("^" + pattern + "$").FindStringSubmatch(text)
	if match == nil {
		t.Fatalf("%q does not match %s", text, pattern)
	}
	return match[1:]
}

func wantKeys(t *testing.T, node *redis.Client, want ...string) {
	t.Helper()
	if keys := slices.Sorted(slices.Values(node.Keys(t.Context(), "*").Val())); !slices.Equal(keys, want) {
		t.Fatalf("keys = %q; want %q", keys, want)
	}
}

func TestStoredFormatOfReadersAndPermits(t *testing.T) {
	t.Parallel()
	const lock, holders = "Lock:account:42", "Lock:~redlock~{ia5}holders:account:42"
	const shadows, value = "Lock:~redlock~{1bz}shadows", `redlock:[\w-]{22}\.t\w{8}:60000:req:9`
	bed := testbed.NewOf(t, 1, rig.Config{})
	node := bed.Servers[0].Admin
	client := bed.Client(redlock.WithPrefix("Lock:"), redlock.WithTTL(time.Minute), redlock.WithLabel("req:9"))

	for _, c := range []struct {
		lock    *redlock.Lock
		sign    string
		members []string // with two holders, sorted
	}{
		{client.ReadMutex("account:42"), "Lock:~redlock~readers", []string{":" + value, ":" + value}},
		{client.Semaphore("account:42", 2), "Lock:~redlock~permits:2", []string{"#0", "#1", "0:" + value, "1:" + value}},
	} {
		earliest := time.Now().Add(time.Minute).UnixMilli()
		leases := takePermits(t, c.lock, 2)
		latest := time.Now().Add(time.Minute).UnixMilli()

		wantKeys(t, node, lock, shadows, holders)
		mode, fields := strings.TrimPrefix(c.sign, "Lock:~redlock~"), node.HGetAll(t.Context(), shadows).Val()
		wantPattern(t, fields[lock], `\d{13} \d{13} `+mode+" "+value)
		wantPattern(t, fields[holders], `\d{13} \d{13} key `+lock)
		rig.WantValue(t, bed.Servers, lock, c.sign)
		members := slices.Sorted(slices.Values(node.ZRange(t.Context(), holders, 0, -1).Val()))
		if len(members) != len(c.members) {
			t.Fatalf("holders = %q; want %q", members, c.members)
		}
		for i, member := range members {
			wantPattern(t, member, c.members[i])
			if _, own, isHolder := strings.Cut(member, ":"); isHolder {
				wantPattern(t, fields[own+holders], `\d{13} \d{13} `+mode+" "+regexp.QuoteMeta(own))
			}
			if expiry := int64(node.ZScore(t.Context(), holders, member).Val()); expiry < earliest || expiry > latest {
				t.Errorf("score of %q = %d; want its expiry, from %d to %d", member, expiry, earliest, latest)
			}
		}
		if left := node.PTTL(t.Context(), lock).Val(); left < rig.Timeout || left > time.Minute {
			t.Errorf("the lock has %v to live; want nearly a minute", left)
		}
		for _, key := range []string{shadows, holders} {
			if left := node.PTTL(t.Context(), key).Val(); left != -1 {
				t.Errorf("%s expires in %v", key, left)
			}
		}

		for _, lease := range leases {
			rig.Must(t, lease.Release())
		}
		wantKeys(t, node)
	}
}

func TestStoredFormatOfTheLine(t *testing.T) {
	t.Parallel()
	const lock, line = "Lock:account:42", "Lock:~redlock~{ia5}line:account:42"
	bed := testbed.NewOf(t, 1, rig.Config{})
	node := bed.Servers[0].Admin
	rig.RunOn(t, bed.Servers, "SET", lock, "someone else")
	prefix := redlock.WithPrefix("Lock:")
	modes := []string{"", "readers", "permits:7"}
	start := time.Now()
	for i, waitFor := range []*redlock.Lock{
		bed.Client(prefix).Mutex("account:42"), bed.Client(prefix).ReadMutex("account:42"), bed.Client(prefix).Semaphore("account:42", 7),
	} {
		startWaiter(t.Context(), t, waitFor)
		waitMembers(bed, line, i+1)
	}
	waitSubscribers(bed, len(modes))

	wantKeys(t, node, lock, line)
	const lifetime = 1200 * time.Millisecond
	if left := node.PTTL(t.Context(), line).Val(); left <= 0 || left > lifetime {
		t.Errorf("the line has %v to live; want %v at most", left, lifetime)
	}
	places, channels := node.ZRangeWithScores(t.Context(), line, 0, -1).Val(), node.PubSubChannels(t.Context(), "*").Val()
	end := time.Now()
	for i, mode := range modes {
		fields := wantPattern(t, places[i].Member.(string), `(\d{16})(\d{16})(\d{13})`+mode)
		arrival, _ := strconv.ParseInt(fields[0], 10, 64)
		lapse, _ := strconv.ParseInt(fields[2], 10, 64)
		switch {
		case places[i].Score != 0:
			t.Errorf("place %v has a score, so the line does not sort by ticket", places[i])
		case arrival < start.UnixMicro() || arrival > end.UnixMicro():
			t.Errorf("place %v does not start with its arrival in microseconds", places[i])
		case lapse < start.Add(lifetime).UnixMilli() || lapse > end.Add(lifetime).UnixMilli():
			t.Errorf("place %v does not lapse %v after a poll", places[i], lifetime)
		case !slices.Contains(channels, "Lock:~redlock~wake:"+fields[1]):
			t.Errorf("none of the channels %q is that of place %v", channels, places[i])
		}
	}
}

func TestPlaceOfAnotherVersionIsHonouredAndWoken(t *testing.T) {
	t.Parallel()
	const line, client = "~redlock~{534}line:account:42", "0000000000000042"
	const ticket = "1700000000000000" + client
	bed := testbed.NewOf(t, 1, rig.Config{})
	lock := bed.Client().Mutex("account:42")
	wakeUps := bed.Servers[0].Admin.Subscribe(t.Context(), "~redlock~wake:"+client)
	t.Cleanup(func() { _ = wakeUps.Close() })
	waitSubscribers(bed, 1)

	lease := testbed.Acquire(t, lock)
	lapsed, live := "1600000000000000"+client+"1600000001200", fmt.Sprint(ticket, time.Now().Add(25*time.Second).UnixMilli())
	rig.RunOn(t, bed.Servers, "ZADD", line, 0, lapsed, 0, live)
	rig.Must(t, lease.Release())
	if message := rig.Receive(t, wakeUps.Channel()); message.Payload != ticket {
		t.Fatalf("wake-up = %q; want the ticket %q", message.Payload, ticket)
	}
	rig.RunOn(t, bed.Servers, "ZADD", line, 0, live) // as its poll would, since the wake-up has shortened it
	rig.WantError(t, testbed.TryOnce(t.Context(), lock), redlock.ErrBusy)

	rig.RunOn(t, bed.Servers, "ZREMRANGEBYLEX", line, "["+ticket, "+")
	rig.Must(t, testbed.TryOnce(t.Context(), lock))
}
