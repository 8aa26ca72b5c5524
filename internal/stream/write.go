package stream

// smallWrite is the weight in flight that fits in any socket's buffer, so that writing it does not wait.
const smallWrite = 8

// launchLocked puts in flight the batch of the entries that were just taken.
func (c *conn) launchLocked(p *pass, isUrgent bool) {
	b := c.batcher
	f := flight{prelude: c.appendPreludeLocked(p, b.batches.taken[0].slot()), isUrgent: isUrgent}
	var encoded []byte
	f.batch, encoded = b.batches.make(c.isShard, p.wall)
	c.out, b.lastSize = append(c.out, encoded...), len(f.entries)
	f.checks = c.appendChecksLocked()
	f.isCarried = len(b.nodes) == 1 && len(f.entries) == 1 && f.entries[0].Request == p.carried
	c.flyLocked(p, f)
}

// flyLocked follows the appending of a flight's bytes to out.
func (c *conn) flyLocked(p *pass, f flight) {
	if len(c.flights) == 0 {
		c.owesSince, c.deadline = p.now, p.now.Add(c.batcher.config.Timeout)
		c.unansweredSince.CompareAndSwap(0, c.stamp(p.now))
	}
	*c.weightOf(&f) += f.weight
	f.sent, f.behind, f.readsBefore = p.now, c.urgentWeight+c.ordinaryWeight, c.reads.Load()
	c.flights = append(c.flights, f)
	if !c.isWriting {
		c.isWriting, c.isSmall = true, f.behind <= smallWrite && !f.teaches && c.socket.IsBuffered()
		c.nextWriter, p.writers = p.writers, c
	}
	// Asking a Sentinel group for its master may take longer than a caller should be kept.
	if f.isCarried && len(c.flights) == 1 && f.confirm == nil && c.borrow() {
		p.reader = c
	} else if c.isLent {
		c.endLoanLocked()
	}
}

// startWriting writes at once if that cannot wait for the server. Otherwise one that hangs would hold up the rest.
func (c *conn) startWriting(mayWrite bool) {
	if !mayWrite || !c.isSmall || c.writeSome(true) {
		c.batcher.workers.Go(func() {
			for c.writeSome(false) {
			}
		})
	}
}

// writeSome writes what has gathered, and reports whether there is more.
func (c *conn) writeSome(onlyIfSmall bool) (hasMore bool) {
	b := c.batcher
	b.mu.Lock()
	defer b.mu.Unlock()
	if onlyIfSmall && c.urgentWeight+c.ordinaryWeight > smallWrite {
		return true
	}
	out := c.out
	c.out = c.spare
	b.mu.Unlock()
	_, err := c.socket.Write(out)
	b.mu.Lock()
	c.spare = nil
	if cap(out) <= keptBytes {
		c.spare = out[:0]
	}
	if err != nil {
		c.breakLocked(err)
	}
	c.isWriting = len(c.out) > 0 && c.err == nil
	return c.isWriting
}
