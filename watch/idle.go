package watch

import (
	"fmt"
	"slices"
	"time"

	"vramrun/internal/units"
	"vramrun/internal/voice"
)

const (
	// largeFree is the part of its memory whose release ends a lull: what is left idle afterwards is another.
	largeFree = 0.1
	// A lull is notable if it takes notablePart of the run, or alwaysNotable. One under
	// leastNotable never is, since work is read only about that often.
	notablePart   = 0.1
	alwaysNotable = time.Minute
	leastNotable  = 2 * time.Second
)

// Lull is a period in which a job held memory and did no GPU work.
type Lull struct {
	Since, Length time.Duration
	Bytes         int64
}

// Lulls follows a job's lulls through its samples.
type Lulls struct {
	Job     Job
	Longest Lull
	current Lull
	last    time.Duration
	held    int64
}

// Observe returns the lull that the sample is part of, or the zero Lull.
func (l *Lulls) Observe(sample Sample) Lull {
	held := sample.Held()
	working := slices.ContainsFunc(sample.GPUs, func(u Usage) bool { return u.Held() >= leastRealUse && u.Activity != Resting })
	switch {
	case working || held < leastRealUse || held > l.held || sample.Doubt != nil: // loading a model is work too
		l.current = Lull{}
	case l.current.Bytes == 0 || held < l.held-part(l.held, largeFree):
		l.current = Lull{Since: sample.At, Bytes: held}
	default:
		l.current.Length += l.Job.countedTime(sample.At - l.last)
		l.current.Bytes = held
	}
	l.last, l.held = sample.At, held
	if l.current.Length > l.Longest.Length {
		l.Longest = l.current
	}
	return l.current
}

// Notable reports whether the lull is worth a figure in the report.
func (l Lull) Notable(ran time.Duration) bool {
	return l.Length >= max(leastNotable, min(part(ran, notablePart), alwaysNotable))
}

// Cached reports whether more lay idle than a context would explain.
func (l Lull) Cached() bool { return l.Bytes > usualContext }

// CacheCause is why memory often lies idle. No cache can be seen from outside, so it is only offered.
const CacheCause = "a framework's cache holds freed memory until it is emptied, which may be why"

// CacheHint is for more idle memory than a context would explain.
const CacheHint = CacheCause + "; " + hangHint

const hangHint = "if the job should be working, see whether it hangs"

// idle finds a lull that has lasted for Job.IdleAfter, or a job that has been quiet for as long.
type idle struct {
	lulls Lulls
	// Once doubts has found the job unmeasured, it may be working where it can't be seen.
	doubts   unmeasured
	reported bool
}

func newIdle(job Job) *idle { return &idle{lulls: Lulls{Job: job}, doubts: unmeasured{job: job}} }

func (d *idle) Observe(sample Sample) []Finding {
	lull, after := d.lulls.Observe(sample), d.lulls.Job.IdleAfter
	d.doubts.observeDoubt(sample)
	switch {
	case d.reported:
		return nil
	case lull.Length >= after:
		d.reported = true
		return []Finding{idleMemory(sample, lull)}
	case sample.Quiet >= after && !d.doubts.reported:
		d.reported = true
		return []Finding{d.idleBooking(sample)}
	default:
		return nil
	}
}

func idleMemory(sample Sample, lull Lull) Finding {
	var labels []string
	var holders []Holder
	for _, usage := range sample.GPUs {
		if usage.Held() >= leastRealUse {
			labels, holders = append(labels, usage.Device.Label()), append(holders, usage.live()...)
		}
	}
	hint := CacheHint
	if !slices.ContainsFunc(holders, func(h Holder) bool { return h.Bytes > usualContext }) {
		hint = "that may be no more than a context, which goes only when its process exits; " + hangHint
	}
	holders = distinct(holders)
	return Finding{
		Kind: Idle, At: sample.At, Device: sample.fullest().Device.UUID, PIDs: pidsOf(holders), Bytes: lull.Bytes, Hint: hint,
		Message: fmt.Sprintf("%s has been held on %s by %s for %s with no GPU work, since %s into the run",
			units.Bytes(lull.Bytes), voice.List(labels, mostLabels), NameHolders(holders), units.Duration(lull.Length), units.Duration(lull.Since)),
	}
}

func (d *idle) idleBooking(sample Sample) Finding {
	job := d.lulls.Job
	return Finding{
		Kind: Idle, At: sample.At, Device: job.Grants[0].Device.UUID,
		Message: fmt.Sprintf("the job has booked %s, but for %s it has held nothing there and its processes have shown no sign of work", job.labels(), units.Duration(sample.Quiet)),
		Hint:    "its booking lasts until it ends; " + hangHint,
	}
}

func (*idle) Finish(time.Duration) []Finding { return nil }
