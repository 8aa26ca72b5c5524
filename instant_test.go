package redlock

import (
	"bytes"
	"io"
	"strconv"
	"sync"

	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/stream"
	"github.com/redlock/redlock/internal/test/wire"
)

// An instantSocket says yes to everything. It allocates nothing for a request, so a benchmark counts the client's work alone.
// It ignores deadlines, which only the lone callers of a single node need.
type instantSocket struct {
	plainSocket
	node    *scriptedNode
	command [][]byte

	mu       sync.Mutex
	changed  sync.Cond
	replies  bytes.Buffer
	isClosed bool
}

func newInstantSocket(n *scriptedNode) stream.Socket {
	s := &instantSocket{plainSocket: plainSocket{wire.NewConn(nil)}, node: n}
	s.changed.L = &s.mu
	return s
}

// Write relies on getting whole commands.
func (s *instantSocket) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for rest := p; len(rest) > 0; {
		var count, size int
		count, rest = cutLength(rest)
		s.command = s.command[:0]
		for range count {
			size, rest = cutLength(rest)
			s.command, rest = append(s.command, rest[:size]), rest[size+2:]
		}
		s.replies.Write(s.appendReply(s.replies.AvailableBuffer()))
	}
	s.changed.Signal()
	return len(p), nil
}

func cutLength(b []byte) (n int, rest []byte) {
	for b = b[1:]; b[0] != '\r'; b = b[1:] {
		n = 10*n + int(b[0]-'0')
	}
	return n, b[2:]
}

var markerReply = wire.AppendReply(nil, scriptedMarker)

func (s *instantSocket) appendReply(out []byte) []byte {
	if string(s.command[0]) == "hget" {
		return append(out, markerReply...)
	}
	keys, _ := strconv.Atoi(string(s.command[2]))
	plan, args := s.command[3+keys], s.command[5+keys:]
	if bytes.HasPrefix(s.command[4+keys], []byte("sweep")) {
		return append(out, ":0\r\n"...)
	}
	if len(plan) == 0 {
		return wire.AppendReply(out, []any{s.node.identity()})
	}
	out = append(strconv.AppendInt(append(out, '*'), int64(len(plan)/3), 10), "\r\n"...)
	for ; len(plan) > 0; plan, args = plan[3:], args[plan[2]-'0':] {
		if script.Verb(plan[0]) == script.Acquire { // the proposal stands
			out = append(append(append(out, ':'), args[2]...), "\r\n"...)
		} else {
			out = append(out, ":1\r\n"...)
		}
	}
	return out
}

func (s *instantSocket) Read(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.replies.Len() == 0 {
		if s.isClosed {
			return 0, io.EOF
		}
		s.changed.Wait()
	}
	return s.replies.Read(p)
}

func (s *instantSocket) Abort() { _ = s.Close() }

func (s *instantSocket) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.isClosed = true
	s.changed.Signal()
	return nil
}
