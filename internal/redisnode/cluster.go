package redisnode

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock/internal/script"
)

// clusterLinks splits a cluster's slots into ranges, so that a hung shard stalls few others.
const clusterLinks = 16

// A clusterNode is a whole Redis Cluster, which has one vote.
type clusterNode struct {
	base
	redis *redis.ClusterClient

	mu          sync.Mutex
	masters     map[string]bool // by address, when one that was not among them last answered
	generations int
}

func (n *clusterNode) Links(judge Judge) []Link {
	links := make([]Link, clusterLinks)
	for i := range links {
		links[i] = &clusterLink{clusterNode: n, judge: judge, encoder: script.NewEncoder(n.Prefix, n.MaxTTL)}
	}
	return links
}

// Servers lists the shards' masters. Under a prefix with a hash tag, that is a single one.
func (n *clusterNode) Servers() (servers []Server, _ error) {
	ctx, cancel := context.WithTimeout(context.Background(), n.Timeout)
	defer cancel()
	shards := make(map[*redis.Client][]int)
	for _, slot := range script.SlotsUnder(n.Prefix) {
		shard, err := n.masterFor(ctx, script.FenceKey(n.Prefix, slot))
		if err != nil {
			return nil, classify(err)
		}
		shards[shard] = append(shards[shard], slot)
	}
	for shard, slots := range shards {
		s := subject{Config: &n.Config, redis: shard, slots: slots, isShard: true}
		servers = append(servers, Server{shard.Options().Addr, script.ProbeName(slots[0]), s.describe})
	}
	slices.SortFunc(servers, func(a, b Server) int { return strings.Compare(a.Addr, b.Addr) })
	return servers, nil
}

// generation returns a number that rises when a shard answers at a new address, and none of the masters
// that the cluster had before is left: the cluster as a whole has been replaced.
func (n *clusterNode) generation(ctx context.Context, call *slotCall) int {
	n.mu.Lock()
	generation, known := n.generations, call.redirected || n.masters[call.addr]
	n.mu.Unlock()
	if known {
		return generation
	}
	masters := map[string]bool{call.addr: true}
	for slot := range script.Slots {
		shard, err := n.masterFor(ctx, script.FenceKey("", slot))
		if err != nil {
			return generation
		}
		masters[shard.Options().Addr] = true
	}

	n.mu.Lock()
	defer n.mu.Unlock()
	if n.masters != nil && !slices.ContainsFunc(slices.Collect(maps.Keys(masters)), func(addr string) bool { return n.masters[addr] }) {
		n.generations++
	}
	n.masters = masters
	return n.generations
}

// masterFor looks in go-redis's map of the slots, which it may have to load first.
func (n *clusterNode) masterFor(ctx context.Context, key string) (_ *redis.Client, err error) {
	defer contain(&err)
	return n.redis.MasterForKey(ctx, key)
}
