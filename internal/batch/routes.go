package batch

import "sync"

// Routes share keys among several queues. A key follows its destination to another queue only while it has
// no request in the old one, which a later request could otherwise overtake.
type Routes struct {
	mu    sync.Mutex
	byKey map[string]route // those that have requests
}

type route struct{ queue, requests int }

// Enter returns the queue for a request, given the one where its key belongs at present. The key is bound
// to that until [Routes.Leave].
func (r *Routes) Enter(key string, queue int) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byKey == nil {
		r.byKey = make(map[string]route)
	}
	bound, found := r.byKey[key]
	if found {
		queue = bound.queue
	}
	r.byKey[key] = route{queue, bound.requests + 1}
	return queue
}

// Leave notes that a request has left its queue for good.
func (r *Routes) Leave(key string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if bound := r.byKey[key]; bound.requests > 1 {
		r.byKey[key] = route{bound.queue, bound.requests - 1}
	} else {
		delete(r.byKey, key)
	}
}
