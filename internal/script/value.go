package script

import (
	"encoding/base64"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const valuePrefix = "redlock:"

// A Token is the part of a lock value that says whose it is. Released clients take it for opaque text, so it can carry
// more than its random bytes: each further field is a dot, a letter and a value.
type Token struct {
	Random   [16]byte
	Acquired int64         // by the holder's wall clock, in microseconds since 1970
	Lasts    time.Duration // the longest that the key may have left, if that is above the TTL that the value states
	Claims   string        // for a try of Resume, the handle's value
}

// claimMark is how much of a handle's random text marks the tries for it. It only tells them from other values.
const claimMark = 8

// NewValue returns a lock value. The TTL that it states, in millis, is how long its holder trusts the key after a renewal.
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
	_, rest, _ = strings.Cut(rest, ":")
	stated, label, isWhole := strings.Cut(rest, ":")
	if !ours || !isWhole {
		return 0, "", false
	}
	millis, err := strconv.ParseUint(stated, 10, 32)
	if err != nil {
		return 0, "", false
	}
	return time.Duration(millis) * time.Millisecond, label, true
}

// AcquiredAt returns the [Token.Acquired] of a lock value, to the millisecond. It reports false if the value does not say.
func AcquiredAt(value string) (time.Time, bool) {
	millis, err := strconv.ParseUint(fieldIn(value, ".t"), 36, 48)
	return time.UnixMilli(int64(millis)), err == nil
}

// Lasts returns the longest that the key of a lock value may have left, or 0 for another library's.
func Lasts(value string) time.Duration {
	ttl, _, _ := ParseValue(value)
	millis, err := strconv.ParseUint(fieldIn(value, ".m"), 10, 32)
	if err != nil {
		return ttl
	}
	return max(ttl, time.Duration(millis)*time.Millisecond)
}

// ownValue is the whole form of what this library writes. A program's data may start like it, but has no such token.
var ownValue = regexp.MustCompile(`^` + valuePrefix + `[\w-]{21}[AQgw](\.[\w-]+)*:[1-9]\d{0,9}:`)

// IsOwn reports whether a value is surely one of this library's, of any release.
func IsOwn(value string) bool { return ownValue.MatchString(value) && Lasts(value) > 0 }

func fieldIn(value, name string) string {
	_, field, _ := strings.Cut(tokenIn(value), name)
	field, _, _ = strings.Cut(field, ".")
	return field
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
func LockHeads(prefix string) []string { return []string{valuePrefix, prefix + Reserved} }
