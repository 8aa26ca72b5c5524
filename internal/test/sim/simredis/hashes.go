package simredis

import (
	"maps"
	"slices"
	"strconv"

	lua "github.com/yuin/gopher-lua"
)

// Field is HGET. It replies with a string, or else with nil.
func (s *Server) Field(key, field string) any {
	e := s.Data[key]
	if e == nil {
		return nil
	} else if text, isThere := e.Fields[field]; isThere {
		return text
	}
	return nil
}

// fields returns those of the command's key, or else the reply for a key of another type.
func (c call) fields() (map[string]string, lua.LValue) {
	switch e := c.find(c.args[0]); {
	case e == nil:
		return nil, nil
	case e.Type != Hash:
		return nil, c.fail(wrongType)
	default:
		return e.Fields, nil
	}
}

func (c call) hget() lua.LValue {
	fields, failure := c.fields()
	if text, isThere := fields[c.args[1]]; isThere {
		return lua.LString(text)
	} else if failure != nil {
		return failure
	}
	return lua.LFalse
}

func (c call) hset() lua.LValue   { return c.setField(true) }
func (c call) hsetnx() lua.LValue { return c.setField(false) }

func (c call) setField(overwrites bool) lua.LValue {
	fields, failure := c.fields()
	if failure != nil {
		return failure
	}
	if fields == nil {
		fields = make(map[string]string)
		c.Data[c.args[0]] = &Entry{Type: Hash, Fields: fields}
	}
	before := len(fields)
	if _, isThere := fields[c.args[1]]; overwrites || !isThere {
		fields[c.args[1]] = c.args[2]
	}
	return integer(len(fields) - before)
}

func (c call) hdel() lua.LValue {
	fields, failure := c.fields()
	if failure != nil {
		return failure
	}
	before := len(fields)
	for _, field := range c.args[1:] {
		delete(fields, field)
	}
	if len(fields) == 0 {
		delete(c.Data, c.args[0])
	}
	return integer(before - len(fields))
}

// hrandfield always has WITHVALUES. Its sample is a run of the sorted fields, which starts where the clock says.
func (c call) hrandfield() lua.LValue {
	fields, failure := c.fields()
	if failure != nil {
		return failure
	}
	count, _ := strconv.Atoi(c.args[1])
	names, reply := slices.Sorted(maps.Keys(fields)), c.engine.state.CreateTable(2*count, 0)
	for i := range min(count, len(names)) {
		name := names[(int(c.micros%7919)+i)%len(names)]
		reply.Append(lua.LString(name))
		reply.Append(lua.LString(fields[name]))
	}
	return reply
}
