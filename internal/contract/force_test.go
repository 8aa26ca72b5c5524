package contract

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/rig"
	"github.com/redlock/redlock/internal/rig/testbed"
	"github.com/redlock/redlock/internal/script"
)

// forEachWayToHold runs a test on new servers for each way to hold the key "k".
func forEachWayToHold(t *testing.T, test func(t *testing.T, b *testbed.Bed, lock func(*redlock.Client) *redlock.Lock)) {
	t.Parallel()
	for name, lock := range map[string]func(*redlock.Client) *redlock.Lock{
		"mutex":  func(c *redlock.Client) *redlock.Lock { return c.Mutex("k") },
		"reader": func(c *redlock.Client) *redlock.Lock { return c.ReadMutex("k") },
		"permit": func(c *redlock.Client) *redlock.Lock { return c.Semaphore("k", 3) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, testbed.New(t), lock)
		})
	}
}

func TestForceReleaseHandsTheLockToAWaiter(t *testing.T) {
	t.Parallel()
	b := testbed.New(t)
	operator := b.Client()
	old := testbed.Acquire(t, b.Client().MultiMutex([]string{"k", "other"}))
	oldFence := mustFence(t, old, "k")
	var next *redlock.Lease
	waiter := b.Client().Mutex("k")
	wait := rig.InBackground(func() (err error) {
		next, err = waiter.Acquire(t.Context())
		return err
	})
	rig.Eventually(t, "the waiter is in line", func() bool { return mustInspect(t, operator, "k").Waiters == 1 })

	rig.Must(t, operator.ForceRelease(t.Context(), "k"))
	rig.Must(t, rig.Receive(t, wait))
	if fence := mustFence(t, next, "k"); fence <= oldFence {
		t.Errorf("fence = %d; want more than %d", fence, oldFence)
	}
	rig.WantError(t, old.Extend(t.Context()), redlock.ErrLost)
	rig.WantError(t, old.Release(), redlock.ErrLost)
	rig.Must(t, next.Extend(t.Context()))
}

func TestForceReleaseIsFoundByTheNextRenewal(t *testing.T) {
	forEachWayToHold(t, func(t *testing.T, b *testbed.Bed, lock func(*redlock.Client) *redlock.Lock) {
		lease := testbed.Acquire(t, lock(b.Client(redlock.WithTTL(shortTTL))))
		b.WaitCopies("k", 5)
		rig.Must(t, b.Client().ForceRelease(t.Context(), "k"))
		err := waitEnded(t, lease)
		rig.WantError(t, err, redlock.ErrLost)
		rig.WantMention(t, err, "gone from a majority")
	})
}

func TestForceReleaseEvictsEveryReaderAndPermit(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	b := testbed.NewOf(t, 1, rig.Config{})
	client := b.Client()
	for lock, holders := range map[*redlock.Lock]int{client.ReadMutex("k"): script.MaxBatch + 1, client.Semaphore("k", 8): 8} {
		leases := make([]*redlock.Lease, holders)
		for i := range leases {
			leases[i] = testbed.Acquire(t, lock)
		}
		rig.Must(t, client.ForceRelease(t.Context(), "k"))
		rig.Must(t, testbed.TryOnce(t.Context(), client.Mutex("k")))
		for _, lease := range leases {
			rig.WantError(t, lease.Extend(t.Context()), redlock.ErrLost)
		}
		rig.Must(t, testbed.TryOnce(t.Context(), lock)) // the marker bars the old grants alone
	}
}

// stallRepairs renews a lease on "k" that the last two nodes have lost, and leaves the repairs that
// follow in the network, until DeliverHeld.
func stallRepairs(b *testbed.Bed, lease *redlock.Lease, proxies rig.Network) {
	b.T.Helper()
	b.WaitCopies("k", 5)
	proxies.WaitIdle(b.T)
	rig.RunOn(b.T, b.Servers[3:], "FLUSHALL")
	replied := []int{proxies[3].Traffic().ReplyBytes, proxies[4].Traffic().ReplyBytes}
	proxies[3:].Each((*rig.Proxy).HoldReplies)
	rig.Must(b.T, lease.Extend(b.T.Context()))
	for i, p := range proxies[3:] {
		rig.Eventually(b.T, "the node has refused the renewal", func() bool { return p.Traffic().ReplyBytes > replied[i] })
		p.HoldRequests()
		p.DelayReplies(0)
		rig.Eventually(b.T, "the repair is on its way", func() bool { return p.Held() == 1 })
	}
}

// forceAllButTheFirst forces the release of "k" on four nodes of five. ForceRelease does not wait for a node that lags,
// whose request may not even have left the client, so this waits for the markers.
func forceAllButTheFirst(b *testbed.Bed) {
	b.T.Helper()
	rig.Must(b.T, clientOf(b, 1, 2, 3, 4).ForceRelease(b.T.Context(), "k"))
	b.WaitCopies(new(script.NewKey("", "k")).Barred(), 4)
}

func TestForceReleaseBarsARepairThatArrivesLate(t *testing.T) {
	forEachWayToHold(t, func(t *testing.T, b *testbed.Bed, lock func(*redlock.Client) *redlock.Lock) {
		holder, proxies := b.ProxiedClient()
		lease := testbed.Acquire(t, lock(holder))

		// Unopposed, these very requests bring the key back.
		stallRepairs(b, lease, proxies)
		proxies.Each((*rig.Proxy).DeliverHeld)
		b.WaitCopies("k", 5)

		// The operator misses one node, whose copy and the two repairs would make a majority again.
		stallRepairs(b, lease, proxies)
		forceAllButTheFirst(b)
		proxies.Each((*rig.Proxy).DeliverHeld)
		proxies.WaitIdle(t)

		if n := b.Copies("k"); n != 1 {
			t.Fatalf("%d nodes have the key; want only the one that the operator missed", n)
		}
		rig.WantError(t, lease.Extend(t.Context()), redlock.ErrLost)
		// After a refusal by the first node, a try would not wait for others that lag.
		rig.Must(t, testbed.TryOnce(t.Context(), clientOf(b, 1, 2, 3, 4).Mutex("k")))
	})
}

func TestForceReleaseOutlastsAnAcquireThatArrivesLate(t *testing.T) {
	forEachWayToHold(t, func(t *testing.T, b *testbed.Bed, lock func(*redlock.Client) *redlock.Lock) {
		holder, proxies := b.ProxiedClient(redlock.WithoutRenewal())
		rig.Must(t, testbed.TryOnce(t.Context(), holder.Mutex("connect")))
		proxies.WaitIdle(t)
		proxies[3:].Each((*rig.Proxy).HoldRequests)
		lease := testbed.Acquire(t, lock(holder))
		rig.Eventually(t, "two acquires are held", func() bool { return proxies[3].Held() > 0 && proxies[4].Held() > 0 })

		// The copy that the operator misses and the two late ones make a majority again.
		forceAllButTheFirst(b)
		proxies.Each((*rig.Proxy).DeliverHeld)
		b.WaitCopies("k", 3)

		rig.WantError(t, lease.Extend(t.Context()), redlock.ErrLost)
	})
}

func TestForceReleaseRacesARenewalWhoseRepliesAreLost(t *testing.T) {
	forEachWayToHold(t, func(t *testing.T, b *testbed.Bed, lock func(*redlock.Client) *redlock.Lock) {
		holder, proxies := b.ProxiedClient()
		lease := testbed.Acquire(t, lock(holder))
		b.WaitCopies("k", 5)
		proxies.WaitIdle(t)

		proxies.Each((*rig.Proxy).DropReplies)
		renewal := rig.InBackground(func() error { return lease.Extend(t.Context()) })
		rig.Eventually(t, "the renewal has reached every node", func() bool {
			return !slices.ContainsFunc(proxies, func(p *rig.Proxy) bool { return p.Traffic().Unanswered == 0 })
		})
		rig.Must(t, b.Client().ForceRelease(t.Context(), "k"))
		b.WaitCopies("k", 0)
		proxies.Each((*rig.Proxy).Disconnect)
		rig.WantError(t, rig.Receive(t, renewal), redlock.ErrNoQuorum)
		proxies.Heal(t)

		rig.Eventually(t, "a renewal gets through", func() bool { return lease.Extend(t.Context()) == nil || lease.Err() != nil })
		rig.WantError(t, lease.Err(), redlock.ErrLost)
		rig.Must(t, holder.Close()) // sends whatever it still has
		if n := b.Copies("k"); n != 0 {
			t.Fatalf("the key is back on %d nodes", n)
		}
	})
}

func TestForceReleaseMarkerOutlastsTheGrantAndExpires(t *testing.T) {
	t.Parallel()
	b := testbed.NewOf(t, 1, rig.Config{})
	testbed.Acquire(t, b.Client().Mutex("k"))
	// The operator's own TTL says nothing of the holder's.
	rig.Must(t, b.Client(redlock.WithTTL(shortTTL)).ForceRelease(t.Context(), "k"))
	key := script.NewKey("", "k")
	if left := b.Servers[0].Admin.PTTL(t.Context(), key.Barred()).Val(); left <= testbed.LongTTL || left > 3*testbed.LongTTL {
		t.Fatalf("the marker lasts %v; want somewhat more than the TTL of %v", left, testbed.LongTTL)
	}
}

func TestForceReleaseSparesWhoeverAcquiresMeanwhile(t *testing.T) {
	t.Parallel()
	b := testbed.NewOf(t, 1, rig.Config{})
	old := testbed.Acquire(t, b.Client().Mutex("k"))
	operator, proxies := b.ProxiedClient()
	replied := proxies[0].Traffic().ReplyBytes
	proxies.Each((*rig.Proxy).HoldReplies)
	force := rig.InBackground(func() error { return operator.ForceRelease(t.Context(), "k") })
	rig.Eventually(t, "the node has named the holder", func() bool { return proxies[0].Traffic().ReplyBytes > replied })

	rig.Must(t, old.Release())
	next := testbed.Acquire(t, b.Client().Mutex("k"))
	proxies.Heal(t)
	rig.Must(t, rig.Receive(t, force))
	rig.Must(t, next.Extend(t.Context()))
}

// A token that only a lagging node has would go unseen, and stay. In virtual time none lags.
func TestForceReleaseOfWhatIsNotOurLock(t *testing.T) {
	t.Parallel()
	testbed.InVirtualTime(t, 3, func(t *testing.T, b *testbed.Bed) {
		client := b.Client()
		rig.Must(t, client.ForceRelease(t.Context(), "free"))
		if keys := b.Servers[0].Admin.DBSize(t.Context()).Val(); keys != 0 {
			t.Fatalf("releasing a free key left %d keys", keys)
		}

		for i := range b.Servers {
			rig.RunOn(t, b.Servers[i:i+1], "SET", "foreign", fmt.Sprint("token ", i))
		}
		rig.Must(t, client.ForceRelease(t.Context(), "foreign"))
		b.WaitCopies("foreign", 0)

		rig.RunOn(t, b.Servers, "HSET", "data", "balance", 100)
		err := client.ForceRelease(t.Context(), "data")
		rig.WantError(t, err, redlock.ErrInvalid)
		rig.WantMention(t, err, `"data"`, "no lock", "DEL")
		b.WaitCopies("data", 3)
	})
}

func TestForceReleaseRemovesOtherLibrariesLocksWithOrWithoutExpiry(t *testing.T) {
	t.Parallel()
	b := testbed.NewOf(t, 1, rig.Config{})
	client := b.Client()
	const uuid = "7c9e6679-7425-40de-944b-e07fc1f90ae7"
	for maker, token := range map[string]string{
		"redsync":                    "q83vEjRWeJCrze8SNFZ4kA==",
		"redislock":                  "q83vEjRWeJCrze8SNFZ4-A",
		"redislock with JSON":        "q83vEjRWeJCrze8SNFZ4-A{\n  \"job\": 7\n}",
		"redislock with a sentence":  "qabvEjRWeJCrzeaSNFZakAthe report of the night shift",
		"redis-py":                   "7c9e6679742540de944be07fc1f90ae7",
		"PHP's uniqid":               "6588f2a1c3b7e",
		"PHP's serializer":           `s:13:"6588f2a1c3b7e";`,
		"a JSON serializer":          `"` + uuid + `"`,
		"Java, with a thread":        uuid + ":42",
		"ShedLock":                   "ADDED:2026-05-12T13:31:45.006Z@web-1",
		"Java's serializer":          "\xac\xed\x00\x05t\x00$" + uuid,
		"pickle":                     "\x80\x04\x88.",
		"pickle with a token":        "\x80\x04\x95(\x00\x00\x00\x00\x00\x00\x00\x8c$" + uuid + "\x94.",
		"a JSON serializer's note":   `"locked by the nightly report job"`,
		"random bytes":               "{\x9f\x00\xe2\n\x11\xfe<\x80 \xc3(\x07\xaa[}",
		"SETNX with 1":               "1",
		"SETNX with a time":          "1767225600.123",
		"SETNX with a date":          "Tue Dec 29 2026 16:26:10 GMT+0000 (Coordinated Universal Time)",
		"SETNX with a word":          "locked",
		"SETNX with nothing":         "",
		"SETNX with a line of input": "web-1 4182\n",
		"SETNX with a note":          "locked by the nightly report job",
		"SETNX with a thread's name": "<Thread(worker-1, started 1403)>",
		"SETNX with brackets":        "[web-1:4182]",
		"SETNX with its holder":      "acquired by worker on host web1",
		"SETNX with its purpose":     "the nightly report is in progress",
		"SETNX with a person":        "set by alice for the big migration",
		"SETNX with a Chinese note":  "已被夜间报表的工作进程锁定",
		"SETNX with a Spanish date":  "martes, 29 de diciembre de 2026, 16:26:10 hora de Madrid",
		"SETNX with two lines":       "web-1\n4182",
		"SETNX with labelled lines":  "pid: 4182\nhost: web-1",
		"SETNX with a Python dict":   "{'host': 'web-1', 'pid': 4182}",
		"SETNX with its address":     "http://web-1.internal:8080",
		"a UUID with lines":          uuid + "\nweb-1\n4182",
		"this library":               script.NewValue(script.Token{}, "1000", strings.Repeat("\x00", 256)),
	} {
		for _, expiry := range []time.Duration{0, time.Hour} {
			rig.Must(t, b.Servers[0].Admin.Set(t.Context(), maker, token, expiry).Err())
			if err := client.ForceRelease(t.Context(), maker); err != nil || b.Copies(maker) != 0 {
				t.Errorf("the lock of %s, with an expiry of %v, is still there: %v", maker, expiry, err)
			}
		}
	}
}

func TestForceReleaseLeavesDataAlone(t *testing.T) {
	t.Parallel()
	b := testbed.NewOf(t, 3, rig.Config{})
	client := b.Client(redlock.WithPrefix("app:"))
	rig.RunOn(t, b.Servers[:1], "PFADD", "visitors", "secret")
	for _, c := range []struct{ kind, value string }{
		{"JSON", `{"balance":100,"pin":"secret"}`},
		{"JSON", "\uFEFF[\r\n  1, 2\r\n]\r\n"},
		{"JSON", "{}"},
		{"XML", `<?xml version="1.0"?><account pin="secret"/>`},
		{"HTML", "<p>secret</p>"},
		{"PHP", `a:1:{s:3:"pin";s:6:"secret";}`},
		{"PHP", `O:4:"User":1:{s:3:"pin";s:6:"secret";}`},
		{"HyperLogLog", b.Servers[0].Admin.Get(t.Context(), "visitors").Val()},
		{"compressed", "\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\x03\x03\x00\x00\x00\x00\x00\x00\x00\x00\x00"},
		{"compressed", "\x28\xb5\x2f\xfd\x24\x00\x01\x00\x00\x99\xe9\xd8\x51"},
		{"compressed", "PK\x03\x04\x14\x00\x00\x00"},
		{"image", "\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR"},
		{"image", "GIF89a\x01\x00\x01\x00\x00\x00\x00;"},
		{"pickled", "\x80\x04\x95\x13\x00\x00\x00\x00\x00\x00\x00}\x94\x8c\x03pin\x94\x8c\x06secret\x94s."},
		{"pickled", "\x80\x02]q\x00(K\x01K\x02e."},
		{"JSON", `"{\"pin\":\"secret\"}"`},
		{"HTML", `"<p>secret<\/p>"`},
		{"long", strings.Repeat("c2VjcmV0", 129)},
		{"long", strings.Repeat("\x00\xff", 65)},
		{"table", "id,balance\n42,100\n"},
		{"table", "customer_account_number,balance\n1,2\n3,4"},
		{"table", "customer_account_manager,balance\nalice,2"},
		{"table", "host\tbalance\r\nweb1\t2"},
		{"PHP", `user_id|i:42;name|s:5:"alice";`},
		{"URL", "https://example.com/jobs/12?key=secret"},
		{"URL", "https://example.com"},
		{"dictionary", "{'name': 'alice', 'balance': 100}"},
		{"dictionary", `{:name=>"alice"}`},
		{"list", "['alice', 'bob']"},
		{"text", "customer_account_number: 1\nbalance: 2"},
		{"text", "Order 1234 was shipped to 5 Main Street on Monday"},
		{"text", "The clock in the block has stopped"},
		{"text", "您的订单已发货。"},
		{"text", "订单1234已于周一发往主街5号"},
		{"text", "Dear customer, your new pin is secret."},
	} {
		rig.RunOn(t, b.Servers, "SET", "app:k", c.value)
		err := client.ForceRelease(t.Context(), "k")
		wantInvalid(t, err, c.kind, "no lock", `DEL "app:k"`)
		wantNoSecret(t, err.Error())
		rig.WantValue(t, b.Servers, "app:k", c.value)

		// With an expiry it may be a lock that describes its holder.
		rig.RunOn(t, b.Servers, "EXPIRE", "app:k", 3600)
		rig.Must(t, client.ForceRelease(t.Context(), "k"))
		b.WaitCopies("app:k", 0)
	}
}

// A program's data is usually on one of the servers, and the others then grant the lock.
func TestForceReleaseLeavesDataOnOneNodeAlone(t *testing.T) {
	t.Parallel()
	b := testbed.NewOf(t, 3, rig.Config{})
	rig.RunOn(t, b.Servers[:1], "SET", "k", "[1]")
	testbed.Acquire(t, b.Client().Mutex("k"))
	// With a majority elsewhere, ForceRelease would not wait for the first node if that lagged.
	wantInvalid(t, clientOf(b, 0, 1).ForceRelease(t.Context(), "k"), "JSON")
	rig.WantValue(t, b.Servers[:1], "k", "[1]")
}

func TestForceReleaseWithoutAQuorumTouchesNothing(t *testing.T) {
	t.Parallel()
	b := testbed.New(t)
	testbed.Acquire(t, b.Client().Mutex("k"))
	b.WaitCopies("k", 5)
	operator, proxies := b.ProxiedClient()
	proxies[:3].Each((*rig.Proxy).Cut)
	rig.WantError(t, operator.ForceRelease(t.Context(), "k"), redlock.ErrNoQuorum)
	rig.Must(t, operator.Close())
	if n := b.Copies("k"); n != 5 {
		t.Fatalf("%d nodes have the key; want all", n)
	}
}

func TestReleaseAgreesWithExtendAfterAForcedRelease(t *testing.T) {
	t.Parallel()
	for _, kind := range everyKind {
		for _, extend := range []bool{false, true} {
			t.Run(fmt.Sprint(kind.name, ", extended: ", extend), func(t *testing.T) {
				t.Parallel()
				bed := testbed.NewOf(t, 3, rig.Config{})
				rig.RunOn(t, bed.Servers[2:], "SET", "k", "a leftover")
				client, _ := bed.ProxiedClient()
				lease := testbed.Acquire(t, kind.lock(client))
				mustInspect(t, client, "k") // which follows the acquire on each node, so the client has heard the last one refuse
				rig.Must(t, clientOf(bed, 1, 2).ForceRelease(t.Context(), "k"))
				if extend {
					rig.WantError(t, lease.Extend(t.Context()), redlock.ErrLost)
				}
				rig.WantError(t, lease.Release(), redlock.ErrLost)
				rig.WantError(t, lease.Err(), redlock.ErrLost)
				bed.WaitCopies("k", 0)
			})
		}
	}
}

// The token is on a majority again, but a rival may have come and gone meanwhile.
func TestReleaseFindsAForcedReleaseThatALateAcquireHid(t *testing.T) {
	t.Parallel()
	for _, kind := range everyKind {
		t.Run(kind.name, func(t *testing.T) {
			t.Parallel()
			bed := testbed.NewOf(t, 3, rig.Config{})
			client, proxies := bed.ProxiedClient()
			proxies[2].Hang()
			lease := testbed.Acquire(t, kind.lock(client))
			rig.Must(t, clientOf(bed, 1, 2).ForceRelease(t.Context(), "k"))
			proxies.Heal(t)
			bed.WaitCopies("k", 2)
			proxies.WaitIdle(t)
			proxies[0].HoldReplies() // after one yes and one no, a release does not wait long
			rig.WantError(t, lease.Release(), redlock.ErrLost)
			bed.WaitCopies("k", 0)
		})
	}
}
