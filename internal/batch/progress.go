package batch

import (
	"fmt"
	"time"

	"vramrun/internal/batch/journal"
	"vramrun/internal/units"
)

const redrawEvery = 250 * time.Millisecond

// progress is the running count of a batch's lines.
type progress struct {
	total, done, failed, interrupted int
	// running has when each began.
	running map[*line]time.Time
	// Lines that succeeded, in this run or before, ran for ranFor in all.
	timed  int
	ranFor time.Duration
	// live is set while a terminal shows the count, in place of a message for each event.
	live bool
}

func newProgress(lines []*line) progress {
	p := progress{running: map[*line]time.Time{}}
	p.recount(lines)
	return p
}

func (p *progress) recount(lines []*line) {
	*p = progress{total: len(lines), running: p.running, live: p.live}
	for _, l := range lines {
		if l.isDone() {
			p.end(l, false)
		}
	}
}

func (p *progress) start(l *line) {
	p.running[l] = time.Now()
}

func (p *progress) end(l *line, again bool) {
	delete(p.running, l)
	switch {
	case again:
	case l.status() == journal.Failed:
		p.failed++
	case l.status() == journal.Interrupted, l.status() == journal.Cancelled:
		p.interrupted++
	case l.status() == journal.Succeeded:
		if p.done++; l.last.Job != nil && !l.Chore {
			p.timed, p.ranFor = p.timed+1, p.ranFor+seconds(l.last.Job.RanSeconds)
		}
	}
}

func (p *progress) waiting() int { return p.total - p.done - p.failed - p.interrupted - len(p.running) }

// timeLeft supposes that the rest are like those that succeeded, and that as many run at once as now.
func (p *progress) timeLeft(now time.Time, toStart int) (left time.Duration, known bool) {
	if p.timed == 0 || len(p.running) == 0 {
		return 0, false
	}
	mean := p.ranFor / time.Duration(p.timed)
	work, longest := mean.Seconds()*float64(toStart), time.Duration(0)
	for _, began := range p.running {
		rest := max(0, mean-now.Sub(began))
		work, longest = work+rest.Seconds(), max(longest, rest)
	}
	if toStart > 0 {
		longest = max(longest, mean)
	}
	return max(longest, seconds(work/float64(len(p.running)))), true
}

func (b *batch) showProgress() {
	p := &b.progress
	text := fmt.Sprintf("%d of %d done, %d running, %d waiting, %d failed", p.done, p.total, len(p.running), max(0, p.waiting()), p.failed)
	if left, known := p.timeLeft(time.Now(), b.toCome()); known {
		text += "; about " + units.Duration(max(left.Round(time.Second), time.Second)) + " left"
	}
	p.live = b.voice.Live(text)
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }
