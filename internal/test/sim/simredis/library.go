package simredis

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	lua "github.com/yuin/gopher-lua"
)

// openLibraries loads gopher-lua's, and replaces the functions that are slow there, or differ from Lua's.
func (e *Engine) openLibraries() {
	state := e.state
	for _, open := range []lua.LGFunction{lua.OpenBase, lua.OpenTable, lua.OpenString, lua.OpenMath} {
		state.Push(state.NewFunction(open))
		state.Call(0, 0)
	}
	state.SetFuncs(state.G.Global, map[string]lua.LGFunction{"error": raise, "assert": assert, "tonumber": toNumber, "type": typeOf})
	state.SetFuncs(state.GetGlobal("string").(*lua.LTable), map[string]lua.LGFunction{"find": find, "match": match, "format": e.format})
	state.SetField(state.GetGlobal("math"), "huge", lua.LNumber(math.Inf(1)))
}

// raise stands in for gopher-lua's error, which closes every upvalue of the script, even under pcall.
func raise(state *lua.LState) int {
	panic(&lua.ApiError{Type: lua.ApiErrorRun, Object: state.Get(1), StackTrace: " "})
}

// assert is there for the same reason.
func assert(state *lua.LState) int {
	if !state.ToBool(1) {
		state.Remove(1)
		return raise(state)
	}
	return state.GetTop()
}

var typeNames = func() (names [lua.LTChannel + 1]lua.LValue) {
	for t := range names {
		names[t] = lua.LString(lua.LValueType(t).String())
	}
	return names
}()

func typeOf(state *lua.LState) int { return push(state, typeNames[state.CheckAny(1).Type()]) }

func toNumber(state *lua.LState) int {
	value := state.CheckAny(1)
	if text, isText := value.(lua.LString); isText {
		if number, ok := parseNumber(string(text)); ok {
			return push(state, lua.LNumber(number))
		}
	} else if value.Type() == lua.LTNumber {
		return push(state, value)
	}
	return push(state, lua.LNil)
}

func parseNumber(text string) (float64, bool) {
	if text == "" { // common, and strconv's error is an allocation
		return 0, false
	}
	number, err := strconv.ParseFloat(text, 64)
	return number, err == nil
}

// formatNumber is the "%.17g" of Redis.
func formatNumber(number float64) string {
	if number == math.Trunc(number) && math.Abs(number) < 1e17 {
		return strconv.FormatInt(int64(number), 10)
	}
	return strconv.FormatFloat(number, 'g', 17, 64)
}

// format is string.format, for one number, or for two with no integer verb.
func (e *Engine) format(state *lua.LState) int {
	layout, number := state.CheckString(1), float64(state.CheckNumber(2))
	if state.GetTop() > 2 {
		return push(state, lua.LString(fmt.Sprintf(layout, number, float64(state.CheckNumber(3)))))
	}
	isWhole := number == math.Trunc(number) && math.Abs(number) < 1e17
	switch {
	case strings.HasSuffix(layout, "d"):
		if e.server.Narrow && math.Abs(number) > math.MaxInt32 {
			number = math.MinInt32 // what x86 makes of a double that does not fit a long
		}
		return push(state, lua.LString(fmt.Sprintf(layout, int64(number))))
	case layout == "%.0f" && isWhole:
		return push(state, lua.LString(formatNumber(number)))
	case layout == "%013.0f" && isWhole && number >= 1e12:
		return push(state, lua.LString(formatNumber(number)))
	}
	return push(state, lua.LString(fmt.Sprintf(layout, number)))
}

// startOf returns the offset at which string.find or string.match begins.
func startOf(state *lua.LState, text string) int {
	start := state.OptInt(3, 1)
	if start < 0 {
		start += len(text) + 1
	}
	return min(max(start-1, 0), len(text))
}

func find(state *lua.LState) int {
	m := matcher{text: state.CheckString(1)}
	pattern, from := state.CheckString(2), startOf(state, m.text)
	var start, end int
	if lua.LVAsBool(state.Get(4)) {
		start, end = strings.Index(m.text[from:], pattern), -1
		if start >= 0 {
			start, end = from+start, from+start+len(pattern)
		}
	} else {
		start, end = m.search(pattern, from)
	}
	if end < 0 {
		return push(state, lua.LNil)
	}
	return push(state, integer(start+1)) + push(state, integer(end)) + m.pushCaptures(state)
}

func match(state *lua.LState) int {
	m := matcher{text: state.CheckString(1)}
	switch start, end := m.search(state.CheckString(2), startOf(state, m.text)); {
	case end < 0:
		return push(state, lua.LNil)
	case m.captured == 0:
		return push(state, lua.LString(m.text[start:end]))
	}
	return m.pushCaptures(state)
}

func (m *matcher) pushCaptures(state *lua.LState) int {
	for _, c := range m.captures[:m.captured] {
		state.Push(lua.LString(m.text[c.start:c.end]))
	}
	return m.captured
}
