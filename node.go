package redlock

import (
	"fmt"
	"reflect"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock/internal/script"
)

const (
	// maxInFlight is how many keys callers may have in undecided rounds. Further callers wait their
	// turn, so that load alone never fills the queue of a node that keeps up.
	maxInFlight = 2 * maxKeys
	// clusterLanes splits a cluster's slots into ranges, so that a hung shard stalls few others.
	clusterLanes = 16
)

// A node is one voter: a server, a Sentinel group or a whole cluster. Its lanes queue and batch the
// requests, their links carry them, and judge says whether the server that answered may vote.
type node struct {
	client     *Client
	index      int
	addr       string
	redis      redis.UniversalClient
	lanes      []*lane
	promotions promotions
}

func (c *Client) addNode(addr string, rdb redis.UniversalClient) *node {
	n := &node{client: c, index: len(c.nodes), addr: addr, redis: rdb}
	c.nodes = append(c.nodes, n)
	switch rdb := rdb.(type) {
	case *redis.Client:
		// Clones share the user's pool, and closing one would close theirs. The link has its own,
		// because the handshake of a redis.Conn writes to its parent's options without the parent's lock.
		n.redis = rdb.WithTimeout(c.nodeTimeout)
		n.addLane(newServerLink(n, rdb.WithTimeout(c.nodeTimeout)))
	case *redis.ClusterClient:
		for range clusterLanes {
			n.addLane(newClusterLink(n, rdb))
		}
	}
	return n
}

func (n *node) addLane(link link) {
	n.lanes = append(n.lanes, &lane{node: n, link: link, kick: make(chan struct{}, 1)})
}

func (n *node) laneFor(r *round) *lane {
	return n.lanes[r.op.Hold.Key.Slot*len(n.lanes)/script.Slots]
}

func (c *Client) everyNode() nodeSet { return only(len(c.nodes)) - 1 }

// send queues rounds on a set of nodes. It never blocks on a node.
func (c *Client) send(to nodeSet, rounds ...*round) {
	type refusal struct {
		round *round
		node  int
		err   error
	}
	var refusals []refusal

	// Under one lock, all nodes get this client's requests in one order, so that its own callers
	// never split a vote. It also puts the keys of a MultiMutex into one batch.
	c.queues.Lock()
	for _, r := range rounds {
		for i, n := range c.nodes {
			if !to.has(i) {
				continue
			}
			if err := n.laneFor(r).push(r); err != nil {
				refusals = append(refusals, refusal{r, i, err})
			}
		}
	}
	c.queues.Unlock()

	for _, f := range refusals {
		f.round.record(f.node, failed(f.err))
	}
}

// nodeAddr names a user's client in errors and logs.
func nodeAddr(index int, rdb redis.UniversalClient) (string, error) {
	switch rdb := rdb.(type) {
	case *redis.Client:
		if rdb == nil || reflect.ValueOf(rdb).Elem().IsZero() {
			break
		}
		if addr := rdb.Options().Addr; addr != sentinelAddr {
			return addr, checkAddrs(index, addr)
		}
		return fmt.Sprintf("sentinel group #%d", index+1), nil
	case *redis.ClusterClient:
		if rdb == nil || rdb.Options() == nil {
			break
		}
		if addrs := rdb.Options().Addrs; len(addrs) > 0 {
			return "cluster " + addrs[0], checkAddrs(index, addrs...)
		}
		return fmt.Sprintf("cluster #%d", index+1), nil
	case nil:
	default:
		return "", invalid("node %d is a %T, which may move a key to another server or send a request twice; "+
			"give a *redis.Client or a *redis.ClusterClient", index+1, rdb)
	}
	return "", invalid("node %d is nil or empty; make it with redis.NewClient", index+1)
}

// checkAddrs refuses a URL in place of an address. It could never connect, and every error would
// quote its password.
func checkAddrs(index int, addrs ...string) error {
	for _, addr := range addrs {
		isSocket := strings.HasPrefix(addr, "/") || strings.HasPrefix(addr, "@")
		if strings.Contains(addr, "://") || strings.Contains(addr, "@") && !isSocket {
			return invalid("node %d has a URL where go-redis wants host:port; use Open, or redis.ParseURL", index+1)
		}
	}
	return nil
}

// sentinelAddr is the address that go-redis gives every Sentinel client.
const sentinelAddr = "FailoverClient"
