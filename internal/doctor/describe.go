package doctor

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/redlock/redlock/internal/topology"
)

// unknown stands for a text that a server would not tell.
const unknown = "unknown"

// A description is what a server says of itself. The exported fields are those that users see.
type description struct {
	Reachable   bool
	Version     string
	Role        string // "master" or "replica"
	Eviction    string // its maxmemory-policy
	Persistence string // "none", "rdb", or "aof" and the appendfsync setting
	Latency     time.Duration
	ClockOffset *time.Duration // how far its clock is ahead of this machine's; nil if it would not tell

	readErr  error    // why the description stops short
	cutShort bool     // it stops among the settings, so an unknown text is no refusal
	missing  []string // the sections of INFO that it left out, if no unknown text shows that

	deniesLogin   bool
	runID         string
	hasReplicas   bool
	needsReplicas bool // min-replicas-to-write is set
	limitsMemory  bool
	appendsOnly   bool
	mayForget     bool // it is known not to fsync every write

	// Since its start, or the last CONFIG RESETSTAT:
	flushes []string // the commands that have emptied or swapped a database

	several  bool          // the address leads to more than one server
	counters []badCounter  // in the order of their keys
	maxTTL   time.Duration // the longest that a client has recorded
}

// undescribed is a server that has said nothing.
var undescribed = description{Version: unknown, Role: unknown, Eviction: unknown, Persistence: unknown}

// A subject is a server that is being described.
type subject struct {
	*topology.Server
	description
}

// describe asks a server about itself. It gives up at the first step that gets no reply in time.
func describe(server *topology.Server) description {
	s := &subject{server, undescribed}
	s.readErr = server.Visit(func(console topology.Console) error {
		for _, step := range []func(topology.Console) error{s.readInfo, s.readClock, s.readPersistence, s.readFlushes} {
			if err := step(console); err != nil {
				s.cutShort = true
				return err
			}
		}
		return s.survey()
	})
	return s.description
}

func (s *subject) readInfo(console topology.Console) error {
	info, deniesLogin, err := console.Info()
	if err != nil {
		return err
	}
	s.Reachable, s.deniesLogin = true, deniesLogin
	s.runID = info["Server"]["run_id"]
	s.Version = cmp.Or(info["Server"]["valkey_version"], info["Server"]["redis_version"], unknown)
	s.Role = cmp.Or(strings.Replace(info["Replication"]["role"], "slave", "replica", 1), unknown)
	s.hasReplicas = cmp.Or(info["Replication"]["connected_slaves"], "0") != "0"
	s.needsReplicas = info["Replication"]["min_slaves_good_slaves"] != ""
	s.Eviction = cmp.Or(info["Memory"]["maxmemory_policy"], unknown)
	s.limitsMemory = info["Memory"]["maxmemory"] != "0"
	s.appendsOnly = info["Persistence"]["aof_enabled"] == "1"
	s.mayForget = info["Persistence"]["aof_enabled"] == "0"
	if info["Replication"]["role"] == "" {
		s.missing = append(s.missing, "replication")
	}
	return nil
}

func (s *subject) readClock(console topology.Console) error {
	sent, wall := s.Now()
	serverTime, err := console.Time()
	received, _ := s.Now()
	s.Latency = received.Sub(sent)
	if err == nil && !serverTime.IsZero() {
		s.ClockOffset = new(serverTime.Sub(time.UnixMicro(wall + (s.Latency / 2).Microseconds())))
	}
	return err
}

func (s *subject) readPersistence(console topology.Console) error {
	switch {
	case s.appendsOnly:
		fsync, told, err := console.Setting("appendfsync")
		if told {
			s.Persistence, s.mayForget = "aof "+fsync, fsync != "always"
		}
		return err
	case s.mayForget:
		points, told, err := console.Setting("save")
		if points != "" {
			s.Persistence = "rdb"
		} else if told {
			s.Persistence = "none"
		}
		return err
	}
	return nil
}

func (s *subject) readFlushes(console topology.Console) error {
	info, _, err := console.Info("commandstats")
	if err != nil {
		return err
	}
	stats, told := info["Commandstats"]
	if !told {
		s.missing = append(s.missing, "commandstats")
	}
	for _, command := range []string{"flushall", "flushdb", "swapdb"} {
		// A call that the ACL refused is not among the calls, but one with bad arguments is.
		line := stats["cmdstat_"+command]
		_, failures, _ := strings.Cut(line, "failed_calls=")
		var calls, failed int64
		_, _ = fmt.Sscanf(line, "calls=%d", &calls) // there is no line before the first call
		_, _ = fmt.Sscanf(failures, "%d", &failed)
		if calls > failed {
			s.flushes = append(s.flushes, strings.ToUpper(command))
		}
	}
	return nil
}
