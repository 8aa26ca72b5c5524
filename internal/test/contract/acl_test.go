package contract

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/test/rig"
	"github.com/redlock/redlock/internal/test/rig/testbed"
)

// The user, password and prefix in the manual's ACL.
const aclUserinfo, aclPrefix = "redlock:change-me", "lock:"

// documentedACL returns the words of the ACL SETUSER command in the manual, so
// that the manual cannot drift from the code.
func documentedACL(t *testing.T) []string {
	t.Helper()
	manual, err := os.ReadFile("../../../docs/deployment.md")
	rig.Must(t, err)
	command := regexp.MustCompile("(?m)^ACL SETUSER redlock [^`]+").Find(manual)
	if command == nil {
		t.Fatal("the manual has no ACL")
	}
	return strings.Fields(string(command))
}

func setACL(t *testing.T, servers []*rig.Server, words []string) {
	t.Helper()
	command := make([]any, len(words))
	for i, word := range words {
		command[i] = word
	}
	rig.RunOn(t, servers, command...)
}

// A tour uses every feature as the manual's user, and says which one failed.
type tour struct {
	t       *testing.T
	servers []*rig.Server // the masters behind urls
	urls    []string      // of three voters, the first a standalone server

	client, rival *redlock.Client
}

func (r *tour) run() error {
	for _, command := range [][]any{{"FLUSHALL"}, {"SCRIPT", "FLUSH"}, {"ACL", "LOG", "RESET"}, {"CONFIG", "RESETSTAT"}} {
		rig.RunOn(r.t, r.servers, command...)
	}
	rig.RunOn(r.t, r.servers[:1], "HSET", aclPrefix+shadowsKey, "crashed", "1 1  value")
	options := testbed.Options(redlock.WithPrefix(aclPrefix))
	r.client, r.rival = testbed.Open(r.t, r.urls, options...), testbed.Open(r.t, r.urls, options...)
	defer r.client.Close()
	defer r.rival.Close()

	ctx := rig.Context(r.t)
	return inTurn(
		func() error { return r.sweep(ctx) },
		func() error { return r.hold(ctx, "mutex", r.client.Mutex("mutex")) },
		func() error { return r.hold(ctx, "multi", r.client.MultiMutex([]string{"multi", "multi 2"})) },
		func() error { return r.hold(ctx, "readers", r.client.ReadMutex("readers")) },
		func() error { return r.hold(ctx, "permit", r.client.Semaphore("permit", 1)) },
		func() error { return r.wait(ctx) },
		func() error { return r.force(ctx) },
		func() error { return r.handOver(ctx) },
		func() error { return r.check(ctx) },
	)
}

// sweep has the client's first request remove the shadow of a holder that has crashed.
func (r *tour) sweep(ctx context.Context) error {
	if _, err := r.client.Inspect(ctx, "any"); err != nil {
		return err
	}
	return r.until("the shadow is swept", func() bool { return !r.servers[0].Admin.HExists(ctx, aclPrefix+shadowsKey, "crashed").Val() })
}

// hold takes a lock, has it repaired on a node that lost it, and releases it.
func (r *tour) hold(ctx context.Context, key string, lock *redlock.Lock) error {
	lease, err := lock.Acquire(ctx)
	if err != nil {
		return err
	}
	everywhere := func() bool { return r.copies(key) == len(r.urls) }
	return inTurn(
		func() error { return r.until(key+" is taken", everywhere) },
		func() error { return r.servers[0].Admin.FlushAll(ctx).Err() },
		func() error { return lease.Extend(ctx) },
		func() error { return r.until(key+" is repaired", everywhere) },
		lease.Release,
		func() error { return r.until(key+" is released", func() bool { return r.copies(key) == 0 }) },
	)
}

// wait joins the line for a permit, and is woken.
func (r *tour) wait(ctx context.Context) error {
	lease, err := r.client.Semaphore("line", 1).Acquire(ctx)
	if err == nil {
		err = r.until("the permit is taken", func() bool { return r.copies("line") == len(r.urls) })
	}
	if err != nil {
		return err
	}
	if err := testbed.TryOnce(ctx, r.rival.Semaphore("line", 1)); !errors.Is(err, redlock.ErrBusy) {
		return fmt.Errorf("a rival was not told that the lock is busy: %w", err)
	}
	waiter, first := rig.InBackground(func() error { return r.rival.Semaphore("line", 1).Do(ctx, doNothing) }), r.servers[0]
	return inTurn(
		func() error {
			return r.until("the rival is in line and listens", func() bool {
				status, _ := r.client.Inspect(ctx, "line")
				return status.Nodes[0].Waiters == 1 && len(first.Admin.PubSubChannels(ctx, aclPrefix+"*").Val()) > 0
			})
		},
		lease.Release,
		func() error {
			return r.until("a wake-up is sent", func() bool { return commandCalls(r.t, first, "publish") > 0 })
		},
		func() error { return <-waiter },
	)
}

func (r *tour) force(ctx context.Context) error {
	lease, err := r.client.Mutex("stuck").Acquire(ctx)
	if err != nil {
		return err
	}
	defer lease.Release()
	force := rig.InBackground(func() error { return r.rival.ForceRelease(ctx, "stuck") })
	err = r.until("the holder learns of its loss", func() bool { return len(force) > 0 || errors.Is(lease.Extend(ctx), redlock.ErrLost) })
	if err != nil {
		return err
	}
	lease.Release()
	return <-force
}

// handOver passes a lock on, finds it by List, and leaves it to a least hold.
func (r *tour) handOver(ctx context.Context) error {
	lease, err := r.client.Mutex("job").Acquire(ctx)
	if err != nil {
		return err
	}
	handle, err := lease.Detach(ctx)
	if err != nil {
		return err
	}
	if lease, err = r.rival.Resume(ctx, handle, redlock.WithMinHold(time.Hour)); err != nil {
		return err
	}
	listed := errors.New("List found nothing")
	for _, err := range r.client.List(ctx, "job") {
		listed = err
	}
	return errors.Join(listed, lease.Release())
}

// check locks with the quarantine on, and has every question of Check answered.
func (r *tour) check(ctx context.Context) error {
	client := testbed.Open(r.t, r.urls, topologyOptions(redlock.WithPrefix(aclPrefix))...)
	defer client.Close()
	if _, err := client.Mutex("guarded").Acquire(ctx); err != nil {
		return err
	}
	health, err := client.Check(ctx)
	for _, finding := range health.Findings {
		if finding.Severity != redlock.SeverityWarning {
			return errors.New(finding.Problem)
		}
	}
	return err
}

func (r *tour) copies(key string) (n int) {
	for _, s := range r.servers {
		n += int(s.Admin.Exists(r.t.Context(), aclPrefix+key).Val())
	}
	return n
}

// until waits for cond, but not for long once a server has refused something.
func (r *tour) until(what string, cond func() bool) error {
	rig.Eventually(r.t, what, func() bool { return cond() || len(r.refusals()) > 0 })
	if !cond() {
		time.Sleep(500 * time.Millisecond) // in case the refusal does no harm
	}
	if !cond() {
		return fmt.Errorf("refusals of %q came before %s", r.refusals(), what)
	}
	return nil
}

// refusals lists what the ACL has refused, but for what go-redis tries and does without.
func (r *tour) refusals() (refused []string) {
	for _, s := range r.servers {
		entries, err := s.Admin.ACLLog(r.t.Context(), 100).Result()
		rig.Must(r.t, err)
		for _, entry := range entries {
			if !strings.HasPrefix(entry.Object, "client|") && entry.Object != "cluster|shards" {
				refused = append(refused, entry.Object)
			}
		}
	}
	return refused
}

// inTurn runs steps until one fails.
func inTurn(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func TestDocumentedACLIsEnoughAndNoMore(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	acl := documentedACL(t)
	set := startMixedSet(t, rig.Access{})
	r := &tour{t: t, servers: []*rig.Server{set.server.Server, set.group.Master.Server}, urls: []string{
		withUserinfo("redis://"+set.server.Addr, aclUserinfo),
		set.group.URL() + "&username=" + strings.Replace(aclUserinfo, ":", "&password=", 1),
		withUserinfo(set.cluster.URL(), aclUserinfo),
	}}
	for _, master := range set.cluster.Masters {
		r.servers = append(r.servers, master.Server)
	}
	set.waitOutQuarantine(t)

	setACL(t, r.servers, acl)
	rig.Must(t, r.run())
	if refused := r.refusals(); len(refused) > 0 {
		t.Fatalf("the ACL refused %q", refused)
	}

	for i, rule := range acl {
		if !strings.ContainsAny(rule[:1], "+~&") {
			continue
		}
		setACL(t, r.servers, slices.Concat(acl[:i], acl[i+1:]))
		if err := r.run(); err == nil {
			t.Errorf("everything works without %s", rule)
		}
	}
	// If a failed tour left something that spoils the next, every later rule would seem to be needed.
	setACL(t, r.servers, acl)
	rig.Must(t, r.run())
}
