package sim

// victim returns the index of a client of the workload, after waiting a little for it to hold a lease.
func (w *world) victim() int {
	i := w.IntN(len(w.clients))
	for tries := 0; w.clients[i].open.Len() == 0 && tries < 100; tries++ {
		w.sleep(w.latency)
	}
	return i
}

func (w *world) pauseClient() { w.clients[w.victim()].pause(w.between(0, 2*w.ttl), false) }

// suspendClient is a pause that only the wall clock counts.
func (w *world) suspendClient() {
	c := w.clients[w.victim()]
	c.pause(w.between(50*ms, 2*w.ttl), c.suspends)
}

func (w *world) replaceClient(end func(*client)) {
	i := w.victim()
	end(w.clients[i])
	w.clients[i] = w.hire()
}

func (w *world) stepClientClock() {
	c := w.clients[w.victim()]
	if c.suspends || w.clocksAgree {
		return
	}
	bound := max(w.skew, w.maxTTL/8)
	step := w.between(-bound, bound) - c.clock.skew()
	w.tracef("%v's wall clock steps by %v", c, step)
	c.clock.step(step)
	c.troubled = w.now()
	if step > 0 {
		c.leapt = w.now()
	}
	w.noteClientClocks()
}

// forceHeldKey exempts nobody from exclusion: no client here trusts a key for longer than an operator waits.
func (w *world) forceHeldKey() {
	key := w.account()
	if call := w.clients[w.victim()].oldestLease(); call != nil && !isFresh(call.keys[0]) {
		key = call.keys[0]
	}
	_ = pick(w.random, w.clients...).forceRelease(key) // it may fail half way
}
