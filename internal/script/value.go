package script

import (
	"encoding/base64"
	"strconv"
	"strings"
	"time"
)

const valuePrefix = "redlock:"

// A Token is the part of a lock value that says whose it is. Released clients take it for opaque text, so it has room
// for more than its random bytes: each further field is a dot, a letter and a value.
type Token struct {
	Random   [16]byte
	Acquired int64         // by the holder's wall clock, in microseconds since 1970
	Lasts    time.Duration // the longest that the key may have left, if that is above its TTL
	Claims   string        // for a try of Resume, the handle's value
}

// claimMark is how much of a handle's random text marks the tries for it. It only tells them from other values.
const claimMark = 8

// NewValue returns a lock value. It carries the TTL so that a forced release knows how long its holder could still trust it.
func NewValue(t Token, millis, label string) string {
	token := base64.RawURLEncoding.AppendEncode(make([]byte, 0, 64), t.Random[:])
	if t.Acquired > 0 {
		token = strconv.AppendInt(append(token, ".t"...), t.Acquired/1000, 36)
	}
	if t.Lasts > 0 {
		token = append(append(token, ".m"...), Millis(t.Lasts)...)
	}
	if claimed := tokenIn(t.Claims); claimed != "" {
		token = append(append(token, ".h"...), claimed[:min(len(claimed), claimMark)]...)
	}
	return valuePrefix + string(token) + ":" + millis + ":" + label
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

// AcquiredAt returns the [Token.Acquired] of a lock value, to the millisecond. It reports false if the value does not say.
func AcquiredAt(value string) (time.Time, bool) {
	_, field, _ := strings.Cut(tokenIn(value), ".t")
	field, _, _ = strings.Cut(field, ".")
	millis, err := strconv.ParseUint(field, 36, 48)
	return time.UnixMilli(int64(millis)), err == nil
}

func tokenIn(value string) string {
	if _, _, ours := ParseValue(value); !ours {
		return ""
	}
	token, _, _ := strings.Cut(value[len(valuePrefix):], ":")
	return token
}

// LockHeads returns what the value of each lock of this library under a prefix starts with: a holder's value, or
// a placeholder for readers or permit holders.
func LockHeads(prefix string) []string { return []string{valuePrefix, prefix + Marker} }
