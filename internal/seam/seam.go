// Package seam is the one way in for a test or a simulator that stands in for the world around a
// client. It is internal, so users cannot reach it, and it has no global state.
package seam

import "time"

// An Env is what a client takes from the world. A field that is nil means the real thing.
type Env struct {
	// Now reads the monotonic clock, and the wall clock in microseconds since 1970.
	Now func() (mono time.Time, wall int64)
	// OnLines is shown the client's lines of waiters, once, before the client is in use.
	OnLines func(Lines)
}

// Lines is what a test may do with a client's lines of waiters.
type Lines interface {
	PollEvery(time.Duration)
	Waiting(key string) int
	Entries() int
}

// An Option is a client's option that also changes its Env. Make one by embedding any
// redlock.Option in a type that has this method.
type Option interface {
	ChangeEnv(*Env)
}
