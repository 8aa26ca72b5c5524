package redlocktest

import (
	"net"
	"sync"
)

// A bufferedConn is a server's end of a [net.Pipe], whose writes never wait for the reader. A client writes a whole
// pipeline before it reads, so over a bare pipe it would deadlock with the server's first reply.
type bufferedConn struct {
	net.Conn
	forwarder sync.WaitGroup

	mu      sync.Mutex
	changed sync.Cond
	pending []byte // guarded by mu
	closed  bool   // guarded by mu
}

func bufferWrites(conn net.Conn) net.Conn {
	c := &bufferedConn{Conn: conn}
	c.changed.L = &c.mu
	c.forwarder.Go(func() {
		for data := c.next(); data != nil; data = c.next() {
			_, _ = conn.Write(data) // if the client has gone, the server's next read fails too
		}
	})
	return c
}

// next waits for bytes to forward. It returns nil once the connection is closed.
func (c *bufferedConn) next() (data []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.pending == nil && !c.closed {
		c.changed.Wait()
	}
	data, c.pending = c.pending, nil
	return data
}

func (c *bufferedConn) Write(data []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return 0, net.ErrClosed
	}
	c.pending = append(c.pending, data...)
	c.changed.Signal()
	return len(data), nil
}

// Close drops what the client has not read.
func (c *bufferedConn) Close() error {
	c.mu.Lock()
	c.closed = true
	c.changed.Signal()
	c.mu.Unlock()
	defer c.forwarder.Wait()
	return c.Conn.Close()
}
