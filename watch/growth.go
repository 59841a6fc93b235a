package watch

import (
	"fmt"
	"slices"
	"time"

	"vramrun/internal/units"
)

const (
	// A trend is judged on the floors of a window's buckets. Floors ignore spikes and the teeth of a sawtooth.
	bucketsPerWindow = 9
	// The windows have buckets of 1 s, 2 s, 4 s and so on, to about nine hours.
	windowCount = 16

	// A rise is noise unless it is leastRise, and leastRisePart of where it began.
	leastRise     = 128 * units.MiB
	leastRisePart = 0.05
	// If its second half is under this part of its first, it is a cache levelling off.
	levellingPart = 0.8
	// A leak rises in nearly every step, of which there is one fewer than buckets. As parts of
	// the whole rise, a larger step is a new phase, a larger drop a release, and a smaller step is flat.
	fewestRises  = bucketsPerWindow - 2
	largestStep  = 1.0 / 3
	largestDrop  = 0.05
	smallestStep = 0.025

	// A trend counts once it has lasted longTrend after warm-up.
	longTrend = 8 * time.Minute
	// It counts after shortTrend if memory will run out within urgentFactor times its
	// length. A curve that is levelling off under the ceiling would have slowed by then.
	shortTrend   = 30 * time.Second
	urgentFactor = 2
	// At a run's end it counts if it took this part of the run, which is longer than a run's last phase.
	trendRunPart = 1.0 / 3

	// Warm-up ends this long after the job first works hard, or at the latest longestWarmUp after it first holds memory.
	warmUp        = time.Minute
	longestWarmUp = 30 * time.Minute
	// hardWork is a utilisation that copying weights to the GPU does not reach.
	// A job is under load if it reaches that in over loadedPart of its samples.
	hardWork   = 50
	loadedPart = 0.5

	// longestForecast keeps the time left from overflowing.
	longestForecast = 100 * 365 * 24 * time.Hour
)

// growth finds memory that rises steadily while the job works.
// A sawtooth whose first tooth outlasts a trend can't be told from growth.
type growth struct {
	job      Job
	reported bool
	gpus     []*gpuHistory
}

// gpuHistory is the job's past on one GPU.
type gpuHistory struct {
	latest   Usage
	warmedAt time.Duration
	// processes is the most that the job has had there, first at joinedAt.
	processes int
	joinedAt  time.Duration
	windows   [windowCount]window
}

// atWork reports whether a trend is neither a model being loaded nor workers starting in turn.
func (h *gpuHistory) atWork(t trend) bool { return t.underLoad && t.began >= h.joinedAt }

func (d *growth) Observe(sample Sample) []Finding {
	for _, usage := range sample.GPUs {
		held := usage.Held()
		if d.reported || held < leastRealUse {
			continue
		}
		h, hard := d.historyOn(usage, sample.At), usage.Activity == Working && usage.Utilization >= hardWork
		if h.latest = usage; hard {
			h.warmedAt = min(h.warmedAt, sample.At+warmUp)
		}
		if count := len(usage.live()); count > h.processes {
			h.processes, h.joinedAt = count, sample.At
		}
		for i := range h.windows {
			if !h.windows[i].add(sample.At, held, hard) {
				continue
			}
			t, steady := h.windows[i].trend()
			if !steady {
				continue
			}
			_, left := d.forecast(usage, t)
			urgent := h.atWork(t) && t.length >= shortTrend && left <= urgentFactor*t.length
			if urgent || t.length >= longTrend && t.began >= h.warmedAt {
				return d.report(sample.At, usage, t, "will")
			}
		}
	}
	return nil
}

func (d *growth) historyOn(usage Usage, at time.Duration) *gpuHistory {
	for _, h := range d.gpus {
		if h.latest.Device == usage.Device {
			return h
		}
	}
	h := &gpuHistory{warmedAt: at + longestWarmUp}
	for i := range h.windows {
		h.windows[i].width = time.Second << i
	}
	d.gpus = append(d.gpus, h)
	return h
}

// forecast says what the trend meets first, and when.
func (d *growth) forecast(usage Usage, t trend) (event string, left time.Duration) {
	room, event := usage.Memory.Free, "fill the GPU"
	if share, _ := d.job.GrantOn(usage.Device.UUID); share.Limit > 0 && share.Limit-usage.Held() < room {
		room, event = max(0, share.Limit-usage.Held()), "reach its ceiling of "+units.Bytes(share.Limit)
	}
	return event, time.Duration(min(float64(room)/t.per(time.Second), longestForecast.Seconds())) * time.Second
}

func (d *growth) report(at time.Duration, usage Usage, t trend, will string) []Finding {
	d.reported = true
	rate := units.Bytes(int64(t.per(time.Hour))) + " an hour"
	if t.length < time.Hour {
		rate = units.Bytes(int64(t.per(time.Minute))) + " a minute"
	}
	event, left := d.forecast(usage, t)
	return []Finding{{
		Kind: Growth, At: at, Device: usage.Device.UUID, PIDs: pidsOf(usage.live()), Bytes: usage.Held(),
		Message: fmt.Sprintf("%s is held on %s by %s, rising by %s for the last %s; at that rate the job %s %s in %s",
			units.Bytes(usage.Held()), usage.Device.Label(), NameHolders(usage.live()), rate, units.Duration(t.length), will, event, units.Duration(left)),
		Hint: "if that is not meant, look for something that is kept from step to step",
	}}
}

// Finish catches a run that grew, at work, for much of its life and to its end.
func (d *growth) Finish(ran time.Duration) []Finding {
	if d.reported || ran < shortestJudged {
		return nil
	}
	for _, h := range d.gpus {
		for _, w := range h.windows {
			t, steady := w.trend()
			toTheEnd := ran-w.open.began <= w.width+longestGap && h.latest.Held() > t.to+(t.to-t.from)/bucketsPerWindow
			if steady && h.atWork(t) && toTheEnd && t.length >= part(ran, trendRunPart) {
				return d.report(ran, h.latest, t, "would")
			}
		}
	}
	return nil
}

// bucket condenses the samples of a length of time.
type bucket struct {
	began time.Duration
	floor int64
	// hard counts the samples in which the job worked hard.
	samples, hard int64
}

// window is the latest buckets of one width. Its size is fixed, however long the job.
type window struct {
	width  time.Duration
	open   bucket
	closed []bucket
	// earlierHigh is the highest floor before those in closed.
	earlierHigh int64
}

// add reports whether the sample closed a bucket.
func (w *window) add(at time.Duration, held int64, hard bool) bool {
	closes := w.open.samples > 0 && at-w.open.began >= w.width
	if closes {
		if w.closed = append(w.closed, w.open); len(w.closed) > bucketsPerWindow {
			w.earlierHigh = max(w.earlierHigh, w.closed[0].floor)
			w.closed = slices.Delete(w.closed, 0, 1)
		}
	}
	if closes || w.open.samples == 0 {
		w.open = bucket{began: at, floor: held}
	}
	w.open.floor = min(w.open.floor, held)
	w.open.samples++
	if hard {
		w.open.hard++
	}
	return closes
}

// trend is a steady rise.
type trend struct {
	began, length time.Duration
	from, to      int64
	// underLoad is set if the job worked hard for most of it, as it doesn't while loading a model.
	underLoad bool
}

// per is the rise in bytes for each of these.
func (t trend) per(unit time.Duration) float64 {
	return float64(t.to-t.from) / t.length.Seconds() * unit.Seconds()
}

// trend describes the window, and reports whether it rose to a new high, in many steps, without slowing.
func (w *window) trend() (trend, bool) {
	if len(w.closed) < bucketsPerWindow {
		return trend{}, false
	}
	first, middle, last := w.closed[0], w.closed[bucketsPerWindow/2], w.closed[bucketsPerWindow-1]
	rise := last.floor - first.floor
	levelling := last.floor-middle.floor < part(middle.floor-first.floor, levellingPart)
	if rise < max(leastRise, part(first.floor, leastRisePart)) || levelling || last.floor <= w.earlierHigh || w.open.floor < last.floor {
		return trend{}, false
	}
	var rises, samples, hard int64
	for i, next := range w.closed[1:] {
		step := next.floor - w.closed[i].floor
		if step > part(rise, largestStep) || -step > part(rise, largestDrop) {
			return trend{}, false
		}
		if step > part(rise, smallestStep) {
			rises++
		}
		samples, hard = samples+next.samples, hard+next.hard
	}
	t := trend{began: first.began, length: last.began - first.began, from: first.floor, to: last.floor, underLoad: hard > part(samples, loadedPart)}
	return t, rises >= fewestRises
}
