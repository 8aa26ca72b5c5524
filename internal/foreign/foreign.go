// Package foreign tells a program's data from another library's lock, by the value alone.
package foreign

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Other libraries' tokens have no common form: there are random text and bytes, numbers, dates and names, bare or
// as PHP, Java or Python serialize them. So it is data that must be recognized.
const (
	longestTextToken   = 1024
	longestBinaryToken = 128 // Java takes 82 bytes to serialize a Long
)

// Any text of the user's may follow a random token: 16 bytes in base64, as bsm/redislock has it, or hex digits.
var (
	startsAsToken = regexp.MustCompile(`^[\w+/-]{21}[AQgw]|^[[:xdigit:]-]{22}`)
	startsAsName  = regexp.MustCompile(`^[a-z_]{22}`) // as hardly any random token does
)

// textForms tells what a text is, by the first form that it has. A form with no kind may be a lock's.
var textForms = []struct {
	kind string
	form *regexp.Regexp
}{
	{"an XML or HTML document", regexp.MustCompile(`(?s)^<[?!a-zA-Z].*(</[\w:.-]+|/)>$`)},
	{"a PHP array, object or session", regexp.MustCompile(`(?s)^(a|O:\d+:"[^"]+"):\d+:\{.*\}$|^\w+\|[abdisNO][:;].*[;}]$`)},
	// A host and a port alone may be the holder's address.
	{"a URL", regexp.MustCompile(`^https?://([\w.-]+\.[a-z]+/?|[^/\s]+/\S+)$`)},
	{"a table", regexp.MustCompile(`^(.*[,;\t].*\n)+.*[,;\t].*$`)},
	// A note on who holds a lock, or on one line, since when.
	{"", regexp.MustCompile(`(?i)(^|\PL)(lock(s|ed|ing)?|mutex|lease|held|holder|acquired|claimed|owner|owned|host(name)?|pid|` +
		`process(ing)?|thread|worker|job|running|progress)(\PL|$)|^\pL+ by |[锁鎖]|ロック|^.*\d:\d\d:\d\d.*$`)},
	{"a dictionary or a list", regexp.MustCompile(`(?s)^[{\[].*['"].*[}\]]$`)},
	// More than two words on several lines, five words of letters alone, or a sentence in a script that has no spaces.
	{"a text", regexp.MustCompile(`\n.*\S\s+\S|\S[ \t]+\S.*\n|(^|\s)([\pL\pM'’]+[,.:;!?]?\s(.*\s)?){4}[\pL\pM'’]+[,.:;!?]?(\s|$)|` +
		`([\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}].*){8}|。`)},
}

// signatures are the first bytes of binary formats that no lock uses.
var signatures = map[string][]string{
	"a HyperLogLog":   {"HYLL"},
	"compressed data": {"\x1f\x8b\x08", "\x28\xb5\x2f\xfd", "\x04\x22\x4d\x18", "PK\x03\x04", "\xfd7zXZ", "BZh91AY"},
	"an image":        {"\x89PNG", "\xff\xd8\xff", "GIF87a", "GIF89a"},
}

// isPickledCollection reports whether value is a dictionary, a list or a set in Python's pickle, from protocol 2 on.
func isPickledCollection(value string) bool {
	if len(value) < 4 || value[0] != 0x80 || value[1] < 2 || value[1] > 5 || !strings.HasSuffix(value, ".") {
		return false
	}
	const frameHeader = 9
	body := value[2:]
	if body[0] == 0x95 && len(body) > frameHeader {
		body = body[frameHeader:]
	}
	return body[0] == '}' || body[0] == ']' || body[0] == 0x8f
}

func kindOfBinary(value string) string {
	for kind, starts := range signatures {
		if slices.ContainsFunc(starts, func(start string) bool { return strings.HasPrefix(value, start) }) {
			return kind
		}
	}
	switch {
	case isPickledCollection(value):
		return "a pickled dictionary or list"
	case len(value) > longestBinaryToken:
		return "a long value"
	}
	return ""
}

// KindOfData says what a value is, and is empty for a value that may be a token.
func KindOfData(value string) string {
	text := strings.TrimSpace(strings.TrimPrefix(value, "\uFEFF"))
	isBinary := !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return unicode.IsControl(r) && !unicode.IsSpace(r) })
	switch {
	case strings.IndexAny(text, "{[") == 0 && json.Valid([]byte(text)):
		return "a JSON document"
	case isBinary:
		return kindOfBinary(value)
	case len(value) > longestTextToken:
		return "a long value"
	case strings.HasPrefix(text, `"`) && json.Unmarshal([]byte(text), &text) == nil: // a serializer has wrapped it
		return KindOfData(text)
	case startsAsToken.MatchString(text) && !startsAsName.MatchString(text):
		return ""
	}
	for _, f := range textForms {
		if f.form.MatchString(text) {
			return f.kind
		}
	}
	return ""
}
