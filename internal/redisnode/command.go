package redisnode

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock/internal/script"
)

// A singleShot is a command that go-redis does not send again after a lost reply. A second copy of
// an acquire would find the first one's key and say busy, or take a second fence.
type singleShot struct{ *redis.Cmd }

func (singleShot) NoRetry() bool { return true }

func newSingleShot(ctx context.Context, command []any) singleShot {
	return singleShot{redis.NewCmd(ctx, command...)}
}

// lacksScript reports whether the server did not run the command, for want of the script.
func (s singleShot) lacksScript() bool { return redis.HasErrorPrefix(s.Err(), "NOSCRIPT") }

// split returns the entries for a command of n operations, and the identity's.
func (s singleShot) split(n int) (entries []any, identity any, err error) {
	if err := s.Err(); err != nil {
		return nil, nil, classify(err)
	}
	return script.Split(s.Val(), n)
}

// redirect returns where a shard has sent a command that it did not run, because another has its slot.
func redirect(err error) (addr string, redirected bool) {
	if addr, moved := redis.IsMovedError(err); moved {
		return addr, true
	}
	return redis.IsAskError(err)
}

func parseAnswer(entry any, e Eligibility) Answer {
	a := Answer{script.ParseReply(entry), e}
	if a.Err != nil {
		a.Err = classify(a.Err)
	}
	return a
}
