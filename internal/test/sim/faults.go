package sim

// A track is a series of faults that do not overlap each other.
type track int

const (
	nodeTrack track = iota
	networkTrack
	clientTrack
	trackCount
)

// A fault breaks something, waits, and heals it. Those with a story of their own also check its outcome.
type fault struct {
	name   string
	track  track
	strike func(*world)

	leastNodes        int
	needsQuarantine   bool
	needsSettledNodes bool // that all vote
}

var faults = []fault{
	{name: "restart-empty", strike: (*world).restartEmpty, needsQuarantine: true},
	{name: "restart-from-snapshot", strike: (*world).restartFromSnapshot, needsQuarantine: true},
	{name: "restart-with-all-data", strike: (*world).restartWithAllData},
	{name: "rolling-restart", strike: (*world).rollingRestart, needsQuarantine: true, leastNodes: 3},
	{name: "failover", strike: (*world).failOver, needsQuarantine: true},
	{name: "volatile-eviction", strike: (*world).evictVolatileKeys},
	{name: "allkeys-eviction", strike: (*world).evictAnyKeys, needsQuarantine: true},
	{name: "deleted-lock-keys", strike: (*world).deleteLockKeys},
	{name: "flush", strike: (*world).flushNodes, needsQuarantine: true},
	{name: "swapped-database", strike: (*world).swapDatabases, needsQuarantine: true},
	{name: "restart-behind-proxy", strike: (*world).restartBehindProxy, needsQuarantine: true},
	{name: "frozen-node", strike: (*world).freezeNodes},
	{name: "replaced-server", strike: (*world).replaceServers, needsQuarantine: true},
	{name: "boot-with-clock-behind", strike: (*world).bootWithClockBehind, needsQuarantine: true},
	{name: "node-clock-back", strike: (*world).setClocksBack},
	{name: "node-clock-forward", strike: (*world).setClocksForward, needsSettledNodes: true},
	{name: "slot-move", strike: (*world).moveSlots, needsSettledNodes: true},
	{name: "absurd-counter", strike: (*world).corruptCounters, leastNodes: 3},
	{name: "script-flush", strike: (*world).flushScripts},
	{name: "32-bit-server", strike: (*world).narrowServers},

	{name: "absurd-client-clock", strike: (*world).absurdClientClock},
	{name: "longer-max-ttl", strike: (*world).longerMaxTTL, needsQuarantine: true, needsSettledNodes: true, leastNodes: 3},
	{name: "dead-holder-clock-behind", strike: (*world).deadHolderClockBehind, needsQuarantine: true, needsSettledNodes: true},
	{name: "waiters-on-minority", strike: (*world).waitersOnMinority, needsSettledNodes: true, leastNodes: 3},
	{name: "waiters-in-order", strike: (*world).waitersInOrder, needsSettledNodes: true},
	{name: "force-on-bare-majority", strike: (*world).forceOnBareMajority, needsSettledNodes: true},
	{name: "stuck-job-forced", strike: (*world).forceStuckJob, needsSettledNodes: true},
	{name: "cron-beside-hung-node", strike: (*world).cronBesideHungNode, needsSettledNodes: true, leastNodes: 3},
	{name: "least-hold-on-bare-majority", strike: (*world).leastHoldOnBareMajority, needsQuarantine: true, needsSettledNodes: true, leastNodes: 3},
	{name: "long-handle-in-snapshot", strike: (*world).longHandleInSnapshot, needsQuarantine: true, needsSettledNodes: true},
	{name: "abandoned-nested-lease", strike: (*world).abandonNestedLease, needsSettledNodes: true},

	{name: "partition", track: networkTrack, strike: (*world).partition},
	{name: "shifting-majorities", track: networkTrack, strike: (*world).shiftMajorities, leastNodes: 3},
	{name: "lost-messages", track: networkTrack, strike: onSomeLinks(func(p float64) weather { return weather{lostRequest: p / 2, lostReply: p / 2} })},
	{name: "lost-replies", track: networkTrack, strike: onSomeLinks(func(p float64) weather { return weather{lostReply: p} })},
	{name: "reset-connections", track: networkTrack, strike: onSomeLinks(func(p float64) weather { return weather{reset: p} })},
	{name: "slow-links", track: networkTrack, strike: onSomeLinks(func(p float64) weather { return weather{slowed: p} })},
	{name: "late-requests", track: networkTrack, strike: onSomeLinks(func(p float64) weather { return weather{lateRequest: p} })},

	{name: "client-paused", track: clientTrack, strike: (*world).pauseClient},
	{name: "client-suspended", track: clientTrack, strike: (*world).suspendClient},
	{name: "client-crashed", track: clientTrack, strike: func(w *world) { w.replaceClient((*client).crash) }},
	{name: "client-closed", track: clientTrack, strike: func(w *world) { w.replaceClient((*client).close) }},
	{name: "client-shut-down", track: clientTrack, strike: func(w *world) { w.replaceClient((*client).shutDown) }},
	{name: "client-clock-step", track: clientTrack, strike: (*world).stepClientClock},
	{name: "force-release", track: clientTrack, strike: (*world).forceHeldKey},
}

// FaultNames lists what [Options.Only] may name.
func FaultNames() (names []string) {
	for _, f := range faults {
		names = append(names, f.name)
	}
	return names
}
