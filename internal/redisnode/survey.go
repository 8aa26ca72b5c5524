package redisnode

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock/internal/script"
)

const (
	// surveyWidth is how many connections are opened at once. A proxy that tosses a coin between two
	// servers sends them all to the same one once in 32,768 times.
	surveyWidth = 16
	// surveyPasses is how often they are opened at most. One pass is enough unless they disagree.
	surveyPasses = 4
	// slotStride spreads the connections' keys over the slots. It is prime, for proxies that take a remainder.
	slotStride = 1021
	// newConnectionSteps is the dial, the handshake and the request, which get a node timeout each.
	newConnectionSteps = 3
)

// whoLua names the process that runs it, which a keyless INFO need not reach. Where scripts may not
// call INFO, the process is known by the first name that was left on it.
const whoLua = `
local info = redis.pcall('INFO', 'server')
local id = type(info) == 'string' and string.match(info, 'run_id:(%w+)')
if id then return id end
redis.pcall('SET', KEYS[#KEYS], ARGV[1], 'NX', 'PX', ARGV[2])
id = redis.pcall('GET', KEYS[#KEYS])
return type(id) == 'string' and id or ''`

var errKeysApart = errors.New("refuses a script whose keys are in different slots")

// survey finds out whether the address leads to one server, and if so reads its records.
//
// A restart, a failover or a move of the address also shows two servers, but the first never comes
// back. So the proof is two servers that both answer again, on connections made after both were seen.
func (s subject) survey(d *Description) error {
	seen := make(map[string]bool)
	for pass := 1; ; pass++ {
		conns, hangUp := s.connect(s.addr, surveyWidth)
		ids, live, err := s.identify(conns)
		again := 0
		for id := range ids {
			if seen[id] {
				again++
			}
			seen[id] = true
		}
		switch {
		case again > 1 || errors.Is(err, errKeysApart):
			d.Several, err = true, nil
		case err != nil:
		case len(seen) > 1 && pass < surveyPasses:
			hangUp()
			continue
		default:
			err = s.readRecords(d, live)
		}
		hangUp()
		return err
	}
}

// connect returns n connections, which dial at their first use.
func (s subject) connect(addr string, n int) (conns []*redis.Conn, hangUp func()) {
	o := endpoint{s.redis, addr}.options(s.Timeout)
	o.PoolSize, o.DialTimeout = n, newConnectionSteps*s.Timeout
	rdb := redis.NewClient(o)
	for range n {
		conns = append(conns, rdb.WithTimeout(s.Timeout).Conn()) // a clone each, since a handshake writes to its options
	}
	return conns, func() {
		for _, conn := range conns {
			_ = conn.Close()
		}
		_ = rdb.Close()
	}
}

// identify returns the processes that answer on conns, and the connections that work. A few may fail,
// as on a server that is near its limit of clients.
func (s subject) identify(conns []*redis.Conn) (ids map[string]bool, live []*redis.Conn, err error) {
	names, errs := make([]string, len(conns)), make([]error, len(conns))
	var wg sync.WaitGroup
	for i, conn := range conns {
		slot := s.slots[i*slotStride%len(s.slots)]
		wg.Go(func() { names[i], errs[i] = s.who(conn, slot) })
	}
	wg.Wait()

	ids = make(map[string]bool)
	for i, conn := range conns {
		if errors.Is(errs[i], errKeysApart) {
			return nil, nil, errKeysApart
		}
		if errs[i] == nil {
			live = append(live, conn)
		}
		if names[i] != "" {
			ids[names[i]] = true
		}
	}
	if len(live) < len(conns)/2 {
		return ids, nil, cmp.Or(errs...)
	}
	return ids, live, nil
}

// who asks which process serves a slot. Like a batch of locks, the script has keys of several slots
// unless the server is a shard. A proxy that hides shards either goes by the first, or refuses it.
func (s subject) who(conn *redis.Conn, slot int) (id string, err error) {
	ask := func(keys ...string) error {
		return request(newConnectionSteps*s.Timeout, func(ctx context.Context) (err error) {
			lasts := surveyPasses * newConnectionSteps * s.Timeout
			id, err = conn.Eval(ctx, whoLua, keys, rand.Text(), lasts.Milliseconds()).Text()
			return err
		})
	}
	nameKey := s.Prefix + script.ProbeName(s.slots[0]) + ":server"
	if s.isShard {
		err = ask(nameKey)
		return id, err
	}
	first := s.Prefix + script.ProbeName(slot)
	// Proxies word the refusal in many ways. It is about the keys if it stays while one key passes.
	if err = ask(first, nameKey); isRefusal(err) && ask(nameKey) == nil {
		if err = ask(first, nameKey); isRefusal(err) {
			return "", errKeysApart
		}
	}
	return id, err
}
