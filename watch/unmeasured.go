package watch

import (
	"time"

	"vramrun/internal/units"
)

const (
	// doubtTimeout is how long a doubt must last. It outlasts the moments in which a starting or ending process looks unmeasurable.
	doubtTimeout = time.Second
	// unwatchedTime is how late a sample may be. A driver that is known to be slow
	// is allowed as long as callersAhead take, since it serves them in turn.
	unwatchedTime = 5 * time.Second
	callersAhead  = 16
)

// unmeasured finds a job whose memory the samples can't vouch for.
type unmeasured struct {
	job      Job
	reported bool
	measured bool
	// current has lasted since since. repeated is the last doubt seen twice running.
	current, repeated *Doubt
	since             time.Duration
	// last and callTime are the latest sample's.
	last, callTime time.Duration
}

func (d *unmeasured) Observe(sample Sample) []Finding {
	d.callTime = sample.CallTime
	return append(d.observeDoubt(sample), d.observeGap(sample.At, unwatchedTime)...)
}

// observeGap finds time in which nobody watched, whether the driver hung or this process did.
func (d *unmeasured) observeGap(at, allowed time.Duration) []Finding {
	gap := at - d.last
	if d.last = at; gap <= d.job.Interval+max(allowed, callersAhead*d.callTime) {
		return nil
	}
	return d.report(&Doubt{
		Partial: true, Cause: "no sample could be taken for " + units.Duration(gap),
		Remedy: "either vramrun was held up or the driver was; " + driverRemedy,
	}, at)
}

func (d *unmeasured) observeDoubt(sample Sample) []Finding {
	d.measured = d.measured || sample.Held() > 0
	// An old list can raise a doubt, but neither confirms nor settles one.
	switch doubt := sample.Doubt; {
	case doubt != nil && doubt.Certain:
		return d.report(doubt, sample.At)
	case d.current == nil || doubt != nil && d.current.Lasting == never && doubt.Lasting != never:
		d.current, d.since = doubt, sample.At
	case doubt == nil:
		if !sample.staleFor(d.current) {
			d.current = nil
		}
	case !sample.staleFor(doubt):
		if d.current, d.repeated = doubt, doubt; sample.At-d.since >= max(doubtTimeout, doubt.Lasting) {
			return d.report(doubt, sample.At)
		}
	case doubt.Partial: // which several lists have agreed on already
		d.repeated = doubt
	}
	return nil
}

// Finish keeps a job that was too short to be sure of from passing with a peak of nothing.
// Nor may one pass that went unwatched for most of its time.
func (d *unmeasured) Finish(ran time.Duration) []Finding {
	if gap := d.observeGap(ran, min(max(ran/2, doubtTimeout), unwatchedTime)); gap != nil {
		return gap
	}
	switch {
	case d.current != nil && d.repeated != nil && d.current.Partial:
		return d.report(d.current, ran)
	case d.measured:
		return nil
	case d.current != nil:
		return d.report(d.current, ran)
	case d.repeated != nil:
		return d.report(d.repeated, ran)
	default:
		return nil
	}
}

func (d *unmeasured) report(doubt *Doubt, at time.Duration) []Finding {
	if d.reported {
		return nil
	}
	d.reported = true
	consequence := ", so this job's memory is not checked"
	switch {
	case doubt.Partial:
		consequence = ", so this job may hold more than is checked"
	case d.job.Grants[0].Limit > 0:
		consequence += " and its ceiling is not watched"
	}
	return []Finding{{Kind: Unmeasured, At: at, Message: doubt.Cause + consequence, Hint: doubt.Remedy}}
}
