package redlock

import (
	"context"
	"strconv"
	"sync"
	"time"

	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/stream"
	"github.com/redlock/redlock/internal/test/wire"
	"github.com/redlock/redlock/internal/topology"
)

// A manner is how a scripted node answers the calls that reach it from now on.
type manner struct {
	delay   time.Duration // of the link, so calls wait it out side by side
	perOp   time.Duration // of the server, which runs one call at a time
	refuse  bool
	busyKey string // refused whatever refuse says
	failure error  // the reply to each call
	hangs   bool   // a connection that gets a call never answers again
	misses  int    // so many acquires in all are refused, with the offer of another permit
}

var errDown error = script.ServerError("down")

// A scriptedNode is a server with no pub/sub, so waiters poll. Its first handshake succeeds at once, so that a test's times
// count only requests. Later ones follow its manner.
type scriptedNode struct {
	name    string
	started time.Time
	isShard bool
	stream  *stream.Stream
	standIn func(*scriptedNode) stream.Socket

	mu         sync.Mutex
	manner     manner
	hasGreeted bool
	busyUntil  time.Time
	sent       map[script.Verb]int
	calls      int // that had operations
}

func newScriptedNode(name string, shard int) *scriptedNode {
	n := &scriptedNode{name: name, started: time.Now().Add(-2 * longestTTL), isShard: shard > 0, sent: make(map[script.Verb]int)}
	n.stream = stream.New(n, shard)
	return n
}

func (n *scriptedNode) IsCluster() bool                                  { return n.isShard }
func (*scriptedNode) IsOneAddress() bool                                 { return false }
func (n *scriptedNode) Locate(int) *stream.Stream                        { return n.stream }
func (*scriptedNode) Redirect(stream.Server, string, int) *stream.Stream { return nil }
func (*scriptedNode) Scan(context.Context, string, func(string)) error   { return errDown }
func (*scriptedNode) Servers() ([]topology.Server, error)                { return nil, errDown }
func (*scriptedNode) Close() error                                       { return nil }
func (*scriptedNode) Explain(err error) error                            { return err }
func (*scriptedNode) Doubt()                                             {}

func (n *scriptedNode) Site() stream.Site {
	return stream.Site{Addr: n.name, IsShard: n.isShard, Slots: []int{0}}
}

func (*scriptedNode) Subscribe(ctx context.Context, _ string, _ func(), _ func(string)) error {
	<-ctx.Done()
	return ctx.Err()
}

func (n *scriptedNode) Dial(context.Context) (stream.Socket, error) {
	if n.standIn != nil {
		return n.standIn(n), nil
	}
	s := &scriptedSocket{node: n}
	s.Conn = wire.NewConn(s.serve)
	return s, nil
}

func (n *scriptedNode) set(m manner) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.manner = m
}

const scriptedMarker = "first 1 none"

func (n *scriptedNode) identity() any {
	mode := "standalone"
	if n.isShard {
		mode = "cluster"
	}
	return []any{n.name, strconv.Itoa(int(time.Since(n.started).Seconds())), mode, "master", "", "", "", []any{"marker", scriptedMarker}}
}

func (n *scriptedNode) replyLocked(m manner, call wire.Call) any {
	var entries []any
	for _, op := range call.Ops {
		n.sent[op.Verb]++
		switch {
		case op.Verb == script.Acquire && n.sent[script.Acquire] <= m.misses:
			entries = append(entries, []any{"refused", []any{int64(0), int64(op.Args.Permit+1) % int64(op.Args.Mode)}})
		case m.refuse || op.Args.Key.Name == m.busyKey:
			entries = append(entries, int64(0))
		default:
			entries = append(entries, max(op.Number, 1))
		}
	}
	switch {
	case call.Identify:
		entries = append(entries, n.identity())
	case call.Sweeps:
		entries = append(entries, int64(0))
	default:
		n.calls++
	}
	if m.failure != nil {
		return m.failure
	}
	return entries
}

// A plainSocket is a socket that never needs replacing.
type plainSocket struct{ *wire.Conn }

func (plainSocket) IsBuffered() bool                           { return true }
func (plainSocket) IsOutdated() bool                           { return false }
func (s plainSocket) Abort()                                   { _ = s.Close() }
func (plainSocket) Inquire() func(string, time.Duration) error { return nil }

type scriptedSocket struct {
	plainSocket
	node *scriptedNode

	// Guarded by the node's mutex.
	isHung bool
	owed   []owedReply // in order, so that none overtakes one that is due later
}

type owedReply struct {
	bytes []byte
	due   time.Time
}

func (s *scriptedSocket) serve(commands [][]string) error {
	n := s.node
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, command := range commands {
		m := n.manner
		if !n.hasGreeted {
			n.hasGreeted, m = true, manner{}
		}
		var call wire.Call
		reply := wire.AppendReply(nil, scriptedMarker)
		if command[0] != "hget" {
			call = wire.Decode(command)
			reply = wire.AppendReply(nil, n.replyLocked(m, call))
		}
		s.isHung = s.isHung || m.hangs
		if s.isHung {
			continue
		}
		work := max(time.Until(n.busyUntil), 0) + time.Duration(len(call.Ops))*m.perOp
		n.busyUntil = time.Now().Add(work)
		s.owed = append(s.owed, owedReply{reply, n.busyUntil.Add(m.delay)})
		if work+m.delay > 0 {
			time.AfterFunc(work+m.delay, func() {
				n.mu.Lock()
				defer n.mu.Unlock()
				s.deliverLocked()
			})
		}
	}
	s.deliverLocked()
	return nil
}

func (s *scriptedSocket) deliverLocked() {
	for ; len(s.owed) > 0 && time.Until(s.owed[0].due) <= 0; s.owed = s.owed[1:] {
		s.Deliver(s.owed[0].bytes)
	}
}

// A scriptedCluster has the keys with the hash tag {sick} on a shard of their own.
type scriptedCluster struct {
	*scriptedNode
	sick *scriptedNode
}

var sickSlot = script.NewKey("", "{sick}").Slot

func (c scriptedCluster) Locate(slot int) *stream.Stream {
	if slot == sickSlot {
		return c.sick.stream
	}
	return c.stream
}
