package script

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// step is what the script says of one job's order.
type step struct {
	line              int
	background, chore bool
	// needsEarlier is set if it may need what earlier jobs make, and changesFiles for a chore that may make something.
	needsEarlier, changesFiles bool
	// fatal is set if its failure would end the script.
	fatal bool
	// waitedAt is how many jobs there were when a wait took it in, or 0.
	waitedAt int
}

// ended has the lines of the latest jobs that bash would have finished, or 0.
type ended struct {
	// foreground and waited are GPU jobs. Change may also be a chore that changes files.
	foreground, waited, change int
}

// awaited is the latest GPU job that a batch too would have finished.
func (e ended) awaited(inOrder bool) int {
	if inOrder {
		return max(e.foreground, e.waited)
	}
	return e.waited
}

// order is gathered during the walk. Whether a plain command holds up the next is known only at its end.
type order struct {
	steps []step
	ended ended
	// A wait has taken in every step before unwaited, and every & before oldest.
	unwaited, oldest int
	// started counts the commands with &, and waited those of them that a wait has taken in.
	started, waited int
	// latest is the step whose status is the script's last, or -1.
	latest int
	// jobs counts the steps that are no chores.
	jobs int
	// mayHaveFiles is set once any step could make a file or a directory.
	mayHaveFiles bool
}

func (o *order) add(s step) (index int) {
	o.latest, o.steps = len(o.steps), append(o.steps, s)
	if !s.chore {
		o.jobs++
	}
	o.mayHaveFiles = o.mayHaveFiles || !s.chore || s.changesFiles
	if s.background {
		o.started++
	} else {
		o.end(s, &o.ended.foreground)
	}
	return o.latest
}

func (o *order) end(s step, latest *int) {
	if !s.chore {
		*latest = s.line
	}
	if !s.chore || s.changesFiles {
		o.ended.change = s.line
	}
}

func (o *order) mustSucceed() {
	if o.latest >= 0 && o.latest < len(o.steps) {
		o.steps[o.latest].fatal = true
	}
}

// jobIDPrefix begins what $! gives. That is no number, so that nothing can take it for a process.
const jobIDPrefix = "vramrun-job-"

// wait takes in the named jobs, or all. With -n it takes the oldest, which keeps to the script's limit on jobs at once.
func (p *planner) wait(words []string) {
	o := &p.order
	p.status, o.latest = 0, -1
	switch ids := slices.DeleteFunc(slices.Clone(words), func(word string) bool { return strings.HasPrefix(word, "-") }); {
	case slices.Contains(words, "-p"):
		p.refuse("`wait -p`, since which job ends first is not known beforehand")
	case slices.Contains(words, "-n"):
		for ; o.oldest < len(o.steps) && o.latest < 0; o.oldest++ {
			if s := o.steps[o.oldest]; s.background && s.waitedAt == 0 {
				p.takeIn(o.oldest)
				o.latest = o.oldest
			}
		}
		p.status = 127 // as bash has it, where there is none
	case len(ids) == 0:
		for ; o.unwaited < len(o.steps); o.unwaited++ {
			p.takeIn(o.unwaited)
		}
	default:
		for _, id := range ids {
			number, found := strings.CutPrefix(id, jobIDPrefix)
			index, err := strconv.Atoi(number)
			if !found || err != nil || index < 0 || index >= len(o.steps) {
				p.refuse("`wait %s`, which is not for the $! of one of its commands", id)
				return
			}
			p.takeIn(index)
			o.latest = index
		}
	}
	if o.latest >= 0 {
		if p.status = unknown; !p.inCondition && p.exitsOnError() {
			o.mustSucceed()
		}
	}
}

func (p *planner) takeIn(index int) {
	o := &p.order
	if s := &o.steps[index]; s.waitedAt == 0 {
		s.waitedAt = len(o.steps)
		if o.end(*s, &o.ended.waited); s.background {
			o.waited++
			p.ask(fmt.Sprintf("unset '__vramrun_jobs[%d]'", index))
		}
	}
}

// apply gives each job its Order. A job's stage is simply its place in the file.
func (o *order) apply(jobs []Job, inOrder bool) {
	// Without any &, jobs wait for nothing but chores, and one that needs earlier jobs waits for those.
	nextInNeed := 0
	for index, s := range slices.Backward(o.steps) {
		before := s.waitedAt
		switch {
		case s.background:
		case inOrder || s.chore:
			before = index + 1
		case nextInNeed > 0 && (before == 0 || nextInNeed < before):
			before = nextInNeed
		}
		if s.needsEarlier && !s.background {
			nextInNeed = index
		}
		jobs[index].Order = Order{Stage: index, Before: before, Fatal: s.fatal && before > 0}
	}
}
