package script

import (
	"errors"
	"strconv"
	"strings"
	"time"
)

// A Reply answers one operation.
type Reply struct {
	Number int64 // 0 for no; else yes, and for a Claim or an exclusive Acquire the counter
	Err    error
	detail []any
}

// IsBare reports whether Number is all there is to the reply.
func (r Reply) IsBare() bool { return r.Err == nil && r.detail == nil }

// A ServerError is a server's refusal of a call, or of a command inside the script.
type ServerError string

func (e ServerError) Error() string { return string(e) }

// RedisError makes it a redis.Error: the server answered, and the connection is sound.
func (ServerError) RedisError() {}

// A DamagedError is the name of a companion key that holds something which this library did not write.
type DamagedError string

func (e DamagedError) Error() string {
	return "has a damaged key, " + strconv.Quote(string(e)) + "; ForceRelease of its lock, or redlock release --force, deletes it, as does DEL"
}

// ErrMalformed is for a reply that is RESP, but has another shape than the script's.
var ErrMalformed = errors.New("the reply is not one that the lock script gives")

// NumberReply decodes an entry that is a number.
func NumberReply(number int64) Reply {
	if number < 0 || number >= 1<<53 {
		return Reply{Err: ErrMalformed}
	}
	return Reply{Number: number}
}

// ParseReply decodes an operation's entry.
func ParseReply(entry any) Reply {
	if number, ok := entry.(int64); ok {
		return NumberReply(number)
	}
	list, _ := entry.([]any)
	switch at[string](list, 0) {
	case "refused":
		return Reply{detail: list[1:]}
	case "claimed":
		if fence := at[int64](list, 1); fence > 0 && fence < 1<<53 && at[int64](list, 2) > 0 {
			return Reply{Number: fence, detail: list[2:]}
		}
	case "contested", "barred":
		return Reply{detail: list}
	case "held":
		return Reply{Number: 1, detail: list}
	case "damaged":
		return Reply{Err: DamagedError(at[string](list, 1))}
	case "view":
		return Reply{Number: 1, detail: list[1:]}
	case "error":
		return Reply{Err: ServerError(at[string](list, 1))}
	}
	return Reply{Err: ErrMalformed}
}

func at[T any](list []any, i int) (value T) {
	if i < len(list) {
		value, _ = list[i].(T)
	}
	return value
}

// maxOffers bounds the work that a garbled reply can cause.
const maxOffers = 16

// FreePermits returns a few permits that are free, and whether it has no others to offer, after an Acquire that was
// refused only because it chose one that is taken. After any other refusal, none is free.
func (r Reply) FreePermits() (permits []int, all bool) {
	list := at[[]any](r.detail, 0)
	for i := 1; i < min(len(list), maxOffers+1); i++ {
		permits = append(permits, int(at[int64](list, i)))
	}
	return permits, len(list) == 0 || at[int64](list, 0) == 1
}

// LongerTTL is the TTL of a holder that an Acquire was refused for, if that is above the client's MaxTTL.
func (r Reply) LongerTTL() time.Duration {
	if r.Number != 0 {
		return 0
	}
	return millisAt(r.detail, 1)
}

// TimeLeft is how long the key lasts, after a Claim that was granted.
func (r Reply) TimeLeft() time.Duration { return millisAt(r.detail, 0) }

// IsContested reports whether a Claim was refused only because another try has the key, and may yet restore it.
func (r Reply) IsContested() bool { return at[string](r.detail, 0) == "contested" }

// IsBarred reports whether a request was refused because its value was released by force.
func (r Reply) IsBarred() bool { return at[string](r.detail, 0) == "barred" }

// IsStillHeld reports whether the value that a Force has barred is still there.
func (r Reply) IsStillHeld() bool { return at[string](r.detail, 0) == "held" }

// Revived is the refusal that a client puts in the place of a granted Claim, if the server cannot vouch
// that it has had the handle ever since that was made.
func Revived() Reply { return Reply{detail: []any{"revived"}} }

// IsRevived reports whether the reply is that of [Revived].
func (r Reply) IsRevived() bool { return at[string](r.detail, 0) == "revived" }

// millisAt reads a duration. One too long for a time.Duration is cut to a century.
func millisAt(list []any, i int) time.Duration {
	const century = 100 * 365 * 24 * 3600 * 1000
	return time.Duration(min(max(at[int64](list, i), -century), century)) * time.Millisecond
}

// A View is one server's answer to Inspect.
type View struct {
	Holders []Holder
	Waiters int
}

// A Holder is a writer, a reader or the holder of a permit, as one server sees it.
type Holder struct {
	Args
	Left       time.Duration // negative without an expiry
	NotAString bool          // the lock key has another type, so there is no value
}

// View decodes the answer to an Inspect of key.
func (r Reply) View(key *Key) View {
	view := View{Waiters: int(at[int64](r.detail, 2))}
	if len(r.detail) == 0 || r.detail[0] == int64(0) {
		return view
	}
	value, isString := r.detail[0].(string)
	modeName, shared := strings.CutPrefix(value, strings.TrimSuffix(key.Lock, key.Name)+Reserved)
	mode, known := parseMode(modeName)
	if !shared || !known {
		view.Holders = []Holder{{Args: Args{Key: key, Value: value}, Left: millisAt(r.detail, 1), NotAString: !isString}}
		return view
	}
	for i := 3; i < len(r.detail); i += 2 {
		number, value, _ := strings.Cut(at[string](r.detail, i), ":")
		permit, _ := strconv.Atoi(number) // readers have none
		view.Holders = append(view.Holders, Holder{Args: Args{Key: key, Mode: mode, Permit: permit, Value: value}, Left: millisAt(r.detail, i+1)})
	}
	return view
}

// An Identity is what INFO says of the process that ran a batch.
type Identity struct {
	RunID      string
	Uptime     time.Duration // in whole seconds, and up to one too many
	IsShard    bool          // of a Redis Cluster
	Role       string
	Software   string // what it calls itself, if anything
	PromotedAs string // the replication id, if the server has had an earlier one
	// PromotionAge is how long ago, at least, a client first saw that id.
	PromotionAge time.Duration
	Err          error // why the rest is missing

	// The rest is only for a client with a quarantine.
	Marker Marker
	Note   *Note // what a client has noted of this process, if anything
	// LongerTTL is the longest MaxTTL in use, if it is above the client's. That holds for LongerTTLFor.
	LongerTTL, LongerTTLFor time.Duration
}

// A Note is what a client leaves on a server whose uptime is misleading.
type Note struct {
	// Age is how long the process has been in its place. It is negative if the note is from the future.
	Age time.Duration
	// OtherAge is how long ago another process last answered in that place. It is negative if none has.
	OtherAge time.Duration
}

// ParseIdentity decodes the last entry of a call that identifies its server.
func ParseIdentity(entry any) Identity {
	list, _ := entry.([]any)
	if at[string](list, 0) == "error" {
		return Identity{Err: ServerError(at[string](list, 1))}
	}
	id := Identity{RunID: at[string](list, 0), IsShard: at[string](list, 2) == "cluster", Role: at[string](list, 3), Software: at[string](list, 6)}
	seconds, err := strconv.ParseInt(at[string](list, 1), 10, 32)
	switch {
	case id.RunID == "":
		id.Err = errors.New("its INFO has no run_id")
	case err != nil:
		id.Err = errors.New("its INFO has no uptime_in_seconds")
	case id.Role == "":
		id.Err = errors.New("its INFO has no role")
	}
	id.Uptime = time.Duration(seconds) * time.Second
	id.LongerTTL, id.LongerTTLFor = millisAt(list, 9), millisAt(list, 10)
	if len(list) > 7 {
		id.Marker = parseMarker(list[7])
	}
	if len(list) > 11 {
		id.Note = &Note{Age: millisAt(list, 11), OtherAge: millisAt(list, 12)}
	}
	if strings.Trim(at[string](list, 5), "0") != "" {
		id.PromotedAs, id.PromotionAge = at[string](list, 4), max(millisAt(list, 8), 0)
	}
	return id
}
