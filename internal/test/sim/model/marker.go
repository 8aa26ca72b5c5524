package model

import (
	"fmt"
	"strings"

	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/test/sim/simredis"
)

// isDamaged reports whether something else was in the place of the shadows before the call.
func (s *Step) isDamaged() bool { return s.shadowsType != simredis.Hash }

// marker returns the one that an identification must find or make, and checks that it is stored.
func (s *Step) marker() script.Marker {
	server := s.server
	evictsAny := strings.HasPrefix(server.Policy, "allkeys")
	m, history := script.Marker{IsExposed: server.IsShard && evictsAny && server.MaxMemory > 0}, fmt.Sprint(server.RunID, ":", server.Swaps)
	if server.IsShard {
		history += fmt.Sprint(":", server.Flushes)
	}
	if m.IsExposed && server.Evicted > 0 {
		history += ":allkeys"
	}

	const future = 9999999999999
	var id, loss string
	var made, byClient int64
	_, err := fmt.Sscanf(s.markerAtFirst, "%s %d %d %s", &id, &made, &byClient, &loss)
	isNew := err != nil || !strings.HasPrefix(id, history+"/")
	if isNew {
		hasMoved := server.IsShard && err == nil && !strings.HasPrefix(id, server.RunID)
		id, made, byClient, loss = fmt.Sprint(history, "/", server.Clock()/1e6, ".", server.Clock()%1e6), s.now, s.wall(), "none"
		if s.wasRefused("TIME") {
			id, made = fmt.Sprint(history, "/", s.wall()), future
		}
		if hasMoved {
			id += "+"
		}
		if evictsAny && server.Evicted > 0 {
			loss = "eviction"
		} else if server.Flushes+server.Swaps > 0 {
			loss = "flush"
		}
	}
	followsAnother := strings.HasPrefix(s.Seen, server.RunID) && s.Seen != id && !strings.HasSuffix(id, "+") || isNew && strings.HasPrefix(s.markerAtFirst, server.RunID)
	if loss == "none" && followsAnother {
		loss = "flush"
	}
	if loss != "none" && !s.wasRefused("TIME") {
		made = min(made, s.now)
		m.Age = millis(s.now - made)
		if s.wall() >= byClient {
			m.Age = min(m.Age, millis(s.wall()-byClient))
		}
	}
	m.Text, m.Loss = fmt.Sprint(id, " ", made, " ", byClient, " ", loss), map[string]script.Loss{"flush": script.Flush, "eviction": script.Eviction}[loss]
	if stored := s.storedFields()[script.Reserved]; stored != m.Text {
		s.failf(OwnChanges, "the marker is %q, and not %q", stored, m.Text)
	}
	return m
}
