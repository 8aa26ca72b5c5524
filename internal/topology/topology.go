// Package topology is all that touches go-redis: addresses, TLS, dialling and logging in, who is master in a cluster or a
// Sentinel group, subscriptions, and the commands of operators' calls. It decides nothing about locks.
package topology

import (
	"context"
	"errors"
	"fmt"
	"net"
	"reflect"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock/internal/stream"
)

// A Node is the way to one voter: a server, a Sentinel group or a whole cluster.
type Node interface {
	stream.Router
	IsCluster() bool
	// IsOneAddress reports whether nothing but an address says which server it is. A cluster and a Sentinel group name their masters.
	IsOneAddress() bool
	// Subscribe passes on a channel's messages until the connection fails or ctx ends. It calls
	// confirmed once, when the server has taken the subscription.
	Subscribe(ctx context.Context, channel string, confirmed func(), receive func(message string)) error
	// Servers lists the processes that can have this client's keys.
	Servers() ([]Server, error)
	// Scan calls found, from any goroutine, for each key that starts with prefix and has what looks like a lock of this library, or a shadow.
	// Both leave out the client's prefix. A key may come twice.
	Scan(ctx context.Context, prefix string, found func(name string)) error
	// Close closes the node's go-redis client, unless that is the user's. Its streams must have ended.
	Close() error
}

// Config is what a node needs to know of its client.
type Config struct {
	Prefix  string
	Timeout time.Duration // the node timeout
	// Now reads the monotonic clock, and the wall clock in microseconds since 1970.
	Now func() (mono time.Time, wall int64)
}

func (c *Config) now() time.Time {
	mono, _ := c.Now()
	return mono
}

// Wrap returns the node behind a user's client, which it never changes or closes. The client must
// have passed [Name].
func Wrap(rdb redis.UniversalClient, config Config) Node { return newNode(base{config, rdb, nil}) }

func newNode(b base) Node {
	if cluster, ok := b.client.(*redis.ClusterClient); ok {
		return newClusterNode(b, cluster)
	}
	server := b.client.(*redis.Client)
	n := &serverNode{base: b, endpoint: endpoint{redis: server, addr: server.Options().Addr}}
	n.stream = stream.New(n, 0)
	if n.addr == sentinelAddr {
		n.group = newGroup(&n.Config, server)
	}
	return n
}

// base is what a server and a cluster have in common.
type base struct {
	Config
	client redis.UniversalClient
	hangUp func() // nil unless the client is the library's own
}

func (b *base) isOwn() bool { return b.hangUp != nil }

func (b *base) closeClient() error {
	if !b.isOwn() {
		return nil
	}
	b.hangUp()
	if err := b.client.Close(); !errors.Is(err, net.ErrClosed) {
		return err
	}
	return nil
}

// sentinelAddr is the address that go-redis gives every Sentinel client.
const sentinelAddr = "FailoverClient"

// Name returns what errors and logs call a user's client, which is the given one of its list, from 1.
// If the client cannot be a node, the error's text completes the words "node 1".
func Name(rdb redis.UniversalClient, position int) (string, error) {
	if !canReadHooks() {
		return "", fmt.Errorf("is of go-redis %s, in which the lock cannot find a client's dial hooks; use Open, or another version of go-redis", redis.Version())
	}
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
