// Package advice keeps the parts of an error apart until it is shown: its cause, its remedy, and the settings
// that they name. A Go program changes a setting with an option and the command with a flag, so each needs its own words.
// Replacing those in the finished text would also rewrite a key that happens to have them.
package advice

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// A Setting is something that a user can change. Its value is what the library calls it.
type Setting string

// The settings that a remedy may name.
const (
	MaxTTL       Setting = "WithMaxTTL"
	MaxHold      Setting = "WithMaxHold"
	Prefix       Setting = "WithPrefix"
	NoQuarantine Setting = "WithoutQuarantine"
	NodeTimeout  Setting = "WithNodeTimeout"
	TLS          Setting = "WithTLS"
	Authorities  Setting = "RootCAs in WithTLS or TLSConfig"
	Certificate  Setting = "Certificates in WithTLS or TLSConfig"
	Credentials  Setting = "the user and the password"
)

// DedicateAServer is the remedy for a server that may evict any key.
const DedicateAServer = "give the locks a dedicated server, or set maxmemory-policy to a volatile one such as volatile-lru"

// A Message is an error that still has its arguments. Those that are errors or settings are its parts, which a
// [Wording] may word anew. All others, such as a user's key, are data.
type Message struct {
	format string
	args   []any
	plain  error // in the library's words
}

// Errorf is [fmt.Errorf] for an error that names a setting, or has a cause that may. It too wraps only the arguments of %w.
func Errorf(format string, args ...any) error {
	return &Message{format, args, fmt.Errorf(format, args...)}
}

func (m *Message) Error() string { return m.plain.Error() }
func (m *Message) Unwrap() error { return m.plain }

// Word returns the text with its parts in w's words.
func (m *Message) Word(w Wording) string {
	args := slices.Clone(m.args)
	for i, arg := range args {
		switch arg.(type) {
		case error, Setting:
			args[i] = errors.New(w.Of(arg)) // an error suits %w as well as %s and %v
		}
	}
	return fmt.Errorf(m.format, args...).Error()
}

// Join is [errors.Join] on one line, for errors that are not nil.
func Join(errs ...error) error {
	if len(errs) == 0 {
		return nil
	}
	args := make([]any, len(errs))
	for i, err := range errs {
		args[i] = err
	}
	return Errorf("%w"+strings.Repeat("; %w", len(errs)-1), args...)
}

// A Fault is a failure, and what to do about it. It matches what its cause does.
type Fault struct{ Cause, Remedy error }

// Remedy returns a [Fault], whose remedy is formatted as by [Errorf].
func Remedy(cause error, format string, args ...any) error {
	return &Fault{cause, Errorf(format, args...)}
}

func (f *Fault) Error() string { return f.Cause.Error() + "; " + f.Remedy.Error() }
func (f *Fault) Unwrap() error { return f.Cause }

// Word returns the text in w's words.
func (f *Fault) Word(w Wording) string { return w.Of(f.Cause) + "; " + w.Of(f.Remedy) }
