// Package stream carries a client's requests to its servers, and their answers back. Each server has one [Stream]: a
// queue, and one connection on which batches follow each other without waiting. So a server runs the requests in
// the order of the queue. One [Batcher] fills the batches of all the streams at the same moments, and encodes a
// batch once for all that take it.
//
// The package frames the script's replies itself, on sockets that a [Server] has dialled and logged in on. It knows
// nothing of go-redis, and decides nothing about locks.
package stream

import (
	"context"
	"net"
	"time"

	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/uptime"
)

// Config is what the streams need to know of their client.
type Config struct {
	Prefix  string
	Timeout time.Duration // the node timeout
	MaxTTL  time.Duration // 0 without a quarantine
	// Announces reports whether the servers should record that MaxTTL is in use.
	Announces func() bool
	Now       func() Time
}

// A Time is a reading of a client's clocks.
type Time struct {
	Mono   time.Time
	Wall   int64         // in microseconds since 1970
	Steady time.Duration // which also counts a suspend; the streams only pass it on
}

// A Request is one operation, for any of a client's nodes. Accept, Withdraw and WillRetry run with the batcher's mutex held.
type Request interface {
	// Op must not change once the request is queued.
	Op() *script.Op
	// IsLazy says that the request may wait a moment for another to travel with.
	IsLazy() bool
	// Accept has the last word on a request that fits in a node's queue.
	Accept(node int) error
	// Withdraw says why a request that is still queued need not be sent after all, if that is so.
	Withdraw(node int, now time.Time) error
	// WillRetry comes before each answer that [Answer.IsRetried]. The retry's own answer may overtake that one.
	WillRetry()
	// Answer is called once for each node, and once more for each retry. It may not keep a.
	Answer(node int, a *Answer)
}

// An Answer is a server's reply to a request, or else the reason that there is none.
type Answer struct {
	script.Reply
	Eligibility *Eligibility  // of the server that gave the reply; never nil
	Received    time.Duration // by the steady clock
	IsUnsent    bool          // the request is known not to have run
	IsRepeat    bool          // an earlier copy of the request may have run
	IsRetried   bool          // the request will be sent again
}

var noEligibility Eligibility

// Failed is the answer of a node that gave no reply.
func Failed(err error) Answer {
	return Answer{Reply: script.Reply{Err: err}, Eligibility: &noEligibility}
}

// An Eligibility says which server answered, and whether it may vote. It does not change once it is made.
type Eligibility struct {
	Source Source
	Err    error // why it may not vote
	// Age is how long, at least, it has had its data. A longer TTL than the client's own needs a longer age.
	Age        time.Duration
	LeastTrust time.Duration // of a lease that may reclaim its key there
	LongerTTL  time.Duration // the longest that is known to be in use, if that is above the client's MaxTTL
	// Witnesses has a bit for each node that may know of such a TTL, and should be heard before this one
	// is trusted.
	Witnesses uint32
}

// A Node is one voter: a server, a Sentinel group or a whole cluster.
type Node struct {
	Router Router
	Judge  Judge
	// Observe hears of each batch that is answered, and each failure.
	Observe func(Outcome)

	// Guarded by Batcher.mu.
	index       int
	hasLoggedIn bool // on any of its servers, ever
}

// A Judge gives the eligibility of a server that has just identified itself, and any note to leave there.
type Judge func(uptime.Contact) (Eligibility, *script.Note)

// An Outcome is how a batch went.
type Outcome struct {
	Start  time.Time
	Took   time.Duration
	Err    error // the first that any of its requests had
	IsDown bool  // the server served none of them
}

// A Router says which of a node's servers has a key. Its methods do no I/O.
type Router interface {
	// Locate returns the stream that a slot belongs to at present.
	Locate(slot int) *Stream
	// Redirect returns the stream of the server to which another has sent a slot on, or nil if the node is no cluster.
	Redirect(from Server, addr string, slot int) *Stream
}

// A Server is where a stream leads. Of its methods, only Dial does I/O.
type Server interface {
	// Dial returns a new socket that is logged in.
	Dial(context.Context) (Socket, error)
	// Explain adds what may be wrong with the set-up to a failure to connect, for a node that has never answered.
	Explain(error) error
	// Doubt says that the server is failing or lacks a slot, so that another may have taken its place.
	Doubt()
	Site() Site
}

// A Site is a server's part in its node.
type Site struct {
	Addr       string
	IsShard    bool
	Generation int // see [uptime.Contact]
	// Slots are where it has its records. The first that is not on the move counts.
	Slots []int
}

// A Socket reaches one process.
type Socket interface {
	net.Conn
	// IsBuffered reports whether a few kilobytes can be written without waiting for the other end.
	IsBuffered() bool
	// IsOutdated reports whether its credentials or its age call for a new socket.
	IsOutdated() bool
	// Abort is Close that also discards what has not been sent, which could otherwise arrive after later requests.
	Abort()
	// Inquire begins to ask whether the socket still leads to its node's master. The function that it returns, if
	// any, waits briefly for the answer, and fails if that is another process.
	Inquire() func(runID string, roundTrip time.Duration) error
}
