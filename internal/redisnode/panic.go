package redisnode

import "fmt"

// contain, when deferred, turns a panic into an error. go-redis panics on some malformed replies, such
// as a length near 2^63, and one broken node must not end the process. It drops the connection first.
func contain(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("gave a malformed reply, which go-redis could not read: %v", cause)
	}
}
