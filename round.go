package redlock

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/stream"
)

// A token is what one attempt asks the nodes to store for one key, and which of them may have it.
// A release goes to no other node.
type token struct {
	script.Args
	trust time.Duration // the TTL that its value states, and that an acquire or a repair gives the key
	lasts time.Duration // the longest that any request gives it
	// These gain a node when an acquire or a repair is queued for it. The first loses it again once
	// the acquire is known to have left nothing there.
	acquiredOn, repairedOn atomic.Uint32
	// released stops its other requests that are still queued.
	released atomic.Bool
	// barred is set for good once any node says that it was released by force.
	barred atomic.Bool
}

func (t *token) markOn(node int, by script.Verb) {
	if by == script.Repair {
		t.repairedOn.Or(uint32(only(node)))
	} else {
		t.acquiredOn.Or(uint32(only(node)))
	}
}

func (t *token) markNotAcquiredOn(node int) { t.acquiredOn.And(^uint32(only(node))) }

func (t *token) mayBeOn(node int) bool {
	return nodeSet(t.acquiredOn.Load() | t.repairedOn.Load()).has(node)
}

func (t *token) op(verb script.Verb, number int64) script.Op {
	return script.Op{Verb: verb, Args: &t.Args, Number: number}
}

// opFor is op for a request that gives the key this much time.
func (t *token) opFor(verb script.Verb, number int64, life time.Duration) script.Op {
	op := t.op(verb, number)
	if life != t.trust {
		op.Args = new(t.Args)
		op.Args.Millis = script.Millis(max(life, time.Millisecond))
	}
	return op
}

// twin returns a token for further requests about the same value, which may be on any of these nodes.
func (t *token) twin(on nodeSet) *token {
	twin := &token{Args: t.Args, trust: t.trust, lasts: t.lasts}
	twin.repairedOn.Store(uint32(on))
	return twin
}

// A round is one request to the nodes, and their votes on it. The streams' goroutines write the votes.
// Replies that come after the verdict are still recorded, for write-back and repair.
type round struct {
	nodes *nodeList
	request

	mu    sync.Mutex
	votes []vote
	progress
}

// A request is what a round asks of the nodes, and how their answers are judged.
type request struct {
	op        script.Op
	token     *token // what the request stores, renews or gives back, if anything
	rule      rule   // nil if nobody wants the replies
	start     instant
	deadline  time.Time
	lasts     time.Duration // how long a key that it gives back would last otherwise
	isLong    bool          // a majority may keep that key for longer than it was trusted
	owedTo    atomic.Uint32 // the nodes that count it among their longReleases
	isRetried atomic.Bool   // on some node, so further answers may come in any order
	lazy      bool          // it can wait for the next request to its node
	acquire   *round        // for a write-back, the acquire that it completes
	onFinal   func()        // called without mu on the verdict, and on each later "no"
	// vouches is for the claim of a long handle. It says whether a server that grants it has had the handle all along.
	vouches func(*script.Key, *stream.Answer) bool
}

// progress is what has come of a round, beside its votes. Guarded by round.mu.
type progress struct {
	changed chan<- struct{} // signalled when the verdict or the time to wait changes; nil if nobody waits
	verdict verdict
	details []script.Reply // by node; nil while every reply is a bare number
	answers
	gaveUp      bool // the verdict did not wait for the pending nodes
	isWaking    bool // the batcher has been told that the verdict is waking a caller
	isDismissed bool // whoever started it will not look at it again
}

// answers are the nodes that have said yes or no, whether or not they may vote.
type answers struct {
	positive, negative nodeSet
	forgetful          nodeSet // those in quarantine that have said no to a renewal, or that have just lost their marker
}

var (
	errNoToken   = errors.New("does not have this holder's key")
	errDuplicate = errors.New("is the same server as another node, and counts once; list independent servers")
	errOutbid    = errors.New("gave no grant that can back this fence")
	errNeverHad  = errors.New("never had this holder's key")
	errFarAhead  = errors.New("has a fence counter over a day ahead of the other nodes'; Check, or redlock doctor, has the remedy")
	errSilent    = errors.New("has not answered this client's latest requests")
	errNoReply   = errors.New("has not replied yet")
)

// record takes a node's answer. Only its first counts.
func (r *round) record(node int, a *stream.Answer) {
	if r.rule == nil {
		return
	}
	positive, negative, barred := a.Err == nil && a.Number > 0, a.Err == nil && a.Number == 0, a.IsBarred()
	if barred && r.token != nil {
		r.token.barred.Store(true)
	}
	if a.Err == nil || stream.IsPermanent(a.Eligibility.Err) {
		a.Err = a.Eligibility.Err
	}
	if a.Err == nil && r.acquire != nil && !backsFence(r.acquire.voteOf(node), r.op.Number) {
		a.Err = errOutbid
	}
	if a.Err == nil && positive && r.vouches != nil && !r.vouches(r.op.Args.Key, a) {
		a.Reply = script.Revived()
	}

	r.mu.Lock()
	if r.votes[node].kind != pending {
		r.mu.Unlock()
		return
	}
	v := r.voteIn(a)
	cast(r.votes, node, v)
	if v.kind == forgot {
		r.forgetful |= only(node)
	}
	if negative {
		r.negative |= only(node)
	} else if positive {
		r.positive |= only(node)
	}
	if !a.IsBare() {
		if r.details == nil {
			r.details = make([]script.Reply, len(r.votes))
		}
		r.details[node] = a.Reply
	}
	before := r.verdict
	switch {
	case before.final():
	case barred: // the operator may share no other node with this client
		r.verdict = refused
	default:
		r.verdict = r.rule(count(r.votes))
	}
	after, changed, onFinal := r.verdict, r.changed, r.onFinal
	r.noteWakingLocked(before)
	r.unlockOrRecycle()

	if onFinal != nil && after.final() && (after != before || negative) {
		onFinal()
	}
	if after != before || after == openUntilOverdue { // who is left decides how long to wait
		signal(changed)
	}
}

// dismiss is for whoever started a round and has awaited it, and will not look at it again.
func (r *round) dismiss() {
	r.mu.Lock()
	r.isDismissed = true
	r.unlockOrRecycle()
}

// unlockOrRecycle ends a change to the round. A late reply must never vote in another lock's round, so one is used again only
// if every node has said yes, and none has needed a retry. No stream has the request after that.
func (r *round) unlockOrRecycle() {
	isUnused := r.isDismissed && r.positive.size() == len(r.votes) && !r.isRetried.Load()
	r.mu.Unlock()
	if isUnused {
		clear(r.votes)
		r.request, r.progress = request{}, progress{} // and not the mutex, whose last Unlock but one may still be returning
		r.nodes.unusedRounds.Put(r)
	}
}

// noteWakingLocked tells the batcher of a caller that has just got its verdict.
func (r *round) noteWakingLocked(before verdict) {
	if r.changed != nil && r.verdict.final() && !before.final() {
		r.isWaking = true
		r.nodes.batcher.Waking()
	}
}

func (r *round) voteIn(a *stream.Answer) vote {
	e := a.Eligibility
	v := vote{kind: unavailable, longerTTL: max(e.LongerTTL, min(a.LongerTTL(), longestTTL))}
	switch {
	case a.Err == nil && a.Number > 0:
		v.kind, v.source, v.fence, v.age = yes, e.Source, a.Number, e.Age
		if r.op.Verb.Acquires() {
			v.witnesses, v.lead = nodeSet(e.Witnesses), max(a.Number-r.op.Number, 0)
		}
	case a.Err == nil:
		v.kind, v.source = no, e.Source
	case r.op.Verb == script.Renew && errors.Is(a.Err, ErrQuarantined) && mayReclaim(r.token.trust, e):
		v.kind = forgot
		if a.Number > 0 {
			v.kind = retains
		}
	case r.op.Verb == script.Renew && e.IsUnmarked() && mayReclaim(r.token.trust, e): // its quarantine begins with its next session
		v.kind = forgot
	case errors.Is(a.Err, errNeverHad):
		v.kind = neverHad
	case stream.IsPermanent(a.Err):
		v.kind = misconfigured
	}
	if !r.op.Verb.Acquires() {
		v.longerTTL = 0 // the quarantine has applied what is on record, and only an acquire hears more
	}
	return v
}

func (r *round) voteOf(node int) vote {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.votes[node]
}

func (r *round) state() (verdict, answers) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.verdict, r.answers
}

// watch returns the verdict so far, and has changed signalled from now on. Only one goroutine may wait for a round. If it
// stops before it has seen the final verdict, it must watch with nil, or the batcher would go on waiting for it.
func (r *round) watch(changed chan<- struct{}) verdict {
	r.mu.Lock()
	v, wasWaking := r.verdict, r.isWaking
	r.changed, r.isWaking = changed, false
	r.mu.Unlock()
	if wasWaking {
		r.nodes.batcher.Awake()
	}
	return v
}

func (r *round) wakeWaiter() {
	r.mu.Lock()
	defer r.mu.Unlock()
	signal(r.changed)
}

// awaitedWitnesses returns the pending witnesses, if a majority has said yes and only they keep the round open.
func (r *round) awaitedWitnesses() nodeSet {
	r.mu.Lock()
	defer r.mu.Unlock()
	return count(r.votes).witnesses
}

// fence is chooseFence for the votes so far.
func (r *round) fence() (fence int64, settled bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return chooseFence(r.votes)
}

// giveUp decides without the pending nodes, unless it now awaits witnesses that the caller has not waited for.
func (r *round) giveUp(waitedFor nodeSet) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if t := count(r.votes); !r.verdict.final() && t.witnesses&^waitedFor == 0 {
		r.verdict, r.gaveUp = r.rule(t.closed()), true
	}
}

// A snapshot is a copy of a round's state, for those who need more than its verdict.
type snapshot struct {
	verb    script.Verb
	limit   time.Duration // the time that the nodes had
	verdict verdict
	votes   []vote
	details []script.Reply
	gaveUp  bool
}

func (r *round) snapshot() snapshot {
	r.mu.Lock()
	defer r.mu.Unlock()
	return snapshot{r.op.Verb, r.deadline.Sub(r.start.mono), r.verdict, slices.Clone(r.votes), slices.Clone(r.details), r.gaveUp}
}

// voted returns the nodes whose answers count.
func (s *snapshot) voted() (voted nodeSet) {
	for node, v := range s.votes {
		if v.counts() {
			voted |= only(node)
		}
	}
	return voted
}

// detail is a node's reply, unless that was a bare number.
func (s *snapshot) detail(node int) script.Reply {
	if s.details == nil {
		return script.Reply{}
	}
	return s.details[node]
}

// cause says why a node did not help the round, if it did not.
func (s *snapshot) cause(node int, nodeTimeout time.Duration) error {
	switch s.votes[node].kind {
	case pending:
		switch {
		case s.gaveUp && s.limit < nodeTimeout:
			return fmt.Errorf("gave no reply within the %v of validity that the TTL left", s.limit.Round(time.Millisecond))
		case s.gaveUp:
			return stream.Timeout("gave no reply within %v", s.limit)
		case !s.verdict.final():
			return errNoReply
		}
	case yes:
		switch v, screen := &s.votes[node], screenOf(s.votes); {
		case screen.isTooYoung(v):
			return tooYoung(v.age, screen.longerTTL)
		case screen.isTooFarAhead(v):
			return errFarAhead
		}
	case no:
		if s.verb == script.Renew || s.verb == script.WriteBack || s.verb == script.Swap {
			return errNoToken
		}
	case neverHad, unavailable, retains, forgot, misconfigured:
		return s.details[node].Err
	case duplicate:
		return errDuplicate
	}
	return nil
}
