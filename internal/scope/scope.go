// Package scope maps names to values in nested scopes. A scope never changes, and shares its memory with the one
// outside it. So a name is added or found in logarithmic time, however deep the nest and however many branches it has.
package scope

import (
	"hash/maphash"
	"iter"
)

// A Scope is a tree in which the bits of a name's hash lead to it. Nil is the empty scope.
type Scope[T any] struct {
	name     string
	values   *binding[T]
	children [2]*Scope[T]
}

type binding[T any] struct {
	value T
	outer *binding[T]
}

var seed = maphash.MakeSeed()

// With returns the scope inside s in which name has this value.
func (s *Scope[T]) With(name string, value T) (root *Scope[T]) {
	link := &root
	for path := maphash.String(seed, name); s != nil && s.name != name; path >>= 1 {
		*link = new(*s)
		link, s = &(*link).children[path&1], s.children[path&1]
	}
	if s == nil {
		s = &Scope[T]{}
	}
	*link = &Scope[T]{name, &binding[T]{value, s.values}, s.children}
	return root
}

// Find yields the values of name, from the innermost outwards.
func (s *Scope[T]) Find(name string) iter.Seq[T] {
	return func(yield func(T) bool) {
		for b := s.bindings(name); b != nil && yield(b.value); {
			b = b.outer
		}
	}
}

// Innermost returns the first of those values, or else the zero one.
func (s *Scope[T]) Innermost(name string) (value T) {
	if b := s.bindings(name); b != nil {
		value = b.value
	}
	return value
}

func (s *Scope[T]) bindings(name string) *binding[T] {
	for path := maphash.String(seed, name); s != nil; path >>= 1 {
		if s.name == name {
			return s.values
		}
		s = s.children[path&1]
	}
	return nil
}
