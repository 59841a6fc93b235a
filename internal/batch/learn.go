package batch

import (
	"cmp"
	"os"

	"vramrun/internal/batch/link"
	"vramrun/internal/history"
	"vramrun/internal/report"
	"vramrun/internal/units"
)

const (
	// firstGrowth is how far a line is expected to rise above its steady size, until one of its program has been seen to its end.
	firstGrowth = 1.35
	// firstSpread is the part by which the next line may be larger than the only one so far. It shrinks with each that is measured.
	firstSpread = 0.25
	// margin is the headroom of a running line's booking. Its neighbours seldom peak at the same moment.
	margin = 1.05
	// largestGuess is the part of a GPU that a guess leaves for its headroom.
	largestGuess = 0.85
)

// lesson is what the lines of one program have shown of their size.
type lesson struct {
	// peak is their highest. Start is the most that one has needed before it could be given more.
	peak, start int64
	// finished counts those that have been measured in full, and total is the sum of their peaks.
	finished, total int64
	// growth is the most that one has risen above its steady size. It counts once one such has ended.
	growth float64
	ended  bool
	// said is the booking that has had its message.
	said int64
}

func (b *batch) lessonOf(l *line) *lesson {
	if l.lesson == nil {
		key := l.programs()
		if b.lessons[key] == nil {
			b.lessons[key] = &lesson{growth: 1}
		}
		l.lesson = b.lessons[key]
	}
	return l.lesson
}

// expected is the peak that a running line should come to.
func (s *lesson) expected(size link.Size) int64 {
	growth := s.growth
	if !s.ended {
		growth = max(growth, firstGrowth)
	}
	return max(size.Peak, scale(size.Steady, growth))
}

// finish takes the peak of a line that has been measured in full.
func (s *lesson) finish(peak int64) { s.finished, s.total = s.finished+1, s.total+peak }

func scale(bytes int64, factor float64) int64 { return int64(float64(bytes) * factor) }

// recallSize learns from a line's attempt in an earlier run.
func (b *batch) recallSize(l *line) {
	peak := highestPeak(l.last.Job)
	if peak == 0 {
		return
	}
	s, device := b.lessonOf(l), l.last.Job.Devices[0]
	if l.last.InFull {
		s.peak, s.start = max(s.peak, peak), max(s.start, peak)
		s.finish(peak)
	}
	if !l.request.auto && !device.Whole && isOver(peak, device.BookedBytes) {
		b.outgrow(outgrowth{s, cmp.Or(l.request.mem, units.Size{Bytes: device.BookedBytes})}, peak)
	}
}

// learn takes in what a running line has said of its size, or an ended one.
func (r *local) learn(a *attempt, message link.Message) {
	s := r.lessonOf(a.line)
	a.size = link.Size{Peak: max(a.size.Peak, message.Size.Peak, highestPeak(message.Job)), Steady: max(a.size.Steady, message.Size.Steady)}
	if s.peak = max(s.peak, a.size.Peak); a.size.Steady > 0 || message.Stage == link.Ended {
		s.start = max(s.start, cmp.Or(a.size.Steady, a.size.Peak))
	}
	if a.inFull = message.InFull; a.inFull {
		s.finish(a.size.Peak)
	}
	if a.size.Steady > 0 {
		s.growth, s.ended = max(s.growth, float64(a.size.Peak)/float64(a.size.Steady)), s.ended || a.inFull
	}
	if a.isOverBooked() && !a.line.request.auto {
		r.outgrow(outgrowth{s, a.line.given}, a.size.Peak)
	}
	r.noteOutgrown(a)
}

// guesses reports whether the batch is to size the line: it is under -m auto, and has no history of its own.
func (r *local) guesses(l *line) bool {
	return l.request.auto && !l.request.exclusive && !l.takesWhole && !l.isOnce() && l.regrown == nil && len(l.request.pool) > 0 && r.ownPeak(l) == 0
}

// guessFor is the peak to expect of a line that has yet to start, or 0 for a whole GPU.
// The mean will do, since the line's booking follows its own size once it is steady.
func (r *local) guessFor(l *line) int64 {
	s := r.lessonOf(l)
	count, total := s.finished, s.total
	for _, a := range r.live {
		if a.line.lesson == s && a.size.Steady > 0 && a.stage == link.Running {
			count, total = count+1, total+s.expected(a.size)
		}
	}
	if count == 0 && l.least == 0 {
		return 0
	}
	count = max(count, 1)
	guess := max(scale(max(total/count, s.start), 1+firstSpread/float64(count)), l.least)
	return max(s.start, min(guess, scale(r.queue.largest(), largestGuess)))
}

// isOutdated reports whether a waiting attempt would now ask for much more or much less.
func (r *local) isOutdated(a *attempt) bool {
	if !a.guessed {
		return r.followOutgrown(a.line)
	}
	const tolerance = 1.1
	now := r.guessFor(a.line)
	return now > scale(a.guess, tolerance) || a.guess > scale(now, tolerance)
}

// size gives an attempt its guess, or its line what others have outgrown.
func (r *local) size(a *attempt) {
	l := a.line
	if a.guessed = r.guesses(l); !a.guessed {
		r.followOutgrown(l)
		return
	}
	switch a.guess = r.guessFor(l); {
	case a.guess == 0 && !r.saidWhole:
		r.saidWhole = true
		r.voice.Say("-m auto: a %s takes a whole GPU until one of its program has been measured", r.noun())
	case a.guess > l.lesson.said && l.least == 0:
		l.lesson.said = a.guess
		r.voice.Say("-m auto: line %s and those like it now book %s, from the sizes measured so far", l.id(), units.Bytes(history.Booking(a.guess)))
	}
}

// resize has each steady line book what it is expected to need, so that the waiting ones can have the rest.
func (r *local) resize() {
	for _, a := range r.live {
		if !a.guessed || a.size.Steady == 0 || a.stage != link.Running || a.dismissed || r.toCome() == 0 {
			continue
		}
		if bytes := scale(max(a.line.lesson.expected(a.size), a.line.least), margin); bytes != a.resized {
			a.resized = bytes
			_, _ = a.socket.Write(link.ResizeTo(bytes)) // if it has died, its end tells
		}
	}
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
