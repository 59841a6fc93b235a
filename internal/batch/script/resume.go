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
		return e.Status != nil && !slices.ContainsFunc(e.Jobs, func(job journal.StepJob) bool { return !s.past.isDone(job) || s.past.isStale(u, job) })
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
		return false
	case u.observes() && u.kind != prints:
		isShown := u.inherited[0].is(s.streams[1]) && !u.tested && !u.runs(" test [ ")
		if isShown || !s.past.isBuiltOn(e) || s.wasChangedByHand(e) {
			return true
		}
	case u.runs(" sleep "):
		return next == nil && !s.past.isBuiltOn(e) || next != nil && !s.past.areDone(next)
	case e.Status[0] != 0 && (next == nil || !s.past.areDone(next)):
		return true
	}
	return s.isOutdated(u) || slices.ContainsFunc(e.Files, func(file journal.File) bool { return file.Written && s.isUndone(u, file) })
}

// wasChangedByHand is true if something that the step looked at has been replaced or removed since its run, by no step.
func (s *Session) wasChangedByHand(e *pastStep) bool {
	return slices.ContainsFunc(e.Files, func(file journal.File) bool {
		if file.Before != "" && versionOf(file.Path) == "" {
			return !s.past.wasRemoved(file.Path)
		}
		// The jobs of a run that was killed may have written it at any time.
		oldest, ended := s.spanOf(file.Path).oldest, s.History.Ended
		return !ended.IsZero() && oldest.After(ended) && oldest.Before(s.past.resumed)
	})
}

// isOutdated is true if a job that comes before the step has run since, and something that the step reads is as new.
func (s *Session) isOutdated(u *unit) bool {
	since := s.past.firstJobSince(u, u.earlier.Began)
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
			if afterJob = true; !s.past.areDone(later) || s.past.isStale(u, later.Jobs[0]) {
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

// spares reports whether a step that would run must not, since it would remove what an earlier run has made.
// That is how `rm -f out/*` is kept from the results, whatever has led the script to it this time.
func (s *Session) spares(u *unit) bool {
	if s.past.jobsAhead == 0 || !u.runs(" rm mv ") {
		return false
	}
	since := s.past.firstJobSince(u, s.past.resumed)
	if !since.IsZero() && (u.earlier == nil || !u.runs(" rm ")) {
		return false // it tidies up after a job of this run
	}
	for _, c := range u.commands {
		words := shell.Unwrap(c.words)
		for i, at := range filesOf(words, false) {
			name := u.absolute(words[at])
			times := s.spanOf(name)
			isSource := words[0] != "mv" || i < len(filesOf(words, false))-1
			if isSource && times.newest.After(s.past.began) && times.oldest.Before(s.past.resumed) && (!s.past.versions[name+versionOf(name)] || strings.HasPrefix(versionOf(name), directory+":")) {
				shown, _ := filepath.Rel(s.dir, name) // both are absolute
				s.warn(u, voice.WithHint(fmt.Errorf("not running `%s`, since %s has files of the earlier run", words[0], shown), "to start afresh, remove %s", s.Logs))
				u.step.Status = []int{0, 0}
				u.earlier = &pastStep{Step: u.step}
				return true
			}
		}
	}
	return false
}

// reusesJobs reports whether the step's own jobs need not run again.
func (s *Session) reusesJobs(u *unit) bool {
	own := slices.DeleteFunc(slices.Clone(u.earlier.Jobs), func(job journal.StepJob) bool { return !strings.HasPrefix(job.Stage, u.step.Key+".") })
	return len(own) > 0 && !slices.ContainsFunc(u.earlier.Jobs, func(job journal.StepJob) bool {
		return !slices.Contains(s.Adopted, job.Key) && (!s.past.isDone(job) || s.past.isStale(u, job))
	})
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
