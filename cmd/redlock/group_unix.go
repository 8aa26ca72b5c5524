//go:build unix

package main

import (
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"
)

var forwardedSignals = []os.Signal{
	syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGALRM,
}

// A group is a command in a process group of its own, with all that it starts there.
type group struct {
	changed chan os.Signal // says that poll may have news

	id       int // the command's process id, which is also the group's
	state    groupState
	watchdog *watchdog
	terminal *terminal // nil without a controlling one
	keys     chan os.Signal

	wantsTerminal bool // it is stopped until it gets the foreground
	interrupted   bool // redlock itself got an INT
}

func newGroup() (*group, error) {
	g := &group{changed: make(chan os.Signal, 1), keys: make(chan os.Signal, 4), terminal: openTerminal()}
	signal.Notify(g.changed, syscall.SIGCHLD)
	// A warning written to a closed pipe must not end the job. The command would inherit an Ignore.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	var err error
	g.watchdog, err = startWatchdog()
	return g, err
}

func (g *group) start(cmd *exec.Cmd) error {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := bindToParent(cmd.SysProcAttr); err != nil {
		return err
	}
	g.terminal.lendAtStart(cmd.SysProcAttr)
	signal.Notify(g.keys, syscall.SIGTSTP, syscall.SIGWINCH)
	err := cmd.Start()
	// From here on redlock may be in the background, where using the terminal would stop it.
	signal.Ignore(syscall.SIGTTOU, syscall.SIGTTIN)
	if err != nil {
		return err
	}
	g.id = cmd.Process.Pid
	return nil
}

// send fails only if no process is left that redlock may signal.
func (g *group) send(sig syscall.Signal) { _ = syscall.Kill(-g.id, sig) }

func (g *group) forward(sig os.Signal) {
	g.interrupted = g.interrupted || sig == syscall.SIGINT
	g.send(sig.(syscall.Signal))
	g.send(syscall.SIGCONT) // a stopped process would not act on it
}

func (g *group) terminate() { g.forward(syscall.SIGTERM) }
func (g *group) kill()      { g.send(syscall.SIGKILL) }

// killBy has the group killed at t even if redlock is stopped by then, and at once if redlock dies.
func (g *group) killBy(t time.Time) { g.watchdog.arm(g.id, t) }

// poll collects the children that have ended, and does the job control that a shell would.
func (g *group) poll() groupState {
	for {
		var status syscall.WaitStatus
		pid, _ := syscall.Wait4(-1, &status, syscall.WNOHANG|syscall.WUNTRACED, nil)
		if pid <= 0 {
			break
		}
		switch {
		case pid == g.id && status.Stopped():
			g.onStop(status.StopSignal())
		case pid == g.id:
			g.onExit(status)
		case pid == g.watchdog.process.Pid && !status.Stopped():
			g.watchdog.gone = true
		}
	}
	for len(g.keys) > 0 {
		if <-g.keys == syscall.SIGWINCH {
			g.send(syscall.SIGWINCH)
		} else {
			refuseSuspension(syscall.Getpgrp())
		}
	}
	if g.wantsTerminal && g.terminal.lend(g.id) {
		g.wantsTerminal = false
		g.send(syscall.SIGCONT)
	}
	g.state.empty = g.state.exit != nil && syscall.Kill(-g.id, 0) == syscall.ESRCH
	return g.state
}

func (g *group) onStop(sig syscall.Signal) {
	switch sig {
	case syscall.SIGTSTP:
		refuseSuspension(g.id)
	case syscall.SIGTTIN, syscall.SIGTTOU:
		g.wantsTerminal = true
		if !g.terminal.isOurs() {
			notice("the command needs the terminal, and holds the lock meanwhile; bring it to the foreground")
		}
	}
}

// refuseSuspension undoes a Ctrl-Z. A suspended job would either lose its lock and be killed, or
// keep every other machine waiting.
func refuseSuspension(processGroup int) {
	_ = syscall.Kill(-processGroup, syscall.SIGCONT)
	notice("a command cannot be suspended while it holds a lock")
}

func (g *group) onExit(status syscall.WaitStatus) {
	g.wantsTerminal = false
	hadTerminal := g.terminal.reclaim(g.id, status.Signaled())
	if g.state.killed = status.Signaled(); !g.state.killed {
		g.state.exit = &exitError{status: status.ExitStatus()}
		return
	}
	g.state.exit = &exitError{status: exitBySignal(status.Signal())}
	switch {
	case status.Signal() != syscall.SIGINT:
	case g.interrupted:
		g.state.exit = interrupted(syscall.SIGINT)
	case hadTerminal: // the Ctrl-C has missed redlock's own group, and any script in it
		g.state.exit.propagate = func() { dieOfInterrupt(-syscall.Getpgrp()) }
	}
}

func (g *group) close() {
	g.terminal.reclaim(g.id, false) // a command that failed to start may have taken it
	g.watchdog.dismiss()
}

// interrupted is the exit after a signal to redlock itself.
func interrupted(sig syscall.Signal) *exitError {
	exit := &exitError{status: exitBySignal(sig)}
	if sig == syscall.SIGINT && openTerminal().isOurs() {
		exit.propagate = func() { dieOfInterrupt(os.Getpid()) }
	}
	return exit
}

// dieOfInterrupt sends INT to a target that includes redlock. A shell shows that as 130 too, but
// only then does it abandon the script or the loop, as the person who pressed Ctrl-C meant.
func dieOfInterrupt(target int) {
	if os.Getpid() == 1 { // the kernel spares a container's first process
		return
	}
	signal.Reset(syscall.SIGINT)
	_ = syscall.Kill(target, syscall.SIGINT)
	time.Sleep(time.Second) // another thread may be the one that takes it
}
