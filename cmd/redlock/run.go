package main

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/redlock/redlock"
)

const defaultTTL = 10 * time.Second

type runFlags struct {
	*settings
	ttl   lifetime
	wait  duration
	label string
}

func newRunCommand(s *settings) *cobra.Command {
	f := runFlags{settings: s}
	cmd := &cobra.Command{
		Use:   "run [flags] KEY -- COMMAND [ARGUMENT...]",
		Short: "Run a command while holding a lock",
		Long: `Run a command while holding a lock, as flock does on one machine.

The command runs without a shell, with REDLOCK_KEY and REDLOCK_FENCE set. The
lock is renewed for as long as any process of its group runs. If renewal keeps
failing, the group gets TERM and then KILL before the lock can pass to another.

The exit status is the command's, or: 64 usage, 69 no quorum, 70 lock lost,
71 system error, 75 busy, 126 cannot run the command, 127 command not found.`,
		Example: `  # Wait for as long as it takes.
  redlock run migrations -- ./migrate up

  # In the crontab of several machines: skip the job if one is running it.
  redlock run --wait 0 nightly-report -- ./report.sh

  # For pipes and variables, name a shell.
  redlock run --wait 1m ledger -- sh -c './post --fence "$REDLOCK_FENCE" | tee log'`,
		ValidArgsFunction: func(_ *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
			if len(args) == 0 {
				return nil, cobra.ShellCompDirectiveNoFileComp
			}
			return nil, cobra.ShellCompDirectiveDefault
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			switch dash := cmd.ArgsLenAtDash(); {
			case dash == 1 && len(args) > 1:
				return f.run(args[0], args[1:])
			case dash == 0 && len(args) > 2 && args[1] == "--": // for a key that starts with a dash
				return f.run(args[0], args[2:])
			}
			return usageError("run takes one KEY, then --, then the command, as in: redlock run backup -- ./backup.sh")
		},
	}
	cmd.Flags().Var(&f.ttl, "ttl", "how long the lock outlives a crash; it does not limit the command\n(default 10s, or a shorter --max-ttl)")
	cmd.Flags().Var(&f.wait, "wait", "give up after this long; 0 tries once (default: no limit)")
	cmd.Flags().StringVar(&f.label, "label", "", "`text` that others see as the holder (default: host name and process id)")
	return cmd
}

func (f *runFlags) run(key string, argv []string) error {
	client, err := f.openForRun()
	if err != nil {
		return err
	}
	defer client.Close()
	command, err := findCommand(argv)
	if err != nil {
		return err
	}
	group, err := newGroup()
	if err != nil {
		return err
	}
	defer group.close()

	signals := make(chan os.Signal, 16)
	for _, sig := range forwardedSignals {
		if !signal.Ignored(sig) { // as under nohup, whose choice the command must inherit
			signal.Notify(signals, sig)
		}
	}
	lease, err := acquire(client, key, signals)
	if err != nil {
		return err
	}
	defer lease.Release()

	fence, err := redlock.Fence(lease.Context(), key) // also the last look at the lease
	if err != nil {
		return err
	}
	command.Env = append(os.Environ(), "REDLOCK_KEY="+key, "REDLOCK_FENCE="+strconv.FormatInt(fence, 10))
	if err := group.start(command); err != nil {
		return cannotRun(argv[0], err)
	}
	exit, stopped := supervise(group, lease, f.ttl.value, signals)
	lost := lease.Release()
	switch {
	case stopped && lost != nil:
		return fmt.Errorf("%w; stopped the command", lost)
	case stopped:
		return &exitError{status: exitLost, reason: fmt.Errorf("the lock on %q was not renewed in time; stopped the command", key)}
	case lost != nil:
		return fmt.Errorf("%w; the command exited with %d, but may not have been alone", lost, exit.status)
	}
	return exit
}

// openForRun settles the TTL, and returns a client whose locks are as the flags say.
func (f *runFlags) openForRun() (*redlock.Client, error) {
	if err := f.readEnvironment(); err != nil {
		return nil, err
	}
	if !f.ttl.given {
		f.ttl.value = defaultTTL
	}
	if f.maxTTL.given && f.ttl.value > f.maxTTL.value {
		if f.ttl.given {
			return nil, usageError("--ttl %v is above --max-ttl %v; lower it, or raise --max-ttl for every client of these keys",
				f.ttl.value, f.maxTTL.value)
		}
		f.ttl.value = f.maxTTL.value
	}
	opts := []redlock.Option{redlock.WithTTL(f.ttl.value), redlock.WithLogger(slog.New(&nodeWarnings{}))}
	if f.wait.given {
		opts = append(opts, redlock.WithMaxWait(f.wait.value))
	}
	if f.label != "" {
		opts = append(opts, redlock.WithLabel(f.label))
	}
	return f.open(opts...)
}

// findCommand comes before the wait for the lock, so that a typing error shows at once.
func findCommand(argv []string) (*exec.Cmd, error) {
	// The user's PATH decides, as in a shell, even if it lists the current directory.
	path, err := exec.LookPath(argv[0])
	if err != nil && !errors.Is(err, exec.ErrDot) {
		return nil, cannotRun(argv[0], err)
	}
	return &exec.Cmd{Path: path, Args: argv, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr}, nil
}

func cannotRun(name string, err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err) // the wrappers repeat the name
	}
	status := exitCannotRun
	switch {
	case errors.Is(err, exec.ErrNotFound), errors.Is(err, fs.ErrNotExist):
		status = exitNotFound
		if strings.ContainsAny(name, " =|;") {
			err = fmt.Errorf("%w; if it is a line for a shell, put sh -c before it", err)
		}
	case errors.Is(err, syscall.ENOEXEC):
		err = fmt.Errorf("%w; a script needs a #! line", err)
	}
	return &exitError{status: status, reason: fmt.Errorf("cannot run %q: %w", name, err)}
}
