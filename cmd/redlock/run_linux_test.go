package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/redlock/redlock/internal/rig"
)

// watchdogOf returns the child of redlock that is not the command.
func watchdogOf(t *testing.T, j *job, command int) int {
	t.Helper()
	lists, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", j.cmd.Process.Pid))
	rig.Must(t, err)
	var children []string
	for _, list := range lists {
		text, _ := os.ReadFile(list) // a thread may have ended
		children = append(children, strings.Fields(string(text))...)
	}
	children = slices.DeleteFunc(children, func(pid string) bool { return pid == strconv.Itoa(command) })
	if len(children) != 1 {
		t.Fatalf("beside the command, redlock has the children %v; want one", children)
	}
	pid, err := strconv.Atoi(children[0])
	rig.Must(t, err)
	return pid
}

func TestCommandDiesWithRedlockAndItsWatchdog(t *testing.T) {
	t.Parallel()
	j := newMachineWithNodes(t).start("run", "--ttl", "1h", "k", "--", "sh", "-c", "echo pids $$; exec sleep 100")
	command := j.pids()[0]
	watchdog := watchdogOf(t, j, command)
	rig.Must(t, syscall.Kill(watchdog, syscall.SIGKILL))
	waitDead(t, watchdog)
	j.Kill()
	waitDead(t, command)
}

func TestWatchdogEndsWithTheRun(t *testing.T) {
	t.Parallel()
	m := newMachineWithNodes(t)
	j := m.start("run", "k", "--", "sh", "-c", "echo pids $$; "+untilTold)
	watchdog := watchdogOf(t, j, j.pids()[0])
	m.write("done", "", 0o644)
	j.wantExit(0)
	wantDead(t, watchdog)
}
