package redlocktest

import (
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"

	"github.com/redlock/redlock/internal/script"
)

// A store is a miniredis whose keys expire by the clock, at a cost that does not grow with their number.
//
// miniredis keeps a TTL as the time left, and its ClockTTL sorts and visits all keys for each command to count that
// down. Here the TTLs stand still, and count from the last such sweep. The library's script declares
// every key that it touches, so only those are brought up to date for it. Any other command gets a sweep.
type store struct {
	redis    *miniredis.Miniredis
	commands *server.Server // that of redis, which has no connections

	mu         sync.Mutex
	lockScript *interpreter // guarded by mu
	swept      time.Time    // guarded by mu
	databases  map[int]bool // that clients have selected; guarded by mu
}

func newStore() (*store, error) {
	compiled, err := compiledLockScript()
	if err != nil {
		return nil, err
	}
	m := miniredis.NewMiniRedis()
	conn, err := m.Dial() // the only way to start it without a socket
	if err != nil {
		return nil, err
	}
	m.Server().SetPreHook(longRunningMaster())
	return &store{
		redis: m, commands: m.Server(), lockScript: newInterpreter(compiled, m.Server()),
		swept: time.Now(), databases: map[int]bool{0: true},
	}, conn.Close()
}

// run runs a command, and writes its reply to peer.
func (s *store) run(peer *server.Peer, command string, args []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	s.redis.SetTime(now) // so that TIME and PXAT agree with the TTLs throughout a script

	if keys, args, ok := lockScriptCall(command, args); ok {
		distinct, behind := slices.Compact(slices.Sorted(slices.Values(keys))), now.Sub(s.swept)
		s.shiftLocked(distinct, -behind)
		s.lockScript.eval(peer, keys, args)
		s.shiftLocked(distinct, behind)
		return
	}
	if !isMarkerRead(command, args) {
		s.sweepLocked(now)
	}
	switch command {
	case "SELECT":
		if db, err := strconv.Atoi(strings.Join(args, " ")); err == nil {
			s.databases[db] = true
		}
	case "BLMOVE", "BLPOP", "BRPOP", "BRPOPLPUSH", "BZPOPMAX", "BZPOPMIN", "XREAD", "XREADGROUP":
		s.mu.Unlock() // these may wait for another command
		defer s.mu.Lock()
	}
	s.commands.Dispatch(peer, append([]string{command}, args...))
}

// isMarkerRead reports whether a command is the one that follows each batch. Its key has no TTL.
func isMarkerRead(command string, args []string) bool {
	return command == "HGET" && len(args) == 2 && args[1] == script.Reserved
}

// lockScriptCall splits a call of the library's script. It reports false for any other command.
func lockScriptCall(command string, args []string) (keys, rest []string, ok bool) {
	source, digest := script.Source()
	if len(args) < 2 || (command != "EVALSHA" || args[0] != digest) && (command != "EVAL" || args[0] != source) {
		return nil, nil, false
	}
	count, err := strconv.Atoi(args[1])
	args = args[2:]
	if err != nil || count < 0 || count > len(args) {
		return nil, nil, false
	}
	return args[:count], args[count:], true
}

// shiftLocked adds to the TTLs of keys, and deletes those that have no time left. miniredis does not tell which
// database a peer is in, so it does that in all.
func (s *store) shiftLocked(keys []string, by time.Duration) {
	for number := range s.databases {
		db := s.redis.DB(number)
		for _, key := range keys {
			switch ttl := db.TTL(key); {
			case ttl == 0: // it has none
			case ttl+by > 0:
				db.SetTTL(key, ttl+by)
			default:
				db.Del(key)
			}
		}
	}
}

func (s *store) sweepLocked(now time.Time) {
	if now.After(s.swept) {
		s.redis.FastForward(now.Sub(s.swept))
		s.swept = now
	}
}

// expireAll deletes every key that has a TTL, and ends every shadow.
func (s *store) expireAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sweepLocked(time.Now())
	s.redis.FastForward(beyondAnyTTL)
	for number := range s.databases {
		db := s.redis.DB(number)
		for _, key := range db.Keys() {
			if !strings.Contains(key, script.Reserved) || !strings.HasSuffix(key, "}shadows") {
				continue
			}
			fields, _ := db.HKeys(key) // a key of another type has none
			for _, field := range fields {
				if field != script.Reserved { // the marker, whose loss would start a quarantine
					db.HDel(key, field)
				}
			}
		}
	}
}

// unblock ends the commands that wait for another.
func (s *store) unblock() { s.redis.CtxCancel() }

// close must not be called while a command runs.
func (s *store) close() { s.redis.Close() }
