package job

import (
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"vramrun/internal/ledger"
	"vramrun/internal/mps"
	"vramrun/internal/report"
	"vramrun/internal/units"
	"vramrun/internal/voice"
	"vramrun/launch"
	selector "vramrun/select"
	"vramrun/watch"
)

const lostHint = "see whether nvidia-smi works, and look in dmesg for Xid errors or a lack of memory"

// estate is what a successor needs to finish a job, beside the command line, which it reads again.
type estate struct {
	ID           string
	Shares       []selector.Share
	Ceiling      units.Size
	Waited, Time time.Duration
	Began        time.Time
	Restarts     int
	MPSPipe      string
	Findings     []watch.Finding
	// LossTold is set once a successor has made its finding.
	LossTold bool
	// StopKind and StopOutcome are those of a stop that has begun.
	StopKind    watch.Kind
	StopOutcome report.Outcome
	// Caught is set once that stop has signalled a command that still ran.
	Caught bool
}

// will keeps the estate up to date in the keeper.
type will struct {
	keeper *launch.Keeper

	mu     sync.Mutex
	spec   Spec
	estate estate
}

func (w *will) begin(soFar Result, env launch.Env) {
	w.spec = soFar.Spec
	w.change(func(e *estate) {
		e.ID, e.Shares, e.Ceiling, e.Waited = soFar.Spec.ID, soFar.Booking.Shares, soFar.Booking.Ceiling, soFar.Booking.Waited
		e.Restarts = soFar.Spec.Restarts
		e.Time, e.Began, e.MPSPipe, e.Findings = soFar.Spec.Time, soFar.Began, env.Get(mps.PipeVariable), soFar.findings
	})
}

// change also tells the keeper what a success would come to if no successor could run.
func (w *will) change(change func(*estate)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change(&w.estate)
	text, _ := json.Marshal(w.estate) // it has only plain values
	w.keeper.LeaveNote(string(text))
	unwatched := Result{Spec: w.spec, ToldToStop: w.estate.StopOutcome == report.Yielded && w.estate.Caught}
	if unwatched.findings = slices.Clone(w.estate.Findings); len(w.estate.Shares) > 0 {
		unwatched.findings = append(unwatched.findings, watch.Finding{Kind: watch.Unmeasured})
	}
	if w.spec.gate != nil {
		unwatched.findings = append(unwatched.findings, watch.Finding{Kind: watch.Regression})
	}
	unwatched, _ = judge(unwatched, stopCause{w.estate.StopKind, w.estate.StopOutcome})
	w.keeper.ReplaceSuccess(unwatched.Status.Code)
}

// inherit returns what an earlier watcher left, or nil.
func inherit(keeper *launch.Keeper) (last *estate) {
	_ = json.Unmarshal([]byte(keeper.Note()), &last) // there is no note before the command's start
	return last
}

// succeed takes over the job of a watcher that was lost. It leaves the driver alone, since that may be the cause.
func (r runner) succeed(spec Spec, left *estate) (*execution, error) {
	lost, command := r.keeper.Lost(), r.keeper.Command()
	if command == nil || left == nil {
		return nil, voice.WithHint(lost, lostHint)
	}
	spec.Time = left.Time
	booking := Booking{Booking: selector.Booking{Shares: left.Shares}, Ceiling: left.Ceiling, Waited: left.Waited}
	if entry := r.keeper.Held(launch.EntrySlot); entry != nil {
		booking.Ticket, _ = ledger.At(spec.LedgerDir).Adopt(spec.ID, entry) // or the keeper's lock has to do
		r.warnUnpublished(booking.Publish(nil, true))
	}
	env := spec.Env.With(mps.PipeVariable, left.MPSPipe)
	if tool, err := mps.LocateFor(r.keeper.Supervisor, env, spec.DriverTimeout); err == nil && spec.MPS {
		if daemon := (mps.Daemon{Tool: tool, PipeDir: left.MPSPipe}); daemon.IsPrivate() {
			booking.daemon = &daemon
			booking.lease, _ = daemon.Lease(context.Background(), nil) // or the daemon is left for the next job
		}
	}

	e := r.newExecution(Result{Spec: spec, Booking: booking, Began: left.Began, succession: true}, env)
	e.command, e.stopper.command = command, command
	e.result.findings, e.result.unmeasured = left.Findings, true
	e.will.spec, e.will.estate = spec, *left
	if left.StopOutcome != "" {
		e.stopper.caughtCommand.Store(left.Caught)
		e.stopper.Resumed = left.Caught
		e.stopper.begin(left.StopKind, left.StopOutcome)
	}
	if len(left.Shares) > 0 && !left.LossTold {
		running, effect := runsUntil(command, time.Now()), ", so the job's memory was not fully checked"
		if running {
			effect = "; the command carries on, but its memory is not checked and no ceiling is watched"
		}
		finding := watch.Finding{Kind: watch.Unmeasured, At: time.Since(left.Began), Message: lost.Error() + effect, Hint: lostHint}
		e.result.findings = r.respond(e.result, finding, e.stopper, running)
		e.will.change(func(e *estate) { e.LossTold = true })
	}
	return e, nil
}
