package job

import (
	"context"
	"sync/atomic"
	"syscall"
	"time"

	"vramrun/internal/notify"
	"vramrun/internal/proc"
	"vramrun/internal/report"
	"vramrun/internal/stop"
	"vramrun/launch"
	"vramrun/watch"
)

// stopper ends all of a job's processes in the background, at most once, and remembers why.
type stopper struct {
	*stop.Stopper
	supervisor          *launch.Supervisor
	grace, ceilingGrace time.Duration

	// command is set before any stop can begin, and caughtCommand if it was still running when one sent a signal.
	command       *launch.Process
	caughtCommand atomic.Bool

	first atomic.Pointer[stopCause]
	// hurry ends the grace, by ending ctx.
	ctx   context.Context
	hurry context.CancelFunc
	done  chan struct{}
}

// stopCause is why a job was stopped. It is zero if it was not.
type stopCause struct {
	kind    watch.Kind
	outcome report.Outcome
}

// byCaller is the stop that the end of Run's context asks for. The command keeps its own status.
var byCaller = stopCause{outcome: report.Finished}

func newStopper(supervisor *launch.Supervisor, processes *stop.Stopper, spec Spec) *stopper {
	s := &stopper{Stopper: processes, supervisor: supervisor, grace: spec.Grace, ceilingGrace: spec.CeilingGrace, done: make(chan struct{})}
	s.ctx, s.hurry = context.WithCancel(context.Background())
	s.BeforeSignal = s.catchCommand
	return s
}

// catchCommand comes as late as it can: finding the processes takes time, in which the command may finish by itself.
func (s *stopper) catchCommand() {
	if !s.caughtCommand.Load() && runsUntil(s.command, time.Now()) {
		s.caughtCommand.Store(true)
	}
}

// begin returns at once, so that sampling goes on through the grace. It reports whether this is the first stop.
func (s *stopper) begin(kind watch.Kind, outcome report.Outcome) (first bool) {
	if kind == watch.Limit && s.ceilingGrace < s.grace { // also in the grace of an earlier stop
		time.AfterFunc(s.ceilingGrace, s.hurry)
	}
	if first = s.first.CompareAndSwap(nil, &stopCause{kind, outcome}); first {
		go func() {
			defer close(s.done)
			s.stopAll()
		}()
	}
	return first
}

// stopAll needs /proc to find the job's processes. Where that is another namespace's, or there
// is no descriptor to read it with, it stops the command, whose PID is safe to use.
func (s *stopper) stopAll() {
	const pause = 25 * time.Millisecond
	mark, began := proc.Now(), time.Now()
	s.Stop(s.ctx, s.grace, allButNotifiers())
	if mark.Shortage() == nil && proc.Visible() {
		return
	}
	s.catchCommand()
	for running := s.supervisor.SignalCommand(syscall.SIGTERM); running; time.Sleep(pause) {
		var signal syscall.Signal // 0 only asks
		if time.Since(began) >= s.grace || s.ctx.Err() != nil {
			signal = syscall.SIGKILL
		}
		running = s.supervisor.SignalCommand(signal)
	}
	s.Stop(s.ctx, max(0, s.grace-time.Since(began)), allButNotifiers())
}

// allButNotifiers spares the --notify commands of nested runs, which have yet to tell of the end that a stop brings.
// It must be given parents before their children.
func allButNotifiers() func(proc.Info) bool {
	spared := map[int]bool{}
	return func(member proc.Info) bool {
		spared[member.PID] = member.Name == notify.ProcessName || spared[member.Parent]
		return !spared[member.PID]
	}
}

func (s *stopper) cause() stopCause {
	if first := s.first.Load(); first != nil {
		return *first
	}
	return stopCause{}
}

// wait waits for a stop to finish, if one has begun. If ctx ends first, it kills at once,
// unless the stop is the caller's: a signal meant for the command must not cost its workers their grace.
func (s *stopper) wait(ctx context.Context) {
	switch s.cause() {
	case stopCause{}:
		return
	case byCaller:
	default:
		defer context.AfterFunc(ctx, s.hurry)()
	}
	<-s.done
}
