package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
)

var forwardedSignals = []os.Signal{syscall.SIGINT, syscall.SIGTERM}

// A group is a command in a job object, with all that it starts. Windows kills the job when
// redlock's handle closes, however redlock ends.
type group struct {
	changed chan struct{} // says that poll may have news

	job   windows.Handle
	exits chan int
	state groupState
}

func newGroup(string) (*group, error) {
	job, err := windows.CreateJobObject(nil, nil)
	if err == nil {
		var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
		limits.BasicLimitInformation.LimitFlags = windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
		_, err = windows.SetInformationJobObject(job, windows.JobObjectExtendedLimitInformation,
			uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits)))
	}
	if err != nil {
		return nil, fmt.Errorf("creating a job object: %w", err)
	}
	return &group{changed: make(chan struct{}, 1), job: job, exits: make(chan int, 1)}, nil
}

// root is the process that the job descends from.
func (g *group) root() int { return os.Getpid() }

// ancestorRuns has no watchdogs to look for.
func ancestorRuns() []outerRun { return nil }

// tieTo has nothing to find out: a run waits for every process of its job object.
func tieTo(int) tie { return tied }

// findCommand lets the user's PATH decide, even if it lists the current directory.
func findCommand(name string) (files []string, err error) {
	file, err := exec.LookPath(name)
	if err != nil && !errors.Is(err, exec.ErrDot) {
		return nil, err
	}
	return []string{file}, nil
}

func (g *group) start(argv, env []string, _ time.Time) error {
	files, err := findCommand(argv[0])
	if err == nil {
		err = g.startInJob(&exec.Cmd{Path: files[0], Args: argv, Env: env, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr})
	}
	if err != nil {
		return cannotRun(argv[0], err)
	}
	return nil
}

func (g *group) startInJob(cmd *exec.Cmd) error {
	if err := cmd.Start(); err != nil {
		return err
	}
	var assignErr error
	err := cmd.Process.WithHandle(func(process uintptr) {
		assignErr = windows.AssignProcessToJobObject(g.job, windows.Handle(process))
	})
	if err == nil {
		err = assignErr
	}
	// A command that cannot be killed because it has already ended needs no job.
	if err != nil && cmd.Process.Kill() == nil {
		return err
	}
	go func() {
		_ = cmd.Wait() // the status says it all
		g.exits <- cmd.ProcessState.ExitCode()
		g.changed <- struct{}{}
	}()
	return nil
}

// forward has nothing to do: the console sends its events to the command too.
func (g *group) forward(os.Signal) {}

// terminate has nothing to do: Windows has no signal that asks a process to end.
func (g *group) terminate() {}

// abandon has nothing to do: a job object has no daemons.
func (g *group) abandon() {}

func (g *group) wasAskedToEnd() bool { return false }

// keeper names no process, since there is no way to leave one running.
func (g *group) keeper() int { return 0 }

func (g *group) kill() { _ = windows.TerminateJobObject(g.job, exitLost) }

// killBy has nothing to do: there is no watchdog.
func (g *group) killBy(time.Time) {}

func (g *group) poll() groupState {
	if len(g.exits) > 0 {
		g.state.exit = &exitError{status: <-g.exits}
	}
	var accounts struct { // JOBOBJECT_BASIC_ACCOUNTING_INFORMATION
		_      [4]int64
		_, _   uint32
		active uint32
		_      uint32
	}
	err := windows.QueryInformationJobObject(g.job, windows.JobObjectBasicAccountingInformation,
		uintptr(unsafe.Pointer(&accounts)), uint32(unsafe.Sizeof(accounts)), nil)
	g.state.empty = g.state.exit != nil && err == nil && accounts.active == 0
	return g.state
}

func (g *group) close() {
	if g.job != 0 {
		_ = windows.CloseHandle(g.job)
		g.job = 0
	}
}

// interrupted is the exit after a signal to redlock itself.
func interrupted(sig syscall.Signal) *exitError { return &exitError{status: exitBySignal(sig)} }

func runIfWatchdog() {}
