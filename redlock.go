// Package redlock locks keys across several independent Redis masters.
//
// A [Client] asks all its nodes at once, and gives a [Lease] when a majority has granted the key
// inside a validity window that allows for clock drift. The lease renews itself until it is
// released, and its context ends if it is lost.
//
//	err := client.Mutex("account:42").Do(ctx, func(ctx context.Context) error {
//		fence, err := redlock.Fence(ctx, "account:42")
//		if err != nil {
//			return err
//		}
//		return store.Debit(ctx, "account:42", fence, 100)
//	})
//
// No lock with a time limit can stop a holder that was paused and wakes after its lease. The
// fencing token that [Fence] returns can: it rises with each holder, and the protected store refuses
// one that is out of date. Package sqlfence is that check for SQL databases: its Transact locks, checks and commits in one call.
//
// A node that has just started may have forgotten a lock, so it does not vote until it has been up
// for as long as a key is trusted, and up to a second or two more. On servers that are all new, the first lock
// therefore takes about 11 s. Package redlocktest has nodes for unit tests, with no such wait.
//
// The repository's docs/guarantees.md says what is promised, and on which assumptions.
package redlock

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock/internal/advice"
	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/topology"
	"github.com/redlock/redlock/internal/waitq"
)

// A Client locks keys on a fixed set of independent nodes. Make one and share it: it is safe for
// concurrent use, and it batches its callers' requests.
type Client struct {
	*config
	dispatcher *dispatcher
	keeper     *keeper
	lines      *waitq.Lines
	workers    sync.WaitGroup // the goroutines of the keeper, the spreader, the lookouts and Check
	close      func() error
}

// New returns a client that locks on a majority of nodes. Each is a *redis.Client, for a standalone
// server or a Sentinel group, or a *redis.ClusterClient, for a whole cluster that has one vote.
//
// New does no I/O, so it works while nodes are down. The client never changes or closes the nodes. It
// makes connections of its own, with their dialer, TLS, credentials, database, OnConnect and Sentinel
// discovery, so their pools, limiters, timeouts and retries do not matter. A node must lead to a master: one with
// ReplicaOnly cannot vote. Their dial hooks apply too, but their other hooks see no lock's commands.
// Close the client before closing the nodes.
func New(nodes []redis.UniversalClient, opts ...Option) (*Client, error) {
	config, err := newConfig(len(nodes), opts)
	if err != nil {
		return nil, err
	}
	if config.tls != nil {
		return nil, invalid("WithTLS is for Open, and New does not change its nodes; set TLSConfig in each node's options")
	}
	addrs := make([]string, len(nodes))
	for i, rdb := range nodes {
		addrs[i], err = topology.Name(rdb, i+1)
		if err != nil {
			return nil, invalid("node %d %v", i+1, err)
		}
	}
	return startClient(config, addrs, func(i int, c topology.Config) topology.Node { return topology.Wrap(nodes[i], c) }), nil
}

// Open is [New] for nodes given as addresses. The client owns their connections, and closes them.
//
//	host:port
//	redis://user:password@host:port/db
//	unix://user:password@/path/to/socket?db=1
//	redis+cluster://user:password@host:port?addr=host2:port
//	redis+sentinel://user:password@host:port/db?master_name=name&addr=host2:port
//
// For TLS, write rediss in place of redis, and see [WithTLS]. The schemes valkey and valkeys mean the same as
// those two. The other parameters are those of go-redis's ParseURL, ParseClusterURL and ParseFailoverURL. In a
// Sentinel URL, the user and password before the "@" are the sentinels', and the master's go in the username and
// password parameters. Percent-encode every character of a password but ASCII letters and digits.
//
// Whatever cannot be an address is [ErrInvalid]. The error gives its position and not its text, which may hold a password.
func Open(urls []string, opts ...Option) (*Client, error) {
	config, err := newConfig(len(urls), opts)
	if err != nil {
		return nil, err
	}
	parsed, addrs := make([]topology.Address, len(urls)), make([]string, len(urls))
	for i, raw := range urls {
		parsed[i], err = topology.ParseAddress(raw, config.nodeTimeout, config.tls, config.env.RenewTLS)
		if err != nil {
			return nil, invalid("node %d: %v", i+1, err)
		}
		addrs[i] = parsed[i].Name
	}
	if config.tls != nil && !slices.ContainsFunc(parsed, func(a topology.Address) bool { return a.UsesTLS }) {
		return nil, invalid("no node uses TLS, in spite of %s; start their addresses with rediss://", advice.TLS)
	}
	return startClient(config, addrs, func(i int, c topology.Config) topology.Node { return config.env.Connect(parsed[i], c) }), nil
}

// startClient builds a client from the bottom up, runs its goroutines, and arranges for Close to stop
// them in the right order.
func startClient(config *config, addrs []string, connect func(int, topology.Config) topology.Node) *Client {
	reporter := startReporter(config)
	nodes := newNodeList(config, addrs, connect, reporter)
	c := &Client{config: config, dispatcher: newDispatcher(nodes)}
	c.lines = newLines(c.dispatcher)
	c.keeper = &keeper{
		config: config, dispatcher: c.dispatcher, lines: c.lines, ttls: nodes.ttls, reporter: reporter,
		spreader: newSpreader(c.dispatcher, &c.workers), stranded: new(atomic.Int64),
		kick: make(chan struct{}, 1), backlogs: make([]backlog, len(c.dispatcher.budgets)), passes: make(map[string]*passes),
	}
	config.env.OnLines(c.lines)

	c.workers.Go(c.keeper.run)
	looking, stopLooking := context.WithCancel(context.Background())
	for _, n := range nodes.all {
		if config.env.LooksOut && n.redis.IsOneAddress() {
			c.workers.Go(func() { n.lookOut(looking) })
		}
	}
	c.close = sync.OnceValue(func() (err error) {
		stopLooking()
		c.keeper.close()
		c.dispatcher.stop()
		c.lines.Close()
		nodes.batcher.Close()
		c.workers.Wait()
		reporter.close()
		for _, n := range nodes.all {
			err = errors.Join(err, n.redis.Close())
		}
		return err
	})
	return c
}

// Close ends open leases and waits with [ErrClosed], sends the releases that are pending, and stops
// every goroutine. The keys of leases still open are left to expire, because their work may still
// be running; [Client.Shutdown] waits for them. Calling it again does nothing. (While a node is down, go-redis has a goroutine of its
// own that may take another second to end.)
func (c *Client) Close() error {
	if c == nil { // a deferred Close after an Open that failed
		return nil
	}
	return c.close()
}

// Shutdown closes the client once its holders have finished, as a service should when it is told to stop. From the call on,
// waits end and acquires are refused with [ErrClosed], except under a lease of this client that is still open. Open
// leases are renewed until they are released or detached, and then it does what [Client.Close] does. As long as a key may have more
// than MaxTTL left, apart from a least hold, it also waits for the release of a lease that was lost, and until a majority has had each release.
//
// If ctx ends first, the leases that are left end with ErrClosed, their keys are left to expire, and Shutdown returns the
// context's error. If another call closes the client on open leases meanwhile, it returns ErrClosed. Closing may take up to three node timeouts beyond that, while a node hangs.
func (c *Client) Shutdown(ctx context.Context) error {
	switch {
	case ctx == nil:
		return errNilContext
	case c == nil:
		return nil
	}
	wasClosed, drained := c.dispatcher.isClosed(), c.keeper.drain()
	select {
	case <-drained:
	case <-ctx.Done():
	}
	isDrained := isClosed(drained) && c.keeper.awaitLongKeys(ctx)
	switch err := c.Close(); {
	case !isDrained:
		return ctx.Err()
	case !wasClosed && c.keeper.cutShort.Load():
		return ErrClosed
	default:
		return err
	}
}

// ready says why an operator's call cannot begin.
func (c *Client) ready(ctx context.Context) error {
	switch {
	case ctx == nil:
		return errNilContext
	case c.dispatcher.isClosed():
		return ErrClosed
	}
	return ctx.Err()
}

// A Lock describes what to lock, and how. It is cheap, immutable and safe to share. A bad argument
// to the method that made it is reported, as [ErrInvalid], when it is used.
//
// A key is 1 byte to 4 KiB of any bytes, but may not contain "~redlock~".
type Lock struct {
	client *Client
	spec   lockSpec
	err    error
	first  [1]script.Key // spares a lock of one key an allocation
}

// Mutex returns a lock that one holder has at a time. Each holder gets a higher fencing token,
// which [Fence] returns.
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
	l := &Lock{client: c, spec: lockSpec{mode: mode}}
	l.spec.keys = slices.Grow(l.first[:0], len(names))[:len(names)]
	l.spec.config, l.err = c.forLock(opts)
	for i := 0; i < len(names) && l.err == nil; i++ {
		l.spec.keys[i], l.err = c.newKey(names[i])
	}
	return l
}

func (c *Client) newKey(name string) (script.Key, error) {
	if name == "" || len(name) > maxKeyBytes {
		return script.Key{}, invalid("key %s has %d bytes; give 1 to %d", quote(name), len(name), maxKeyBytes)
	}
	key := script.NewKey(c.prefix, name)
	if strings.Contains(key.Lock, script.Reserved) {
		return key, invalid("key %s contains %q, which is reserved; choose another", quote(key.Lock), script.Reserved)
	}
	return key, nil
}

// Acquire waits for the lock, first come first served, through contention and passing faults. When
// it gives up, its error matches the last reason, [ErrBusy] or [ErrNoQuorum], and also the error of
// ctx if that has ended. What no retry can mend, such as a wrong password, it returns at once.
//
// A deadline of ctx is taken to cover the work too. A waiter that has less time left than such work has
// lately taken lets later ones pass, and still tries if nobody else waits. To bound the wait alone, use [WithMaxWait].
//
// If ctx carries a lease on a key, which this goroutine acquired from the same client, Acquire re-enters it with no I/O
// and the same fence. If that lease is lost, so is this call, with [ErrLost]. Another goroutine waits like any other
// caller, unless it was given [Lend], or joins a reader as a reader.
func (l *Lock) Acquire(ctx context.Context) (*Lease, error) { return l.acquire(ctx, false) }

// TryAcquire is [Lock.Acquire] with one try. It does not jump the line. In a client that is overloaded it waits for its turn
// to make that try. If rivals split the nodes' votes for a free key it repeats the try, so that one of them wins.
func (l *Lock) TryAcquire(ctx context.Context) (*Lease, error) { return l.acquire(ctx, true) }

func (l *Lock) acquire(ctx context.Context, once bool) (*Lease, error) {
	switch {
	case l.err != nil:
		return nil, l.err
	case l.client == nil:
		return nil, invalid("the Lock is empty; get one from a Client")
	case ctx == nil:
		return nil, errNilContext
	}
	return acquire(ctx, l.client.keeper, &l.spec, once)
}

// Do acquires the lock, calls fn with the lease's context, and releases when fn returns or panics.
// Once fn has run, any error is a [*RunError]. Any other error means that fn never ran, so it is
// safe to call Do again after [ErrBusy] or [ErrNoQuorum].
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
