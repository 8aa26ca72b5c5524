package contract

import (
	"fmt"
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/test/rig"
	"github.com/redlock/redlock/internal/test/rig/testbed"
)

func fenceIn(d time.Duration) int64 { return time.Now().Add(d).UnixMicro() }

func wantRemedy(t *testing.T, health redlock.Health, words string) {
	t.Helper()
	if len(health.Findings) == 0 || !strings.Contains(health.Findings[0].Remedy, words) {
		t.Fatalf("findings = %+v; want a first one whose remedy has %q", health.Findings, words)
	}
}

func TestCheckFindsAFlushThatNoQuarantineCovers(t *testing.T) {
	t.Parallel()
	b := testbed.NewOf(t, 1, syncsEveryWrite)
	client, server := b.Client(), b.Servers[0]
	wantUntilReset := func(finding string) {
		t.Helper()
		health := mustCheck(t, client)
		wantFindings(t, health, server.Addr, finding)
		wantRemedy(t, health, "CONFIG RESETSTAT")
		rig.RunOn(t, b.Servers, "CONFIG", "RESETSTAT")
		wantFindings(t, mustCheck(t, client), server.Addr)
	}
	for _, command := range [][]any{{"FLUSHALL"}, {"FLUSHDB", "ASYNC"}, {"SWAPDB", 0, 1}} {
		rig.RunOn(t, b.Servers, command...)
		wantUntilReset(fmt.Sprint("warning: has run ", command[0]))
	}

	rig.WantMention(t, server.Admin.Do(t.Context(), "FLUSHDB", "PLEASE").Err(), "syntax")
	rig.RunOn(t, b.Servers, "ACL", "SETUSER", "default", "-flushall")
	rig.WantMention(t, server.Admin.FlushAll(t.Context()).Err(), "NOPERM")
	wantFindings(t, mustCheck(t, client), server.Addr)
}

func TestCheckFindsBadCounters(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	b := testbed.NewOf(t, 3, syncsEveryWrite)
	client, first := b.Client(), b.Servers[0].Addr
	for _, c := range []struct {
		slot               int
		command            string
		value              any
		fault, ofAMajority string
	}{
		{1, "SET", fenceIn(25 * time.Hour), "in the future", "reset the fences"},
		{1023, "SET", int64(1<<53 - 2), "near 2^53", "reset the fences"},
		{1024, "SET", strings.Repeat("9", 400), "near 2^53", "reset the fences"},
		{9000, "SET", "-1e3", "not a number", "DEL"},
		{9001, "SET", "", "not a number", "DEL"},
		{16383, "SADD", "1", "not a number", "DEL"},
	} {
		key := script.FenceKey("", c.slot)
		rig.RunOn(t, b.Servers[:1], c.command, key, c.value)
		health := mustCheck(t, client)
		wantFindings(t, health, first, "warning: "+c.fault)
		wantFindings(t, health, first, "warning: "+key)
		wantFindings(t, health, b.Servers[1].Addr)
		wantRemedy(t, health, "DEL each such key on this server")

		rig.RunOn(t, b.Servers[1:2], c.command, key, c.value)
		health = mustCheck(t, client)
		wantFindings(t, health, first, "critical: "+c.fault)
		wantRemedy(t, health, c.ofAMajority)
		rig.RunOn(t, b.Servers, "DEL", key)
	}

	key := script.FenceKey("", 7)
	rig.RunOn(t, b.Servers, "SET", key, fenceIn(23*time.Hour))
	wantFindings(t, mustCheck(t, client), first)
	late := b.Client(testbed.WithSkewedClock(1, func() time.Duration { return -72 * time.Hour }))
	wantFindings(t, mustCheck(t, late), first, "warning: its clock is")

	rig.RunOn(t, b.Servers[:1], "SET", key, fenceIn(48*time.Hour))
	b.Servers[2].Kill()
	wantFindings(t, mustCheck(t, client), first, "critical: perhaps on a majority")
}

func TestCheckReadsEverySlotOfADistantServer(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	b := testbed.NewOf(t, 1, syncsEveryWrite)
	setACL(t, b.Servers, documentedACL(t))
	fill := []any{"MSET"}
	for slot := range script.Slots {
		fill = append(fill, script.FenceKey(aclPrefix, slot), fenceIn(48*time.Hour))
	}
	rig.RunOn(t, b.Servers, fill...)
	proxy := b.Network()[0]
	proxy.DelayReplies(200 * time.Millisecond)
	health := checkNodes(t, []string{withUserinfo("redis://"+proxy.Addr, aclUserinfo)},
		testbed.Options(redlock.WithPrefix(aclPrefix), redlock.WithNodeTimeout(2*time.Second))...)
	wantFindings(t, health, proxy.Addr, "critical: and 16368 more")
	// Each of its 16 connections asks who the server is, and reads a share of the counters.
	if scripts := commandCalls(t, b.Servers[0], "eval"); scripts < 16 || scripts > 3*16 {
		t.Errorf("Check sent %d scripts, each of which takes a round trip", scripts)
	}
}

func TestCheckReadsTheCounterOfAHashTag(t *testing.T) {
	t.Parallel()
	b := testbed.NewOf(t, 1, syncsEveryWrite)
	key := script.NewKey("{app}:", "k").Fence()
	rig.RunOn(t, b.Servers, "SET", key, fenceIn(48*time.Hour))
	if health := mustCheck(t, b.Client(redlock.WithPrefix("{app}:"))); !mentions(health, key) {
		t.Errorf("findings = %+v; want one that names %s", health.Findings, key)
	}
	wantFindings(t, mustCheck(t, b.Client()), b.Servers[0].Addr)
}

func TestCheckFindsALongerMaxTTL(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	b := testbed.NewOf(t, 3, syncsEveryWrite)
	waitOutQuarantine(b)
	for _, prefix := range []string{"", "{app}:"} {
		client, key := testbed.Open(t, rig.Addrs(b.Servers), topologyOptions(redlock.WithPrefix(prefix))...), script.MaxTTLKey(prefix, 0)
		for _, harmless := range []any{shortTTL.Milliseconds(), 1, "rubbish"} {
			rig.RunOn(t, b.Servers[2:], "SET", key, harmless)
			wantFindings(t, mustCheck(t, client), "")
		}
		rig.RunOn(t, b.Servers[2:], "SET", key, 120000)
		health := mustCheck(t, client)
		wantFindings(t, health, "", "critical: MaxTTL of 2m0s on "+b.Servers[2].Addr+", and this one's is 2s")
		wantRemedy(t, health, "WithMaxTTL to 2m0s")
		wantFindings(t, mustCheck(t, b.Client(redlock.WithPrefix(prefix), redlock.WithTTL(time.Second), redlock.WithMaxTTL(time.Second))), "")
	}
}

func TestCheckReadsEveryShard(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	cluster := rig.StartCluster(t, rig.Access{})
	waitOutQuarantineOf(t, cluster.Masters...)
	set := func(command ...any) {
		rig.RunOn(t, []*rig.Server{cluster.Owner(t, command[1].(string)).Server}, command...)
	}
	for _, m := range cluster.Masters {
		setACL(t, []*rig.Server{m.Server}, documentedACL(t))
	}
	client := testbed.Open(t, []string{withUserinfo(cluster.URL(), aclUserinfo)}, topologyOptions(redlock.WithPrefix(aclPrefix))...)
	rig.RunOn(t, []*rig.Server{cluster.Masters[0].Server}, "FLUSHALL")
	future, damaged := script.FenceKey(aclPrefix, 8000), script.FenceKey(aclPrefix, 16383)
	set("SET", future, fenceIn(48*time.Hour))
	set("SADD", damaged, 1)
	set("SET", script.MaxTTLKey(aclPrefix, 12345), 120000)

	health := mustCheck(t, client)
	wantFindings(t, health, cluster.Masters[0].Addr, "warning: shows a flush")
	wantFindings(t, health, cluster.Masters[1].Addr, "critical: "+future)
	wantFindings(t, health, cluster.Masters[2].Addr, "critical: "+damaged)
	wantFindings(t, health, "", "critical: MaxTTL of 2m0s", "critical: no majority")

	// The client's map of the slots is out of date after this.
	cluster.BeginMove(t, future, cluster.Masters[0]).Finish(t)
	if health := mustCheck(t, client); !mentions(health, future) || mentions(health, "could not be read") {
		t.Errorf("findings = %+v; want one that names %s", health.Findings, future)
	}
}

// startShardBehind starts a cluster client whose only shard has the given address.
func startShardBehind(t *testing.T, serve func(*rig.Request) string) (client *redlock.Client, addr string) {
	t.Helper()
	addr = rig.StartRelay(t, func(r *rig.Request) string {
		if r.Args[0] != "cluster" {
			return serve(r)
		}
		if r.Args[1] != "slots" {
			return "-ERR unknown subcommand\r\n"
		}
		host, port, _ := net.SplitHostPort(addr)
		return "*1\r\n*3\r\n:0\r\n:16383\r\n*2\r\n$" + strconv.Itoa(len(host)) + "\r\n" + host + "\r\n:" + port + "\r\n"
	})
	rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{addr}})
	t.Cleanup(func() { _ = rdb.Close() })
	return testbed.ClientOn(t, rdb), addr
}

func TestCheckDistrustsAShardToo(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	var shards []string
	for _, server := range rig.StartServers(t, 2, syncsEveryWrite) {
		shards = append(shards, startRewording(t, server, "_mode:standalone", "_mode:cluster"))
	}
	client, addr := startShardBehind(t, func(r *rig.Request) string { return r.To(shards[r.Conn%2]) })
	wantFindings(t, mustCheck(t, client), addr, severalServers)

	client, addr = startShardBehind(t, func(r *rig.Request) string {
		if r.Args[0] == "get" {
			return "$9223372036854775805\r\n"
		}
		return r.To(shards[0])
	})
	wantFindings(t, mustCheck(t, client), addr, "unknown: malformed")
}
