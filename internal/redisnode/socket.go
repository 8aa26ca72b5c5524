package redisnode

import (
	"net"
	"sync/atomic"
	"syscall"
)

// A socket is the network connection of a conn.
type socket struct {
	net.Conn
	taken   atomic.Bool
	written atomic.Bool
}

func (s *socket) Write(p []byte) (int, error) {
	n, err := s.Conn.Write(p)
	if n > 0 {
		s.written.Store(true)
	}
	return n, err
}

// handOut is go-redis's dialer. A second call means that it has dropped the socket, and gets a dead one:
// an error would be logged, and would start a goroutine that goes on dialling.
func (s *socket) handOut() net.Conn {
	if s.taken.Swap(true) {
		dead, _ := net.Pipe()
		_ = dead.Close()
		return dead
	}
	// Before each command, go-redis looks whether the server has closed a socket. It does not look beneath TLS.
	for inner := s.Conn; ; {
		switch layer := inner.(type) {
		case syscall.Conn:
			return visibleSocket{s, layer}
		case interface{ NetConn() net.Conn }:
			inner = layer.NetConn()
		default:
			return s
		}
	}
}

type visibleSocket struct {
	*socket
	syscall.Conn
}
