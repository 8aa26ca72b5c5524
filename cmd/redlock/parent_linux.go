package main

import (
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// bindToParent has the kernel kill the command when redlock dies, even together with its watchdog.
// It also makes redlock the parent of the command's orphans: in a container nobody else may reap
// them, and as zombies they would keep the group alive for ever.
func bindToParent(attr *syscall.SysProcAttr) error {
	runtime.LockOSThread() // the parent whose death counts is the thread that forked
	attr.Pdeathsig = syscall.SIGKILL
	return unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
}
