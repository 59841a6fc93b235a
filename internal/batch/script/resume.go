package script

import (
	"slices"
	"strings"
	"time"

	"vramrun/internal/batch/journal"
)

// A finished step is skipped whole. It runs again only if what it reads has changed,
// or if a job that is still to run needs what it left, and that has gone.
// isStale has the cases for a job, and isDue those for housekeeping. One turn of a loop never makes another stale.
// Nor does a turn of an earlier loop over the same variable, if the job names a file that its own value's job made.

// isFinished reports whether the step is to be skipped.
func (s *Session) isFinished(u *unit) bool {
	e := u.earlier
	switch {
	case e != nil && len(e.Jobs) > 0:
		return e.Status != nil && s.past.areDone(e) && !s.isStale(u)
	case u.kind == prints && !u.mute[0]:
		return false
	case e != nil && e.Status == nil && hasTakenEffect(u):
		u.step.Files = e.Files
		u.noteFiles()
		u.countAsFinished()
	case e == nil || e.Status == nil || s.isDue(u):
		return s.spares(u)
	}
	return true
}

func (u *unit) countAsFinished() {
	u.step.Status = []int{0, 0}
	u.earlier = &pastStep{Step: u.step}
}

// hasTakenEffect is true of a step that was killed after its one system call, and that would fail or add a line if it ran again.
func hasTakenEffect(u *unit) (changed bool) {
	if len(u.commands) != 1 || !u.runs(" echo printf mkdir mv ln rm rmdir ") || u.runs(" rm mkdir ") && u.hasWord(" -f -rf -fr -p ") {
		return false
	}
	for _, file := range u.earlier.Files {
		now := versionOf(file.Path)
		same := sameFile(now, file.Before)
		if file.Target && (file.Written || same || sizeIn(now) == 0) || same && u.runs(" rm rmdir mkdir ") {
			return false
		}
		changed = changed || !same
	}
	return changed
}

// isStale reports whether a step's finished jobs are to run again.
func (s *Session) isStale(u *unit) bool {
	if s.trail.followsRerun(u, u.earlier) {
		return true
	}
	for _, file := range u.earlier.Files {
		switch {
		case file.Target || file.After == "" || file.After == versionOf(file.Path):
		case file.After == file.Before:
			since := s.trail.firstJobSince(u, u.earlier.Began, u.earlier.Jobs[0].Program)
			if s.trail.isEdited(file.Path, u.earlier.Values) || s.hasNewResults(file.Path, since) {
				return true
			}
		case s.isMissed(u, file.Path):
			return true
		}
	}
	return false
}

// hasNewResults reports whether the file has something of the jobs that have run since then. A zero time stands for none.
func (s *Session) hasNewResults(path string, since time.Time) bool {
	return !since.IsZero() && slices.ContainsFunc(s.trail.sourcesOf(path), func(source string) bool {
		return s.spanOf(source).newest.After(since.Add(-clockTick))
	})
}

// isMissed is true of a finished job's output if another program that is still to run needs it, and nothing of it is left.
// It also notes in the unit whether finished jobs have used that.
func (s *Session) isMissed(u *unit, path string) bool {
	wasUsed := false
	for later := range s.past.after(u.earlier) {
		switch file := later.file(path); {
		case len(later.Jobs) == 0 || file.Before == "":
		case s.past.areDone(later) && file.After != file.Before:
			return false // it is that job's output now
		case s.past.areDone(later):
			wasUsed = true
		default:
			oldest := s.spanOf(path).oldest
			isGone := oldest.IsZero() || !later.Ended.IsZero() && oldest.After(later.Ended)
			missed := isGone && later.Jobs[0].Program != u.earlier.Jobs[0].Program
			u.restores = missed && wasUsed
			return missed
		}
	}
	return false
}

// reusesJobs reports whether the step's own jobs need not run again, although the step must.
func (s *Session) reusesJobs(u *unit) bool {
	isOwn := func(job journal.StepJob) bool { return strings.HasPrefix(job.Stage, u.step.Key+".") }
	isToRun := func(job journal.StepJob) bool { return !s.past.isDone(job) && !slices.Contains(s.Adopted, job.Key) }
	return slices.ContainsFunc(u.earlier.Jobs, isOwn) && !s.isStale(u) && !slices.ContainsFunc(u.earlier.Jobs, isToRun)
}

// isDue reports whether finished housekeeping is to run again.
func (s *Session) isDue(u *unit) bool {
	e := u.earlier
	if !e.stored {
		return s.isOutdated(u)
	}
	next := s.past.nextJob(e)
	feedsJob := next != nil && !s.past.areDone(next)
	switch {
	case u.observes() && u.kind != prints:
		isShown := u.inherited[0].is(s.streams[1]) && !u.tested && !u.runs(" test [ ")
		if isShown || !s.past.isBuiltOn(e) || s.wasChangedByHand(u) {
			return true
		}
	case u.runs(" sleep "):
		return feedsJob || next == nil && !s.past.isBuiltOn(e)
	case e.Status[0] != 0 && (feedsJob || next == nil), feedsJob && s.wasChangedByHand(u):
		return true
	}
	return s.isOutdated(u) || slices.ContainsFunc(e.Files, func(file journal.File) bool {
		if !u.overwrites(file) && s.trail.wasRemade(file.Path, e) {
			return true
		}
		return file.Written && (s.isUndone(u, file) || s.mayBeBuiltAnew(u, file))
	})
}

// wasChangedByHand is true if something that the step reads has been changed or removed since the last run.
func (s *Session) wasChangedByHand(u *unit) bool {
	return slices.ContainsFunc(u.earlier.Files, func(file journal.File) bool {
		if file.Target || file.Written {
			return false
		} else if file.Before != "" && versionOf(file.Path) == "" {
			return u.observes() && !anyRemoves(s.past.order, file.Path)
		}
		times := s.spanOf(file.Path)
		changed, ended := times.newest, s.History.Ended
		if u.runs(" test [ ") {
			changed = times.oldest // a test only asks whether it is there, so it must have been replaced whole
		}
		return !ended.IsZero() && changed.After(ended) && changed.Before(s.past.resumed) && !s.past.isHousekept(file.Path)
	})
}

// isOutdated is true if a job that comes before the step has run since, and something that the step reads is as new.
func (s *Session) isOutdated(u *unit) bool {
	since := s.trail.firstJobSince(u, u.earlier.Began, "")
	isAnothers := func(file journal.File) bool { return s.isAnothers(u.earlier, file) }
	if since.IsZero() || u.runs(" mkdir touch ") || slices.ContainsFunc(u.earlier.Files, isAnothers) {
		return false
	}
	return slices.ContainsFunc(u.earlier.Files, func(file journal.File) bool {
		isRead := isTaken(file) || !file.Target && file.Before != "" && !u.overwrites(file)
		// What this run has put back for a job is tidied away again.
		isBack := u.runs(" rm ") && s.spanOf(file.Path).oldest.After(s.past.resumed)
		return isRead && (s.Preview || isBack || s.hasNewResults(file.Path, since))
	})
}

// isUndone is true if a job that is still to run needs the file as the step left it, and it is missing or as another step left it.
func (s *Session) isUndone(u *unit, file journal.File) bool {
	now := versionOf(file.Path)
	if sameFile(now, file.After) || u.runs(" mv rm ") || now != "" && !s.past.isReplaceable(u.earlier, file.Path) {
		return false
	}
	wanted, afterJob := file.After, false
	for _, later := range s.past.order[u.earlier.place+1:] {
		inTurn := !areOtherTurns(u.earlier.Values, later.Values)
		if inTurn && len(later.Jobs) > 0 {
			if !s.past.areDone(later) || s.trail.followsRerun(u, later) {
				return wanted != "" && !sameFile(now, wanted)
			}
			afterJob = true
		}
		if version, written := later.leaves(file.Path); written && afterJob {
			break
		} else if written && inTurn {
			wanted = version
		}
	}
	if now != "" || wanted == "" {
		return false
	}
	// The jobs that no run has reached may need it. A directory does no harm.
	return u.runs(" mkdir ") && s.past.edited || !s.past.complete && !anyRemoves(s.past.order, file.Path)
}

// mayBeBuiltAnew is true of the first of several steps that build a job's file, as in `cp base cfg; sed -i … cfg`, once the script has been edited.
// The edit may be in a later one, which must then start from what this one left.
func (s *Session) mayBeBuiltAnew(u *unit, file journal.File) bool {
	isGone := func(source journal.File) bool { return source.Before != "" && versionOf(source.Path) == "" }
	now := versionOf(file.Path)
	if !s.past.edited || !u.overwrites(file) || !isRegular(now) || !s.past.isReplaceable(u.earlier, file.Path) || slices.ContainsFunc(u.earlier.Files, isGone) {
		return false
	}
	built := file.After
	for later := range s.past.after(u.earlier) {
		if len(later.Jobs) > 0 {
			return built != file.After && (now == built || s.past.isScratch(u, file.Path))
		} else if named := later.file(file.Path); named.Written || named.Target {
			built = named.After
		}
	}
	return false
}
