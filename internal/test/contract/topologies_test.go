package contract

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/test/rig"
	"github.com/redlock/redlock/internal/test/rig/testbed"
)

// A mixedSet has one voter of each topology.
type mixedSet struct {
	server  *rig.Member
	group   *rig.Group
	cluster *rig.Cluster
}

func startMixedSet(t *testing.T, access rig.Access) mixedSet {
	t.Helper()
	return mixedSet{rig.StartMember(t, access), rig.StartGroup(t, access), rig.StartCluster(t, access)}
}

func (m mixedSet) urls() []string { return []string{m.server.Addr, m.group.URL(), m.cluster.URL()} }

func (m mixedSet) waitOutQuarantine(t *testing.T) {
	t.Helper()
	waitOutQuarantineOf(t, append([]*rig.Member{m.server, m.group.Master}, m.cluster.Masters...)...)
}

func withUserinfo(url, userinfo string) string {
	return strings.Replace(url, "://", "://"+userinfo+"@", 1)
}

func TestAnyTwoTopologiesMakeAMajority(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	set := startMixedSet(t, rig.Access{})
	set.waitOutQuarantine(t)
	closed := rig.FreePort(t).Addr()
	down := []string{closed, "redis+sentinel://" + closed + "?master_name=m", "redis+cluster://" + closed}
	without := func(node int) *redlock.Client {
		urls := set.urls()
		urls[node] = down[node]
		return testbed.Open(t, urls, topologyOptions()...)
	}
	for node := range 3 {
		// The two clients have one voter in common, which alone keeps them apart.
		holder, rival := without(node), without((node+1)%3)
		lease := testbed.Acquire(t, holder.Mutex(down[node]))
		rig.WantError(t, testbed.TryOnce(t.Context(), rival.Mutex(down[node])), redlock.ErrBusy)
		fence := mustFence(t, lease, down[node])
		rig.Must(t, lease.Release())
		wantFenceAbove(t, fence, testbed.Acquire(t, rival.Mutex(down[node])), down[node])

		urls := slices.Clone(down)
		urls[node] = set.urls()[node]
		rig.WantError(t, testbed.TryOnce(t.Context(), testbed.Open(t, urls, topologyOptions()...).Mutex("k")), redlock.ErrNoQuorum)
	}
	wantEveryKindToExclude(t, testbed.Open(t, set.urls(), topologyOptions()...), testbed.Open(t, set.urls(), topologyOptions()...), "every kind")
}

func TestOperatorsSeeThroughEveryTopology(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	set := startMixedSet(t, rig.Access{})
	set.waitOutQuarantine(t)
	holder, operator := testbed.Open(t, set.urls(), topologyOptions()...), testbed.Open(t, set.urls(), topologyOptions()...)

	for _, key := range keyOnEachShard(t, set.cluster) {
		lease := testbed.Acquire(t, holder.Mutex(key, redlock.WithLabel("job 7")))
		allSee := func(state redlock.State, label string) func() bool {
			return func() bool {
				status, err := operator.Inspect(t.Context(), key)
				return err == nil && status.State == state && !slices.ContainsFunc(status.Nodes, func(n redlock.NodeStatus) bool {
					return n.Err != nil || n.State != state || n.Label != label
				})
			}
		}
		rig.Eventually(t, "every voter shows the holder", allSee(redlock.StateHeld, "job 7"))
		rig.Must(t, operator.ForceRelease(t.Context(), key))
		rig.WantError(t, waitEnded(t, lease), redlock.ErrLost)
		rig.Eventually(t, "every voter shows the key free", allSee(redlock.StateFree, ""))
	}

	evicting := set.cluster.Masters[2]
	rig.RunOn(t, []*rig.Server{evicting.Server}, "CONFIG", "SET", "maxmemory", "1gb")
	rig.RunOn(t, []*rig.Server{evicting.Server}, "CONFIG", "SET", "maxmemory-policy", "volatile-lru")
	health, err := operator.Check(t.Context())
	rig.Must(t, err)
	for i, servers := range []int{1, 1, 3} {
		node := health.Nodes[i]
		if !node.Votes || len(node.Servers) != servers || slices.ContainsFunc(node.Servers, func(s redlock.ServerHealth) bool {
			return s.Role != "master" || s.Persistence != "none" || s.ClockOffset == nil
		}) {
			t.Errorf("node = %+v; want a voter with %d masters, fully examined", node, servers)
		}
	}
	if health.Spare != 1 || len(health.Findings) > 0 {
		t.Errorf("spare = %d, findings = %+v; want 1, and none", health.Spare, health.Findings)
	}
	rig.RunOn(t, []*rig.Server{evicting.Server}, "CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
	rig.Eventually(t, "a session has seen the policy", func() bool { return mustCheck(t, operator).Spare == 0 })
	wantFindings(t, mustCheck(t, operator), evicting.Addr, "critical: allkeys eviction policy")

	evicting.Kill()
	set.group.Master.Kill()
	health, err = operator.Check(t.Context())
	rig.Must(t, err)
	if health.Spare != -1 || health.Nodes[1].Votes || health.Nodes[2].Votes {
		t.Errorf("health = %+v; want no vote from the group or the cluster", health)
	}
}

func TestClusterAndSentinelOverTLSWithPasswords(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	_, _ = x509.SystemCertPool() // the first load is slow, and would count against a node's time
	certificate := rig.NewCertificate(t)
	access := rig.Access{Password: "secret", Certificate: &certificate}
	group, cluster := rig.StartGroup(t, access), rig.StartCluster(t, access)
	keys := keyOnEachShard(t, cluster)
	lockAll := func(url string) error {
		return testbed.Open(t, []string{url}, testbed.Options()...).MultiMutex(keys).Do(rig.Context(t), doNothing)
	}

	for _, url := range []string{withUserinfo(cluster.URL(), ":secret"), withUserinfo(group.URL(), ":secret") + "&password=secret"} {
		rig.Must(t, lockAll(url+"&skip_verify=true"))
		err := testbed.TryOnce(t.Context(), testbed.Open(t, []string{url}, testbed.Options()...).Mutex("k"))
		rig.WantError(t, err, redlock.ErrNoQuorum)
		rig.WantMention(t, err, "certificate")
		wantNoSecret(t, err.Error())
	}
	for _, url := range []string{
		cluster.URL(),
		withUserinfo(cluster.URL(), ":wrong-secret"),
		withUserinfo(group.URL(), ":wrong-secret") + "&password=secret",
		withUserinfo(group.URL(), ":secret") + "&password=wrong-secret",
		withUserinfo(group.URL(), ":secret"),
	} {
		err := lockAll(url + "&skip_verify=true")
		rig.WantError(t, err, redlock.ErrNoQuorum)
		rig.WantNoMatch(t, err, context.DeadlineExceeded)
		wantNoSecret(t, err.Error())
	}

	trust := &tls.Config{RootCAs: certificate.Roots}
	nodes := []redis.UniversalClient{
		redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{cluster.Masters[0].PublicAddr()}, Password: "secret", TLSConfig: trust}),
		redis.NewFailoverClient(&redis.FailoverOptions{
			MasterName: rig.GroupName, SentinelAddrs: []string{group.Sentinel.PublicAddr()},
			SentinelPassword: "secret", Password: "secret", TLSConfig: trust,
		}),
	}
	for _, node := range nodes {
		t.Cleanup(func() { _ = node.Close() })
	}
	rig.Must(t, testbed.ClientOn(t, nodes...).MultiMutex(keys).Do(rig.Context(t), doNothing))
}

func TestAddressOfTheWrongTopologyFailsAtOnceWithTheRemedy(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	group := rig.StartGroup(t, rig.Access{})
	for url, remedy := range map[string]string{
		group.Sentinel.Addr:                                        "redis+sentinel://",
		"redis+cluster://" + group.Master.Addr:                     "redis://",
		"redis+sentinel://" + group.Master.Addr + "?master_name=m": "of the sentinels",
		group.URL() + "-misspelt":                                  "master_name",
	} {
		t.Run(remedy, func(t *testing.T) {
			err := testbed.Open(t, []string{url}, testbed.Options()...).Mutex("k").Do(rig.Context(t), mustNotRun(t))
			rig.WantError(t, err, redlock.ErrNoQuorum)
			rig.WantNoMatch(t, err, context.DeadlineExceeded)
			rig.WantMention(t, err, remedy)
		})
	}
}

func TestSentinelGroupAndItsMasterHaveOneVote(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	group := rig.StartGroup(t, rig.Access{})
	err := testbed.TryOnce(t.Context(), testbed.Open(t, []string{group.URL(), group.Master.Addr, group.Replica.Addr}, testbed.Options()...).Mutex("k"))
	rig.WantError(t, err, redlock.ErrNoQuorum)
	rig.WantMention(t, err, "counts once", "replica")
}

func TestSentinelURLTakesADatabaseAndSpareSentinels(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	group := rig.StartGroup(t, rig.Access{})
	url := "redis+sentinel://" + rig.FreePort(t).Addr() + "/3?master_name=" + rig.GroupName + "&addr=" + group.Sentinel.Addr
	testbed.Acquire(t, testbed.Open(t, []string{url}, testbed.Options()...).Mutex("k"))
	if keys, _ := group.Master.Info("Keyspace", "db3"); !strings.HasPrefix(keys, "keys=3,") {
		t.Fatalf("database 3 has %q; want the lock, its shadow and its counter", keys)
	}
}

// Open does no I/O, so none of these is dialled.
func TestOpenRefusesBadClusterAndSentinelURLs(t *testing.T) {
	t.Parallel()
	addr := rig.FreePort(t).Addr()
	for url, remedy := range map[string]string{
		"redis+cluster://:secret@" + addr + "/1":                          "database 0",
		"redis+cluster://:secret@" + addr + "," + addr:                    "addr=",
		"redis+cluster://:secret@" + addr + "?addr=127.0.0.1":             "addr",
		"rediss+cluster://:secret@":                                       "no host",
		"redis+sentinel://:secret@" + addr:                                "master_name",
		"redis+sentinel://" + addr + "?master_name=m&replica_only=true":   "only the master",
		"redis+sentinel://" + addr + "?master_name=m&route_randomly=true": "only the master",
		"redis+sentinel://" + addr + "?master_name=m&pasword=secret":      "pasword",
		"redis+ring://:secret@" + addr:                                    "+cluster",
	} {
		_, err := redlock.Open([]string{url})
		rig.WantError(t, err, redlock.ErrInvalid)
		rig.WantMention(t, err, remedy)
		wantNoSecret(t, err.Error())
	}
}
