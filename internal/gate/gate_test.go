package gate

import "testing"

func isAdmitted(w *Waiter) bool {
	select {
	case <-w.Admitted:
		return true
	default:
		return false
	}
}

// want checks that the first n of the waiters are admitted, and no others.
func want(t *testing.T, n int, waiters ...*Waiter) {
	t.Helper()
	for i, w := range waiters {
		if isAdmitted(w) != (i < n) {
			t.Fatalf("waiter %d is admitted: %t; want the first %d", i, isAdmitted(w), n)
		}
	}
}

func TestAdmitsByClassAndThenInOrder(t *testing.T) {
	g := New(1)
	g.Enter(Starting, 1)
	first, second, continuing, keeping := g.Enter(Starting, 1), g.Enter(Starting, 1), g.Enter(Continuing, 1), g.Enter(Keeping, 1)
	for n := range 5 {
		want(t, n, keeping, continuing, first, second)
		g.Leave(1)
	}
}

func TestLightCallersDoNotPassAHeavyOne(t *testing.T) {
	g := New(3)
	g.Enter(Starting, 2)
	heavy, light := g.Enter(Starting, 2), g.Enter(Starting, 1)
	want(t, 0, heavy, light)
	g.Cancel(heavy)
	want(t, 1, light, heavy)
}

func TestCancelAfterAdmissionGivesTheRoomBack(t *testing.T) {
	g := New(1)
	g.Enter(Starting, 1)
	late, next := g.Enter(Starting, 1), g.Enter(Starting, 1)
	g.Leave(1)
	g.Cancel(late)
	want(t, 2, late, next)
}

func TestOpensClassByClass(t *testing.T) {
	g := New(10)
	g.Narrow(0, 0)
	starting, second, continuing := g.Enter(Starting, 5), g.Enter(Starting, 1), g.Enter(Continuing, 1)
	if g.Enter(Keeping, 1) != nil || g.IsClosedTo(Keeping) || !g.IsClosedTo(Starting) {
		t.Fatal("the gate is closed to the wrong classes")
	}
	for n, limits := range [][2]int{{1, 0}, {10, 2}, {10, 3}, {10, 10}} {
		g.Narrow(limits[0], limits[1])
		want(t, n, continuing, starting, second)
	}
}

func TestABurdenHoldsUpAllButKeeping(t *testing.T) {
	g := New(2)
	g.Burden(5)
	continuing := g.Enter(Continuing, 1)
	if g.Enter(Keeping, 1) != nil {
		t.Fatal("the burden counts against Keeping")
	}
	want(t, 0, continuing)
	g.Burden(-5)
	want(t, 1, continuing)
}
