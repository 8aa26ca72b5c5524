package wire

import (
	"strconv"
	"strings"
	"time"

	"github.com/redlock/redlock/internal/script"
)

// A Call is an EVAL or EVALSHA of the lock's script, as lua/batch.lua describes it.
type Call struct {
	script.Call
	Prefix string
	MaxTTL time.Duration
}

// layouts names the arguments of each operation: Value, Millis, Number, Other, Ticket, moDe, Permit, or one to skip.
var layouts = map[byte]string{
	'A': "VMNT", 'W': "VN", 'N': "VM", 'P': "VMN", 'R': "VT", 'F': "VMN", 'X': "VTN", 'S': "VOM", 'Q': "VON", 'B': "VO", 'U': "VMON",
	'J': "TDM", 'K': "TDM", 'L': "TDM", 'I': "TDM", 'C': "", 'T': "VMN",
	'a': "VMDPT", 'r': "VMDPT", 'n': "VMDPN", 'p': "VMDPN", 'f': "VMDPN",
}

// Decode returns what a command asks for. What an operation does not send stays zero, but that Millis is then the TTL which
// its value states. Its slot is 0.
func Decode(command []string) Call {
	keyCount := int(number(command[2]))
	keys, args := command[3:3+keyCount], command[3+keyCount:]
	plan, settings := args[0], strings.SplitN(args[1], " ", 6)
	c := Call{Prefix: strings.TrimSuffix(settings[5], script.Reserved), MaxTTL: time.Duration(number(settings[3])) * time.Millisecond}
	c.Teaches, c.Wall, c.Seen = command[0] == "eval", 1000*number(settings[2]), settings[4]
	c.Identify, c.Announce, c.Sweeps = settings[0] == "identify" || settings[0] == "announce", settings[0] == "announce", settings[0] == "sweep"
	keys, args = keys[number(settings[1])+1:], args[2:]
	for ; plan != ""; plan = plan[3:] {
		key := script.NewKey(c.Prefix, strings.TrimPrefix(keys[0], c.Prefix))
		op := &script.Op{Verb: script.Verb(strings.ToUpper(plan[:1])[0]), Args: &script.Args{Key: &key}}
		for i, arg := range args[:plan[2]-'0'] {
			set(op, layouts[plan[0]][i], arg)
		}
		if ttl, _, ours := script.ParseValue(op.Args.Value); ours && op.Args.Millis == "" {
			op.Args.Millis = script.Millis(ttl)
		}
		c.Ops, keys, args = append(c.Ops, op), keys[plan[1]-'0':], args[plan[2]-'0':]
	}
	return c
}

func set(op *script.Op, field byte, arg string) {
	switch a := op.Args; field {
	case 'V':
		a.Value = arg
	case 'M':
		a.Millis = arg
	case 'N':
		op.Number = number(arg)
	case 'O':
		op.Other = arg
	case 'T':
		a.Ticket = arg
	case 'P':
		a.Permit = int(number(arg))
	case 'D':
		a.Mode = script.Mode(number(strings.TrimPrefix(arg, "permits:")))
		if arg == "readers" {
			a.Mode = script.Readers
		}
	}
}

// number is 0 for text that is none.
func number(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64)
	return n
}
