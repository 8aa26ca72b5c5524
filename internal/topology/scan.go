package topology

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock/internal/advice"
	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/stream"
)

// scanPage is how many keys one SCAN looks at: a few milliseconds of a server's time.
const scanPage = 2048

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`)

func (n *serverNode) Scan(ctx context.Context, prefix string, found func(name string)) error {
	return n.scan(ctx, n.endpoint, onlySite.Slots, prefix, found)
}

func (n *clusterNode) Scan(ctx context.Context, prefix string, found func(name string)) error {
	if err := n.reloadMap(ctx); err != nil {
		return err
	}
	shards := make(map[*redis.Client][]int)
	var errs []error
	for _, slot := range script.SlotsUnder(n.Prefix + prefix) {
		if shard, err := n.masterOf(ctx, slot); err == nil {
			shards[shard] = append(shards[shard], slot)
		} else if errs == nil {
			errs = append(errs, classify(err))
		}
	}
	failures := make(chan error, len(shards))
	var wg sync.WaitGroup
	for shard, slots := range shards {
		if script.HasHashTag(n.Prefix) {
			slots = onlySite.Slots
		}
		wg.Go(func() {
			to := endpoint{redis: shard, addr: shard.Options().Addr}
			if err := n.scan(ctx, to, slots, prefix, found); err != nil {
				failures <- advice.Errorf("shard %s: %w", to.addr, err)
			}
		})
	}
	wg.Wait()
	close(failures)
	for err := range failures {
		errs = append(errs, err)
	}
	return advice.Join(errs...)
}

// reloadMap has go-redis read the map of the slots anew, since a shard that it lacked would go unnoticed in a scan. If a node
// that it asks is hung, the old map has to do.
func (n *clusterNode) reloadMap(ctx context.Context) error {
	if !n.hasMap.Load() {
		return n.loadMap()
	}
	done := make(chan struct{})
	n.loaders.Go(func() {
		defer close(done)
		defer contain(new(error))
		_ = n.redis.ForEachMaster(ctx, func(context.Context, *redis.Client) error { return nil })
	})
	select {
	case <-done:
	case <-time.After(n.Timeout):
	case <-ctx.Done():
	}
	return nil
}

// scan is [Node.Scan] for one server, which has its shadows in these slots. It reads only the first bytes of each value, which may be anyone's data.
func (c *Config) scan(ctx context.Context, server endpoint, slots []int, prefix string, found func(name string)) (err error) {
	rdb, hangUp := interruptibleClient(ctx, server.options(c.Timeout))
	defer hangUp()

	pattern := globEscaper.Replace(c.Prefix+prefix) + "*"
	for cursor := uint64(0); ; {
		var keys []string
		keys, cursor, err = rdb.ScanType(ctx, cursor, pattern, scanPage, "string").Result()
		if err == nil {
			keys, err = c.locksAmong(ctx, rdb, keys)
		}
		if err != nil {
			return classify(err)
		}
		c.report(keys, found)
		if cursor == 0 {
			return classify(c.scanShadows(ctx, rdb, slots, pattern, found))
		}
	}
}

func (c *Config) report(keys []string, found func(name string)) {
	for _, key := range keys {
		if name, ok := strings.CutPrefix(key, c.Prefix); ok && !strings.Contains(name, script.Reserved) {
			found(name)
		}
	}
}

// scanShadows finds the locks whose keys have been evicted or deleted, among others. It skips a slot that is on the move.
func (c *Config) scanShadows(ctx context.Context, rdb *redis.Client, slots []int, pattern string, found func(name string)) error {
	for some := range slices.Chunk(slots, scanPage) {
		pipe, pages := rdb.Pipeline(), make([]*redis.ScanCmd, len(some))
		for i, slot := range some {
			pages[i] = pipe.HScan(ctx, script.ShadowsKey(c.Prefix, slot), 0, pattern, scanPage)
		}
		if _, err := pipe.Exec(ctx); unlessRefusal(err) != nil {
			return err
		}
		for i, page := range pages {
			for {
				pairs, cursor, err := page.Result()
				if err != nil && !stream.IsMoving(err) {
					return err
				}
				for pair := range slices.Chunk(pairs, 2) {
					c.report(pair[:1], found)
				}
				if cursor == 0 {
					break
				}
				page = rdb.HScan(ctx, script.ShadowsKey(c.Prefix, some[i]), cursor, pattern, scanPage)
			}
		}
	}
	return nil
}

// locksAmong returns the keys that are locks, and those that have just left with their slots, which may be.
func (c *Config) locksAmong(ctx context.Context, rdb *redis.Client, keys []string) ([]string, error) {
	keys = slices.DeleteFunc(keys, func(key string) bool { return strings.Contains(key, script.Reserved) })
	locks, moved, err := c.sift(ctx, rdb, keys, false)
	if err != nil || len(moved) == 0 {
		return locks, err
	}
	// A shard lists the keys of a slot that it is importing, but shows them only to those who say ASKING.
	imported, moved, err := c.sift(ctx, rdb, moved, true)
	if err == nil && len(moved) > scanPage/4 {
		err = errNotTheirMaster
	}
	return slices.Concat(locks, imported, moved), err
}

var errNotTheirMaster = errors.New("no longer serves the keys that it has, as after a failover; list again")

// sift returns the keys whose values start as those of locks do, and those that the server sends elsewhere.
func (c *Config) sift(ctx context.Context, rdb *redis.Client, keys []string, asking bool) (locks, moved []string, _ error) {
	heads := script.LockHeads(c.Prefix)
	longest := slices.MaxFunc(heads, func(a, b string) int { return cmp.Compare(len(a), len(b)) })
	pipe, starts := rdb.Pipeline(), make([]*redis.StringCmd, len(keys))
	for i, key := range keys {
		if asking {
			pipe.Do(ctx, "asking")
		}
		starts[i] = pipe.GetRange(ctx, key, 0, int64(len(longest)-1))
	}
	if _, err := pipe.Exec(ctx); unlessRefusal(err) != nil {
		return nil, nil, err
	}
	for i, key := range keys {
		switch start, err := starts[i].Result(); {
		case redis.HasErrorPrefix(err, "WRONGTYPE"), errors.Is(err, redis.Nil):
		case err != nil && stream.IsMoving(err):
			moved = append(moved, key)
		case err != nil:
			return nil, nil, err
		case slices.ContainsFunc(heads, func(head string) bool { return strings.HasPrefix(start, head) }):
			locks = append(locks, key)
		}
	}
	return locks, moved, nil
}
