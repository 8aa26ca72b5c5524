package sim

import (
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/test/sim/model"
	"github.com/redlock/redlock/internal/test/sim/simredis"
)

// wall is the clock of a drill's next client.
func (d *drill) wall() int64 {
	return d.micros - (d.lead + pick(d.random, 0, 0, 0, 0, 0, 0, ms, -ms, 300*ms)).Microseconds()
}

func (d *drill) markerID() string {
	text, _ := d.server.Field(script.ShadowsKey(d.prefix, 0), script.Reserved).(string)
	return script.Marker{Text: text}.ID()
}

// forget has the server lose something, or say that it may have.
func (d *drill) forget(key *script.Key) {
	r, server, shadows := d.random, &d.server, script.ShadowsKey(d.prefix, 0)
	switch r.IntN(15) {
	case 14: // an older release has resumed a handle, and its record has been evicted
		delete(server.Data, strings.Replace(key.Barred(), "}barred:", "}resumed:", 1))
	case 12: // someone has tampered with the values in the shadows
		if hash := server.Data[shadows]; hash != nil {
			for field, text := range hash.Fields {
				hash.Fields[field] = strings.Replace(text, " redlock:", " other:", 1)
			}
		}
	case 0, 1, 2, 3:
		server.Evicted = pick(r, 0, 1, 10)
		delete(server.Data, key.Lock)
	case 4:
		delete(server.Data, key.Holders())
		if r.chance(0.5) {
			delete(server.Data, key.Lock)
		}
	case 5, 6:
		step := pick(r, r.between(0, 2*drillTrust), drillTrust, time.Hour)
		d.micros, d.lead = d.micros+step.Microseconds(), d.lead+step
	case 7: // which leaves the holders as an older release has them
		if hash := server.Data[shadows]; hash != nil {
			maps.DeleteFunc(hash.Fields, func(field, _ string) bool { return field != script.Reserved })
		}
	case 8:
		delete(server.Data, shadows)
	case 9:
		server.Flushes, server.Swaps = pick(r, 0, 0, 1, 2), pick(r, 0, 0, 0, 1)
	case 10, 13:
		server.IsShard, server.Policy, server.MaxMemory = r.chance(0.5), pick(r, "noeviction", "volatile-lru", "allkeys-lru", "allkeys-lfu"), pick(r, 0, 1<<20)
	default: // a client of an older release has renewed
		if set, lock := server.Data[key.Holders()], server.Data[key.Lock]; set != nil && lock != nil && strings.Contains(lock.Text, script.Reserved) {
			set.Expiry = lock.Expiry
		}
	}
}

// sweepHeap has more shadows end than one sweep removes. At first their set of holders is out of reach, as while its slot moves.
func (d *drill) sweepHeap() {
	fields := make(map[string]string)
	for i := range script.FullSweep + 20 + d.IntN(40) {
		fields[fmt.Sprint(d.prefix, i)] = "1 1  " + d.holders[0].Value
	}
	d.server.Data[script.ShadowsKey(d.prefix, 0)] = &simredis.Entry{Type: simredis.Hash, Fields: fields}
	set := d.keys[0].Holders()
	fields[set], d.server.Data[set] = "1 1 key "+d.keys[0].Lock, &simredis.Entry{Type: simredis.SortedSet}
	d.refuse("NOPERM no permission", "PTTL")
	for i := range 4 {
		if i == 2 {
			d.server.Refuse = nil
		}
		_, _ = d.runScript(&d.server, encodeCall(model.Call{Prefix: d.prefix, Sweeps: true, Wall: d.micros})) // it records any error
	}
}

// restoreUnshaded undoes a claim whose shadow has gone.
func (d *drill) restoreUnshaded() {
	try := d.tries[0]
	try.Verb, try.Args.Key = script.Restore, &d.keys[0]
	d.server.Data[d.keys[0].Lock] = &simredis.Entry{Text: try.Args.Value, Expiry: d.micros/1000 + 500}
	_, _ = d.runScript(&d.server, encodeCall(model.Call{Ops: []*script.Op{&try}, Prefix: d.prefix, Wall: d.micros})) // it records any error
}

// evictHandle takes a key away after its swap, and goes on with the operations of a hand-over.
func (d *drill) evictHandle() {
	r, key, try := d.random, &d.keys[0], d.tries[0]
	run := func(op *script.Op) {
		op.Args.Key = key
		_, _ = d.runScript(&d.server, encodeCall(model.Call{Ops: []*script.Op{op}, Prefix: d.prefix, Wall: d.micros})) // it records any error
	}
	lease := d.newHolder(script.Exclusive, "")
	run(&script.Op{Verb: script.Acquire, Args: &lease, Number: d.micros})
	run(&script.Op{Verb: script.Swap, Args: &script.Args{Value: try.Other, Millis: script.Millis(script.Lasts(try.Other))}, Other: lease.Value})
	delete(d.server.Data, key.Lock)
	d.server.Evicted = pick(r, 0, 1, 1, 1)
	if r.chance(0.3) { // an older release has resumed it, and that record has been evicted too
		delete(d.server.Data, strings.Replace(key.Barred(), "}barred:", "}resumed:", 1))
	}
	for range 3 {
		d.micros += r.between(0, 100*ms).Microseconds()
		next := pick(r, try, try, pick(r, d.tries...))
		run(&script.Op{Verb: pick(r, script.Claim, script.Claim, script.Restore), Args: new(*next.Args), Other: next.Other, Number: d.micros})
	}
}
