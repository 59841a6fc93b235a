package job

import (
	"context"
	"errors"
	"time"

	"vramrun/internal/ledger"
	"vramrun/internal/proc"
	"vramrun/internal/report"
	"vramrun/internal/units"
	"vramrun/launch"
	selector "vramrun/select"
)

// ErrCancelled is the cause with which to end Run's context, for the outcome of --cancel.
var ErrCancelled = selector.ErrCancelled

func (r runner) stopCancelled(stopper *stopper) {
	if stopper.begin("", report.Cancelled) {
		r.voice.Say("cancelled; stopping the job, with %s of grace", units.Duration(stopper.grace))
	}
}

// stopForCaller is for the end of Run's context. A command that is over by then keeps its status in any case.
func (r runner) stopForCaller(ctx context.Context, command *launch.Process, stopper *stopper) {
	select {
	case <-command.Done():
	default:
		if errors.Is(context.Cause(ctx), ErrCancelled) {
			r.stopCancelled(stopper)
		}
	}
	stopper.begin(byCaller.kind, byCaller.outcome)
}

// enterWithoutGPU gives a run on the CPU an entry that books nothing, if --cancel is the only way to reach it.
func (r runner) enterWithoutGPU(spec Spec) *ledger.Ticket {
	if !spec.Detach && spec.InBatch.ID == "" {
		return nil
	}
	now := time.Now()
	ticket, err := ledger.At(spec.LedgerDir).Join(spec.ID, ledger.Record{
		State: ledger.Running, Name: spec.Name, InBatch: spec.InBatch, PID: launch.PID(), Namespace: proc.Namespace(), Arrived: now, Started: now,
	})
	if err != nil {
		r.voice.Say("warning: --cancel will not find this job: %v", err)
	}
	return ticket
}

// runsWithoutGPU reports whether the job has such an entry.
func runsWithoutGPU(ledgerDir, id string) bool {
	if id == "" {
		return false
	}
	entry, _ := ledger.At(ledgerDir).Peek(id)
	return entry.Live && entry.State == ledger.Running && len(entry.Booked) == 0
}
