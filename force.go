package redlock

import (
	"context"
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/redlock/redlock/internal/script"
)

// ForceRelease takes key from whoever holds it now: a writer, all readers or permit holders, or
// another library. It returns nil once a majority has let go, and also if the key was free. It first
// asks the nodes who holds the key, and spares whoever reaches them later. It also deletes the
// lock's companion keys where they are damaged.
//
// If any node has data at the key, it leaves the key alone and returns [ErrInvalid]. Data is a value of another type
// than a string, or a string with no expiry that is plainly no lock's token, such as a JSON document. Any string with
// an expiry is deleted, and so is any that could be a token, such as a number or a few words.
//
// The old holder learns of it at its next renewal, with [ErrLost]. Until then it believes that it
// has the lock, and only the fence protects the store. After [ErrNoQuorum], some nodes may have let go.
func (c *Client) ForceRelease(ctx context.Context, key string) error {
	k, err := c.newKey(key)
	if err == nil {
		err = c.ready(ctx)
	}
	if err != nil {
		return err
	}
	c.dispatcher.notify(c.dispatcher.everyNode(), script.Op{Verb: script.Clean, Args: &script.Args{Key: &k}}, nil)
	found, err := c.inspect(ctx, key, responsiveNodesRule)
	if err != nil {
		return err
	}
	holders := holdersIn(found.all)
	for _, h := range holders {
		if data := h.data(); data != "" {
			return invalid("key %s holds %s, which is no lock; check the key and the prefix, and if it must go, run DEL %s on each node",
				quote(key), data, quote(k.Lock))
		}
	}
	for chunk := range slices.Chunk(holders, maxKeys) {
		if err := c.evict(ctx, chunk); err != nil {
			return err
		}
	}
	return nil
}

// evict releases holders by their tokens, and bars their repair and renewal: a repair or an acquire
// that is still on its way would otherwise bring the key back.
func (c *Client) evict(ctx context.Context, holders []*holder) error {
	start := c.now()
	rounds := make([]*round, len(holders))
	for i, h := range holders {
		// The holder's last confirmed renewal began before this round ends. The second TTL is for drift.
		ttl, _, _ := script.ParseValue(h.Value)
		barFor := c.nodeTimeout + 2*ttl
		op := script.Op{Verb: script.Force, Args: &h.Args, Number: barFor.Milliseconds()}
		rounds[i] = c.dispatcher.newRound(op, responsiveNodesRule, start, c.nodeTimeout)
	}
	return c.askAll(ctx, rounds...)
}

// data says what a holder is if it is plainly someone's data, and is empty if it may be a lock.
func (h *holder) data() string {
	if h.NotAString {
		return "a value of another type than a string"
	}
	neverExpires := slices.ContainsFunc(h.left, func(left time.Duration) bool { return left < 0 })
	if _, _, ours := script.ParseValue(h.Value); ours || !neverExpires {
		return ""
	}
	if kind := kindOfData(h.Value); kind != "" {
		return kind + " with no expiry"
	}
	return ""
}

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

// kindOfData is empty for a value that may be a token.
func kindOfData(value string) string {
	text := strings.TrimSpace(strings.TrimPrefix(value, "\uFEFF"))
	isBinary := !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return unicode.IsControl(r) && !unicode.IsSpace(r) })
	switch {
	case strings.IndexAny(text, "{[") == 0 && json.Valid([]byte(text)):
		return "a JSON document"
	case isBinary && strings.HasPrefix(value, "HYLL"):
		return "a HyperLogLog"
	case strings.HasPrefix(value, "\x1f\x8b\x08"):
		return "compressed data"
	case len(value) > longestTextToken, isBinary && len(value) > longestBinaryToken:
		return "a long value"
	case isBinary, startsAsToken.MatchString(text) && !startsAsName.MatchString(text):
		return ""
	}
	for _, f := range textForms {
		if f.form.MatchString(text) {
			return f.kind
		}
	}
	return ""
}
