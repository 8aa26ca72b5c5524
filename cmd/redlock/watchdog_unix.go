//go:build unix

package main

import (
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"
)

// watchdogName is the argv[0] with which redlock starts itself as a watchdog.
const watchdogName = "redlock-watchdog"

// A watchdog is a second process, which kills the command's group when redlock cannot, because it
// has been stopped or killed. It reads lines of a group id and a deadline, each replacing the last.
type watchdog struct {
	process *os.Process
	orders  *os.File
	gone    bool // it has been reaped, so its id may be another's
}

func startWatchdog() (*watchdog, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, fmt.Errorf("starting the watchdog: %w", err)
	}
	theirs, ours, err := os.Pipe()
	if err != nil {
		return nil, fmt.Errorf("starting the watchdog: %w", err)
	}
	defer theirs.Close() //nolint:errcheck // only the child reads it
	// In a session of its own, it is out of reach of what stops or kills redlock's whole job.
	cmd := exec.Cmd{Path: self, Args: []string{watchdogName}, Stdin: theirs, SysProcAttr: &syscall.SysProcAttr{Setsid: true}}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("starting the watchdog: %w", err)
	}
	return &watchdog{process: cmd.Process, orders: ours}, nil
}

// arm gives the deadline as a date, since a duration would grow by the time that it took to arrive.
func (w *watchdog) arm(group int, deadline time.Time) {
	// If the watchdog is dead or stuck, redlock still keeps the deadline itself.
	_ = w.orders.SetWriteDeadline(time.Now().Add(longestSleep))
	fmt.Fprintln(w.orders, group, time.Now().Add(time.Until(deadline)).UnixNano())
}

func (w *watchdog) dismiss() {
	if !w.gone {
		_ = w.process.Kill()
		_, _ = w.process.Wait()
	}
	_ = w.orders.Close()
}

// runIfWatchdog does the watchdog's work and exits, if this process was started as one.
func runIfWatchdog() {
	if os.Args[0] != watchdogName {
		return
	}
	signal.Ignore(forwardedSignals...) // a service manager signals every process of a unit

	type order struct {
		group    int
		deadline time.Time
	}
	orders := make(chan order)
	go func() {
		defer close(orders)
		for {
			var group int
			var date int64
			// To kill, -1 means every process and 0 its own group.
			if _, err := fmt.Scanln(&group, &date); err != nil || group <= 1 {
				return
			}
			orders <- order{group, time.Now().Add(time.Until(time.Unix(0, date)))} // on both clocks
		}
	}()

	last, redlockLives := <-orders
	for redlockLives && !passed(last.deadline) {
		select {
		case next, ok := <-orders:
			if redlockLives = ok; ok {
				last = next
			}
		case <-time.After(min(time.Until(last.deadline), longestSleep)):
		}
	}
	if last.group != 0 {
		_ = syscall.Kill(-last.group, syscall.SIGKILL)
	}
	os.Exit(0)
}
