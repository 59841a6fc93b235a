package script

import (
	"cmp"
	"iter"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"vramrun/internal/batch/journal"
)

// past is what the journal says of earlier runs.
type past struct {
	steps map[string]*pastStep
	// order is the script's, as far as the runs have shown it.
	order []*pastStep
	last  map[string]journal.Record
	// began is when the first step did, and resumed when this run did.
	began, resumed time.Time
	// edited is set if the script has changed since the last run.
	edited bool
	// exited is set if that run's shell ended by itself, and complete if it also succeeded.
	exited, complete bool
	// lastJob is the place of the last step with a job, and jobsAhead counts those that this run has not reached.
	lastJob, jobsAhead int

	// versions has each path with each version that housekeeping has left it in. Such a file is no job's result.
	versions names
	// read has each step's key with each path and version that the step has read, in any run.
	read names
	// building are the files that housekeeping has made since the last job. It may still add to them.
	building names
}

type pastStep struct {
	journal.Step
	// stored is unset for a step that the journal lacks.
	stored bool
	place  int
	next   *pastStep
}

func newPast(o Options) *past {
	h := o.History
	p := &past{
		steps:    map[string]*pastStep{},
		last:     h.Last,
		resumed:  time.Now(),
		edited:   h.Begin.Digest != o.Digest(),
		exited:   h.Ending.Outcome == "finished",
		complete: h.Ending.ExitCode != nil && *h.Ending.ExitCode == 0,
		lastJob:  -1,
		versions: names{},
		read:     names{},
		building: names{},
	}
	if len(h.Steps) > 0 {
		p.began = h.Steps[0].Step.Began.Add(-clockTick)
	}
	head := &pastStep{}
	for _, record := range h.Steps {
		e := p.steps[record.Step.Key]
		if e == nil {
			before := cmp.Or(p.steps[record.Step.After], head)
			e = &pastStep{stored: true, next: before.next}
			before.next, p.steps[record.Step.Key] = e, e
		}
		e.Step, e.Files = *record.Step, slices.Clone(record.Step.Files)
		for i, file := range e.Files {
			e.Files[i].Path, _ = filepath.Abs(file.Path) // Open fails without a working directory
		}
		p.noteVersions(e.Step)
		for _, file := range e.Files {
			p.read.add(e.Key + file.Path + file.Before)
		}
	}
	for e := head.next; e != nil; e = e.next {
		e.place = len(p.order)
		p.order = append(p.order, e)
		if len(e.Jobs) > 0 {
			p.lastJob = e.place
			p.jobsAhead++
		}
	}
	return p
}

// isEmpty is true in a first run, which has nothing to compare.
func (p *past) isEmpty() bool { return len(p.steps)+len(p.last) == 0 }

func (p *past) noteVersions(step journal.Step) {
	if len(step.Jobs) > 0 {
		clear(p.building)
		return
	}
	for _, file := range step.Files {
		if file.Written || file.Target && p.building[file.Path] {
			p.building.add(file.Path)
			p.versions.add(file.Path + file.After)
		}
	}
}

// isHousekept reports whether the file is now as some housekeeping has left it.
func (p *past) isHousekept(path string) bool { return p.versions[path+versionOf(path)] }

// isReplaceable reports whether the step may write its file once more. It may not if finished jobs have added to that,
// even if housekeeping has been the last to write it, as with `sort -o results results`.
func (p *past) isReplaceable(e *pastStep, path string) bool {
	if !p.isHousekept(path) {
		return false
	}
	var job *pastStep
	for _, later := range p.order[e.place+1:] {
		if len(later.Jobs) > 0 {
			job = later
		}
		switch file := later.file(path); {
		case job == nil:
		case file.Written:
			return true
		case file.Before != file.After && p.areDone(job):
			return false
		}
	}
	return true
}

// reach returns the step's earlier record, or nil.
func (p *past) reach(key string) *pastStep {
	e := p.steps[key]
	if e != nil && len(e.Jobs) > 0 {
		p.jobsAhead--
	}
	return e
}

func (p *past) isDone(job journal.StepJob) bool {
	return job.Rescued || p.last[job.Key].Status == journal.Succeeded
}

func (p *past) areDone(e *pastStep) bool {
	return !slices.ContainsFunc(e.Jobs, func(job journal.StepJob) bool { return !p.isDone(job) })
}

// isBuiltOn is false of what the script found out last before it gave up, as in `[ -f data ] || exit`. That may have been put right.
func (p *past) isBuiltOn(e *pastStep) bool { return e.place < p.lastJob || !p.exited || p.complete }

// after yields the steps that follow up to the last job, apart from those of the loop's other turns.
func (p *past) after(e *pastStep) iter.Seq[*pastStep] {
	return func(yield func(*pastStep) bool) {
		for _, later := range p.order[min(e.place, p.lastJob)+1 : p.lastJob+1] {
			if !areOtherTurns(e.Values, later.Values) && !yield(later) {
				return
			}
		}
	}
}

// nextJob is the first of those with a job, or nil.
func (p *past) nextJob(e *pastStep) *pastStep {
	for later := range p.after(e) {
		if len(later.Jobs) > 0 {
			return later
		}
	}
	return nil
}

// areOtherTurns is true of the values of two turns of one loop.
func areOtherTurns(a, b []string) bool {
	for i := range min(len(a), len(b)) {
		if a[i] != b[i] {
			name, _, _ := strings.Cut(a[i], "=")
			return strings.HasPrefix(b[i], name+"=")
		}
	}
	return false
}

// file is zero if the step does not name it.
func (e *pastStep) file(path string) (named journal.File) {
	for _, file := range e.Files {
		if file.Path == path {
			named = file
		}
	}
	return named
}

// leaves is the version that the step has left a file in, if it has written it or removed its directory.
func (e *pastStep) leaves(path string) (version string, written bool) {
	for _, file := range e.Files {
		if file.Written && (file.Path == path || file.After == "" && covers(file.Path, path)) {
			version, written = file.After, true
		}
	}
	return version, written
}

func anyRemoves(steps []*pastStep, path string) bool {
	return slices.ContainsFunc(steps, func(e *pastStep) bool {
		version, written := e.leaves(path)
		return written && version == "" && e.Status != nil
	})
}

// isScratch reports whether another turn of the unit's loop has replaced the file too. Then the script does not mean it to last.
func (p *past) isScratch(u *unit, path string) bool {
	return slices.ContainsFunc(p.order, func(e *pastStep) bool {
		return areOtherTurns(e.Values, u.step.Values) && e.file(path).Written
	})
}
