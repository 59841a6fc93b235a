package job

import (
	"context"
	"sync/atomic"
	"syscall"
	"time"

	"vramrun/internal/container"
	"vramrun/internal/proc"
	"vramrun/internal/report"
	"vramrun/internal/stop"
	"vramrun/internal/voice"
	"vramrun/launch"
	"vramrun/watch"
)

// stopper ends all of a job's processes in the background, at most once, and remembers why.
type stopper struct {
	*stop.Stopper
	will                *will
	grace, ceilingGrace time.Duration

	// command is set before any stop can begin, and caughtCommand if it was still running when one sent a signal.
	command       *launch.Process
	caughtCommand atomic.Bool

	// containers is nil unless the job's words run one. hiddenClient names a client that no vramrun has placed.
	containers     *container.Follower
	job, ledgerDir string
	hiddenClient   atomic.Pointer[string]
	voice          *voice.Voice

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

// byCaller is the stop that the end of Run's context asks for. A command that fails keeps its own status.
var byCaller = stopCause{outcome: report.Finished}

func (r runner) newStopper(spec Spec, env launch.Env, w *will) *stopper {
	// The witness has its name a moment after it exists.
	tree := proc.TreeOf(r.keeper.PID, spec.ID, func(info proc.Info) bool {
		return stop.IsSpared(info) || r.keeper.IsWitness(info.PID) || spec.containers.run != nil && container.IsHelper(info)
	})
	s := &stopper{
		Stopper: stop.New(tree, r.keeper.Supervisor, env, spec.DriverTimeout, r.voice),
		will:    w, grace: spec.Grace, ceilingGrace: spec.CeilingGrace, done: make(chan struct{}),
		containers: r.newFollower(spec, tree), job: spec.ID, ledgerDir: spec.LedgerDir, voice: r.voice,
	}
	s.ctx, s.hurry = context.WithCancel(context.Background())
	s.BeforeSignal = s.catchCommand
	return s
}

// catchCommand comes as late as it can: finding the processes takes time, in which the command may finish by itself.
func (s *stopper) catchCommand() {
	if !s.caughtCommand.Load() && runsUntil(s.command, time.Now()) {
		s.caughtCommand.Store(true)
		s.will.change(func(e *estate) { e.Caught = true })
	}
}

// begin returns at once, so that sampling goes on through the grace. It reports whether this is the first stop.
func (s *stopper) begin(kind watch.Kind, outcome report.Outcome) (first bool) {
	if kind == watch.Limit && s.ceilingGrace < s.grace { // also in the grace of an earlier stop
		time.AfterFunc(s.ceilingGrace, s.hurry)
	}
	if first = s.first.CompareAndSwap(nil, &stopCause{kind, outcome}); first {
		s.will.change(func(e *estate) { e.StopKind, e.StopOutcome = kind, outcome })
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
	mark, began := proc.Now(), time.Now()
	s.stopJob(s.ctx, s.grace)
	if mark.Shortage() == nil && proc.Visible() {
		return
	}
	s.catchCommand()
	s.command.Signal(syscall.SIGTERM)
	select {
	case <-s.command.Done():
	case <-s.ctx.Done():
	case <-time.After(s.grace - time.Since(began)):
	}
	s.command.Signal(syscall.SIGKILL)
	s.Stop(s.ctx, max(0, s.grace-time.Since(began)), stop.All)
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
