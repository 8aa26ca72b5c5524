package redlock

import "time"

// WithSkewedClock gives a client clocks that run at rate times the true speed, and a wall clock that
// is also off by whatever wallOffset returns at the time.
func WithSkewedClock(rate float64, wallOffset func() time.Duration) Option {
	return clientOption(func(c *config) error {
		epoch := time.Now()
		c.env.Now = func() (time.Time, int64) {
			now := epoch.Add(time.Duration(float64(time.Since(epoch)) * rate))
			return now, now.UnixMicro() + wallOffset().Microseconds()
		}
		return nil
	})
}

// Now reads the clock that [Lease.Until] is on.
func (c *Client) Now() time.Time { return c.now().mono }
