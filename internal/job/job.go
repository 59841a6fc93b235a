// Package job runs one command in three stages, which pass values:
//
//	options ─resolve→ Spec ─acquire→ Booking ─execute→ Result
//
// It joins select, launch, watch and guard, which don't know of one another.
// Whatever only listens to a run is an Observer.
//
// Once the command has started, nothing that goes wrong here may end it.
package job

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"slices"
	"syscall"
	"time"

	"github.com/hashicorp/go-multierror"

	"vramrun/internal/cli"
	"vramrun/internal/ledger"
	"vramrun/internal/report"
	"vramrun/internal/voice"
	"vramrun/launch"
)

const (
	// processors is enough for a job. Each one more is a thread that the runtime may want at any moment.
	processors = 2
	// suspendedTime is how long a booking waits for a keeper that may have been suspended.
	suspendedTime = 2 * time.Second
)

// runner is what every stage works with. It holds nothing about the job.
type runner struct {
	keeper    *launch.Keeper
	voice     *voice.Voice
	observers observers
}

// Run carries out a command line, whose mistakes so far are in usage, and returns the status to
// exit with. The end of ctx ends a wait as TERM would, and stops every process of a running job.
func Run(ctx context.Context, options cli.Options, usage error, v *voice.Voice, more ...Observer) launch.Status {
	return runAs(ctx, ledger.NewID(), options, usage, v, more...)
}

func runAs(ctx context.Context, id string, options cli.Options, usage error, v *voice.Voice, more ...Observer) launch.Status {
	runtime.GOMAXPROCS(min(processors, runtime.GOMAXPROCS(0)))
	r := runner{keeper: launch.Attached(), voice: v}
	left, patience := inherit(r.keeper), NewPatience(options.Wait, v)
	if left != nil {
		id, options.Restarts = left.ID, left.Restarts
	}
	if r.keeper.Lost() != nil {
		patience = NewPatience(0, v) // a file that has stalled must not keep a successor from the job
	}
	g := readGate(options, patience)
	spec, specErr := resolve(id, options, g)
	files, filesErr := openOutputs(spec, patience)
	if left != nil && filesErr != nil {
		v.Announce("warning: %s", voice.Messages(filesErr))
	}
	spec.Wait = patience.waitLeft()
	if fd, named := report.Descriptor(spec.Report); named {
		r.keeper.Retain(fd, false)
	}
	// The records cover the survivors too. The callers hear of the command's end; the notifier last, since it may wait.
	writeJob := jobWriter()
	records, notifier := r.usageObserver(spec, writeJob), r.startNotifier(spec)
	callers := slices.Concat(observers{files.observer()}, more, observers{r.notifyObserver(spec, notifier)})
	r.observers = append(observers{records}, callers...)

	var resetKeeper func()
	if spec.Yield && spec.InBatch.ID == "" {
		resetKeeper = r.keeper.AllowRestart()
	}
	result, e := r.run(ctx, spec, left, usage, specErr, g.mistake(), filesErr)
	release := func(result Result) {
		e.close()
		r.release(result.Booking, result.peaks)
		observers{records}.ended(result)
	}
	for result.runsAgain() {
		release(result)
		resetKeeper()
		files.restart()
		spec = restarted(result.Spec, result.Booking)
		records = r.usageObserver(spec, writeJob)
		r.observers = append(observers{records}, callers...)
		v.Say("this filler is back in the queue, and its command will run again")
		result, e = r.bookAndRun(ctx, spec)
	}
	var awaitSurvivors func() Result
	if result.survived {
		awaitSurvivors = e.watchSurvivors(result, observers{records})
	} else {
		release(result)
	}
	if result.killed {
		notifier.Close()
	} else {
		sayWhyNotStarted(result, v)
		callers.ended(result)
	}
	v.Flush()
	// vramrun returns when the command does, but the job lasts as long as its survivors.
	if result.survived {
		e.stopper.Tree.Members() // while the keeper still knows them
		r.keeper.Leave(result.Status)
		release(awaitSurvivors())
		v.Flush()
	}
	return result.Status
}

// run takes the job up to its command's end. The execution is nil if no command was started.
func (r runner) run(ctx context.Context, spec Spec, left *estate, usage error, mistakes ...error) (result Result, e *execution) {
	var err error
	if result.Spec = spec; r.keeper.Lost() != nil {
		e, err = r.succeed(spec, left)
	} else if err = r.check(ctx, spec, usage, mistakes...); err != nil {
		result.invalid = true
	} else {
		return r.bookAndRun(ctx, spec)
	}
	if err != nil {
		return result.failed(err), nil
	}
	return e.await(ctx), e
}

func (r runner) bookAndRun(ctx context.Context, spec Spec) (_ Result, e *execution) {
	result, err := r.book(ctx, spec)
	if err == nil && spec.DryRun {
		return printVariables(result), nil
	} else if err == nil {
		e, err = r.start(result.Spec, result.Booking)
	}
	if err != nil {
		return result.failed(err), nil
	}
	return e.await(ctx), e
}

func sayWhyNotStarted(result Result, v *voice.Voice) {
	if result.Err != nil {
		v.Fail(result.Err)
	} else if result.Outcome == report.Cancelled && result.Began.IsZero() {
		v.Announce("the job was cancelled before its command started")
	}
}

// check returns what keeps the job from asking for a GPU.
func (r runner) check(ctx context.Context, spec Spec, usage error, more ...error) error {
	mistakes := multierror.Append(multierror.Append(nil, usage), more...)
	if mistakes.ErrorOrNil() != nil && usage == nil {
		// The request itself is sound, so its faults can be told in the same breath.
		mistakes = multierror.Append(mistakes, r.checkRequest(spec))
	}
	return cmp.Or(r.interruptibly(ctx, r.observers.resolved), mistakes.ErrorOrNil())
}

// book returns the run so far, whose Booking must be released even after an error.
func (r runner) book(ctx context.Context, spec Spec) (result Result, err error) {
	result.Spec = spec.withHistory(r.voice)
	if err = r.checkEngine(ctx, &result.Spec); err != nil {
		return result, err
	}
	if len(spec.After) > 0 && spec.Restarts == 0 {
		var held *ledger.Ticket
		err = r.interruptibly(ctx, func(ctx context.Context) (err error) { held, err = r.hold(ctx, &result.Spec); return err })
		if held != nil {
			defer held.Release(nil)
			r.observers = append(observers{{Queued: func() { held.Release(nil) }}}, r.observers...)
		}
		if err != nil {
			return result, err
		}
	}
	spec.gate.sayNote(r.voice)
	for {
		if result.Booking, err = r.acquire(ctx, &result.Spec); err != nil || spec.DryRun {
			return result, err
		}
		if len(result.Booking.Shares) == 0 {
			result.Booking.Ticket = r.enterWithoutGPU(spec)
			break
		}
		if r.keeperIsAwake() {
			break
		}
		r.release(result.Booking, nil) // It was suspended just as it booked, and must not keep a GPU meanwhile.
	}
	if err = spec.checkMultiplexer(); err != nil { // again, since a server may have started during the wait
		return result, err
	}
	err = r.interruptibly(ctx, func(ctx context.Context) error { return r.observers.booked(ctx, result) })
	if err == nil && result.Booking.CancelAsked() {
		err = ErrCancelled
	}
	return result, err
}

func (r runner) keeperIsAwake() bool {
	ctx, cancel := context.WithTimeout(context.Background(), suspendedTime)
	defer cancel()
	return r.keeper.AwaitAwake(ctx) == nil
}

// interruption is a signal that came while there was no command to pass it to.
type interruption struct {
	signal syscall.Signal
	// cancelled is set if it stands for the caller's ErrCancelled.
	cancelled bool
}

func (i interruption) Error() string { return "interrupted by " + i.signal.String() }

// interruptibly runs work with a context that a fatal signal or the end of parent
// ends. It then returns that interruption, whatever work did.
func (r runner) interruptibly(parent context.Context, work func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(parent))
	heard := make(chan error, 1)
	go func() {
		var cause error
		select {
		case signal := <-r.keeper.Interrupted():
			cause = interruption{signal: signal}
		case <-parent.Done():
			cause = interruption{signal: syscall.SIGTERM, cancelled: errors.Is(context.Cause(parent), ErrCancelled)}
		case <-ctx.Done():
		}
		cancel(cause)
		heard <- cause // not through ctx, which the end of work may have ended first
	}()
	err := work(ctx)
	cancel(nil)
	return cmp.Or(<-heard, err)
}
