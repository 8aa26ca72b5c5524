package mutate

// luaFiles are all in scope.
const luaFiles = "internal/script/lua/*.lua"

// goFiles decide safety. Each is listed with the functions in it that do not, so a new function is in scope.
var goFiles = map[string][]string{
	"attempt.go":               {"attempt.queued", "attempt.admit"}, // load shaping
	"claim.go":                 nil,
	"clock.go":                 {"alarm.ringBy", "alarmPool.get"}, // alarms
	"delivery.go":              {"snapshot.wasTooSlow"},           // whether a try is repeated
	"force.go":                 nil,
	"handover.go":              {"tryConnections"},                         // connecting
	"internal/stream/batch.go": {"batchMaker.encode", "batchMaker.forget"}, // framing
	"internal/stream/dial.go": { // the pace of dials, and the wording of errors
		"Stream.needsConnLocked", "Stream.startDialLocked", "Stream.explainLocked", "Stream.longestPause", "Stream.backOffLocked",
		"Stream.hangUpLocked",
	},
	"internal/stream/failure.go": { // the pace of dials, and the health of servers
		"Stream.dropConnLocked", "Stream.timeOutLocked", "Stream.failQueueLocked",
	},
	"internal/stream/landing.go": {"landing.isDown", "conn.landLocked", "conn.classify"}, // the window, and the health of servers
	"internal/stream/marker.go":  nil,
	"internal/stream/pass.go":    {"pass.finish"}, // writing
	"internal/stream/read.go": { // who reads
		"conn.Read", "conn.read", "conn.lend", "conn.readAsCaller",
	},
	"internal/stream/session.go": {"prelude.calls", "conn.beginSession", "Stream.connect", "Stream.Look", "conn.identify"}, // connecting
	"internal/stream/window.go": { // load shaping
		"Stream.wantsPassLocked", "Stream.canSendLocked", "Stream.hasGatheredLocked", "Stream.ordinarySpaceLocked",
		"Stream.sendLocked", "Stream.takeLocked",
	},
	"internal/uptime/uptime.go": nil,
	"keeper.go":                 {"grant.takenAway", "keeper.ranOutLocked"}, // the wording of errors
	"lease.go":                  {"keeper.reportLoss", "keeper.reportHold"}, // reporting
	"maxttl.go":                 nil,
	"quarantine.go":             {"ageUnknown"}, // the wording of errors
	"quorum.go":                 nil,
	"reentrant.go":              nil,
	"renewal.go": { // when renewals are sent, and load shaping
		"byExpiry.Less", "backlog.isReady", "keeper.isCrowdedLocked", "keeper.firstPeriodLocked",
		"keeper.scheduleRenewalLocked", "keeper.backlogOfLocked", "keeper.dueRenewalsLocked", "keeper.startRenewalsLocked",
		"keeper.forgetRenewalLocked", "keeper.noteTTLLocked", "keeper.narrowGateLocked",
	},
	"resume.go": nil,
	"round.go":  {"snapshot.cause", "round.noteWakingLocked", "round.watch"}, // the wording of errors, and batching
	"spread.go": nil,
}
