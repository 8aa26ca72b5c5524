package contract

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/test/rig"
	"github.com/redlock/redlock/internal/test/rig/testbed"
)

// syncsEveryWrite is a server that is safe without a quarantine.
var syncsEveryWrite = rig.Config{Args: []string{"--appendonly", "yes", "--appendfsync", "always"}}

// briefestQuarantine is over at an uptime of 2 s.
var briefestQuarantine = []redlock.Option{redlock.WithMaxTTL(time.Second), redlock.WithNodeTimeout(5 * time.Second)}

func checkNodes(t *testing.T, urls []string, opts ...redlock.Option) redlock.Health {
	t.Helper()
	client := testbed.Open(t, urls, opts...)
	defer client.Close()
	health, err := client.Check(t.Context())
	rig.Must(t, err)
	return health
}

// wantFindings checks all the findings about addr, in order. Each is given as "severity: some words".
func wantFindings(t *testing.T, health redlock.Health, addr string, want ...string) {
	t.Helper()
	got := slices.DeleteFunc(slices.Clone(health.Findings), func(f redlock.Finding) bool { return f.Addr != addr })
	if !slices.EqualFunc(got, want, func(f redlock.Finding, want string) bool {
		severity, words, _ := strings.Cut(want, ": ")
		return string(f.Severity) == severity && strings.Contains(f.Problem, words) && f.Remedy != ""
	}) {
		t.Fatalf("findings about %q = %+v; want %q, each with a remedy", addr, got, want)
	}
}

func wantSpare(t *testing.T, health redlock.Health, spare int, votes ...bool) {
	t.Helper()
	if health.Spare != spare || !slices.EqualFunc(health.Nodes, votes, func(n redlock.NodeHealth, v bool) bool { return n.Votes == v }) {
		t.Fatalf("health = %+v; want %d to spare, and the votes %v", health, spare, votes)
	}
}

func TestCheckFromQuarantineThroughHealthToOutage(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	b := testbed.NewOf(t, 3, rig.Config{})
	addrs := rig.Addrs(b.Servers)
	health := checkNodes(t, addrs, redlock.WithMaxTTL(time.Hour))
	wantSpare(t, health, -2, false, false, false)
	rig.WantError(t, health.Nodes[0].Servers[0].Err, redlock.ErrQuarantined)
	wantFindings(t, health, addrs[0], "warning: votes in about")
	wantFindings(t, health, "", "critical: 0 of 3")

	waitOutQuarantine(b)
	health = checkNodes(t, addrs, briefestQuarantine...)
	wantSpare(t, health, 1, true, true, true)
	if len(health.Findings) > 0 {
		t.Fatalf("findings = %+v; want none", health.Findings)
	}
	for i, node := range health.Nodes {
		s := node.Servers[0]
		version, err := b.Servers[i].Info("Server", "redis_version")
		rig.Must(t, err)
		if valkey, _ := b.Servers[i].Info("Server", "valkey_version"); valkey != "" {
			version = valkey
		}
		if node.Addr != addrs[i] || len(node.Servers) != 1 || s.Addr != addrs[i] || !s.Reachable || s.Err != nil ||
			s.Role != "master" || s.Version != version || s.Eviction != "noeviction" || s.Persistence != "none" ||
			s.DuplicateOf != "" || s.Latency <= 0 || s.ClockOffset.Abs() > s.Latency+time.Millisecond {
			t.Errorf("node %d = %+v; want a healthy master", i, node)
		}
		for _, key := range b.Servers[i].Admin.Keys(t.Context(), "*").Val() {
			if !strings.HasSuffix(key, "}fence") && (key != shadowsKey || b.Servers[i].Admin.HLen(t.Context(), key).Val() != 1) {
				t.Errorf("Check left the key %q", key)
			}
		}
	}

	b.Servers[0].Kill()
	health = checkNodes(t, addrs, briefestQuarantine...)
	wantSpare(t, health, 0, false, true, true)
	wantFindings(t, health, addrs[0], "warning: refused")
	wantFindings(t, health, "", "warning: one more failure")
	wantNothingKnown(t, health.Nodes[0].Servers[0], false)

	rig.Must(t, b.Servers[1].Pause())
	health = checkNodes(t, addrs, redlock.WithMaxTTL(time.Second), redlock.WithNodeTimeout(1500*time.Millisecond))
	rig.Must(t, b.Servers[1].Resume())
	wantSpare(t, health, -1, false, false, true)
	wantFindings(t, health, "", "critical: 1 of 3")
	wantNothingKnown(t, health.Nodes[1].Servers[0], false)
}

func wantNothingKnown(t *testing.T, s redlock.ServerHealth, reachable bool) {
	t.Helper()
	if s.Reachable != reachable || s.ClockOffset != nil || s.Role+s.Version+s.Eviction+s.Persistence != strings.Repeat("unknown", 4) {
		t.Fatalf("server = %+v; want everything unknown, and Reachable %v", s, reachable)
	}
}

func TestCheckFindsDuplicatesAndReplicas(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	b := testbed.NewOf(t, 2, syncsEveryWrite)
	master, replica := b.Servers[0], b.Servers[1]
	alias := rig.StartProxy(t, master.Addr).Addr
	rig.RunOn(t, b.Servers[1:], "REPLICAOF", "127.0.0.1", master.Port)
	rig.Eventually(t, "the replica is attached", func() bool {
		replicas, _ := master.Info("Replication", "connected_slaves")
		return replicas == "1"
	})

	health := checkNodes(t, []string{master.Addr, "redis://" + alias + "/1", replica.Addr}, testbed.Options()...)
	wantSpare(t, health, -1, true, false, false)
	wantFindings(t, health, master.Addr, "critical: a replica that lacks a lock")
	wantFindings(t, health, alias, "critical: same server as "+master.Addr, "critical: a replica that lacks a lock")
	wantFindings(t, health, replica.Addr, "critical: it is a replica")
	if twin, follower := health.Nodes[1].Servers[0], health.Nodes[2].Servers[0]; twin.DuplicateOf != master.Addr || follower.Role != "replica" {
		t.Errorf("servers = %+v and %+v; want a duplicate and a replica", twin, follower)
	}
}

func TestCheckCountsOneAddressOnceWithoutINFO(t *testing.T) {
	t.Parallel()
	b := testbed.NewOf(t, 1, rig.Config{})
	rig.RunOn(t, b.Servers, "ACL", "SETUSER", "default", "-info")
	addr := b.Servers[0].Addr
	urls := []string{addr, "redis://" + addr + "/1", "redis://" + addr + "/2"}
	rig.WantError(t, testbed.TryOnce(t.Context(), testbed.Open(t, urls, testbed.Options()...).Mutex("k")), redlock.ErrNoQuorum)
	wantSpare(t, checkNodes(t, urls, testbed.Options()...), -1, true, false, false)
}

func TestCheckWeighsPersistenceAgainstQuarantine(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	for persistence, args := range map[string][]string{
		"none":         nil,
		"rdb":          {"--save", "3600 1"},
		"aof everysec": {"--appendonly", "yes"},
		"aof always":   syncsEveryWrite.Args,
	} {
		addrs := []string{rig.StartServer(t, rig.Config{Args: args}).Addr}
		health := checkNodes(t, addrs, testbed.Options()...)
		if got := health.Nodes[0].Servers[0].Persistence; got != persistence {
			t.Errorf("persistence = %q; want %q", got, persistence)
		}
		if persistence == "aof always" {
			wantFindings(t, health, addrs[0])
		} else {
			wantFindings(t, health, addrs[0], "critical: a restart can forget")
		}
		wantFindings(t, checkNodes(t, addrs, redlock.WithMaxTTL(time.Hour)), addrs[0], "warning: in quarantine")
	}
}

func TestCheckWarnsOfAPolicyThatEvictsAnyKey(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	b := testbed.NewOf(t, 3, syncsEveryWrite)
	addrs := rig.Addrs(b.Servers)
	rig.RunOn(t, b.Servers[:1], "CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
	rig.RunOn(t, b.Servers[1:2], "CONFIG", "SET", "maxmemory-policy", "volatile-lru")
	wantFindings(t, checkNodes(t, addrs, testbed.Options()...), addrs[0], "warning: as soon as maxmemory is set")
	rig.RunOn(t, b.Servers, "CONFIG", "SET", "maxmemory", "80mb")
	health := checkNodes(t, addrs, testbed.Options()...)
	wantFindings(t, health, addrs[0], "critical: allkeys-lru can evict a lock")
	wantRemedy(t, health, "dedicated server")
	wantFindings(t, health, addrs[1])
	wantFindings(t, health, addrs[2])

	waitOutQuarantine(b)
	wantFindings(t, checkNodes(t, addrs, quarantineOptions()...), addrs[0], "warning: starts a quarantine each time")
}

func TestCheckMeasuresLatencyAndClocks(t *testing.T) {
	t.Parallel()
	proxies := testbed.NewOf(t, 1, syncsEveryWrite).Network()
	const delay = 50 * time.Millisecond
	proxies[0].DelayReplies(delay)
	for _, ahead := range []time.Duration{time.Minute, -time.Minute} {
		health := checkNodes(t, proxies.Addrs(), testbed.Options(testbed.WithSkewedClock(1, func() time.Duration { return -ahead }))...)
		wantFindings(t, health, proxies[0].Addr, "warning: its clock is")
		if s := health.Nodes[0].Servers[0]; s.Latency < delay || (*s.ClockOffset-ahead).Abs() > s.Latency {
			t.Errorf("latency = %v, offset = %v; want %v or more, and about %v", s.Latency, *s.ClockOffset, delay, ahead)
		}
	}
}

func TestCheckNeverTakesUnknownForFine(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	b := testbed.NewOf(t, 1, syncsEveryWrite)
	addrs := rig.Addrs(b.Servers)
	waitOutQuarantine(b)

	rig.RunOn(t, b.Servers, "ACL", "SETUSER", "default", "-config")
	wantFindings(t, checkNodes(t, addrs, testbed.Options()...), addrs[0], "unknown: persistence")
	health := checkNodes(t, addrs, briefestQuarantine...)
	wantFindings(t, health, addrs[0], "unknown: persistence")
	if got := health.Nodes[0].Servers[0].Persistence; got != "unknown" {
		t.Errorf("persistence = %q; want unknown", got)
	}

	rig.RunOn(t, b.Servers, "ACL", "SETUSER", "default", "-info", "-time")
	health = checkNodes(t, addrs, testbed.Options()...)
	wantSpare(t, health, 0, true)
	wantNothingKnown(t, health.Nodes[0].Servers[0], true)
	wantFindings(t, health, addrs[0], "unknown: version", "unknown: eviction", "unknown: persistence", "unknown: clock")

	health = checkNodes(t, addrs, briefestQuarantine...)
	wantSpare(t, health, -1, false)
	wantFindings(t, health, addrs[0], "critical: INFO", "unknown: version", "unknown: eviction", "unknown: persistence", "unknown: clock")
}

func TestCheckCountsNoNodeThatWouldRefuseALock(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	for finding, fault := range map[string][]any{
		"critical: SET":       {"ACL", "SETUSER", "default", "-set"},
		"critical: DEL":       {"ACL", "SETUSER", "default", "-del"},
		"critical: PTTL":      {"ACL", "SETUSER", "default", "-pttl"},
		"critical: NOPERM":    {"ACL", "SETUSER", "default", "resetkeys", "~other:*"},
		"warning: OOM":        {"CONFIG", "SET", "maxmemory", "1"},
		"warning: NOREPLICAS": {"CONFIG", "SET", "min-replicas-to-write", "1"},
		"critical: NOAUTH":    {"CONFIG", "SET", "requirepass", "secret"},
	} {
		t.Run(finding, func(t *testing.T) {
			b := testbed.NewOf(t, 1, syncsEveryWrite)
			rig.RunOn(t, b.Servers, fault...)
			health := checkNodes(t, rig.Addrs(b.Servers), testbed.Options()...)
			wantSpare(t, health, -1, false)
			wantFindings(t, health, b.Servers[0].Addr, finding)
		})
	}
}

func TestChecksAtOnceDoNotDisturbEachOther(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	client := testbed.NewOf(t, 3, syncsEveryWrite).Client()
	results := make(chan redlock.Health, 8)
	for range cap(results) {
		go func() {
			health, _ := client.Check(t.Context())
			results <- health
		}()
	}
	for range cap(results) {
		wantSpare(t, rig.Receive(t, results), 1, true, true, true)
	}
}
