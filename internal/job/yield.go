package job

import (
	"time"

	"vramrun/internal/ledger"
	"vramrun/internal/report"
	"vramrun/internal/units"
	selector "vramrun/select"
)

// yieldWhenNeeded stops a filler once an ordinary job needs its room. It returns when the job is over.
func (e *execution) yieldWhenNeeded(spec Spec, booking Booking) {
	waiter := selector.AwaitDisplacement(e.over, ledger.At(spec.LedgerDir), spec.ID)
	if waiter == "" {
		return
	}
	if e.stopper.begin("", report.Yielded) {
		e.voice.Say("%s needs the room; stopping this filler, with %s of grace", waiter, units.Duration(spec.Grace))
	}
	e.warnUnpublished(booking.PublishYield(time.Now().Add(spec.Grace)))
}

// runsAgain reports whether this vramrun is to queue the job again. A batch does that for its lines.
func (r Result) runsAgain() bool {
	return r.Outcome == report.Yielded && !r.survived && r.Spec.InBatch.ID == ""
}

// restarted returns the Spec for a filler's next run. It has had its turn, so it never gives up waiting.
func restarted(spec Spec, released Booking) Spec {
	if released.Ticket != nil {
		spec.vacated = released.Ticket.Vacate()
	}
	spec.Restarts, spec.Wait = spec.Restarts+1, selector.Forever
	return spec
}
