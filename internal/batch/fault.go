package batch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"vramrun/internal/batch/journal"
	"vramrun/internal/batch/link"
	"vramrun/internal/job"
	"vramrun/internal/report"
	"vramrun/internal/units"
	"vramrun/internal/voice"
	"vramrun/launch"
)

// A line that the machine keeps from starting goes back uncounted, and is tried again with back-off until the time-out.

const (
	// defaultPauseTimeout is enough to reload a driver or restart a daemon.
	defaultPauseTimeout = 5 * time.Minute
	firstDelay          = 100 * time.Millisecond
	longestDelay        = 3 * time.Second
	// lastTries is how many lines of a group must fail after the time-out before the rest are given up untried.
	lastTries = 4
	// probeTimeout ends a look at a driver that is too slow to tell anything.
	probeTimeout = 15 * time.Second
	// mostExcuses is how often a line's command may run again for a fault, in case the line is its cause.
	mostExcuses = 3
)

// backoff is zero while lines can start.
type backoff struct {
	since, retryAt time.Time
	delay          time.Duration
	// overdue counts the failures since the time-out.
	overdue int
}

func (p *backoff) failing() bool { return !p.since.IsZero() }

func (p *backoff) due() bool { return !time.Now().Before(p.retryAt) }

// backOff notes a failure to start. It returns an error if the fault has lasted past the time-out.
func (b *batch) backOff(p *backoff, fault error) error {
	timeout := cmp.Or(b.options.Batch.PauseTimeout, defaultPauseTimeout)
	if !p.failing() {
		if p.since = time.Now(); fault.Error() != b.saidFault {
			b.saidFault = fault.Error()
			b.voice.Announce("pausing: %v; trying again for up to %s", fault, units.Duration(timeout))
		}
	}
	if time.Since(p.since) >= timeout {
		p.overdue++
		return fmt.Errorf("lines still cannot start after %s: %w", units.Duration(timeout), fault)
	}
	p.delay = min(max(2*p.delay, firstDelay), longestDelay)
	p.retryAt = time.Now().Add(p.delay)
	return nil
}

// goOn ends a back-off, since a line has got through.
func (b *batch) goOn(p *backoff) {
	if p.failing() && b.saidFault != "" {
		b.saidFault = ""
		b.voice.Announce("going on after %s", units.Duration(time.Since(p.since)))
	}
	*p = backoff{}
}

// holdBack backs off the group of a line that is in the queue again. After the time-out, the line is left not run.
func (r *local) holdBack(l *line, fault error) {
	if r.closed() {
		return
	}
	g := r.queue.groupOf(l)
	// Those that wait met the machine before its fault, and would start their commands into it.
	for _, a := range r.live {
		if !a.began && r.queue.groupOf(a.line) == g {
			a.dismiss()
		}
	}
	err := r.backOff(&g.backoff, fault)
	switch {
	case err == nil:
	case r.queue.serial:
		r.breakDown(err)
	case g.overdue < lastTries: // the cause may be this line's own, such as a full disk for its --trace
		r.voice.Announce("giving up on line %s: %v", l.id(), err)
		r.queue.remove(l)
	default:
		r.voice.Announce("giving up on %s: %v", voice.Count(len(g.lines), "line"), err)
		g.lines = nil
	}
	r.stranded = cmp.Or(r.stranded, err)
}

// gotThrough is told of an attempt that the machine has let queue, start or end in its own way.
func (r *local) gotThrough(a *attempt) {
	if g := r.queue.groupOf(a.line); !a.dismissed && a.launched.After(g.since) {
		r.goOn(&g.backoff)
	}
}

// faultOf is what was wrong with the machine, or nil if the attempt's end is the line's own.
func (r *local) faultOf(a *attempt, end journal.Record) error {
	switch {
	case a.stage != link.Ended && (!a.began || !a.ran && end.Status == journal.Failed):
		return errors.New("a line's vramrun " + describeExit(a.process.Status()) + " before its command started" + r.lastWords(a))
	case end.Status != journal.Failed:
		return nil
	case a.fault == nil && a.excusable():
		return a.driverFault // it may have cleared before the probe
	}
	return a.fault
}

// lastWords is how a crash begins in a log that is about to be removed.
func (r *local) lastWords(a *attempt) string {
	content, _ := os.ReadFile(r.logs.path(a.log)) // the message will do without
	for text := range strings.Lines(string(content)) {
		if text = strings.TrimSpace(text); text != "" && !strings.HasPrefix(text, logHeading(a.line.id())) {
			return ": " + voice.Clip(strings.TrimPrefix(text, "vramrun: "), 120)
		}
	}
	return ""
}

func (a *attempt) excusable() bool {
	return a.stage == link.Ended && failedOffGPU(a.job) && a.line.excused < mostExcuses
}

// failedOffGPU reports whether a command failed without being seen on its GPU, as when it can't start
// the driver. Its vramrun may have started the driver long before, and noticed nothing.
func failedOffGPU(job *report.Report) bool {
	return job.Outcome == report.Finished && job.ExitCode != 0 && len(job.Devices) > 0 && highestPeak(job) == 0
}

// probe says what is wrong with the driver or these GPUs, or is "". It runs apart from the loop.
func (r *local) probe(uuids []string) string {
	ctx, cancel := context.WithTimeout(r.probes, probeTimeout)
	defer cancel()
	command := launch.Command{Path: launch.OwnProgram(), Args: []string{"vramrun"}, Env: r.env.With(link.ProbeVariable, strings.Join(uuids, " "))}
	said, status, err := r.supervisor.RunHelper(ctx, command, "")
	if err != nil || status.Code != job.ExitError {
		return ""
	}
	return strings.TrimSpace(said)
}
