package job

import (
	"context"
	"fmt"
	"reflect"
	"time"

	"vramrun/internal/ledger"
	"vramrun/internal/lookup"
	"vramrun/internal/proc"
	"vramrun/launch"
	selector "vramrun/select"
)

// hold waits for the jobs of --after, outside the queue and with no room kept.
// The ticket is nil if it did not have to. It must be released even after an error, but not before the queue's entry has replaced it.
func (r runner) hold(ctx context.Context, spec *Spec) (ticket *ledger.Ticket, err error) {
	l, began := ledger.At(spec.LedgerDir), time.Now()
	after, err := lookup.FindAfter(l, spec.After, r.voice)
	if err != nil || after.Labels() == nil {
		return nil, err
	}
	if err := r.checkAhead(ctx, *spec); err != nil {
		return nil, err
	}
	// The site's default is for the queue alone, or no long job could have a successor.
	var deadline <-chan time.Time
	waitOver := fmt.Errorf("%w, since the jobs of --after have yet to succeed", selector.ErrWaitOver)
	if limited := spec.Given("wait"); spec.DryRun || limited && spec.Wait == 0 {
		return nil, waitOver
	} else if limited {
		deadline = time.After(spec.Wait)
		defer func() { spec.Wait = max(0, spec.Wait-time.Since(began)) }()
	}
	record := ledger.Record{State: ledger.Held, Name: spec.Name, PID: launch.PID(), Namespace: proc.Namespace(), Arrived: began, Started: began, Filler: spec.Yield}
	describe := func(record *ledger.Record) {
		// It has no GPU in view yet, so the one candidate only shows its size.
		whole := spec.Exclusive || spec.Mem.IsZero() && !spec.MemAuto || spec.Mem.Percent == 100
		record.After, record.Count, record.Candidates = after.Labels(), spec.GPUs, []ledger.Share{{Bytes: spec.Mem.Bytes, Whole: whole}}
	}
	describe(&record)
	if ticket, err = l.Join(spec.ID, record); err != nil {
		return nil, err
	}
	rung := make(chan struct{}, 1)
	bell, _ := l.NewBell(spec.ID, rung) // without one, only --change fails
	defer func() { bell.Close() }()
	for r.observers.held(); ; {
		if rebuilt, _ := ticket.Refresh(); rebuilt { // the queue tells of a ledger that has broken
			bell.Close()
			bell, _ = l.NewBell(spec.ID, rung)
		}
		r.serveChanges(bell, spec, func(next Spec) (bool, error) { return false, r.checkAhead(ctx, next) })
		err := after.Check()
		if ticket.CancelAsked() {
			return ticket, ErrCancelled
		}
		shown := record
		if describe(&shown); !reflect.DeepEqual(shown, record) && ticket.Update(describe) == nil { // it is only for show
			record = shown
		}
		if err != nil {
			return ticket, err
		} else if after.Labels() == nil {
			*spec = spec.withHistory(r.voice) // to which those jobs may have added
			return ticket, spec.gate.readAgain(spec.Options, r.voice)
		}
		select {
		case <-ctx.Done():
			return ticket, context.Cause(ctx)
		case <-deadline:
			return ticket, waitOver
		case <-rung:
		case <-after.Due():
		}
	}
}
