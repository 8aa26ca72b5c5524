package redisnode

import (
	"context"
	"errors"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock/internal/script"
)

type permanentError struct{ error }

func (e permanentError) Unwrap() error { return e.error }

// A timeoutError is a net.Error, as the timeout of a read is, but matches no error of package context.
type timeoutError string

func (e timeoutError) Error() string { return string(e) }
func (timeoutError) Timeout() bool   { return true }
func (timeoutError) Temporary() bool { return true }

// Permanent marks a failure that no retry can mend, such as a wrong password.
func Permanent(err error) error { return permanentError{err} }

// IsPermanent reports whether err has that mark.
func IsPermanent(err error) bool {
	_, found := errors.AsType[permanentError](err)
	return found
}

// A remediedError is a failure, and what to do about it.
type remediedError struct {
	cause  error
	remedy string
}

func (e remediedError) Error() string { return e.cause.Error() + "; " + e.remedy }
func (e remediedError) Unwrap() error { return e.cause }

// CutRemedy splits the text of err into the problem and its remedy, which is empty if none is known.
func CutRemedy(err error) (problem, remedy string) {
	if e, ok := errors.AsType[remediedError](err); ok {
		return strings.Replace(err.Error(), e.Error(), e.cause.Error(), 1), e.remedy
	}
	return err.Error(), ""
}

// remedies lists what servers say when a node is set up wrongly, in the words of Redis
// and of Valkey, and what to do about it.
var remedies = []struct {
	signs  []string
	remedy string
}{
	{[]string{"NOPERM", "ACL failure", "The user executing the script can't"}, "allow it in the user's ACL"},
	{[]string{"command called from", "not allowed from script"}, "use a server that lets scripts call it"},
	{[]string{"CLOCKS "}, "set whichever is wrong, since fences follow the clock"},
	{[]string{"cluster support disabled"}, "give a server that is no cluster with redis:// or a *redis.Client"},
	{[]string{"command 'eval", "command `eval"}, "allow scripts, or if it is a sentinel give it with redis+sentinel://"},
	{[]string{"command 'sentinel", "command `sentinel"}, "give the addresses of the sentinels, not of the servers"},
	{[]string{"unreachable: redis: nil"}, "no sentinel knows the group; check master_name"},
	// Redis 6.0 lacks SET's GET and ZRANGE's BYSCORE. Before that there were no users, and no writes after INFO or TIME.
	{[]string{"syntax error (SET)", "syntax error (ZRANGE)", "arguments for 'auth'"}, "the server is too old, so upgrade it to Redis 6.2 or later"},
	{[]string{"after non deterministic commands"}, "use Redis 6.2 or later, with lua-replicate-commands on"},
	{[]string{"WRONGPASS", "ERR invalid password"}, "check the user and the password, and " + encodingAdvice},
	{[]string{"unreachable: NOAUTH"}, `give the sentinels' password, between a colon and an "@" before the URL's host`},
	{[]string{"NOAUTH"}, "give the password, with &password= for the master of a Sentinel group, and otherwise as in redis://user:password@host:port"},
	{[]string{"without any password configured", "but no password is set"}, "leave the password out, or give the server one"},
	{[]string{"DB index is out of range"}, "choose a database that the server has, such as 0"},
	{[]string{"not allowed in cluster mode"}, "give the whole cluster, with redis+cluster:// or a *redis.ClusterClient, and no database"},
	{[]string{"running in protected mode"}, "give the server a password"},
}

// classify prepares an error of go-redis or of the script for users' eyes, and marks it if it is permanent.
func classify(err error) error {
	// A server that does not know AUTH echoes its arguments.
	text, _, unknownCommand := strings.Cut(err.Error(), ", with args beginning with")
	if unknownCommand {
		err = errors.New(text)
	}
	// Only the caller's context may make an error match the errors of package context.
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		return timeoutError(strings.Replace(text, context.DeadlineExceeded.Error(), "timed out", 1))
	}
	if remedy := tlsRemedy(err); remedy != "" {
		return permanentError{remediedError{err, remedy}}
	}
	for _, r := range remedies {
		if containsAny(text, r.signs...) {
			return permanentError{remediedError{err, r.remedy}}
		}
	}
	if _, damaged := errors.AsType[script.DamagedError](err); damaged || unknownCommand || redis.IsAuthError(err) {
		return permanentError{err}
	}
	return err
}

func containsAny(text string, parts ...string) bool {
	for _, part := range parts {
		if strings.Contains(text, part) {
			return true
		}
	}
	return false
}
