package script

import (
	"crypto/rand"
	"encoding/base64"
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

func (m Mode) sign() string {
	switch m {
	case Exclusive:
		return ""
	case Readers:
		return "readers"
	}
	return "permits:" + strconv.Itoa(int(m))
}

func parseSign(sign string) (Mode, bool) {
	if sign == Readers.sign() {
		return Readers, true
	}
	count, found := strings.CutPrefix(sign, "permits:")
	permits, err := strconv.Atoi(count)
	return Mode(permits), found && err == nil && permits > 0
}

// A Hold is what one attempt asks the nodes to store for one key.
type Hold struct {
	Key    *Key
	Mode   Mode
	Seat   int    // which permit, from 0
	Value  string // from NewValue
	Millis string // the TTL, from Millis
	Ticket string // the place in line from which it was asked for, if any
}

// Millis formats a duration for Redis.
func Millis(d time.Duration) string { return strconv.FormatInt(d.Milliseconds(), 10) }

const valuePrefix = "redlock:"

// NewValue returns a lock value with a fresh random token. It carries the TTL so that a forced
// release knows how long the hold could still be believed in.
func NewValue(millis, label string) string {
	var random [16]byte
	var token [22]byte
	rand.Read(random[:])
	base64.RawURLEncoding.Encode(token[:], random[:])
	return valuePrefix + string(token[:]) + ":" + millis + ":" + label
}

// ParseValue takes a lock value apart. It reports false for another library's.
func ParseValue(value string) (ttl time.Duration, label string, ours bool) {
	rest, ours := strings.CutPrefix(value, valuePrefix)
	fields := strings.SplitN(rest, ":", 3)
	if !ours || len(fields) < 3 {
		return 0, "", false
	}
	millis, err := strconv.ParseUint(fields[1], 10, 32)
	if err != nil {
		return 0, "", false
	}
	return time.Duration(millis) * time.Millisecond, fields[2], true
}

func (h *Hold) seat() string {
	if h.Mode.Permits() == 0 {
		return ""
	}
	return strconv.Itoa(h.Seat)
}
