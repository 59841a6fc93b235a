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
	"syscall"

	"github.com/hashicorp/go-multierror"

	"vramrun/internal/cli"
	"vramrun/internal/ledger"
	"vramrun/internal/report"
	"vramrun/internal/voice"
	"vramrun/launch"
)

// runner is what every stage works with. It holds nothing about the job.
type runner struct {
	supervisor *launch.Supervisor
	voice      *voice.Voice
	observers  observers
}

// Run carries out a command line, whose mistakes so far are in usage, and returns the status to
// exit with. The end of ctx ends a wait as TERM would, and stops every process of a running job.
func Run(ctx context.Context, options cli.Options, usage error, v *voice.Voice, more ...Observer) launch.Status {
	return runAs(ctx, ledger.NewID(), options, usage, v, more...)
}

func runAs(ctx context.Context, id string, options cli.Options, usage error, v *voice.Voice, more ...Observer) launch.Status {
	runtime.GOMAXPROCS(min(processors, runtime.GOMAXPROCS(0)))
	patience := NewPatience(options.Wait, v)
	g := readGate(options, patience) // while Ctrl-C still ends vramrun, since a pipe can block
	r := runner{supervisor: launch.NewSupervisor(), voice: v}
	spec, specErr := resolve(id, options, g)
	files, filesErr := openOutputs(spec, patience)
	spec.Wait = patience.waitLeft()
	r.prepareWatchdog(files)
	r.observers = append(observers{r.usageObserver(spec), files.observer()}, more...)
	r.observers = append(r.observers, r.notifyObserver(spec)) // last, since its end may wait

	mistakes := multierror.Append(nil, usage, specErr, g.mistake(), filesErr)
	if mistakes.ErrorOrNil() != nil && usage == nil {
		// The request itself is sound, so its faults can be told in the same breath.
		mistakes = multierror.Append(mistakes, r.checkRequest(spec))
	}
	result := Result{Spec: spec}
	if err := cmp.Or(r.interruptibly(ctx, r.observers.resolved), mistakes.ErrorOrNil()); err != nil {
		result = result.failed(err)
		result.invalid = true
	} else {
		result = r.run(ctx, spec)
	}
	if result.Err != nil {
		v.Fail(result.Err)
	} else if result.Outcome == report.Cancelled && result.Began.IsZero() {
		v.Announce("the job was cancelled before its command started")
	}
	r.observers.ended(result)
	v.Flush()
	return result.Status
}

// run takes a sound Spec through the other stages, and releases its Booking.
func (r runner) run(ctx context.Context, spec Spec) (result Result) {
	spec = spec.withHistory(r.voice)
	spec.gate.sayNote(r.voice)

	booking, err := r.acquire(ctx, spec)
	if err == nil && len(booking.Shares) == 0 && !spec.DryRun {
		booking.Ticket = r.enterWithoutGPU(spec)
	}
	defer func() { r.release(booking, result.peaks) }()
	result = Result{Spec: spec, Booking: booking}
	if err == nil && spec.DryRun {
		return printVariables(result)
	}
	if err == nil {
		err = spec.checkMultiplexer() // again, since a server may have started during the wait
	}
	if err == nil {
		err = r.interruptibly(ctx, func(ctx context.Context) error { return r.observers.booked(ctx, result) })
	}
	if err == nil && booking.CancelAsked() {
		err = ErrCancelled
	}
	if err != nil {
		return result.failed(err)
	}
	return r.execute(ctx, spec, booking)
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
	listening := make(chan struct{})
	go func() {
		defer close(listening)
		select {
		case signal := <-r.supervisor.Interrupted():
			cancel(interruption{signal: signal})
		case <-parent.Done():
			cancel(interruption{signal: syscall.SIGTERM, cancelled: errors.Is(context.Cause(parent), ErrCancelled)})
		case <-ctx.Done():
		}
	}()
	err := work(ctx)
	cancel(nil)
	<-listening
	if cause := context.Cause(ctx); errors.As(cause, new(interruption)) {
		return cause
	}
	return err
}
