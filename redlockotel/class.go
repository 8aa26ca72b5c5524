package redlockotel

import (
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"go.opentelemetry.io/otel/attribute"
)

const (
	otherClass = "_OTHER"
	mixedClass = "_MIXED"
	// maxClasses, times the ways in which a wait can end, stays below the SDK's limit of 2,000 series for a metric.
	maxClasses   = 100
	maxNameBytes = 128
)

// WithKeyClass puts redlock.key_class on the spans, and on the metrics of waits, holds and lost leases.
// classOf gets a key without the client's prefix, and returns one of classes. Any other answer counts as
// "_OTHER", so no key can add a series. A MultiMutex has the class that all its keys share, or else "_MIXED".
//
// There may be 1 to 100 classes, each of 1 to 128 bytes of UTF-8. classOf runs on the observer's goroutine
// in each client, so it must be quick, safe for concurrent use, and must not panic on any key.
func WithKeyClass(classOf func(key string) string, classes ...string) Option {
	return &keyClasses{classOf: classOf, names: slices.Compact(slices.Sorted(slices.Values(classes)))}
}

// keyClasses never change once made. Nil ones give no attribute.
type keyClasses struct {
	classOf func(key string) string
	names   []string // sorted
}

func (c *keyClasses) apply(o *observer) error {
	switch {
	case c.classOf == nil:
		return errors.New("redlockotel: WithKeyClass got a nil function")
	case len(c.names) == 0 || len(c.names) > maxClasses:
		return fmt.Errorf("redlockotel: WithKeyClass got %d classes; list the 1 to %d that its function can return", len(c.names), maxClasses)
	}
	for _, name := range c.names {
		if err := checkName("class", name); err != nil {
			return err
		}
		if name == otherClass || name == mixedClass {
			return fmt.Errorf("redlockotel: the class %s is built in; leave it out", name)
		}
	}
	o.classes = c
	return nil
}

// checkName refuses a name that an exporter would. Mending it could make two names the same.
func checkName(of, name string) error {
	if name == "" || len(name) > maxNameBytes || !utf8.ValidString(name) {
		return fmt.Errorf("redlockotel: the name of a %s must be 1 to %d bytes of UTF-8, and %.40q is not", of, maxNameBytes, name)
	}
	return nil
}

// of returns the attributes of a lock with these keys.
func (c *keyClasses) of(keys []string) []attribute.KeyValue {
	if c == nil {
		return nil
	}
	shared := otherClass
	for i, key := range keys {
		class := c.classOf(key)
		if _, listed := slices.BinarySearch(c.names, class); !listed {
			class = otherClass
		}
		if i > 0 && class != shared {
			return classAttributes(mixedClass)
		}
		shared = class
	}
	return classAttributes(shared)
}

// all returns everything that of can.
func (c *keyClasses) all() [][]attribute.KeyValue {
	if c == nil {
		return [][]attribute.KeyValue{nil}
	}
	all := [][]attribute.KeyValue{classAttributes(otherClass), classAttributes(mixedClass)}
	for _, name := range c.names {
		all = append(all, classAttributes(name))
	}
	return all
}

func classAttributes(class string) []attribute.KeyValue {
	return []attribute.KeyValue{keyClassKey.String(class)}
}
