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
	// The link has a clone of its own, because the handshake of a redis.Conn writes to its parent's
	// options without the parent's lock.
	rdb := n.redis.WithTimeout(n.Timeout)
	return []Link{NewServerLink(n.Config, judge, func() Conn { return pooledConn{rdb.Conn()} })}
}

func (n *serverNode) Servers() ([]Server, error) {
	s := subject{Config: &n.Config, redis: n.redis, slots: script.SlotsUnder(n.Prefix)}
	return []Server{{ProbeKey: script.ProbeName(0), Describe: s.describe}}, nil
}

// A Conn is one connection to one process. It connects at its first use, and never again.
type Conn interface {
	// Eval runs a command from [script.Encoder] at most once, and waits one node timeout at most.
	Eval(ctx context.Context, command []any) (result any, err error)
	// Close gives the connection up.
	Close() error
}

type pooledConn struct{ *redis.Conn }

func (c pooledConn) Eval(ctx context.Context, command []any) (any, error) {
	cmd := newSingleShot(ctx, command)
	if c.Process(ctx, cmd) != nil && cmd.lacksScript() {
		cmd = newSingleShot(ctx, script.WithSource(command))
		_ = c.Process(ctx, cmd) // the error stays in cmd
	}
	switch err := cmd.Err(); {
	case errors.Is(err, redis.ErrClosed):
		return nil, Permanent(err) // by its owner, and for good
	case err != nil:
		return nil, classify(err)
	}
	return cmd.Val(), nil
}

// sessionLength is how long a serverLink keeps a connection. One connection reaches one process, so
// the server need only be identified once in that time. Giving it back so soon lets the user's
// pool check its health and age, and soon shows a change of role or the end of a quarantine.
const sessionLength = 100 * time.Millisecond

type serverLink struct {
	Config
	judge   Judge
	connect func() Conn
	encoder script.Encoder
	timer   *time.Timer

	conn        Conn // nil between sessions
	opened      time.Time
	eligibility Eligibility // of the process behind conn
	answers     bool        // whether the last exchange worked
}

// NewServerLink returns a link to a single server, over the connections that connect makes.
func NewServerLink(config Config, judge Judge, connect func() Conn) Link {
	timer := time.NewTimer(sessionLength)
	timer.Stop()
	return &serverLink{Config: config, judge: judge, connect: connect, encoder: script.Encoder{Prefix: config.Prefix}, timer: timer}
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
	l.conn, l.opened = l.connect(), l.now()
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
	result, err := l.conn.Eval(ctx, l.encoder.Command(ops, identify))
	if err != nil {
		return nil, nil, err
	}
	return script.Split(result, len(ops))
}
