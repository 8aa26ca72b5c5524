package sim

import "github.com/redlock/redlock/internal/sim/check"

// The rules that are applied during a run. Package check has those that are applied afterwards.
const (
	backedByQuorum  check.Rule = "backed by a quorum"
	validOnReturn   check.Rule = "valid on return"
	noticeOfLoss    check.Rule = "notice of loss"
	forcedIsLost    check.Rule = "forced means lost"
	saneFences      check.Rule = "sane fences"
	sameFence       check.Rule = "re-entry keeps the fence"
	noOrphanRenewal check.Rule = "no renewal without a lease"
	progress        check.Rule = "progress"
	fairness        check.Rule = "order of arrival"
	noLeftovers     check.Rule = "no leftovers"
	knownErrors     check.Rule = "documented errors"
	soundScript     check.Rule = "no script error"
)
