package contract

import (
	"crypto/tls"
	"fmt"
	"log/slog"
	"net/url"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/test/rig"
	"github.com/redlock/redlock/internal/test/rig/testbed"
)

// wantNoSecret relies on every password in these tests having "secret" in it.
func wantNoSecret(t *testing.T, text string) {
	t.Helper()
	if strings.Contains(text, "secret") {
		t.Fatalf("a password shows in %q", text)
	}
}

func TestOpenTakesEveryFormOfAddress(t *testing.T) {
	t.Parallel()
	const awkward = "p@ss/w:rd?#% secret"
	bed := testbed.NewOf(t, 1, rig.Config{Args: []string{"--unixsocket", "redis.sock"}})
	s := bed.Servers[0]
	rig.RunOn(t, bed.Servers, "ACL", "SETUSER", "app", "on", ">"+awkward, "~*", "&*", "+@all")
	app, socket := url.UserPassword("app", awkward).String(), filepath.Join(s.Dir, "redis.sock")

	for _, c := range []struct {
		url, user string
		db        int
	}{
		{s.Addr, "default", 0},
		{" " + s.Addr + "\n", "default", 0},
		{"redis://" + s.Addr, "default", 0},
		{"REDIS://" + s.Addr + "/", "default", 0},
		{"valkey://" + app + "@" + s.Addr + "/2", "app", 2},
		{fmt.Sprint("localhost:", s.Port), "default", 0},
		{app + "@" + s.Addr, "app", 0},
		{socket, "default", 0},
		{"redis://" + s.Addr + "/3", "default", 3},
		{"redis://" + s.Addr + "?db=4&protocol=2", "default", 4},
		{"redis://" + app + "@" + s.Addr + "/5", "app", 5},
		{"unix://" + socket, "default", 0},
		{"unix://" + app + "@" + socket + "?db=6", "app", 6},
	} {
		rig.RunOn(t, bed.Servers, "FLUSHALL")
		client := testbed.Open(t, []string{c.url}, testbed.Options()...)
		_, err := client.Mutex("k").TryAcquire(t.Context())
		rig.Must(t, err)
		if keys, _ := s.Info("Keyspace", fmt.Sprint("db", c.db)); !strings.HasPrefix(keys, "keys=3,") {
			t.Errorf("%q: database %d has %q; want the lock, its shadow and its counter", c.url, c.db, keys)
		}
		connections := func() string { return s.Admin.ClientList(t.Context()).Val() }
		if list := connections(); strings.Contains(list, "user=app") != (c.user == "app") {
			t.Errorf("%q: want user %s in\n%s", c.url, c.user, list)
		}
		rig.Must(t, client.Close())
		rig.Eventually(t, "Close has hung up", func() bool { return strings.Count(connections(), "\n") == 1 })
	}
}

func TestOpenWithPasswordOverTLS(t *testing.T) {
	t.Parallel()
	certificate, port := rig.NewCertificate(t), rig.FreePort(t)
	rig.StartServer(t, rig.Config{Password: "secret", Args: certificate.ServerArgs(port)})
	address := "rediss://:secret@" + port.Addr()

	err := testbed.TryOnce(t.Context(), testbed.Open(t, []string{address}, testbed.Options()...).Mutex("k"))
	rig.WantError(t, err, redlock.ErrNoQuorum)
	rig.WantMention(t, err, "certificate")
	wantNoSecret(t, err.Error())
	rig.Must(t, testbed.TryOnce(t.Context(), testbed.Open(t, []string{address + "?skip_verify=true"}, testbed.Options()...).Mutex("k")))

	trusting := newRedisClient(t, &redis.Options{Addr: port.Addr(), Password: "secret", TLSConfig: &tls.Config{RootCAs: certificate.Roots}})
	rig.Must(t, testbed.TryOnce(t.Context(), testbed.ClientOn(t, trusting).Mutex("k")))
}

// Open does no I/O, and the test locks with none of these, so none is ever dialled.
func TestOpenRefusesBadAddressesWithoutShowingPasswords(t *testing.T) {
	t.Parallel()
	addr := rig.FreePort(t).Addr()
	for _, bad := range []string{
		"", " ", "redis://", "redis://:secret@", "redis://:secret@/0", "unix://", "unix://:secret@",
		"http://:secret@" + addr,
		"redis:/:secret@" + addr,
		"redis://:secret@127.0.0.1:port",
		"redis://:secret@127.0.0.1:65536",
		"redis://:secret@" + addr + "/zero",
		"redis://:secret@" + addr + "/-1",
		"redis://:secret@" + addr + "/0/1",
		"redis://:secret@" + addr + "?no_such_option=1",
		"redis://" + addr + "?password=secret",
		"redis://:secret%zz@" + addr,
		"redis://:secret\x00@" + addr,
		"redis://user:secret/secret@" + addr,
		"redis://user:1/secret@" + addr,
		"redis://user:1?secret@" + addr,
		"redis://user:1#secret@" + addr,
		"redis://user:secret",
		addr + "," + addr,
		addr + " " + addr,
	} {
		client, err := redlock.Open([]string{rig.FreePort(t).Addr(), bad})
		if err == nil {
			client.Close()
			t.Errorf("Open took %q", bad)
			continue
		}
		wantInvalid(t, err, "node 2") // its place in the list
		wantNoSecret(t, err.Error())
	}
}

func TestOneToThirtyOneNodes(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	_, err := redlock.Open(nil)
	wantInvalid(t, err, "31")
	_, err = redlock.New(nil)
	wantInvalid(t, err, "31")

	// The majority is at the end of the list, where a node set's high bits are.
	var urls []string
	for range 15 {
		urls = append(urls, rig.FreePort(t).Addr())
	}
	urls = append(urls, rig.Addrs(rig.StartServers(t, 16, rig.Config{}))...)
	rig.Must(t, testbed.TryOnce(t.Context(), testbed.Open(t, urls, testbed.Options()...).Mutex("k")))

	_, err = redlock.Open(append(urls, rig.FreePort(t).Addr()))
	wantInvalid(t, err, "32", "31")
}

func newRedisClient(t *testing.T, options *redis.Options) *redis.Client {
	node := redis.NewClient(options)
	t.Cleanup(func() { _ = node.Close() })
	return node
}

func TestUsersClientsAreLeftUnchangedAndOpen(t *testing.T) {
	t.Parallel()
	bed := testbed.NewOf(t, 1, rig.Config{})
	node := newRedisClient(t, &redis.Options{Addr: bed.Servers[0].Addr, DB: 2})
	rig.Must(t, node.Set(t.Context(), "mine", "data", 0).Err())
	before := fmt.Sprintf("%+v", *node.Options())

	nodes := []redis.UniversalClient{node}
	const timeout = time.Second
	client, err := redlock.New(nodes, redlock.WithoutQuarantine(), redlock.WithNodeTimeout(timeout))
	rig.Must(t, err)
	nodes[0] = nil // the slice is still the caller's
	rig.Must(t, client.Mutex("k").Do(rig.Context(t), doNothing))
	rig.Must(t, client.Close())

	if after := fmt.Sprintf("%+v", *node.Options()); after != before {
		t.Errorf("options changed from\n%s to\n%s", before, after)
	}
	if pool := node.PoolStats(); pool.IdleConns != pool.TotalConns {
		t.Errorf("%d of %d connections are back in the pool", pool.IdleConns, pool.TotalConns)
	}
	// The same connection must still be on its database, and have its own, longer timeout.
	rig.RunOn(t, bed.Servers, "CLIENT", "PAUSE", (timeout + timeout/2).Milliseconds())
	if got, err := node.Get(t.Context(), "mine").Result(); got != "data" || node.PoolStats().Misses != 1 {
		t.Fatalf("GET = %q, %v after %d dials; want the data, on the first connection", got, err, node.PoolStats().Misses)
	}
}

func TestUsersClientsOnDefaultsDoNotResend(t *testing.T) {
	t.Parallel()
	bed := testbed.NewOf(t, 1, rig.Config{})
	proxies := bed.Network()
	lock := testbed.ClientOn(t, newRedisClient(t, &redis.Options{Addr: proxies[0].Addr})).Mutex("k")
	rig.Must(t, testbed.TryOnce(t.Context(), lock))
	setCounters(bed, ahead)

	proxies[0].BreakOnNextReply()
	rig.Must(t, testbed.TryOnce(t.Context(), lock)) // sent twice, the acquire would meet its own key
	bed.WaitCopies("k", 0)
	waitCounters(bed, ahead+2) // one for the lost token, and one for the fresh one
}

func TestUsersClientsOnDefaultsDoNotStallOnAHungNode(t *testing.T) {
	t.Parallel()
	for name, connected := range map[string]bool{"in the handshake": false, "in a request": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			proxy := rig.StartProxy(t, rig.StartServer(t, rig.Config{}).Addr)
			node := newRedisClient(t, &redis.Options{Addr: proxy.Addr})
			client, err := redlock.New([]redis.UniversalClient{node},
				redlock.WithNodeTimeout(200*time.Millisecond), redlock.WithLogger(slog.New(slog.DiscardHandler)))
			rig.Must(t, err)
			if connected {
				rig.Must(t, node.Ping(t.Context()).Err())
			}
			proxy.Hang()

			start := time.Now()
			rig.WantError(t, testbed.TryOnce(t.Context(), client.Mutex("k")), redlock.ErrNoQuorum)
			rig.Must(t, rig.Receive(t, rig.InBackground(client.Close)))
			if took := time.Since(start); took >= node.Options().ReadTimeout {
				t.Fatalf("a try and Close took %v, as long as go-redis waits by itself", took)
			}
		})
	}
}

func TestPoolOfOneConnectionServesBothTheLockAndTheWork(t *testing.T) {
	t.Parallel()
	node := newRedisClient(t, &redis.Options{Addr: rig.StartServer(t, rig.Config{}).Addr, PoolSize: 1})
	lease := testbed.Acquire(t, testbed.ClientOn(t, node).Mutex("k"))
	rig.Must(t, node.Incr(t.Context(), "work").Err())
	rig.Must(t, lease.Release())
}

func TestLockingGoesOnAfterTheOwnerClosesAServersClient(t *testing.T) {
	t.Parallel()
	bed := testbed.NewOf(t, 1, rig.Config{})
	node := newRedisClient(t, &redis.Options{Addr: bed.Servers[0].Addr})
	lease := testbed.Acquire(t, testbed.ClientOn(t, node).Mutex("k"))
	rig.Must(t, node.Close())
	rig.Must(t, lease.Extend(t.Context()))

	rig.RunOn(t, bed.Servers, "CLIENT", "KILL", "TYPE", "normal")
	rig.Must(t, lease.Release())
	bed.WaitCopies("k", 0)
}

func TestNewRefusesClientsThatCannotBeOneVoter(t *testing.T) {
	t.Parallel()
	addr := rig.FreePort(t).Addr()
	sound := newRedisClient(t, &redis.Options{Addr: addr})
	ring := redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"shard": addr}})
	t.Cleanup(func() { _ = ring.Close() })

	for word, nodes := range map[string][]redis.UniversalClient{
		"Ring":          {ring},
		"AutoPipeliner": {(*redis.AutoPipeliner)(nil)},
		"MultiDB":       {(*redis.MultiDBClient)(nil)},
		"struct":        {struct{ *redis.Client }{sound}},
		"nil":           {nil, (*redis.Client)(nil), (*redis.ClusterClient)(nil), new(redis.Client), new(redis.ClusterClient)},
	} {
		for _, node := range nodes {
			_, err := redlock.New([]redis.UniversalClient{sound, node})
			wantInvalid(t, err, "node 2", word)
		}
	}
}

func TestMisplacedPasswordIsRefusedAndNotQuoted(t *testing.T) {
	t.Parallel()
	url := "redis://:s3cret@" + rig.FreePort(t).Addr()
	cluster := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{rig.FreePort(t).Addr(), url}})
	defer func() { rig.Must(t, cluster.Close()) }()
	_, asAddr := redlock.New([]redis.UniversalClient{newRedisClient(t, &redis.Options{Addr: url})})
	_, asClusterAddr := redlock.New([]redis.UniversalClient{cluster})
	_, inPath := redlock.Open([]string{"unix://:p@/s3cret@" + t.TempDir() + "/redis.sock"})
	for _, err := range []error{asAddr, asClusterAddr, inPath} {
		rig.WantError(t, err, redlock.ErrInvalid)
		if strings.Contains(err.Error(), "s3cret") {
			t.Errorf("the password is in %q", err)
		}
	}
}

// Each of these would otherwise connect, but not as its author meant.
func TestOpenRefusesAddressesThatWouldBeMisread(t *testing.T) {
	t.Parallel()
	addr := rig.FreePort(t).Addr()
	for bad, remedy := range map[string]string{
		"redis://" + addr + "?db=1;protocol=2":                          "%3B",
		"redis://" + addr + "?db=1%":                                    "%25",
		"unix:///redis.sock?db=1;":                                      "%3B",
		"redis+sentinel://" + addr + "?master_name=m&password=a;secret": "%3B",
		"redis+sentinel://" + addr + "?master_name=m&password=secret#":  "percent-encode",
		"6379":                   "host:port",
		"redis://:secret@6379/0": "host:port",
		"redis+cluster://" + addr + "?read_timeout=0":  "read_timeout",
		"redis+cluster://" + addr + "?read_timeout=-1": "read_timeout",
	} {
		client, err := redlock.Open([]string{bad})
		if err == nil {
			client.Close()
			t.Errorf("Open took %q", bad)
			continue
		}
		wantInvalid(t, err, remedy)
		wantNoSecret(t, err.Error())
	}
}
