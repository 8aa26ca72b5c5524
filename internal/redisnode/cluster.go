package redisnode

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock/internal/script"
)

// maxShards is how many shards have a queue to themselves. Any more share those.
const maxShards = 256

// A clusterNode is a whole Redis Cluster, which has one vote.
type clusterNode struct {
	base
	users *redis.ClusterClient
	// mapper has the map of the slots. It is a client of the library's own, since go-redis loads the map
	// through a client's pools, unless users has another source or is the library's already.
	mapper *redis.ClusterClient
	hasMap atomic.Bool // so that looking in it does no I/O

	mu      sync.Mutex
	numbers map[string]int // of the shards, by address
	addrs   [maxShards]string
	layout  layout
}

func newClusterNode(b base, users *redis.ClusterClient, isOwn bool) *clusterNode {
	n := &clusterNode{base: b, users: users, mapper: users, numbers: make(map[string]int)}
	if o := users.Options(); o.ClusterSlots == nil && !isOwn {
		n.mapper = redis.NewClusterClient(&redis.ClusterOptions{
			Addrs: o.Addrs, NewClient: o.NewClient, Dialer: o.Dialer, TLSConfig: o.TLSConfig, OnConnect: o.OnConnect,
			ClientName: o.ClientName, Username: o.Username, Password: o.Password, AuthEmptyPassword: o.AuthEmptyPassword,
			CredentialsProvider: o.CredentialsProvider, CredentialsProviderContext: o.CredentialsProviderContext,
			StreamingCredentialsProvider: o.StreamingCredentialsProvider, OTelRecorder: o.OTelRecorder,
			ConnMaxLifetime: o.ConnMaxLifetime, ConnMaxLifetimeJitter: o.ConnMaxLifetimeJitter,
			ClusterStateReloadInterval: o.ClusterStateReloadInterval, DialTimeout: o.DialTimeout,

			Protocol: 2, DisableIdentity: true, DisableRoutingPolicies: true,
			PoolSize: 2, PipelinePoolSize: -1, DialerRetries: 1, ReadTimeout: n.Timeout,
		})
		n.mapper.OnNewNode(func(shard *redis.Client) { shard.AddHook(containing{}) })
	}
	return n
}

func (n *clusterNode) Close() error {
	if n.mapper != n.users {
		_ = n.mapper.Close()
	}
	return n.closeClient()
}

func (*clusterNode) Shards() int { return maxShards }

func (n *clusterNode) ShardOf(slot int) int {
	if n.hasMap.Load() {
		if addr := n.addrFor(slot); addr != "" {
			return n.numberOf(addr)
		}
	}
	return 0
}

func (n *clusterNode) numberOf(addr string) int {
	n.mu.Lock()
	defer n.mu.Unlock()
	number, known := n.numbers[addr]
	if !known {
		number = len(n.numbers) % maxShards
		n.numbers[addr], n.addrs[number] = number, addr
	}
	return number
}

func (n *clusterNode) addrOf(number int) string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.addrs[number]
}

func (n *clusterNode) Link(shard int, judge Judge) Link {
	return &clusterLink{clusterNode: n, shard: shard, judge: judge, wires: make(map[string]*wire)}
}

// Servers lists the shards' masters. Under a prefix with a hash tag, that is a single one.
func (n *clusterNode) Servers() (servers []Server, _ error) {
	if err := n.loadMap(); err != nil {
		return nil, err
	}
	shards := make(map[*redis.Client][]int)
	for _, slot := range script.SlotsUnder(n.Prefix) {
		shard, err := n.masterOf(context.Background(), slot)
		if err != nil {
			return nil, classify(err)
		}
		shards[shard] = append(shards[shard], slot)
	}
	for shard, slots := range shards {
		s := subject{Config: &n.Config, endpoint: endpoint{shard, shard.Options().Addr}, slots: slots, isShard: true}
		servers = append(servers, Server{s.addr, script.ProbeName(slots[0]), s.describe})
	}
	slices.SortFunc(servers, func(a, b Server) int { return strings.Compare(a.Addr, b.Addr) })
	return servers, nil
}

// loadMap sees that go-redis has a map of the slots.
func (n *clusterNode) loadMap() error {
	if n.hasMap.Load() {
		return nil
	}
	if n.mapper != n.users {
		if _, err := n.usersShard(context.Background(), 0); errors.Is(err, redis.ErrClosed) {
			return Permanent(err)
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), n.Timeout)
	defer cancel()
	if _, err := n.masterOf(ctx, 0); err != nil && !errors.Is(err, redis.ErrClusterTopologyUnhealthy) {
		if ctx.Err() != nil {
			n.mapper.ReloadState(ctx) // which goes on for as long as slow credentials or seeds need
		}
		return classify(err)
	}
	n.hasMap.Store(true)
	return nil
}

// usersShard looks in the map of the user's client. It does not wait for long, since their pools may be stuck.
func (n *clusterNode) usersShard(ctx context.Context, slot int) (*redis.Client, error) {
	ctx, cancel := context.WithTimeout(ctx, n.Timeout/4)
	defer cancel()
	return masterIn(ctx, n.users, slot)
}

func (n *clusterNode) masterOf(ctx context.Context, slot int) (*redis.Client, error) {
	return masterIn(ctx, n.mapper, slot)
}

// masterIn looks in a client's map of the slots, which it may have to load first.
func masterIn(ctx context.Context, cluster *redis.ClusterClient, slot int) (_ *redis.Client, err error) {
	defer contain(&err)
	return cluster.MasterForKey(ctx, script.KeyIn(slot))
}

// locate returns a shard as the user's client has it, so that the hooks on its shards apply, and so that
// closing it shows. The settings are the same without.
func (n *clusterNode) locate(ctx context.Context, shard endpoint) (endpoint, error) {
	m, isMapped := n.lastLayout().masters[shard.addr]
	if !isMapped {
		return shard, nil
	}
	switch users, err := n.usersShard(ctx, m.home); {
	case errors.Is(err, redis.ErrClosed):
		return endpoint{}, Permanent(err)
	case err == nil && users.Options().Addr == m.addr:
		return endpoint{users, m.addr}, nil
	}
	return m.endpoint, nil
}

// redirected returns the endpoint that a shard has named. The user's client may reach it at another address.
func (n *clusterNode) redirected(from endpoint, named string) endpoint {
	if host, port, _ := net.SplitHostPort(named); host == "" { // the host of the shard that said so
		host, _, _ = net.SplitHostPort(from.addr)
		named = net.JoinHostPort(host, port)
	}
	for _, m := range n.lastLayout().masters {
		if m.redis.NodeAddress() == named {
			return m.endpoint
		}
	}
	return endpoint{from.redis, named}
}
