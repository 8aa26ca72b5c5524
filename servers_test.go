package redlock_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/rig"
)

func TestLockingGoesOnAfterScriptsAreFlushed(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	runOn(t, bed.servers, "ACL", "SETUSER", "locker", "on", ">pw", "~*", "&*", "+@all", "-script")
	var urls []string
	for _, s := range bed.servers {
		urls = append(urls, "redis://locker:pw@"+s.Addr)
	}
	lock := openClient(t, urls, unguarded()...).Mutex("k")

	for range 2 {
		lease, err := lock.TryAcquire(t.Context())
		rig.Must(t, err)
		runOn(t, bed.servers, "SCRIPT", "FLUSH")
		rig.Must(t, lease.Extend(t.Context()))
		runOn(t, bed.servers, "SCRIPT", "FLUSH")
		rig.Must(t, lease.Release())
		bed.waitCopies("k", 0)
		runOn(t, bed.servers, "SCRIPT", "FLUSH")
	}
}

// ailments make a real server refuse writes, each with its own error code.
var ailments = map[string]func(*testing.T, *rig.Server){
	"OOM": func(t *testing.T, s *rig.Server) {
		rig.Must(t, s.Admin.ConfigSet(t.Context(), "maxmemory", "1").Err())
	},
	"READONLY": func(t *testing.T, s *rig.Server) {
		rig.Must(t, s.Admin.Do(t.Context(), "REPLICAOF", "127.0.0.1", rig.FreePort(t).Number).Err())
	},
	"MISCONF": func(t *testing.T, s *rig.Server) {
		rig.Must(t, os.Mkdir(filepath.Join(s.Dir, "dump.rdb"), 0o700)) // in the snapshot's way
		rig.Must(t, s.Admin.ConfigSet(t.Context(), "save", "3600 1").Err())
		rig.Must(t, s.Admin.BgSave(t.Context()).Err())
		rig.Eventually(t, "the snapshot has failed", func() bool {
			status, _ := s.Info("Persistence", "rdb_last_bgsave_status")
			return status == "err"
		})
	},
	"LOADING": func(t *testing.T, s *rig.Server) {
		const fill = `for i = 1, 5000 do redis.call('SET', i, string.rep('x', 1024)) end return 1`
		for _, command := range [][]any{
			{"EVAL", fill, 0},
			{"CONFIG", "SET", "rdbcompression", "no"},
			{"SAVE"},
			{"CONFIG", "SET", "key-load-delay", 10_000}, // microseconds
			{"CONFIG", "SET", "loading-process-events-interval-bytes", 1024},
			{"CONFIG", "REWRITE"},
		} {
			rig.Must(t, s.Admin.Do(t.Context(), command...).Err())
		}
		rig.Must(t, s.StartFromDisk())
	},
}

func TestAilingMajorityIsNoQuorumWithEachCause(t *testing.T) {
	t.Parallel()
	for code, afflict := range ailments {
		t.Run(code, func(t *testing.T) {
			t.Parallel()
			bed := newTestbed(t)
			for _, s := range bed.servers[:3] {
				afflict(t, s)
			}
			err := tryOnce(t.Context(), bed.client().Mutex("k"))
			wantError(t, err, redlock.ErrNoQuorum)
			wantNoMatch(t, err, redlock.ErrBusy)

			quorum, ok := errors.AsType[*redlock.QuorumError](err)
			if !ok {
				t.Fatalf("error = %#v; want a *QuorumError", err)
			}
			for _, s := range bed.servers[:3] {
				wantMention(t, err, s.Addr)
				if !slices.ContainsFunc(quorum.Nodes, func(n *redlock.NodeError) bool {
					return n.Addr == s.Addr && strings.Contains(n.Err.Error(), code)
				}) {
					t.Errorf("no %s from %s in %v", code, s.Addr, err)
				}
			}
		})
	}
}

func TestAilingMinorityGoesUnnoticed(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	ailments["OOM"](t, bed.servers[0])
	ailments["READONLY"](t, bed.servers[1])
	rig.Must(t, tryOnce(t.Context(), bed.client().Mutex("k")))
}

func TestFullServersKeepRefusingAWaiter(t *testing.T) {
	t.Parallel()
	bed := newTestbedOf(t, 1, rig.Config{})
	ailments["OOM"](t, bed.servers[0])
	err := bed.client().Mutex("k", redlock.WithMaxWait(time.Second)).Do(t.Context(), mustNotRun(t))
	wantError(t, err, redlock.ErrNoQuorum)
	wantMention(t, err, "OOM")
}

func TestFullServersStillRenewAndRelease(t *testing.T) {
	t.Parallel()
	bed := newTestbed(t)
	lease := mustAcquire(t, bed.client().Mutex("k"))
	bed.waitCopies("k", 5)
	for _, s := range bed.servers {
		ailments["OOM"](t, s)
	}
	rig.Must(t, lease.Extend(t.Context()))
	rig.Must(t, lease.Release())
	bed.waitCopies("k", 0)
}

func TestOneServerHasOneVote(t *testing.T) {
	t.Parallel()
	bed := newTestbedOf(t, 3, rig.Config{})
	twin := bed.servers[0].Addr
	aliases := func(name func(db int) string) []string { return []string{name(0), name(1), name(2)} }
	for name, urls := range map[string][]string{
		"three databases": aliases(func(db int) string { return fmt.Sprintf("redis://%s/%d", twin, db) }),
		"three names":     aliases(func(int) string { return rig.StartProxy(t, twin).Addr }),
		"both":            aliases(func(db int) string { return fmt.Sprintf("redis://%s/%d", rig.StartProxy(t, twin).Addr, db) }),
	} {
		t.Run(name, func(t *testing.T) {
			lockWith := func(others ...string) *redlock.Lock {
				return openClient(t, slices.Concat(urls, others), unguarded()...).Mutex(fmt.Sprint(name, others))
			}
			err := lockWith().Do(patientContext(t), mustNotRun(t))
			wantError(t, err, redlock.ErrNoQuorum)
			wantMention(t, err, "same server")
			wantNoMatch(t, err, context.DeadlineExceeded) // no retry can mend it

			wantError(t, tryOnce(t.Context(), lockWith(bed.servers[1].Addr, rig.FreePort(t).Addr())), redlock.ErrNoQuorum)
			mustAcquire(t, lockWith(bed.servers[1].Addr, bed.servers[2].Addr))
		})
	}
}

func TestWritableReplicaHasNoVote(t *testing.T) {
	t.Parallel()
	bed := newTestbedOf(t, 1, rig.Config{Args: []string{"--replica-read-only", "no"}})
	ailments["READONLY"](t, bed.servers[0])
	err := tryOnce(t.Context(), bed.client().Mutex("k"))
	wantError(t, err, redlock.ErrNoQuorum)
	wantMention(t, err, "replica")
}

func TestRefusalThatNoRetryMendsEndsTheWait(t *testing.T) {
	t.Parallel()
	bed := newTestbedOf(t, 3, rig.Config{Password: "right-secret"})
	runOn(t, bed.servers, "ACL", "SETUSER", "no-scripts", "on", ">user-secret", "~*", "+@all", "-@scripting")
	runOn(t, bed.servers, "ACL", "SETUSER", "no-keys", "on", ">user-secret", "~other:*", "+@all")
	runOn(t, bed.servers, "ACL", "SETUSER", "no-set", "on", ">user-secret", "~*", "+@all", "-set")
	for name, userinfo := range map[string]string{
		"no password":             "",
		"wrong password":          ":wrong-secret@",
		"unknown user":            "nobody:user-secret@",
		"scripts denied":          "no-scripts:user-secret@",
		"keys denied":             "no-keys:user-secret@",
		"a script's write denied": "no-set:user-secret@",
	} {
		t.Run(name, func(t *testing.T) {
			lockWith := func(refused int) error {
				var urls []string
				for i, s := range bed.servers {
					if i < refused {
						urls = append(urls, "redis://"+userinfo+s.Addr)
					} else {
						urls = append(urls, "redis://:right-secret@"+s.Addr)
					}
				}
				return openClient(t, urls, unguarded()...).Mutex(fmt.Sprint(name, refused)).Do(patientContext(t), doNothing)
			}
			rig.Must(t, lockWith(1))

			err := lockWith(2)
			wantError(t, err, redlock.ErrNoQuorum)
			wantNoMatch(t, err, context.DeadlineExceeded)
			wantNoSecret(t, err.Error())
		})
	}
}
