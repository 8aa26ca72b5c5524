package redlock

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"sync"

	"github.com/redlock/redlock/internal/script"
)

// listBatch is how many keys List inspects at once, at most.
const listBatch = 256

// List yields the status of each key that starts with prefix and that this library holds on a majority, once and in no
// order. The prefix is plain text, and follows the client's own. Other libraries' locks are left out. A lock that is
// taken or released meanwhile, or whose slot moves to another shard, may be missed.
//
// It reads all keys of every node with SCAN, so its time follows the data, while its memory follows the locks. A key on
// which too few nodes can vote comes with [StateUnknown] and an error, and the list goes on. Any other error comes last, and
// means that the list is incomplete.
func (c *Client) List(ctx context.Context, prefix string) iter.Seq2[Status, error] {
	return func(yield func(Status, error) bool) {
		if err := c.list(ctx, prefix, yield); err != nil {
			yield(Status{State: StateUnknown}, err)
		}
	}
}

// list returns nil if yield has stopped it.
func (c *Client) list(ctx context.Context, prefix string, yield func(Status, error) bool) error {
	if err := c.ready(ctx); err != nil {
		return err
	}
	if prefix != "" {
		if _, err := c.newKey(prefix); err != nil {
			return err
		}
	}
	names, finish := c.scan(ctx, prefix)
	defer func() { _ = finish() }()
	seen := make(map[string]bool)
	for name := range names {
		batch := []string{name}
		for len(names) > 0 && len(batch) < listBatch {
			batch = append(batch, <-names)
		}
		var rounds []*round
		for _, name := range batch {
			if key, err := c.newKey(name); err == nil && !seen[name] {
				seen[name], rounds = true, append(rounds, c.newInspection(&key, responsiveNodesRule))
			}
		}
		c.dispatcher.send(c.dispatcher.everyNode(), rounds...)
		for _, r := range rounds {
			found, err := c.awaitInspection(ctx, r)
			if stopped := c.ready(ctx); stopped != nil {
				return stopped
			}
			if status, holders := c.statusOf(found); (err != nil || slices.ContainsFunc(holders, isOurs)) && !yield(status, err) {
				return nil
			}
		}
	}
	err := finish()
	if stopped := c.ready(ctx); stopped != nil && err != nil {
		return stopped
	}
	return err
}

func isOurs(h *holder) bool {
	_, _, ours := script.ParseValue(h.Value)
	return ours
}

// scan sends the names of the locks that any node has under prefix, some of them more than once, and closes the channel.
// finish stops that, and returns an error unless a majority that can vote was read to its end. Any other majority shares a node with that one.
func (c *Client) scan(caller context.Context, prefix string) (_ <-chan string, finish func() error) {
	d := c.dispatcher
	// A deadline would reach the sockets, which could time out before the caller's context says why.
	ctx, cancel := context.WithCancel(context.WithoutCancel(caller))
	names, errs := make(chan string, listBatch), make([]error, len(d.nodes))
	var scanners, all sync.WaitGroup
	for i, n := range d.nodes {
		scanners.Go(func() {
			errs[i] = n.redis.Scan(ctx, prefix, func(name string) {
				select {
				case names <- name:
				case <-ctx.Done():
				}
			})
			if errs[i] == nil {
				// Names may have been dropped, and a node in quarantine may have forgotten some.
				errs[i] = cmp.Or(ctx.Err(), c.whyNoVote(ctx, n))
			}
		})
	}
	all.Go(func() {
		scanners.Wait()
		close(names)
	})
	all.Go(func() {
		defer cancel()
		select {
		case <-d.closing:
		case <-caller.Done():
		case <-ctx.Done():
		}
	})
	return names, func() error {
		cancel()
		all.Wait()
		var failed []*NodeError
		for i, n := range d.nodes {
			if errs[i] != nil {
				failed = append(failed, &NodeError{Addr: n.addr, Err: errs[i]})
			}
		}
		return d.failureUnlessMajority(failed)
	}
}
