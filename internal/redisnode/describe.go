package redisnode

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock/internal/script"
)

// A Server is one process of a node.
type Server struct {
	Addr string // empty for a node that is a single server
	// ProbeKey is the name of a key that lives on the server, and that no user's lock can have.
	ProbeKey string
	// Describe asks the server about itself, for one node timeout at most.
	Describe func() Description
}

const probeKey = script.Marker + "check:"

// A Description is what a server says of itself. A text that it would not tell is empty.
type Description struct {
	Reachable    bool
	DeniesLogin  bool
	RunID        string
	Version      string
	Role         string // "master" or "replica"
	HasReplicas  bool
	Eviction     string // its maxmemory-policy
	LimitsMemory bool
	Persistence  string // "none", "rdb", or "aof" and the appendfsync setting
	MayForget    bool   // it is known not to fsync every write
	Latency      time.Duration
	ClockOffset  *time.Duration // how far its clock is ahead of this machine's; nil if it would not tell
}

func (c *Config) describe(rdb *redis.Client) (d Description) {
	rdb = rdb.WithTimeout(c.Timeout)
	ctx, cancel := context.WithTimeout(context.Background(), c.Timeout)
	defer cancel()
	info, err := rdb.InfoMap(ctx).Result()
	if _, answered := errors.AsType[redis.Error](err); err != nil && !answered {
		return d
	}
	d.Reachable, d.DeniesLogin = true, redis.IsAuthError(err)
	d.RunID = info["Server"]["run_id"]
	d.Version = cmp.Or(info["Server"]["valkey_version"], info["Server"]["redis_version"])
	d.Role = strings.Replace(info["Replication"]["role"], "slave", "replica", 1)
	d.HasReplicas = cmp.Or(info["Replication"]["connected_slaves"], "0") != "0"
	d.Eviction = info["Memory"]["maxmemory_policy"]
	d.LimitsMemory = info["Memory"]["maxmemory"] != "0"

	sent, wall := c.Now()
	serverTime, err := rdb.Time(ctx).Result()
	d.Latency = c.now().Sub(sent)
	if err == nil {
		d.ClockOffset = new(serverTime.Sub(time.UnixMicro(wall + (d.Latency / 2).Microseconds())))
	}

	switch info["Persistence"]["aof_enabled"] {
	case "1":
		if fsync, told := rdb.ConfigGet(ctx, "appendfsync").Val()["appendfsync"]; told {
			d.Persistence, d.MayForget = "aof "+fsync, fsync != "always"
		}
	case "0":
		d.MayForget = true
		if points, told := rdb.ConfigGet(ctx, "save").Val()["save"]; points != "" {
			d.Persistence = "rdb"
		} else if told {
			d.Persistence = "none"
		}
	}
	return d
}
