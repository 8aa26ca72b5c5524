package stream

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/redlock/redlock/internal/advice"
	"github.com/redlock/redlock/internal/script"
)

// Why a request is not sent. The texts follow the name of the node.
var (
	ErrFull    = errors.New("is too far behind to take more requests")
	errStopped = errors.New("was not asked, because the client is closing")
)

var (
	errConnecting = timeoutError("timed out while connecting; the attempt goes on")
	errForgotten  = errors.New("gave no reply on one connection, though it answers on a new one")
	errUnasked    = errors.New("gave a reply that nothing had asked for")
	errMoving     = script.ServerError("TRYAGAIN the key's slot is being moved")
	errHomeless   = markedError{script.ServerError("TRYAGAIN the shard's lowest and highest slot, which have its records, are being moved"), interrupted}
)

// A markedError is a failure with a word on what another try can expect.
type markedError struct {
	error
	mark mark
}

type mark uint8

const (
	passing     mark = iota // it overrides any mark further in
	interrupted             // the connection or its session has ended, and a new one may work at once
	permanent               // unless the node has let the client in before
	final                   // even so
)

func (e markedError) Unwrap() error                { return e.error }
func (e markedError) Word(w advice.Wording) string { return w.Of(e.error) }

func markOf(err error) mark {
	marked, _ := errors.AsType[markedError](err)
	return marked.mark
}

// Permanent marks a failure that no retry can mend, such as a wrong password.
func Permanent(err error) error { return markedError{err, permanent} }

// Final marks a permanent failure that not even an operator can mend, such as a closed client.
func Final(err error) error { return markedError{err, final} }

// IsPermanent reports whether err has one of those marks.
func IsPermanent(err error) bool { return err != nil && markOf(err) >= permanent }

// IsInterrupted reports whether a request has failed only because its connection ended.
func IsInterrupted(err error) bool { return err != nil && markOf(err) == interrupted }

// A timeoutError is a net.Error, as the timeout of a read is, but matches no error of package context.
type timeoutError string

func (e timeoutError) Error() string { return string(e) }
func (timeoutError) Timeout() bool   { return true }
func (timeoutError) Temporary() bool { return true }

// Timeout returns a net.Error with this text, for a node that was too slow.
func Timeout(format string, args ...any) error { return timeoutError(fmt.Sprintf(format, args...)) }

// A refusal is a server's own answer, as the script or go-redis gives it.
type refusal interface {
	error
	RedisError()
}

// IsRefusal reports whether err is the server's own answer.
func IsRefusal(err error) bool {
	_, answered := errors.AsType[refusal](err)
	return answered
}

// HasCode reports whether err is a refusal whose first word is one of these.
func HasCode(err error, codes ...string) bool {
	said, answered := errors.AsType[refusal](err)
	if !answered {
		return false
	}
	code, _, _ := strings.Cut(said.Error(), " ")
	return slices.Contains(codes, code)
}

// IsMoving reports whether a call did not run because its slot is elsewhere, or on its way.
func IsMoving(err error) bool { return HasCode(err, "MOVED", "ASK", "TRYAGAIN") }

// EncodingAdvice has no list of characters, because that differs between the parts of a URL, and in a list of URLs.
const EncodingAdvice = "in a URL, percent-encode every character of a password but ASCII letters and digits"

// remedies lists what servers say when a node is set up wrongly, in the words of Redis
// and of Valkey, and what to do about it.
var remedies = []struct {
	signs  []string
	remedy error
}{
	{[]string{"NOPERM", "ACL failure", "The user executing the script can't"}, errors.New("allow it in the user's ACL")},
	{[]string{"command called from", "not allowed from script"}, errors.New("use a server that lets scripts call it")},
	{[]string{"CLOCKS "}, errors.New("set whichever is wrong, since fences follow the clock")},
	{[]string{"cluster support disabled"}, errors.New("give a server that is no cluster with redis:// or a *redis.Client")},
	{[]string{"command 'eval", "command `eval"}, errors.New("allow scripts, or if it is a sentinel give it with redis+sentinel://")},
	{[]string{"command 'sentinel", "command `sentinel"}, errors.New("give the addresses of the sentinels, not of the servers")},
	// Redis 6.0 lacks SET's GET and ZRANGE's BYSCORE. Before that there were no users, and no writes after INFO or TIME.
	{[]string{"syntax error (SET)", "syntax error (ZRANGE)", "arguments for 'auth'"}, errors.New("the server is too old, so upgrade it to Redis 6.2 or later")},
	{[]string{"after non deterministic commands"}, errors.New("use Redis 6.2 or later, with lua-replicate-commands on")},
	{[]string{"WRONGPASS", "ERR invalid password"}, advice.Errorf("check %s, and %s", advice.Credentials, EncodingAdvice)},
	{[]string{"NOAUTH"}, errors.New("give the password, with &password= for the master of a Sentinel group, and otherwise as in redis://user:password@host:port")},
	{[]string{"without any password configured", "but no password is set"}, errors.New("leave the password out, or give the server one")},
	{[]string{"DB index is out of range"}, errors.New("choose a database that the server has, such as 0")},
	{[]string{"not allowed in cluster mode"}, errors.New("give the whole cluster, with redis+cluster:// or a *redis.ClusterClient, and no database")},
	{[]string{"running in protected mode"}, errors.New("give the server a password")},
}

// Classify prepares a server's refusal for users' eyes, and marks it if it is permanent. Servers have too few codes to
// go by, so it reads their words, and only theirs: the rest of err may have a user's text in it.
func Classify(err error) error {
	if _, damaged := errors.AsType[script.DamagedError](err); damaged {
		return Permanent(err)
	}
	reply, answered := errors.AsType[refusal](err)
	if !answered {
		return err
	}
	// A server that does not know AUTH echoes its arguments.
	said, _, unknownCommand := strings.Cut(reply.Error(), ", with args beginning with")
	if unknownCommand {
		err = errors.New(said)
	}
	says := func(sign string) bool { return strings.Contains(said, sign) }
	for _, r := range remedies {
		if slices.ContainsFunc(r.signs, says) {
			return Permanent(&advice.Fault{Cause: err, Remedy: r.remedy})
		}
	}
	switch {
	case unknownCommand, says("unauthenticated"):
		return Permanent(err)
	case HasCode(err, "OOM"):
		return advice.Remedy(err, "free some of the server's memory, raise its maxmemory, or set maxmemory-policy to a volatile one such as volatile-lru")
	case says("max number of clients"):
		return advice.Remedy(err, "raise the server's maxclients, or close some of its connections")
	}
	return err
}
