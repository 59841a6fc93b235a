package batch

import (
	"fmt"
	"os"

	"vramrun/internal/batch/journal"
	"vramrun/internal/history"
	"vramrun/internal/report"
	"vramrun/internal/units"
)

// sizes is what -m auto has learnt from the batch's own lines.
type sizes struct {
	of map[string]*lesson
	// wanted is set if any line that is to run has -m auto.
	wanted bool
	// saidWhole is set once the batch has said that unmeasured lines take whole GPUs.
	saidWhole bool
}

// lesson is for the lines that are like one another.
type lesson struct {
	// likeness is theirs, as the journal has it.
	likeness string
	// peak is their highest. As in a history, it says nothing until one has been measured in full.
	peak     int64
	complete bool
	// said is the booking that has had its message.
	said int64
}

// booking is 0 while nothing is known.
func (s *lesson) booking() int64 {
	if s == nil || !s.complete {
		return 0
	}
	return history.Booking(s.peak)
}

func (s *sizes) lessonOf(l *line) *lesson {
	if l.lesson == nil {
		l.lesson = s.lessonFor(fmt.Sprintf("%.12x", likenessOf(l)))
	}
	return l.lesson
}

func (s *sizes) lessonFor(likeness string) *lesson {
	if s.of[likeness] == nil {
		s.of[likeness] = &lesson{likeness: likeness}
	}
	return s.of[likeness]
}

// historyKey is "" for a line that its command stands for.
func (b *batch) historyKey(l *line) history.Key {
	if l.HistoryText == "" {
		return ""
	}
	dir, _ := os.Getwd() // a deleted directory is one more place
	return history.CommandKey(dir, []string{b.shell, "-c", l.HistoryText})
}

// ownPeak is what the line's own history has, or 0.
func (b *batch) ownPeak(l *line) int64 {
	spec, err := b.spec(l)
	if err != nil {
		return 0
	}
	spec.Command, spec.HistoryKey = []string{b.shell, "-c", l.Script}, b.historyKey(l)
	return spec.OwnPeak()
}

// recallSizes learns from the lines that succeeded earlier. Only the history knows whether the largest of a kind was measured in full.
func (r *local) recallSizes() {
	r.sizes.of = map[string]*lesson{}
	if r.script != nil {
		// A finished job is skipped before its words are known in full, so its record says what it is like.
		for _, record := range r.script.History.Last {
			if record.Likeness != "" {
				s := r.sizes.lessonFor(record.Likeness)
				s.peak, s.complete = max(s.peak, highestPeak(record.Job)), s.complete || record.InFull
			}
		}
	}
	largest := map[*lesson]*line{}
	for _, l := range r.lines {
		if r.sizes.wanted = r.sizes.wanted || l.request.auto && !l.earlier; l.request.auto && l.status() == journal.Succeeded {
			if s := r.sizes.lessonOf(l); highestPeak(l.last.Job) > s.peak {
				s.peak, largest[s] = highestPeak(l.last.Job), l
			}
		}
	}
	for s, l := range largest {
		if r.sizes.wanted {
			// The run that was measured in full may be an earlier one than the journal's, and larger.
			own := r.ownPeak(l)
			s.peak, s.complete = max(s.peak, own), own > 0
		}
	}
}

// learn takes in the peak of an attempt that has ended.
func (r *local) learn(a *attempt, inFull bool) {
	if peak := highestPeak(a.job); (r.sizes.wanted || r.isScript) && peak > 0 {
		s := r.sizes.lessonOf(a.line)
		s.peak, s.complete = max(s.peak, peak), s.complete || inFull
		a.inFull = inFull
	}
}

// guessSize gives an attempt the peak of the lines like it, if it is under -m auto and has no history of its own.
func (r *local) guessSize(a *attempt) {
	l := a.line
	if !l.request.auto || l.regrown != nil || len(l.request.pool) == 0 || r.ownPeak(l) > 0 {
		return
	}
	s := r.sizes.lessonOf(l)
	a.lesson, a.guess = s, s.booking()
	switch {
	case a.guess == 0 && !r.sizes.saidWhole:
		r.sizes.saidWhole = true
		r.voice.Say("-m auto: a %s takes a whole GPU until it, or one like it, has been measured", r.noun())
	case a.guess > s.said:
		s.said = a.guess
		r.voice.Say("-m auto: line %s and those like it now book %s, from a measured peak of %s", l.id(), units.Bytes(a.guess), units.Bytes(s.peak))
	}
}

func highestPeak(job *report.Report) (peak int64) {
	if job != nil {
		for _, device := range job.Devices {
			if device.PeakBytes != nil {
				peak = max(peak, *device.PeakBytes)
			}
		}
	}
	return peak
}
