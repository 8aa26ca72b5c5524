package redlock

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/seam"
)

// The limits past which an argument is ErrInvalid.
const (
	maxNodes      = 31 // one bit each in a nodeSet
	maxKeyBytes   = 4096
	maxLabelBytes = 256
	maxKeys       = 1024
	maxPermits    = 1024
	shortestTTL   = 10 * time.Millisecond
	longestTTL    = 30 * 24 * time.Hour
	maxDrift      = 0.5
)

const (
	defaultTTL    = 10 * time.Second
	defaultMaxTTL = 10 * time.Second
)

// An Option configures a [Client].
type Option interface {
	applyToClient(*config) error
}

// A LockOption configures a [Lock]. Given to [New] or [Open], it sets the default for all locks.
type LockOption interface {
	Option
	applyToLock(*lockConfig) error
}

type clientOption func(*config) error

func (o clientOption) applyToClient(c *config) error { return o(c) }

type lockOption func(*lockConfig) error

func (o lockOption) applyToClient(c *config) error   { return o(&c.lock) }
func (o lockOption) applyToLock(c *lockConfig) error { return o(c) }

var errNilOption = invalid("an option is nil; leave it out")

type lockConfig struct {
	ttl         time.Duration // how long the key stays
	trust       time.Duration // how long it is trusted: the TTL or the client's MaxTTL, whichever is shorter
	millis      string        // trust, as Redis takes it
	maxWait     time.Duration
	boundWait   bool           // whether maxWait was given
	ownsMaxWait bool           // and to the lock itself
	backOff     func() BackOff // nil for the default, which never stops
	renews      bool
	reenters    bool
	maxHold     time.Duration // 0 for none
	minHold     time.Duration // likewise
	ownsMinHold bool          // it was given to the lock, and is not just the client's default for mutexes
	label       string
}

// A lockSpec is a Lock without its client.
type lockSpec struct {
	config *lockConfig
	mode   script.Mode
	keys   []script.Key // sorted by name, with no repeats
}

// minHold is the least hold, or 0 for none.
func (l *lockSpec) minHold() time.Duration {
	if l.mode != script.Exclusive {
		return 0
	}
	return l.config.minHold
}

// outlastsTrust reports whether the keys must be given more time than an acquire gives them.
func (l *lockSpec) outlastsTrust() bool { return l.config.ttl > l.config.trust || l.minHold() > 0 }

// A config is a client's settings. Its parts share it, and it does not change once it is made.
type config struct {
	lock        lockConfig
	prefix      string
	nodeTimeout time.Duration
	drift       float64
	maxTTL      time.Duration
	quarantines bool
	leastAge    time.Duration // for which a server must have had its data to vote, if the client quarantines
	tls         *tls.Config   // for the TLS addresses of Open; nil for the defaults
	logger      *slog.Logger  // nil for whatever slog.Default is at the time
	observer    func(context.Context, Event)
	env         seam.Env
	now         clock     // reads env.Now
	epoch       time.Time // from which times that must be small are counted
}

func newConfig(nodes int, opts []Option) (*config, error) {
	if nodes < 1 || nodes > maxNodes {
		return nil, invalid("%d nodes; give 1 to %d, such as 3 or 5", nodes, maxNodes)
	}
	host, _ := os.Hostname() // a label is a courtesy: without a name, the pid will do
	c := &config{
		lock:        lockConfig{ttl: defaultTTL, renews: true, reenters: true, label: fmt.Sprintf("%.200s:%d", host, os.Getpid())},
		nodeTimeout: time.Second,
		drift:       0.01,
		quarantines: true,
		env:         seam.Real(),
	}
	for _, opt := range opts {
		if opt == nil {
			return c, errNilOption
		}
		if err := opt.applyToClient(c); err != nil {
			return c, err
		}
		if opt, ok := opt.(seam.Option); ok {
			opt.ChangeEnv(&c.env)
		}
	}
	c.lock.ownsMinHold, c.lock.ownsMaxWait = false, false
	clock := newSteadyClock(c.env.Now)
	c.now, c.epoch = clock.now, clock.epoch
	c.leastAge = c.maxTTL
	switch {
	case c.maxTTL != 0:
	case c.quarantines:
		// A client of an older release with these settings trusts its whole TTL.
		c.maxTTL, c.leastAge = defaultMaxTTL, max(c.lock.ttl, defaultMaxTTL)
	default:
		c.maxTTL = longestTTL
	}
	c.lock.limitTrust(c.maxTTL)
	return c, nil
}

func (c *lockConfig) limitTrust(maxTTL time.Duration) {
	if trust := min(c.ttl, maxTTL.Truncate(time.Millisecond)); trust != c.trust {
		c.trust, c.millis = trust, script.Millis(trust)
	}
}

// forLock returns the client's defaults with opts applied.
func (c *config) forLock(opts []LockOption) (*lockConfig, error) {
	if len(opts) == 0 {
		return &c.lock, nil
	}
	lock := new(c.lock)
	for _, opt := range opts {
		if opt == nil {
			return lock, errNilOption
		}
		if err := opt.applyToLock(lock); err != nil {
			return lock, err
		}
	}
	lock.limitTrust(c.maxTTL)
	return lock, nil
}

func checkDuration(name string, d, least time.Duration) error {
	if d < least || d > longestTTL {
		return invalid("%s %v is outside %v to 30 days; give a duration such as 5*time.Second", name, d, least)
	}
	return nil
}

// WithTTL sets how long the nodes keep the key without a renewal, and so how long a holder that crashes
// or is cut off keeps the others out. It is cut to whole milliseconds, and must be from 10 ms to 30 days. The default is 10 s.
//
// However long the key stays, its lease is lost if the nodes do not confirm it for the client's MaxTTL (see [WithMaxTTL]).
// A TTL above that costs the acquire a second round trip. Give it to the locks that need it: as a client's default, it
// also lengthens the quarantine of a node that restarts, unless the client has WithMaxTTL.
func WithTTL(d time.Duration) LockOption {
	return lockOption(func(c *lockConfig) error {
		c.ttl = d.Truncate(time.Millisecond)
		return checkDuration("TTL", d, shortestTTL)
	})
}

// WithMaxWait bounds the wait for a lock, and not the lease that follows. Requests that are under way
// run to their end, and with 0 or less there is just one try. By default the wait lasts until the context
// ends. If the context holds a lease, the wait could be a deadlock, so it also ends after 30 s in which none of the
// client's waiters has got the key.
func WithMaxWait(d time.Duration) LockOption {
	return lockOption(func(c *lockConfig) error {
		c.maxWait, c.boundWait, c.ownsMaxWait = max(d, 0), true, true
		return nil
	})
}

// A BackOff paces the retries of one wait. The policies of github.com/cenkalti/backoff/v4 satisfy it.
type BackOff interface {
	// NextBackOff returns the delay before the next retry. A negative one ends the wait.
	NextBackOff() time.Duration
}

// WithBackOff paces retries with a policy that newBackOff makes for each wait. A waiter also tries
// when it is woken, and often enough to keep its place in line; those tries do not use the policy
// up. A client that waits for hundreds of keys retries each less often than the policy says. The default
// is jittered, and never stops.
func WithBackOff(newBackOff func() BackOff) LockOption {
	return lockOption(func(c *lockConfig) error {
		if newBackOff == nil {
			return invalid("WithBackOff got nil; leave the option out for the default")
		}
		c.backOff = newBackOff
		return nil
	})
}

// WithoutRenewal makes a lease end with its TTL, unless [Lease.Extend] is called. The client still confirms in the
// background that it has the key, without moving its expiry. By default a lease is renewed until it is released.
func WithoutRenewal() LockOption {
	return lockOption(func(c *lockConfig) error {
		c.renews = false
		return nil
	})
}

// WithMaxHold makes a lease lost at this age, so that a holder that is stuck cannot renew for ever.
// It must be from 10 ms to 30 days. By default there is no limit.
func WithMaxHold(d time.Duration) LockOption {
	return lockOption(func(c *lockConfig) error {
		c.maxHold = d
		return checkDuration("MaxHold", d, shortestTTL)
	})
}

// WithMinHold keeps a mutex's key for at least d after it was acquired, however soon the lease is released. It is for a
// cron job that is quicker than its machines' clocks agree, and would otherwise run on each in turn. It must be from 10 ms to 30 days,
// and costs the acquire a second round trip. Such a lock makes one try, unless it is itself given [WithMaxWait]: a machine that waited
// would run the job again. As a client's default it leaves readers and permits alone.
//
// The lease's validity is unchanged. [Lease.Release] leaves the key to expire, and first sees to it that each node which
// answers has the hold. A holder that crashes blocks the key for d or the TTL, whichever is longer.
// On a key that it would re-enter, it is [ErrInvalid] unless the outermost lock has as long a hold.
func WithMinHold(d time.Duration) LockOption {
	return lockOption(func(c *lockConfig) error {
		c.minHold, c.ownsMinHold = roundUp(d, time.Millisecond), true
		return checkDuration("MinHold", d, shortestTTL)
	})
}

// WithoutReentry makes a nested acquire wait like any other caller, where it would re-enter a key that its context holds.
// It does so whether it was given to the nested lock or to the one that holds the key, and in spite of [Lend]. So a function
// that calls another with the same key waits for itself, for 30 s unless [WithMaxWait] says otherwise.
func WithoutReentry() LockOption {
	return lockOption(func(c *lockConfig) error {
		c.reenters = false
		return nil
	})
}

// WithLabel sets what those who inspect the lock see of its holder: a request id, say, of up to
// 256 bytes. It grants nothing. The default is the host name and the process id.
func WithLabel(label string) LockOption {
	return lockOption(func(c *lockConfig) error {
		if len(label) > maxLabelBytes {
			return invalid("label %s has %d bytes; shorten it to %d or fewer", quote(label), len(label), maxLabelBytes)
		}
		c.label = label
		return nil
	})
}

// WithPrefix puts prefix before every key and channel that the client touches. A "{" in it must
// start a whole hash tag, such as "{app}". Every byte counts: a prefix that has kept a carriage
// return from an env file names other locks than one that has not.
func WithPrefix(prefix string) Option {
	return clientOption(func(c *config) error {
		c.prefix = prefix
		switch {
		case len(prefix) > maxKeyBytes:
			return invalid("prefix %s has %d bytes; shorten it to %d or fewer", quote(prefix), len(prefix), maxKeyBytes)
		case strings.Contains(prefix, script.Reserved):
			return invalid("prefix %s contains %q, which is reserved; choose another", quote(prefix), script.Reserved)
		case !script.KeepsSlots(prefix):
			return invalid(`prefix %s has a "{" that starts no hash tag; remove it, or write a tag such as "{app}"`, quote(prefix))
		}
		return nil
	})
}

// WithNodeTimeout sets the longest wait for one node, of 1 ms or more. The wait never lasts past a
// lease's validity. The default is 1 s.
func WithNodeTimeout(d time.Duration) Option {
	return clientOption(func(c *config) error {
		c.nodeTimeout = d
		return checkDuration("node timeout", d, time.Millisecond)
	})
}

// WithDriftFactor sets how far the rates of the client's clock and a node's may differ, from 0 to
// 0.5. That part of the TTL is taken off each validity. The default is 0.01.
func WithDriftFactor(f float64) Option {
	return clientOption(func(c *config) error {
		c.drift = f
		if f >= 0 && f <= maxDrift {
			return nil
		}
		return invalid("drift factor %v is outside 0 to %v; give a fraction, such as 0.01 for 1%%", f, maxDrift)
	})
}

// WithMaxTTL sets the longest time for which a key is trusted, whatever its TTL. So a lease outlives an outage or a pause
// of about two thirds of that, and a node that restarts or is promoted does not vote for that long. All clients of a key
// need the same. It must be from 10 ms to 30 days. The default is 10 s.
func WithMaxTTL(d time.Duration) Option {
	return clientOption(func(c *config) error {
		c.maxTTL = d
		return checkDuration("MaxTTL", d, shortestTTL)
	})
}

// WithoutQuarantine lets a node vote straight after a restart, a flush or a promotion, and by default trusts
// a key for its whole TTL. A node that forgets a lock can then give it to a second holder, so this is for
// nodes that fsync every write and are never flushed, for proxies that lack INFO, and for tests.
func WithoutQuarantine() Option {
	return clientOption(func(c *config) error {
		c.quarantines = false
		return nil
	})
}

// WithTLS sets up the connections to the TLS addresses given to [Open]: a private authority, say, or a client
// certificate. The config is copied. Unless it has a ServerName, each server's certificate is checked against the
// name that the server is reached by. One that is known only by its IP address, as shards often are, may have a
// certificate for the first host of its node's URL instead.
//
// So that nothing goes in the clear or unchecked by mistake, it is [ErrInvalid] if no address uses TLS, if one is a bare
// host:port, if one has skip_verify and the config has RootCAs, and with [New], whose clients each have a TLSConfig.
func WithTLS(tlsConfig *tls.Config) Option {
	return clientOption(func(c *config) error {
		if tlsConfig == nil {
			return invalid("WithTLS got nil; leave the option out to trust the system's authorities")
		}
		c.tls = tlsConfig.Clone()
		return nil
	})
}

// WithLogger sets where the client's rate-limited warnings go: a node down or in quarantine, and a
// lease lost. The default is [slog.Default]. go-redis also logs failed dials, through a global logger
// that only the program should change, with redis.SetLogger.
func WithLogger(logger *slog.Logger) Option {
	return clientOption(func(c *config) error {
		if logger == nil {
			return invalid("WithLogger got nil; for silence pass slog.New(slog.DiscardHandler)")
		}
		c.logger = logger
		return nil
	})
}

// WithObserver calls observe for each [Event], for metrics and traces. For a lock's events the
// context has the values of the one given to the acquire; it may have ended.
//
// The calls come in order from one goroutine, shortly after the fact, so a slow observer delays
// nothing: once it is 8,192 events behind, new ones are dropped. It must not call [Client.Close].
func WithObserver(observe func(context.Context, Event)) Option {
	return clientOption(func(c *config) error {
		if observe == nil {
			return invalid("WithObserver got nil; leave the option out")
		}
		c.observer = observe
		return nil
	})
}
