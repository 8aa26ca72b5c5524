//go:build unix

package redlock_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/rig"
	"github.com/redlock/redlock/internal/rig/bank"
	"github.com/redlock/redlock/internal/rig/fleet"
	"github.com/redlock/redlock/internal/rig/history"
	"github.com/redlock/redlock/internal/script"
)

// playSchedules plays, step by step, schedules that chance would seldom
// find. Each is one on which a single rule of the protocol is all that helps.
func playSchedules(t *testing.T) {
	site := startChaosSite(t)
	for _, schedule := range []struct {
		name string
		play func(*chaosStage)
	}{
		{"a minority grants nothing", (*chaosStage).minorityGrantsNothing},
		{"a late release frees nothing", (*chaosStage).lateReleaseFreesNothing},
		{"late grants are no lease", (*chaosStage).lateGrantsAreNoLease},
		{"a fence outlives its highest counter", (*chaosStage).fenceOutlivesItsHighestCounter},
		{"an empty restart lets no rival in", (*chaosStage).emptyRestartLetsNoRivalIn},
		{"a promoted replica lets no rival in", (*chaosStage).promotedReplicaLetsNoRivalIn},
		{"a restarted node confirms no renewal", (*chaosStage).restartedNodeConfirmsNoRenewal},
		{"without quarantine the checker finds two holders", (*chaosStage).twoHoldersWithoutQuarantine},
	} {
		passed := t.Run(schedule.name, func(t *testing.T) {
			site.awaitVotes(t, stageTTL)
			schedule.play(&chaosStage{chaosSite: site, t: t, bank: bank.Start(t), key: fmt.Sprint("key-", bank.Now())})
		})
		if !passed {
			return
		}
	}
}

// stageTTL leaves time to restart a container under a lease that cannot be renewed.
const stageTTL = 5 * time.Second

// The two majorities share only the pivot.
var (
	stageLeft  = []int{0, 1, stagePivot}
	stageRight = []int{stagePivot, 3, 4}
	stageAll   = []int{0, 1, 2, 3, 4}
)

const stagePivot = 2

// A chaosStage has one key, and clients in this process.
type chaosStage struct {
	*chaosSite
	t       *testing.T
	bank    *bank.Bank
	key     string
	clients int
}

// client returns one that reaches only the given voters, and its links to all.
func (s *chaosStage) client(reaches []int, opts ...redlock.Option) (*chaosClient, []*rig.Proxy) {
	var links []*rig.Proxy
	var nodes []*redis.Options
	for voter, node := range s.voters {
		link := rig.StartProxy(s.t, node.Addr)
		if !slices.Contains(reaches, voter) {
			link.Hang()
		}
		links, nodes = append(links, link), append(nodes, &redis.Options{Addr: link.Addr})
	}
	defaults := []redlock.Option{redlock.WithTTL(stageTTL), redlock.WithMaxTTL(stageTTL), redlock.WithMaxWait(rig.Timeout)}
	c, err := newChaosClient(s.clients, s.bank.Addr, nodes, append(defaults, opts...)...)
	rig.Must(s.t, err)
	s.clients++
	s.t.Cleanup(func() {
		for _, link := range links {
			link.Cut() // so that closing does not wait for a hung link
		}
		c.close()
	})
	return c, links
}

func (s *chaosStage) acquire(reaches []int, opts ...redlock.Option) *chaosHold {
	s.t.Helper()
	c, _ := s.client(reaches, opts...)
	hold, err := c.acquire(s.t.Context(), history.Mutex, s.key)
	rig.Must(s.t, err)
	return hold
}

// wantRefusal tries until the refusal is the wanted one, since a slow machine
// can turn any try into ErrNoQuorum. No try may succeed.
func (s *chaosStage) wantRefusal(c *chaosClient, want error) {
	s.t.Helper()
	rig.Eventually(s.t, "TryAcquire says "+want.Error(), func() bool {
		_, err := c.locks.Mutex(s.key).TryAcquire(s.t.Context())
		if err == nil {
			s.t.Fatalf("TryAcquire succeeded; want %v", want)
		}
		return errors.Is(err, want)
	})
}

func (s *chaosStage) strike(harm func()) {
	from := bank.Now()
	harm()
	fault := history.Fault{Kind: s.t.Name(), Span: history.Span{From: from, To: bank.Now()}}
	s.bank.Record(func(h *history.History) { h.Faults = append(h.Faults, fault) })
}

func (s *chaosStage) judge() {
	s.t.Helper()
	judgeChaos(s.t, s.bank.History(), 2)
}

func (s *chaosStage) minorityGrantsNothing() {
	c, _ := s.client([]int{3, 4})
	s.wantRefusal(c, redlock.ErrNoQuorum)
}

func (s *chaosStage) lateReleaseFreesNothing() {
	first := s.acquire(stageAll, redlock.WithTTL(time.Second), redlock.WithoutRenewal())
	second := s.acquire(stageAll)
	s.strike(func() { rig.Must(s.t, first.release()) })
	first.client.locks.Close() // flushes the release
	third, _ := s.client(stageAll)
	s.wantRefusal(third, redlock.ErrBusy)
	rig.Must(s.t, second.release())
	s.judge()
}

func (s *chaosStage) lateGrantsAreNoLease() {
	const ttl = 500 * time.Millisecond
	c, links := s.client(stageAll, redlock.WithNodeTimeout(rig.Timeout))
	// Connect first, or the delay would hit the handshake and not the grant.
	rig.Must(s.t, c.locks.Mutex(s.key+"-warm").Do(s.t.Context(), func(context.Context) error { return nil }))
	for _, link := range links {
		link.DelayReplies(2 * ttl)
	}
	if _, err := c.locks.Mutex(s.key, redlock.WithTTL(ttl)).TryAcquire(s.t.Context()); !errors.Is(err, redlock.ErrNoQuorum) {
		s.t.Fatalf("TryAcquire: %v; want %v", err, redlock.ErrNoQuorum)
	}
}

// A client whose clock is far ahead raises one node's counter. That node gives
// the first holder its fence, and the second holder never talks to it.
func (s *chaosStage) fenceOutlivesItsHighestCounter() {
	ahead, _ := s.client([]int{0}, redlock.WithSkewedClock(1, func() time.Duration { return time.Hour }))
	rig.Eventually(s.t, "the counter is ahead", func() bool {
		s.wantRefusal(ahead, redlock.ErrNoQuorum)
		counter, _ := s.voters[0].Admin.Get(s.t.Context(), script.NewKey("", s.key).Fence).Int64()
		return counter > time.Now().Add(time.Hour/2).UnixMicro()
	})
	first := s.acquire(stageLeft)
	s.strike(func() { s.voters[0].Pause(s.t) })
	defer s.voters[0].Resume(s.t)
	rig.Must(s.t, first.release())
	s.acquire(stageRight)
	s.judge()
}

// The pivot forgets a lock, and a rival asks it and the two that never knew.
func (s *chaosStage) restartPivotUnderLease(opts ...redlock.Option) {
	s.acquire(stageLeft, opts...)
	s.strike(func() { s.voters[stagePivot].StartEmpty(s.t) })
	s.acquire(stageRight, opts...)
}

func (s *chaosStage) emptyRestartLetsNoRivalIn() {
	s.restartPivotUnderLease()
	s.judge()
}

func (s *chaosStage) twoHoldersWithoutQuarantine() {
	s.restartPivotUnderLease(redlock.WithoutQuarantine(), redlock.WithTTL(time.Hour), redlock.WithMaxTTL(time.Hour))
	found := s.bank.History().Check(2, time.Minute)
	if len(found) != 1 || found[0].Rule != history.Exclusion {
		s.t.Fatalf("violations = %v; want one of %s", found, history.Exclusion)
	}
	s.t.Log("as expected, ", found[0])
}

func (s *chaosStage) promotedReplicaLetsNoRivalIn() {
	master, replica := s.voters[stagePivot], s.spare
	replica.Follow(s.t, master)
	replica.AwaitUptime(s.t, stageTTL+time.Second) // so that its uptime does not give it away
	replica.FallBehind(s.t)
	s.acquire(stageLeft)
	s.strike(func() {
		master.Kill(s.t)
		replica.Promote(s.t)
		s.voters[stagePivot], s.spare = replica, master
	})
	s.acquire(stageRight)
	s.judge()
	master.StartEmpty(s.t)
}

// A repair gives the pivot the token back, but it may have granted the key to a
// rival just before it restarted.
func (s *chaosStage) restartedNodeConfirmsNoRenewal() {
	pivot := s.voters[stagePivot]
	c, links := s.client(stageAll)
	hold, err := c.acquire(s.t.Context(), history.Mutex, s.key)
	rig.Must(s.t, err)
	awaitTokenEverywhere := func() {
		rig.Eventually(s.t, "every node has the token", func() bool {
			_ = hold.lease.Extend(s.t.Context()) // only to hasten repairs
			return !slices.ContainsFunc(s.voters, func(n *fleet.Node) bool { return n.Admin.Exists(s.t.Context(), s.key).Val() == 0 })
		})
	}
	awaitTokenEverywhere()
	pivot.StartEmpty(s.t)
	awaitTokenEverywhere()
	links[3].Cut()
	links[4].Cut()
	if err := hold.lease.Extend(s.t.Context()); !errors.Is(err, redlock.ErrQuarantined) {
		s.t.Fatalf("Extend on two nodes and one in quarantine: %v; want %v", err, redlock.ErrQuarantined)
	}
}
