package main

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// An alarm wakes one goroutine on time. Go's timers are up to a millisecond late in an idle process
// and punctual in a busy one, which would give a wasteful contender a shorter network.
type alarm struct {
	fd   int
	file *os.File // the same, for waiting in Go's poller
}

func newAlarm() (*alarm, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("timerfd_create", err)
	}
	return &alarm{fd, os.NewFile(uintptr(fd), "timerfd")}, nil
}

func (a *alarm) sleepUntil(due time.Time) {
	left := time.Until(due)
	if left <= 0 {
		return
	}
	if unix.TimerfdSettime(a.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(left))}, nil) == nil {
		var expiries [8]byte
		_, _ = a.file.Read(expiries[:])
	}
	time.Sleep(time.Until(due)) // if either failed, late is better than early
}

func (a *alarm) close() { _ = a.file.Close() }
