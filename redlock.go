package redlock

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/semaphore"

	"github.com/redlock/redlock/internal/script"
)

// A Client locks keys on a fixed set of independent nodes. Make one and share it: it is safe for
// concurrent use, and it batches its callers' requests.
type Client struct {
	config
	nodes    []*node
	owned    []redis.UniversalClient // made by Open, and closed by Close
	inFlight *semaphore.Weighted     // see maxInFlight
	queues   sync.Mutex              // guards the queues of all lanes
	keeper   keeper
	clusters clusters
	lines    lines
	reporter reporter
	timers   sync.Pool // not global, since a timer cannot leave a synctest bubble

	closing chan struct{} // closed when Close begins
	// calls is read-locked by each call that may leave something to release, so that Close can wait
	// for them before it flushes.
	calls   sync.RWMutex
	workers sync.WaitGroup // every goroutine but the reporter's
	close   func() error
}

// New returns a client that locks on a majority of nodes. Each is a *redis.Client, for a standalone
// server or a Sentinel group, or a *redis.ClusterClient, for a whole cluster that has one vote.
//
// New does no I/O, so it works while nodes are down. The client never changes or closes the nodes,
// and any settings will do, except that a cluster's client must keep a read timeout: nothing else
// ends a request to a shard that hangs. Close the client before closing the nodes.
func New(nodes []redis.UniversalClient, opts ...Option) (*Client, error) {
	config, err := newConfig(len(nodes), opts)
	if err != nil {
		return nil, err
	}
	c := newClient(config)
	for i, rdb := range nodes {
		addr, err := nodeAddr(i, rdb)
		if err != nil {
			return nil, err
		}
		c.addNode(addr, rdb)
	}
	c.start()
	return c, nil
}

func newClient(config config) *Client {
	c := &Client{config: config, inFlight: semaphore.NewWeighted(maxInFlight), closing: make(chan struct{})}
	c.keeper.client, c.keeper.kick = c, make(chan struct{}, 1)
	c.lines.init(c)
	if c.env.OnLines != nil {
		c.env.OnLines(&c.lines)
	}
	c.timers.New = func() any { return time.NewTimer(time.Hour) }
	return c
}

// start runs the client's goroutines, and arranges for Close to stop them in the right order.
func (c *Client) start() {
	var reporters sync.WaitGroup
	flush, silence := make(chan struct{}), make(chan struct{})
	c.reporter.start(c, &reporters, silence)
	c.workers.Go(c.keeper.run)
	for _, n := range c.nodes {
		for _, l := range n.lanes {
			c.workers.Go(func() { l.run(flush) })
		}
	}

	c.close = sync.OnceValue(func() (err error) {
		c.keeper.close()
		close(c.closing)
		c.calls.Lock() // every wait has now queued its roll-back
		c.lines.stopListening(0)
		close(flush)
		c.calls.Unlock()
		c.workers.Wait()
		close(silence)
		reporters.Wait()
		for _, rdb := range c.owned {
			err = errors.Join(err, rdb.Close())
		}
		return err
	})
}

// Close ends open leases and waits with [ErrClosed], sends the releases that are pending, and stops
// every goroutine. The keys of leases still open are left to expire, because their work may still
// be running. Calling it again does nothing. (While a node is down, go-redis has a goroutine of its
// own that may take another second to end.)
func (c *Client) Close() error {
	if c == nil { // a deferred Close after an Open that failed
		return nil
	}
	return c.close()
}

func (c *Client) isClosed() bool {
	select {
	case <-c.closing:
		return true
	default:
		return false
	}
}

// A Lock describes what to lock, and how. It is cheap, immutable and safe to share. A bad argument
// to the method that made it is reported, as [ErrInvalid], when it is used.
//
// A key is 1 byte to 4 KiB of any bytes, but may not contain "~redlock~".
type Lock struct {
	client *Client
	config *lockConfig
	mode   script.Mode
	keys   []script.Key // sorted by name, with no repeats
	err    error
}

// Mutex returns a lock that one holder has at a time. Each holder gets a higher [Fence].
func (c *Client) Mutex(key string, opts ...LockOption) *Lock {
	return c.newLock(script.Exclusive, opts, key)
}

// MultiMutex returns a lock on up to 1,024 keys, all or nothing. Order and repeats do not matter,
// and callers with overlapping keys do not deadlock. Each key excludes its [Client.Mutex] and has
// its own [Fence]. Losing one key loses the lease.
func (c *Client) MultiMutex(keys []string, opts ...LockOption) *Lock {
	keys = slices.Compact(slices.Sorted(slices.Values(keys)))
	if len(keys) == 0 || len(keys) > maxKeys {
		return &Lock{err: invalid("a MultiMutex has %d keys; give 1 to %d", len(keys), maxKeys)}
	}
	return c.newLock(script.Exclusive, opts, keys...)
}

// ReadMutex returns a lock that any number of readers share, and that excludes the writer, which is
// the [Client.Mutex] of the same key. A writer that waits holds back new readers. Readers have no fence.
func (c *Client) ReadMutex(key string, opts ...LockOption) *Lock {
	return c.newLock(script.Readers, opts, key)
}

// Semaphore returns a lock that up to permits holders have at a time, from 1 to 1,024. All users of
// the key must give the same number. Permits have no fence.
func (c *Client) Semaphore(key string, permits int, opts ...LockOption) *Lock {
	if permits < 1 || permits > maxPermits {
		return &Lock{err: invalid("a Semaphore has %d permits; give 1 to %d", permits, maxPermits)}
	}
	return c.newLock(script.Mode(permits), opts, key)
}

func (c *Client) newLock(mode script.Mode, opts []LockOption, names ...string) *Lock {
	l := &Lock{client: c, mode: mode, keys: make([]script.Key, len(names))}
	l.config, l.err = c.forLock(opts)
	for i := 0; i < len(names) && l.err == nil; i++ {
		l.keys[i], l.err = c.newKey(names[i])
	}
	return l
}

func (c *Client) newKey(name string) (script.Key, error) {
	if name == "" || len(name) > maxKeyBytes {
		return script.Key{}, invalid("key %s has %d bytes; give 1 to %d", quote(name), len(name), maxKeyBytes)
	}
	key := script.NewKey(c.prefix, name)
	if strings.Contains(key.Lock, script.Marker) {
		return key, invalid("key %s contains %q, which is reserved; choose another", quote(key.Lock), script.Marker)
	}
	return key, nil
}

func compareName(key script.Key, name string) int { return strings.Compare(key.Name, name) }

// Acquire waits for the lock, first come first served, through contention and passing faults. When
// it gives up, its error matches the last reason, [ErrBusy] or [ErrNoQuorum], and also the error of
// ctx if that has ended. What no retry can mend, such as a wrong password, it returns at once.
//
// If ctx carries a lease on a key, from the same client, Acquire re-enters it with no I/O and the
// same fence. A lease lends an exclusive key or a permit to one nested lease at a time, so siblings
// wait for each other. If that lease is lost, so is this call, with [ErrLost].
func (l *Lock) Acquire(ctx context.Context) (*Lease, error) { return l.acquire(ctx, false) }

// TryAcquire is [Lock.Acquire] with one try. It does not jump the line.
func (l *Lock) TryAcquire(ctx context.Context) (*Lease, error) { return l.acquire(ctx, true) }

// Do acquires the lock, calls fn with the lease's context, and releases when fn returns or panics.
// Once fn has run, any error is a [*RunError]. Any other error means that fn never ran.
func (l *Lock) Do(ctx context.Context, fn func(context.Context) error) (err error) {
	if fn == nil {
		return invalid("Do got a nil function; pass the work to run under the lock")
	}
	lease, err := l.Acquire(ctx)
	if err != nil {
		return err
	}
	defer func() {
		if lost := lease.Release(); err != nil || lost != nil {
			err = &RunError{Err: err, Lost: lost}
		}
	}()
	return fn(lease.Context())
}
