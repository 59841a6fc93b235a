package job

import (
	"context"
	"fmt"
	"slices"
	"syscall"
	"time"

	"vramrun/internal/cli"
	"vramrun/internal/report"
	"vramrun/internal/units"
	"vramrun/internal/voice"
	"vramrun/launch"
	"vramrun/watch"
)

// note records findings and responds to each as the options say.
func (m *monitor) note(findings ...watch.Finding) {
	for _, finding := range findings {
		if finding.Kind == watch.OverBooking && m.spec.isGuessed() {
			continue // the size was the batch's guess, and only its own lines are beside it
		}
		m.unmeasured = m.unmeasured || finding.Kind == watch.Unmeasured
		finding.Hint = m.advise(finding)
		// A leak is reaped instead, and after the command's end nothing else is left to stop.
		mayStop := !m.ended && finding.Kind != watch.Leak
		m.findings = m.respond(Result{Spec: m.spec, Booking: m.booking, Began: m.began, Ran: m.age(), measures: m.measures}, finding, m.stopper, mayStop)
	}
}

// respond returns the run's findings with this one, unless it is ignored.
func (r runner) respond(soFar Result, finding watch.Finding, s *stopper, mayStop bool) []watch.Finding {
	response := soFar.Spec.ResponseTo(finding.Kind)
	if response == cli.Ignore {
		return soFar.findings
	}
	soFar.findings = append(soFar.findings, finding)
	s.will.change(func(e *estate) { e.Findings = soFar.findings })
	if response == cli.Stop && mayStop {
		s.begin(finding.Kind, report.Found)
	}
	r.sayFinding(finding, response > cli.Tell, s.cause().kind == finding.Kind)
	r.observers.found(soFar)
	return soFar.findings
}

// reaps is false for a container, whose engine can stop only the whole of it.
func (m *monitor) reaps() bool {
	return (m.spec.Reap || m.spec.ResponseTo(watch.Leak) == cli.Stop) && m.stopper.containers.Running() == nil
}

// checkAbandoned names, and if asked reaps, the workers that keep an ended process's memory while the job goes on.
func (m *monitor) checkAbandoned(at time.Duration) {
	var workers []int
	for _, leak := range watch.Leaks(m.sampler.Abandoned(at)) {
		leak.Hint, workers = stopHint(leak.PIDs)+", or add --reap next time", leak.PIDs
		if m.reaps() {
			leak.Hint = "have the job stop its workers when their parent ends; this time vramrun does"
		}
		m.note(leak)
	}
	if workers != nil && m.reaps() {
		go func() { // sampling goes on through the grace
			m.reap(context.Background(), workers)
			m.voice.Say("reaped %s", namePIDs(workers))
		}()
	}
}

// sayFinding takes whether the user made the finding an error.
func (r runner) sayFinding(finding watch.Finding, fails, stoppedTheJob bool) {
	level := voice.Normal
	if fails {
		level = voice.Quiet
	}
	if report.UnderGitHub() {
		r.voice.Command(level, report.Annotation(string(finding.Kind), finding.Message, finding.Hint, fails || stoppedTheJob))
		return
	}
	r.voice.At(level, "%s: %s", finding.Kind, finding.Message)
	r.voice.At(level, "hint: %s", finding.Hint)
}

// judge makes the outcome and the status vramrun's own where a stop or a finding calls for it, and then says why.
func judge(r Result, stop stopCause) (_ Result, why string) {
	var failing []string
	for _, finding := range r.findings {
		if r.Spec.ResponseTo(finding.Kind) > cli.Tell && !slices.Contains(failing, string(finding.Kind)) {
			failing = append(failing, string(finding.Kind))
		}
	}
	// A line's status decides whether it runs again, so it must tell whether the work was done.
	lineExited0 := r.Spec.InBatch.ID != "" && r.Status.Code == 0
	cancelled := stop.outcome == report.Cancelled || r.Booking.CancelAsked()
	switch {
	case cancelled && (!lineExited0 || r.ToldToStop): // even during another stop, so that no batch retries it
		return r.endedAs(report.Cancelled, ExitCancelled), "the job was cancelled"
	case stop.outcome == report.Ceiling:
		return r.endedAs(report.Ceiling, ExitCeiling), "the command was stopped at its ceiling of " + r.Booking.Ceiling.String()
	case stop.outcome == report.TimeLimit:
		return r.endedAs(report.TimeLimit, ExitTimeLimit), "the command was stopped at its time limit of " + units.Duration(r.Spec.Time)
	case stop.outcome == report.Found:
		return r.endedAs(report.Found, ExitFinding), "the command was stopped by --stop-on " + string(stop.kind)
	case stop.outcome == report.Yielded && r.ToldToStop: // even if it saved its work and exited with 0
		if r.unwanted {
			return r.endedAs(report.Interrupted, ExitCancelled), "the filler was told to stop, so it will not run again"
		}
		if r.survived {
			why = "the filler has not stopped in full, so it will not run again"
		}
		return r.endedAs(report.Yielded, ExitWaitOver), why
	case lineExited0 && r.ToldToStop:
		return r.endedAs(report.Interrupted, ExitCancelled), "the command exited with 0 after it was told to stop, so the line has not succeeded"
	case r.starved && failedOnItsOwn(r.Status):
		return r.endedAs(report.Ceiling, ExitCeiling),
			fmt.Sprintf("the command failed with status %d after an allocation was refused at its ceiling of %s", r.Status.Code, r.Booking.Ceiling)
	case r.Status.Code == 0 && len(failing) > 0:
		return r.endedAs(report.Found, ExitFinding), "the command succeeded, but the run fails on " + voice.List(failing, len(failing))
	default:
		return r, ""
	}
}

// failedOnItsOwn is false for a command that succeeded or was told to stop.
func failedOnItsOwn(status launch.Status) bool {
	const bySignal = 128
	told := []syscall.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGKILL, syscall.SIGPIPE, syscall.SIGTERM}
	return status.Code != 0 && !slices.Contains(told, syscall.Signal(status.Code-bySignal))
}
