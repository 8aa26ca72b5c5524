package redisnode

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// A Server is one process of a node.
type Server struct {
	Addr string // empty for a node that is a single server
	// ProbeKey is the name of a key that lives on the server, and that no user's lock can have.
	ProbeKey string
	// Describe asks the server about itself. It gives up at the first step that gets no reply in time.
	Describe func() Description
}

// A Description is what a server says of itself. A text that it would not tell is empty.
type Description struct {
	Err      error    // why the description stops short
	CutShort bool     // it stops among the settings, so an empty text is no refusal
	Missing  []string // the sections of INFO that it left out, if no empty text shows that

	Reachable     bool
	DeniesLogin   bool
	RunID         string
	Version       string
	Role          string // "master" or "replica"
	HasReplicas   bool
	NeedsReplicas bool   // min-replicas-to-write is set
	Eviction      string // its maxmemory-policy
	LimitsMemory  bool
	Persistence   string // "none", "rdb", or "aof" and the appendfsync setting
	MayForget     bool   // it is known not to fsync every write
	Latency       time.Duration
	ClockOffset   *time.Duration // how far its clock is ahead of this machine's; nil if it would not tell

	// Since its start, or the last CONFIG RESETSTAT:
	Flushes []string // the commands that have emptied or swapped a database
	Evicted int64

	Several  bool          // the address leads to more than one server
	Counters []BadCounter  // in the order of their keys
	MaxTTL   time.Duration // the longest that a client has recorded

	appendsOnly bool
}

// A subject is a server to describe.
type subject struct {
	*Config
	endpoint
	own     *redis.Client // while it is being described
	slots   []int         // in which it can have this client's locks
	isShard bool
}

func (s subject) describe() (d Description) {
	o := s.options(s.Timeout)
	o.DialTimeout = s.Timeout
	s.own = redis.NewClient(o)
	s.own.AddHook(containing{})
	defer func() { _ = s.own.Close() }()
	err := s.readSettings(&d)
	if d.CutShort = err != nil; !d.CutShort {
		err = s.survey(&d)
	}
	if err != nil {
		d.Err = classify(err)
	}
	return d
}

func (s subject) readSettings(d *Description) error {
	for _, step := range []func(*Description) error{s.readInfo, s.readClock, s.readPersistence, s.readFlushes} {
		if err := step(d); err != nil {
			return err
		}
	}
	return nil
}

// request makes calls of go-redis, which may dial and retry for the given time.
func request(limit time.Duration, calls func(context.Context) error) (err error) {
	defer contain(&err)
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	return calls(ctx)
}

// isRefusal reports whether err is the server's own answer.
func isRefusal(err error) bool {
	_, answered := errors.AsType[redis.Error](err)
	return answered
}

// unlessRefusal drops a refusal, which leaves one thing unknown and does not end the description.
func unlessRefusal(err error) error {
	if isRefusal(err) {
		return nil
	}
	return err
}

func (s subject) info(sections ...string) (info map[string]map[string]string, err error) {
	err = request(s.Timeout, func(ctx context.Context) (err error) {
		info, err = s.own.InfoMap(ctx, sections...).Result()
		return err
	})
	return info, err
}

func (s subject) readInfo(d *Description) error {
	info, err := s.info()
	if unlessRefusal(err) != nil {
		return err
	}
	d.Reachable, d.DeniesLogin = true, redis.IsAuthError(err)
	d.RunID = info["Server"]["run_id"]
	d.Version = cmp.Or(info["Server"]["valkey_version"], info["Server"]["redis_version"])
	d.Role = strings.Replace(info["Replication"]["role"], "slave", "replica", 1)
	d.HasReplicas = cmp.Or(info["Replication"]["connected_slaves"], "0") != "0"
	d.NeedsReplicas = info["Replication"]["min_slaves_good_slaves"] != ""
	d.Eviction = info["Memory"]["maxmemory_policy"]
	d.LimitsMemory = info["Memory"]["maxmemory"] != "0"
	switch info["Persistence"]["aof_enabled"] {
	case "1":
		d.appendsOnly = true
	case "0":
		d.MayForget = true
	}
	if d.Role == "" {
		d.Missing = append(d.Missing, "replication")
	}
	if d.Evicted, err = strconv.ParseInt(info["Stats"]["evicted_keys"], 10, 64); err != nil {
		d.Missing = append(d.Missing, "stats")
	}
	return nil
}

func (s subject) readClock(d *Description) error {
	return unlessRefusal(request(s.Timeout, func(ctx context.Context) error {
		sent, wall := s.Now()
		serverTime, err := s.own.Time(ctx).Result()
		d.Latency = s.now().Sub(sent)
		if err == nil {
			d.ClockOffset = new(serverTime.Sub(time.UnixMicro(wall + (d.Latency / 2).Microseconds())))
		}
		return err
	}))
}

func (s subject) readPersistence(d *Description) error {
	return unlessRefusal(request(s.Timeout, func(ctx context.Context) error {
		switch {
		case d.appendsOnly:
			config, err := s.own.ConfigGet(ctx, "appendfsync").Result()
			if fsync, told := config["appendfsync"]; told {
				d.Persistence, d.MayForget = "aof "+fsync, fsync != "always"
			}
			return err
		case d.MayForget:
			config, err := s.own.ConfigGet(ctx, "save").Result()
			if points, told := config["save"]; points != "" {
				d.Persistence = "rdb"
			} else if told {
				d.Persistence = "none"
			}
			return err
		}
		return nil
	}))
}

func (s subject) readFlushes(d *Description) error {
	info, err := s.info("commandstats")
	if unlessRefusal(err) != nil {
		return err
	}
	stats, told := info["Commandstats"]
	if !told {
		d.Missing = append(d.Missing, "commandstats")
	}
	for _, command := range []string{"flushall", "flushdb", "swapdb"} {
		// A call that the ACL refused is not among the calls, but one with bad arguments is.
		line := stats["cmdstat_"+command]
		_, failures, _ := strings.Cut(line, "failed_calls=")
		var calls, failed int64
		_, _ = fmt.Sscanf(line, "calls=%d", &calls) // there is no line before the first call
		_, _ = fmt.Sscanf(failures, "%d", &failed)
		if calls > failed {
			d.Flushes = append(d.Flushes, strings.ToUpper(command))
		}
	}
	return nil
}
