package script

import (
	"cmp"
	"fmt"
	"os"
	"path"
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
	"vramrun/launch"
)

// unit is one run of a site.
type unit struct {
	*site
	id     string
	parent *unit
	pid    int
	dir    string
	// commands are the copies of its stages' words, and values those of all loops around it.
	commands []command
	values   []loopValue
	// variables are the values of its site's reads.
	variables []string
	// inherited are its shell's stdout and stderr, before its own redirections.
	inherited [2]stream

	// identity is what its key is made from. Earlier is nil unless an earlier run has had this step.
	identity string
	env      launch.Env
	step     journal.Step
	earlier  *pastStep
	// reuses is set if its own jobs have finished, or are still with Slurm, although the step has not.
	reuses bool
	// restores is set if its job runs again only to bring back a file that finished jobs have used.
	restores bool
	// redo is set for a cp, a mv or a compressor that is to replace what it made earlier.
	redo bool
	// adds is set if its own redirections leave in place what earlier runs have printed. Mute says the same of what it has inherited.
	adds bool
	mute [2]bool
	// waited is set for one in the background once the script has waited for it.
	waited, hasJob, ended bool
	// placed is set once it has had a record.
	placed bool
	// writes are a turn's files, and before are the turns that were running when it began.
	writes names
	before []*unit
	// failed is the latest job of this shell, if it has failed where the script tests it.
	failed *Job
	// running are the jobs of its own stages.
	running []*Job
}

type command struct {
	// kind is program, function or builtin.
	kind        string
	words       []string
	assignments []string
	redirects   [][2]string
}

type loopValue struct {
	loopVariable
	value string
}

// newUnit takes the sections that the hooks have gathered: a name, a count, and so many words.
func (s *Session) newUnit(at *site, parent *unit, r request, sections []string) *unit {
	s.serial++
	u := &unit{site: at, id: strconv.Itoa(s.serial), parent: parent, dir: r.Dir, env: s.exported(r.Env), values: parent.values, inherited: [2]stream(r.Streams[1:])}
	u.pid, _ = strconv.Atoi(r.Words[min(2, len(r.Words)-1)]) // a value has none
	identity := []string{s.relative(r.Dir), at.text, at.capture}
	for len(sections) >= 2 {
		name := sections[0]
		count, _ := strconv.Atoi(sections[1]) // only the hooks write it
		words := sections[2:min(len(sections), 2+max(0, count))]
		sections = sections[2+len(words):]
		switch last := len(u.commands) - 1; {
		case name == "loops":
			// The unit around it may be in the same loops.
			u.values = slices.DeleteFunc(slices.Clone(u.values), func(v loopValue) bool { return slices.Contains(at.loops, v.loopVariable) })
			for i, variable := range at.loops[:min(len(words), len(at.loops))] {
				u.values = append(u.values, loopValue{variable, words[i]})
			}
			continue
		case shell.Among(" program function builtin ", name):
			u.commands, name = append(u.commands, command{kind: name, words: words}), "|"
		case name == "values":
			u.variables = words
		case strings.HasSuffix(name, "=") && last >= 0:
			u.commands[last].assignments = append(u.commands[last].assignments, name+strings.Join(words, " "))
		case last >= 0:
			u.commands[last].redirects = append(u.commands[last].redirects, [2]string{name, strings.Join(words, " ")})
		}
		identity = append(append(identity, name), words...)
	}
	for _, v := range u.values {
		if u.step.Values = append(u.step.Values, v.name+"="+showWord(v.value)); !v.index {
			identity = append(identity, v.value)
		}
	}
	if u.identity = strings.Join(identity, "\x00"); u.hasRole(shell.Work) {
		u.identity = s.steady(u.identity + steadyOf(u.env))
	}
	// What is inside a step's words is skipped with it, and so must not be counted among the others.
	scope := ""
	for outer := u; outer.parent != nil && scope == ""; outer = outer.parent {
		if outer.inStep {
			scope = outer.parent.step.Key
		}
	}
	u.step.Key, u.step.Began = s.keys.Next(scope+u.identity), time.Now()
	u.earlier = s.past.reach(u.step.Key)
	return u
}

// exported are the script's own variables.
func (s *Session) exported(env launch.Env) launch.Env {
	return slices.DeleteFunc(slices.Sorted(slices.Values(env)), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		_, own := slices.BinarySearch(s.own, name)
		return !own || shell.Among(" _ SHLVL PWD OLDPWD ", name) || strings.HasPrefix(name, "VRAMRUN_")
	})
}

// steadyOf spells out those that tell one job from another.
func steadyOf(env launch.Env) (text string) {
	for _, entry := range env {
		if name, _, _ := strings.Cut(entry, "="); isSteady(name) {
			text += "\n" + entry
		}
	}
	return text
}

// steady takes out of a job's key what a scheduler changes each time that it runs the batch.
func (s *Session) steady(key string) string {
	const shortestID = 4
	for _, name := range strings.Fields("SLURM_TMPDIR TMPDIR SLURM_JOB_ID SLURM_JOBID PBS_JOBID LSB_JOBID HOSTNAME") {
		if value := s.Env.Get(name); len(value) >= shortestID && strings.Contains(s.Text, name) {
			key = strings.ReplaceAll(key, value, "$"+name)
		}
	}
	return key
}

// unitAt is the innermost unit of a shell's stack.
func (s *Session) unitAt(stack string) *unit {
	for _, entry := range slices.Backward(strings.Split(stack, "/")) {
		_, id, _ := strings.Cut(entry, ":")
		if u := s.units[strings.TrimRight(id, "af")]; u != nil {
			return u
		}
	}
	return s.root
}

// chain yields the unit and those around it.
func (u *unit) chain(yield func(*unit) bool) {
	for u != nil && yield(u) {
		u = u.parent
	}
}

// within is the innermost unit of the chain for which this holds, or the root.
func (u *unit) within(holds func(*unit) bool) *unit {
	for u.parent != nil && !holds(u) {
		u = u.parent
	}
	return u
}

// shownLine is the line of the script's own file that has led to the unit.
func (u *unit) shownLine() int { return max(1, u.within(func(u *unit) bool { return u.main }).line) }

func (u *unit) isCaptured() bool {
	return u.within(func(u *unit) bool { return u.capture != "" }).parent != nil
}

func (u *unit) hasRole(role shell.Role) bool {
	return slices.ContainsFunc(u.commands, func(c command) bool { return c.kind == "program" && shell.RoleOf(c.words) == role })
}

func (u *unit) runs(programs string) bool {
	return slices.ContainsFunc(u.commands, func(c command) bool {
		return len(c.words) > 0 && shell.Among(programs, path.Base(shell.Unwrap(c.words)[0]))
	})
}

// hasWord reports whether its first command has one of these.
func (u *unit) hasWord(words string) bool { return shell.AnyAmong(words, u.commands[0].words) }

func isBackground(u *unit) bool { return u.background }

// observes is true of a step that changes nothing.
func (u *unit) observes() bool {
	return !u.hasRole(shell.Work) && !u.hasRole(shell.Writer) && !slices.ContainsFunc(u.step.Files, func(f journal.File) bool { return f.Target })
}

// begin tells the shell whether to run the step.
func (s *Session) begin(c *client, u *unit, r request) {
	u.step.Files = u.files()
	u.step.Open = u.kind != acts && u.kind != prints || u.earlier != nil && u.earlier.Open || slices.ContainsFunc(u.commands, func(c command) bool {
		return c.kind == "function" || c.kind == "builtin" && len(c.words) > 0 && u.kind == acts && shell.RoleOf(c.words) != shell.Printer && !shell.Among(" test [ : true ", c.words[0])
	})
	if !u.inStep && u.parent != s.root {
		u.parent.step.Open = true
	}
	for i, out := range u.inherited {
		if u.mute[i] = u.parent.adds && (i == 1 || u.capture == ""); out.is(u.parent.inherited[i]) {
			u.mute[i] = u.parent.mute[i]
		}
	}
	if s.Preview && s.foresee(u) {
		c.send(reply{Stop: s.stopping, Code: skipCode(nil)})
		return
	}
	if u.earlier == nil && !u.step.Open {
		u.earlier = s.legacy.stepFor(u)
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
	if s.undoEarlier(u); u.earlier != nil {
		e := u.earlier
		u.step.Jobs, u.reuses = slices.Clone(e.Jobs), s.reusesJobs(u)
	}
	u.step.Appended = u.reuses && len(u.commands) == 1 || u.step.Open && s.isOutputBuiltOn(u)
	if u.adds = u.appends || u.step.Appended; u.kind == redirects && (u.appends || u.replaces) {
		u.parent.adds = u.adds
	}
	if !u.step.Open && (u.earlier != nil || !u.observes() && !u.hasRole(shell.Work)) {
		s.record(u) // it has not finished until it ends
	}
	s.units[u.id] = u
	s.takeTurn(u, func() { c.send(reply{Stop: s.stops(r), Code: "__vr_id=" + u.id + u.mark()}) })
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
	if u.step = u.earlier.Step; !u.earlier.stored {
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
	const killed = 128
	switch {
	case u.kind == waits:
		s.trail.wait(u)
		return
	case u.kind == redirects, u.kind == turns, u.step.Open && !u.appends && !u.replaces && len(u.step.Jobs) == 0:
		return
	case s.stopping && slices.ContainsFunc(u.step.Status, func(status int) bool { return status != 0 }), len(u.step.Jobs) == 0 && slices.Max(append(u.step.Status, 0)) > killed && u.step.Status[0] != 0:
		return // it was cut short
	}
	u.step.Ended = time.Now()
	u.noteFiles()
	s.follow(u)
	u.inherit()
	s.record(u)
	for i := range u.commands {
		for _, suffix := range []string{".in", ".1", ".2"} {
			name := u.stageKey(i) + suffix
			if u.hasJob && !s.Preview && !slices.ContainsFunc(u.step.Outputs, func(o journal.Output) bool { return o.Name == name }) && (u.kind != opens || suffix == ".in") {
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
	if step.After = s.latest; s.latest == step.Key {
		step.After = ""
	}
	if !u.placed { // the end of a background step comes after later steps have begun
		s.latest, u.placed = step.Key, true
	}
	s.past.noteVersions(step)
	if !s.Preview {
		s.Host.Record(journal.Record{Event: journal.Acted, Step: &step})
	}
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
	if s.latest = u.step.Key; !found {
		return reply{}
	}
	if strings.Contains(u.text, "mktemp -d") && !s.Preview {
		_ = os.MkdirAll(u.absolute(first), report.PrivateDirMode) // whatever needs it tells of a failure
	}
	return reply{Code: name + "=" + voice.ShellWord(first)}
}

// valuesText has the values of the loops around it, for a key.
func (u *unit) valuesText() (text string) {
	for _, v := range u.values {
		if !v.index {
			text += "\n" + v.name + "=" + v.value
		}
	}
	return text
}

func (u *unit) shownValues() string { return strings.Join(u.step.Values, " ") }

// showWord quotes only where the eye needs it.
func showWord(word string) string {
	if word == "" || strings.ContainsAny(word, " \t\n'\"\\$`;&|<>()#") {
		return voice.ShellWord(word)
	}
	return strings.ReplaceAll(word, opaque, "…")
}
