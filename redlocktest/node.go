package redlocktest

import (
	"crypto/rand"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"
)

// A node is a miniredis server that can say who it is and can be stopped.
type node struct {
	redis   *miniredis.Miniredis
	addr    string
	info    map[string]string // the sections of INFO that miniredis lacks
	stopped atomic.Bool
}

func startNode() (*node, error) {
	m, err := miniredis.Run()
	if err != nil {
		return nil, err
	}
	m.ClockTTL(true)
	n := &node{redis: m, addr: m.Addr(), info: longRunningMaster()}
	m.Server().SetPreHook(n.intercept)
	return n, nil
}

// longRunningMaster describes a distinct server that is past any quarantine.
// That is safe to claim, because a node never forgets a key while it has clients.
func longRunningMaster() map[string]string {
	return map[string]string{
		"server": fmt.Sprintf("# Server\r\nredis_mode:standalone\r\nrun_id:%s\r\nuptime_in_seconds:%d\r\n",
			randomID(), int64(beyondAnyTTL.Seconds())),
		"replication": fmt.Sprintf("# Replication\r\nrole:master\r\nmaster_replid:%s\r\nmaster_replid2:%040d\r\nsecond_repl_offset:-1\r\n",
			randomID(), 0),
	}
}

// randomID returns 40 hex digits, the form of Redis's own ids.
func randomID() string {
	var id [20]byte
	rand.Read(id[:])
	return fmt.Sprintf("%x", id)
}

// intercept sees each command first, those of scripts too, and reports whether
// it has dealt with it.
func (n *node) intercept(peer *server.Peer, command string, args ...string) bool {
	switch command {
	case "HELLO", "EVAL", "EVALSHA":
		// Closing the server instead would give its port away, and leave clients
		// with idle connections that fail once after the restart. This way a client
		// has seen the end of each connection that it loses. No script can call
		// these commands, so none is cut off halfway.
		if n.stopped.Load() {
			peer.Close()
			return true
		}
	case "INFO":
		if len(args) != 1 {
			break
		}
		if section, ok := n.info[strings.ToLower(args[0])]; ok {
			peer.WriteBulk(section)
			return true
		}
	}
	return false
}
