package watch

import (
	"fmt"
	"time"

	"vramrun/internal/units"
)

const (
	// The scales are stretches of 1 s, 2 s, 4 s and so on, to about nine hours.
	scaleCount = 16
	// A climb counts once it has lasted longClimb after warm-up, or shortClimb if the end is near.
	longClimb  = 8 * time.Minute
	shortClimb = 30 * time.Second
	// Warm-up ends this long after the job first works hard, or at the latest longestWarmUp after it first holds memory.
	warmUp        = time.Minute
	longestWarmUp = 30 * time.Minute
	// hardWork is a utilisation that copying weights to the GPU does not reach.
	hardWork = 50
)

type growth struct {
	job      Job
	reported bool
	gpus     []*ascent
}

// ascent is the job's history on one GPU.
type ascent struct {
	latest   Usage
	warmedAt time.Duration
	// crew is the most processes that the job has had there, first at joinedAt.
	crew     int
	joinedAt time.Duration
	scales   [scaleCount]scale
}

// atWork reports whether a climb is neither a model being loaded nor workers starting in turn.
func (a *ascent) atWork(c climb) bool { return c.underLoad && c.began >= a.joinedAt }

func (d *growth) Observe(sample Sample) []Finding {
	for _, usage := range sample.GPUs {
		held := usage.Held()
		if d.reported || held < leastRealUse {
			continue
		}
		a, hard := d.ascentOn(usage, sample.At), usage.Activity == Working && usage.Utilization >= hardWork
		if a.latest = usage; hard {
			a.warmedAt = min(a.warmedAt, sample.At+warmUp)
		}
		if crew := len(usage.live()); crew > a.crew {
			a.crew, a.joinedAt = crew, sample.At
		}
		for i := range a.scales {
			if !a.scales[i].add(sample.At, held, hard) {
				continue
			}
			c, steady := a.scales[i].climb()
			if !steady {
				continue
			}
			// A curve that is levelling off under the ceiling would have slowed by now.
			_, left := d.headroom(usage, c)
			urgent := a.atWork(c) && c.length >= shortClimb && left <= 2*c.length
			if urgent || c.length >= longClimb && c.began >= a.warmedAt {
				return d.report(sample.At, usage, c, "will")
			}
		}
	}
	return nil
}

func (d *growth) ascentOn(usage Usage, at time.Duration) *ascent {
	for _, a := range d.gpus {
		if a.latest.Device == usage.Device {
			return a
		}
	}
	a := &ascent{warmedAt: at + longestWarmUp}
	for i := range a.scales {
		a.scales[i].width = time.Second << i
	}
	d.gpus = append(d.gpus, a)
	return a
}

// headroom says what the climb meets first, and when.
func (d *growth) headroom(usage Usage, c climb) (event string, left time.Duration) {
	room, event := usage.Memory.Free, "fill the GPU"
	if grant, _ := d.job.GrantOn(usage.Device.UUID); grant.Limit > 0 && grant.Limit-usage.Held() < room {
		room, event = max(0, grant.Limit-usage.Held()), "reach its ceiling of "+units.Bytes(grant.Limit)
	}
	const century = 100 * 365 * 24 * 3600
	return event, time.Duration(min(float64(room)/c.perSecond(), century)) * time.Second
}

func (d *growth) report(at time.Duration, usage Usage, c climb, will string) []Finding {
	d.reported = true
	rate := units.Bytes(int64(c.perSecond()*3600)) + " an hour"
	if c.length < time.Hour {
		rate = units.Bytes(int64(c.perSecond()*60)) + " a minute"
	}
	event, left := d.headroom(usage, c)
	return []Finding{{
		Kind: Growth, At: at, Device: usage.Device.UUID, PIDs: pidsOf(usage.live()), Bytes: usage.Held(),
		Message: fmt.Sprintf("%s is held on %s by %s, rising by %s for the last %s; at that rate the job %s %s in %s",
			units.Bytes(usage.Held()), usage.Device.Label(), NameHolders(usage.live()), rate, units.Duration(c.length), will, event, units.Duration(left)),
		Hint: "look for tensors that are kept from step to step, such as a loss that is logged without .item() or .detach()",
	}}
}

// Finish catches a run that climbed, at work, for most of its life and to its end.
func (d *growth) Finish(ran time.Duration) []Finding {
	if d.reported || ran < shortestJudged {
		return nil
	}
	for _, a := range d.gpus {
		for i := range a.scales {
			s := &a.scales[i]
			c, steady := s.climb()
			toTheEnd := ran-s.open.began <= s.width+longestGap && a.latest.Held() > c.to+(c.to-c.from)/climbSteps
			if steady && a.atWork(c) && toTheEnd && 3*c.length >= ran {
				return d.report(ran, a.latest, c, "would")
			}
		}
	}
	return nil
}
