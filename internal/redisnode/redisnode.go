// Package redisnode is all that touches go-redis: addresses, connections to a server or a cluster,
// subscriptions, and the meaning of its errors. It carries batches, and decides nothing about locks.
package redisnode

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/uptime"
)

// A Node is the way to one voter: a server, a Sentinel group or a whole cluster.
type Node interface {
	// Shards is how many queues the node needs: one for a server, and one for each shard that a cluster may have.
	Shards() int
	// ShardOf returns which of them is for a slot at present. It does no I/O.
	ShardOf(slot int) int
	// Link returns a new link for a shard's batches. It delivers those of any other too, but more slowly.
	Link(shard int, judge Judge) Link
	// Subscribe passes on a channel's messages until the connection fails or ctx ends. It calls
	// confirmed once, when the server has taken the subscription.
	Subscribe(ctx context.Context, channel string, confirmed func(), receive func(message string)) error
	// Servers lists the processes that can have this client's keys.
	Servers() ([]Server, error)
	// Scan calls found, from any goroutine, for each key that starts with prefix and has what looks like a lock of this library.
	// Both leave out the client's prefix. A key may come twice.
	Scan(ctx context.Context, prefix string, found func(name string)) error
	// Close closes the node's go-redis client, unless that is the user's.
	Close() error
}

// Unmapped is the shard of all a cluster's slots until it has a map of them. An empty batch on its link loads that.
const Unmapped = 0

// A Link carries batches to a node, one at a time.
type Link interface {
	// Exchange runs ops at most once, and fills in an answer for each. If the whole batch fails
	// instead, sent says whether it may have run. With no ops, it only connects. Each step takes a node
	// timeout at most, and all end by the deadline unless that is zero.
	Exchange(ops []*script.Op, answers []Answer, deadline time.Time) (sent bool, err error)
	// RoundTrip is the least that an exchange has taken lately, or 0 if the link is not connected.
	RoundTrip() time.Duration
	// Close closes the link's connections.
	Close()
}

// An Answer is a reply, with the eligibility of the server that gave it.
type Answer struct {
	script.Reply
	Eligibility Eligibility
}

// Failed is the answer of a node that gave no reply.
func Failed(err error) Answer { return Answer{Reply: script.Reply{Err: err}} }

// An Eligibility says which server answered, and whether it may vote.
type Eligibility struct {
	Source Source
	Err    error // why it may not vote
	// Age is how long, at least, it has had its data. A longer TTL than the client's own needs a longer age.
	Age       time.Duration
	LongerTTL time.Duration // the longest that is known to be in use, if that is above the client's MaxTTL
	// Witnesses has a bit for each node that may know of such a TTL, and should be heard before this one
	// is trusted.
	Witnesses uint32
}

// A Judge gives the eligibility of a server that has just identified itself, and any note that the link
// should leave there. It may call promotionAge, which asks how long ago a client first saw the server promoted.
type Judge func(c uptime.Contact, promotionAge func() script.Reply) (Eligibility, *script.Note)

// Config is what a node needs to know of its client.
type Config struct {
	Prefix  string
	Timeout time.Duration // the node timeout
	MaxTTL  time.Duration // 0 without a quarantine
	// Announces reports whether the servers should record that MaxTTL is in use.
	Announces func() bool
	// Now reads the monotonic clock, and the wall clock in microseconds since 1970.
	Now func() (mono time.Time, wall int64)
}

func (c *Config) now() time.Time {
	mono, _ := c.Now()
	return mono
}

// Wrap returns the node behind a user's client, which it never changes or closes. The client must
// have passed [Name].
func Wrap(rdb redis.UniversalClient, config Config) Node {
	return newNode(rdb, config, false)
}

func newNode(rdb redis.UniversalClient, config Config, isOwn bool) Node {
	closeClient := func() error { return nil }
	if isOwn {
		closeClient = rdb.Close
	}
	if cluster, ok := rdb.(*redis.ClusterClient); ok {
		return newClusterNode(base{config, cluster, closeClient}, cluster)
	}
	// Clones share the user's pools, and closing one would close theirs.
	server := rdb.(*redis.Client)
	n := &serverNode{base: base{config, server.WithTimeout(config.Timeout), closeClient}, endpoint: endpoint{server, server.Options().Addr}}
	if n.addr == sentinelAddr {
		n.group = newGroup(&n.Config, server)
	}
	return n
}

// base is what a server and a cluster have in common.
type base struct {
	Config
	subscriber  redis.UniversalClient
	closeClient func() error
}

func (b *base) Close() error { return b.closeClient() }

func (b *base) Subscribe(ctx context.Context, channel string, confirmed func(), receive func(string)) (err error) {
	defer contain(&err)
	ctx, cancel := context.WithCancel(ctx)
	pubsub := b.subscriber.Subscribe(ctx, channel)
	closed := make(chan struct{})
	context.AfterFunc(ctx, func() { // only closing interrupts a read
		defer close(closed)
		_ = pubsub.Close()
	})
	defer func() {
		cancel()
		<-closed
	}()

	for isConfirmed := false; ; {
		message, err := pubsub.Receive(ctx)
		if err != nil {
			return classify(err)
		}
		switch message := message.(type) {
		case *redis.Message:
			receive(message.Payload)
		case *redis.Subscription:
			if !isConfirmed {
				isConfirmed = true
				confirmed()
			}
		}
	}
}

// sentinelAddr is the address that go-redis gives every Sentinel client.
const sentinelAddr = "FailoverClient"

// Name returns what errors and logs call a user's client, which is the given one of its list, from 1.
// If the client cannot be a node, the error's text completes the words "node 1".
func Name(rdb redis.UniversalClient, position int) (string, error) {
	switch rdb := rdb.(type) {
	case *redis.Client:
		if rdb == nil || reflect.ValueOf(rdb).Elem().IsZero() {
			break
		}
		if addr := rdb.Options().Addr; addr != sentinelAddr {
			return addr, refuseURLs(addr)
		}
		return fmt.Sprintf("sentinel group #%d", position), nil
	case *redis.ClusterClient:
		if rdb == nil || rdb.Options() == nil {
			break
		}
		if addrs := rdb.Options().Addrs; len(addrs) > 0 {
			return "cluster " + addrs[0], refuseURLs(addrs...)
		}
		return fmt.Sprintf("cluster #%d", position), nil
	case nil:
	default:
		if t := reflect.TypeOf(rdb); t.Kind() == reflect.Pointer && t.Elem().PkgPath() == reflect.TypeFor[redis.Client]().PkgPath() {
			return "", fmt.Errorf("is a %T, which may move a key to another server or send a request twice; "+
				"give a *redis.Client or a *redis.ClusterClient", rdb)
		}
		return "", fmt.Errorf("is a %T, which wraps a go-redis client and hides the settings that the lock needs for connections of its own; "+
			"give the *redis.Client or *redis.ClusterClient inside it", rdb)
	}
	return "", errors.New("is nil or empty; make it with redis.NewClient")
}

// refuseURLs refuses a URL or a connection string in place of an address. It could never connect, and
// every error would quote its password.
func refuseURLs(addrs ...string) error {
	for _, addr := range addrs {
		isSocket := strings.HasPrefix(addr, "/") || strings.HasPrefix(addr, "@")
		if strings.Contains(addr, "://") || strings.Contains(addr, "@") && !isSocket {
			return errors.New("has a URL where go-redis wants host:port; use Open, or redis.ParseURL")
		}
		if namesPassword.MatchString(addr) {
			return errors.New("has a password where go-redis wants host:port; give that as its Password")
		}
	}
	return nil
}
