package script

import (
	"slices"
	"sync"
	"time"

	"vramrun/internal/batch/journal"
)

// trail is what a resumed run has come to so far, whether it has run that or skipped it.
type trail struct {
	jobs []passedJob
	// stages has the place of each program's first job.
	stages map[string]int
	// writes has the latest of each file.
	writes map[string]write
	// readers has the step that has read each file most recently, among those that an earlier run has had too.
	readers map[string]*unit
}

type passedJob struct {
	journal.StepJob
	unit *unit
	ran  bool
}

// write is a step's making or changing of a file.
type write struct {
	began  time.Time
	values []string
	// jobs is how many had been passed by then.
	jobs int
	// sources are the files that it was made from.
	sources []string
	// byJob is set for a job's output, and edited if an edit of the script has changed what is written.
	byJob, edited bool
	// adders are the steps that have added to it since.
	adders []*unit
}

// pass takes a job that is about to run, or is skipped.
func (s *Session) pass(u *unit, job journal.StepJob, ran bool) {
	if s.past.isEmpty() {
		return
	}
	t := &s.trail
	if _, seen := t.stages[job.Program]; !seen {
		t.stages[job.Program] = len(t.jobs)
	}
	t.jobs = append(t.jobs, passedJob{job, u, ran})
}

// follow takes a step that has ended, or is skipped.
func (s *Session) follow(u *unit) {
	// The time of a step that runs in every run says nothing.
	if s.past.isEmpty() || u.step.Open || u.step.Appended {
		return
	}
	t := &s.trail
	latest := write{began: u.step.Began, values: u.step.Values, jobs: len(t.jobs), byJob: len(u.step.Jobs) > 0}
	edited := u.earlier == nil && s.past.edited
	for _, file := range u.step.Files {
		if !u.overwrites(file) {
			edited = edited || t.isEdited(file.Path, u.step.Values)
			latest.sources = append(latest.sources, t.sourcesOf(file.Path)...)
		}
		reader := t.readers[file.Path]
		if isTaken(file) && u.earlier != nil && (reader == nil || reader.step.Began.Before(u.step.Began)) {
			t.readers[file.Path] = u
		}
	}
	slices.Sort(latest.sources)
	latest.sources, latest.edited = slices.Compact(latest.sources), edited && !latest.byJob
	for _, file := range u.step.Files {
		if w := t.writes[file.Path]; file.Written {
			t.writes[file.Path] = latest
		} else if file.Target {
			w.adders, w.sources = append(w.adders, u), latest.sources
			if latest.edited {
				w.values, w.edited = latest.values, true
			}
			t.writes[file.Path] = w
		}
	}
}

// isEdited reports whether an edit of the script has changed the file for a turn.
func (t *trail) isEdited(path string, values []string) bool {
	return t.writes[path].edited && !areOtherTurns(t.writes[path].values, values)
}

// sourcesOf are the files that can tell whether a job has changed this one. Housekeeping that only puts a file back makes nothing stale.
func (t *trail) sourcesOf(path string) []string {
	if w := t.writes[path]; !w.began.IsZero() && !w.byJob && w.jobs == len(t.jobs) {
		return w.sources
	}
	return []string{path}
}

// wasRemade reports whether a step before this one has made the file anew since this one ran.
// A finished job between them has seen the old file, and may have changed it.
func (t *trail) wasRemade(path string, e *pastStep) bool {
	w := t.writes[path]
	return w.began.After(e.Began) && !areOtherTurns(w.values, e.Values) && isRegular(versionOf(path)) &&
		!slices.ContainsFunc(t.jobs[w.jobs:], func(job passedJob) bool { return job.Began.Before(w.began) })
}

// isAnothers is true of a file that no longer has what the step is meant to read, but the output of a job before that.
// So it is at the second cp in `train 1; cp out a; train 2; cp out b`, once only train 1 has run again.
func (s *Session) isAnothers(e *pastStep, file journal.File) bool {
	t := &s.trail
	reader := t.readers[file.Path]
	if reader == nil || !reader.step.Began.After(e.Began) || !isTaken(file) || len(t.writes[file.Path].adders) > 0 {
		return false
	}
	followsOldJob := len(t.jobs) > 0 && t.jobs[len(t.jobs)-1].Began.Before(e.Began)
	return followsOldJob && !s.past.read[reader.step.Key+file.Path+file.Before]
}

// wait notes that the background statements of the unit's shell have ended.
func (t *trail) wait(u *unit) {
	for _, job := range t.jobs {
		for outer := range job.unit.chain {
			if outer.background && outer.parent.within(isBackground) == u.within(isBackground) {
				outer.waited = true
			}
		}
	}
}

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
			return job.unit != u
		} else if outer.background && !outer.waited {
			return false
		}
	}
	return true
}

// firstJobSince is when the first job began that precedes the unit and has begun since then, apart from one program's. It is zero if none has.
func (t *trail) firstJobSince(u *unit, then time.Time, except string) (first time.Time) {
	for _, job := range t.jobs {
		isFirst := first.IsZero() || job.Began.Before(first)
		if job.Began.After(then) && isFirst && job.Program != except && job.precedes(u) {
			first = job.Began
		}
	}
	return first
}

// followsRerun is true of a step if an earlier stage has run since its jobs did. The stages are the programs, in the order in which they first come.
// So in `train a; eval a; train b`, a new `train a` makes `eval a` stale, but that does not make `train b` so.
func (t *trail) followsRerun(u *unit, e *pastStep) bool {
	isForeign := t.foreignTo(e)
	return slices.ContainsFunc(e.Jobs, func(job journal.StepJob) bool {
		own, seen := t.stages[job.Program]
		return slices.ContainsFunc(t.jobs, func(other passedJob) bool {
			isEarlierStage := !seen || t.stages[other.Program] < own
			return other.Began.After(job.Began) && isEarlierStage && other.precedes(u) && !isForeign(other)
		})
	})
}

// foreignTo tells the jobs that an earlier loop has run for other values, if the step names what that program made for its own.
// So in two loops over the same seeds, `eval --model 1.pt` does not depend on `train --out 2.pt`.
func (t *trail) foreignTo(e *pastStep) func(passedJob) bool {
	suppliers := sync.OnceValue(func() names {
		programs := names{}
		for _, job := range t.jobs {
			if !areOtherTurns(job.unit.step.Values, e.Values) && job.supplies(e) {
				programs.add(job.Program)
			}
		}
		return programs
	})
	return func(job passedJob) bool {
		return areOtherTurns(job.unit.step.Values, e.Values) && suppliers()[job.Program] && !job.supplies(e)
	}
}

// supplies reports whether the step names a file that the job has changed.
func (job passedJob) supplies(e *pastStep) bool {
	return slices.ContainsFunc(job.unit.step.Files, func(made journal.File) bool {
		return made.Before != made.After && slices.ContainsFunc(e.Files, func(read journal.File) bool {
			return !read.Target && (covers(made.Path, read.Path) || covers(read.Path, made.Path))
		})
	})
}
