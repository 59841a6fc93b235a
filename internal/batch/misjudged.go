package batch

import (
	"bytes"
	"cmp"
	"io"
	"os"
	"strings"

	"vramrun/internal/batch/journal"
	"vramrun/internal/batch/link"
	"vramrun/internal/report"
	"vramrun/internal/units"
)

// A guess is vramrun's risk: a line that may have failed of one runs again with more, and has used no retry.

const (
	// moreFactor is how much more it gets at first. If it fails again it gets a GPU whole, which no guess can spoil.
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

// isOverBooked allows for the drift of the driver's own use.
func (a *attempt) isOverBooked() bool { return a.booked() > 0 && a.size.Peak > scale(a.booked(), 1.01) }

// neighbours are the running attempts that share a GPU with it.
func (r *local) neighbours(a *attempt) (others []*attempt) {
	for _, other := range r.live {
		if other != a && other.began && overlap(uuidsOf(a.job), uuidsOf(other.job)) {
			others = append(others, other)
		}
	}
	return others
}

// noteSharing is called when an attempt starts.
func (r *local) noteSharing(a *attempt) {
	for _, other := range r.neighbours(a) {
		if a.guessed || other.guessed {
			a.besideGuess, other.besideGuess = true, true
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

// isMisjudged reports whether the attempt may have failed for lack of the memory that a guess gave to others.
func (r *local) isMisjudged(a *attempt, end journal.Record) bool {
	if end.Status != journal.Failed || !a.besideGuess || a.stage != link.Ended || a.line.misjudged >= mostMisjudged || a.line.job != nil && a.line.job.Once {
		return false
	}
	// One large allocation that is refused shows in no sample.
	return a.job.Outcome == report.Finished && (a.besideOutgrown || r.mayHaveRunOut(a)) || a.job.Outcome == report.Found && a.besideOutgrown
}

// mayHaveRunOut reads the end of the log, unless the command's errors have gone elsewhere.
func (r *local) mayHaveRunOut(a *attempt) bool {
	if text := a.line.Text; strings.Contains(text, "2>") || strings.Contains(text, "&>") || strings.Contains(text, "|&") || strings.Contains(strings.Join(a.line.Setup, ""), " 2>") {
		return true
	}
	file, err := os.Open(r.logs.path(a.log))
	if err != nil {
		return true
	}
	defer file.Close()
	const tail = 64 << 10
	size, _ := file.Seek(0, io.SeekEnd) // then the beginning is read
	content, _ := io.ReadAll(io.NewSectionReader(file, max(0, size-tail), tail))
	for _, words := range []string{"out of memory", "outofmemory", "resource_exhausted", "resourceexhausted", "alloc_failed", "memoryallocation"} {
		if bytes.Contains(bytes.ToLower(content), []byte(words)) {
			return true
		}
	}
	return false
}

// giveMore queues a misjudged line again.
func (r *local) giveMore(a *attempt) {
	l, more := a.line, "as it was"
	if l.misjudged++; a.guessed && l.misjudged == 1 {
		l.least = scale(max(a.size.Peak, cmp.Or(a.booked(), a.guess), r.lessonOf(l).peak), moreFactor)
		more = "with more"
	} else if a.guessed {
		l.takesWhole, more = true, "on a whole GPU"
	}
	r.takeBack(l, a.before)
	r.stopOrphans(a)
	r.voice.Say("line %s failed at %s, beside a size that was a guess, so it will run again %s; see %s", l.id(), units.Bytes(a.size.Peak), more, r.logs.path(a.log))
	r.queue.add(l)
}
