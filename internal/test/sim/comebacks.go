package sim

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/test/sim/simredis"
)

// A comeback is a change to the one server, and clients that watch for when it votes again.
type comeback struct {
	*world
	node    *node
	veteran *client // has heard from the server just before the change
	why     string  // what errors must give as the cause, if the story knows
}

// A term is when a quarantine may end, and when it must have.
type term struct{ earliest, latest time.Duration }

// noTerm is for a server that must vote all along.
var noTerm = term{longAgo, longAgo}

func (t term) and(u term) term { return term{max(t.earliest, u.earliest), max(t.latest, u.latest)} }

// orASecondLater allows for an uptime in whole seconds.
func (t term) orASecondLater() term { return term{t.earliest, t.latest + time.Second} }

// termOf starts now. Its end may be counted on two clocks in turn, and each time with an allowance for drift.
func (w *world) termOf(d time.Duration) term {
	return term{w.now() + w.onFastestClock(d) - 2*ms, w.now() + scale(d, 1+3*w.drift) + 5*ms}
}

// startTerm is the quarantine of a process that takes its place now.
func (w *world) startTerm() term { return w.termOf((w.maxTTL + time.Second - 1).Truncate(time.Second)) }

var comebackStories = []func(*comeback){
	(*comeback).restarted, (*comeback).promoted, (*comeback).promotedYoung, (*comeback).promotedWithoutTime,
	(*comeback).promotionForgotten, (*comeback).replaced, (*comeback).replacedUnderBystander, (*comeback).replacedAndBack, (*comeback).replacedByYoung,
	(*comeback).replacedInSuspend, (*comeback).clockCorrected, (*comeback).clockSetBack, (*comeback).noteFromTheFuture,
}

func (w *world) comeback() {
	w.maxTTL = pick(w.random, 2500*ms, 4*time.Second, 6*time.Second)
	w.ttl = pick(w.random, w.maxTTL, w.maxTTL/4)
	s := &comeback{world: w, node: w.nodes[0], veteran: w.extra()}
	s.node.boot(simredis.Data{}, 30*time.Minute)
	s.look(s.veteran, noTerm)
	s.rest()
	pick(w.random, comebackStories...)(s)
}

func (s *comeback) rest() { s.sleep(s.between(nextSession, 600*ms)) }

// look checks whether the server votes for a client.
func (s *comeback) look(c *client, t term) {
	var err error
	for range 2 { // the first request may find that its connection is dead
		s.outside(func() { _, err = c.lib.Inspect(c.ctx, "anything") })
		if err == nil || errors.Is(err, redlock.ErrQuarantined) {
			break
		}
	}
	if err == nil {
		s.expect(noEarlyVote, s.now() >= t.earliest, "%v votes for %v, which it may not before %v", s.node, c, t.earliest)
		return
	}
	s.expect(noLateVote, s.now() <= t.latest, "%v should vote for %v since %v: %v", s.node, c, max(t.latest, 0), err)
	cause, estimate, _ := strings.Cut(err.Error(), "it votes in about ")
	estimate, _, _ = strings.Cut(estimate, ";") // a remedy may follow
	left, _ := time.ParseDuration(estimate)
	isNear := s.now()+scale(left, 1+3*s.drift) >= t.earliest && s.now()+left < t.latest+1100*ms
	s.expect(causesNamed, isNear && strings.Contains(cause, ": it "+s.why), "it %s, and votes from %v to %v: %v", s.why, t.earliest, t.latest, err)
}

// meetAnew has a client hear from a new process, and returns once it has. Its term can start only then.
func (s *comeback) meetAnew(c *client) {
	c.lookAround()
	c.lookAround() // the first request may find that its connection is dead
}

// A watcher is a client, and the term that holds for it. Without a client, a newcomer takes each look.
type watcher struct {
	*client
	term
}

// follow looks on both sides of each term's end, and at a few times before.
func (s *comeback) follow(watchers ...watcher) {
	times := []time.Duration{s.now() + s.between(0, time.Second), s.now() + s.between(0, s.maxTTL)}
	for _, w := range watchers {
		times = append(times, w.earliest-5*ms, w.latest+ms)
	}
	slices.Sort(times)
	for _, at := range slices.Compact(times) {
		if at < s.now() {
			continue
		}
		s.sleep(max(at-s.now(), nextSession))
		for _, w := range sample(s.random, watchers, len(watchers)) {
			if w.client != nil {
				s.look(w.client, w.term)
				continue
			}
			newcomer := s.extra()
			s.look(newcomer, w.term)
			newcomer.close()
		}
	}
}

func (s *comeback) replaceWith(uptime time.Duration) {
	s.node.kill()
	s.node.boot(simredis.Data{}, uptime)
}

// promoteInPlace is the promotion of a process that has been a replica for a moment.
func (s *comeback) promoteInPlace() {
	p := s.node.process
	p.FormerReplID, p.ReplID = p.ReplID, s.hexID()
}

// restarted has a client sleep through the quarantine. It must get its first try.
func (s *comeback) restarted() {
	s.why = "started"
	sleeper := s.extra()
	s.look(sleeper, noTerm)
	s.replaceWith(0)
	t := s.startTerm().orASecondLater()
	s.follow(watcher{s.veteran, t}, watcher{nil, t})
	s.look(sleeper, t)
}

// promoted dates each promotion from when any client first saw it.
func (s *comeback) promoted() {
	s.why = "was promoted"
	if s.chance(0.5) {
		s.replaceWith(ancient)
	}
	for range 2 {
		s.promoteInPlace()
		s.rest()
		s.meetAnew(pick(s.random, s.veteran, s.extra()))
		t := s.termOf(s.maxTTL)
		s.follow(watcher{s.veteran, t}, watcher{nil, t})
		s.rest()
	}
}

// promotedYoung has two quarantines overlap. Either may end last.
func (s *comeback) promotedYoung() {
	s.replaceWith(0)
	t := s.startTerm().orASecondLater()
	s.sleep(pick(s.random, 0, s.between(0, s.maxTTL)))
	s.promoteInPlace()
	s.meetAnew(s.veteran)
	t = t.and(s.termOf(s.maxTTL))
	s.follow(watcher{s.veteran, t}, watcher{nil, t})
}

// promotedWithoutTime leaves each client to count from its own first sight.
func (s *comeback) promotedWithoutTime() {
	s.node.forbid("TIME")
	s.promoteInPlace()
	s.meetAnew(s.veteran)
	first, second := s.termOf(s.maxTTL), s.extra()
	s.rest()
	s.meetAnew(second)
	s.follow(watcher{s.veteran, first}, watcher{second, s.termOf(s.maxTTL)})
}

// promotionForgotten has the server drop its backlog, and the sign of its promotion with that.
func (s *comeback) promotionForgotten() {
	s.promoteInPlace()
	s.meetAnew(s.veteran)
	s.node.process.FormerReplID = ""
	s.follow(watcher{s.veteran, s.termOf(s.maxTTL)})
}

const tookItsPlace = "took another server's place"

// replaced moves the address to a running server. The note of the first to notice holds for all, and is written again if it is lost.
func (s *comeback) replaced() {
	s.why = tookItsPlace
	s.sleep(10 * time.Second) // only the veteran's last contact is recent enough to show up a short uptime
	second := s.extra()
	s.look(s.veteran, noTerm)
	s.look(second, noTerm)
	s.replaceWith(pick(s.random, ancient, s.maxTTL+3*time.Second, 4*time.Second))
	s.rest()
	s.meetAnew(s.veteran)
	t := s.startTerm()
	if s.chance(0.5) {
		s.rest()
		delete(s.node.process.Data, script.Note{}.Op(s.prefix, 0, "").Args.Key.Lock)
		s.look(s.veteran, t)
	}
	s.follow(watcher{s.veteran, t}, watcher{second, t}, watcher{nil, t})
}

// replacedByYoung has a server whose uptime is only just too long for a restart. A newcomer that believed it would vote early.
func (s *comeback) replacedByYoung() {
	s.look(s.veteran, noTerm)
	s.replaceWith(2 * time.Second)
	s.meetAnew(s.veteran)
	s.follow(watcher{nil, s.startTerm()})
}

// replacedUnderBystander has the note come late. A client that was there before it counts from its own first contact.
func (s *comeback) replacedUnderBystander() {
	s.sleep(scale(2*s.maxTTL, 2*s.drift)) // or drift could date the veteran's last contact after the bystander's first
	s.replaceWith(ancient)
	bystander := s.extra()
	s.look(bystander, noTerm)
	own := s.startTerm()
	s.sleep(s.between(time.Second, 2*s.maxTTL))
	s.meetAnew(s.veteran)
	t := s.startTerm()
	s.follow(watcher{bystander, own}, watcher{s.veteran, t}, watcher{nil, t})
}

// replacedAndBack moves the address away and back. Only the note tells the veteran, whose own first contact is no help then.
func (s *comeback) replacedAndBack() {
	old, visitor := s.node.process, s.extra()
	if s.chance(0.5) {
		s.look(visitor, noTerm)
	}
	s.replaceWith(ancient)
	s.meetAnew(visitor)
	s.sleep(s.between(time.Second, s.maxTTL))
	visitor.lookAround()
	s.node.kill()
	s.node.process = old
	if s.chance(0.5) { // the note must count even though the uptime has shrunk
		s.node.setClock(-10*time.Minute, nil)
	}
	if s.chance(0.5) { // or the ages in the note are 0
		s.rest()
	}
	s.meetAnew(visitor)
	t := s.startTerm()
	s.look(s.veteran, t)
	s.follow(watcher{s.veteran, t}, watcher{visitor, t}, watcher{nil, t})
}

// replacedInSuspend may be an ordinary restart for all that the veteran knows, so it keeps its doubt to itself.
func (s *comeback) replacedInSuspend() {
	s.why = tookItsPlace
	s.replaceWith(30 * time.Minute)
	s.veteran.clock.step(time.Hour)
	s.meetAnew(s.veteran)
	s.follow(watcher{s.veteran, s.startTerm()}, watcher{nil, noTerm})
}

// clockCorrected steps a young server's clock forward. The veteran tells the rest, unless its own suspend could explain that.
func (s *comeback) clockCorrected() {
	s.replaceWith(0)
	t := s.startTerm()
	s.meetAnew(s.veteran)
	t.latest = s.startTerm().orASecondLater().latest // the veteran will have only its own count to go by
	s.rest()
	step, others := pick(s.random, 3*time.Second, time.Minute), t
	s.node.setClock(step, nil)
	if step == time.Minute && s.chance(0.5) {
		s.veteran.clock.step(time.Hour)
		others = noTerm
	}
	s.sleep(time.Second) // by now the veteran's own count of the server's age has begun
	s.look(s.veteran, t)
	s.follow(watcher{s.veteran, t}, watcher{nil, others})
}

// clockSetBack makes the uptime negative. That costs newcomers one quarantine between them, and the veteran none.
func (s *comeback) clockSetBack() {
	isSetRight := s.chance(0.5)
	if isSetRight { // the veteran will then heed the note, and count from its own first contact
		s.sleep(s.startTerm().latest - s.now())
	}
	s.node.setClock(-time.Hour, nil)
	first := s.extra()
	s.meetAnew(first)
	t := s.startTerm().orASecondLater()
	if isSetRight {
		s.node.setClock(time.Hour, nil)
		s.follow(watcher{s.veteran, noTerm})
		return
	}
	s.follow(watcher{s.veteran, noTerm}, watcher{first, t}, watcher{nil, t})
}

// noteFromTheFuture sets the clock back under a note. A newcomer cannot date that, and starts the quarantine anew.
func (s *comeback) noteFromTheFuture() {
	s.replaceWith(ancient)
	s.meetAnew(s.veteran)
	own := s.startTerm()
	s.rest()
	s.node.setClock(-time.Hour, nil)
	first := s.extra()
	s.meetAnew(first)
	t := s.startTerm().orASecondLater()
	s.follow(watcher{s.veteran, own}, watcher{first, t}, watcher{nil, t})
}
