// Package simredis is a Redis server for simulations: it runs real Lua over maps, on a clock that the
// caller supplies. It has only the commands that the lock's script uses. Nothing in it is safe for
// concurrent use.
package simredis

import (
	"maps"
	"slices"
	"time"
)

// A Server is one process.
type Server struct {
	// Clock reads the wall clock, in microseconds since 1970. It is read once for each script.
	Clock func() int64
	// PerCommand is how much time each command of a script takes.
	PerCommand time.Duration
	Started    int64 // by that clock
	RunID      string
	// ReplID is the replication id, and FormerReplID the one before a promotion, if there was one. Without the first, INFO has neither.
	ReplID, FormerReplID string
	// Narrow makes string.format's %d overflow, as it does on a 32-bit server.
	Narrow bool
	// Publish delivers a message. It may be nil.
	Publish func(channel, message string)
	Data    Data
	// Refuse returns the error with which the server refuses a command, if it does. It may be nil.
	Refuse func(command string, args []string) (text string)
	// Role changes only what INFO says. It is empty for a master.
	Role string
	// These too change only what INFO says. Flushes and Swaps count calls, and Evicted counts keys.
	Flushes, Swaps, Evicted, MaxMemory int
	Policy                             string // of eviction
	IsShard                            bool
	// Commands counts those that scripts have called.
	Commands int

	micros int64 // the clock, as the running script sees it
}

// Data is a keyspace. It may have keys that have expired.
type Data map[string]*Entry

// A Type is the type of a value.
type Type uint8

// The types.
const (
	String Type = iota
	Set
	SortedSet
	Hash
)

// An Entry is the value of a key.
type Entry struct {
	Type    Type
	Text    string
	Members []Member // by score, and then by name; a set's scores are 0
	Fields  map[string]string
	Expiry  int64 // in milliseconds since 1970; 0 for none
}

// A Member belongs to a set or a sorted set.
type Member struct {
	Name  string
	Score float64
}

// Keys drops the keys that have expired, and returns the rest in order.
func (s *Server) Keys() []string {
	s.micros = s.Clock()
	maps.DeleteFunc(s.Data, func(_ string, e *Entry) bool { return s.hasExpired(e) })
	return slices.Sorted(maps.Keys(s.Data))
}

// Snapshot copies the data as a dump or a replica has it, with expiries as times.
func (s *Server) Snapshot() Data {
	data := make(Data, len(s.Data))
	for _, key := range s.Keys() {
		e := *s.Data[key]
		e.Members, e.Fields = slices.Clone(e.Members), maps.Clone(e.Fields)
		data[key] = &e
	}
	return data
}

// Rebase keeps the uptime and each key's time left across a step of the clock that is about to happen, as
// MIGRATE keeps the latter. Times inside values stay as they are.
func (s *Server) Rebase(step time.Duration) {
	s.Started += step.Microseconds()
	for _, key := range s.Keys() {
		if e := s.Data[key]; e.Expiry != 0 {
			e.Expiry += step.Milliseconds()
		}
	}
}

func (s *Server) millis() int64 { return s.micros / 1000 }

func (s *Server) hasExpired(e *Entry) bool { return e.Expiry != 0 && s.millis() > e.Expiry }

// find returns a key's entry, or nil.
func (s *Server) find(key string) *Entry {
	e := s.Data[key]
	if e != nil && s.hasExpired(e) {
		delete(s.Data, key)
		return nil
	}
	return e
}
