package sim

import (
	"slices"

	"github.com/redlock/redlock/internal/script"
)

// A theme keeps a drill to one part of the script, so that its operations build on each other. Its lists are drawn from, and have repeats.
type theme struct {
	modes       []script.Mode
	verbs       []script.Verb
	refused     []string // commands
	successions float64  // the share of the calls that are like a mutex's passing to the next in line
}

var (
	everyVerb = []script.Verb{
		script.Acquire, script.WriteBack, script.Renew, script.Repair, script.Release, script.Lapse, script.Force,
		script.Swap, script.Claim, script.Restore, script.Spend, script.Join, script.Peek, script.Leave, script.Inspect, script.Clean,
	}
	writeCommands = []string{"SET", "DEL", "PEXPIRE", "PERSIST", "HDEL", "HSET", "HSETNX", "SADD", "ZADD", "ZREM", "ZREMRANGEBYLEX", "ZREMRANGEBYSCORE"}
	readCommands  = []string{"GET", "EXISTS", "PTTL", "HGET", "HRANDFIELD", "SISMEMBER", "ZRANGE", "ZSCORE", "ZCARD", "INFO", "PUBLISH", "TIME", "TIME", "TIME", "TIME"}
)

func drawTheme(r random) theme {
	mutexes := []script.Mode{script.Exclusive}
	t := theme{modes: mutexes, refused: slices.Concat(writeCommands, readCommands), successions: 0.1}
	switch r.IntN(10) {
	case 0: // mutexes that nobody waits for
		return theme{mutexes, []script.Verb{script.Acquire, script.Renew, script.Release}, []string{"PEXPIRE", "DEL", "TIME", "SET", "GET", "HDEL", "HSETNX"}, 0}
	case 1: // a hot mutex
		return theme{mutexes, []script.Verb{script.Acquire, script.Repair, script.Join}, []string{"ZADD", "ZREMRANGEBYLEX", "PEXPIRE", "PTTL", "ZRANGE", "DEL", "TIME"}, 0.5}
	case 2:
		t.verbs = slices.Repeat([]script.Verb{script.Acquire, script.Swap, script.Claim, script.Claim, script.Restore, script.Restore, script.Force}, 12)
	case 3:
	default:
		permits := script.Mode(pick(r, 1, 2, 3, 3, 12))
		t.modes = pick(r, []script.Mode{script.Exclusive, script.Readers}, []script.Mode{script.Exclusive, script.Readers, script.Readers},
			[]script.Mode{permits}, []script.Mode{permits}, []script.Mode{permits, permits, permits, permits, script.Exclusive}, []script.Mode{permits, permits, 2, script.Readers})
		t.verbs = slices.Repeat([]script.Verb{script.Acquire, script.Join, script.Join, script.Leave, script.Release}, pick(r, 1, 6))
	}
	t.verbs = append(t.verbs, script.Acquire, script.Acquire, script.Release)
	for _, verb := range everyVerb {
		t.verbs = append(t.verbs, slices.Repeat([]script.Verb{verb}, pick(r, 0, 1, 1, 4))...)
	}
	return t
}
