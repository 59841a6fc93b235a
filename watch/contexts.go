package watch

import (
	"fmt"
	"slices"
	"time"

	"vramrun/internal/units"
	"vramrun/internal/voice"
)

// A context's size depends on the card, the driver and the libraries loaded,
// so it is learnt from the least that a process is seen to hold. These only
// bound the guess: the usual most, and the most for a process that is seen to
// have given the rest back.
const (
	usualContext   = units.GiB
	largestContext = 2 * units.GiB
)

// emptiedPatience is how long processes that gave their memory back get to take it again.
const emptiedPatience = time.Minute

// contexts finds processes that share a GPU and hold little but their contexts.
type contexts struct {
	job      Job
	reported bool
	last     time.Duration
	// least is, by GPU, the smallest figure that a process kept for two samples.
	least  map[string]int64
	tracks map[seat]track
	// longest is the finding for the longest stretch that no allocation ended.
	longest       Finding
	longestLength time.Duration
}

// seat is a process on a GPU.
type seat struct {
	uuid string
	pid  int
}

type track struct {
	bytes, peak int64
	bare        bool
	bareSince   time.Duration
}

func (t track) emptied() bool { return t.peak >= t.bytes+t.bytes/4 }

func newContexts(job Job) *contexts { return &contexts{job: job, least: map[string]int64{}} }

func (d *contexts) Observe(sample Sample) []Finding {
	if d.reported {
		return nil
	}
	d.follow(sample)
	if finding, _, found := d.judge(sample, func(t track) bool {
		return sample.At-t.bareSince >= slowStart || t.emptied() && sample.At-t.bareSince >= emptiedPatience
	}); found {
		// Those that are about to qualify belong in the same total.
		if whole, _, found := d.judge(sample, func(t track) bool { return sample.At-t.bareSince >= emptiedPatience/2 }); found {
			finding = whole
		}
		d.reported = true
		return []Finding{finding}
	}
	if finding, since, found := d.judge(sample, func(t track) bool { return sample.At-t.bareSince >= time.Second }); found {
		// As the processes leave one by one, keep the picture that has them all.
		if length := sample.At - since; length >= d.longestLength && finding.Bytes >= d.longest.Bytes || len(finding.PIDs) > len(d.longest.PIDs) {
			d.longest, d.longestLength = finding, length
		}
	}
	return nil
}

func (d *contexts) follow(sample Sample) {
	unwatched := sample.At - d.last - d.job.watched(sample.At-d.last)
	d.last = sample.At
	var largest int64
	for _, usage := range sample.GPUs {
		for _, holder := range usage.Holders {
			largest = max(largest, holder.Bytes)
		}
	}
	tracks := make(map[seat]track, len(d.tracks))
	for _, usage := range sample.GPUs {
		uuid := usage.Device.UUID
		anonymousWork := usage.Activity == Working && !slices.ContainsFunc(usage.Holders, func(h Holder) bool { return h.Working })
		for _, holder := range usage.live() {
			before := d.tracks[seat{uuid, holder.PID}]
			if least := d.least[uuid]; holder.Bytes == before.bytes && holder.Bytes >= 2*leastRealUse && (least == 0 || holder.Bytes < least) {
				d.least[uuid] = holder.Bytes
			}
			t := track{bytes: holder.Bytes, peak: max(before.peak, holder.Bytes), bareSince: sample.At}
			// Where nothing is told of work, only giving memory back shows that a small process is done.
			unseenWork := anonymousWork || usage.Activity == Untold && !t.emptied()
			mayWork := holder.Working || unseenWork && holder.Bytes > largest/4
			t.bare = !mayWork && !holder.Gone && d.isContext(uuid, t)
			switch {
			case t.bare && before.bare:
				t.bareSince = before.bareSince + unwatched
			case before.bare && !t.bare && !holder.Gone && slices.Contains(d.longest.PIDs, holder.PID):
				d.longest, d.longestLength = Finding{}, 0 // it was only a slow start
			}
			tracks[seat{uuid, holder.PID}] = t
		}
	}
	d.tracks = tracks
}

func (d *contexts) isContext(uuid string, t track) bool {
	bound := usualContext
	if t.emptied() {
		bound = largestContext
	}
	// Kernels and library workspaces are loaded late, and stay as the context does.
	return t.bytes >= leastRealUse && t.bytes <= min(bound, 2*d.least[uuid]+256*units.MiB)
}

// judge describes the GPUs that have several bare processes which count, and says since when there have been.
func (d *contexts) judge(sample Sample, counts func(track) bool) (finding Finding, since time.Duration, found bool) {
	var labels []string
	var all []Holder
	since = sample.At
	for _, usage := range sample.GPUs {
		var starts []time.Duration
		bare := slices.DeleteFunc(usage.live(), func(h Holder) bool {
			t := d.tracks[seat{usage.Device.UUID, h.PID}]
			if t.bare && counts(t) {
				starts = append(starts, t.bareSince)
				return false
			}
			return true
		})
		if len(bare) < 2 {
			continue
		}
		if slices.Sort(starts); len(all) == 0 {
			finding.Device = usage.Device.UUID
		}
		labels, all, since = append(labels, usage.Device.Label()), append(all, bare...), min(since, starts[1])
	}
	if len(all) == 0 {
		return Finding{}, 0, false
	}
	processes := distinct(all)
	finding.Kind, finding.At, finding.PIDs, finding.Bytes = Contexts, sample.At, pidsOf(processes), sumOf(all)
	finding.Message = fmt.Sprintf("%d processes each hold little more than a CUDA context on %s, about %s each and %s in all: %s",
		len(processes), voice.List(labels, 8), units.Bytes(finding.Bytes/int64(len(all))), units.Bytes(finding.Bytes), NameHolders(processes))
	finding.Hint = "no cache holds this: a context goes only when its process exits, so use fewer processes, or keep helpers off CUDA"
	return finding, since, true
}

// Finish leaves out the moments in which a long job winds down.
func (d *contexts) Finish(ran time.Duration) []Finding {
	if d.reported || ran < shortestJudged || d.longestLength < ran/5 {
		return nil
	}
	return []Finding{d.longest}
}
