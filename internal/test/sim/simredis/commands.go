package simredis

import (
	"cmp"
	"fmt"
	"strconv"

	lua "github.com/yuin/gopher-lua"
)

// A call is one command under way, with its arguments after the name.
type call struct {
	*Server
	engine *Engine
	args   []string
}

// commands has all that a script may call. Each replies as redis.pcall does. To add one, list it here, and
// in the differential test.
var commands = map[string]func(call) lua.LValue{
	"DEL": call.del, "EXISTS": call.exists, "GET": call.get, "SET": call.set,
	"PEXPIRE": call.pexpire, "PERSIST": call.persist, "PTTL": call.pttl,
	"HDEL": call.hdel, "HGET": call.hget, "HRANDFIELD": call.hrandfield, "HSET": call.hset, "HSETNX": call.hsetnx,
	"INFO": call.info, "PUBLISH": call.publish, "TIME": call.time,
	"SADD": call.sadd, "SISMEMBER": call.sismember,
	"ZADD": call.zadd, "ZCARD": call.zcard, "ZRANGE": call.zrange, "ZREM": call.zrem, "ZSCORE": call.zscore,
	"ZREMRANGEBYLEX": call.zremrangebylex, "ZREMRANGEBYSCORE": call.zremrangebyscore,
}

const (
	wrongType  = "WRONGTYPE Operation against a key holding the wrong kind of value"
	noKey      = "ERR Wrong number of args calling Redis command from script"
	notInteger = "ERR value is not an integer or out of range"
)

// small saves an allocation for most integer replies.
var small = [...]lua.LValue{lua.LNumber(0), lua.LNumber(1)}

func integer[T int | int64](n T) lua.LValue {
	if n == 0 || n == 1 {
		return small[n]
	}
	return lua.LNumber(n)
}

func (c call) fail(text string) lua.LValue { return c.engine.tagged("err", text) }

func (c call) exists() lua.LValue {
	if len(c.args) == 0 {
		return c.fail(noKey)
	}
	n := 0
	for _, key := range c.args {
		if c.find(key) != nil {
			n++
		}
	}
	return integer(n)
}

func (c call) del() lua.LValue {
	if len(c.args) == 0 {
		return c.fail(noKey)
	}
	n := 0
	for _, key := range c.args {
		if c.find(key) != nil {
			delete(c.Data, key)
			n++
		}
	}
	return integer(n)
}

func (c call) get() lua.LValue {
	switch e := c.find(c.args[0]); {
	case e == nil:
		return lua.LFalse
	case e.Type != String:
		return c.fail(wrongType)
	default:
		return lua.LString(e.Text)
	}
}

func (c call) set() lua.LValue {
	var expiry int64
	var onlyNew, wantsOld, keepsTTL bool
	for i := 2; i < len(c.args); i++ {
		switch option := c.args[i]; option {
		case "NX":
			onlyNew = true
		case "GET":
			wantsOld = true
		case "KEEPTTL":
			keepsTTL = true
		case "PX", "PXAT":
			i++
			var err error
			if expiry, err = strconv.ParseInt(c.args[i], 10, 64); err != nil {
				return c.fail(notInteger)
			} else if expiry <= 0 {
				return c.fail("ERR invalid expire time in 'set' command")
			}
			if option == "PX" {
				expiry += c.millis()
			}
		default:
			return c.fail("ERR the simulated SET has no option " + option)
		}
	}
	e, reply := c.find(c.args[0]), c.engine.ok
	switch {
	case wantsOld:
		reply = c.get()
		if e != nil && (e.Type != String || onlyNew) {
			return reply
		}
	case onlyNew && e != nil:
		return lua.LFalse
	}
	if e == nil {
		e = new(Entry)
		c.Data[c.args[0]] = e
	}
	if keepsTTL {
		expiry = e.Expiry
	}
	*e = Entry{Text: c.args[1], Expiry: expiry}
	return reply
}

func (c call) pexpire() lua.LValue {
	millis, err := strconv.ParseInt(c.args[1], 10, 64)
	if err != nil {
		return c.fail(notInteger)
	}
	e := c.find(c.args[0])
	if e == nil {
		return integer(0)
	}
	if e.Expiry = c.millis() + millis; e.Expiry <= c.millis() {
		delete(c.Data, c.args[0])
	}
	return integer(1)
}

func (c call) persist() lua.LValue {
	e := c.find(c.args[0])
	if e == nil || e.Expiry == 0 {
		return integer(0)
	}
	e.Expiry = 0
	return integer(1)
}

func (c call) pttl() lua.LValue {
	switch e := c.find(c.args[0]); {
	case e == nil:
		return integer(-2)
	case e.Expiry == 0:
		return integer(-1)
	default:
		return integer(e.Expiry - c.millis())
	}
}

func (c call) time() lua.LValue {
	reply := c.engine.state.CreateTable(2, 0)
	reply.RawSetInt(1, lua.LString(strconv.FormatInt(c.micros/1e6, 10)))
	reply.RawSetInt(2, lua.LString(strconv.FormatInt(c.micros%1e6, 10)))
	return reply
}

func (c call) info() lua.LValue {
	switch c.args[0] {
	case "server":
		uptime, mode := c.micros/1e6-c.Started/1e6, "standalone" // Redis subtracts whole seconds
		if c.IsShard {
			mode = "cluster"
		}
		return lua.LString("redis_mode:" + mode + "\r\nrun_id:" + c.RunID + "\r\nuptime_in_seconds:" + strconv.FormatInt(uptime, 10) + "\r\n")
	case "cluster":
		return lua.LString(map[bool]string{false: "cluster_enabled:0\r\n", true: "cluster_enabled:1\r\n"}[c.IsShard])
	case "stats":
		return lua.LString(fmt.Sprintf("# Stats\r\nevicted_keys:%d\r\n", c.Evicted))
	case "memory":
		return lua.LString(fmt.Sprintf("# Memory\r\nmaxmemory:%d\r\nmaxmemory_policy:%s\r\n", c.MaxMemory, cmp.Or(c.Policy, "noeviction")))
	case "commandstats":
		text := "# Commandstats\r\n"
		for i, calls := range [...]int{c.Flushes / 2, c.Flushes - c.Flushes/2, c.Swaps} {
			if calls > 0 {
				text += fmt.Sprintf("cmdstat_%s:calls=%d,usec=1\r\n", [...]string{"flushall", "flushdb", "swapdb"}[i], calls)
			}
		}
		return lua.LString(text)
	}
	former := cmp.Or(c.FormerReplID, "0000000000000000000000000000000000000000")
	role := "role:" + cmp.Or(c.Role, "master") + "\r\n"
	if c.ReplID == "" {
		return lua.LString(role)
	}
	return lua.LString(role + "master_replid:" + c.ReplID + "\r\nmaster_replid2:" + former + "\r\n")
}

func (c call) publish() lua.LValue {
	if c.Publish != nil {
		c.Publish(c.args[0], c.args[1])
	}
	return integer(0)
}
