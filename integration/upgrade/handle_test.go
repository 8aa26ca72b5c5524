package upgrade_test

import (
	"strings"
	"testing"
	"time"

	"github.com/redlock/redlock/integration/upgrade/peer"
	"github.com/redlock/redlock/internal/test/rig"
)

// defaultTTL is also the default MaxTTL.
const defaultTTL = 10 * time.Second

// testDefaults gives neither version a TTL or a MaxTTL.
func testDefaults(t *testing.T, released version, servers []*rig.Server) {
	waitOutQuarantine(t, servers, defaultTTL)
	settings := peer.Settings{Nodes: rig.Addrs(servers)}
	older, newer := released.startWith(t, settings), current.startWith(t, settings)
	t.Run("long TTL", func(t *testing.T) { testLongTTLMeetsReleased(t, older.in(t), newer.in(t)) })
	if released.format >= 2 {
		t.Run("handles", func(t *testing.T) { bothWays(t, older, newer, testHandles) })
		t.Run("long handle", func(t *testing.T) { testLongHandle(t, older.in(t), newer.in(t)) })
		t.Run("a handle's shadow", func(t *testing.T) { testHandlesShadow(t, servers, older.in(t), newer.in(t)) })
	}
}

// testHandles passes a lock there and back.
func testHandles(t *testing.T, first, second client) {
	for _, kind := range []peer.Lock{mutex, multiMutex} {
		lock := on(t.Name()+nameOf(kind), kind)
		fence := first.acquire("job", lock)
		for _, pair := range [][2]client{{first, second}, {second, first}} {
			from, to := pair[0], pair[1]
			handle := from.wantOf(peer.OK, "detach", "job").Handle
			to.want(peer.Busy, "try", "rival", on(lock.Key, mutex))
			next := to.resume(peer.OK, "job", lock.Key, handle).Fence
			if next <= fence {
				t.Errorf("the fence went from %d to %d", fence, next)
			}
			fence = next
			from.resume(peer.Lost, "again", lock.Key, handle)
			to.wantOf(peer.OK, "extend", "job")
		}
		first.release("job")
		second.acquire("next", lock)
		second.release("next")
	}
}

// testHandlesShadow has servers that have evicted a key, and so heed the shadow of a handle that an older client has resumed.
func testHandlesShadow(t *testing.T, servers []*rig.Server, older, newer client) {
	for _, command := range [][]any{
		{"SET", "entry", "data", "EX", 600}, {"CONFIG", "SET", "maxmemory-policy", "volatile-lru"}, {"CONFIG", "SET", "maxmemory", 1}, {"PING"},
		{"CONFIG", "SET", "maxmemory", 0},
	} {
		rig.RunOn(t, servers, command...)
	}
	key := t.Name()
	newer.hold("job", on(key, mutex))
	handle := newer.wantOf(peer.OK, "detach", "job").Handle
	older.resume(peer.OK, "job", key, handle)
	older.resume(peer.OK, "job", key, older.wantOf(peer.OK, "detach", "job").Handle) // which overwrites the record of the first
	older.release("job")
	newer.resume(peer.Lost, "again", key, handle)
	older.resume(peer.Lost, "again", key, handle)
	for _, s := range servers { // as if the record were evicted
		rig.Must(t, s.Admin.Del(t.Context(), s.Admin.Keys(t.Context(), "*}resumed:*").Val()...).Err())
	}
	newer.resume(peer.Lost, "again", key, handle)
}

func testLongHandle(t *testing.T, older, newer client) {
	key := t.Name()
	fence := newer.acquire("job", lasting(on(key, mutex)))
	handle := newer.wantOf(peer.OK, "detach", "job").Handle
	if !strings.HasPrefix(handle, "redlock2_") {
		t.Errorf("the handle starts with %.9q", handle)
	}
	older.resume(peer.Invalid, "job", key, handle)
	older.want(peer.Busy, "try", "rival", on(key, mutex))
	if next := newer.resume(peer.OK, "job", key, handle).Fence; next <= fence {
		t.Errorf("the fence went from %d to %d", fence, next)
	}
	newer.release("job")
	older.acquire("next", on(key, mutex))
	older.release("next")
}
