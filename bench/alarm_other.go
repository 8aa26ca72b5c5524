//go:build !linux

package main

import "time"

// An alarm wakes one goroutine. The floor of each network row shows how punctually.
type alarm struct{}

func newAlarm() (*alarm, error)         { return &alarm{}, nil }
func (*alarm) sleepUntil(due time.Time) { time.Sleep(time.Until(due)) }
func (*alarm) close()                   {}
