package contract

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/auth"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/test/rig"
	"github.com/redlock/redlock/internal/test/rig/testbed"
)

// A recordingHook is a hook that keeps the commands that it sees.
type recordingHook struct {
	mu   sync.Mutex
	seen []string
}

func (l *recordingHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (l *recordingHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		l.add(cmd)
		return next(ctx, cmd)
	}
}

func (l *recordingHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		l.add(cmds...)
		return next(ctx, cmds)
	}
}

func (l *recordingHook) add(cmds ...redis.Cmder) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, cmd := range cmds {
		l.seen = append(l.seen, cmd.String())
	}
}

func (l *recordingHook) has(text string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.ContainsFunc(l.seen, func(cmd string) bool { return strings.Contains(cmd, text) })
}

func TestTheUsersSettingsApplyAndProcessHooksSeeNoLock(t *testing.T) {
	const password = "s3cret"
	onEachTopology(t, rig.Access{Password: password}, func(t *testing.T, v topology) {
		var dialled sync.Map
		v.options.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, addr)
			if err == nil {
				dialled.Store("addr="+conn.LocalAddr().String(), true)
			}
			return conn, err
		}
		v.options.CredentialsProvider = func() (string, string) { return "", password }
		v.options.OnConnect = func(ctx context.Context, conn *redis.Conn) error { return conn.ClientSetName(ctx, "payments").Err() }
		rdb, hook := v.connect(t), new(recordingHook)
		if cluster, ok := rdb.(*redis.ClusterClient); ok {
			cluster.OnNewNode(func(shard *redis.Client) { shard.AddHook(hook) })
		} else {
			rdb.AddHook(hook)
		}

		client := clientWith(t, rdb)
		for i, key := range v.keys {
			testbed.Acquire(t, client.Mutex(key))
			if value := v.masters[i].Admin.Get(t.Context(), key).Val(); value == "" || hook.has(value) {
				t.Errorf("the lock value is %q; want one that the hook has not seen", value)
			}
			rig.Must(t, rdb.Exists(t.Context(), key).Err())
			if !hook.has("exists " + key) {
				t.Error("the hook does not see the user's own commands either")
			}
			ours := 0
			for line := range strings.Lines(v.masters[i].Admin.ClientList(t.Context()).Val()) {
				if _, wasDialled := dialled.Load(strings.Fields(line)[1]); wasDialled && strings.Contains(line, "name=payments") && strings.Contains(line, "cmd=eval") {
					ours++
				}
			}
			if ours != 1 {
				t.Errorf("%d of the lock's connections to %s are from the user's dialer, with OnConnect's name; want one", ours, v.masters[i].Addr)
			}
		}
	})
}

func TestCredentialsThatAreSlowerThanTheNodeTimeoutArriveInTheEnd(t *testing.T) {
	const password, timeout = "s3cret", 500 * time.Millisecond
	onEachTopology(t, rig.Access{Password: password}, func(t *testing.T, v topology) {
		rig.Slow(t)
		v.options.CredentialsProviderContext = func(ctx context.Context) (string, string, error) {
			select {
			case <-time.After(3 * timeout):
				return "", password, nil
			case <-ctx.Done():
				return "", "", ctx.Err()
			}
		}
		client := clientWith(t, v.connect(t), redlock.WithNodeTimeout(timeout))
		rig.Must(t, client.MultiMutex(v.keys).Do(rig.Context(t), doNothing))
	})
}

// A passwordStream hands out passwords, and tells its listeners of new ones.
type passwordStream struct {
	mu        sync.Mutex
	password  string
	listeners []auth.CredentialsListener
}

func (s *passwordStream) Subscribe(l auth.CredentialsListener) (auth.Credentials, auth.UnsubscribeFunc, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listeners = append(s.listeners, l)
	return auth.NewBasicCredentials(s.password, s.password), nil, nil // go-redis allows a provider that has nothing to undo
}

func (s *passwordStream) change(password string) {
	s.mu.Lock()
	s.password = password
	listeners := slices.Clone(s.listeners)
	s.mu.Unlock()
	for _, l := range listeners {
		l.OnNext(auth.NewBasicCredentials(password, password))
	}
}

func TestStreamedCredentialsReachTheLocksConnections(t *testing.T) {
	t.Parallel()
	server, stream := rig.StartServer(t, rig.Config{}), &passwordStream{password: "old"}
	for _, user := range []string{"old", "new"} {
		rig.RunOn(t, []*rig.Server{server}, "ACL", "SETUSER", user, "on", ">"+user, "~*", "&*", "+@all")
	}
	lock := clientWith(t, newRedisClient(t, &redis.Options{Addr: server.Addr, StreamingCredentialsProvider: stream})).Mutex("k")
	rig.Must(t, testbed.TryOnce(t.Context(), lock))
	stream.change("new")
	rig.Eventually(t, "the locks come from the new user", func() bool {
		rig.Must(t, testbed.TryOnce(t.Context(), lock))
		return !strings.Contains(server.Admin.ClientList(t.Context()).Val(), "user=old")
	})
}

// A customHook wraps dials and commands as a test says.
type customHook struct {
	recordingHook
	dial   func(redis.DialHook) redis.DialHook
	before func(context.Context) error
}

func (h *customHook) DialHook(next redis.DialHook) redis.DialHook {
	if h.dial == nil {
		return next
	}
	return h.dial(next)
}

func (h *customHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if h.before != nil {
			if err := h.before(ctx); err != nil {
				return err
			}
		}
		return next(ctx, cmd)
	}
}

// Released clients dial through the hooks, so one that went past them would lock on another server.
func TestDialHooksDecideWhereTheLockIs(t *testing.T) {
	t.Parallel()
	servers := rig.StartServers(t, 2, rig.Config{})
	rdb := newRedisClient(t, &redis.Options{Addr: servers[0].Addr})
	for _, step := range [][2]string{{servers[0].Addr, "midway"}, {"midway", servers[1].Addr}} {
		rdb.AddHook(&customHook{dial: func(next redis.DialHook) redis.DialHook {
			return func(ctx context.Context, network, addr string) (net.Conn, error) {
				if addr != step[0] {
					return nil, fmt.Errorf("the hook for %s got %s", step[0], addr)
				}
				return next(ctx, network, step[1])
			}
		}})
	}
	client := clientWith(t, rdb)
	rig.Must(t, testbed.TryOnce(t.Context(), client.Mutex("k")))
	mustCheck(t, client)
	if named, reached := commandCalls(t, servers[0], "hello"), commandCalls(t, servers[1], "del"); named > 1 || reached == 0 {
		t.Errorf("the named server had %d handshakes with its own test client's, and the hook's server %d releases", named, reached)
	}
}

func TestAProcessHookThatBlocksHoldsUpNoRelease(t *testing.T) {
	t.Parallel()
	bed := testbed.NewOf(t, 1, rig.Config{})
	rdb := newRedisClient(t, &redis.Options{Addr: bed.Servers[0].Addr})
	var isFull atomic.Bool
	rdb.AddHook(&customHook{before: func(ctx context.Context) error {
		if isFull.Load() {
			<-ctx.Done()
		}
		return ctx.Err()
	}})
	client := clientWith(t, rdb, redlock.WithNodeTimeout(500*time.Millisecond))
	lease := testbed.Acquire(t, client.Mutex("k"))
	isFull.Store(true)
	rig.Must(t, rig.Receive(t, rig.InBackground(lease.Release)))
	bed.WaitCopies("k", 0)
	rig.Must(t, rig.Receive(t, rig.InBackground(client.Close)))
}

func TestCredentialsAreFetchedOnceForEachConnection(t *testing.T) {
	t.Parallel()
	server := rig.StartServer(t, rig.Config{})
	var fetched atomic.Int32
	lock := clientWith(t, newRedisClient(t, &redis.Options{Addr: server.Addr, CredentialsProvider: func() (string, string) {
		fetched.Add(1)
		return "", ""
	}})).Mutex("k")
	for i := range 3 {
		if i > 0 { // a kill after the last acquire would let the client dial a fourth time
			rig.Forget(t, []*rig.Server{server}, "k")
			rig.RunOn(t, []*rig.Server{server}, "CLIENT", "KILL", "TYPE", "normal")
		}
		_, err := lock.TryAcquire(t.Context())
		rig.Must(t, err)
	}
	if got := fetched.Load(); got != 3 {
		t.Errorf("3 connections fetched credentials %d times", got)
	}
}

func TestAClusterClientWithNoReadTimeoutHangsNoCall(t *testing.T) {
	t.Parallel()
	seed := rig.StartProxy(t, rig.StartServer(t, rig.Config{}).Addr)
	seed.Hang()
	v := topology{options: &redis.UniversalOptions{Addrs: []string{seed.Addr}, IsClusterMode: true, ReadTimeout: -1}}
	client := clientWith(t, v.connect(t), redlock.WithNodeTimeout(200*time.Millisecond))
	rig.WantError(t, testbed.TryOnce(t.Context(), client.Mutex("k")), redlock.ErrNoQuorum)
	rig.Must(t, rig.Receive(t, rig.InBackground(client.Close)))
}
