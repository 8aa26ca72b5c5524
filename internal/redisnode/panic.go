package redisnode

import "fmt"

// contain, when deferred, turns a panic into an error. go-redis panics on some malformed replies, and
// one bad node must not end the process.
func contain(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("go-redis panicked, probably on a malformed reply: %v", cause)
	}
}
