package redlockotel

import (
	"context"
	"errors"
	"io"
	"net"

	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"

	"github.com/redlock/redlock"
)

// resultOf returns the attributes that say how something ended. Its span and its metrics get the same.
func resultOf(err error) []attribute.KeyValue {
	outcome := outcomeKey.String(outcomeOf(err))
	if !isFailure(err) {
		return []attribute.KeyValue{outcome}
	}
	return []attribute.KeyValue{outcome, semconv.ErrorTypeKey.String(errorTypeOf(err))}
}

// isFailure decides both a span's status and whether there is an error.type. A busy lock is a lock that works.
func isFailure(err error) bool { return err != nil && !errors.Is(err, redlock.ErrBusy) }

// outcomeOf sorts errors into a few fixed words. A wait that its context ended counts under the
// reason that it had to wait, if it had one.
func outcomeOf(err error) string {
	switch {
	case err == nil:
		return "ok"
	case errors.Is(err, redlock.ErrBusy):
		return "busy"
	case errors.Is(err, redlock.ErrNoQuorum):
		return "no_quorum"
	case errors.Is(err, redlock.ErrQuarantined):
		return "quarantined"
	case errors.Is(err, redlock.ErrLost):
		return "lost"
	case errors.Is(err, redlock.ErrClosed):
		return "closed"
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return "canceled"
	}
	return "error"
}

// errorTypeOf is the outcome of a failure, with the two vague ones told apart. semconv.ErrorType would
// give Go's name of the type, which is the same for most of the library's errors.
func errorTypeOf(err error) string {
	if outcome := outcomeOf(err); outcome != "canceled" && outcome != "error" {
		return outcome
	}
	netErr, isNet := errors.AsType[net.Error](err)
	_, isReply := errors.AsType[errorReply](err)
	switch {
	case errors.Is(err, context.Canceled):
		return "canceled"
	case errors.Is(err, context.DeadlineExceeded), isNet && netErr.Timeout():
		return "timeout"
	case isNet, errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return "network"
	case isReply:
		return "server"
	case errors.Is(err, redlock.ErrInvalid):
		return "invalid"
	}
	return semconv.ErrorTypeOther.Value.AsString()
}

// An errorReply is go-redis's Error: what a server has answered in place of a result.
type errorReply interface {
	error
	RedisError()
}
