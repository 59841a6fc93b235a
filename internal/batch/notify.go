package batch

import (
	"context"
	"fmt"

	"vramrun/internal/batch/journal"
	"vramrun/internal/notify"
	"vramrun/internal/report"
)

// watchForKill has --notify hear of the batch's end even if that is a kill.
func (b *batch) watchForKill() {
	b.notifier.IfKilled(b.fileName(), b.reportOf(nil, journal.Ending{Outcome: report.Failed, Error: new(notify.Killed)}))
}

// notifyFailure reports only the line that failed, since a long file's whole report would slow the batch each time.
func (b *batch) notifyFailure(l *line) {
	if b.notifier != nil {
		summary := fmt.Sprintf("%s failed (%s); see %s", b.label(l), l.last.Reason, b.logs.path(l.last.Log))
		b.notifier.Send(notify.Finding, summary, b.reportOf([]*line{l}, journal.Ending{Outcome: report.Running}))
	}
}

func (b *batch) notifyEnd(failure error) {
	if b.notifier == nil {
		return
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	go func() {
		<-b.signals
		stop()
	}()
	ending, summary := b.ending(failure), b.tally()
	if ending.Error != nil {
		summary = *ending.Error
	} else if ending.Outcome != report.Finished {
		summary += fmt.Sprintf(" (%s)", ending.Outcome)
	}
	b.notifier.End(ctx, b.fileName()+": "+summary, b.report(ending))
}
