package redisnode

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock/internal/script"
)

// scanPage is how many keys one SCAN looks at: a few milliseconds of a server's time.
const scanPage = 2048

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`)

func (n *serverNode) Scan(ctx context.Context, prefix string, found func(name string)) error {
	return n.scan(ctx, n.endpoint, prefix, found)
}

func (n *clusterNode) Scan(ctx context.Context, prefix string, found func(name string)) error {
	if err := n.reloadMap(ctx); err != nil {
		return err
	}
	shards := make(map[*redis.Client]bool)
	var errs []error
	for _, slot := range script.SlotsUnder(n.Prefix + prefix) {
		if shard, err := n.masterOf(ctx, slot); err == nil {
			shards[shard] = true
		} else if errs == nil {
			errs = append(errs, classify(err))
		}
	}
	failures := make(chan error, len(shards))
	var wg sync.WaitGroup
	for shard := range shards {
		wg.Go(func() {
			to := endpoint{shard, shard.Options().Addr}
			if err := n.scan(ctx, to, prefix, found); err != nil {
				failures <- fmt.Errorf("shard %s: %w", to.addr, err)
			}
		})
	}
	wg.Wait()
	close(failures)
	for err := range failures {
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// reloadMap has go-redis read the map of the slots anew, since a shard that it lacked would go unnoticed in a scan. If a node
// that it asks is hung, the old map has to do.
func (n *clusterNode) reloadMap(ctx context.Context) error {
	if !n.hasMap.Load() {
		return n.loadMap()
	}
	done := make(chan struct{})
	go func() { // as in startLoading, nobody waits for it
		defer close(done)
		defer contain(new(error))
		_ = n.redis.ForEachMaster(ctx, func(context.Context, *redis.Client) error { return nil })
	}()
	select {
	case <-done:
	case <-time.After(n.Timeout):
	case <-ctx.Done():
	}
	return nil
}

// scan is [Node.Scan] for one server. It reads only the first bytes of each value, which may be anyone's data.
func (c *Config) scan(ctx context.Context, server endpoint, prefix string, found func(name string)) (err error) {
	o := server.options(c.Timeout)
	o.DialTimeout = newConnectionSteps * c.Timeout
	rdb := redis.NewClient(o)
	rdb.AddHook(containing{})
	hangUp := sync.OnceValue(rdb.Close)
	defer hangUp()
	defer context.AfterFunc(ctx, func() { _ = hangUp() })() // only closing interrupts a read

	pattern := globEscaper.Replace(c.Prefix+prefix) + "*"
	for cursor := uint64(0); ; {
		var keys []string
		if keys, cursor, err = rdb.ScanType(ctx, cursor, pattern, scanPage, "string").Result(); err == nil {
			keys, err = c.locksAmong(ctx, rdb, keys)
		}
		if err != nil {
			return classify(err)
		}
		for _, key := range keys {
			if name, ok := strings.CutPrefix(key, c.Prefix); ok {
				found(name)
			}
		}
		if cursor == 0 {
			return nil
		}
	}
}

func (c *Config) locksAmong(ctx context.Context, rdb *redis.Client, keys []string) (locks []string, _ error) {
	heads := script.LockHeads(c.Prefix)
	longest := slices.MaxFunc(heads, func(a, b string) int { return cmp.Compare(len(a), len(b)) })
	keys = slices.DeleteFunc(keys, func(key string) bool { return strings.Contains(key, script.Marker) })
	pipe := rdb.Pipeline()
	for _, key := range keys {
		pipe.GetRange(ctx, key, 0, int64(len(longest)-1))
	}
	cmds, err := pipe.Exec(ctx)
	if unlessRefusal(err) != nil {
		return nil, err
	}
	for i, cmd := range cmds {
		start, err := cmd.(*redis.StringCmd).Result()
		switch {
		case redis.HasErrorPrefix(err, "ASK "): // it has just left with its slot, and may be a lock
			locks = append(locks, keys[i])
		case redis.HasErrorPrefix(err, "WRONGTYPE"), errors.Is(err, redis.Nil):
		case err != nil:
			return nil, err
		case slices.ContainsFunc(heads, func(head string) bool { return strings.HasPrefix(start, head) }):
			locks = append(locks, keys[i])
		}
	}
	return locks, nil
}
