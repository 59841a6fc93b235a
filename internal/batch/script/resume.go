package script

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"vramrun/internal/batch/journal"
	"vramrun/internal/batch/shell"
	"vramrun/internal/voice"
)

// A finished step is skipped whole. It runs again only if a job before it has, and has changed what it reads,
// or if a job that is still to run needs what it left, and that has gone.

// clockTick is how far a file's time may lag behind the clock.
const clockTick = 4 * time.Millisecond

// isFinished reports whether the step is to be skipped.
func (s *Session) isFinished(u *unit) bool {
	e := u.earlier
	switch {
	case e != nil && len(e.Jobs) > 0:
		return e.Status != nil && s.past.areDone(e) && !s.isStale(u)
	case u.kind == prints && !u.mute[0]:
		return false
	case e != nil && e.Status == nil && hasTakenEffect(u):
		u.step.Status, u.step.Files = []int{0, 0}, e.Files
		u.noteFiles()
		u.earlier = &pastStep{Step: u.step}
	case e == nil || e.Status == nil || s.isDue(u):
		return s.spares(u)
	}
	return true
}

// hasTakenEffect is true of a step that was killed after its one system call, and that would fail or add a line if it ran again.
func hasTakenEffect(u *unit) bool {
	if len(u.commands) != 1 || !u.runs(" echo printf mkdir mv ln rm rmdir ") || u.runs(" rm mkdir ") && shell.AnyAmong(" -f -rf -fr -p ", u.commands[0].words) {
		return false
	}
	return len(u.earlier.Files) > 0 && !slices.ContainsFunc(u.earlier.Files, func(file journal.File) bool {
		info, err := os.Stat(file.Path)
		if file.Target {
			return file.Written || err != nil || info.Size() == 0 || versionOf(file.Path) == file.Before
		}
		return u.runs(" rm rmdir mkdir ") && sameFile(versionOf(file.Path), file.Before)
	}) && slices.ContainsFunc(u.earlier.Files, func(file journal.File) bool { return !sameFile(versionOf(file.Path), file.Before) })
}

// isDue takes a step that has ended, and has no job.
func (s *Session) isDue(u *unit) bool {
	e := u.earlier
	switch next := s.past.nextJob(e); {
	case !e.stored:
		return s.isOutdated(u)
	case u.observes() && u.kind != prints:
		isShown := u.inherited[0].is(s.streams[1]) && !u.tested && !u.runs(" test [ ")
		if isShown || !s.past.isBuiltOn(e) || s.wasChangedByHand(u) {
			return true
		}
	case u.runs(" sleep "):
		return next == nil && !s.past.isBuiltOn(e) || next != nil && !s.past.areDone(next)
	case e.Status[0] != 0 && (next == nil || !s.past.areDone(next)):
		return true
	}
	if next := s.past.nextJob(e); next != nil && !s.past.areDone(next) && s.wasChangedByHand(u) {
		return true
	}
	return s.isOutdated(u) || slices.ContainsFunc(e.Files, func(file journal.File) bool { return file.Written && s.isUndone(u, file) })
}

// wasChangedByHand is true if something that the step reads has been changed or removed since the last run.
// A test is only about whether a file is there, so for that it must have been replaced whole.
func (s *Session) wasChangedByHand(u *unit) bool {
	return slices.ContainsFunc(u.earlier.Files, func(file journal.File) bool {
		if file.Target || file.Written {
			return false
		} else if file.Before != "" && versionOf(file.Path) == "" {
			return u.observes() && !s.past.wasRemoved(file.Path)
		}
		times, ended := s.spanOf(file.Path), s.History.Ended
		if u.runs(" test [ ") {
			times.newest = times.oldest
		}
		return !ended.IsZero() && times.newest.After(ended) && times.newest.Before(s.past.resumed) && !s.past.versions[file.Path+versionOf(file.Path)]
	})
}

// isStale takes a step whose jobs have finished. They run again after an earlier stage has, or if the script has rewritten their input,
// or if another program that is still to run needs what they made, and nothing of that is left.
func (s *Session) isStale(u *unit) bool {
	e := u.earlier
	if slices.ContainsFunc(e.Jobs, func(job journal.StepJob) bool { return s.past.followsRerun(u, job) }) {
		return true
	}
	return slices.ContainsFunc(e.Files, func(file journal.File) bool {
		if file.Target || file.After == "" || file.After == versionOf(file.Path) {
			return false
		} else if file.After == file.Before {
			writer, since := s.past.rewritten[file.Path], s.past.firstJobSince(u, e.Began, e.Jobs[0].Program)
			return writer != nil && !areOtherTurns(writer.step.Values, e.Values) || !since.IsZero() && s.spanOf(file.Path).newest.After(since.Add(-clockTick))
		}
		next, oldest := s.past.nextJob(e), s.spanOf(file.Path).oldest
		return next != nil && !s.past.areDone(next) && next.Jobs[0].Program != e.Jobs[0].Program && (oldest.IsZero() || oldest.After(next.Ended) && !next.Ended.IsZero()) &&
			slices.ContainsFunc(next.Files, func(other journal.File) bool { return other.Path == file.Path && other.Before != "" })
	})
}

// lacksInput fails for a finished step that is to run again, if a later one has removed what the other turns' jobs made.
func (s *Session) lacksInput(u *unit) error {
	e := u.earlier
	if e == nil || e.Status == nil || !s.past.areDone(e) || u.observes() || u.runs(" mv rm mkdir ") || s.past.firstJobSince(u, e.Began, "").IsZero() {
		return nil
	}
	for _, kept := range s.past.passed {
		if kept.ran || !kept.precedes(u) || !slices.ContainsFunc(s.past.passed, func(job passedJob) bool { return job.Program == kept.Program && job.Began.After(e.Began) }) {
			continue
		}
		for _, file := range kept.unit.step.Files {
			isRead := len(e.Jobs) > 0 || slices.ContainsFunc(e.Files, func(read journal.File) bool { return !read.Target && covers(read.Path, file.Path) })
			if isRead && file.Before != file.After && versionOf(file.Path) == "" && slices.ContainsFunc(s.past.order[e.place:], func(later *pastStep) bool { return later.removes(file.Path) }) {
				return voice.WithHint(fmt.Errorf("it is out of date, but the script has removed %s, which it would need", s.shown(file.Path)),
					"bring its result up to date yourself, or start afresh with another --logs")
			}
		}
	}
	return nil
}

// undoEarlier prepares for a finished step to run again. What it last added to a file goes, and a directory that it made is not nested.
func (s *Session) undoEarlier(u *unit) {
	if u.earlier == nil || u.earlier.Status == nil || u.step.Open || u.hasRole(shell.Work) || s.Preview {
		return
	}
	for i, file := range u.earlier.Files {
		if file.Target && !file.Written && file.After != "" && file.After == versionOf(file.Path) && os.Truncate(file.Path, sizeIn(file.Before)) == nil && i < len(u.step.Files) {
			u.step.Files[i].Before = file.Before
		}
		if i == 1 && len(u.earlier.Files) == 2 && u.runs(" cp mv ") && file.Before == "" && sameFile(directory+":", versionOf(file.Path)) {
			u.merges, u.step.Files[i].Before = true, ""
		}
	}
}

func (s *Session) shown(name string) string {
	shown, _ := filepath.Rel(s.dir, name) // both are absolute
	return shown
}

// isOutdated is true if a job that comes before the step has run since, and something that the step reads is as new.
func (s *Session) isOutdated(u *unit) bool {
	since := s.past.firstJobSince(u, u.earlier.Began, "")
	outdated := false
	for _, file := range u.earlier.Files {
		// As in `train 1; cp out a; train 2; cp out b`, where out is now that of the job that ran again.
		if claimed, found := s.past.claims[file.Path]; found && claimed != file.Before && s.past.lastJobWasKept() && isTaken(file) {
			return false
		}
		isRead := (isTaken(file) || !file.Target && file.Before != "") && !u.runs(" mkdir touch ")
		outdated = outdated || isRead && !since.IsZero() && (s.Preview || s.spanOf(file.Path).newest.After(since.Add(-clockTick)))
	}
	return outdated
}

// isUndone is true if a job that is still to run needs the file as the step left it, and it is missing or as another step left it.
func (s *Session) isUndone(u *unit, file journal.File) bool {
	now := versionOf(file.Path)
	if sameFile(now, file.After) || u.runs(" mv rm ") || now != "" && !s.past.versions[file.Path+now] {
		return false
	}
	wanted, afterJob := file.After, false
	for _, later := range s.past.order[u.earlier.place+1:] {
		if len(later.Jobs) > 0 && !areOtherTurns(u.earlier.Values, later.Values) {
			if afterJob = true; !s.past.areDone(later) || s.past.followsRerun(u, later.Jobs[0]) {
				return wanted != "" && !sameFile(now, wanted)
			}
		}
		if after, written := later.leaves(file.Path); written && afterJob {
			break
		} else if written && !areOtherTurns(u.earlier.Values, later.Values) {
			wanted = after
		}
	}
	// A directory does no harm, and the jobs that no run has reached may need it.
	return now == "" && wanted != "" && (u.runs(" mkdir ") && s.past.edited || !s.past.complete && !s.past.wasRemoved(file.Path))
}

// spares reports whether a step that would run must not, since it would remove or empty what an earlier run has made.
// That is how `rm -f out/*` is kept from the results, whatever has led the script to it this time.
func (s *Session) spares(u *unit) bool {
	if s.past.jobsAhead == 0 || u.hasRole(shell.Work) {
		return false
	}
	if !s.past.firstJobSince(u, s.past.resumed, "").IsZero() && (u.earlier == nil || !u.runs(" rm ")) {
		return false // it follows up a job of this run
	}
	for i, file := range u.step.Files {
		if destroys := file.Written && !u.runs(" mkdir ") || u.runs(" mv ") && i < len(u.step.Files)-1; !destroys {
			continue
		}
		now, times := versionOf(file.Path), s.spanOf(file.Path)
		if times.newest.After(s.past.began) && times.oldest.Before(s.past.resumed) && (!s.past.versions[file.Path+now] || sameFile(directory+":", now)) {
			s.warn(u, voice.WithHint(fmt.Errorf("not running it, since %s has results of the earlier run", s.shown(file.Path)), "to start afresh, remove %s", s.shown(s.Logs)))
			u.step.Status = []int{0, 0}
			u.earlier = &pastStep{Step: u.step}
			return true
		}
	}
	return false
}

// reusesJobs reports whether the step's own jobs need not run again.
func (s *Session) reusesJobs(u *unit) bool {
	own := slices.DeleteFunc(slices.Clone(u.earlier.Jobs), func(job journal.StepJob) bool { return !strings.HasPrefix(job.Stage, u.step.Key+".") })
	return len(own) > 0 && !s.isStale(u) && !slices.ContainsFunc(u.earlier.Jobs, func(job journal.StepJob) bool { return !slices.Contains(s.Adopted, job.Key) && !s.past.isDone(job) })
}

// isOutputBuiltOn is true if a file that the steps inside would fill again has more in it than they can replay.
func (s *Session) isOutputBuiltOn(u *unit) bool {
	e := u.earlier
	if e == nil {
		return s.legacy.hasFinished() && u.replaces
	}
	return e.Appended || e.Status != nil && slices.ContainsFunc(e.Files, func(file journal.File) bool { return file.Target && file.Written && versionOf(file.Path) != file.After })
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
