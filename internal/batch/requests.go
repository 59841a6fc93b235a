package batch

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"

	"vramrun/internal/batch/journal"
	"vramrun/internal/cli"
	"vramrun/internal/lookup"
	"vramrun/internal/voice"
)

// serve answers what the batch's owner has asked of it. A refusal leaves the batch as it was.
func (b *batch) serve() {
	lookup.Serve(b.bell.Load(), func(q lookup.Question) (lookup.Answer, error) {
		switch {
		case q.Line != "":
			return b.answerForLine(q)
		case b.closed():
			return lookup.Answer{}, fmt.Errorf("batch %s is ending, and starts no more lines", b.id)
		case q.List != nil:
			return b.extend(q)
		}
		return b.change(q.Flags)
	})
}

func (b *batch) answerForLine(q lookup.Question) (answer lookup.Answer, err error) {
	at := slices.IndexFunc(b.lines, func(l *line) bool { return l.id() == q.Line })
	if at < 0 && b.isScript {
		return answer, voice.WithHint(fmt.Errorf("%s has come to no job %s so far", b.fileName(), q.Line), "--batch FILE --status lists its jobs; those of a loop go by 7.1, 7.2 and so on")
	} else if at < 0 {
		return answer, voice.WithHint(fmt.Errorf("the running %s has no line %s", b.fileName(), q.Line), "--batch FILE --status lists its lines")
	}
	l := b.lines[at]
	if q.Cancel && l.isDone() {
		return answer, fmt.Errorf("line %s has ended already (%s)", b.label(l), l.status())
	} else if q.Cancel {
		b.cancelLine(l)
	}
	if answer.Job = l.latestJob; l.isDone() {
		answer.End = string(l.status())
	}
	if l.isDone() && l.last.Job != nil {
		answer.Job = l.last.Job.Job
	}
	return answer, nil
}

func (b *batch) cancelLine(l *line) {
	l.dropped, l.cancelled = true, true
	switch chore := slices.IndexFunc(b.chores.live, func(a *attempt) bool { return a.line == l }); {
	case chore >= 0:
		b.chores.live[chore].dismiss()
	case l.Chore || !l.released && !l.adopted:
		b.chores.queue = slices.DeleteFunc(b.chores.queue, func(other *line) bool { return other == l })
		b.ended(l, journal.Record{})
	default:
		b.runner.signal(l, syscall.SIGTERM)
	}
}

// change gives the lines that have yet to start other options, as if the batch had been given those.
func (b *batch) change(flags []string) (answer lookup.Answer, err error) {
	r, isLocal := b.runner.(*local)
	if !isLocal {
		return answer, voice.WithHint(errors.New("the batch gives its lines to Slurm, and can't change them there"), "use `scontrol update`, or cancel it and --resume with other options")
	}
	before := b.options
	if b.options, err = before.Changed(flags, os.LookupEnv); err != nil {
		return answer, err
	}
	b.prepareSpecs()
	waiting := slices.DeleteFunc(slices.Clone(b.lines), func(l *line) bool { _, runs := b.progress.running[l]; return runs || l.isDone() })
	trials := make([]*line, len(waiting))
	for i, l := range waiting {
		trials[i] = &line{Line: l.Line}
	}
	b.giveRequests(trials)
	if err = b.explain(problemsOf(trials, true)); err == nil && b.isScript {
		err = b.checkShared()
	}
	if err != nil {
		b.options = before
		b.prepareSpecs()
		return answer, err
	}
	if b.script != nil && b.script.Serial && b.script.Parallel && b.options.Batch.Jobs != 1 {
		answer.Notes = append(answer.Notes, "the script began under -j 1, so its loops stay in order; to overlap them, cancel it and --resume")
	}
	// What the batch has learnt of sizes was for the old size.
	if before.Mem != b.options.Mem || before.MemAuto != b.options.MemAuto {
		clear(b.outgrown)
	}
	for i, l := range waiting {
		if l.given != trials[i].request.mem || l.request.auto != trials[i].request.auto {
			l.regrown, l.followed, l.least, l.takesWhole, l.given = nil, 0, 0, false, trials[i].request.mem
		}
		if l.request = trials[i].request; l.regrown != nil {
			l.request = b.requestOf(l)
		}
	}
	onlyJobs := !slices.ContainsFunc(flags, func(flag string) bool { return !strings.HasPrefix(flag, "--jobs=") })
	r.replan(!onlyJobs || len(r.live) > b.options.Batch.Jobs)
	b.voice.Say("changed to %s, for the %ss yet to start", strings.Join(flags, " "), b.noun())
	if own := slices.IndexFunc(waiting, func(l *line) bool { return l.overrides(flags) }); own >= 0 {
		answer.Notes = append(answer.Notes, fmt.Sprintf("a line's own options still win, as those of line %s do", waiting[own].id()))
	}
	return answer, nil
}

// overrides reports whether the line has one of these options itself.
func (l *line) overrides(flags []string) bool {
	return slices.ContainsFunc(slices.Concat(l.Flags, cli.Assigned(l.Variables).Flags), func(own cli.Flag) bool {
		return slices.ContainsFunc(flags, func(flag string) bool { return strings.HasPrefix(flag, "--"+own.Name+"=") })
	})
}

// replan queues the lines again after a change to their requests. With recall, that includes those that wait for a GPU already.
func (r *local) replan(recall bool) {
	var queued []*line
	for _, g := range r.queue.open() {
		queued, g.lines = append(queued, g.lines...), nil
	}
	for _, l := range queued {
		r.queue.add(l)
	}
	for _, a := range r.live {
		a.recalled = a.recalled || recall && !a.began
	}
	r.recallOutdated()
	r.queue.serial = r.options.Batch.Jobs == 1
	keepChain(r.lines, r.queue.serial)
	r.gate.await(r.pending())
}
