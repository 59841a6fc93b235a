// Package selftest is --selftest: it tries vramrun on this machine's own GPU.
//
// One ordinary job books the memory and holds it throughout. Each check is a
// further run of this binary, nested in that booking, whose command is the
// binary once more, as a small CUDA program (program.go). A check judges the
// run from outside: by its report, its trace, and the driver's own figures.
//
// It runs one program at a time and launches no kernel, so that it is safe on a shared GPU.
package selftest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"vramrun/internal/cli"
	"vramrun/internal/gpu"
	"vramrun/internal/job"
	"vramrun/internal/proc"
	"vramrun/internal/units"
	"vramrun/internal/voice"
	"vramrun/launch"
	selector "vramrun/select"
)

const (
	// checkTimeout is each check's own time, on a driver that starts at once.
	checkTimeout = 23 * time.Second
	// startsPerCheck allows for the driver's start in a check's vramrun, its program and an MPS server.
	startsPerCheck = 3
)

// test is one selftest. Each check fills in what later ones need.
type test struct {
	options cli.Options
	voice   *voice.Voice
	// dir holds every file that the selftest writes.
	dir     string
	results *results

	driver *gpu.Driver
	device gpu.Device
	// driverStart is how long the driver took to start.
	driverStart time.Duration
	// holder is the job that holds the booking, and current the latest check's.
	holder, current *child
}

// check is one line of the output. It is skipped unless the one that it needs has passed.
type check struct {
	name, needs string
	run         func(context.Context) (message string, err error)
}

// Run is --selftest.
func Run(options cli.Options) launch.Status {
	ctx, interrupted := catchSignals()
	t := &test{options: options, voice: voice.New(os.Stderr, options.Level), results: newResults(options.JSON)}
	defer t.voice.Flush()
	err := t.run(ctx)
	if ctx.Err() != nil {
		return launch.KilledBy(<-interrupted)
	}
	if err == nil {
		err = t.results.finish()
	}
	if err == nil {
		return launch.Status{}
	}
	t.voice.Fail(err)
	if errors.Is(err, errNoRoom) {
		return launch.Status{Code: job.ExitWaitOver}
	}
	return launch.Status{Code: job.ExitError}
}

func (t *test) run(ctx context.Context) (err error) {
	if t.dir, err = os.MkdirTemp("", "vramrun-selftest-"); err != nil {
		return voice.WithHint(err, "set TMPDIR to a directory that you can write")
	}
	defer func() { _ = os.RemoveAll(t.dir) }() // at worst, a few small files stay
	defer adoptOrphans()()
	defer func() {
		if t.holder != nil {
			t.holder.stop()
		}
	}()

	t.runChecks(ctx, []check{
		{"driver", "", t.openDriver},
		{"booking", "driver", t.book},
		{"placement", "booking", t.checkPlacement},
		{"memory", "placement", t.checkMemory},
		{"polling", "memory", t.checkPolling},
		{"limiter", "placement", t.checkLimiter},
		{"leak", "memory", t.checkLeak},
		{"mps", "placement", t.checkMPS},
	})
	t.stopCurrent()
	return nil
}

// runChecks tries no more once a check has run out of time, since on a hung driver each would.
func (t *test) runChecks(interruptible context.Context, checks []check) {
	var outOfTime error
	for _, c := range checks {
		var message string
		var log []string
		err := t.results.missing(c.needs)
		if err == nil && outOfTime != nil {
			err = fmt.Errorf("not tried, since %w", outOfTime)
		}
		if err == nil {
			ctx, cancel := t.withTimeout(interruptible, c.name)
			if message, err = c.run(ctx); err != nil {
				outOfTime = context.Cause(ctx)
			}
			cancel()
			log = t.log(c.name)
		}
		if interruptible.Err() != nil {
			return
		}
		t.results.add(c.name, message, err, log)
	}
}

// withTimeout gives a check its own time. Until there is a booking, what is left of --wait adds to it.
func (t *test) withTimeout(ctx context.Context, name string) (context.Context, context.CancelFunc) {
	timeout, hint := checkTimeout+t.startAllowance(), "see whether nvidia-smi is slow too, and look for Xid errors in dmesg"
	if t.results.missing("booking") != nil {
		timeout, hint = timeout+t.waitLeft(), hint+"; for a driver that is slow to start, add --wait 2m"
	}
	cause := fmt.Errorf("the %s check's %s ran out", name, units.Duration(timeout.Round(time.Second)))
	return context.WithTimeoutCause(ctx, timeout, voice.WithHint(cause, "%s", hint))
}

// startAllowance is how long a check may spend on starting the driver again.
func (t *test) startAllowance() time.Duration {
	return (startsPerCheck * t.driverStart).Round(time.Millisecond)
}

// log returns what the check's job has said, and repeats it under --verbose.
func (t *test) log(name string) []string {
	c := t.current
	if name == "booking" {
		c = t.holder
	}
	if c == nil {
		return nil
	}
	log := c.log()
	for _, line := range log {
		t.voice.Explain("%s: %s", name, line)
	}
	return log
}

// waitLeft is 0 unless --wait is given, since a selftest promises to be short.
func (t *test) waitLeft() time.Duration {
	if t.options.Wait == selector.Forever {
		return 0
	}
	return max(0, t.options.Wait-time.Since(t.results.began)).Round(time.Millisecond)
}

// catchSignals returns a context that a fatal signal ends, and then that signal.
func catchSignals() (context.Context, <-chan syscall.Signal) {
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // a closed stdout is then only an error
	caught, interrupted := make(chan os.Signal, 1), make(chan syscall.Signal, 1)
	for _, s := range []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT} {
		if !signal.Ignored(s) {
			signal.Notify(caught, s)
		}
	}
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		interrupted <- (<-caught).(syscall.Signal)
		cancel()
	}()
	return ctx, interrupted
}

// adoptOrphans keeps even an MPS daemon among our descendants. It returns a function that ends whatever is left of them.
func adoptOrphans() func() {
	tree := proc.NewTree(nil)
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // a sandbox may refuse
	return func() {
		// Stop waits for seconds on a process that is stuck in the driver.
		go proc.Stop{Targets: tree.Members, Grace: stopTimeout}.Run(context.Background())
		until(context.Background(), 2*stopTimeout, func() bool { return len(tree.Members()) == 0 })
		for pid := 1; pid > 0; { // a container's PID 1 may never reap them
			pid, _ = unix.Wait4(-1, nil, unix.WNOHANG, nil)
		}
	}
}
