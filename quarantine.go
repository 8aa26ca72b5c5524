package redlock

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/redlock/redlock/internal/advice"
	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/stream"
	"github.com/redlock/redlock/internal/uptime"
)

// longestRevocation is the most that a key has left once it is barred. An operator cannot wait for a holder that trusts it for hours.
const longestRevocation = defaultMaxTTL

// A quarantine says whether one node's servers may vote. One that has started, taken another's place,
// been promoted or lost its data lately may not, until every lock that it could have forgotten has run out.
type quarantine struct {
	*config
	node     int
	addr     string
	clusters *stream.Clusters // shared by the client's nodes
	ttls     *ttlsInUse       // likewise
	reporter *reporter
	lookout  *lookout
	tracker  uptime.Tracker
}

// judge is the node's [stream.Node.Judge].
func (q *quarantine) judge(c uptime.Contact) (stream.Eligibility, *script.Note) {
	e := stream.Eligibility{Source: stream.Source{Server: c.RunID}}
	if c.IsShard {
		e.Source.Cluster = q.clusters.Of(q.node, c.RunID)
	}
	if e.Err = q.lookout.noteUse(); e.Err != nil {
		return e, nil
	}
	if !q.quarantines {
		if e.Source.Server == "" {
			e.Source.Server = q.addr // the same address given twice still counts once
		}
		return e, nil
	}
	if e.Err = whyUnmarked(&c); e.Err != nil {
		return e, nil
	}

	found := q.tracker.Observe(c)
	why, left := started, restartQuarantine(q.leastAge)-found.Age
	e.Age = found.Age
	if found.Replaced {
		why = replaced
		if left > 0 {
			e.LeastTrust = math.MaxInt64
		}
	}
	forgotAt := func(age time.Duration, by forgetting) {
		e.Age = min(e.Age, age)
		if rest := q.leastAge - age; rest > left {
			why, left = by, rest
		}
	}
	if found.Promoted {
		forgotAt(found.PromotionAge, promoted)
		if found.PromotionAge < q.leastAge {
			e.LeastTrust = max(e.LeastTrust, q.maxTTL)
		}
	}
	if found.Loss == script.Eviction {
		forgotAt(found.LossAge, evicted)
	} else if found.Loss != script.NoLoss {
		forgotAt(found.LossAge, flushed)
	}
	e.LongerTTL, e.Witnesses = q.ttls.observe(q.node, c, e.Age)
	switch {
	case left > 0:
		e.Err = why.quarantineFor(max(left, e.LongerTTL-e.Age))
	case e.Age < e.LongerTTL:
		e.Err = tooYoung(e.Age, e.LongerTTL)
	default:
		return e, found.Note
	}
	q.reporter.warn("redlock: node quarantined", q.addr, e.Err)
	return e, found.Note
}

// A forgetting is what has put a server in quarantine. It is worded to follow "it".
type forgetting string

const (
	started  forgetting = "started lately"
	replaced forgetting = "took another server's place lately"
	promoted forgetting = "was promoted lately"
	flushed  forgetting = "shows a flush or another loss of data, which Redis does not date,"
	evicted  forgetting = "has evicted keys under an allkeys policy"
)

func (f forgetting) quarantineFor(left time.Duration) error {
	err := fmt.Errorf("%w: it %s and may have forgotten a lock that is still held; it votes in about %v", ErrQuarantined, f, roundUp(left, time.Second))
	switch f {
	case started:
		return advice.Remedy(err, "in development, %s spares that wait", advice.NoQuarantine)
	case evicted:
		return advice.Remedy(err, "each eviction of its record of the locks starts that anew, so "+advice.DedicateAServer)
	default:
		return err
	}
}

var errExposed = stream.Permanent(advice.Remedy(
	errors.New("cannot vote, because it is a shard whose allkeys eviction policy can take a lock that is held, and leave no trace"), advice.DedicateAServer))

// whyUnmarked says why nothing would show that a server has lost its data, if that is so.
func whyUnmarked(c *uptime.Contact) error {
	switch {
	case c.Err != nil:
		return ageUnknown(c.Err)
	case len(c.Markers) == 0:
		return advice.Errorf("cannot keep the marker that would show a flush: %w", stream.Classify(cmp.Or(c.Marker.Err, script.ErrMalformed)))
	case c.Markers[0].IsExposed:
		return errExposed
	}
	return nil
}

// mayReclaim reports whether a holder that trusts its key for so long may put it back on a server in quarantine, and count on it there.
//
// A longer trust than a revocation's may have outlasted a forced release, whose bar the server has forgotten. And an old
// master gives the key to a rival once its own copy has run out. After a promotion it is taken to stop before a copy for a whole MaxTTL
// does. One that was a master beside this one may never stop.
func mayReclaim(trust time.Duration, on *stream.Eligibility) bool {
	return trust <= longestRevocation && trust >= on.LeastTrust
}

// ageUnknown is the error of a server that has refused INFO, or has left something out of it.
func ageUnknown(why error) error {
	remedy := "use Redis or Valkey"
	if stream.IsRefusal(why) {
		remedy = "allow INFO in scripts"
	}
	cause := advice.Errorf("cannot vote, because nothing would show that it has restarted or taken over: %w", why)
	return stream.Permanent(advice.Remedy(cause, remedy+", or accept the risk with %s", advice.NoQuarantine))
}

// restartQuarantine is the age from which a server has outlived every lock that it could have forgotten.
func restartQuarantine(leastAge time.Duration) time.Duration { return roundUp(leastAge, time.Second) }
