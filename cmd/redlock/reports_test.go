//go:build unix

package main

import (
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/script"
	"github.com/redlock/redlock/internal/test/rig"
)

type fields = map[string]any

// wantFields checks that a JSON object has exactly these fields. A function stands for a value that varies.
func wantFields(t *testing.T, object any, want fields) {
	t.Helper()
	got := object.(fields)
	if !slices.Equal(slices.Sorted(maps.Keys(got)), slices.Sorted(maps.Keys(want))) {
		t.Fatalf("object = %v; want the fields %v", got, slices.Sorted(maps.Keys(want)))
	}
	for name, value := range want {
		if accepts, varies := value.(func(any) bool); varies && !accepts(got[name]) || !varies && !reflect.DeepEqual(got[name], value) {
			t.Errorf("%s = %#v; want %#v", name, got[name], value)
		}
	}
}

func between(least, most float64) func(any) bool {
	return func(v any) bool { return v.(float64) >= least && v.(float64) <= most }
}

func matching(pattern string) func(any) bool {
	return func(v any) bool { return regexp.MustCompile(pattern).MatchString(v.(string)) }
}

func listOf(n int) func(any) bool { return func(v any) bool { return len(v.([]any)) == n } }

func element(list any, i int) fields { return list.([]any)[i].(fields) }

// heldView is the view of a mutex that machine.hold took, and more.
func heldView(label string, more fields) fields {
	view := fields{
		"state": "held", "label": label, "age_ms": between(1, 60_000), "time_left_ms": between(3_500_000, 3_600_000),
		"readers": 0.0, "permits": 0.0, "permits_in_use": 0.0, "waiters": 0.0,
	}
	maps.Copy(view, more)
	return view
}

func TestStatus(t *testing.T) {
	t.Parallel()
	m := newMachineWithNodes(t)
	m.run(0, "status", "k").wantSaid().stdout.await(t, `(?m)^k +free +- +- +0$`)

	m.hold("k", "worker 7")
	m.servers[2].Kill()
	status := m.run(0, "status", "--json", "k").wantSaid().object()
	wantFields(t, status, heldView("worker 7", fields{"key": "k", "nodes": listOf(3)}))
	wantFields(t, element(status["nodes"], 0), heldView("worker 7", fields{"addr": m.servers[0].Addr, "error": ""}))
	wantFields(t, element(status["nodes"], 2), heldView("", fields{
		"addr": m.servers[2].Addr, "error": matching("refused"), "state": "unknown", "age_ms": 0.0, "time_left_ms": 0.0,
	}))

	lines := strings.Split(m.run(0, "status", "k").stdout.String(), "\n")
	wantWords(t, lines[1], "held", "worker 7")
	if at := strings.Index(lines[3], "PROBLEM"); lines[4][at:] != "-" || !strings.HasPrefix(lines[6][at:], "dial") {
		t.Errorf("the columns are not aligned:\n%s", strings.Join(lines, "\n"))
	}

	m.servers[1].Kill()
	if state := m.run(exitNoQuorum, "status", "--json", "k").wantSaid("no quorum").object()["state"]; state != "unknown" {
		t.Errorf("state = %v; want unknown", state)
	}
	m.run(exitNoQuorum, "release", "--force", "k").wantStdout("").wantSaid("no quorum", m.servers[1].Addr)
}

func TestStatusOfOtherKindsOfLock(t *testing.T) {
	t.Parallel()
	m := newMachineWithNodes(t)
	m.servers[2].Kill() // so that the other two have each lock as soon as it is granted
	client := m.client(redlock.WithLabel("w"))
	for _, lock := range []*redlock.Lock{client.ReadMutex("r"), client.ReadMutex("r"), client.Semaphore("s", 3)} {
		_, err := lock.Acquire(t.Context())
		rig.Must(t, err)
	}
	for _, s := range m.servers[:2] {
		rig.Must(t, s.Admin.Set(t.Context(), "f", "secret token", 0).Err())
	}
	m.run(0, "status", "r").stdout.await(t, `r +held +w \(one of 2 readers\)`)
	m.run(0, "status", "s").stdout.await(t, `s +held +w \(1 of 3 permits in use\)`)
	m.run(0, "status", "f").stdout.await(t, `f +held +\(no label\) +no expiry`)
	wantFields(t, m.run(0, "status", "--json", "f").object(), heldView("", fields{"key": "f", "nodes": listOf(3), "age_ms": 0.0, "time_left_ms": -1.0}))
}

func TestControlCharactersAreEscaped(t *testing.T) {
	t.Parallel()
	m := newMachineWithNodes(t)
	const text = "é\x1b[2J\n\t\r\x7f\u009b\u202e\U000e0001"
	lease := m.hold(text, text+"\xff")
	safe := func(j *job) *job {
		t.Helper()
		output := j.stdout.String() + j.stderr.String()
		if strings.ContainsFunc(output, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
			t.Errorf("%q printed a control character: %q", j.cmd.Args[1:], output)
		}
		return j
	}
	const escaped = `é\x1b[2J\n\t\r\x7f\u009b\u202e\U000e0001`
	wantWords(t, safe(m.run(0, "status", text)).stdout.String(), escaped+"  held", escaped+`\xff`)
	if status := safe(m.run(0, "status", "--json", text)).object(); status["key"] != text || status["label"] != text+"\ufffd" {
		t.Errorf("JSON gives back %q and %q; want the key and the label", status["key"], status["label"])
	}
	key := strings.ReplaceAll(text, "\r", "") // which run refuses
	m.hold(key, "rival")
	safe(m.run(exitBusy, "run", "--wait", "0", key, "--", "true")).wantSaid(strings.ReplaceAll(escaped, `\r`, ""))
	safe(m.run(exitNotFound, "run", "k", "--", text))
	safe(m.run(exitUsage, text))
	wantWords(t, safe(m.release(text, lease)).stdout.String(), escaped)
}

func TestDoctor(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	m := newMachineWithNodesOf(t, rig.Config{}).with("REDLOCK_MAX_TTL=1s")
	m.run(exitNoQuorum, "doctor", "--max-ttl", "1h").wantSaid("no quorum").stdout.await(t, `(?s)quarantined.*votes of 2 more`)
	for _, s := range m.servers {
		rig.Must(t, s.WaitUptime(2*time.Second))
	}

	first := m.servers[0]
	m.run(0, "doctor").wantSaid().stdout.await(t, `(?s)`+first.Addr+` +yes +master .*Verdict: safe.* 1 more of the 3 nodes`)
	health := m.run(0, "doctor", "--json").object()
	wantFields(t, health, fields{"verdict": "safe", "spare": 1.0, "nodes": listOf(3), "findings": []any{}})
	node := element(health["nodes"], 0)
	wantFields(t, node, fields{"addr": first.Addr, "votes": true, "servers": listOf(1)})
	wantFields(t, element(node["servers"], 0), fields{
		"addr": first.Addr, "reachable": true, "quarantined": false, "duplicate_of": "", "error": "",
		"role": "master", "version": matching(`^\d+\.\d+`), "eviction": "noeviction", "persistence": "none",
		"latency_ms": between(0.001, 1000), "clock_offset_ms": between(-1000, 1000),
	})

	record := script.MaxTTLKey("", 0)
	rig.RunOn(t, m.servers[:1], "SET", record, 120000)
	m.run(exitUnsafe, "doctor").wantSaid("unsafe").stdout.await(t, `(?s)critical: .*MaxTTL of 2m0s.*remedy: +set --max-ttl to 2m0s`)
	rig.RunOn(t, m.servers[:1], "DEL", record)

	m.servers[2].Kill()
	m.run(0, "doctor").stdout.await(t, `(?s)unreachable.*warning: .*remedy: .* 0 more`)

	rig.Must(t, first.Admin.Do(t.Context(), "ACL", "SETUSER", "default", "-time").Err())
	m.run(exitUnknown, "doctor").wantSaid("cannot tell").stdout.await(t, "unknown: +"+first.Addr+": its clock")

	rig.Must(t, first.Admin.Do(t.Context(), "CONFIG", "SET", "maxmemory-policy", "allkeys-lru").Err())
	rig.Must(t, first.Admin.Do(t.Context(), "CONFIG", "SET", "maxmemory", "1gb").Err())
	m.run(exitUnknown, "doctor").stdout.await(t, "(?s)warning: +"+first.Addr+": policy allkeys-lru.*dedicated server")

	rig.RunOn(t, m.servers[:1], "SET", record, 120000)
	health = m.run(exitUnsafe, "doctor", "--json").wantSaid("unsafe").object()
	wantFields(t, element(health["findings"], 0), fields{
		"severity": "warning", "addr": first.Addr, "problem": matching("allkeys-lru"), "remedy": matching("dedicated server"),
	})
	wantFields(t, element(health["findings"], 3), fields{
		"severity": "critical", "addr": "", "problem": matching("MaxTTL"), "remedy": matching("--max-ttl"),
	})
}
