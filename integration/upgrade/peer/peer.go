// Package peer is a client that a test drives by lines of JSON. This file is also compiled against each
// released version of the library, so it may use only the API that they all have.
package peer

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"os"
	"time"

	"github.com/redlock/redlock"
)

// A Lock describes a lock of any kind.
type Lock struct {
	Kind    string // Mutex, MultiMutex, ReadMutex or Semaphore
	Key     string
	Permits int
}

// A Request is one line of input.
type Request struct {
	Verb  string
	Lease string // a name of the test's choice, which is also the label
	Lock
}

// A Reply is one line of output.
type Reply struct {
	Outcome string // one of the constants, or else "failed"
	Error   string
	Fence   int64
	Status  redlock.Status   // without Nodes, whose errors are no JSON
	Nodes   []redlock.Status // likewise
}

// The outcomes.
const (
	OK       = "ok"
	Busy     = "busy"
	NoQuorum = "no quorum"
	Lost     = "lost"
	Waiting  = "waiting"
)

var errWaiting = errors.New("it is still waiting")

// A claim is a call of Acquire or TryAcquire.
type claim struct {
	key   string
	done  chan struct{} // closed once the rest is set
	lease *redlock.Lease
	err   error
}

type peer struct {
	client *redlock.Client
	claims map[string]*claim
}

// Main serves requests until its input ends. Its arguments are the TTL, which is also the MaxTTL, and the nodes.
func Main(args []string) error {
	ttl, err := time.ParseDuration(args[0])
	if err != nil {
		return err
	}
	client, err := redlock.Open(args[1:], redlock.WithTTL(ttl), redlock.WithMaxTTL(ttl), redlock.WithNodeTimeout(min(ttl/2, 2*time.Second)),
		redlock.WithBackOff(func() redlock.BackOff { return patient{} }), redlock.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		return err
	}
	defer client.Close()

	p := peer{client, make(map[string]*claim)}
	for in, out := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout); ; {
		var request Request
		if err := in.Decode(&request); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		reply, err := p.serve(request)
		if reply.Outcome = outcomeOf(err); err != nil {
			reply.Error = err.Error()
		}
		if err := out.Encode(reply); err != nil {
			return err
		}
	}
}

// patient leaves a waiter to its wake-ups and polls, so that a test can tell which it was.
type patient struct{}

func (patient) NextBackOff() time.Duration { return time.Hour }

func (p peer) serve(r Request) (Reply, error) {
	ctx, c := context.Background(), p.claims[r.Lease]
	switch r.Verb {
	case "try":
		return p.start(r, (*redlock.Lock).TryAcquire).result()
	case "queue":
		p.start(r, (*redlock.Lock).Acquire)
		return Reply{}, nil
	case "await":
		return c.result()
	case "peek":
		select {
		case <-c.done:
			return c.result()
		default:
			return Reply{}, errWaiting
		}
	case "err":
		return Reply{}, c.lease.Err()
	case "ended":
		<-c.lease.Context().Done()
		return Reply{}, context.Cause(c.lease.Context())
	case "extend":
		return Reply{}, c.lease.Extend(ctx)
	case "release":
		return Reply{}, c.lease.Release()
	case "force":
		return Reply{}, p.client.ForceRelease(ctx, r.Key)
	case "inspect":
		status, err := p.client.Inspect(ctx, r.Key)
		reply := Reply{Status: status}
		for _, node := range status.Nodes {
			reply.Nodes = append(reply.Nodes, node.Status)
		}
		reply.Status.Nodes = nil
		return reply, err
	}
	return Reply{}, errors.New("unknown verb " + r.Verb)
}

func (p peer) start(r Request, acquire func(*redlock.Lock, context.Context) (*redlock.Lease, error)) *claim {
	var lock *redlock.Lock
	switch label := redlock.WithLabel(r.Lease); r.Kind {
	case "Mutex":
		lock = p.client.Mutex(r.Key, label)
	case "MultiMutex": // its other key is its own, so that only Key can keep a rival out
		lock = p.client.MultiMutex([]string{r.Key, r.Key + " of " + r.Lease}, label)
	case "ReadMutex":
		lock = p.client.ReadMutex(r.Key, label)
	case "Semaphore":
		lock = p.client.Semaphore(r.Key, r.Permits, label)
	}
	c := &claim{key: r.Key, done: make(chan struct{})}
	p.claims[r.Lease] = c
	go func() {
		defer close(c.done)
		c.lease, c.err = acquire(lock, context.Background())
	}()
	return c
}

func (c *claim) result() (Reply, error) {
	if <-c.done; c.err != nil {
		return Reply{}, c.err
	}
	fence, _ := redlock.Fence(c.lease.Context(), c.key) // readers and permits have none
	return Reply{Fence: fence}, nil
}

func outcomeOf(err error) string {
	switch {
	case err == nil:
		return OK
	case errors.Is(err, errWaiting):
		return Waiting
	case errors.Is(err, redlock.ErrLost):
		return Lost
	case errors.Is(err, redlock.ErrBusy):
		return Busy
	case errors.Is(err, redlock.ErrNoQuorum):
		return NoQuorum
	}
	return "failed"
}
