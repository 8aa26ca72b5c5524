package redisnode

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock/internal/script"
)

// A BadCounter is a fence counter that no sound clock and no lock could have left.
type BadCounter struct {
	Key   string
	Fault CounterFault
}

// A CounterFault says what is wrong with a fence counter.
type CounterFault int

// The faults.
const (
	InFuture CounterFault = iota // more than a day ahead of this machine's clock and the server's
	NearEnd                      // near 2^53, or past it
	Damaged                      // not digits, or not a string
)

const (
	fenceLead = 24 * time.Hour
	nearEnd   = 1<<53 - 1<<50
	// recordsPerRequest keeps a request to a millisecond or two of the server's time.
	recordsPerRequest = 1024
	// notAString stands for the value of a key of another type.
	notAString = "?"
)

// recordsLua replies with the name and the value of each key that holds anything but a number up to
// ARGV[1]. The least ACL has no MGET, and EXISTS skips unused slots in bulk.
const recordsLua = `
local found, limit = {}, tonumber(ARGV[1])
for from = 1, #KEYS, 32 do
  local to = math.min(from + 31, #KEYS)
  if redis.call('EXISTS', unpack(KEYS, from, to)) > 0 then
    for i = from, to do
      local value = redis.pcall('GET', KEYS[i])
      if type(value) == 'table' then
        if not string.find(value.err, 'WRONGTYPE', 1, true) then return value end
        value = '` + notAString + `'
      end
      if value and (#value > 32 or not string.find(value, '^%d+$') or tonumber(value) > limit) then
        found[#found + 1] = KEYS[i]
        found[#found + 1] = string.sub(value, 1, 32)
      end
    end
  end
end
return found`

// A record is a companion key with its value.
type record struct{ key, value string }

// A query asks for those of its keys that hold anything but a number up to limit. It may get more.
type query struct {
	keys  []string
	limit int64
}

// readRecords reads the fence counters and the recorded MaxTTL, with the work shared among conns.
func (s subject) readRecords(d *Description, conns []*redis.Conn) error {
	_, now := s.Now()
	if d.ClockOffset != nil {
		now += max(d.ClockOffset.Microseconds(), 0)
	}
	limit := min(now+fenceLead.Microseconds(), nearEnd)

	// A shard has the record in its lowest slot, or in any other while that is being moved.
	maxTTLSlots := []int{0}
	if s.isShard && !script.HasHashTag(s.Prefix) {
		maxTTLSlots = s.slots
	}
	queries := slices.Concat(s.queries(script.MaxTTLKey, maxTTLSlots, 0), s.queries(script.FenceKey, s.slots, limit))
	found, errs := make([][]record, len(queries)), make([]error, len(conns))
	var wg sync.WaitGroup
	for c, conn := range conns {
		wg.Go(func() {
			for i := c; i < len(queries) && errs[c] == nil; i += len(conns) {
				if s.isShard {
					found[i], errs[c] = s.queryShard(conn, queries[i].keys)
				} else {
					found[i], errs[c] = s.queryServer(conn, queries[i])
				}
			}
		})
	}
	wg.Wait()

	for _, r := range slices.Concat(found...) {
		digits := r.value != "" && strings.Trim(r.value, "0123456789") == ""
		number, _ := strconv.ParseInt(r.value, 10, 64) // too many digits give the highest number
		switch {
		case !strings.HasSuffix(r.key, "fence"):
			if digits {
				d.MaxTTL = max(d.MaxTTL, time.Duration(min(number, math.MaxInt64/int64(time.Millisecond)))*time.Millisecond)
			}
		case !digits:
			d.Counters = append(d.Counters, BadCounter{r.key, Damaged})
		case number > nearEnd:
			d.Counters = append(d.Counters, BadCounter{r.key, NearEnd})
		case number > limit:
			d.Counters = append(d.Counters, BadCounter{r.key, InFuture})
		}
	}
	slices.SortFunc(d.Counters, func(a, b BadCounter) int { return strings.Compare(a.Key, b.Key) })
	return cmp.Or(errs...)
}

func (s subject) queries(name func(prefix string, slot int) string, slots []int, limit int64) (queries []query) {
	for chunk := range slices.Chunk(slots, recordsPerRequest) {
		keys := make([]string, len(chunk))
		for i, slot := range chunk {
			keys[i] = name(s.Prefix, slot)
		}
		queries = append(queries, query{keys, limit})
	}
	return queries
}

func (s subject) queryServer(conn *redis.Conn, q query) (found []record, err error) {
	err = request(s.Timeout, func(ctx context.Context) error {
		reply, err := conn.Eval(ctx, recordsLua, q.keys, q.limit).StringSlice()
		for i := 0; i+1 < len(reply); i += 2 {
			found = append(found, record{reply[i], reply[i+1]})
		}
		return err
	})
	return found, err
}

// queryShard uses a pipeline, since a shard takes no script with keys of several slots. It follows
// slots that have moved since go-redis read its map. The cluster's own pipeline would too, but on
// goroutines where no panic can be contained.
func (s subject) queryShard(conn *redis.Conn, keys []string) ([]record, error) {
	found, moved, err := s.getEach(conn, keys)
	for addr, keys := range moved {
		if err != nil {
			break
		}
		conns, hangUp := s.connect(addr, 1)
		more, movedAgain, moreErr := s.getEach(conns[0], keys)
		hangUp()
		if found, err = append(found, more...), moreErr; len(movedAgain) > 0 {
			err = errors.New("the shards disagree on where a slot is")
		}
	}
	return found, err
}

// getEach returns the keys that exist, and by address those that another shard serves.
func (s subject) getEach(conn *redis.Conn, keys []string) (found []record, moved map[string][]string, err error) {
	moved = make(map[string][]string)
	err = request(newConnectionSteps*s.Timeout, func(ctx context.Context) error {
		pipe, gets := conn.Pipeline(), make([]*redis.StringCmd, len(keys))
		for i, key := range keys {
			gets[i] = pipe.Get(ctx, key)
		}
		if _, err := pipe.Exec(ctx); unlessRefusal(err) != nil {
			return err
		}
		for i, get := range gets {
			switch value, err := get.Result(); {
			case err == nil:
				found = append(found, record{keys[i], value})
			case errors.Is(err, redis.Nil), redis.HasErrorPrefix(err, "ASK "): // the least ACL cannot follow a move under way
			case redis.HasErrorPrefix(err, "WRONGTYPE"):
				found = append(found, record{keys[i], notAString})
			default:
				addr, isMoved := redis.IsMovedError(err)
				if !isMoved {
					return err
				}
				moved[addr] = append(moved[addr], keys[i])
			}
		}
		return nil
	})
	return found, moved, err
}
