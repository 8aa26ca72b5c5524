package contract

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/test/rig"
	"github.com/redlock/redlock/internal/test/rig/testbed"
)

// These tests are of servers that are also a cache. Their clients keep the defaults, unless they must wait for a quarantine.

// A cache is servers that have long been up, and the addresses that lead to them.
type cache struct {
	*testing.T
	servers []*rig.Server
	urls    []string
	options []redlock.Option
}

func serversOf(cluster *rig.Cluster) (servers []*rig.Server) {
	for _, m := range cluster.Masters {
		servers = append(servers, m.Server)
	}
	return servers
}

// onEachCache runs a test on one server, on three and on a cluster.
func onEachCache(t *testing.T, test func(*cache)) {
	t.Parallel()
	for name, nodes := range map[string]int{"one server": 1, "three": 3} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			servers := newOldBed(t, nodes, time.Hour).Servers
			test(&cache{T: t, servers: servers, urls: rig.Addrs(servers)})
		})
	}
	t.Run("a cluster", func(t *testing.T) { test(startClusterCache(t)) })
}

func startClusterCache(t *testing.T) *cache {
	rig.Slow(t)
	t.Parallel()
	cluster := rig.StartCluster(t, rig.Access{})
	for _, m := range cluster.Masters {
		rig.Must(t, m.WaitUptime(11*time.Second))
	}
	return &cache{T: t, servers: serversOf(cluster), urls: []string{cluster.URL()}}
}

func (c *cache) client() *redlock.Client { return testbed.Open(c.T, c.urls, c.options...) }

func (c *cache) run(command ...any) {
	c.Helper()
	rig.RunOn(c.T, c.servers, command...)
}

// evictAll has the servers evict every key that a policy allows, and then gives them their memory back.
func (c *cache) evictAll(policy string) {
	c.Helper()
	c.run("CONFIG", "SET", "maxmemory-policy", policy)
	c.run("CONFIG", "SET", "maxmemory", 1)
	for _, s := range c.servers {
		rig.Eventually(c.T, "all is evicted", func() bool {
			keys, err := s.Info("Keyspace", "db0")
			return err == nil && (keys == "" || strings.HasPrefix(policy, "volatile") && strings.Contains(keys, "expires=0,"))
		})
	}
	c.run("CONFIG", "SET", "maxmemory", "1gb")
}

// each runs a command about a key on the servers that have its slot.
func (c *cache) each(command ...any) {
	c.Helper()
	for _, s := range c.servers {
		if err := s.Admin.Do(c.Context(), command...).Err(); err != nil && !strings.HasPrefix(err.Error(), "MOVED") {
			c.Fatal(err)
		}
	}
}

var heldKeys = []string{"mutex", "multi", "multi 2", "readers", "permits"}

// holdEveryKind takes heldKeys, and returns once every server has them.
func (c *cache) holdEveryKind(client *redlock.Client) (leases []*redlock.Lease) {
	c.Helper()
	for _, lock := range []*redlock.Lock{
		client.Mutex("mutex"), client.MultiMutex([]string{"multi", "multi 2"}),
		client.ReadMutex("readers"), client.ReadMutex("readers"), client.Semaphore("permits", 2), client.Semaphore("permits", 2),
	} {
		leases = append(leases, testbed.Acquire(c.T, lock))
	}
	c.wantState(client, redlock.StateHeld) // which follows the acquires on each server
	return leases
}

func rivalsOfEveryKind(client *redlock.Client) []*redlock.Lock {
	return []*redlock.Lock{
		client.Semaphore("permits", 2), client.Mutex("permits"), client.Mutex("readers"),
		client.Mutex("mutex"), client.ReadMutex("multi"), client.MultiMutex([]string{"free", "multi 2"}),
	}
}

func (c *cache) wantRivalsTo(client *redlock.Client, get error) {
	c.Helper()
	for i, lock := range rivalsOfEveryKind(client) {
		if err := testbed.TryOnce(c.Context(), lock); !errors.Is(err, get) {
			c.Fatalf("rival %d got %v; want %v", i, err, get)
		}
	}
}

func (c *cache) wantState(client *redlock.Client, want redlock.State) {
	c.Helper()
	for _, key := range heldKeys {
		if status := mustInspect(c.T, client, key); status.State != want {
			c.Fatalf("%s is %s; want it %s", key, status.State, want)
		}
	}
}

func TestLeasesGoOnUnderAVolatilePolicy(t *testing.T) {
	onEachCache(t, func(c *cache) {
		holder, rival := c.client(), c.client()
		leases := c.holdEveryKind(holder)
		for _, policy := range []string{"volatile-lru", "volatile-ttl", "volatile-random", "volatile-lfu"} {
			c.evictAll(policy)
			c.wantRivalsTo(rival, redlock.ErrBusy)
			c.evictAll(policy)
			c.wantState(c.client(), redlock.StateHeld)
			c.evictAll(policy)
			var listed []string
			for status, err := range rival.List(c.Context(), "") {
				rig.Must(c, err)
				listed = append(listed, status.Key)
			}
			if slices.Sort(listed); !slices.Equal(listed, slices.Sorted(slices.Values(heldKeys))) {
				c.Fatalf("the list has %q", listed)
			}
			c.evictAll(policy)
			for _, lease := range leases {
				rig.Must(c, lease.Extend(c.Context()))
			}
			rig.Must(c, testbed.TryOnce(c.Context(), rival.Mutex("another")))
		}
		for _, lease := range leases {
			c.evictAll("volatile-lru")
			rig.Must(c, lease.Release())
		}
		c.wantRivalsTo(holder, nil)
	})
}

func TestLeastHoldsHandlesAndBarsOutliveEviction(t *testing.T) {
	onEachCache(t, func(c *cache) {
		client, rival := c.client(), c.client()
		rig.Must(c, client.Mutex("cron", redlock.WithMinHold(time.Hour)).Do(rig.Context(c), doNothing))
		handle, err := testbed.Acquire(c.T, client.Mutex("job")).Detach(c.Context())
		rig.Must(c, err)
		stuck := testbed.Acquire(c.T, client.Mutex("stuck"))
		mustInspect(c.T, client, "job")

		c.evictAll("volatile-lru")
		rig.WantError(c, testbed.TryOnce(c.Context(), rival.Mutex("cron")), redlock.ErrBusy)
		if left := mustInspect(c.T, rival, "cron").TimeLeft; left < 59*time.Minute {
			c.Errorf("the least hold has %v left", left)
		}
		heir, err := rival.Resume(c.Context(), handle)
		rig.Must(c, err)
		rig.Must(c, heir.Release())
		mustInspect(c.T, rival, "job")
		c.evictAll("volatile-lru")
		_, err = client.Resume(c.Context(), handle)
		rig.WantError(c, err, redlock.ErrLost)

		revoke(c.T, rival, "stuck", stuck)
	})
}

func TestADeletedKeyHasOneHolder(t *testing.T) {
	onEachCache(t, func(c *cache) {
		for name, commands := range map[string][][]any{"deleted": {{"DEL"}}, "filled, and then deleted": {{"SET", "data"}, {"UNLINK"}}} {
			c.Log(name)
			holder, rival := c.client(), c.client()
			leases := c.holdEveryKind(holder)
			for _, key := range heldKeys {
				for _, command := range commands {
					c.each(append([]any{command[0], key}, command[1:]...)...)
				}
			}
			c.wantRivalsTo(rival, redlock.ErrBusy)
			c.wantState(rival, redlock.StateHeld)
			for _, lease := range leases {
				rig.WantError(c, lease.Extend(c.Context()), redlock.ErrLost)
			}
			c.wantRivalsTo(rival, redlock.ErrBusy) // their work may still be running
			for _, lease := range leases {
				rig.WantError(c, lease.Release(), redlock.ErrLost)
			}
			c.wantRivalsTo(holder, nil)
			c.wantState(holder, redlock.StateFree)
			rig.Must(c, rival.Close())
		}
	})
}

func TestADeletedKeyOfADeadHolderIsFreeAfterOneTrust(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	for _, kind := range everyKind {
		t.Run(kind.name, func(t *testing.T) {
			t.Parallel()
			servers := newOldBed(t, 1, time.Hour).Servers
			holder := testbed.Open(t, rig.Addrs(servers), quarantineOptions()...)
			lease := testbed.Acquire(t, kind.lock(holder, redlock.WithTTL(time.Hour)))
			validUntil := lease.Until()
			_ = holder.Close() // it reports the lease that it cuts short
			rig.RunOn(t, servers, "DEL", "k")
			testbed.Acquire(t, kind.rival(testbed.Open(t, rig.Addrs(servers), quarantineOptions()...)))
			if time.Now().Before(validUntil) {
				t.Fatal("the rival entered while the lease was valid")
			}
		})
	}
}

func TestPermitsWhoseSetIsGoneAreNotGivenAgain(t *testing.T) {
	t.Parallel()
	servers := newOldBed(t, 1, time.Hour).Servers
	client := testbed.Open(t, rig.Addrs(servers))
	testbed.Acquire(t, client.Semaphore("k", 1))
	for _, key := range []string{holdersOfK, "k"} {
		rig.RunOn(t, servers, "DEL", key)
		rig.WantError(t, testbed.TryOnce(t.Context(), client.Semaphore("k", 1)), redlock.ErrBusy)
		if status := mustInspect(t, client, "k"); status.State != redlock.StateHeld {
			t.Fatalf("without %s, the status is %+v", key, status)
		}
	}
}

func TestAFlushStartsAQuarantine(t *testing.T) {
	onEachCache(t, func(c *cache) {
		rig.Slow(c.T)
		c.options = quarantineOptions()
		losses := [][][]any{{{"FLUSHALL"}}, {{"FLUSHDB", "ASYNC"}}, {{"FLUSHALL"}, {"CONFIG", "RESETSTAT"}}}
		if len(c.urls) == len(c.servers) { // the second swap brings the first marker back
			losses = append(losses, [][]any{{"SWAPDB", 0, 1}}, [][]any{{"SWAPDB", 0, 1}})
		}
		for i, commands := range losses {
			holder, rivals := c.client(), []*redlock.Client{c.client(), c.client()}
			leases := c.holdEveryKind(holder)
			c.wantRivalsTo(rivals[0], redlock.ErrBusy) // so that the loss falls into its session
			for _, command := range commands {
				c.run(command...)
			}
			if i%2 == 1 { // the newcomer is first, unless INFO hides the loss
				rivals[0], rivals[1] = rivals[1], rivals[0]
			}
			for _, rival := range rivals {
				c.wantRivalsTo(rival, redlock.ErrQuarantined)
			}
			rig.WantMention(c, testbed.TryOnce(c.Context(), rivals[0].Mutex("free")), "a flush", "votes in about")
			for _, lease := range leases {
				_ = lease.Release() // it may have run out meanwhile
			}
			for _, lock := range rivalsOfEveryKind(holder) {
				rig.Must(c, lock.Do(rig.Context(c), doNothing))
			}
			for _, client := range append(rivals, holder) {
				rig.Must(c, client.Close())
			}
		}
	})
}

func TestFirstUseWaitsOnlyAfterWhatCouldHaveTakenTheMarker(t *testing.T) {
	onEachCache(t, func(c *cache) {
		rig.Slow(c.T)
		c.options = quarantineOptions()
		useManySlots := func(client *redlock.Client) (err error) {
			for i := 0; i < 50 && err == nil; i++ {
				err = testbed.TryOnce(c.Context(), client.Mutex(fmt.Sprint(i)))
			}
			return errors.Join(err, client.Close())
		}
		c.each("SET", "entry", "data", "EX", 600)
		c.evictAll("volatile-lru")
		rig.Must(c, useManySlots(c.client()))

		c.run("FLUSHALL")
		first := c.client()
		rig.WantError(c, testbed.TryOnce(c.Context(), first.Mutex("k")), redlock.ErrQuarantined)
		rig.Must(c, first.MultiMutex(heldKeys).Do(rig.Context(c), doNothing)) // which are on every shard
		rig.Must(c, useManySlots(c.client()))
	})
}

func TestAServerThatHasEvictedItsShadowsDoesNotVote(t *testing.T) {
	t.Parallel()
	for _, nodes := range []int{1, 3} {
		servers := newOldBed(t, nodes, time.Hour).Servers
		c := &cache{T: t, servers: servers, urls: rig.Addrs(servers)}
		c.run("CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
		c.run("CONFIG", "SET", "maxmemory", "1gb")
		holder, rival := c.client(), c.client()
		leases := c.holdEveryKind(holder)
		c.wantRivalsTo(rival, redlock.ErrBusy)
		c.evictAll("allkeys-lru")
		for _, client := range []*redlock.Client{rival, c.client()} {
			c.wantRivalsTo(client, redlock.ErrQuarantined)
			rig.WantMention(t, testbed.TryOnce(t.Context(), client.Mutex("free")), "evict", "dedicated server")
			rig.Must(t, client.Close())
		}
		for _, lease := range leases {
			rig.Must(t, lease.Extend(t.Context()))
		}
	}
}

func TestAShardThatMayEvictAnyKeyDoesNotVote(t *testing.T) {
	c := startClusterCache(t)
	c.run("CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
	client := c.client()
	rig.Must(t, testbed.TryOnce(t.Context(), client.Mutex("k")))
	c.run("CONFIG", "SET", "maxmemory", "1gb")
	for _, lock := range everyKindOn(c.client()) {
		wantRefusalAtOnce(t, lock, "allkeys eviction policy")
	}
	rig.WantMention(t, testbed.TryOnce(t.Context(), c.client().Mutex("k")), "dedicated server")

	c.run("CONFIG", "SET", "maxmemory-policy", "volatile-lru")
	rig.Must(t, testbed.TryOnce(t.Context(), c.client().Mutex("k")))

	// It may have evicted a lock a moment ago.
	c.evictAll("allkeys-lru")
	rig.WantMention(t, testbed.TryOnce(t.Context(), c.client().Mutex("k")), "allkeys eviction policy")
	c.run("CONFIG", "SET", "maxmemory-policy", "volatile-lru")
	rig.WantError(t, testbed.TryOnce(t.Context(), c.client().Mutex("k")), redlock.ErrQuarantined)
}

func TestAServerWithoutMemoryLetsHoldersRenewAndRelease(t *testing.T) {
	onEachCache(t, func(c *cache) {
		for _, policy := range []string{"noeviction", "volatile-lru"} {
			holder := c.client()
			leases := append(c.holdEveryKind(holder), testbed.Acquire(c.T, holder.Mutex("long", redlock.WithTTL(time.Hour), redlock.WithoutRenewal())))
			c.run("CONFIG", "SET", "maxmemory-policy", policy)
			c.run("CONFIG", "SET", "maxmemory", 1)
			if err := testbed.TryOnce(c.Context(), c.client().Mutex("mutex")); err == nil {
				c.Fatal("a rival has entered")
			}
			for _, lease := range leases {
				rig.Must(c, lease.Extend(c.Context()))
				rig.Must(c, lease.Release())
			}
			c.wantState(holder, redlock.StateFree)
			c.run("CONFIG", "SET", "maxmemory", 0)
		}
	})
}

func TestAStepOfTheServersClockLetsNoRivalIn(t *testing.T) {
	t.Parallel()
	for _, step := range []time.Duration{15 * time.Second, 24 * time.Hour} {
		for _, nodes := range []int{1, 3} {
			servers := newOldBed(t, nodes, time.Hour).Servers
			c := &cache{T: t, servers: servers, urls: rig.Addrs(servers)}
			holder := c.client()
			leases := c.holdEveryKind(holder)
			for _, s := range servers {
				s.SetClock(t, step)
			}
			c.wantRivalsTo(c.client(), redlock.ErrBusy)
			for _, lease := range leases {
				rig.Must(t, lease.Extend(t.Context()))
				rig.Must(t, lease.Release())
			}
			c.wantRivalsTo(holder, nil)
		}
	}
}

// The step ends one holder's time and not the other's, so the lock key stays.
func TestAStepOfTheServersClockFreesNoPermit(t *testing.T) {
	t.Parallel()
	server := newOldBed(t, 1, time.Hour).Servers[0]
	client := testbed.Open(t, []string{server.Addr})
	testbed.Acquire(t, client.Semaphore("k", 2, redlock.WithTTL(time.Hour)))
	short := testbed.Acquire(t, client.Semaphore("k", 2))
	server.SetClock(t, 15*time.Second)
	rig.WantError(t, testbed.TryOnce(t.Context(), client.Semaphore("k", 2)), redlock.ErrBusy)
	rig.Must(t, short.Extend(t.Context()))
}

// The server restarts inside the rival's session, and gets the script from someone else.
func TestARestartBehindAProxyStartsAQuarantine(t *testing.T) {
	t.Parallel()
	for name, isEmpty := range map[string]bool{"empty": true, "from a snapshot": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			servers := newOldBed(t, 2, time.Hour).Servers
			var mu sync.Mutex
			backend, restartsNext := servers[0].Addr, false
			addr := rig.StartRelay(t, func(r *rig.Request) string {
				mu.Lock()
				defer mu.Unlock()
				if restartsNext && strings.Contains(strings.Join(r.Args, " "), "rival") { // after any identification that goes with it
					backend = servers[1].Addr
				}
				return r.To(backend)
			})
			rival := testbed.Open(t, []string{addr}, redlock.WithLabel("rival"))
			rig.Must(t, testbed.TryOnce(t.Context(), rival.Mutex("k")))
			snapshot := servers[0].Admin.Dump(t.Context(), shadowsKey).Val()
			testbed.Acquire(t, testbed.Open(t, []string{addr}).Mutex("k"))

			rig.Must(t, servers[1].Start())
			teacher := redlock.WithPrefix("another:")
			if !isEmpty {
				teacher = redlock.WithPrefix("")
				rig.RunOn(t, servers[1:], "RESTORE", shadowsKey, 0, snapshot)
			}
			rig.WantError(t, testbed.TryOnce(t.Context(), testbed.Open(t, []string{servers[1].Addr}, teacher).Mutex("other")), redlock.ErrQuarantined)
			mu.Lock()
			restartsNext = true
			mu.Unlock()
			rig.WantError(t, testbed.TryOnce(t.Context(), rival.Mutex("k")), redlock.ErrQuarantined)
		})
	}
}

func TestANewServerNamesTheSwitchForDevelopment(t *testing.T) {
	t.Parallel()
	client := testbed.Open(t, []string{rig.StartServer(t, rig.Config{}).Addr})
	rig.WantMention(t, testbed.TryOnce(t.Context(), client.Mutex("k")), "votes in about", "WithoutQuarantine")
}

func TestAReshardCostsAShardThatWasFlushedAndPromotedNoQuarantine(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	cluster := rig.StartCluster(t, rig.Access{})
	shard := cluster.AddReplica(t, cluster.Masters[0])
	cluster.TakeOver(t, cluster.Masters[0], shard)
	rig.RunOn(t, []*rig.Server{shard.Server}, "FLUSHALL")
	key := script.KeyIn(100)
	veteran := testbed.Open(t, []string{cluster.URL()}, quarantineOptions()...)
	rig.Must(t, veteran.Mutex(key).Do(rig.Context(t), doNothing))
	for slot := range 3 {
		cluster.BeginMove(t, script.KeyIn(slot), cluster.Masters[1]).Finish(t)
		for _, client := range []*redlock.Client{testbed.Open(t, []string{cluster.URL()}, quarantineOptions()...), veteran} {
			rig.Must(t, testbed.TryOnce(t.Context(), client.Mutex(key)))
		}
	}
}

func TestAStepOfTheServersClockDoesNotEndTheQuarantineOfAFlush(t *testing.T) {
	t.Parallel()
	servers := newOldBed(t, 1, time.Hour).Servers
	rig.RunOn(t, servers, "FLUSHALL")
	for _, step := range []time.Duration{0, 15 * time.Second} {
		servers[0].SetClock(t, step)
		rig.WantError(t, testbed.TryOnce(t.Context(), testbed.Open(t, rig.Addrs(servers)).Mutex("k")), redlock.ErrQuarantined)
		_ = testbed.TryOnce(t.Context(), testbed.Open(t, rig.Addrs(servers), clockOffBy(-time.Minute)).Mutex("other")) // it misleads nobody else
	}
}

func TestALeastHoldThatWasEvictedOutlivesTheCountOfEvictions(t *testing.T) {
	t.Parallel()
	servers := newOldBed(t, 1, time.Hour).Servers
	c := &cache{T: t, servers: servers, urls: rig.Addrs(servers)}
	client := c.client()
	rig.Must(t, client.Mutex("cron", redlock.WithMinHold(time.Hour)).Do(rig.Context(t), doNothing))
	c.evictAll("volatile-lru")
	c.run("CONFIG", "RESETSTAT") // as a failover or the move of its slot does
	if left := mustInspect(t, client, "cron").TimeLeft; left < 59*time.Minute {
		t.Errorf("the least hold has %v left", left)
	}
}

func TestASlotThatComesBackCostsNoQuarantine(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	cluster := rig.StartCluster(t, rig.Access{})
	waitOutQuarantineOf(t, cluster.Masters...)
	const prefix = "{locks}:"
	open := func() *redlock.Client {
		return testbed.Open(t, []string{cluster.URL()}, topologyOptions(redlock.WithPrefix(prefix))...)
	}
	client, idle, home := open(), open(), cluster.Owner(t, prefix)
	rig.Must(t, testbed.TryOnce(t.Context(), idle.Mutex("k")))
	away := cluster.Masters[(slices.Index(cluster.Masters, home)+1)%len(cluster.Masters)]
	follow := func(client *redlock.Client) {
		rig.Eventually(t, "the client has followed the slot", func() bool {
			err := testbed.TryOnce(t.Context(), client.Mutex("k"))
			rig.WantNoMatch(t, err, redlock.ErrQuarantined)
			return err == nil
		})
	}
	for _, next := range []*rig.Member{away, home} {
		follow(client)
		cluster.BeginMove(t, prefix, next).Finish(t)
	}
	follow(client)
	follow(idle)
}

func TestLeasesThatWereEvictedOutliveTheMoveOfTheirSlot(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	cluster := rig.StartCluster(t, rig.Access{})
	from, to := cluster.Masters[0], cluster.Masters[1]
	rig.Must(t, to.WaitUptime(11*time.Second))
	tag, client := "{"+cluster.KeyOn(t, from, "a")+"}", testbed.Open(t, []string{cluster.URL()})
	leases := []*redlock.Lease{testbed.Acquire(t, client.Mutex(tag+"mutex")), testbed.Acquire(t, client.Semaphore(tag+"permit", 1))}
	rig.RunOn(t, serversOf(cluster), "CONFIG", "SET", "maxmemory-policy", "volatile-lru")
	rig.RunOn(t, serversOf(cluster), "CONFIG", "SET", "maxmemory", "1gb")
	(&cache{T: t, servers: []*rig.Server{from.Server}}).evictAll("volatile-lru")
	cluster.BeginMove(t, tag, to).Finish(t)
	for _, lease := range leases {
		rig.Eventually(t, "a renewal is answered", func() bool { return !errors.Is(lease.Extend(t.Context()), redlock.ErrNoQuorum) })
		rig.Must(t, lease.Release())
	}
}

func TestEveryKindRepairsAKeyThatWasDeletedOnAMinority(t *testing.T) {
	t.Parallel()
	forKinds(t, everyKind, 3, func(t *testing.T, bed *testbed.Bed, kind lockKind) {
		lease := holdEverywhere(bed, kind.lock(bed.Client()))
		rig.RunOn(t, bed.Servers[:1], "DEL", "k")
		rig.Must(t, lease.Extend(t.Context()))
		bed.WaitCopies("k", 3)
	})
}

func TestAFullServerIsLoggedWithItsRemedy(t *testing.T) {
	t.Parallel()
	servers := newOldBed(t, 1, time.Hour).Servers
	rig.RunOn(t, servers, "CONFIG", "SET", "maxmemory", 1)
	var log strings.Builder
	client := testbed.Open(t, rig.Addrs(servers), redlock.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
	rig.WantMention(t, testbed.TryOnce(t.Context(), client.Mutex("k")), "OOM", "volatile-lru")
	wantRemedy(t, mustCheck(t, client), "raise its maxmemory")
	rig.Must(t, client.Close()) // which waits for the log
	if !strings.Contains(log.String(), "OOM") {
		t.Errorf("the log has %q", log.String())
	}
}
