package redlocktest

import (
	"bufio"
	"bytes"
	"strings"
	"sync"

	"github.com/alicebob/miniredis/v2/server"
	lua "github.com/yuin/gopher-lua"
	"github.com/yuin/gopher-lua/parse"

	"github.com/redlock/redlock/internal/script"
)

var compiledLockScript = sync.OnceValues(func() (*lua.FunctionProto, error) {
	source, _ := script.Source()
	return compile(source)
})

func compile(source string) (*lua.FunctionProto, error) {
	chunk, err := parse.Parse(strings.NewReader(source), "script")
	if err != nil {
		return nil, err
	}
	return lua.Compile(chunk, "script")
}

// An interpreter runs one script on the commands of a miniredis, one call at a time. miniredis's own EVAL makes a
// Lua state for each call and buffers for each command, and that is most of what a lock would cost.
// This one keeps them, and has only the parts of Redis's Lua that the library's script uses.
type interpreter struct {
	state    *lua.LState
	script   *lua.LFunction
	commands *server.Server
	peer     *server.Peer  // the script, as the commands see it
	replies  *bufio.Reader // of what they write to peer
}

func newInterpreter(compiled *lua.FunctionProto, commands *server.Server) *interpreter {
	state, buffer := lua.NewState(lua.Options{SkipOpenLibs: true}), new(bytes.Buffer)
	in := &interpreter{
		state: state, script: state.NewFunctionFromProto(compiled), commands: commands,
		peer: server.NewPeer(bufio.NewWriter(buffer)), replies: bufio.NewReader(buffer),
	}
	for _, open := range []lua.LGFunction{lua.OpenBase, lua.OpenTable, lua.OpenString, lua.OpenMath} {
		state.Push(state.NewFunction(open))
		state.Call(0, 0)
	}
	state.SetGlobal("redis", state.SetFuncs(state.NewTable(), map[string]lua.LGFunction{
		"pcall": in.pcall,
		"error_reply": func(*lua.LState) int {
			state.Push(in.tagged("err", state.CheckString(1)))
			return 1
		},
	}))
	return in
}

// eval runs the script for a client, and writes the reply to it.
func (in *interpreter) eval(client *server.Peer, keys, args []string) {
	in.peer.Ctx = client.Ctx // which has its database
	in.state.SetGlobal("KEYS", toList(in, keys))
	in.state.SetGlobal("ARGV", toList(in, args))
	if err := in.state.CallByParam(lua.P{Fn: in.script, NRet: 1, Protect: true}); err != nil {
		client.WriteError("ERR " + err.Error())
		return
	}
	writeReply(client, in.state.Get(-1))
	in.state.Pop(1)
}

func (in *interpreter) pcall(state *lua.LState) int {
	command := make([]string, state.GetTop())
	for i := range command {
		command[i] = state.CheckString(i + 1)
	}
	in.commands.Dispatch(in.peer, command)
	in.peer.Flush()
	if reply, err := server.ParseReply(in.replies); err != nil {
		state.Push(in.tagged("err", err.Error()))
	} else {
		state.Push(in.toLua(reply))
	}
	return 1
}

// toLua converts what [server.ParseReply] returns, by Redis's rules.
func (in *interpreter) toLua(reply any) lua.LValue {
	switch reply := reply.(type) {
	case int:
		return lua.LNumber(reply)
	case string:
		return lua.LString(reply)
	case server.Simple:
		return in.tagged("ok", string(reply))
	case []any:
		return toList(in, reply)
	}
	return lua.LFalse
}

func toList[T any](in *interpreter, items []T) lua.LValue {
	list := in.state.CreateTable(len(items), 0)
	for _, item := range items {
		list.Append(in.toLua(item))
	}
	return list
}

func (in *interpreter) tagged(tag, text string) lua.LValue {
	table := in.state.CreateTable(0, 1)
	table.RawSetString(tag, lua.LString(text))
	return table
}

// writeReply converts what a script returns, by Redis's rules.
func writeReply(client *server.Peer, value lua.LValue) {
	switch value := value.(type) {
	case lua.LNumber:
		client.WriteInt(int(value))
	case lua.LString:
		client.WriteBulk(string(value))
	case *lua.LTable:
		if text, failed := value.RawGetString("err").(lua.LString); failed {
			client.WriteError(string(text))
			return
		}
		if text, isStatus := value.RawGetString("ok").(lua.LString); isStatus {
			client.WriteInline(string(text))
			return
		}
		length := 0
		for value.RawGetInt(length+1) != lua.LNil {
			length++
		}
		client.WriteLen(length)
		for i := range length {
			writeReply(client, value.RawGetInt(i+1))
		}
	default:
		if value == lua.LTrue {
			client.WriteInt(1)
		} else {
			client.WriteNull()
		}
	}
}
