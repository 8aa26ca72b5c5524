package redisfence

import (
	"strconv"
	"sync"
	"time"

	"github.com/redlock/redlock/internal/script"
)

// A script that got no reply may still be on its way, and its fence cannot stop it, since its holder's
// next call has the same one. So each send has a stamp, which is higher than that of any before it in
// the process, and brings along the cutoff: the highest stamp that got no reply. The server keeps the
// highest cutoff that it has been given, and runs no script whose stamp is not above it.
//
// That can also catch a slow send whose caller still waits, in this process or in another. That caller
// learns that its script did not run, and sends it again with a new stamp. So one cutoff can serve all
// holders, and neither side has a record for each holder, which it would never know when to drop.

// cutoffName stands where a lock's key does in the name of a fence key. No lock can be called that.
const cutoffName = script.Reserved + "cutoff"

// maxCutoff is beyond any clock, and lets the stamps rise without overflow.
const maxCutoff = 1 << 62

// stamps is shared by all guards, because a holder's next call may go through another guard or
// another go-redis client. A fence never leaves its process: Resume draws new ones.
var stamps stamper

type stamper struct {
	mu     sync.Mutex
	last   int64 // no stamp so far is higher
	cutoff int64 // never above last
}

// next returns the stamp and the cutoff for a send. Safety needs only that stamps rise. They follow the
// clock so that one process's cutoff, which lies in the past, seldom catches the sends of another.
func (s *stamper) next() (stamp, cutoff int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.last = max(s.last+1, time.Now().UnixMicro())
	return s.last, s.cutoff
}

// abandon has every later send shut out the one with this stamp.
func (s *stamper) abandon(stamp int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cutoff = max(s.cutoff, stamp)
}

// pass puts later stamps above a server's cutoff. The lead is for what that rises by before they get there.
func (s *stamper) pass(cutoff int64, lead time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.last = max(s.last, cutoff+lead.Microseconds())
}

// A stampArg is a send's stamp as an argument for go-redis, and notices when that writes it out. Until then the
// request is incomplete and cannot run. No list of errors could tell as much: a timeout can come before or after.
type stampArg struct {
	number int64

	mu                     sync.Mutex
	isWritten, isWithdrawn bool // never both; guarded by mu
}

// MarshalBinary gives a withdrawn stamp as 0, which is above no cutoff, in case the request is still in some queue.
func (a *stampArg) MarshalBinary() ([]byte, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.isWithdrawn {
		return []byte("0"), nil
	}
	a.isWritten = true
	return strconv.AppendInt(nil, a.number, 10), nil
}

// String is for hooks that log commands.
func (a *stampArg) String() string { return strconv.FormatInt(a.number, 10) }

// withdraw makes sure that the request never runs, and reports false if it is too late for that.
func (a *stampArg) withdraw() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.isWithdrawn = !a.isWritten
	return a.isWithdrawn
}
