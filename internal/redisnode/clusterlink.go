package redisnode

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/uptime"
)

// maxRedirects is how often a request follows a shard's word that another has its slot.
const maxRedirects = 2

var errMoving = errors.New("TRYAGAIN the key's slot is being moved")

// redirect returns where a shard has sent a call that it did not run, because another has its slot.
func redirect(err error) (addr string, redirected bool) {
	if addr, moved := redis.IsMovedError(err); moved {
		return addr, true
	}
	return redis.IsAskError(err)
}

// isMoving reports whether a call did not run because its slot is elsewhere, or on its way.
func isMoving(err error) bool {
	_, redirected := redirect(err)
	return redirected || redis.IsTryAgainError(err)
}

// A clusterLink carries the batches of one shard's queue. It sends each request to wherever its slot is by
// then, so it has a wire to other shards too, for a while after the first batch or a move.
type clusterLink struct {
	*clusterNode
	shard int
	judge Judge
	wires map[string]*wire // by address
	last  *wire
}

// A parcel is the part of a batch that goes to one shard.
type parcel struct {
	to        endpoint
	positions []int // in the batch
	sent      bool
	err       error
}

// addTo puts a position in the parcel for an endpoint.
func addTo(parcels []parcel, to endpoint, position int) []parcel {
	i := slices.IndexFunc(parcels, func(p parcel) bool { return p.to.addr == to.addr })
	if i < 0 {
		i, parcels = len(parcels), append(parcels, parcel{to: to})
	}
	parcels[i].positions = append(parcels[i].positions, position)
	return parcels
}

func (l *clusterLink) RoundTrip() time.Duration {
	if l.last == nil {
		return 0
	}
	return l.last.RoundTrip()
}

func (l *clusterLink) Close() {
	for _, w := range l.wires {
		w.Close()
	}
}

func (l *clusterLink) Exchange(ops []*script.Op, answers []Answer, deadline time.Time) (sent bool, err error) {
	if err := l.loadMap(); err != nil {
		return false, err
	}
	if len(ops) == 0 {
		addr := l.addrOf(l.shard)
		if m := l.lastLayout().masters[addr]; m.redis != nil {
			return l.wireTo(m.endpoint, m.home).Exchange(nil, nil, deadline)
		}
		return false, errMoving
	}

	var parcels []parcel
	for i, op := range ops {
		shard, mapErr := l.masterOf(context.Background(), op.Args.Key.Slot)
		if mapErr != nil {
			err = classify(mapErr)
			answers[i] = Failed(err)
			continue
		}
		parcels = addTo(parcels, endpoint{shard, shard.Options().Addr}, i)
	}
	isAnswered, isStale := false, err != nil
	for hop := 0; len(parcels) > 0; hop++ {
		l.deliver(parcels, ops, answers, deadline)
		var next []parcel
		for _, p := range parcels {
			sent, err, isAnswered = sent || p.sent, cmp.Or(p.err, err), isAnswered || p.err == nil
			// A hung master sends no redirect, so go-redis would take a minute to find its successor.
			isStale = isStale || p.err != nil
			next = l.follow(next, &p, answers, hop == maxRedirects)
		}
		parcels, isStale = next, isStale || len(next) > 0
	}
	if isStale {
		l.mapper.ReloadState(context.Background())
	}
	l.closeStrayWires()
	if isAnswered {
		return true, nil
	}
	return sent, err
}

// follow adds the requests that a shard has redirected to the next parcels. It sends no ASKING: while a slot
// is on its way, neither shard would run a script of whose keys some are missing.
func (l *clusterLink) follow(next []parcel, p *parcel, answers []Answer, isLast bool) []parcel {
	for _, i := range p.positions {
		if answers[i].Err == nil {
			continue
		}
		switch addr, redirected := redirect(answers[i].Err); {
		case redirected && isLast:
			answers[i] = Failed(errMoving)
		case redirected:
			next = addTo(next, l.redirected(p.to, addr), i)
		}
	}
	return next
}

// deliver sends all parcels at once.
func (l *clusterLink) deliver(parcels []parcel, ops []*script.Op, answers []Answer, deadline time.Time) {
	var others sync.WaitGroup
	defer others.Wait()
	for i := range parcels {
		p := &parcels[i]
		w := l.wireTo(p.to, ops[p.positions[0]].Args.Key.Slot)
		if i < len(parcels)-1 {
			others.Go(func() { p.deliver(w, ops, answers, deadline) })
		} else {
			p.deliver(w, ops, answers, deadline)
		}
	}
}

func (p *parcel) deliver(w *wire, batch []*script.Op, all []Answer, deadline time.Time) {
	slices.SortStableFunc(p.positions, func(a, b int) int { return batch[a].Args.Key.Slot - batch[b].Args.Key.Slot })
	ops, answers := make([]*script.Op, len(p.positions)), make([]Answer, len(p.positions))
	for i, position := range p.positions {
		ops[i] = batch[position]
	}
	p.sent, p.err = w.Exchange(ops, answers, deadline)
	for i, position := range p.positions {
		if all[position] = answers[i]; p.err != nil {
			all[position] = Failed(p.err)
		}
	}
}

// wireTo returns the wire to a shard that has a slot. Until the map knows the shard, that slot is its home:
// this can only misplace the record of a promotion, which makes another client wait longer.
func (l *clusterLink) wireTo(to endpoint, slot int) *wire {
	if m, isMapped := l.layoutWith(to.addr, slot).masters[to.addr]; isMapped {
		slot = m.home
	}
	w := l.wires[to.addr]
	if w == nil {
		w = newWire(&l.Config, func(c uptime.Contact, promotionAge func() script.Reply) (Eligibility, *script.Note) {
			c.Addr, c.Generation = to.addr, l.lastLayout().generation
			return l.judge(c, promotionAge)
		}, func() Conn {
			return &conn{find: func(ctx context.Context) (endpoint, error) { return l.locate(ctx, to) }, timeout: l.Timeout}
		})
		w.isShard, l.wires[to.addr] = true, w
	}
	if l.last = w; !script.HasHashTag(l.Prefix) { // which puts every record in one slot, under slot 0's name
		w.home = slot
	}
	return w
}

func (l *clusterLink) closeStrayWires() {
	if len(l.wires) == 1 {
		return
	}
	for addr, w := range l.wires {
		if w != l.last && l.now().Sub(w.answered) > shortestRest && (w.conn == nil || !w.answered.IsZero()) {
			w.Close()
			delete(l.wires, addr)
		}
	}
}
