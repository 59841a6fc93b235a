package script

import (
	"path/filepath"
	"slices"
	"time"

	"vramrun/internal/batch/journal"
)

// past is what earlier runs have done, and how far this one has come through that.
type past struct {
	steps map[string]*pastStep
	// order is the script's, as far as the runs have shown it.
	order []*pastStep
	last  map[string]journal.Record
	// began is when the first step did, and resumed when this run did.
	began, resumed time.Time
	// edited is set if the script has changed since the last run. Exited is set if that run's shell ended by itself, and complete if with success.
	edited, exited, complete bool
	// lastJob is the place of the last step with a job, and jobsAhead counts those that this run has not reached.
	lastJob, jobsAhead int
	// versions has each path with each version that a step has left it in.
	versions map[string]bool

	// passed are the jobs that this run has come to, and firsts has the place of each program's first.
	passed []passedJob
	firsts map[string]int
	// claims has, for each file that a step of this run has read, the version that the same step read earlier.
	claims map[string]string
	// rewritten has the files that steps which are new in an edited script have written.
	rewritten map[string]*unit
}

type pastStep struct {
	journal.Step
	// stored is unset for one that the journal lacks.
	stored bool
	place  int
	next   *pastStep
}

type passedJob struct {
	journal.StepJob
	unit *unit
	ran  bool
}

func newPast(o Options) *past {
	h := o.History
	p := &past{
		steps: map[string]*pastStep{}, last: h.Last, resumed: time.Now(), lastJob: -1, versions: map[string]bool{}, firsts: map[string]int{}, claims: map[string]string{},
		rewritten: map[string]*unit{},
		edited:    h.Begin.Digest != o.Digest(), exited: h.Ending.Outcome == "finished", complete: h.Ending.ExitCode != nil && *h.Ending.ExitCode == 0,
	}
	head := &pastStep{}
	for _, record := range h.Steps {
		e := p.steps[record.Step.Key]
		if e == nil {
			before := p.steps[record.Step.After]
			if before == nil {
				before = head
			}
			e = &pastStep{stored: true, next: before.next}
			before.next, p.steps[record.Step.Key] = e, e
		}
		if e.Step = *record.Step; p.began.IsZero() {
			p.began = record.Step.Began.Add(-clockTick)
		}
		p.note(e.Step)
	}
	// A file that steps build up before any job has run, such as a configuration, is as they left it too.
	building := names{}
	for e := head.next; e != nil; e = e.next {
		for _, file := range e.Files {
			if building[file.Path] = building[file.Path] || file.Written; building[file.Path] && file.Target && len(e.Jobs) == 0 {
				p.versions[file.Path+file.After] = true
			}
		}
		if len(e.Jobs) > 0 {
			clear(building)
		}
		if e.place, p.order = len(p.order), append(p.order, e); len(e.Jobs) > 0 {
			p.lastJob, p.jobsAhead = e.place, p.jobsAhead+1
		}
	}
	return p
}

func (p *past) note(step journal.Step) {
	for _, file := range step.Files {
		if len(step.Jobs) == 0 && file.Written && len(p.steps) > 0 {
			p.versions[file.Path+file.After] = true
		}
	}
}

// reach returns the step's earlier record, or nil.
func (p *past) reach(key string) *pastStep {
	e := p.steps[key]
	if e != nil && len(e.Jobs) > 0 {
		p.jobsAhead--
	}
	return e
}

// noteWrites takes a step that has run, or has been skipped.
func (p *past) noteWrites(u *unit) {
	for _, file := range u.step.Files {
		if file.Written && u.earlier == nil && p.edited && len(u.step.Jobs) == 0 {
			p.rewritten[file.Path] = u
		} else if file.Written {
			delete(p.rewritten, file.Path)
		}
	}
}

// claim takes a step that is about to run.
func (p *past) claim(u *unit) {
	if u.earlier == nil {
		return
	}
	for _, file := range u.earlier.Files {
		if isTaken(file) && !u.step.Open {
			p.claims[file.Path] = file.Before
		}
	}
}

// isTaken is true of a file that the step only reads, or moves away.
func isTaken(file journal.File) bool { return !file.Target && (!file.Written || file.After == "") }

func (p *past) isDone(job journal.StepJob) bool {
	return job.Rescued || p.last[job.Key].Status == journal.Succeeded
}

func (p *past) areDone(e *pastStep) bool {
	return !slices.ContainsFunc(e.Jobs, func(job journal.StepJob) bool { return !p.isDone(job) })
}

// isBuiltOn is false of what the script found out last before it gave up, as in `[ -f data ] || exit`. That may have been put right.
func (p *past) isBuiltOn(e *pastStep) bool { return e.place < p.lastJob || !p.exited || p.complete }

// nextJob is the first step with a job that follows in the same turn, or nil.
func (p *past) nextJob(e *pastStep) *pastStep {
	for _, later := range p.order[min(e.place, p.lastJob)+1 : p.lastJob+1] {
		if len(later.Jobs) > 0 && !areOtherTurns(e.Values, later.Values) {
			return later
		}
	}
	return nil
}

// covers reports whether a name or a pattern stands for the file, or for a directory above it.
func covers(pattern, name string) bool {
	for ; len(name) > len("/"); name = filepath.Dir(name) {
		if matches, _ := filepath.Match(pattern, name); matches || pattern == name {
			return true
		}
	}
	return false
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

func (e *pastStep) removes(path string) bool {
	version, written := e.leaves(path)
	return written && version == "" && e.Status != nil
}

func (p *past) wasRemoved(path string) bool {
	return slices.ContainsFunc(p.order, func(e *pastStep) bool { return e.removes(path) })
}

func (p *past) pass(u *unit, job journal.StepJob, ran bool) {
	if _, seen := p.firsts[job.Program]; !seen {
		p.firsts[job.Program] = len(p.passed)
	}
	if len(p.steps)+len(p.last) > 0 { // a first run has nothing to compare
		p.passed = append(p.passed, passedJob{job, u, ran})
	}
}

func (p *past) lastJobWasKept() bool { return len(p.passed) > 0 && !p.passed[len(p.passed)-1].ran }

// wait notes that the background statements of the unit's shell have ended.
func (p *past) wait(u *unit) {
	for _, job := range p.passed {
		for outer := range job.unit.chain {
			if outer.background && !outer.waited && outer.parent.within(isBackground) == u.within(isBackground) {
				outer.waited = true
			}
		}
	}
}

func isBackground(u *unit) bool { return u.background }

// precedes reports whether the script has the job end before the unit begins. A loop's turns don't build on one another.
func (job passedJob) precedes(u *unit) bool {
	for i := range min(len(job.unit.values), len(u.values)) {
		if a, b := job.unit.values[i], u.values[i]; a.loop != b.loop {
			break
		} else if a.value != b.value {
			return false
		}
	}
	for outer := range job.unit.chain {
		if u.within(func(u *unit) bool { return u == outer }) == outer {
			return outer != u || job.unit != u
		} else if outer.background && !outer.waited {
			return false
		}
	}
	return true
}

// firstJobSince is when the first job began that precedes the unit and has begun since then, apart from one program's. It is zero if none has.
func (p *past) firstJobSince(u *unit, then time.Time, except string) (first time.Time) {
	for _, job := range p.passed {
		if job.Began.After(then) && (first.IsZero() || job.Began.Before(first)) && job.Program != except && job.precedes(u) {
			first = job.Began
		}
	}
	return first
}

// followsRerun is true of a job if an earlier stage has run since. The stages are the programs, in the order in which they first come.
// So in `train a; eval a; train b`, a new `train a` makes `eval a` stale, but that does not make `train b` so.
func (p *past) followsRerun(u *unit, job journal.StepJob) bool {
	own, seen := p.firsts[job.Program]
	return slices.ContainsFunc(p.passed, func(other passedJob) bool {
		return other.Began.After(job.Began) && (!seen || p.firsts[other.Program] < own) && other.precedes(u)
	})
}
