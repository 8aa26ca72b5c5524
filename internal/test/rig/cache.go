package rig

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

// Forget takes a writer's key from servers with its shadow, as a loss of data would. A DEL alone leaves rivals out.
// A shard that does not have the key's slot is left alone.
func Forget(tb testing.TB, servers []*Server, key string) {
	tb.Helper()
	for _, s := range servers {
		err := s.Admin.Del(tb.Context(), key).Err()
		if redis.HasErrorPrefix(err, "MOVED") {
			continue
		}
		Must(tb, err)
		for _, hash := range s.Admin.Keys(tb.Context(), "*~redlock~{*}shadows").Val() {
			Must(tb, s.Admin.HDel(tb.Context(), hash, key).Err())
		}
	}
}

// KeepEvicting uses a server as a cache that is always full, until stop is called or the test ends. Its entries
// outlast any lock, and its policy evicts what expires first. So locks go before them.
func KeepEvicting(tb testing.TB, server *redis.Client) (stop func()) {
	tb.Helper()
	const room, entrySize, pause = 4 << 20, 256 << 10, 2 * time.Millisecond
	ctx := context.Background()
	used, err := strconv.Atoi(server.InfoMap(ctx, "Memory").Item("Memory", "used_memory"))
	Must(tb, err)
	Must(tb, server.ConfigSet(ctx, "maxmemory-policy", "volatile-ttl").Err())
	Must(tb, server.ConfigSet(ctx, "maxmemory", strconv.Itoa(used+room)).Err())

	stopping, writer := make(chan struct{}), new(sync.WaitGroup)
	writer.Go(func() {
		for i := 0; ; i++ {
			// A script makes the entry, which spares the network. A write that fails is a miss of the cache, and no more.
			server.Eval(ctx, `redis.call('SETRANGE', KEYS[1], ARGV[1], 'x') return redis.call('EXPIRE', KEYS[1], 86400)`, []string{fmt.Sprint("cache:", i)}, entrySize)
			select {
			case <-stopping:
				return
			case <-time.After(pause):
			}
		}
	})
	stop = sync.OnceFunc(func() {
		close(stopping)
		writer.Wait()
		Must(tb, server.ConfigSet(ctx, "maxmemory", "0").Err())
		if entries := server.Keys(ctx, "cache:*").Val(); len(entries) > 0 {
			Must(tb, server.Del(ctx, entries...).Err())
		}
		if strings.TrimLeft(server.InfoMap(ctx, "Stats").Item("Stats", "evicted_keys"), "0") == "" {
			tb.Error("the cache has evicted nothing")
		}
	})
	tb.Cleanup(stop)
	return stop
}
