package redlock

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/go-multierror"
	"github.com/redis/go-redis/v9"
)

// Errors for use with [errors.Is]. Messages are one line, and never hold a password.
var (
	// ErrBusy means that a majority could vote, and someone else holds the lock or is ahead in line.
	ErrBusy = errors.New("redlock: lock is busy")
	// ErrNoQuorum means that no majority could vote in time. A [*QuorumError] has the causes.
	ErrNoQuorum = errors.New("redlock: no quorum")
	// ErrQuarantined is one cause of [ErrNoQuorum]: a node may have forgotten a lock that is still
	// held. The text says why, and when the node votes again.
	ErrQuarantined = errors.New("in quarantine")
	// ErrLost means that a lease ran out or was taken away. The work may not have been exclusive.
	ErrLost = errors.New("redlock: lease lost")
	// ErrNotHeld means that a lease is already released, or that the context has no such lease.
	ErrNotHeld = errors.New("redlock: lock not held")
	// ErrInvalid means a bad argument, which the text names with the remedy. Nothing was sent.
	ErrInvalid = errors.New("redlock: invalid argument")
	// ErrClosed means that the client is closed.
	ErrClosed = errors.New("redlock: client closed")
)

// A QuorumError says which nodes could not vote. It matches [ErrNoQuorum], and each node's cause.
type QuorumError struct {
	Nodes []*NodeError

	beyondRetry bool
}

func (e *QuorumError) Error() string {
	if causes := e.Unwrap(); causes != nil {
		return ErrNoQuorum.Error() + ": " + causes.Error()
	}
	return ErrNoQuorum.Error()
}

// Is reports whether target is [ErrNoQuorum].
func (e *QuorumError) Is(target error) bool { return target == ErrNoQuorum }

// Unwrap returns the nodes' errors, joined.
func (e *QuorumError) Unwrap() error {
	causes := &multierror.Error{ErrorFormat: oneLine}
	for _, node := range e.Nodes {
		causes = multierror.Append(causes, node)
	}
	return causes.ErrorOrNil()
}

func oneLine(errs []error) string {
	texts := make([]string, len(errs))
	for i, err := range errs {
		texts[i] = flatten(err)
	}
	return strings.Join(texts, "; ")
}

func flatten(err error) string { return strings.Join(strings.Fields(err.Error()), " ") }

// beyondRetry reports whether err says that no majority will vote until someone mends the set-up.
func beyondRetry(err error) bool {
	failure, ok := errors.AsType[*QuorumError](err)
	return ok && failure.beyondRetry
}

// A NodeError is why one node could not vote.
type NodeError struct {
	Addr string
	Err  error
}

func (e *NodeError) Error() string { return fmt.Sprintf("%s: %v", e.Addr, e.Err) }

// Unwrap returns Err.
func (e *NodeError) Unwrap() error { return e.Err }

// A RunError is any error that [Lock.Do] returns once its function has run. At least one field is set.
type RunError struct {
	Err  error // what the function returned
	Lost error // why the lock did not last to the end: it matches ErrLost or ErrClosed
}

func (e *RunError) Error() string { return oneLine(e.Unwrap()) }

// Unwrap returns those of Err and Lost that are set.
func (e *RunError) Unwrap() []error {
	return slices.DeleteFunc([]error{e.Err, e.Lost}, func(err error) bool { return err == nil })
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}

var errNilContext = invalid("the context is nil; pass context.Background()")

// keyError says why one of the errors above applies to a key.
func keyError(kind error, key, why string) error {
	return fmt.Errorf("%w: %s %s", kind, quote(key), why)
}

// quote makes a user's text fit for a one-line message.
func quote(text string) string {
	const most = 80
	if len(text) > most {
		return strconv.Quote(text[:most]) + "..."
	}
	return strconv.Quote(text)
}

// A setupError is a failure that no retry can mend.
type setupError struct{ error }

func (e setupError) Unwrap() error { return e.error }

func isSetupError(err error) bool {
	_, found := errors.AsType[setupError](err)
	return found
}

// remedies lists what servers say when a node is set up wrongly, in the words of Redis 6.2 and
// later and of Valkey, and what to do about it.
var remedies = []struct {
	signs  []string
	remedy string
}{
	{[]string{"NOPERM", "ACL failure", "The user executing the script can't"}, "allow it in the user's ACL"},
	{[]string{"command called from", "not allowed from script"}, "use a server that lets scripts call it"},
	{[]string{"cluster support disabled"}, "give a server that is no cluster with redis:// or a *redis.Client"},
	{[]string{"command 'eval", "command `eval"}, "allow scripts, or if it is a sentinel give it with redis+sentinel://"},
	{[]string{"command 'sentinel", "command `sentinel"}, "give the addresses of the sentinels, not of the servers"},
	{[]string{"unreachable: redis: nil"}, "no sentinel knows the group; check master_name"},
}

// nodeFailure prepares an error of go-redis or of the script for users' eyes.
func nodeFailure(err error) error {
	// A server that does not know AUTH echoes its arguments.
	text, _, unknownCommand := strings.Cut(err.Error(), ", with args beginning with")
	if unknownCommand {
		err = errors.New(text)
	}
	// Only the caller's context may make an error match the errors of package context.
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		return errors.New(strings.Replace(text, context.DeadlineExceeded.Error(), "timed out", 1))
	}
	for _, r := range remedies {
		if containsAny(text, r.signs...) {
			return setupError{fmt.Errorf("%w; %s", err, r.remedy)}
		}
	}
	if unknownCommand || redis.IsAuthError(err) ||
		containsAny(text, "without any password configured", "DB index is out of range", "not allowed in cluster mode") {
		return setupError{err}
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
