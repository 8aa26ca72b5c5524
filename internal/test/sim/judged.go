package sim

import (
	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/test/sim/check"
	"github.com/redlock/redlock/internal/test/sim/model"
	"github.com/redlock/redlock/internal/test/sim/simredis"
	"github.com/redlock/redlock/internal/test/wire"
)

// A scriptCall is a call of the script as it is on the wire, and as its client meant it.
type scriptCall struct {
	simredis.Request
	meant model.Call
}

// encodeCall returns a call as the library would write it.
func encodeCall(meant model.Call) scriptCall {
	encoder := script.NewEncoder(meant.Prefix, meant.MaxTTL)
	commands, _ := wire.Commands(encoder.Append(nil, script.Call{Ops: meant.Ops, Wall: meant.Wall, Sweeps: meant.Sweeps, Identification: meant.Identification}))
	return scriptCall{simredis.NewRequest(commands[0]), meant}
}

// decodeCall returns the call that a client has written.
func decodeCall(command []string) scriptCall {
	c := wire.Decode(command)
	return scriptCall{simredis.NewRequest(command), model.Call{Ops: c.Ops, Prefix: c.Prefix, MaxTTL: c.MaxTTL, Wall: c.Wall, Sweeps: c.Sweeps, Identification: c.Identification}}
}

// runScript runs a call on a server, and judges it by the model.
func (w *world) runScript(server *simredis.Server, call scriptCall) (any, error) {
	var o model.Outcome
	watched := *server
	watched.Publish = func(channel, text string) {
		o.Messages = append(o.Messages, model.Message{Channel: channel, Text: text})
		w.mixReply(text)
		if server.Publish != nil {
			server.Publish(channel, text)
		}
	}
	if server.Refuse != nil {
		watched.Refuse = func(command string, args []string) string {
			text := server.Refuse(command, args)
			if text != "" {
				o.Refusals = append(o.Refusals, model.Refusal{Command: command, Text: text})
			}
			return text
		}
	}
	step := model.Before(server, call.meant)
	o.Result, o.Err = w.engine.Eval(&watched, call.Request)
	server.Commands = watched.Commands

	for _, rule := range model.Rules {
		w.report.Applied[rule] += len(call.meant.Ops)
	}
	step.Judge(o, func(rule check.Rule, detail string) { w.expect(rule, false, "%s", detail) })
	w.mixReply(o.Result)
	return o.Result, o.Err
}

// mixReply adds all of a reply to the digest.
func (w *world) mixReply(reply any) {
	switch reply := reply.(type) {
	case int64:
		w.mix(reply)
	case string:
		for i := range len(reply) {
			w.mix(int64(reply[i]))
		}
	case []any:
		for _, part := range reply {
			w.mixReply(part)
		}
		w.mix(int64(len(reply)))
	}
}
