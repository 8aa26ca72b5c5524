package redisnode

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock/internal/script"
)

// A serverNode is a standalone server, or the master of a Sentinel group.
type serverNode struct {
	base
	redis *redis.Client
}

func (n *serverNode) Links(judge Judge) []Link {
	timer := time.NewTimer(sessionLength)
	timer.Stop()
	// The link has a clone of its own, because the handshake of a redis.Conn writes to its parent's
	// options without the parent's lock.
	rdb := n.redis.WithTimeout(n.Timeout)
	return []Link{&serverLink{Config: n.Config, judge: judge, redis: rdb, encoder: script.Encoder{Prefix: n.Prefix}, timer: timer}}
}

func (n *serverNode) Servers() ([]Server, error) {
	return []Server{{ProbeKey: probeKey, Describe: func() Description { return n.describe(n.redis) }}}, nil
}

// sessionLength is how long a serverLink keeps a connection. One connection reaches one process, so
// the server need only be identified once in that time. Giving it back so soon lets the user's
// pool check its health and age, and soon shows a change of role or the end of a quarantine.
const sessionLength = 100 * time.Millisecond

type serverLink struct {
	Config
	judge   Judge
	redis   *redis.Client
	encoder script.Encoder
	timer   *time.Timer

	conn        *redis.Conn // never redials; nil between sessions
	opened      time.Time
	eligibility Eligibility // of the process behind conn
	answers     bool        // whether the last exchange worked
}

func (l *serverLink) Idle() <-chan time.Time { return l.timer.C }

func (l *serverLink) HangUp() {
	if l.conn != nil {
		_ = l.conn.Close() // it only goes back to the pool
		l.conn = nil
		l.timer.Stop()
	}
}

func (l *serverLink) Exchange(ops []*script.Op, answers []Answer) (sent bool, err error) {
	defer func() {
		if l.answers = err == nil; !l.answers {
			l.HangUp()
		}
	}()
	if l.now().Sub(l.opened) > sessionLength {
		l.HangUp()
	}
	// Until a server has answered, it gets an empty batch first. Keys that were never sent need no
	// release, so a node that stays down leaves nothing to remember.
	if !l.answers {
		if _, err := l.run(nil); err != nil {
			return false, err
		}
	}
	entries, err := l.run(ops)
	for i, entry := range entries {
		answers[i] = parseAnswer(entry, l.eligibility)
	}
	return true, err
}

var errLoneShard = permanentError{errors.New("is one shard of a Redis Cluster; give the whole cluster as one node, " +
	"with redis+cluster:// or a *redis.ClusterClient")}

// run sends one batch, which also identifies the server if it starts a session.
func (l *serverLink) run(ops []*script.Op) ([]any, error) {
	if l.conn != nil {
		entries, _, err := l.eval(context.Background(), ops, false)
		return entries, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), l.Timeout) // bounds the dial
	defer cancel()
	l.conn, l.opened = l.redis.Conn(), l.now()
	l.timer.Reset(sessionLength)
	entries, identity, err := l.eval(ctx, ops, true)
	if err != nil {
		return nil, err
	}
	id := script.ParseIdentity(identity)
	if id.IsShard {
		return nil, errLoneShard
	}
	l.eligibility = l.judge(id, l.opened, func() script.Reply {
		entries, _, err := l.eval(ctx, []*script.Op{script.PromotionAge(l.Prefix, 0, id.PromotedAs)}, false)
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
		return nil, nil, permanentError{cmd.Err()} // by its owner, and for good
	}
	return cmd.split(len(ops))
}
