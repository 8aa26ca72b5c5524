package contract

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/test/rig"
	"github.com/redlock/redlock/internal/test/rig/testbed"
)

// These tests are of servers that speak Redis's protocol, and cannot be nodes. Each is a real Redis in disguise.

// startRewording starts a stand-in whose scripts find a Lua pattern in INFO replaced.
func startRewording(t *testing.T, server *rig.Server, pattern, replacement string) string {
	return startImpostor(t, server,
		fmt.Sprintf("if command == 'INFO' then return (string.gsub(real.pcall(command, ...), %q, %q)) end", pattern, replacement))
}

func everyKindOn(client *redlock.Client) []*redlock.Lock {
	return []*redlock.Lock{client.Mutex("a"), client.MultiMutex([]string{"b", "c"}), client.ReadMutex("d"), client.Semaphore("e", 2)}
}

func TestOnlyAMasterOfRedisOrValkeyVotes(t *testing.T) {
	t.Parallel()
	server := newOldBed(t, 1, time.Hour).Servers[0]
	const name = "redis_version:"
	for _, unfit := range []struct{ pattern, replacement, cause string }{
		{"role:master", "role:active-replica", `role "active-replica"`},
		{"role:master", "role:primary", `role "primary"`},
		{name, "server_name:garnet\r\n" + name, `calls itself "garnet"`},
		{name, "server_name:unheard-of\r\n" + name, `calls itself "unheard-of"`},
	} {
		for _, options := range [][]redlock.Option{nil, {redlock.WithoutQuarantine()}} {
			server.Admin.ScriptFlush(t.Context())
			client := testbed.Open(t, []string{startRewording(t, server, unfit.pattern, unfit.replacement)}, options...)
			for _, lock := range everyKindOn(client) {
				wantRefusalAtOnce(t, lock, unfit.cause)
			}
			if health := mustCheck(t, client); health.Nodes[0].Votes || !mentions(health, unfit.cause) {
				t.Errorf("health = %+v; want no vote, because it %s", health, unfit.cause)
			}
		}
	}
	if written := server.Admin.Keys(t.Context(), "*").Val(); !slices.Equal(written, []string{shadowsKey}) || server.Admin.HLen(t.Context(), shadowsKey).Val() != 1 {
		t.Errorf("a server that may not vote was given %q; want the marker alone", written)
	}

	for _, fit := range []string{"valkey", "redis"} {
		client := testbed.Open(t, []string{startRewording(t, server, name, "server_name:"+fit+"\r\n"+name)})
		rig.Must(t, client.Mutex("k").Do(rig.Context(t), doNothing))
	}
}

func TestAServerThatChangesItsRoleStopsVoting(t *testing.T) {
	t.Parallel()
	server := newOldBed(t, 1, time.Hour).Servers[0]
	client := testbed.Open(t, []string{startImpostor(t, server, `if command == 'INFO' and real.call('EXISTS', 'active') == 1 then
		return (string.gsub(real.pcall(command, ...), 'role:master', 'role:active-replica')) end`)})
	lease := testbed.Acquire(t, client.Mutex("k"))
	rig.Must(t, server.Admin.Set(t.Context(), "active", 1, 0).Err())
	rig.Eventually(t, "a renewal does not count", func() bool { return lease.Extend(t.Context()) != nil })
	wantRefusalAtOnce(t, client.Mutex("other"), "active-replica")
}

func TestAServerThatHidesItsRestartsIsRefusedWithTheCause(t *testing.T) {
	t.Parallel()
	server := newOldBed(t, 1, time.Hour).Servers[0]
	for _, field := range []string{"run_id", "uptime_in_seconds", "role"} {
		addr := startRewording(t, server, field+":%w+", "")
		err := testbed.Open(t, []string{addr}).Mutex("k").Do(rig.Context(t), mustNotRun(t))
		rig.WantNoMatch(t, err, context.DeadlineExceeded)
		rig.WantMention(t, err, "has no "+field)
		rig.WantMention(t, err, "use Redis or Valkey, or accept the risk with WithoutQuarantine")
		rig.Must(t, testbed.Open(t, []string{addr}, testbed.Options()...).Mutex("k").Do(rig.Context(t), doNothing))
	}
	forbidden := startOlderRedis(t, server, `command == 'INFO' and 'ERR This Redis command is not allowed from script'`)
	wantRefusalAtOnce(t, testbed.Open(t, []string{forbidden}).Mutex("k"), "allow INFO in scripts")
}

func TestStandaloneServersAreRefusedAsACluster(t *testing.T) {
	t.Parallel()
	servers := newOldBed(t, 2, time.Hour).Servers
	for _, used := range [][]*rig.Server{servers, servers[:1]} {
		rdb := redis.NewClusterClient(&redis.ClusterOptions{ClusterSlots: func(context.Context) (slots []redis.ClusterSlot, _ error) {
			for i, s := range used {
				share := script.Slots / len(used)
				slots = append(slots, redis.ClusterSlot{Start: i * share, End: (i+1)*share - 1, Nodes: []redis.ClusterNode{{Addr: s.Addr}}})
			}
			return slots, nil
		}})
		t.Cleanup(func() { _ = rdb.Close() })
		for _, lock := range everyKindOn(testbed.ClientOn(t, rdb)) {
			wantRefusalAtOnce(t, lock, "give each server as a node of its own")
		}
	}
}

func TestShardsBehindOneAddressAreRefusedWithTheRemedy(t *testing.T) {
	t.Parallel()
	server := newOldBed(t, 1, time.Hour).Servers[0]
	slotOf := func(key string) int { return script.NewKey("", key).Slot }
	for _, refusal := range []string{"CROSSSLOT Keys in request don't hash to the same slot", "ERR CROSSSLOT Keys in request don't hash to the same slot"} {
		addr := rig.StartRelay(t, func(r *rig.Request) string {
			keys := r.Keys()
			if slices.ContainsFunc(keys, func(key string) bool { return slotOf(key) != slotOf(keys[0]) }) {
				return "-" + refusal + "\r\n"
			}
			return r.To(server.Addr)
		})
		// Even the first lock is refused, although all its keys are in one slot.
		for _, lock := range everyKindOn(testbed.Open(t, []string{addr})) {
			wantRefusalAtOnce(t, lock, "a hash tag in WithPrefix, such as {locks}:")
		}
		for _, lock := range everyKindOn(testbed.Open(t, []string{addr}, redlock.WithPrefix("{locks}:"))) {
			rig.Must(t, lock.Do(rig.Context(t), doNothing))
		}
	}
}
