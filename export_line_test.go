package redlock

import "time"

func StopPolling(c *Client)            { c.lines.PollEvery(time.Hour) }
func Queued(c *Client, key string) int { return c.lines.Waiting(key) }
func LineEntries(c *Client) int        { return c.lines.Entries() }
