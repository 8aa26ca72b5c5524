package redlock

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock/internal/script"
)

// Check examines every node, and says what is unsafe and how many more failures the set can take.
// What is wrong with the nodes goes in the findings: there is an error only if ctx ends first, or if
// the client is closed. It touches no user's lock, but briefly takes one of its own on each server.
func (c *Client) Check(ctx context.Context) (Health, error) {
	c.calls.RLock()
	defer c.calls.RUnlock()
	if err := c.ready(ctx); err != nil {
		return Health{}, err
	}
	nodes := make([]NodeHealth, len(c.nodes))
	done := make(chan struct{}, len(nodes))
	for i, n := range c.nodes {
		c.workers.Go(func() {
			nodes[i] = n.examine()
			done <- struct{}{}
		})
	}
	for range nodes {
		select {
		case <-done:
		case <-ctx.Done():
			return Health{}, ctx.Err()
		case <-c.closing:
			return Health{}, ErrClosed
		}
	}
	return assess(nodes, c.quarantine), nil
}

// A target is a server, and the name of a key that lives on it.
type target struct {
	addr  string
	redis *redis.Client
	key   string
}

func (n *node) examine() NodeHealth {
	targets, err := n.targets()
	if err != nil {
		server := unexamined(n.addr)
		server.Err = nodeFailure(err)
		return NodeHealth{Addr: n.addr, Servers: []ServerHealth{server}}
	}
	servers := make([]ServerHealth, len(targets))
	var wg sync.WaitGroup
	for i, t := range targets {
		wg.Go(func() {
			servers[i] = unexamined(t.addr)
			wg.Go(func() { servers[i].Err = n.tryVote(t.key) })
			servers[i].read(t.redis.WithTimeout(n.client.nodeTimeout), n.client.nodeTimeout, n.client.now)
		})
	}
	wg.Wait()
	return NodeHealth{Addr: n.addr, Servers: servers}
}

func unexamined(addr string) ServerHealth {
	return ServerHealth{Addr: addr, Role: unknown, Version: unknown, Eviction: unknown, Persistence: unknown}
}

// targets lists the servers that can hold this client's keys. Under a prefix with a hash tag, that
// is a single shard of a cluster.
func (n *node) targets() ([]target, error) {
	const stem = script.Marker + "check:" // no user's key has the marker
	cluster, ok := n.redis.(*redis.ClusterClient)
	if !ok {
		return []target{{n.addr, n.redis.(*redis.Client), stem}}, nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), n.client.nodeTimeout)
	defer cancel()
	shards := make(map[*redis.Client]target)
	for i := range script.Slots {
		key := stem + strconv.Itoa(i)
		shard, err := cluster.MasterForKey(ctx, n.client.prefix+key)
		if err != nil {
			return nil, err
		}
		shards[shard] = target{shard.Options().Addr, shard, key}
	}
	return slices.SortedFunc(maps.Values(shards), func(a, b target) int { return strings.Compare(a.addr, b.addr) }), nil
}

// tryVote returns why the node cannot vote on a key. It takes, renews and frees the key and stands in
// its line, through the same ACL, quarantine and refusals to write as a lock. The line alone would
// not do: a script that begins with a removal may go on to write when the server is out of memory.
func (n *node) tryVote(name string) error {
	c := n.client
	key := script.NewKey(c.prefix, name)
	probe := &stake{ttl: c.nodeTimeout}
	millis := script.Millis(probe.ttl)
	probe.Hold = script.Hold{Key: &key, Value: script.NewValue(millis, c.lock.label), Millis: millis}

	// The least proposal keeps this machine's clock out of the fences.
	granted, err := n.ask(probe.op(script.Acquire, 1), probe)
	if err != nil {
		c.withdraw(probe, nil)
		return err
	}
	if granted { // or another Check has the key
		longer := probe.Hold
		longer.Millis = script.Millis(2 * probe.ttl)
		_, extendErr := n.ask(script.Op{Verb: script.Extend, Hold: &longer}, nil)
		_, releaseErr := n.ask(probe.op(script.Release, 0), probe)
		if err := cmp.Or(extendErr, releaseErr); err != nil {
			return err
		}
	}

	place := &script.Hold{Key: &key, Ticket: strings.Repeat("0", 16) + c.lines.clientID, Millis: c.lines.placeMillis}
	defer c.notify(only(n.index), script.Op{Verb: script.Leave, Hold: place}, nil)
	_, err = n.ask(script.Op{Verb: script.Stand, Hold: place}, nil)
	return err
}

// ask sends one request to this node alone, and returns its vote or why it has none.
func (n *node) ask(op script.Op, s *stake) (bool, error) {
	c := n.client
	r := c.newRound(op, firstReply, c.now(), c.nodeTimeout).awaited()
	r.stake = s
	c.send(only(n.index), r)
	if _, err := r.wait(context.Background()); err != nil {
		return false, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if v := r.votes[n.index]; v.counts() {
		return v.stance == yes, nil
	}
	return false, r.causeOf(n.index)
}

// read fills in what the server says of itself. A command that is refused leaves its part unknown.
func (s *ServerHealth) read(rdb *redis.Client, timeout time.Duration, now clock) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	info, err := rdb.InfoMap(ctx).Result()
	if _, answered := errors.AsType[redis.Error](err); err != nil && !answered {
		return
	}
	s.Reachable, s.deniesLogin = true, redis.IsAuthError(err)
	s.runID = info["Server"]["run_id"]
	s.Version = cmp.Or(info["Server"]["valkey_version"], info["Server"]["redis_version"], unknown)
	s.Role = strings.Replace(cmp.Or(info["Replication"]["role"], unknown), "slave", "replica", 1)
	s.hasReplicas = cmp.Or(info["Replication"]["connected_slaves"], "0") != "0"
	s.Eviction = cmp.Or(info["Memory"]["maxmemory_policy"], unknown)
	s.limitsMemory = info["Memory"]["maxmemory"] != "0"

	sent := now()
	serverTime, err := rdb.Time(ctx).Result()
	s.Latency = now().mono.Sub(sent.mono)
	if err == nil {
		s.ClockOffset = new(serverTime.Sub(time.UnixMicro(sent.add(s.Latency / 2).wall)))
	}

	switch info["Persistence"]["aof_enabled"] {
	case "1":
		if fsync, told := rdb.ConfigGet(ctx, "appendfsync").Val()["appendfsync"]; told {
			s.Persistence, s.mayForget = "aof "+fsync, fsync != "always"
		}
	case "0":
		s.mayForget = true
		if points, told := rdb.ConfigGet(ctx, "save").Val()["save"]; points != "" {
			s.Persistence = "rdb"
		} else if told {
			s.Persistence = "none"
		}
	}
}
