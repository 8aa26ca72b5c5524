package sim

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/test/sim/model"
	"github.com/redlock/redlock/internal/test/sim/simredis"
)

// A drill gives one server calls in any order, as if any request could be late by any time, and moves its clock
// to the very milliseconds at which something ends. Clients would take years to get there. Only the model judges it.
type drill struct {
	*world
	server simredis.Server
	micros int64
	lead   time.Duration // of the server's clock, on its clients'
	keys   []script.Key
	// secondKey is the share of the operations that are not about the first.
	secondKey float64
	theme
	holders []script.Args
	tries   []script.Op // each with the value of its handle
	waiters []script.Args

	isTroubled bool
}

// A seed begins with so many drills of so many calls.
const drills, callsPerDrill = 16, 90

// drillsName has the drills run by themselves, as if they were a scene.
const drillsName = "drills"

// drillTrust is the MaxTTL of a drill's clients, and the trust of most of its values.
const drillTrust = 2 * time.Second

func (w *world) runDrills() {
	w.prefix = pick(w.random, "", "app:")
	for range drills {
		d := newDrill(w)
		for range callsPerDrill {
			d.disturb()
			heal := d.trouble()
			d.call()
			heal()
		}
	}
	newDrill(w).slowScript()
	newDrill(w).sweepHeap()
	newDrill(w).restoreUnshaded()
	newDrill(w).evictHandle()
	if len(w.options.Only) > 0 {
		w.totals.add(kinds, "Calls of a drill", drills*callsPerDrill) // so that such a run ends
	}
}

func newDrill(w *world) *drill {
	r := w.random
	d := &drill{world: w, micros: pick(r, dawn, dawn, dawn, dawn-(2*365*day).Microseconds())}
	d.server = simredis.Server{Clock: func() int64 { return d.micros }, Started: d.micros - 5e6, RunID: "a1", ReplID: "b1", Data: simredis.Data{}}
	d.keys = []script.Key{script.NewKey(w.prefix, "{drill}a"), script.NewKey(w.prefix, "{drill}b")}
	d.theme, d.secondKey = drawTheme(r), pick(r, 0.05, 0.1, 0.5)
	for range 3 + r.IntN(4) {
		d.holders = append(d.holders, d.newHolder(pick(r, d.modes...), ""))
	}
	for _, h := range d.holders[:2] {
		for range 2 {
			d.tries = append(d.tries, script.Op{Args: new(d.newHolder(script.Exclusive, h.Value)), Other: h.Value})
		}
	}
	for i := range 2 + r.IntN(6) {
		client := pick(r, script.ClientID(1), script.ClientID(int64(i)), script.ClientID(int64(i)))
		d.waiters = append(d.waiters, script.Args{Mode: pick(r, d.modes...), Ticket: fmt.Sprintf("%016d%s", i+1, client)})
	}
	return d
}

func (d *drill) newHolder(mode script.Mode, claims string) script.Args {
	trust := pick(d.random, drillTrust, drillTrust, drillTrust/2, drillTrust+ms, 2*drillTrust)
	t := script.Token{Lasts: pick(d.random, 0, 0, 10*drillTrust), Claims: claims}
	if claims != "" {
		t.Lasts = max(t.Lasts, script.Lasts(claims))
	}
	for i := range t.Random {
		t.Random[i] = byte(d.Uint32())
	}
	millis := script.Millis(trust)
	return script.Args{Mode: mode, Permit: d.IntN(min(max(mode.Permits(), 1), 4)), Value: script.NewValue(t, millis, "drill"), Millis: millis}
}

// disturb lets time pass, and now and then does what a fault or an operator would.
func (d *drill) disturb() {
	r, data, key := d.random, d.server.Data, &d.keys[0]
	switch r.IntN(70) {
	case 16, 17, 18, 19, 20, 21, 22, 23, 24, 25:
		d.forget(key)
	case 0:
		d.micros -= pick(r, time.Hour, r.between(0, drillTrust), ms).Microseconds()
	case 1:
		step := pick(r, ms, -ms, 2*ms, -2*ms, time.Hour, r.between(-drillTrust, drillTrust).Truncate(ms))
		d.server.Rebase(step)
		d.micros += step.Microseconds()
	case 2:
		delete(data, pick(r, key.Lock, key.Lock, key.Fence(), key.Barred()))
	case 3:
		entry := pick(r, simredis.Entry{Text: "another library's"}, simredis.Entry{Type: simredis.Set}, simredis.Entry{Text: d.prefix + script.Reserved + "permits:"},
			simredis.Entry{Text: strings.Repeat("7", 40)})
		entry.Expiry = d.micros/1000 + 300
		data[key.Lock] = &entry
	case 14:
		if e := data[key.Lock]; e != nil && script.IsOwn(e.Text) {
			e.Expiry = 0
		}
	case 15:
		data[pick(r, script.MaxTTLKey(d.prefix, 0), script.PromotionKey(d.prefix, 0))] = &simredis.Entry{Type: simredis.Set}
	case 4:
		counter := pick(r, 0, 1, d.micros, d.micros+day.Microseconds(), d.micros-day.Microseconds(), d.micros+3*day.Microseconds(), 1<<53-3, 1<<53-1)
		data[key.Fence()] = &simredis.Entry{Text: strconv.FormatInt(counter, 10)}
	case 5:
		d.server.RunID, d.server.FormerReplID, d.server.ReplID = pick(r, "a1", "a2"), pick(r, "", "b0", "b0"), pick(r, "b1", "b2", "")
	case 6, 7, 8, 9, 10, 11, 12, 13:
		d.micros = max(d.micros, (pick(r, d.endings()...)+pick[int64](r, -1, 0, 0, 0, 1))*1000)
	default:
		d.micros += pick(r, 0, 0, ms, r.between(0, 100*ms)).Microseconds()
	}
}

// endings returns the next few times, in milliseconds, at which something expires or changes its kind.
func (d *drill) endings() []int64 {
	const usualPlace, longestPlace = 1200, 30_000
	now := d.micros / 1000
	var times []int64
	for _, name := range slices.Sorted(maps.Keys(d.server.Data)) {
		e := d.server.Data[name]
		times = append(times, e.Expiry, e.Expiry-drillTrust.Milliseconds(), e.Expiry-(drillTrust+script.SessionLength).Milliseconds())
		for _, field := range slices.Sorted(maps.Keys(e.Fields)) {
			var ends, byClient int64
			_, _ = fmt.Sscan(e.Fields[field], &ends, &byClient) // the marker has neither
			times = append(times, ends, byClient+d.lead.Milliseconds())
		}
		for _, m := range e.Members {
			times = append(times, int64(m.Score))
			if strings.Contains(name, "}line:") && len(m.Name) >= 45 {
				lapses, _ := strconv.ParseInt(m.Name[32:45], 10, 64)
				times = append(times, lapses, lapses-usualPlace, lapses-longestPlace)
			}
		}
	}
	times = slices.DeleteFunc(times, func(t int64) bool { return t < now || t > now+time.Minute.Milliseconds() })
	slices.Sort(times)
	return append(times[:min(len(times), 4)], now)
}

func (d *drill) call() {
	r, most := d.random, pick(d.random, 1, 1, 1, 2, 3, 5)
	if d.isTroubled {
		most = 1 // the model cannot follow an operation that fails halfway
	}
	meant := model.Call{Prefix: d.prefix, MaxTTL: pick(r, drillTrust, drillTrust, drillTrust, drillTrust/4, 0), Wall: d.wall()}
	meant.Identify = r.chance(0.12)
	meant.Announce = meant.Identify && r.chance(0.6)
	if meant.Identify {
		meant.Seen = pick(r, "", d.markerID(), d.markerID(), "a1:0/5", "b9:0/5")
	}
	switch {
	case !meant.Identify && r.chance(0.04):
		meant.Sweeps = true
	case meant.Identify && r.chance(0.7): // as a client does, though the script takes operations beside it
	case r.chance(0.04):
		note := script.Note{Age: r.between(0, time.Minute), OtherAge: pick(r, -1, 0, time.Minute)}
		meant.Ops = []*script.Op{note.Op(d.prefix, 0, d.server.RunID)}
	case r.chance(d.successions): // as when a mutex passes to the next in line
		for range r.IntN(3) {
			meant.Ops = append(meant.Ops, d.newOp(pick(r, script.Join, script.Leave), &d.keys[0]))
		}
		meant.Ops = append(meant.Ops, d.newOp(script.Release, &d.keys[0]))
	default:
		for range most {
			meant.Ops = append(meant.Ops, d.newOp(pick(r, d.verbs...), &d.keys[oneIf(r.chance(d.secondKey))]))
		}
	}
	_, _ = d.runScript(&d.server, encodeCall(meant)) // it records any error
}

// slowScript has time pass between a script's commands, which the model does not allow for. A writer that is refused
// must not take that for a move between clocks, and change a reader's expiry.
func (d *drill) slowScript() {
	key := &d.keys[0]
	acquire := func(mode script.Mode) int64 {
		holder := d.newHolder(mode, "")
		holder.Key = key
		ops := []*script.Op{{Verb: script.Acquire, Args: &holder, Number: d.micros}}
		_, err := d.engine.Eval(&d.server, encodeCall(model.Call{Ops: ops, Prefix: d.prefix, MaxTTL: drillTrust, Wall: d.micros}).Request)
		d.expectError(model.TrueReplies, "a slow script", err, nil)
		return d.server.Data[key.Lock].Expiry
	}
	before := acquire(script.Readers)
	d.server.PerCommand = d.between(ms, 5*ms)
	after := acquire(script.Exclusive)
	d.expect(model.OwnChanges, after == before, "a slow refusal has moved a reader's expiry by %d ms", after-before)
}

// newOp draws an operation that some client could have sent.
func (d *drill) newOp(verb script.Verb, key *script.Key) *script.Op {
	r := d.random
	holder, waiter, try := d.likelyHolder(key), pick(r, d.waiters...), pick(r, d.tries...)
	if verb == script.Acquire || verb == script.Repair {
		holder = pick(r, d.holders...)
	}
	waiter.Ticket = strconv.Itoa(slices.IndexFunc(d.keys, func(k script.Key) bool { return k.Name == key.Name })) + waiter.Ticket[1:]
	if waiter.Mode == holder.Mode && r.chance(0.5) {
		holder.Ticket = waiter.Ticket
	}
	counter := d.micros
	if e := d.server.Data[key.Fence()]; e != nil && len(e.Text) > 2 && e.Text < "9" {
		counter, _ = strconv.ParseInt(e.Text, 10, 64)
	}
	now := d.micros / 1000 * 1000
	op := &script.Op{Verb: verb, Args: &holder, Number: pick(r, now, now, counter, counter, now+day.Microseconds(), counter+day.Microseconds()) + pick[int64](r, -1, 0, 1)}
	life := script.Lasts(holder.Value)

	switch verb {
	case script.Renew:
		holder.Millis = pick(r, holder.Millis, script.Millis(life), "1")
	case script.Force:
		op.Number = pick[int64](r, 50, 300)
	case script.WriteBack, script.Lapse:
		holder.Mode = script.Exclusive
		if verb == script.Lapse {
			op.Number = pick(r, 1, drillTrust.Milliseconds(), life.Milliseconds())
		}
	case script.Swap:
		op.Other, op.Args = holder.Value, &script.Args{Value: try.Other, Millis: script.Millis(script.Lasts(try.Other))}
	case script.Spend:
		op.Args, op.Other, op.Number = &script.Args{Value: try.Other, Millis: "300"}, try.Args.Value, drillTrust.Milliseconds()
	case script.Claim, script.Restore:
		op.Args, op.Other = new(*try.Args), try.Other
	case script.Join, script.Peek, script.Leave, script.Inspect, script.Clean:
		op.Args = &waiter
		waiter.Millis = pick(r, "1200", "1200", "1200", "1", "300", "1201", "5000", "30000")
		if verb == script.Peek && r.chance(0.3) {
			waiter.Ticket = ""
		}
	}
	op.Args.Key = key
	return op
}

// likelyHolder mostly returns whoever has a key as its writer, since most operations do nothing for a stranger.
func (d *drill) likelyHolder(key *script.Key) script.Args {
	holder, e := pick(d.random, d.holders...), d.server.Data[key.Lock]
	if e == nil || !script.IsOwn(e.Text) || d.chance(0.3) {
		return holder
	}
	trust, _, _ := script.ParseValue(e.Text)
	return script.Args{Value: e.Text, Millis: script.Millis(trust)}
}
