//go:build unix

package main

import (
	"os"
	"slices"
)

// daemonsAmong returns a test for the daemons in a snapshot. One that has left the session is a daemon. Another
// process group is not enough, since timeout and shells with job control make those for ordinary work: the
// command must have succeeded, and the whole group must have let go of the job's input and output.
func (g *group) daemonsAmong(processes []process) func(process) bool {
	if g.state.exit == nil || g.state.exit.status != 0 {
		return process.leftSession
	}
	ours, known := readStreams(os.Getpid())
	attached := map[int]bool{g.tree.group: true}
	for _, p := range processes {
		if !attached[p.group] && !p.leftSession() {
			theirs, ok := readStreams(p.pid)
			attached[p.group] = !known || !ok || slices.ContainsFunc(theirs, func(name string) bool { return slices.Contains(ours, name) })
		}
	}
	return func(p process) bool { return !attached[p.group] }
}

// keepersAmong returns a test for the processes that keep the lock after the command has ended.
func (g *group) keepersAmong(processes []process) func(process) bool {
	isDaemon := g.daemonsAmong(processes)
	return func(p process) bool { return !isDaemon(p) || g.stop.sessions[p.session] && canSignal(p) }
}

// wasAskedToEnd reports whether the job has had INT or TERM, after which its daemons keep the lock too.
func (g *group) wasAskedToEnd() bool { return endsJob(g.stop.signal) }

// keeper returns the id of a process that keeps the lock, or 0 where the system lists none.
func (g *group) keeper() int {
	processes := g.tree.list()
	if i := slices.IndexFunc(processes, g.keepersAmong(processes)); i >= 0 {
		return processes[i].pid
	}
	return 0
}

// abandonFailed gives up the rest of a job whose command has failed, since only one that has succeeded may leave daemons.
func (g *group) abandonFailed(processes []process) {
	g.state.stoppedDaemons = slices.ContainsFunc(processes, func(p process) bool { return p.leftSession() && canSignal(p) })
	g.abandon()
}
