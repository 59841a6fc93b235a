package job

import (
	"context"
	"errors"
	"syscall"
	"time"

	"vramrun/internal/proc"
	"vramrun/internal/report"
	"vramrun/launch"
)

const (
	// refreshEvery bounds how long a deleted ledger goes without this job's booking.
	refreshEvery = time.Second
	// reserveDelay leaves the processors to a command that is starting.
	reserveDelay = 100 * time.Millisecond
)

// execution is a job from its command's start until nothing of it may use the GPU any more.
type execution struct {
	runner
	// result is the run so far.
	result  Result
	command *launch.Process
	stopper *stopper
	will    *will
	// monitor is nil on the CPU, and for a successor.
	monitor *monitor
	// survivors is nil unless the command has left some.
	survivors *survivors
	// over ends, through end, with the job.
	over context.Context
	end  context.CancelFunc
}

func (r runner) newExecution(result Result, env launch.Env) *execution {
	e := &execution{runner: r, result: result}
	e.will = &will{keeper: r.keeper}
	e.stopper = r.newStopper(result.Spec, env, e.will)
	e.over, e.end = context.WithCancel(context.Background())
	return e
}

// start runs the command, and watches it unless it runs on the CPU.
func (r runner) start(spec Spec, booking Booking) (*execution, error) {
	enforcer := r.startEnforcer(spec, booking)
	env := environment(spec, booking, enforcer)
	e := r.newExecution(Result{Spec: spec, Booking: booking}, env)
	if len(booking.Shares) > 0 {
		r.voice.Say("%s", openingLine(spec, booking))
		e.monitor = r.newMonitor(spec, booking, env, enforcer, e.stopper)
	}
	command := r.placed(spec, booking, env)
	e.shareLock()
	r.voice.Flush()

	e.result.Began = time.Now()
	e.will.begin(e.result, env)
	var err error
	if e.command, err = r.keeper.Start(command, spec.Time, spec.Grace); err != nil {
		enforcer.close()
		if errors.Is(err, syscall.EINTR) {
			err = interruption{signal: <-r.keeper.Interrupted()}
		}
		return nil, err
	}
	e.stopper.command = e.command
	if spec.Time > 0 {
		r.warnUnpublished(booking.PublishEnd(e.result.Began.Add(spec.longestRun())))
	}
	return e, nil
}

// await returns when the command has ended, and whatever was to be stopped with it.
func (e *execution) await(ctx context.Context) Result {
	spec, booking, command, stopper := e.result.Spec, e.result.Booking, e.command, e.stopper
	awaitTimer := e.limitTime(spec, command, e.result.Began, stopper)
	e.observers.started(e.result, command)
	defer context.AfterFunc(ctx, func() { e.stopForCaller(ctx, command, stopper) })()
	if e.monitor != nil {
		e.monitor.start(command.PID, e.result.Began)
	}
	if len(booking.Shares) > 0 {
		go noteMembers(e.over, stopper.Tree)
	}
	if spec.Yield && len(booking.Shares) > 0 {
		go e.yieldWhenNeeded(spec, booking)
	}
	go e.keepBooked(booking)
	go stopper.containers.Follow(e.over)
	time.AfterFunc(reserveDelay, launch.ReserveThreads)

	result := e.result
	result.Outcome, result.Status = report.Finished, command.Status()
	result.Ran, result.signalled, result.killed = time.Since(result.Began), command.Signalled(), e.keeper.Gone()
	awaitTimer()
	stopper.lookAtContainers()
	result.ToldToStop = command.AskedToStop() || stopper.caughtCommand.Load()
	if result.killed {
		if e.monitor != nil {
			result.measures = e.monitor.pause()
		}
		e.findSurvivors(result, true)
		result.survived = e.survivors != nil
		return result
	}
	if spec.InBatch.ID != "" && result.Status.Code == 0 && !result.ToldToStop {
		if result.ToldToStop = StoppedBySlurm(e.keeper.Interrupted()); !result.ToldToStop {
			e.observers.succeeded()
		}
	}
	if booking.CancelAsked() {
		e.stopCancelled(stopper) // for whatever the command has left running
	}
	// The command has its status, so a signal now only cuts the rest short.
	cutShort := e.interruptibly(context.Background(), func(rest context.Context) error {
		if e.monitor != nil {
			result.measures = e.monitor.finish(rest, result.Ran, result.Status)
		}
		stopper.wait(rest)
		e.settleSurvivors(rest, result)
		return nil
	})
	if result.stopped = (stopper.cause() != stopCause{}); result.stopped {
		e.keeper.RestoreTerminal()
		e.keeperIsAwake() // once it answers, the last lines can be read
	}
	result.survived, result.unwanted = e.survivors != nil, cutShort != nil || command.AskedToStop() || ctx.Err() != nil
	result, why := judge(e.compareWithBaseline(result), stopper.cause())
	if len(booking.Shares) > 0 {
		e.voice.Say("%s", closingLine(result))
	}
	if why = stopper.unlessRunningOn(result, why); why != "" {
		e.voice.Announce("%s", why)
	}
	return result
}

// close is called when the job is over. It does nothing to a nil execution.
func (e *execution) close() {
	if e == nil {
		return
	}
	e.stopper.wait(context.Background()) // a stop that was left halfway would leave processes suspended
	if e.end(); e.monitor != nil {
		e.monitor.close()
	}
}

// keepBooked refreshes the booking, and looks for --cancel, until the job is over.
// It runs apart from the monitor, which a hung driver can stall.
func (e *execution) keepBooked(booking Booking) {
	for tick := time.Tick(refreshEvery); ; {
		select {
		case <-e.over.Done():
			return
		case <-tick:
		}
		if booking.CancelAsked() {
			e.stopCancelled(e.stopper)
		}
		if rebuilt, err := booking.Refresh(); err != nil {
			e.voice.WarnOnce("ledger", "%v; other jobs may not see this one's booking", err)
		} else if rebuilt {
			e.shareLock()
		}
		// A suspended keeper would keep the booking of a command that has ended.
		if info, err := proc.Stat(e.command.PID); err == nil && info.Ended() {
			e.keeper.Wake()
		}
	}
}

// shareLock has the keeper hold the booking too, so that it outlasts this watcher.
func (e *execution) shareLock() {
	if ticket := e.result.Booking.Ticket; ticket != nil && !e.keeper.Gone() {
		if lock, err := ticket.KeepersLock(); err == nil { // or the entry has been deleted, and will be rebuilt
			e.keeper.Hold(launch.EntrySlot, lock)
			_ = lock.Close() // the keeper has a copy
		}
	}
}
