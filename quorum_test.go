package redlock

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

// A ballot is every node's eventual vote, and the order in which they arrive.
type ballot struct {
	votes []vote
	order []int
}

// forBallots runs check on seeded ballots. With twins, some nodes are the same server.
func forBallots(t *testing.T, twins bool, check func(ballot) error) {
	t.Helper()
	for seed := range uint64(4000) {
		random := rand.New(rand.NewPCG(seed, 0))
		nodes := 1 + random.IntN(7)
		b := ballot{order: random.Perm(nodes)}
		for node := range nodes {
			if twins {
				node = random.IntN(nodes)
			}
			stances := []stance{yes, yes, yes, no, no, excused, unfit}
			b.votes = append(b.votes, vote{stances[random.IntN(len(stances))], source{server: fmt.Sprint("server", node)}, 1 + random.Int64N(3)})
		}
		if err := check(b); err != nil {
			t.Fatalf("seed %d, ballot %+v: %v", seed, b, err)
		}
	}
}

// after returns the votes once the first n have arrived.
func (b ballot) after(n int) []vote {
	votes := make([]vote, len(b.votes))
	for _, node := range b.order[:n] {
		cast(votes, node, b.votes[node])
	}
	return votes
}

func naiveMajority(votes []vote, stances ...stance) bool {
	servers := make(map[string]bool)
	for _, v := range votes {
		if slices.Contains(stances, v.stance) {
			servers[v.source.server] = true
		}
	}
	return 2*len(servers) > len(votes)
}

func naiveContest(votes []vote) verdict {
	switch {
	case naiveMajority(votes, yes):
		return carried
	case naiveMajority(votes, yes, no):
		return refused
	}
	return noQuorum
}

func naiveConfirm(votes []vote) verdict {
	switch {
	case naiveMajority(votes, yes):
		return carried
	case naiveMajority(votes, no):
		return refused
	}
	return noQuorum
}

// outcomes returns every verdict that the silent nodes could still bring about.
func outcomes(votes []vote, naive func([]vote) verdict) map[verdict]bool {
	next := slices.IndexFunc(votes, func(v vote) bool { return v.stance == silent })
	if next < 0 {
		return map[verdict]bool{naive(votes): true}
	}
	all := make(map[verdict]bool)
	for _, s := range []stance{yes, no, excused} {
		votes := slices.Clone(votes)
		votes[next] = vote{stance: s, source: source{server: fmt.Sprint("server", next)}}
		for v := range outcomes(votes, naive) {
			all[v] = true
		}
	}
	return all
}

func TestRulesDecideRightlyAndAsSoonAsTheyCan(t *testing.T) {
	for name, c := range map[string]struct {
		rule  rule
		naive func([]vote) verdict
	}{"contest": {contest, naiveContest}, "confirm": {confirm, naiveConfirm}, "deliver": {deliver, naiveConfirm}} {
		t.Run(name, func(t *testing.T) {
			forBallots(t, false, func(b ballot) error {
				for n := max(len(b.votes)-4, 0); n <= len(b.votes); n++ {
					votes := b.after(n)
					got, possible := c.rule(count(votes)), outcomes(votes, c.naive)
					switch closed := c.rule(count(votes).closed()); {
					case got.final() && (len(possible) != 1 || !possible[got]):
						return fmt.Errorf("after %d votes the verdict is %d, but %v are possible", n, got, possible)
					case !got.final() && len(possible) == 1 && (got != leaning || !possible[noQuorum]):
						return fmt.Errorf("after %d votes the verdict is %d, but only %v is possible", n, got, possible)
					case closed != c.naive(votes):
						return fmt.Errorf("giving up after %d votes gives %d, want %d", n, closed, c.naive(votes))
					}
				}
				return nil
			})
		})
	}
}

func TestEachServerCountsOnceInAnyOrder(t *testing.T) {
	forBallots(t, true, func(b ballot) error {
		if got, want := contest(count(b.after(len(b.votes)))), naiveContest(b.votes); got != want {
			return fmt.Errorf("the verdict is %d, want %d", got, want)
		}
		for n := range b.votes {
			if contest(count(b.after(n))) == carried && !naiveMajority(b.votes, yes) {
				return fmt.Errorf("carried after %d votes, without a majority of servers", n)
			}
		}
		return nil
	})
}

func TestAClusterCountsOnceEvenIfTheSlotMovesMidRound(t *testing.T) {
	var known clusters
	known.of(0, "shard a")
	known.of(1, "shard b")
	known.of(2, "shard of another cluster")
	known.of(0, "shard b")

	votes := make([]vote, 3)
	for node, shard := range []string{"shard a", "new shard", "shard of another cluster"} {
		cast(votes, node, vote{stance: yes, source: source{shard, known.of(node, shard)}})
	}
	if got := count(votes); got.yes != 2 || votes[1].stance != duplicate {
		t.Fatalf("two clusters, one listed twice, gave %+v", votes)
	}
}

func TestContestWaitsToLearnThatRetryingIsUseless(t *testing.T) {
	votes := []vote{{stance: excused}, {stance: excused}, {stance: unfit}, {}, {}}
	if got := contest(count(votes)); got != leaning {
		t.Fatalf("with two nodes down and one refusing the password, the verdict is %d", got)
	}
	votes[3].stance, votes[4].stance = unfit, unfit
	if got := count(votes); contest(got) != noQuorum || !got.beyondRetry() {
		t.Fatalf("three refusals of the password gave %+v", got)
	}
}

func TestFenceIsTheHighestReplyOfSomeGrantingMajority(t *testing.T) {
	forBallots(t, false, func(b ballot) error {
		if !naiveMajority(b.votes, yes) {
			return nil
		}
		fence, settled := chooseFence(b.votes)
		var isHighest, isUnanimous, anyUnanimous bool
		for set := range only(len(b.votes)) {
			var fences []int64
			for node, v := range b.votes {
				if set.has(node) && v.stance == yes {
					fences = append(fences, v.fence)
				}
			}
			if 2*len(fences) > len(b.votes) {
				low, high := slices.Min(fences), slices.Max(fences)
				isHighest = isHighest || high == fence
				isUnanimous = isUnanimous || low == fence && high == fence
				anyUnanimous = anyUnanimous || low == high
			}
		}
		if !isHighest || settled != isUnanimous || settled != anyUnanimous {
			return fmt.Errorf("fence %d, settled %v; highest of a majority %v, unanimous %v", fence, settled, isHighest, isUnanimous)
		}
		return nil
	})
}

func TestOnlyAGrantOfAtMostTheFenceBacksIt(t *testing.T) {
	for first, want := range map[vote]bool{
		{stance: yes, fence: 6}: true,
		{stance: yes, fence: 7}: true,
		{stance: yes, fence: 8}: false,
		{stance: no}:            false,
		{stance: silent}:        false,
		{stance: excused}:       false,
		{stance: duplicate}:     false,
	} {
		if got := backsFence(first, 7); got != want {
			t.Errorf("backsFence(%+v, 7) = %v", first, got)
		}
	}
}
