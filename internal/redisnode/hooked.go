package redisnode

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"
)

// A hooked passes commands through the hooks of a user's client, and then to a client of the library's own.
// It is itself the innermost hook of a copy of the user's, which never takes a connection from their pool.
type hooked struct {
	copied *redis.Conn
	own    *redis.Client
	users  redis.ProcessHook // the user's client, beneath its hooks
	ended  context.Context
	never  redis.Cmder
}

// unrecorded keeps the errors that ownerHasClosed provokes out of the user's metrics.
type unrecorded struct{ redis.OTelRecorder }

func (unrecorded) Enabled() bool { return false }

func newHooked(users, own *redis.Client) *hooked {
	clone := users.WithTimeout(0) // it has its own options; closing it would close the user's client
	clone.Options().Limiter, clone.Options().OTelRecorder = nil, unrecorded{}
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	h := &hooked{copied: clone.Conn(), own: own, ended: ended, never: redis.NewCmd(ended, "ping")}
	h.copied.AddHook(h)
	return h
}

func (h *hooked) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h *hooked) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	h.users = next
	return h.own.Process
}

func (h *hooked) ProcessPipelineHook(redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error { return pipeline(ctx, h.own.Pipeline(), cmds) }
}

// process leaves the outcome of each command in it.
func (h *hooked) process(ctx context.Context, cmds []redis.Cmder) {
	if len(cmds) == 1 {
		_ = h.copied.Process(ctx, cmds[0])
	} else if err := pipeline(ctx, h.copied.Pipeline(), cmds); unlessRefusal(err) != nil {
		cmds[0].SetErr(err) // it may be a hook's
	}
}

func pipeline(ctx context.Context, pipe redis.Pipeliner, cmds []redis.Cmder) error {
	_ = pipe.BatchProcess(ctx, cmds...) // it only collects them
	_, err := pipe.Exec(ctx)
	return err
}

// ownerHasClosed reports whether the user has closed their client. With a context that has ended, go-redis
// says either that or that the context has ended, and sends nothing.
func (h *hooked) ownerHasClosed() bool { return errors.Is(h.users(h.ended, h.never), redis.ErrClosed) }

func (h *hooked) close() { _ = h.copied.Close() }
