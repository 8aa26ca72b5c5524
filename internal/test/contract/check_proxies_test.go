package contract

import (
	"hash/crc32"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/test/rig"
	"github.com/redlock/redlock/internal/test/rig/testbed"
	"github.com/redlock/redlock/redlocktest"
)

const severalServers = "critical: leads to several servers"

func mustCheck(t *testing.T, client *redlock.Client) redlock.Health {
	t.Helper()
	health, err := client.Check(t.Context())
	rig.Must(t, err)
	return health
}

func mentions(health redlock.Health, words string) bool {
	return slices.ContainsFunc(health.Findings, func(f redlock.Finding) bool { return strings.Contains(f.Problem, words) })
}

// isSurvey picks out the scripts that Check sends on connections of its own.
func isSurvey(r *rig.Request, word string) bool {
	return r.Args[0] == "eval" && len(r.Args[1]) < 2000 && strings.Contains(r.Args[1], word)
}

func TestCheckFindsAProxyThatDealsConnections(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	masters := rig.Addrs(rig.StartServers(t, 3, syncsEveryWrite))
	tosses := rand.New(rand.NewPCG(1, 2)).Perm(1024)
	for name, choose := range map[string]func(conn int) int{
		"in turn to two":   func(conn int) int { return conn % 2 },
		"in turn to three": func(conn int) int { return conn % 3 },
		"at random":        func(conn int) int { return tosses[conn] % 2 },
		"one in ten":       func(conn int) int { return conn % 10 / 9 },
	} {
		t.Run(name, func(t *testing.T) {
			addr := rig.StartRelay(t, func(r *rig.Request) string { return r.To(masters[choose(r.Conn)]) })
			wantFindings(t, checkNodes(t, []string{addr}, testbed.Options(redlock.WithPrefix("{app}:"))...), addr, severalServers)

			warm := redis.NewClient(&redis.Options{Addr: addr, PoolSize: 1})
			t.Cleanup(func() { _ = warm.Close() })
			rig.Must(t, warm.Ping(t.Context()).Err())
			wantFindings(t, mustCheck(t, testbed.ClientOn(t, warm)), addr, severalServers)
		})
	}
}

func TestCheckFindsShardsBehindOneAddress(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	servers := rig.StartServers(t, 2, syncsEveryWrite)
	shardOf := func(key string) string {
		if tag := regexp.MustCompile(`\{(.+?)\}`).FindStringSubmatch(key); tag != nil {
			key = tag[1]
		}
		return servers[crc32.ChecksumIEEE([]byte(key))%2].Addr
	}
	byFirstKey := func(r *rig.Request) string {
		if keys := r.Keys(); len(keys) > 0 {
			return r.To(shardOf(keys[0]))
		}
		return r.To(servers[0].Addr)
	}
	for _, info := range []string{"+info", "-info"} {
		rig.RunOn(t, servers, "ACL", "SETUSER", "default", info)
		for name, serve := range map[string]func(*rig.Request) string{
			"by the first key": byFirstKey,
			"with INFO going anywhere": func(r *rig.Request) string {
				if r.Args[0] == "info" {
					return r.To(servers[rand.IntN(2)].Addr)
				}
				return byFirstKey(r)
			},
			"refusing keys of several shards": func(r *rig.Request) string {
				if keys := r.Keys(); slices.ContainsFunc(keys, func(key string) bool { return shardOf(key) != shardOf(keys[0]) }) {
					return "-ERR these keys do not belong together\r\n"
				}
				return byFirstKey(r)
			},
		} {
			t.Run(name+" "+info, func(t *testing.T) {
				addr := rig.StartRelay(t, serve)
				want := []string{severalServers}
				if info == "-info" {
					want = append(want, "unknown: version", "unknown: eviction", "unknown: persistence")
				}
				wantFindings(t, checkNodes(t, []string{addr}, testbed.Options()...), addr, want...)
				// A hash tag keeps every lock on one shard.
				wantFindings(t, checkNodes(t, []string{addr}, testbed.Options(redlock.WithPrefix("{app}:"))...), addr, want[1:]...)
			})
		}
	}
}

func TestCheckTakesNoChangeOfServerForAProxy(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	servers := rig.StartServers(t, 2, syncsEveryWrite)
	for _, after := range []int64{1, 8, 15} {
		// The old server lives on, as after a forced failover.
		var asked atomic.Int64
		addr := rig.StartRelay(t, func(r *rig.Request) string {
			if isSurvey(r, "run_id") && asked.Add(1) > after {
				return r.To(servers[1].Addr)
			}
			return r.To(servers[0].Addr)
		})
		wantFindings(t, checkNodes(t, []string{addr}, testbed.Options()...), addr)
	}

	for _, after := range []int64{1, 8, 16} {
		var asked atomic.Int64
		restarted := make(chan error, 1)
		var up atomic.Bool
		addr := rig.StartRelay(t, func(r *rig.Request) string {
			if isSurvey(r, "run_id") {
				switch n := asked.Add(1); {
				case n == after:
					restarted <- servers[0].StartFromDisk()
					up.Store(true)
				case n > after:
					rig.Poll(rig.Timeout, up.Load)
				}
			}
			return r.To(servers[0].Addr)
		})
		health := checkNodes(t, []string{addr}, testbed.Options()...)
		rig.Must(t, rig.Receive(t, restarted))
		if mentions(health, "several servers") || mentions(health, "could not be read") {
			t.Errorf("findings = %+v; want no alarm for a restart", health.Findings)
		}
	}
}

func TestCheckRaisesNoFalseAlarm(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	set := mixedSet{rig.StartMember(t, rig.Access{}), rig.StartGroup(t, rig.Access{}), rig.StartCluster(t, rig.Access{})}
	set.waitOutQuarantine(t)
	urls := set.urls()
	urls[0] = rig.StartProxy(t, urls[0]).Addr
	for _, prefix := range []string{"", "{app}:"} {
		client := testbed.Open(t, urls, topologyOptions(redlock.WithPrefix(prefix))...)
		testbed.Acquire(t, client.MultiMutex(keyOnEachShard(t, set.cluster)))
		if health := mustCheck(t, client); len(health.Findings) > 0 {
			t.Errorf("findings = %+v; want none", health.Findings)
		}
	}
}

// These nodes share the processor with all other tests, so on a real clock a busy machine makes them miss the node timeout.
func TestCheckRaisesNoFalseAlarmOnNodesInTheProcess(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		client := redlocktest.New(t, 3).Client()
		testbed.Acquire(t, client.Mutex("k"))
		health := mustCheck(t, client)
		wantSpare(t, health, 1, true, true, true)
		for _, node := range health.Nodes {
			wantFindings(t, health, node.Addr, "unknown: version", "unknown: eviction", "unknown: persistence")
		}
	})
}

func TestCheckSaysWhenAVoterCannotBeRead(t *testing.T) {
	t.Parallel()
	server := rig.StartServer(t, syncsEveryWrite)
	for step, matches := range map[string]func(*rig.Request) bool{
		"INFO":         func(r *rig.Request) bool { return slices.Equal(r.Args, []string{"info"}) },
		"TIME":         func(r *rig.Request) bool { return r.Args[0] == "time" },
		"CONFIG":       func(r *rig.Request) bool { return r.Args[0] == "config" },
		"commandstats": func(r *rig.Request) bool { return slices.Contains(r.Args, "commandstats") },
		"identity":     func(r *rig.Request) bool { return isSurvey(r, "run_id") },
		"counters":     func(r *rig.Request) bool { return isSurvey(r, "EXISTS") },
	} {
		for words, reply := range map[string]string{"EOF": "", "malformed": "$9223372036854775805\r\n", "time": "$5\r\n"} {
			t.Run(step+" "+words, func(t *testing.T) {
				options := testbed.Options(redlock.WithPrefix("{app}:"))
				if words == "time" { // the reply never ends
					rig.Slow(t)
					t.Parallel()
					options = append(options, redlock.WithNodeTimeout(time.Second))
				}
				addr := rig.StartRelay(t, func(r *rig.Request) string {
					switch {
					case !matches(r):
						return r.To(server.Addr)
					case reply != "" && (step == "TIME" || step == "CONFIG"): // these read a bulk string only in a list
						return "*2\r\n" + reply
					}
					return reply
				})
				health := checkNodes(t, []string{addr}, options...)
				wantSpare(t, health, 0, true)
				wantFindings(t, health, addr, "unknown: could not be read")
				wantFindings(t, health, addr, "unknown: "+words)
			})
		}
	}
}

func TestCheckSurvivesAMalformedHandshake(t *testing.T) {
	t.Parallel()
	server := rig.StartServer(t, syncsEveryWrite)
	var spoilt atomic.Bool
	addr := rig.StartRelay(t, func(r *rig.Request) string {
		if r.Args[0] == "select" && spoilt.Load() {
			return "$9223372036854775805\r\n"
		}
		return r.To(server.Addr)
	})
	rdb := redis.NewClient(&redis.Options{Addr: addr, DB: 1, PoolSize: 1})
	t.Cleanup(func() { _ = rdb.Close() })
	client := testbed.ClientOn(t, rdb)
	rig.Must(t, testbed.TryOnce(t.Context(), client.Mutex("k"))) // so it has a connection to vote on
	spoilt.Store(true)
	wantFindings(t, mustCheck(t, client), addr, "unknown: malformed")
}

// withINFO starts a stand-in for a server that words its INFO otherwise.
func withINFO(t *testing.T, server *rig.Server, pattern, replacement string) string {
	t.Helper()
	return rig.StartRelay(t, func(r *rig.Request) string {
		reply := r.To(server.Addr)
		if r.Args[0] != "info" {
			return reply
		}
		return rig.EditBulk(reply, func(info string) string { return regexp.MustCompile(pattern).ReplaceAllString(info, replacement) })
	})
}

func TestCheckSaysWhenINFOLacksASection(t *testing.T) {
	t.Parallel()
	server := rig.StartServer(t, syncsEveryWrite)
	for section, words := range map[string]string{
		"Server": "version", "Memory": "eviction", "Persistence": "persistence",
		"Replication": "lacks replication", "Commandstats": "lacks commandstats",
	} {
		addr := withINFO(t, server, "# "+section+"[^#]*", "")
		wantFindings(t, checkNodes(t, []string{addr}, testbed.Options(redlock.WithPrefix("{app}:"))...), addr, "unknown: "+words)
	}
}

func TestCheckKnowsTheVersionsThatIgnoreMinReplicas(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	master := rig.StartMember(t, rig.Access{})
	waitOutQuarantineOf(t, master)
	want := func(version string, findings ...string) {
		t.Helper()
		addr := withINFO(t, master.Server, `(redis|valkey)_version:\S+`, "redis_version:"+version)
		wantFindings(t, checkNodes(t, []string{addr}, topologyOptions(redlock.WithPrefix("{app}:"))...), addr, findings...)
	}
	want("6.2.6")
	rig.StartReplica(t, rig.Access{}, master)
	want("6.2.0", "warning: ignores min-replicas-to-write")
	rig.RunOn(t, []*rig.Server{master.Server}, "CONFIG", "SET", "min-replicas-to-write", 1)
	rig.Eventually(t, "the master counts its replica", func() bool {
		good, _ := master.Info("Replication", "min_slaves_good_slaves")
		return good == "1"
	})
	want("6.2.6", "critical: ignores min-replicas-to-write")
	want("6.2.7")
	want("6.2.14")
	want("7.2.0")
}
