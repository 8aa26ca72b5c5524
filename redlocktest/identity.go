package redlocktest

import (
	"crypto/rand"
	"fmt"
	"strings"

	"github.com/alicebob/miniredis/v2/server"
)

// longRunningMaster returns a hook that answers the sections of INFO which miniredis lacks. They describe a
// distinct server that is past any quarantine. That is safe to claim, because a node never forgets a key while it has clients.
func longRunningMaster() server.Hook {
	sections := map[string]string{
		"server": fmt.Sprintf("# Server\r\nredis_mode:standalone\r\nrun_id:%s\r\nuptime_in_seconds:%d\r\n",
			randomID(), int64(beyondAnyTTL.Seconds())),
		"commandstats": "# Commandstats\r\n", // nothing has flushed it
		"stats":        "# Stats\r\nevicted_keys:0\r\n",
		"replication": fmt.Sprintf("# Replication\r\nrole:master\r\nmaster_replid:%s\r\nmaster_replid2:%040d\r\nsecond_repl_offset:-1\r\n",
			randomID(), 0),
	}
	return func(peer *server.Peer, command string, args ...string) bool {
		if command == "HRANDFIELD" { // miniredis would sort all the shadows for a sweep, and a test's do no harm
			peer.WriteLen(0)
			return true
		}
		if command != "INFO" || len(args) != 1 {
			return false
		}
		section, ok := sections[strings.ToLower(args[0])]
		if ok {
			peer.WriteBulk(section)
		}
		return ok
	}
}

// randomID returns 40 hex digits, the form of Redis's own ids.
func randomID() string {
	var id [20]byte
	rand.Read(id[:])
	return fmt.Sprintf("%x", id)
}
