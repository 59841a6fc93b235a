package job

import (
	"context"
	"fmt"

	"vramrun/internal/notify"
	"vramrun/internal/report"
	"vramrun/internal/units"
	"vramrun/internal/voice"
	"vramrun/launch"
)

// unfinishedReport is that of a job whose exit code is not known.
type unfinishedReport struct {
	report.Report
	ExitCode *int `json:"exit_code"`
}

func unfinished(soFar Result, outcome report.Outcome, why string) unfinishedReport {
	content := soFar.Report()
	content.Outcome, content.Error = outcome, report.Known(why)
	return unfinishedReport{Report: content}
}

// startNotifier returns nil without --notify. The keeper holds its socket, so that it doesn't take a watcher's loss for the job's end.
func (r runner) startNotifier(spec Spec) *notify.Notifier {
	if socket := r.keeper.Held(launch.NotifierSlot); socket != nil {
		return notify.Resume(socket, r.voice)
	}
	if spec.DryRun {
		return nil
	}
	notifier := notify.New(spec.Notify, r.voice)
	if notifier != nil {
		r.keeper.Hold(launch.NotifierSlot, notifier.Socket)
	}
	return notifier
}

// notifyObserver passes the run's events to the --notify command.
func (r runner) notifyObserver(spec Spec, notifier *notify.Notifier) Observer {
	if notifier == nil {
		return Observer{}
	}
	ifKilled := func(soFar Result) { notifier.IfKilled(spec.Name, unfinished(soFar, report.Failed, notify.Killed)) }
	send := func(event notify.Event, summary string, soFar Result) {
		ifKilled(soFar)
		notifier.Send(event, summary, unfinished(soFar, report.Running, ""))
	}
	ifKilled(Result{Spec: spec})
	return Observer{
		Started: func(soFar Result, _ *launch.Process) {
			if !soFar.succession {
				send(notify.Start, startSummary(soFar), soFar)
			}
		},
		Found: func(soFar Result) {
			finding := soFar.findings[len(soFar.findings)-1]
			send(notify.Finding, fmt.Sprintf("%s: %s: %s", spec.Name, finding.Kind, finding.Message), soFar)
		},
		Ended: func(result Result) {
			_ = r.interruptibly(context.Background(), func(ctx context.Context) error {
				notifier.End(ctx, endSummary(result), result.Report())
				return nil
			})
		},
	}
}

func startSummary(r Result) string {
	if len(r.Booking.Shares) == 0 {
		return r.Spec.Name + " started without a GPU"
	}
	return r.Spec.Name + " started on " + openingLine(r.Spec, r.Booking)
}

func endSummary(r Result) string {
	switch ran := units.Duration(r.Ran); {
	case r.Err != nil:
		return fmt.Sprintf("%s did not start: %s", r.Spec.Name, voice.Messages(r.Err))
	case r.Began.IsZero():
		return fmt.Sprintf("%s did not start (%s)", r.Spec.Name, r.Outcome)
	case r.Outcome != report.Finished:
		return fmt.Sprintf("%s ended after %s with status %d (%s)", r.Spec.Name, ran, r.Status.Code, r.Outcome)
	case r.Status.Code != 0:
		return fmt.Sprintf("%s failed after %s with status %d", r.Spec.Name, ran, r.Status.Code)
	default:
		return fmt.Sprintf("%s finished after %s", r.Spec.Name, ran)
	}
}
