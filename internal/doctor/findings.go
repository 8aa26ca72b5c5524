package doctor

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/redlock/redlock/internal/advice"
	"github.com/redlock/redlock/internal/stream"
)

// maxClockOffset is far more than NTP leaves, so a server that is past it is due for a step.
const maxClockOffset = time.Second

// A chart gathers the findings about one server.
type chart struct {
	*Doctor
	*Server
	findings []Finding
}

func (d *Doctor) serverFindings(s *Server) []Finding {
	c := &chart{Doctor: d, Server: s}
	c.judgeVote()
	if !s.Reachable || s.deniesLogin && s.Err != nil { // one cause explains all that is unknown
		return c.findings
	}
	c.judgeAddress()
	c.judgeVersion()
	c.judgeInfo()
	c.judgeFlushes()
	c.judgeEviction()
	c.judgePersistence()
	c.judgeClock()
	return c.findings
}

func (c *chart) add(severity, problem, remedy string) {
	if severity != uncertain || !c.cutShort { // else it was never asked, and no ACL is to blame
		c.findings = append(c.findings, Finding{severity, c.Addr, problem, remedy})
	}
}

func (c *chart) line(err error) string { return advice.OneLine(c.Explain(err)) }

func (c *chart) judgeVote() {
	switch {
	case c.Err == nil && c.readErr != nil: // add would drop this one if the description was cut short
		c.findings = append(c.findings, Finding{uncertain, c.Addr, "it votes, but could not be read in full: " + c.line(c.readErr),
			"check again; if it recurs, look at the server's load, its maxclients and any proxy before it, or raise the node timeout"})
	case c.Err == nil:
	case c.DuplicateOf != "":
		c.add(critical, "it is the same server as "+c.DuplicateOf+", and counts once", "list each independent server or cluster once")
	case c.Role == "replica":
		c.add(critical, "it is a replica, and does not vote", "give its master, or its Sentinel group")
	case errors.Is(c.Err, c.ErrQuarantined):
		c.add(warning, c.line(c.Err), "wait, and restart no other node meanwhile")
	case stream.IsPermanent(c.Err):
		if fault, ok := errors.AsType[*advice.Fault](c.Err); ok {
			c.add(critical, c.line(fault.Cause), c.line(fault.Remedy))
		} else {
			c.add(critical, c.line(c.Err), "mend the node's address, credentials or ACL")
		}
	default:
		if fault, ok := errors.AsType[*advice.Fault](c.Err); ok && stream.IsRefusal(c.Err) {
			c.add(warning, "it does not vote: "+c.line(fault.Cause), c.line(fault.Remedy))
		} else {
			c.add(warning, "it does not vote: "+c.line(c.Err), "check the server, its log and the network to it")
		}
	}
}

func (c *chart) judgeAddress() {
	if c.several && !stream.IsPermanent(c.Err) { // a lone shard has its own finding
		c.add(critical, "its address leads to several servers, by connection or by key, so two clients can hold one lock, or a holder lose it",
			"go around the proxy or the shared name: give each master as a node of its own, or a whole cluster with redis+cluster://")
	}
}

func (c *chart) judgeVersion() {
	var major, minor, patch int
	switch parts, _ := fmt.Sscanf(c.Version, "%d.%d.%d", &major, &minor, &patch); {
	case parts < 2:
		c.add(uncertain, "its version is unknown", "allow INFO, or check by hand that it is 6.2 or later")
	case major < 6 || major == 6 && minor < 2:
		c.add(critical, "version "+c.Version+" lacks commands that the lock needs", "upgrade to 6.2 or later")
	case major == 6 && minor == 2 && patch < 7 && (c.hasReplicas || c.needsReplicas):
		severity := warning
		if c.needsReplicas { // someone relies on it
			severity = critical
		}
		c.add(severity, "version "+c.Version+" ignores min-replicas-to-write in scripts, so it goes on granting locks after a replica has taken its place",
			"upgrade to 6.2.7 or later")
	}
}

func (c *chart) judgeInfo() {
	if len(c.missing) > 0 && c.Version != unknown && c.Err == nil { // with no version, INFO has its finding already
		c.add(uncertain, "its INFO lacks "+strings.Join(c.missing, " and ")+", which would show replicas or a flush",
			"allow all of INFO, or connect to the server itself and not to a proxy")
	}
}

func (c *chart) judgeFlushes() {
	if len(c.flushes) > 0 && !c.Quarantines {
		c.add(warning, "it has run "+strings.Join(c.flushes, " and ")+", which can forget a lock that is held, and there is no quarantine",
			"turn the quarantine on, or deny FLUSHALL, FLUSHDB and SWAPDB in every user's ACL and clear this finding with CONFIG RESETSTAT")
	}
}

// judgeEviction has nothing against a volatile policy, which cannot reach the shadows of the locks.
func (c *chart) judgeEviction() {
	switch {
	case c.Eviction == unknown:
		c.add(uncertain, "its eviction policy is unknown", "allow INFO, or check by hand that maxmemory-policy does not start with allkeys")
	case !strings.HasPrefix(c.Eviction, "allkeys"):
	case !c.limitsMemory:
		c.add(warning, "policy "+c.Eviction+" can evict the record of the locks as soon as maxmemory is set", advice.DedicateAServer)
	case !c.Quarantines:
		c.add(critical, "policy "+c.Eviction+" can evict a lock that is held, and there is no quarantine", advice.DedicateAServer)
	case !stream.IsPermanent(c.Err): // a shard does not vote, and has that finding
		c.add(warning, "policy "+c.Eviction+" can evict the record of the locks, which starts a quarantine each time", advice.DedicateAServer)
	}
}

func (c *chart) judgePersistence() {
	switch {
	case !c.Quarantines && c.mayForget:
		c.add(critical, "a restart can forget a lock that is held, and there is no quarantine",
			"turn the quarantine on, or set appendonly yes and appendfsync always")
	case c.Persistence == unknown && c.Quarantines:
		c.add(uncertain, "its persistence is unknown", "nothing, since the quarantine covers a restart; allow CONFIG GET to see it")
	case c.Persistence == unknown:
		c.add(uncertain, "its persistence is unknown, and there is no quarantine",
			"allow INFO and CONFIG GET, or check by hand that it has appendonly yes and appendfsync always")
	}
	if !c.Quarantines && c.hasReplicas {
		c.add(critical, "a replica that lacks a lock can take its place, and there is no quarantine", "turn the quarantine on")
	}
}

func (c *chart) judgeClock() {
	if c.ClockOffset == nil {
		c.add(uncertain, "its clock is unknown", "allow TIME, which readers, permits and the line need too")
	} else if c.ClockOffset.Abs()-c.Latency > maxClockOffset {
		c.add(warning, fmt.Sprintf("its clock is %v from this machine's, so one of them is wrong, and clients' clocks are what makes a step of a server's clock safe",
			c.ClockOffset.Round(time.Millisecond)), "run NTP on both, set to slew rather than step")
	}
}
