package redlock

import (
	"errors"
	"fmt"
	"time"

	"github.com/redlock/redlock/internal/redisnode"
)

// Health is what [Client.Check] found. It may gain fields, as may its parts.
type Health struct {
	Nodes []NodeHealth // in the order that they were given
	// Spare is how many more nodes can fail before locking stops. It is negative once it has stopped.
	Spare    int
	Findings []Finding
}

// A NodeHealth describes one voter.
type NodeHealth struct {
	Addr    string
	Votes   bool           // for every key
	Servers []ServerHealth // one, or one for each shard of a cluster
}

// A ServerHealth describes one Redis process. What it would not tell is "unknown", or nil.
type ServerHealth struct {
	Addr        string
	Reachable   bool
	Err         error         // why it does not vote; it matches ErrQuarantined during a quarantine
	Latency     time.Duration // of one round trip, if it is reachable
	Role        string        // "master" or "replica"
	Version     string
	Eviction    string         // its maxmemory-policy
	Persistence string         // "none", "rdb", or "aof" and the appendfsync setting
	ClockOffset *time.Duration // how far its clock is ahead of this machine's
	DuplicateOf string         // the address of an earlier node that is the same server, if any

	runID        string
	deniesLogin  bool
	limitsMemory bool
	hasReplicas  bool
	mayForget    bool // it is known not to fsync every write
}

const unknown = "unknown"

// A Severity says how much a [Finding] matters.
type Severity string

// The severities.
const (
	// SeverityCritical means that the set-up is wrong, or that nothing can be locked.
	SeverityCritical Severity = "critical"
	// SeverityWarning means that locking is safe, with less to spare than it should have.
	SeverityWarning Severity = "warning"
	// SeverityUnknown means that a server would not tell something that safety may depend on.
	SeverityUnknown Severity = "unknown"
)

// A Finding is one thing that needs attention. Its texts are for people, and may change.
type Finding struct {
	Severity Severity
	Addr     string // the server; empty for the set as a whole
	Problem  string
	Remedy   string
}

// maxClockOffset is far more than NTP leaves, so a server that is past it is due for a step.
const maxClockOffset = time.Second

// assess draws the conclusions from what the nodes have said.
func assess(nodes []NodeHealth, quarantine bool) Health {
	health := Health{Nodes: nodes, Spare: -majority(len(nodes))}
	firstSeen := make(map[string]int)
	for i := range nodes {
		node := &nodes[i]
		node.Votes = true
		for j := range node.Servers {
			server := &node.Servers[j]
			identity := server.runID
			if identity == "" && server.Err == nil { // it votes without INFO, so a round goes by its address too
				identity = node.Addr
			}
			if first, seen := firstSeen[identity]; seen && first != i {
				server.DuplicateOf, server.Err = nodes[first].Addr, errDuplicate
			} else if identity != "" {
				firstSeen[identity] = i
			}
			node.Votes = node.Votes && server.Err == nil
			health.Findings = append(health.Findings, server.findings(quarantine)...)
		}
		if node.Votes {
			health.Spare++
		}
	}

	votes := fmt.Sprintf("%d of %d nodes can vote", health.Spare+majority(len(nodes)), len(nodes))
	switch {
	case health.Spare < 0:
		health.Findings = append(health.Findings, Finding{SeverityCritical, "",
			votes + ", which is no majority", "bring the other nodes back, or wait for their quarantine to end"})
	case health.Spare == 0:
		health.Findings = append(health.Findings, Finding{SeverityWarning, "",
			votes + ", so one more failure stops all locking", "keep at least three independent nodes voting, or five to survive two failures"})
	}
	return health
}

func (s *ServerHealth) findings(quarantine bool) (findings []Finding) {
	add := func(severity Severity, problem, remedy string) {
		findings = append(findings, Finding{severity, s.Addr, problem, remedy})
	}

	switch {
	case s.Err == nil:
	case s.DuplicateOf != "":
		add(SeverityCritical, "it is the same server as "+s.DuplicateOf+", and counts once", "list each independent server or cluster once")
	case s.Role == "replica":
		add(SeverityCritical, "it is a replica, and does not vote", "give its master, or its Sentinel group")
	case errors.Is(s.Err, ErrQuarantined):
		add(SeverityWarning, flatten(s.Err), "wait, and restart no other node meanwhile")
	case redisnode.IsPermanent(s.Err):
		add(SeverityCritical, flatten(s.Err), "mend the node's address, credentials or ACL")
	default:
		add(SeverityWarning, "it does not vote: "+flatten(s.Err), "check the server, its log and the network to it")
	}
	if !s.Reachable || s.deniesLogin && s.Err != nil { // one cause explains all that is unknown
		return findings
	}

	var major, minor int
	if _, err := fmt.Sscanf(s.Version, "%d.%d", &major, &minor); err != nil {
		add(SeverityUnknown, "its version is unknown", "allow INFO, or check by hand that it is 6.2 or later")
	} else if major < 6 || major == 6 && minor < 2 {
		add(SeverityCritical, "version "+s.Version+" lacks commands that the lock needs", "upgrade to 6.2 or later")
	}

	switch {
	case s.Eviction == "noeviction":
	case s.Eviction == unknown:
		add(SeverityUnknown, "its eviction policy is unknown", "allow INFO, or check by hand that maxmemory-policy is noeviction")
	case s.limitsMemory:
		add(SeverityCritical, "policy "+s.Eviction+" can evict a lock that is held", "set maxmemory-policy to noeviction")
	default:
		add(SeverityWarning, "policy "+s.Eviction+" can evict a lock as soon as maxmemory is set", "set maxmemory-policy to noeviction")
	}

	switch {
	case !quarantine && s.mayForget:
		add(SeverityCritical, "a restart can forget a lock that is held, and there is no quarantine",
			"turn the quarantine on, or set appendonly yes and appendfsync always")
	case s.Persistence == unknown && quarantine:
		add(SeverityUnknown, "its persistence is unknown", "nothing, since the quarantine covers a restart; allow CONFIG GET to see it")
	case s.Persistence == unknown:
		add(SeverityUnknown, "its persistence is unknown, and there is no quarantine",
			"allow INFO and CONFIG GET, or check by hand that it has appendonly yes and appendfsync always")
	}
	if !quarantine && s.hasReplicas {
		add(SeverityCritical, "a replica that lacks a lock can take its place, and there is no quarantine", "turn the quarantine on")
	}

	if s.ClockOffset == nil {
		add(SeverityUnknown, "its clock is unknown", "allow TIME, which readers, permits and the line need too")
	} else if s.ClockOffset.Abs()-s.Latency > maxClockOffset {
		add(SeverityWarning, fmt.Sprintf("its clock is %v from this machine's, and a step forward would expire locks early",
			s.ClockOffset.Round(time.Millisecond)), "run NTP on both, set to slew rather than step")
	}
	return findings
}
