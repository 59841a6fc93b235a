package script

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"vramrun/internal/batch/journal"
	"vramrun/internal/batch/plan"
	"vramrun/internal/batch/shell"
	"vramrun/internal/report"
	"vramrun/internal/voice"
)

// begin tells the shell whether to run the step.
func (s *Session) begin(c *client, u *unit, r request) {
	u.step.Files = u.files()
	u.step.Open = u.mustBeEntered()
	if !u.inStep && u.parent != s.root {
		u.parent.step.Open = true
	}
	for i, out := range u.inherited {
		if out.is(u.parent.inherited[i]) {
			u.mute[i] = u.parent.mute[i]
		} else {
			u.mute[i] = u.parent.adds && (i == 1 || u.capture == "")
		}
	}
	if s.Preview && s.foresee(u) {
		c.send(reply{Stop: s.stopping, Code: skipCode(nil)})
		return
	}
	if u.earlier == nil && !u.step.Open {
		u.earlier = s.legacy.stepFor(u, s.relative(u.dir))
	}
	if !u.step.Open && s.isFinished(u) {
		c.send(s.skip(u))
		return
	}
	if err := s.lacksInput(u); err != nil {
		s.Host.Refuse(plan.Problem{Number: u.shownLine(), Err: err})
		s.Stop()
		c.send(reply{Stop: true})
		return
	}
	s.undoEarlier(u)
	if u.earlier != nil {
		u.step.Jobs, u.reuses = slices.Clone(u.earlier.Jobs), s.reusesJobs(u)
	}
	u.step.Appended = u.reuses && len(u.commands) == 1 || u.step.Open && s.isOutputBuiltOn(u)
	u.adds = u.appends || u.step.Appended
	if u.kind == redirects && (u.appends || u.replaces) {
		u.parent.adds = u.adds
	}
	if !u.step.Open && (u.earlier != nil || !u.observes() && !u.hasRole(shell.Work)) {
		s.record(u) // it has not finished until it ends
	}
	s.units[u.id] = u
	s.takeTurn(u, func() { c.send(reply{Stop: s.stops(r), Code: "__vr_id=" + u.id + u.mark()}) })
}

// mustBeEntered is true of a unit that has steps inside, or may change the shell.
func (u *unit) mustBeEntered() bool {
	if u.kind != acts && u.kind != prints || u.earlier != nil && u.earlier.Open {
		return true
	}
	return slices.ContainsFunc(u.commands, func(c command) bool {
		isHarmless := len(c.words) == 0 || shell.RoleOf(c.words) == shell.Printer || shell.Among(" test [ : true ", c.words[0])
		return c.kind == "function" || c.kind == "builtin" && u.kind == acts && !isHarmless
	})
}

// mark is a if the unit adds to an earlier run's output, and f if what is printed inside it may be replayed.
func (u *unit) mark() string {
	switch {
	case u.step.Appended:
		return "a"
	case u.appends || u.replaces || len(u.commands) > 1 || u.capture != "":
		return "f"
	}
	return ""
}

func skipCode(status []int) string {
	if len(status) < 2 {
		status = []int{0, 0}
	}
	return "__vr_id=s __vr_skipped=(" + strings.Trim(fmt.Sprint(status), "[]") + ")"
}

// skip gives the script what the step came to earlier.
func (s *Session) skip(u *unit) (r reply) {
	u.step = u.earlier.Step
	if !u.earlier.stored {
		s.record(u)
	}
	s.latest, u.ended, r.Code = u.step.Key, true, skipCode(u.step.Status)
	for _, job := range u.step.Jobs {
		s.skipJob(u, job)
	}
	for _, output := range u.step.Outputs {
		if !u.mute[(output.FD+1)%2] {
			r.Replay = append(r.Replay, journal.Output{Name: s.path(filepath.Base(output.Name)), FD: output.FD})
		}
	}
	if u.runs(" mktemp ") && len(r.Replay) > 0 && !s.Preview {
		restoreTemporary(u, r.Replay[0].Name)
	}
	s.follow(u)
	u.inherit()
	s.noteForkEnded(u)
	return r
}

// restoreTemporary makes what mktemp made for the earlier run again, if that has gone. Whatever needs it tells of a failure.
func restoreTemporary(u *unit, output string) {
	content, _ := os.ReadFile(output)
	switch name := u.absolute(strings.TrimSpace(string(content))); {
	case len(content) == 0 || u.hasWord(" -u --dry-run "):
	case u.hasWord(" -d -dt -dp --directory "):
		_ = os.MkdirAll(name, report.PrivateDirMode)
	default:
		if file, err := os.OpenFile(name, os.O_CREATE|os.O_EXCL, report.PrivateMode); err == nil {
			_ = file.Close()
		}
	}
}

func (s *Session) end(u *unit, statuses []string) {
	if u == nil {
		return
	}
	delete(s.units, u.id)
	u.ended = true
	s.noteForkEnded(u)
	for _, text := range statuses {
		status, _ := strconv.Atoi(text) // bash wrote it
		u.step.Status = append(u.step.Status, status)
	}
	if u.kind == waits {
		s.trail.wait(u)
		return
	}
	const killed = 128
	worst, hasJobs := slices.Max(append(u.step.Status, 0)), len(u.step.Jobs) > 0
	wasCutShort := s.stopping && worst != 0 || !hasJobs && worst > killed && u.step.Status[0] != 0
	leavesNothing := u.kind == redirects || u.kind == turns || u.step.Open && !u.appends && !u.replaces && !hasJobs
	if wasCutShort || leavesNothing {
		return
	}
	u.step.Ended = time.Now()
	u.noteFiles()
	s.follow(u)
	u.inherit()
	s.record(u)
	if u.hasJob && !s.Preview {
		s.removeSpools(u)
	}
}

// removeSpools leaves the output that a later run may replay.
func (s *Session) removeSpools(u *unit) {
	for i := range u.commands {
		for _, suffix := range []string{".in", ".1", ".2"} {
			name := u.stageKey(i) + suffix
			isKept := slices.ContainsFunc(u.step.Outputs, func(o journal.Output) bool { return o.Name == name })
			if !isKept && (u.kind != opens || suffix == ".in") {
				_ = os.Remove(s.path(name)) // most were never made
			}
		}
	}
}

// inherit gives a step what the commands in its words have read.
func (u *unit) inherit() {
	for _, file := range u.step.Files {
		if u.inStep {
			u.parent.step.Files = append(u.parent.step.Files, journal.File{Path: file.Path, Before: file.Before})
		}
	}
}

func (u *unit) stageKey(stage int) string { return fmt.Sprint(u.step.Key, ".", stage) }

func (s *Session) record(u *unit) {
	step := u.step
	if s.latest != step.Key {
		step.After = s.latest
	}
	if !u.placed { // the end of a background step comes after later steps have begun
		s.latest, u.placed = step.Key, true
	}
	s.past.noteVersions(step)
	if !s.Preview {
		s.store(step)
	}
}

// store names the files under the batch's directory from there, so that it can be moved.
func (s *Session) store(step journal.Step) {
	step.Files = slices.Clone(step.Files)
	for i, file := range step.Files {
		if name, err := filepath.Rel(s.dir, file.Path); err == nil && filepath.IsLocal(name) {
			step.Files[i].Path = name
		}
	}
	s.Host.Record(journal.Record{Event: journal.Acted, Step: &step})
}

// value keeps the first value of a variable, or gives it back.
func (s *Session) value(u *unit, name, value string) reply {
	first, found := s.legacy.value(u, s.Values)
	if u.earlier != nil && s.past.isBuiltOn(u.earlier) {
		first, found = string(u.earlier.Value), true
	}
	if u.earlier == nil || !found {
		u.step.Value, u.step.Status = []byte(cmp.Or(first, value)), []int{0}
		s.record(u)
	}
	s.latest = u.step.Key
	if !found {
		return reply{}
	}
	if strings.Contains(u.text, "mktemp -d") && !s.Preview {
		_ = os.MkdirAll(u.absolute(first), report.PrivateDirMode) // whatever needs it tells of a failure
	}
	return reply{Code: name + "=" + voice.ShellWord(first)}
}
