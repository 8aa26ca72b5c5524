package upgrade_test

import (
	"testing"
	"time"

	"github.com/redlock/redlock/integration/internal/sqlrig"
	"github.com/redlock/redlock/integration/upgrade/peer"
	"github.com/redlock/redlock/internal/test/rig"
)

func testSQLFences(t *testing.T, released version) {
	sqlite := sqlrig.StartSQLite(t)
	testStoredFences(t, released, "write sql", func() peer.Store { return peer.Store{Address: sqlite.NewDatabase(t).DSN} })
}

func testRedisFences(t *testing.T, released version, store peer.Store) {
	if released.format < 2 {
		return // it has no redisfence
	}
	t.Run("redisfence", func(t *testing.T) {
		testStoredFences(t, released, "write redis", func() peer.Store { return store })
	})
}

// testStoredFences has the versions overtake each other there and back, as in an upgrade that is rolled back.
func testStoredFences(t *testing.T, released version, verb string, newStore func() peer.Store) {
	node := rig.StartServer(t, rig.Config{})
	// No renewal tells a holder that it is overtaken, so only the store can.
	settings := peer.Settings{TTL: time.Hour, NoQuarantine: true, Nodes: []string{node.Addr}}
	bothWays(t, released.startWith(t, settings), current.startWith(t, settings), func(t *testing.T, first, second client) {
		store, key := newStore(), t.Name()
		write := func(c client, outcome, lease string) string {
			t.Helper()
			return c.wantFor(outcome, peer.Request{Verb: verb, Lease: lease, Store: store}).Data
		}
		overtake := func(c client, lease string) {
			t.Helper()
			rig.Forget(t, []*rig.Server{node}, key)
			c.acquire(lease, on(key, mutex))
			write(c, peer.OK, lease)
		}
		overtake(first, "a")
		overtake(second, "b")
		write(first, peer.Stale, "a")
		write(second, peer.OK, "b")
		overtake(first, "c")
		write(second, peer.Stale, "b")
		if data := write(first, peer.OK, "c"); data != "abbcc" {
			t.Errorf("the store has the writes %q, want abbcc", data)
		}
	})
}
