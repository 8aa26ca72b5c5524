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

// visible returns the socket for go-redis. Before each command, that looks whether the server has closed a socket,
// but it does not look beneath TLS by itself.
func (s *socket) visible() net.Conn {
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
