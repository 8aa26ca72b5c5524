package redlocktest

import "time"

// inBubble reports whether the caller is in a bubble of testing/synctest. That package does not tell, but
// only there does the time come without a monotonic reading, which is what Round strips.
func inBubble() bool {
	now := time.Now()
	return now == now.Round(0) //nolint:staticcheck // Equal ignores the difference that matters here
}
