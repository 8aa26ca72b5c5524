package redlock

import "context"

// Shutdown closes the client once its holders have finished, as a service should when it is told to stop. From the call on,
// waits end and acquires are refused with [ErrClosed], except under a lease of this client that is still open. Open
// leases are renewed until they are released or detached, and then it does what [Client.Close] does.
//
// If ctx ends first, the leases that are left end with ErrClosed, their keys are left to expire, and Shutdown returns the
// context's error. Closing may take a node timeout or two beyond that, while a node hangs.
func (c *Client) Shutdown(ctx context.Context) error {
	switch {
	case ctx == nil:
		return errNilContext
	case c == nil:
		return nil
	}
	drained := c.keeper.drain()
	select {
	case <-drained:
	case <-ctx.Done():
	}
	if isClosed(drained) {
		return c.Close()
	}
	_ = c.Close() // the leases matter more
	return ctx.Err()
}
