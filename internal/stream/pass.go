package stream

import "time"

// A pass is one look at all the streams. It collects what must not be done under the batcher's mutex.
type pass struct {
	now      time.Time
	wall     int64 // see [Time]
	failures []failure
	outcomes []observation
	// writers has the first of the connections that it has to write to, which link to each other.
	writers *conn
	carried Request // of the caller that makes the pass, if one does
	reader  *conn   // on which that caller reads its reply
}

type failure struct {
	request Request
	node    int
	answer  Answer
}

type observation struct {
	node *Node
	Outcome
}

// A reach says how far a request has got that has no reply.
type reach bool

const (
	unsent     reach = false
	mayHaveRun reach = true
)

func (p *pass) fail(n *Node, e *entry, err error, reached reach) *Answer {
	answer := Failed(err)
	answer.IsUnsent = reached == unsent && !e.isRepeat
	p.failures = append(p.failures, failure{e.Request, n.index, answer})
	return &p.failures[len(p.failures)-1].answer
}

// finish does the rest of a pass. Only a goroutine that holds no mutex may write.
func (p *pass) finish(mayWrite bool) {
	for c := p.writers; c != nil; {
		next := c.nextWriter
		c.startWriting(mayWrite)
		c = next
	}
	for _, o := range p.outcomes {
		o.node.Observe(o.Outcome)
	}
	for i := range p.failures {
		f := &p.failures[i]
		f.request.Answer(f.node, &f.answer)
	}
	if p.reader != nil {
		p.reader.readAsCaller()
	}
}
