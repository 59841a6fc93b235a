package job

import (
	"errors"
	"syscall"
	"time"

	"vramrun/internal/proc"
	"vramrun/internal/report"
	"vramrun/internal/units"
	"vramrun/launch"
)

// The warning comes when a tenth of the limit is left, but no sooner than earliestWarning before it.
const earliestWarning = 10 * time.Minute

// longestRun is the time limit with its grace, or 0 if there is no limit.
func (s Spec) longestRun() time.Duration {
	if s.Time == 0 {
		return 0
	}
	return s.Time + s.Grace
}

// isShort reports whether the job may use kept room that would otherwise stand empty for nobody knows how long.
func (s Spec) isShort() bool {
	const longest, longestGrace = 10 * time.Minute, time.Minute
	return s.Time > 0 && s.Time <= longest && s.longestRun() <= longest+longestGrace
}

// limitTime stops the job at its --time, if it has one. It needs nothing of the driver. The function
// that it returns is called once the command has ended, and waits until no stop can begin any more.
//
// An interactive shell ignores TERM, so it is killed after the grace and saves no history.
// Where /proc is another PID namespace's, only the command itself is stopped.
func (r runner) limitTime(spec Spec, command *launch.Process, began time.Time, stopper *stopper) (wait func()) {
	if spec.Time == 0 {
		return func() {}
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		end, limit, grace := began.Add(spec.Time), units.Duration(spec.Time), units.Duration(spec.Grace)
		var setBy string
		if !spec.Given("time") {
			verb := " sets" // its default, which -t overrides
			if spec.Time == spec.Rules.MaxTime {
				verb = " allows"
			}
			setBy = " that " + spec.Rules.File + verb
		}
		if !runsUntil(command, end.Add(-min(spec.Time/10, earliestWarning))) {
			return
		}
		if left := time.Until(end); left > 0 { // a successor may come too late
			r.voice.Say("warning: %s left of the time limit of %s%s; the job then gets TERM, and KILL %s later", units.Duration(left), limit, setBy, grace)
		}
		if runsUntil(command, end) && stopper.begin("", report.TimeLimit) {
			r.voice.Say("the time%s is up; stopping the job, with %s of grace", setBy, grace)
		}
	}()
	return func() { <-done }
}

// runsUntil waits for the moment, and reports false as soon as the command has ended.
func runsUntil(command *launch.Process, moment time.Time) bool {
	select {
	case <-command.Done():
		return false
	case <-time.After(time.Until(moment)):
	}
	// The keeper may not have told us of its end yet. If the keeper is suspended, it has not even reaped it.
	if info, err := proc.Stat(command.PID); err == nil && info.Ended() || errors.Is(syscall.Kill(command.PID, 0), syscall.ESRCH) {
		return false
	}
	select {
	case <-command.Done():
		return false
	default:
		return true
	}
}
