package redisfence

import (
	"context"
	"crypto/sha1"
	_ "embed" // for claim.lua
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock"
)

//go:embed claim.lua
var claimLua string

const (
	movePause = 20 * time.Millisecond
	moveLimit = 5 * time.Second // a move that was abandoned never ends
)

// sentOnce is a command that go-redis does not send again after a lost reply. An equal fence
// passes, so nothing else would stop a script from running twice. It still follows redirections.
type sentOnce struct{ *redis.Cmd }

func (sentOnce) NoRetry() bool { return true }

// send returns the reply of claim.lua. It repeats the call only on answers which say that it did not run.
func (g *Guard) send(ctx context.Context, claims []claim, source string, keys []string, args []any) (any, error) {
	source = "local function work(...) " + source + "\nend\n" + claimLua
	digest := sha1.Sum([]byte(source))
	keys = slices.Clone(keys)
	for _, c := range claims {
		keys = append(keys, c.fenceKey)
	}
	// A pipeline that is never sent spreads a slice or a map in args, exactly as go-redis's Eval does.
	command := g.store.Pipeline().EvalSha(ctx, hex.EncodeToString(digest[:]), keys, args...).Args()
	for _, c := range claims {
		command = append(command, c.fence)
	}
	command = append(command, len(claims))

	for start := time.Now(); ; {
		reply, err := g.sendOnce(ctx, command)
		if redis.HasErrorPrefix(err, "NOSCRIPT") {
			reply, err = g.sendOnce(ctx, append([]any{"eval", source}, command[2:]...))
		}
		if !redis.HasErrorPrefix(err, "TRYAGAIN") {
			return reply, err
		}
		if time.Since(start) >= moveLimit {
			return nil, fmt.Errorf(`the slot of key %.64q is still moving after %v; if the move was abandoned, run "redis-cli --cluster fix": %w`, keys[0], moveLimit, err)
		}
		select {
		case <-time.After(movePause):
		case <-ctx.Done():
			return nil, fmt.Errorf("%w, while the slot of key %.64q was moving: %w", context.Cause(ctx), keys[0], err)
		}
	}
}

func (g *Guard) sendOnce(ctx context.Context, command []any) (any, error) {
	cmd := redis.NewCmd(ctx, command...)
	cmd.SetFirstKeyPos(3)
	err := g.store.Process(ctx, sentOnce{cmd})
	if _, answered := errors.AsType[redis.Error](err); err != nil && !answered {
		// This must not match ErrLost even if the lease has ended, or the caller would redo the work.
		return nil, fmt.Errorf("no reply, so the script may or may not have run: %w", err)
	}
	return cmd.Val(), err
}

// decode turns a reply of claim.lua into the result of the user's script, or the reason why it did
// not run. That script's errors are not wrapped, since callers compare them with == and by prefix.
func decode(reply any, claims []claim) (any, error) {
	var items [3]any // Lua leaves out a nil at the end
	list, _ := reply.([]any)
	copy(items[:], list)
	position, _ := items[1].(int64)
	namesClaim := 1 <= position && position <= int64(len(claims))

	switch outcome, _ := items[0].(string); {
	case outcome == "ran" && items[1] == nil:
		return nil, redis.Nil
	case outcome == "ran":
		if err, failed := items[1].(error); failed {
			return nil, err
		}
		return items[1], nil
	case outcome == "stale" && namesClaim:
		c := claims[position-1]
		return nil, fmt.Errorf("redisfence: claim %.64q: %w: its fence is %v, ours %d", c.lockKey, ErrStale, items[2], c.fence)
	case outcome == "damaged" && namesClaim:
		c := claims[position-1]
		return nil, fmt.Errorf("redisfence: claim %.64q: %w: key %.200q holds something other than a fence; stop the lock's earlier holders, and then delete that key",
			c.lockKey, redlock.ErrInvalid, c.fenceKey)
	case outcome == "evicts":
		return nil, fmt.Errorf("redisfence: %w: the server's maxmemory-policy is %v, which can evict a fence and let a stale holder in; set it to noeviction",
			redlock.ErrInvalid, items[1])
	default:
		return nil, fmt.Errorf("redisfence: a reply that makes no sense, so the script may or may not have run: %.100q", fmt.Sprint(reply))
	}
}
