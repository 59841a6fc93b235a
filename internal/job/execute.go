package job

import (
	"context"
	"time"

	"vramrun/internal/proc"
	"vramrun/internal/report"
	"vramrun/internal/standby"
	"vramrun/internal/stop"
	"vramrun/launch"
)

// refreshEvery bounds how long a deleted ledger goes without this job's booking.
const refreshEvery = time.Second

// execute runs the command to its end, and watches it unless it runs on the CPU.
func (r runner) execute(ctx context.Context, spec Spec, booking Booking) Result {
	result, watched := Result{Spec: spec, Booking: booking}, len(booking.Shares) > 0
	enforcer := r.startEnforcer(spec, booking)
	defer enforcer.close()
	env := environment(spec, booking, enforcer)
	keeper := standby.New(r.supervisor, booking.Ticket)
	defer keeper.Dismiss()
	stopper := newStopper(r.supervisor, stop.New(r.supervisor, env, spec.DriverTimeout, r.voice, keeper.Is), spec)
	var m *monitor
	if watched {
		r.voice.Say("%s", openingLine(spec, booking))
		m = r.newMonitor(spec, booking, env, enforcer, stopper)
		r.startStandby(keeper)
	}
	r.voice.Flush()

	terminal, began := launch.SaveTerminal(), time.Now()
	process, err := r.supervisor.Start(spec.command(env))
	if err != nil {
		return result.failed(err)
	}
	stopper.command = process
	awaitTimer := r.limitTime(spec, process, began, stopper)
	if spec.Time > 0 {
		r.warnUnpublished(booking.PublishEnd(began.Add(spec.longestRun())))
	}
	result.Began = began
	r.observers.started(result, process)
	defer context.AfterFunc(ctx, func() { r.stopForCaller(ctx, process, stopper) })()
	running, ended := context.WithCancel(context.Background())
	defer ended()
	if booking.Ticket != nil {
		go r.keepBooked(running, booking, keeper, stopper)
	}
	if watched {
		if command, err := proc.Stat(process.PID); err == nil {
			keeper.Note(command.ID)
		}
		m.start(process.PID, began)
		go noteUnmarked(running, stopper.Tree, spec.ID, keeper)
	}

	result.Outcome, result.Status = report.Finished, process.Status()
	result.Ran, result.signalled = time.Since(began), process.Signalled()
	awaitTimer()
	result.ToldToStop = process.AskedToStop() || stopper.caughtCommand.Load()
	if spec.InBatch.ID != "" && result.Status.Code == 0 && !result.ToldToStop {
		if result.ToldToStop = StoppedBySlurm(r.supervisor.Interrupted()); !result.ToldToStop {
			r.observers.succeeded()
		}
	}
	if booking.CancelAsked() {
		r.stopCancelled(stopper) // for whatever the command has left running
	}
	// The command has its status, so a signal now only cuts the rest short.
	_ = r.interruptibly(context.Background(), func(rest context.Context) error {
		if watched {
			result.measures = m.finish(rest, result.Ran, result.Status)
			r.settleSurvivors(rest, process, result, stopper, keeper)
		}
		stopper.wait(rest)
		return nil
	})
	if result.stopped = (stopper.cause() != stopCause{}); result.stopped {
		r.supervisor.RestoreTerminal(terminal)
	}
	result, why := judge(r.compareWithBaseline(result), stopper.cause())
	if watched {
		r.voice.Say("%s", closingLine(result))
	}
	if why != "" {
		r.voice.Announce("%s", why)
	}
	return result
}

// keepBooked refreshes the booking, and looks for --cancel, until ctx ends.
// It runs apart from the monitor, which a hung driver can stall.
func (r runner) keepBooked(ctx context.Context, booking Booking, keeper *standby.Standby, stopper *stopper) {
	for tick := time.Tick(refreshEvery); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
			if booking.CancelAsked() {
				r.stopCancelled(stopper)
			}
			if rebuilt, err := booking.Refresh(); err != nil {
				r.voice.WarnOnce("ledger", "%v; other jobs may not see this one's booking", err)
			} else if rebuilt && len(booking.Shares) > 0 {
				r.startStandby(keeper)
			}
		}
	}
}

// startStandby lets the job go on without one, as in a container that has no shell.
func (r runner) startStandby(keeper *standby.Standby) {
	if err := keeper.Start(); err != nil {
		r.voice.Explain("the booking will end with this vramrun, whatever outlives it: %v", err)
	}
}
