package batch

import (
	"cmp"
	"slices"

	"vramrun/internal/batch/journal"
	"vramrun/internal/batch/link"
	"vramrun/internal/report"
)

// A guess is vramrun's risk: a line that may have failed of one runs again with more, and has used no retry.
// Like a retry, that repeats whatever the line has printed or appended.

const (
	// moreFactor is how much more it gets after a guess was outgrown. Otherwise it gets a GPU whole, which no guess can spoil.
	moreFactor = 1.5
	// mostMisjudged is for a line that has its own size, and only its neighbours to blame.
	mostMisjudged = 3
)

// booked is what the attempt has on each GPU now, or 0 if it has them whole.
func (a *attempt) booked() int64 {
	if a.resized > 0 || a.job == nil || len(a.job.Devices) == 0 || a.job.Devices[0].Whole {
		return a.resized
	}
	return a.job.Devices[0].BookedBytes
}

// isOver allows for the drift of the driver's own use.
func isOver(peak, booked int64) bool { return booked > 0 && peak > scale(booked, 1.01) }

func (a *attempt) isOverBooked() bool { return isOver(a.size.Peak, a.booked()) }

// neighbours are the running attempts that share a GPU with it.
func (r *local) neighbours(a *attempt) (others []*attempt) {
	for _, other := range r.live {
		if other != a && other.stage != link.Ended && other.began && overlap(uuidsOf(a.job), uuidsOf(other.job)) {
			others = append(others, other)
		}
	}
	return others
}

// noteSharing is called when an attempt starts.
func (r *local) noteSharing(a *attempt) {
	for _, other := range r.neighbours(a) {
		if a.guessed || other.guessed {
			a.shared, other.shared = true, true
			r.noteOutgrown(other)
		}
	}
}

func (r *local) noteOutgrown(a *attempt) {
	if a.guessed && a.isOverBooked() {
		for _, other := range append(r.neighbours(a), a) {
			other.besideOutgrown = true
		}
	}
}

// isMisjudged reports whether the attempt may have failed for lack of memory that a guess has kept from it.
// One large allocation that is refused shows in no sample, so a guessed line is in doubt unless it has had the largest GPU to itself.
func (r *local) isMisjudged(a *attempt, end journal.Record) bool {
	if end.Status != journal.Failed || a.stage != link.Ended || len(a.job.Devices) == 0 || a.line.misjudged >= mostMisjudged || a.line.isOnce() {
		return false
	}
	usable := a.job.Devices[0].UsableBytes
	hadLess := a.shared || usable != nil && *usable < r.queue.largest()
	return a.job.Outcome == report.Finished && a.guessed && hadLess || a.besideOutgrown && a.shared && (a.job.Outcome == report.Finished || a.job.Outcome == report.Found)
}

// giveMore queues a misjudged line again.
func (r *local) giveMore(a *attempt) {
	l, more := a.line, ""
	if l.misjudged++; a.guessed && a.besideOutgrown && a.shared && l.least == 0 {
		l.least, more = scale(max(a.size.Peak, cmp.Or(a.booked(), a.guess), r.lessonOf(l).peak), moreFactor), " with more"
	} else if a.guessed {
		r.giveLargest(l)
		more = " on a whole GPU"
	}
	r.runAgain(a)
	r.voice.Say("line %s failed under a guess of -m auto's, so it will run again%s; see %s", l.id(), more, r.logs.path(a.log))
}

// giveLargest books the largest GPU that the line may have, or else its limit.
func (r *local) giveLargest(l *line) {
	l.takesWhole = true
	spec, err := r.spec(l)
	if err != nil {
		return
	}
	ceiling, _ := spec.Ceiling() // the batch has warned of a lost one
	for _, capacity := range slices.Backward(slices.Sorted(slices.Values(r.queue.capacities))) {
		if r.tryBooking(l, min(capacity, cmp.Or(ceiling.Bytes, capacity)), ceiling) {
			return
		}
	}
}
