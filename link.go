package redlock

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock/internal/script"
)

// A link carries one lane's batches to Redis.
type link interface {
	// exchange runs ops at most once, and fills in an answer for each. If the whole batch fails
	// instead, sent says whether it may have run.
	exchange(ops []*script.Op, answers []answer) (sent bool, err error)
	// idle fires when the link wants hangUp to be called.
	idle() <-chan time.Time
	hangUp()
}

// An answer is a reply, with the standing of the server that gave it.
type answer struct {
	script.Reply
	standing standing
}

func failed(err error) answer { return answer{Reply: script.Reply{Err: err}} }

func parseAnswer(entry any, s standing) answer {
	a := answer{script.ParseReply(entry), s}
	if a.Err != nil {
		a.Err = nodeFailure(a.Err)
	}
	return a
}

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
		return nil, nil, nodeFailure(err)
	}
	return script.Split(s.Val(), n)
}

// sessionLength is how long a serverLink keeps a connection. One connection reaches one process, so
// the server need only be identified once in that time. Giving it back so soon lets the user's
// pool check its health and age, and soon shows a change of role or the end of a quarantine.
const sessionLength = 100 * time.Millisecond

// A serverLink reaches a standalone server, or the master of a Sentinel group.
type serverLink struct {
	node    *node
	redis   *redis.Client
	encoder script.Encoder
	timer   *time.Timer

	conn     *redis.Conn // never redials; nil between sessions
	opened   time.Time
	standing standing // of the process behind conn
	answers  bool     // whether the last exchange worked
}

func newServerLink(n *node, rdb *redis.Client) *serverLink {
	timer := time.NewTimer(sessionLength)
	timer.Stop()
	return &serverLink{node: n, redis: rdb, encoder: script.Encoder{Prefix: n.client.prefix}, timer: timer}
}

func (l *serverLink) idle() <-chan time.Time { return l.timer.C }

func (l *serverLink) hangUp() {
	if l.conn != nil {
		_ = l.conn.Close() // it only goes back to the pool
		l.conn = nil
		l.timer.Stop()
	}
}

func (l *serverLink) exchange(ops []*script.Op, answers []answer) (sent bool, err error) {
	defer func() {
		if l.answers = err == nil; !l.answers {
			l.hangUp()
		}
	}()
	if l.node.client.now().mono.Sub(l.opened) > sessionLength {
		l.hangUp()
	}
	// A server in doubt gets an empty batch first. Keys that were never sent need no release, so
	// a node that stays down leaves nothing to remember.
	if !l.answers {
		if _, err := l.run(nil); err != nil {
			return false, err
		}
	}
	entries, err := l.run(ops)
	for i, entry := range entries {
		answers[i] = parseAnswer(entry, l.standing)
	}
	return true, err
}

var errLoneShard = setupError{errors.New("is one shard of a Redis Cluster; give the whole cluster as one node, " +
	"with redis+cluster:// or a *redis.ClusterClient")}

// run sends one batch, which also identifies the server if it starts a session.
func (l *serverLink) run(ops []*script.Op) ([]any, error) {
	if l.conn != nil {
		entries, _, err := l.eval(context.Background(), ops, false)
		return entries, err
	}
	c := l.node.client
	ctx, cancel := context.WithTimeout(context.Background(), c.nodeTimeout) // bounds the dial
	defer cancel()
	l.conn, l.opened = l.redis.Conn(), c.now().mono
	l.timer.Reset(sessionLength)
	entries, identity, err := l.eval(ctx, ops, true)
	if err != nil {
		return nil, err
	}
	id := script.ParseIdentity(identity)
	if id.IsShard {
		return nil, errLoneShard
	}
	l.standing = l.node.judge(id, l.opened, func() script.Reply {
		entries, _, err := l.eval(ctx, []*script.Op{script.Sight(c.prefix, 0, id.PromotedAs)}, false)
		if err != nil {
			return script.Reply{Err: err}
		}
		return script.ParseReply(entries[0])
	})
	return entries, nil
}

func (l *serverLink) eval(ctx context.Context, ops []*script.Op, identify bool) (entries []any, identity any, err error) {
	cmd := newSingleShot(ctx, l.encoder.Command(ops, identify))
	if l.conn.Process(ctx, cmd) != nil && cmd.lacksScript() {
		cmd = newSingleShot(ctx, script.WithSource(cmd.Args()))
		_ = l.conn.Process(ctx, cmd) // the error stays in cmd
	}
	if errors.Is(cmd.Err(), redis.ErrClosed) {
		return nil, nil, setupError{cmd.Err()} // by its owner, and for good
	}
	return cmd.split(len(ops))
}
