package script

import (
	"strconv"
	"strings"
	"time"
)

// A Mode is a way to hold a key: [Exclusive], [Readers], or a positive number of permits.
type Mode int

// The modes that are not a number of permits.
const (
	Exclusive Mode = 0
	Readers   Mode = -1
)

// Permits is the size of a semaphore, and 0 in the other modes.
func (m Mode) Permits() int { return max(int(m), 0) }

// name is how Redis stores the mode, in a lock key and in a line.
func (m Mode) name() string {
	switch m {
	case Exclusive:
		return ""
	case Readers:
		return "readers"
	}
	return "permits:" + strconv.Itoa(int(m))
}

func parseMode(name string) (Mode, bool) {
	if name == Readers.name() {
		return Readers, true
	}
	count, found := strings.CutPrefix(name, "permits:")
	permits, err := strconv.Atoi(count)
	return Mode(permits), found && err == nil && permits > 0
}

// Args say which lock an operation is about, and on whose behalf. All operations of one attempt, or
// of one waiter, share them.
type Args struct {
	Key    *Key
	Mode   Mode
	Permit int    // the number of the permit, from 0
	Value  string // from NewValue
	Millis string // the TTL, from Millis
	Ticket string // the place in line from which it was asked for, if any
}

// Millis formats a duration for Redis.
func Millis(d time.Duration) string { return strconv.FormatInt(d.Milliseconds(), 10) }

func (a *Args) permit() string {
	if a.Mode.Permits() == 0 {
		return ""
	}
	return strconv.Itoa(a.Permit)
}
