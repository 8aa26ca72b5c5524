package redisnode

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/uptime"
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
	return []Link{NewServerLink(n.Config, judge, func() Conn {
		conn := rdb.Conn()
		conn.AddHook(containing{}) // a Conn has its own copy of the hooks, so the user's client stays as it is
		return pooledConn{conn}
	})}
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

// A serverLink keeps a connection for a session, of [script.SessionLength]. One connection reaches one
// process, so the server need only be identified once in that time. Giving it back so soon lets the
// user's pool check its health and age, and soon shows a change of role or the end of a quarantine.
type serverLink struct {
	Config
	judge   Judge
	connect func() Conn
	encoder script.Encoder
	timer   *time.Timer

	conn        Conn // nil between sessions
	announced   bool // the client's MaxTTL, in this session
	opened      time.Time
	eligibility Eligibility // of the process behind conn
	answers     bool        // whether the last exchange worked
}

// NewServerLink returns a link to a single server, over the connections that connect makes.
func NewServerLink(config Config, judge Judge, connect func() Conn) Link {
	timer := time.NewTimer(script.SessionLength)
	timer.Stop()
	return &serverLink{Config: config, judge: judge, connect: connect, encoder: script.NewEncoder(config.Prefix, config.MaxTTL), timer: timer}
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
	if l.now().Sub(l.opened) > script.SessionLength || !l.announced && l.Announces() {
		l.HangUp()
	}
	// Until a server has answered, it gets an empty batch first. Keys that were never sent need no
	// release, so a node that stays down leaves nothing to remember.
	if !l.answers {
		if _, err := l.run(nil); err != nil {
			return false, err
		}
		if l.opened.IsZero() {
			l.HangUp()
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
		entries, _, err := l.eval(context.Background(), ops, script.Identification{})
		return entries, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), l.Timeout) // bounds the dial
	defer cancel()
	l.conn, l.opened, l.announced = l.connect(), l.now(), l.Announces()
	l.timer.Reset(script.SessionLength)
	entries, identity, err := l.eval(ctx, ops, script.Identification{Identify: true, Announce: l.announced})
	if err != nil {
		return nil, err
	}
	id := script.ParseIdentity(identity)
	if id.IsShard {
		return nil, errLoneShard
	}
	// The batch has run, so its answers stand whatever becomes of these further requests.
	var laterErr error
	ask := func(op *script.Op) script.Reply {
		var entries []any
		if laterErr == nil {
			entries, _, laterErr = l.eval(ctx, []*script.Op{op}, script.Identification{})
		}
		if laterErr != nil {
			return script.Reply{Err: laterErr}
		}
		return script.ParseReply(entries[0])
	}
	var note *script.Note
	received, wall := l.Now()
	l.eligibility, note = l.judge(uptime.Contact{Identity: id, Addr: "the only one", Sent: l.opened, Received: received, Wall: wall},
		func() script.Reply { return ask(script.PromotionAge(l.Prefix, 0, id.PromotedAs)) })
	if note != nil {
		ask(script.LeaveNote(l.Prefix, 0, id.RunID, *note))
	}
	if laterErr != nil {
		l.opened = time.Time{} // the connection may be broken, so the session is over
	}
	return entries, nil
}

func (l *serverLink) eval(ctx context.Context, ops []*script.Op, id script.Identification) (entries []any, identity any, err error) {
	result, err := l.conn.Eval(ctx, l.encoder.Command(ops, id))
	if _, redirected := redirect(err); redirected || redis.IsClusterDownError(err) || redis.IsTryAgainError(err) {
		return nil, nil, errLoneShard
	} else if err != nil {
		return nil, nil, err
	}
	return script.Split(result, len(ops))
}
