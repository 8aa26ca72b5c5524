package batch

import "sync/atomic"

// Routes share numbered groups of keys among several queues. A group follows its destination to another
// queue only while it has no request in the old one, which a later request could otherwise overtake.
type Routes struct {
	queueOf func(group int) int
	groups  []route
}

type route struct {
	queue    atomic.Int32 // binding while there are requests
	requests atomic.Int32
}

// NewRoutes returns routes for so many groups. queueOf says where a group belongs at present.
func NewRoutes(groups int, queueOf func(group int) int) *Routes {
	return &Routes{queueOf, make([]route, groups)}
}

// Of returns the queue that a request would go to.
func (r *Routes) Of(group int) int {
	if g := &r.groups[group]; g.requests.Load() > 0 {
		return int(g.queue.Load())
	}
	return r.queueOf(group)
}

// Enter returns the queue for a request, and binds its group to that until [Routes.Leave]. It may not run
// beside another call of itself.
func (r *Routes) Enter(group int) int {
	queue, g := r.Of(group), &r.groups[group]
	g.queue.Store(int32(queue))
	g.requests.Add(1)
	return queue
}

// Leave notes that a request has left its queue for good.
func (r *Routes) Leave(group int) { r.groups[group].requests.Add(-1) }
