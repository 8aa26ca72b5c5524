package contract

import (
	"flag"
	"fmt"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/test/rig"
	"github.com/redlock/redlock/internal/test/rig/testbed"
)

var crashedHolders = flag.Int("crashed", 10_000, "how many holders crash in TestShadowsOfCrashedHoldersAreSwept")

// A census is what servers have, beside their fence counters.
type census struct{ keys, shadows, kibibytes int64 }

func (c *cache) census() (n census) {
	for _, s := range c.servers {
		counters := s.Admin.Keys(c.Context(), "*}fence").Val()
		n.keys += s.Admin.DBSize(c.Context()).Val() - int64(len(counters))
		for _, hash := range s.Admin.Keys(c.Context(), "*}shadows").Val() {
			n.shadows += s.Admin.HLen(c.Context(), hash).Val()
		}
		used, err := s.Info("Memory", "used_memory")
		rig.Must(c, err)
		bytes, _ := strconv.ParseInt(used, 10, 64)
		n.kibibytes += bytes >> 10
	}
	return n
}

// crash has holders take keys of their own, a fifth of them as readers, and never release them. All of one client's crash together.
func (c *cache) crash(holders int) {
	const perClient, callers = 20_000, 100
	for from := 0; from < holders; from += perClient {
		client := c.client()
		var group errgroup.Group
		for caller := range callers {
			group.Go(func() (err error) {
				for i := from + caller; i < min(from+perClient, holders) && err == nil; i += callers {
					lock := client.Mutex
					if i%5 == 0 {
						lock = client.ReadMutex
					}
					_, err = lock(fmt.Sprint("order:", i), redlock.WithoutRenewal(), redlock.WithTTL(shortTTL)).Acquire(c.Context())
				}
				return err
			})
		}
		rig.Must(c, group.Wait())
		_ = client.Close() // it reports the leases that it cuts short
	}
}

func TestShadowsOfCrashedHoldersAreSwept(t *testing.T) {
	rig.Slow(t)
	test := func(c *cache) {
		before := c.census()
		c.crash(*crashedHolders)
		atOnce, start := c.census(), time.Now()
		if atOnce.shadows < 100 {
			c.Fatalf("the holders have left %+v", atOnce)
		}

		// A server that is no shard keeps its marker alone. A shard's sweeps rest after a run of clean slots, so a few shadows may stay.
		most := int64(1)
		if len(c.servers) > 1 {
			most = 1000
		}
		client := c.client()
		for i := 0; c.census().shadows > most || time.Since(start) < shortTTL; i++ {
			if time.Since(start) > 2*rig.Timeout+time.Duration(*crashedHolders)*100*time.Microsecond {
				c.Fatalf("%+v are left", c.census())
			}
			for _, key := range heldKeys {
				rig.Must(c, testbed.TryOnce(c.Context(), client.Mutex(fmt.Sprint(key, i))))
			}
			time.Sleep(250 * time.Millisecond)
		}
		c.Logf("before: %+v; after %d crashes: %+v; after %v of light use: %+v", before, *crashedHolders, atOnce, time.Since(start).Round(time.Second), c.census())
	}
	t.Run("one server", func(t *testing.T) {
		servers := newOldBed(t, 1, time.Hour).Servers
		test(&cache{T: t, servers: servers, urls: rig.Addrs(servers)})
	})
	t.Run("a cluster", func(t *testing.T) { test(startClusterCache(t)) })
}

// Without a prefix, the program may keep an entry of its cache under the name of a lock that has ended.
func TestASweepLeavesTheProgramsOwnKeys(t *testing.T) {
	rig.Slow(t)
	servers := newOldBed(t, 1, time.Hour).Servers
	c, admin := &cache{T: t, servers: servers, urls: rig.Addrs(servers)}, servers[0].Admin
	c.crash(5)
	entries := []string{"order:1", "order:2", "order:3", "order:4"} // the mutexes
	for _, key := range entries {
		rig.Must(t, admin.Set(t.Context(), key, "cached", 0).Err())
	}

	client := c.client()
	for start := time.Now(); c.census().shadows > 1; time.Sleep(250 * time.Millisecond) {
		if time.Since(start) > 2*rig.Timeout {
			t.Fatalf("%+v are left", c.census())
		}
		rig.Must(t, testbed.TryOnce(t.Context(), client.Mutex("other")))
	}
	if left := admin.Exists(t.Context(), entries...).Val(); left != int64(len(entries)) {
		t.Errorf("%d of the program's %d entries are left", left, len(entries))
	}
}
