package script

import (
	"fmt"
	"os"
	"slices"

	"vramrun/internal/batch/journal"
	"vramrun/internal/batch/shell"
	"vramrun/internal/voice"
)

// A step that does run in a resumed script must not spoil what earlier runs have made.

// spares reports whether a step that would run must not, since it would remove or empty an earlier run's results.
// That is how `rm -f out/*` is kept from them, whatever has led the script to it this time.
func (s *Session) spares(u *unit) bool {
	if s.past.jobsAhead == 0 || u.hasRole(shell.Work) {
		return false
	}
	followsJob := !s.trail.firstJobSince(u, s.past.resumed, "").IsZero()
	if removesAgain := u.earlier != nil && u.runs(" rm "); followsJob && !removesAgain {
		return false
	}
	for i, file := range u.step.Files {
		destroys := file.Written && !u.runs(" mkdir ") || u.runs(" mv ") && i < len(u.step.Files)-1
		if destroys && s.hasEarlierResults(file.Path) && (u.earlier != nil || !s.past.isScratch(u, file.Path)) {
			err := fmt.Errorf("not running it, since %s has results of the earlier run", s.relative(file.Path))
			s.warn(u, voice.WithHint(err, "to start afresh, remove %s", s.relative(s.Logs)))
			u.countAsFinished()
			return true
		}
	}
	return false
}

func (s *Session) hasEarlierResults(path string) bool {
	times := s.spanOf(path)
	return times.newest.After(s.past.began) && times.oldest.Before(s.past.resumed) && (isDirectory(versionOf(path)) || !s.past.isHousekept(path))
}

// lacksInput fails for a finished step that is to run again, if the script has since removed what finished turns made for it.
func (s *Session) lacksInput(u *unit) error {
	e := u.earlier
	if e == nil || e.Status == nil || !s.past.areDone(e) || s.trail.firstJobSince(u, e.Began, "").IsZero() {
		return nil
	}
	if u.step.Open || u.observes() || u.runs(" rm mkdir ") {
		return nil
	}
	for _, path := range slices.Concat(s.sharedInputs(e), s.missingInputs(u)) {
		if anyRemoves(s.past.order[e.place:], path) {
			return voice.WithHint(fmt.Errorf("it is out of date, but the script has removed %s, which it would need", s.relative(path)),
				"bring its result up to date yourself, or start afresh with another --logs")
		}
	}
	return nil
}

// sharedInputs are the step's files to which a loop before it has added rows that this run has not.
func (s *Session) sharedInputs(e *pastStep) (paths []string) {
	isOldTurn := func(adder *unit) bool {
		return len(adder.step.Values) > len(e.Values) && adder.step.Began.Before(e.Began)
	}
	for _, file := range e.Files {
		if !file.Target && slices.ContainsFunc(s.trail.writes[file.Path].adders, isOldTurn) {
			paths = append(paths, file.Path)
		}
	}
	return paths
}

// missingInputs are the missing outputs of finished jobs, in the stages that have run again since the step did.
func (s *Session) missingInputs(u *unit) (paths []string) {
	if u.runs(" mv ") {
		return nil // it merges what there is with what it has moved
	}
	e, ranAgain, isForeign := u.earlier, names{}, s.trail.foreignTo(u.earlier)
	for _, job := range s.trail.jobs {
		if job.Began.After(e.Began) {
			ranAgain.add(job.Program)
		}
	}
	for _, job := range s.trail.jobs {
		if job.ran || !ranAgain[job.Program] || !job.precedes(u) || isForeign(job) {
			continue
		}
		for _, file := range job.unit.step.Files {
			// A job may read what its words don't name.
			isRead := len(e.Jobs) > 0 || slices.ContainsFunc(e.Files, func(read journal.File) bool { return !read.Target && covers(read.Path, file.Path) })
			if isRead && file.Before != file.After && versionOf(file.Path) == "" {
				paths = append(paths, file.Path)
			}
		}
	}
	return paths
}

// undoEarlier has finished housekeeping that runs again replace what it made. Otherwise it would add to that, nest in it or refuse.
func (s *Session) undoEarlier(u *unit) {
	e := u.earlier
	if e == nil || e.Status == nil || u.step.Open || u.hasRole(shell.Work) || s.Preview {
		return
	}
	for i, file := range e.Files[:min(len(e.Files), len(u.step.Files))] {
		addedLast := file.Target && !file.Written && file.After != "" && file.After == versionOf(file.Path)
		if addedLast && os.Truncate(file.Path, sizeIn(file.Before)) == nil {
			u.step.Files[i].Before = file.Before
		}
		isDestination := i == 1 && len(e.Files) == 2 && u.runs(" cp mv ")
		if isDestination && file.Before == "" && isDirectory(versionOf(file.Path)) {
			u.redo, u.step.Files[i].Before = true, ""
		}
	}
	// An archive that has more than what was made anew must stay.
	isOld := func(file journal.File) bool { return !s.trail.wasRemade(file.Path, e) }
	if u.runs(compressors) && e.Status[0] == 0 && !slices.ContainsFunc(e.Files, isOld) {
		u.redo = true
	}
}

// compressors refuse to replace an archive without -f.
const compressors = " gzip pigz bzip2 xz zstd lz4 "

// isOutputBuiltOn is true if a file that the steps inside would fill again has more in it than they can replay.
func (s *Session) isOutputBuiltOn(u *unit) bool {
	e := u.earlier
	if e == nil {
		return s.legacy.hasFinished() && u.replaces
	}
	hasChanged := func(file journal.File) bool { return file.Target && file.Written && versionOf(file.Path) != file.After }
	return e.Appended || e.Status != nil && slices.ContainsFunc(e.Files, hasChanged)
}
