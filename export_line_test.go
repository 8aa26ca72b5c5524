package redlock

import "time"

// StopPolling takes away the poll, which hides lost wake-ups, from a client that is not yet in use.
func StopPolling(c *Client) { c.lines.PollEvery(time.Hour) }

// Queued returns how many of the client's goroutines are in line for key. The nodes see only the
// first, so a test has no other way to know that the rest have arrived.
func Queued(c *Client, key string) int {
	c.lines.mu.Lock()
	defer c.lines.mu.Unlock()
	if l := c.lines.byKey[key]; l != nil {
		return 1 + l.followers.Len()
	}
	return 0
}

// LineEntries returns how many lines and tickets the client remembers.
func LineEntries(c *Client) int {
	c.lines.mu.Lock()
	defer c.lines.mu.Unlock()
	return len(c.lines.byKey) + len(c.lines.byTicket)
}
