package sim

import (
	"time"

	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/test/sim/check"
	"github.com/redlock/redlock/internal/test/sim/simredis"
)

// voteScenes are about who may vote, and what their votes add up to.
var voteScenes = []scene{
	{"acquire-ballots", []int{2, 3, 3, 3, 4, 5, 5}, trials(40, (*world).acquireBallot)},
	{"holder-ballots", []int{1, 2, 3, 3, 3, 4, 5, 5}, trials(30, (*world).holderBallot)},
	{"comebacks", []int{1}, trials(12, (*world).comeback)},
	{"longer-ttl-on-record", []int{3}, trials(6, (*world).longerTTLOnRecord)},
	{"slow-witness", []int{3}, trials(10, (*world).slowWitness)},
	{"preempted-at-overdue", []int{5}, trials(4, (*world).preemptedAtOverdue)},
	{"announcement", []int{1, 3}, trials(2, (*world).announcement)},
	{"last-backer", []int{3}, trials(6, (*world).lastBacker)},
	{"leap-in-flight", []int{1, 3}, trials(10, (*world).leapInFlight)},
	{"end-of-fences", []int{1, 3}, trials(2, (*world).endOfFences)},
	{"patient-caller", []int{1, 1, 3}, trials(6, (*world).patientCaller)},
	{"cancelled-at-grant", []int{1}, trials(6, (*world).cancelledAtGrant)},
	{"lost-marker", []int{1}, trials(8, (*world).lostMarker)},
	{"no-marker", []int{1}, trials(1, (*world).noMarker)},
	{"heap-of-shadows", []int{1}, trials(3, (*world).heapOfShadows)},
	{"behind-a-flood", []int{1}, trials(1, (*world).behindAFlood)},
}

const (
	verdictByCount  check.Rule = "the verdict follows the count"
	verdictOnTime   check.Rule = "the verdict comes when it is due"
	causesNamed     check.Rule = "an error names the nodes at fault"
	fenceByCount    check.Rule = "the fence follows the counters"
	keyRepaired     check.Rule = "a lost key is repaired"
	noEarlyVote     check.Rule = "no vote in quarantine"
	noLateVote      check.Rule = "a quarantine ends"
	witnessHeard    check.Rule = "just the witnesses are waited for"
	maxTTLAnnounced check.Rule = "just holders announce their MaxTTL"
	exactValidity   check.Rule = "the validity is as documented"
	proposalInDate  check.Rule = "no stale or absurd proposal"
)

// ancient is an uptime at which a server has outlived any lock, and needs no witness.
const ancient = 100 * day

// nextSession is a rest after which a client's next request identifies the server again, but needs no probe.
const nextSession = 110 * ms

// trials repeats a trial, each time with new servers and clients. Links take next to no time unless the trial says
// otherwise, so it knows when each reply comes.
func trials(n int, trial func(*world)) func(*world) {
	return func(w *world) {
		w.latency = 4 * µs
		start := w.plan
		for i := range n {
			w.tracef("TRIAL %d", i)
			known := len(w.opened)
			w.freshServers()
			trial(w)
			for _, c := range w.opened[known:] {
				c.close()
			}
			w.plan = start
		}
		w.freshServers()
		w.extra().mustPass(w.freshRequest(), 0, "after the trials")
	}
}

func (w *world) freshServers() {
	for _, n := range w.nodes {
		n.alias, n.service = nil, 0
		n.boot(simredis.Data{}, ancient)
	}
}

// plant stores a string behind the clients' backs, for a time, or for good if that is 0.
func (n *node) plant(key, text string, life time.Duration) {
	e := &simredis.Entry{Type: simredis.String, Text: text}
	if life > 0 {
		e.Expiry = n.wall()/1000 + life.Milliseconds()
	}
	n.process.Data[key] = e
}

// bar does so to a value behind the clients' backs, and leaves its key alone.
func (n *node) bar(g *grant) {
	bars := &simredis.Entry{Type: simredis.Set, Expiry: n.wall()/1000 + n.maxTTL.Milliseconds()}
	bars.Add(simredis.Member{Name: g.value})
	n.process.Data[new(script.NewKey(n.prefix, g.key)).Barred()] = bars
}

// stored returns the string at a key, or "" if there is none.
func (n *node) stored(key string) string {
	n.process.Keys() // drops what has expired
	if e := n.process.Data[key]; e != nil {
		return e.Text
	}
	return ""
}

// forbid has an ACL refuse the commands that have a word as their name or their first argument.
func (n *node) forbid(word string) {
	before := n.process.Refuse
	n.process.Refuse = func(command string, args []string) string {
		if command == word || len(args) > 0 && args[0] == word {
			return "NOPERM this user has no permissions to access " + word
		}
		if before != nil {
			return before(command, args)
		}
		return ""
	}
}

// valueTrustedFor is the value of a holder that writes no record of its MaxTTL.
func valueTrustedFor(trust time.Duration) string {
	return "redlock:0123456789abcdefghijkl:" + script.Millis(trust) + ":stranger"
}

// isAbout allows for the drift of a client's timers, and for the links' own latency.
func isAbout(got, want time.Duration) bool { return (got - want).Abs() <= want/100+ms/2 }
