package sim

import (
	"fmt"
	"slices"

	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/test/sim/simredis"
)

// trouble now and then has the server refuse commands, or puts rubbish in a key, until heal is called.
func (d *drill) trouble() (heal func()) {
	r := d.random
	if d.isTroubled = r.chance(0.25); !d.isTroubled {
		return func() {}
	}
	sound := d.server.Snapshot()
	switch r.IntN(9) {
	case 0:
		d.server.Role = pick(r, "slave", "replica")
		d.refuse("READONLY You can't write against a read only replica.", writeCommands...)
	case 1, 2, 3:
		d.refuse("NOPERM no permission", pick(r, d.refused...))
	case 4:
		d.runOutOfMemory()
	case 5:
		d.refuseToSet(d.keys[0].Lock)
	default:
		d.damage(&d.keys[0])
	}
	// What an operation has left halfway is for its client to take back, and a drill has none.
	return func() { d.server.Data, d.server.Refuse, d.server.Role = sound, nil, "" }
}

func (d *drill) refuse(text string, commands ...string) {
	d.server.Refuse = func(command string, _ []string) string {
		if slices.Contains(commands, command) {
			return text
		}
		return ""
	}
}

// refuseToSet is an ACL that lets the script write all keys but one.
func (d *drill) refuseToSet(key string) {
	d.server.Refuse = func(command string, args []string) string {
		if command == "SET" && args[0] == key {
			return "NOPERM no permission"
		}
		return ""
	}
}

// runOutOfMemory has the server refuse what needs more, as Redis does until a script has written anything.
func (d *drill) runOutOfMemory() {
	hasWritten := false
	d.server.Refuse = func(command string, _ []string) string {
		if !hasWritten && slices.Contains([]string{"SET", "SADD", "ZADD", "HSET", "HSETNX"}, command) {
			return "OOM command not allowed"
		}
		hasWritten = hasWritten || slices.Contains(writeCommands, command)
		return ""
	}
}

func (d *drill) damage(key *script.Key) {
	r, data, soon := d.random, d.server.Data, d.micros/1000+500
	add := func(name string, m simredis.Member) {
		if data[name] == nil {
			data[name] = &simredis.Entry{Type: simredis.SortedSet, Expiry: soon}
		}
		data[name].Add(m)
	}
	switch r.IntN(10) {
	case 9:
		delete(data, key.Holders())
	case 0, 1:
		data[pick(r, key.Line(), key.Barred(), key.Holders(), script.ShadowsKey(d.prefix, 0))] = &simredis.Entry{Text: "rubbish"}
	case 2, 3:
		data[key.Fence()] = pick(r, &simredis.Entry{Text: "rubbish"}, &simredis.Entry{Text: "1.5"}, &simredis.Entry{Type: simredis.Set})
	case 4, 5:
		score := float64(soon) + pick(r, 0, 0.5, 1e5, 1e5, 1e5+0.5)
		add(key.Holders(), simredis.Member{Name: pick(r, "rubbish", "#7", ":rubbish"), Score: score})
	case 6, 7:
		// Neither is damage: the first counts as lapsed, and the second wants a mode that this release does not know.
		ticket := fmt.Sprintf("%016d%s", 0, script.ClientID(9))
		add(key.Line(), simredis.Member{Name: pick(r, " rubbish", fmt.Sprintf("%045s", "x"), fmt.Sprint(ticket, soon, "later"), fmt.Sprint(" ", ticket[1:], soon))})
	default:
		if e := data[key.Lock]; e != nil {
			e.Expiry = 0
		}
	}
}
