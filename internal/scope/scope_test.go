package scope

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
)

// Each step nests in any earlier scope, so there are branches, and names that hide outer ones.
func TestScopesAreLikeListsOfNames(t *testing.T) {
	type step struct {
		name  string
		outer int
		scope *Scope[int]
	}
	random, steps := rand.New(rand.NewPCG(1, 2)), []step{{}}
	for i := 1; i < 500; i++ {
		name, outer := strconv.Itoa(random.IntN(40)), max(i-1-random.IntN(3), 0)
		steps = append(steps, step{name, outer, steps[outer].scope.With(name, i)})
	}
	for i, s := range steps {
		for n := range 41 {
			name, want := strconv.Itoa(n), []int(nil)
			for j := i; j > 0; j = steps[j].outer {
				if steps[j].name == name {
					want = append(want, j)
				}
			}
			if got := slices.Collect(s.scope.Find(name)); !slices.Equal(got, want) || s.scope.Innermost(name) != append(want, 0)[0] {
				t.Fatalf("in scope %d, %s has the values %v; want %v", i, name, got, want)
			}
		}
	}
}

func (s *Scope[T]) height() int {
	if s == nil {
		return 0
	}
	return 1 + max(s.children[0].height(), s.children[1].height())
}

func TestADeepNestMakesAShallowTree(t *testing.T) {
	var s *Scope[int]
	for i := range 10_000 {
		s = s.With(strconv.Itoa(i), i)
	}
	if height := s.height(); height > 40 {
		t.Errorf("a lookup may take %d steps", height)
	}
}
