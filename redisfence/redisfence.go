// Package redisfence makes Redis refuse a lock holder that has been overtaken. It protects data on
// one server, in a Sentinel group or in a cluster, which may be one of the lock's own nodes.
//
// No lock can stop a process that pauses past its lease and then writes. So each holder of a key
// gets a higher number than the last, its fence, and a [Guard] keeps the highest seen for each key
// beside the data. Make every write to that data with [Guard.Eval], and also every read that a
// later write depends on.
package redisfence

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/script"
)

// ErrStale means that a newer holder has claimed the key. The lease is then over,
// whatever its own clock says, so the error also matches [redlock.ErrLost].
var ErrStale error = staleError{}

type staleError struct{}

func (staleError) Error() string { return "a newer holder has claimed the key" }
func (staleError) Unwrap() error { return redlock.ErrLost }

// A Guard checks fences in one Redis. It is safe for concurrent use.
type Guard struct {
	store  redis.UniversalClient
	prefix string
	// cluster is set by the first CROSSSLOT. The client's type would not do: a ClusterClient can also
	// lead to a Sentinel group, and all clients of one store must agree on the names of its fence keys.
	cluster atomic.Bool
}

// New returns a guard on the data in store, which stays the caller's to close. It does no I/O.
//
// The names of the guard's fence keys start with prefix, and all who write the same data must give
// the same one. Fences of different lock prefixes are not comparable, so the one given to
// [redlock.WithPrefix] is a good choice.
//
// A nil store, a *redis.Ring, or a prefix with a "{" that starts no hash tag is [redlock.ErrInvalid].
func New(store redis.UniversalClient, prefix string) (*Guard, error) {
	switch store {
	case nil, (*redis.Client)(nil), (*redis.ClusterClient)(nil):
		return nil, fmt.Errorf("redisfence: %w: the go-redis client is nil", redlock.ErrInvalid)
	}
	// A method tells a Ring, so that a type which embeds one is refused too.
	if _, ring := store.(interface{ SetAddrs(map[string]string) }); ring {
		return nil, fmt.Errorf("redisfence: %w: a Ring moves keys between servers without their fences; use a Client or a ClusterClient", redlock.ErrInvalid)
	}
	if !script.KeepsSlots(prefix) {
		return nil, fmt.Errorf(`redisfence: %w: prefix %.64q has a "{" that starts no hash tag; close it or leave it out`, redlock.ErrInvalid, prefix)
	}
	return &Guard{store: store, prefix: prefix}, nil
}

// Eval claims the fence that ctx holds for each of lockKeys, and runs a Lua script, in one atomic
// step. From then on no earlier holder of those keys gets a script run on that data. One lease may
// claim any number of times.
//
// The last three arguments and the result are those of go-redis's Eval. Name every key that the
// script touches in keys, and pass values in args, never in the script's text. On a cluster, keys
// must share a slot, and lockKeys may be any.
//
// The script has not run, and nothing is claimed, if the error matches:
//   - [ErrStale] and [redlock.ErrLost]: a newer holder has claimed a key;
//   - [redlock.ErrLost] alone: the lease is already known to be lost;
//   - what [redlock.Fence] returns if ctx holds no mutex on a key;
//   - [redlock.ErrInvalid]: an argument is wrong, a fence key is damaged, or the server's eviction
//     policy could delete one.
//
// A [redis.Error] is the server's refusal or the script's own error, and [redis.Nil] is a nil result.
// Redis does not undo what a script wrote before it failed. After any other error the script may have
// run, but not twice: it is never sent again after a lost reply, whatever the client's MaxRetries.
//
// While the slot of keys moves between shards, Eval waits for up to 5 s.
func (g *Guard) Eval(ctx context.Context, lockKeys []string, script string, keys []string, args ...any) *redis.Cmd {
	value, err := g.eval(ctx, lockKeys, script, keys, args)
	return redis.NewCmdResult(value, err)
}

func (g *Guard) eval(ctx context.Context, lockKeys []string, source string, keys []string, args []any) (any, error) {
	claims, err := g.prepare(ctx, lockKeys, source, keys)
	if err != nil {
		return nil, fmt.Errorf("redisfence: %w", err)
	}
	reply, err := g.send(ctx, claims, source, keys, args)
	if redis.HasErrorPrefix(err, "CROSSSLOT") {
		g.cluster.Store(true)
		if err = g.moveToSlot(claims, keys); err == nil {
			reply, err = g.send(ctx, claims, source, keys, args)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("redisfence: %w", err)
	}
	return decode(reply, claims)
}

// A claim is one lock key's part in a call.
type claim struct {
	lockKey  string
	fenceKey string
	fence    int64
}

func (g *Guard) prepare(ctx context.Context, lockKeys []string, source string, keys []string) ([]claim, error) {
	switch {
	case g == nil || g.store == nil:
		return nil, fmt.Errorf("%w: the Guard is nil or empty; get one from New", redlock.ErrInvalid)
	case len(lockKeys) == 0:
		return nil, fmt.Errorf("%w: no lock keys to claim; name those that the lock holds", redlock.ErrInvalid)
	case len(keys) == 0:
		return nil, fmt.Errorf("%w: no keys of data; name those that the script reads or writes", redlock.ErrInvalid)
	case strings.HasPrefix(source, "#!"):
		return nil, fmt.Errorf(`%w: the script starts with "#!", but it runs inside another and can set no flags; leave that line out`, redlock.ErrInvalid)
	}
	var claims []claim
	for _, key := range slices.Compact(slices.Sorted(slices.Values(lockKeys))) {
		fence, err := redlock.Fence(ctx, key)
		if err != nil {
			return nil, fmt.Errorf("claim %.64q: %w", key, err)
		}
		claims = append(claims, claim{lockKey: key, fenceKey: g.fenceKey("", key), fence: fence})
	}
	if err := ctx.Err(); err != nil { // later it could not be told from a lost reply
		return nil, fmt.Errorf("the script was not sent: %w", err)
	}
	if g.cluster.Load() {
		return claims, g.moveToSlot(claims, keys)
	}
	return claims, nil
}
