package stream

import (
	"context"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/test/wire"
)

// A manner is how a fake server treats what reaches it from now on.
type manner struct {
	delay        time.Duration // of the link
	isPaused     bool          // it runs calls, and keeps their replies until its manner changes
	refusal      error         // of each call that has operations
	dialErr      error
	dialHangs    bool
	isUnbuffered bool
	garbles      string // the errand or the plain command whose reply has the wrong shape
}

// A fakeServer answers each request with the number that is the name of its key.
type fakeServer struct {
	stream *Stream
	start  time.Time

	mu sync.Mutex
	manner
	lacksScript   bool
	marker        string
	ended, sweeps int // shadows that a sweep would find, and the sweeps so far
	ran           []int
	calls         [][]int // as they arrived, whether they ran or not
	dials         []time.Duration
	sockets       []*fakeSocket
}

func (s *fakeServer) Locate(int) *Stream                 { return s.stream }
func (*fakeServer) Redirect(Server, string, int) *Stream { return nil }
func (*fakeServer) Explain(err error) error              { return err }
func (*fakeServer) Doubt()                               {}
func (*fakeServer) Site() Site                           { return Site{Slots: []int{0}} }

func (s *fakeServer) Dial(ctx context.Context) (Socket, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dials = append(s.dials, time.Since(s.start))
	if s.dialHangs {
		s.mu.Unlock()
		<-ctx.Done()
		s.mu.Lock()
		return nil, ctx.Err()
	}
	if s.dialErr != nil {
		return nil, s.dialErr
	}
	socket := &fakeSocket{server: s, isBuffered: !s.isUnbuffered, closed: make(chan struct{})}
	socket.Conn, s.sockets = wire.NewConn(socket.serve), append(s.sockets, socket)
	return socket, nil
}

// change runs with the server's mutex held, and is given its newest socket, if it has had any.
func (s *fakeServer) change(change func(newest *fakeSocket)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var newest *fakeSocket
	if len(s.sockets) > 0 {
		newest = s.sockets[len(s.sockets)-1]
	}
	change(newest)
	for _, socket := range s.sockets {
		socket.deliverLocked()
	}
}

func (s *fakeServer) set(m manner) { s.change(func(*fakeSocket) { s.manner = m }) }

func (s *fakeServer) replyLocked(call wire.Call) any {
	s.lacksScript = s.lacksScript && !call.Teaches
	switch {
	case s.lacksScript:
		return script.ServerError("NOSCRIPT No matching script")
	case call.Identify:
		return []any{[]any{"run id", "1000", "", "master", "", "", "", []any{"marker", s.marker}}}
	case call.Sweeps && s.garbles == "sweep":
		return "rubbish"
	case call.Sweeps:
		swept := min(s.ended, script.FullSweep)
		s.ended, s.sweeps = s.ended-swept, s.sweeps+1
		return int64(swept)
	case s.refusal != nil:
		return s.refusal
	}
	var entries []any
	for _, op := range call.Ops {
		s.ran, entries = append(s.ran, idOf(op)), append(entries, int64(idOf(op)))
	}
	return entries
}

func (s *fakeServer) markerLocked() any {
	if s.garbles == "hget" {
		return int64(1)
	}
	return s.marker
}

func idOf(op *script.Op) int {
	id, _ := strconv.Atoi(op.Args.Key.Name)
	return id
}

type fakeSocket struct {
	*wire.Conn
	server     *fakeServer
	isBuffered bool
	closed     chan struct{}

	// Guarded by the server's mutex.
	isForgotten bool // what is written goes nowhere
	isBlocked   bool // a write waits until the socket is closed
	isOutdated  bool
	isAborted   bool
	owed        []owedReply
}

type owedReply struct {
	bytes []byte
	due   time.Time
}

func (s *fakeSocket) IsBuffered() bool                         { return s.isBuffered }
func (*fakeSocket) Inquire() func(string, time.Duration) error { return nil }

func (s *fakeSocket) IsOutdated() bool {
	s.server.mu.Lock()
	defer s.server.mu.Unlock()
	return s.isOutdated
}

func (s *fakeSocket) Abort() {
	s.server.change(func(*fakeSocket) { s.isAborted = true })
	_ = s.Close()
}

func (s *fakeSocket) Close() error {
	s.server.mu.Lock()
	defer s.server.mu.Unlock()
	if !s.IsClosed() {
		close(s.closed)
	}
	return s.Conn.Close()
}

func (s *fakeSocket) serve(commands [][]string) error {
	server := s.server
	server.mu.Lock()
	defer server.mu.Unlock()
	if s.isBlocked {
		server.mu.Unlock()
		<-s.closed
		server.mu.Lock()
		return net.ErrClosed
	}
	if s.isForgotten {
		return nil
	}
	for _, command := range commands {
		if command[0] == "hget" {
			s.owed = append(s.owed, owedReply{wire.AppendReply(nil, server.markerLocked()), time.Now().Add(server.delay)})
			continue
		}
		call := wire.Decode(command)
		var ids []int
		for _, op := range call.Ops {
			ids = append(ids, idOf(op))
		}
		if ids != nil {
			server.calls = append(server.calls, ids)
		}
		s.owed = append(s.owed, owedReply{wire.AppendReply(nil, server.replyLocked(call)), time.Now().Add(server.delay)})
	}
	if server.delay > 0 {
		time.AfterFunc(server.delay, func() { server.change(func(*fakeSocket) {}) })
	}
	s.deliverLocked()
	return nil
}

func (s *fakeSocket) deliverLocked() {
	for ; !s.server.isPaused && len(s.owed) > 0 && time.Until(s.owed[0].due) <= 0; s.owed = s.owed[1:] {
		s.Deliver(s.owed[0].bytes)
	}
}
