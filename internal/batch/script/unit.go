package script

import (
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"vramrun/internal/batch/journal"
	"vramrun/internal/batch/shell"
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

	// env has the script's own exports.
	env  launch.Env
	step journal.Step
	// earlier is nil unless an earlier run has had this step.
	earlier *pastStep
	// reuses is set if its own jobs have finished, or are still with Slurm, although the step has not.
	reuses bool
	// restores is set if its job runs again only to bring back a file that finished jobs have used.
	restores bool
	// redo is set for a cp, a mv or a compressor that is to replace what it made earlier.
	redo bool
	// adds is set if its own redirections leave in place what earlier runs have printed. Mute says the same of what it has inherited.
	adds bool
	mute [2]bool
	// waited is set for one in the background once the script has waited for it, and placed once it has had a record.
	waited, placed, hasJob, ended bool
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

// newUnit gives the unit the key by which a later run knows it.
func (s *Session) newUnit(at *site, parent *unit, r request, sections []string) *unit {
	s.serial++
	u := &unit{site: at, id: strconv.Itoa(s.serial), parent: parent, dir: r.Dir, env: s.exported(r.Env), values: parent.values, inherited: [2]stream(r.Streams[1:])}
	u.pid, _ = strconv.Atoi(r.Words[min(2, len(r.Words)-1)]) // a value has none
	parts := append([]string{s.relative(r.Dir), at.text, at.capture}, u.read(sections)...)
	for _, v := range u.values {
		u.step.Values = append(u.step.Values, v.name+"="+showWord(v.value))
		if !v.index {
			parts = append(parts, v.value)
		}
	}
	identity := strings.Join(parts, "\x00")
	if u.hasRole(shell.Work) {
		identity = s.steady(identity + steadyOf(u.env))
	}
	// What is inside a step's words is skipped with it, and so must not be counted among the others.
	if inWords := u.within(func(u *unit) bool { return u.inStep }); inWords != s.root {
		identity = inWords.parent.step.Key + identity
	}
	u.step.Key, u.step.Began = s.keys.Next(identity), time.Now()
	u.earlier = s.past.reach(u.step.Key)
	return u
}

// read takes the sections that the hooks have gathered: a name, a count, and so many words. It returns those that go into the key.
func (u *unit) read(sections []string) (identity []string) {
	for len(sections) >= 2 {
		name := sections[0]
		count, _ := strconv.Atoi(sections[1]) // only the hooks write it
		words := sections[2:min(len(sections), 2+max(0, count))]
		sections = sections[2+len(words):]
		switch last := len(u.commands) - 1; {
		case name == "loops":
			// The unit around it may be in the same loops.
			u.values = slices.DeleteFunc(slices.Clone(u.values), func(v loopValue) bool { return slices.Contains(u.loops, v.loopVariable) })
			for i, variable := range u.loops[:min(len(words), len(u.loops))] {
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
	return identity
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

// isWithin reports whether this holds for any unit of the chain.
func (u *unit) isWithin(holds func(*unit) bool) bool { return u.within(holds).parent != nil }

func (u *unit) isCaptured() bool { return u.isWithin(func(u *unit) bool { return u.capture != "" }) }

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
