package sim

import (
	"errors"
	"io"
	"time"

	"github.com/redlock/redlock/internal/test/wire"
)

// A conn is a TCP connection to one process. What the client has written may still arrive after it has closed the
// socket, and after what it writes on later conns.
type conn struct {
	*link
	socket   *wire.Conn
	process  *process
	up, down pipe
	err      error // that has reached the client's end

	sent, read int           // bytes of replies
	lacks      int           // how many more times it has said that the script is missing than it was sent that
	owed       []*exchange   // whose replies the client has yet to read
	owesSince  time.Time     // by the client's clock
	identified time.Duration // when the client first read the identity of a process in disguise, or 0
}

var errNoScript = errors.New("NOSCRIPT No matching script. Please use EVAL")

func newConn(l *link) *conn {
	c := &conn{link: l, process: l.node.process, up: pipe{world: l.world}, down: pipe{world: l.world}}
	c.socket = wire.NewConn(c.write)
	c.socket.OnRead = c.watchRead
	return c
}

// write never waits. What a paused client writes leaves when the pause ends.
func (c *conn) write(commands [][]string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	exchanges := make([]*exchange, len(commands))
	for i, command := range commands {
		exchanges[i] = c.watchWrite(command)
	}
	if c.process != c.node.process || c.refused {
		c.trouble()
	}
	leaves := max(c.now(), c.client.pauseEnds)
	switch {
	case c.client.dead, c.err != nil:
		return errReset
	case c.strikes(c.lostRequest):
		c.up.isBlocked = true
	case c.refused:
		c.up.send(leaves+c.latency, func() { c.end(c.now(), errReset) })
		c.up.isBlocked = true
	default:
		c.up.send(c.arrivalOf(exchanges[0], leaves), func() { c.serve(exchanges) })
	}
	return nil
}

// arrivalOf draws when the write that starts with an exchange reaches the process.
func (c *conn) arrivalOf(first *exchange, leaves time.Duration) time.Duration {
	due := max(leaves, c.node.frozenUntil) + c.delay()
	if first.verb != "hello" {
		due += c.distance
	}
	if c.strikes(c.lateRequest) {
		due += c.between(c.timeout, c.timeout+2*c.maxTTL)
	}
	if due-leaves >= c.timeout {
		c.lastLate, c.troubled = max(c.lastLate, due), max(c.troubled, due)
	}
	return due
}

// serve runs the commands of one write. Their replies travel together, unless the node has to work between them.
func (c *conn) serve(exchanges []*exchange) {
	var replies []byte
	for _, e := range exchanges {
		if wait := c.node.enqueue(len(e.meant.Ops)); wait > 0 {
			c.reply(replies, c.distance+c.lag)
			replies = nil
			c.sleep(wait)
		}
		if c.process != c.node.process {
			c.end(c.now()+c.delay(), errReset)
			return
		}
		c.run(e)
		replies = wire.AppendReply(replies, e.reply)
		e.end = c.sent + len(replies)
	}
	if exchanges[0].verb == "hello" {
		c.reply(replies, 0)
	} else {
		c.reply(replies, c.distance+c.lag)
	}
}

func (c *conn) run(e *exchange) {
	p := c.process
	switch {
	case e.verb == "hello":
		e.reply = []any{"server", "redis", "proto", int64(2)}
		return
	case e.verb == "hget":
		e.reply = p.Field(e.read[0], e.read[1])
		return
	case e.verb == "evalsha" && !p.hasScript:
		e.reply, c.identified = errNoScript, 0 // so a note may be lost
		c.lacks++
		return
	case c.forgery != nil && !e.meant.Sweeps && c.forgery.isIdentity == e.meant.Identify:
		e.reply, c.forgery = c.forgery.reply, nil
		return
	case c.socket.IsClosed():
		c.tracef("a request of %v, written at %v, reaches %v", c.client, e.written, c.node)
	}
	if e.meant.Identify {
		c.identities++
	}
	c.node.meet(c.link)
	p.hasScript, c.scripts, c.operations = !p.dropsScript, c.scripts+oneIf(!e.meant.Sweeps), c.operations+len(e.meant.Ops)
	c.mix(int64(c.now()) + int64(len(e.Args)))
	var err error
	if e.reply, err = c.runScript(&p.Server, e.scriptCall); err != nil {
		e.reply = err
	}
	e.ran, e.era, e.young = c.now(), c.node.era, c.now()-p.forgot < scale(c.client.maxTTL, 1-c.drift)
	c.noteExposure(e)
}

// reply sends bytes to the client, with some more delay. Now and then the first of them come sooner.
func (c *conn) reply(replies []byte, extra time.Duration) {
	if len(replies) == 0 {
		return
	}
	c.sent += len(replies)
	c.down.isBlocked = c.down.isBlocked || c.strikes(c.lostReply)
	due := c.now() + c.delay() + extra
	if c.chance(0.05) {
		head := replies[:c.IntN(len(replies))]
		replies = replies[len(head):]
		c.down.send(c.between(c.now(), due), func() { c.socket.Deliver(head) })
	}
	c.down.send(due, func() {
		if c.strikes(c.reset) || c.client.dead {
			c.fail(errReset)
		}
		c.socket.Deliver(replies)
	})
}

// end has the client's reads fail, after the replies that are on their way.
func (c *conn) end(due time.Duration, err error) { c.down.send(due, func() { c.fail(err) }) }

func (c *conn) fail(err error) {
	if c.err == nil && !c.socket.IsClosed() {
		c.tracef("    %v, %v: %v", c.client, c.node, err)
		c.err = err
		c.socket.Break(err)
	}
}

// loseProcess mostly closes the connection. A machine that goes down without a word resets it at the next request, or never.
func (c *conn) loseProcess() {
	switch c.IntN(10) {
	case 0:
		c.down.isBlocked = true
	case 1, 2:
	default:
		c.end(c.now()+c.delay(), io.EOF)
	}
}
