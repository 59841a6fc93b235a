package job

import (
	"cmp"
	"errors"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"vramrun/internal/proc"
	"vramrun/internal/report"
	"vramrun/internal/voice"
	"vramrun/launch"
	selector "vramrun/select"
	"vramrun/watch"
)

// The exit statuses that are vramrun's own.
const (
	ExitWaitOver  = 75
	ExitFinding   = 122
	ExitCeiling   = 123
	ExitTimeLimit = 124
	ExitError     = 125
	// ExitCancelled is what a shell reports after TERM.
	ExitCancelled = 143
)

// Result is how a run ended. The parts for stages that it never reached are zero.
type Result struct {
	Spec    Spec
	Booking Booking

	Outcome report.Outcome
	Status  launch.Status
	// Err is why the command did not run.
	Err error
	// Began is when the command started.
	Began time.Time
	Ran   time.Duration
	// ToldToStop is set if the command was still running when vramrun signalled the job to stop, or passed on such a signal.
	ToldToStop bool

	// invalid is set if the run ended before it asked for a GPU, as for a mistake in its options.
	invalid bool
	// signalled is set if a fatal signal came for the command, even if it handled that.
	signalled bool
	// unwanted is set if a signal or the caller asked the run to end, before or after its command had.
	unwanted bool
	// stopped is set if vramrun stopped the job.
	stopped bool
	// killed is set if vramrun's keeper was, and survived if the command left survivors.
	killed, survived bool
	// succession is set if this watcher took the job over from a lost one.
	succession bool
	// comparison has the notes on how the run compares with its --baseline.
	comparison []string
	measures
}

// measures is what watching a job came to.
type measures struct {
	peaks map[string]int64
	// exactPeaks has those that left out no moment of the run.
	exactPeaks map[string]int64
	findings   []watch.Finding
	// sampled is unset if the command ended before the first sample, or after a change that no list had explained.
	sampled bool
	// unmeasured is set even if that finding is ignored.
	unmeasured bool
	// strayed is set if the job used a GPU that it had not booked, even if that finding is ignored.
	strayed bool
	// leaked is set if the command left memory behind, even if that finding is ignored.
	leaked bool
	// allGone is set if no process of the job was left at the last check.
	allGone bool
	// commandOnGPU is set if the command's own process was seen to hold memory.
	commandOnGPU bool
	// refused is set if an allocation was refused, and starved unless the job got over that.
	refused, starved bool
	lull             watch.Lull
}

func (r Result) endedAs(outcome report.Outcome, code int) Result {
	r.Outcome, r.Status = outcome, launch.Status{Code: code}
	return r
}

// failed ends a run whose command did not start.
func (r Result) failed(err error) Result {
	r.Err = err
	var signal interruption
	var unrunnable *launch.Error
	switch {
	case len(voice.Causes(err)) > 1:
	case errors.Is(err, ErrCancelled), errors.As(err, &signal) && signal.cancelled:
		r.Err = nil
		return r.endedAs(report.Cancelled, ExitCancelled)
	case errors.As(err, &signal):
		r.Outcome, r.Status, r.Err = report.Interrupted, launch.KilledBy(signal.signal), nil
		r.killed = signal.signal == syscall.SIGKILL
		return r
	case errors.Is(err, selector.ErrWaitOver):
		return r.endedAs(report.WaitOver, ExitWaitOver)
	case errors.As(err, &unrunnable):
		return r.endedAs(report.Failed, unrunnable.Status)
	}
	return r.endedAs(report.Failed, ExitError)
}

// driverError is why the driver did not start.
type driverError struct{ error }

func (e driverError) Unwrap() error { return e.error }

// DriverFailed reports whether the command did not start because the driver did not.
func (r Result) DriverFailed() bool { return errors.As(r.Err, new(driverError)) }

// RequestFailed reports whether the command did not start because of what was asked for, and not of the machine's state.
func (r Result) RequestFailed() bool {
	return r.invalid || errors.Is(r.Err, selector.ErrWaitOver) && !errors.Is(r.Err, errDriverWait) ||
		errors.Is(r.Err, selector.ErrNeverFits) || errors.Is(r.Err, errRenumbering) || errors.As(r.Err, new(*launch.Error))
}

// peakOn is nil if the job went unmeasured: what little was seen may not be the peak.
func (r Result) peakOn(share selector.Share) *int64 {
	peak := r.peaks[share.UUID]
	unseen := !r.sampled && peak == 0 && r.Ran > watch.QuickestContext
	if r.peaks == nil || unseen || r.unmeasured {
		return nil
	}
	return &peak
}

// peakExact is nil where the peak is.
func (r Result) peakExact(share selector.Share) *bool {
	peak := r.peakOn(share)
	if peak == nil {
		return nil
	}
	return new(*peak > 0 && *peak == r.exactPeaks[share.UUID])
}

// succeeded is false for a command that was told to stop, whatever it exited with, or that left its work to survivors.
func (r Result) succeeded() bool {
	return r.Outcome == report.Finished && r.Status.Code == 0 && !r.signalled && !r.stopped && !r.survived
}

// Report is the result in its public form.
func (r Result) Report() report.Report {
	host, _ := os.Hostname() // Linux always has one
	out := report.Report{
		Version: report.Version, Job: r.Spec.ID, Name: r.Spec.Name, Command: report.List(r.Spec.Command),
		User: proc.UserName(os.Geteuid()), Host: host, StartedAt: report.Known(r.Began.Round(time.Millisecond)),
		Outcome: r.Outcome, Error: report.Known(voice.Messages(r.Err)), ExitCode: r.Status.Code,
		WaitedSeconds: report.Seconds(r.Booking.Waited), RanSeconds: report.Seconds(r.Ran),
		TimeLimitSeconds: report.Known(report.Seconds(r.Spec.Time)),
		Devices:          r.reportedDevices(), Findings: []report.Finding{}, Baseline: r.reportedBaseline(),
		Filler: r.Spec.Yield, Restarts: r.Spec.Restarts,
	}
	if r.lull.Notable(r.Ran) {
		out.IdleSeconds = new(report.Seconds(r.lull.Length))
	}
	if signal := r.Status.Signal; signal != 0 {
		out.Signal = report.Known(cmp.Or(unix.SignalName(signal), signal.String()))
	}
	for _, finding := range r.findings {
		out.Findings = append(out.Findings, report.Finding{
			Kind: string(finding.Kind), Message: finding.Message, Hint: finding.Hint, AtSeconds: report.Seconds(finding.At),
			Device: report.Known(finding.Device), PIDs: report.List(finding.PIDs), Bytes: report.Known(finding.Bytes),
		})
	}
	return out
}

func (r Result) reportedDevices() []report.Device {
	devices := []report.Device{}
	for _, share := range r.Booking.Shares {
		devices = append(devices, report.Device{
			Index: share.Index, UUID: share.UUID, Name: share.Name, Whole: share.Whole, BookedBytes: share.Booked,
			UsableBytes: report.Known(share.Memory.Usable), LimitBytes: report.Known(r.Booking.ceilingOn(share)),
			PeakBytes: r.peakOn(share), PeakExact: r.peakExact(share),
		})
	}
	return devices
}
