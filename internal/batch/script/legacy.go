package script

import (
	"cmp"
	"os"
	"slices"
	"strings"
	"time"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"

	"vramrun/internal/batch/journal"
	"vramrun/internal/batch/shell"
	"vramrun/internal/voice"
)

// legacy migrates the journal of a run that knew all its lines at the start: a script's under release 0.1.0, or a list's.
// Such a line may have several commands, and leaves out the housekeeping of its turn. Steps are matched to them by their words.
type legacy struct {
	lines []*legacyLine
	// began is when that run did. It is zero for a list, whose lines had no exports or directory from others.
	began time.Time
	// ordered is set if the script has a & or a wait. Without one, release 0.1.0 ran its jobs at once, so none built on another.
	ordered bool
	// edited is set if the script's file is newer than that run.
	edited bool
	// latest is the job that was matched last. Strays is set once a job has matched none.
	latest *legacyLine
	strays bool
	// documents has, for each turn's values, what its here-documents have added to the key of its job.
	documents map[string]string
	// keys counts the uses of each stored value.
	keys journal.Keys
}

type legacyLine struct {
	journal.Listed
	last journal.Record
	// calls are its commands that no step has matched yet, each with its assignments.
	calls []command
	// several is set if it has more than one job, and loops if a loop of its own repeats its commands.
	several, loops bool
	// differs is set if its job now has another directory or other exports.
	matched, differs bool
}

func (l *legacyLine) succeeded() bool { return l.last.Status == journal.Succeeded }

func (l *legacyLine) isWithSlurm() bool { return l.last.Array != "" && l.last.Event != journal.End }

func newLegacy(h journal.History) *legacy {
	old := &legacy{documents: map[string]string{}, keys: journal.Keys{}}
	if h.Begin.Script {
		old.began = h.Begin.Time
	}
	migrated := map[string]bool{}
	for _, record := range h.Steps {
		for _, job := range record.Step.Jobs {
			migrated[job.Key] = true
		}
	}
	for _, listed := range h.Planned {
		l := &legacyLine{Listed: listed, last: h.Last[listed.Key]}
		l.readCalls()
		if migrated[l.Key] && !l.several {
			l.calls = nil // its step has it, and no other may
		}
		old.lines = append(old.lines, l)
	}
	return old
}

// readScript notes what the journal does not tell of the script.
func (old *legacy) readScript(name, text string) {
	if len(old.lines) == 0 {
		return
	}
	if info, err := os.Stat(name); err == nil && !old.began.IsZero() {
		old.edited = info.ModTime().After(old.began)
	}
	if file, err := shell.Parse(syntax.NewParser(), text); err == nil {
		for stmt := range shell.NodesOf[*syntax.Stmt](file) {
			old.ordered = old.ordered || stmt.Background || nameOf(stmt) == "wait"
		}
	}
}

// readCalls finds none in a command that it can't parse.
func (l *legacyLine) readCalls() {
	file, err := shell.Parse(syntax.NewParser(), l.Command)
	if err != nil {
		return
	}
	works := 0
	for stmt := range shell.NodesOf[*syntax.Stmt](file) {
		call, _ := stmt.Cmd.(*syntax.CallExpr)
		if call == nil || len(call.Args) == 0 {
			continue
		}
		var c command
		for _, assign := range call.Assigns {
			if assign.Value != nil && isSteady(assign.Name.Value) {
				c.assignments = append(c.assignments, assign.Name.Value+"="+legacyWord(assign.Value))
			}
		}
		for _, word := range programWords(stmt) {
			braced := *word
			syntax.SplitBraces(&braced)
			for word, err := range expand.BracesSeq(nil, &braced) {
				if err == nil { // with too many words, it matches no step
					c.words = append(c.words, legacyWord(word))
				}
			}
		}
		l.calls = append(l.calls, c)
		if shell.RoleOf(c.words) == shell.Work {
			works++
		}
	}
	l.loops = shell.Has[*syntax.ForClause](file) || shell.Has[*syntax.WhileClause](file)
	l.several = works > 1 || l.loops
}

// legacyWord is opaque where the line had left it to the shell.
func legacyWord(word *syntax.Word) string {
	text := shell.Text(word)
	if bare := word.Lit(); strings.Contains(text, "\x00") || strings.HasPrefix(bare, "~") || strings.Contains(bare, `\`) {
		return opaque
	}
	return text
}

func (c command) matches(old command) bool {
	return slices.EqualFunc(c.words, old.words, func(a, b string) bool { return a == b || a == opaque || b == opaque }) &&
		!slices.ContainsFunc(c.assignments, func(assignment string) bool {
			name, _, _ := strings.Cut(assignment, "=")
			return !strings.Contains(assignment, opaque) && !slices.Contains(old.assignments, assignment) && !slices.Contains(old.assignments, name+"="+opaque)
		})
}

// take finds the first line with this command of the unit's. A line with a loop is known by its number too, and matches every turn.
func (old *legacy) take(u *unit, c command) *legacyLine {
	for _, l := range old.lines {
		at := slices.IndexFunc(l.calls, c.matches)
		isOtherTurn := l.Values != "" && !strings.HasPrefix(u.shownValues()+" ", l.Values+" ")
		repeats := l.loops && len(u.values) > 0
		if at < 0 || isOtherTurn || repeats && l.Values == "" && l.Line != u.shownLine() {
			continue
		}
		l.matched = true
		if !repeats {
			l.calls = slices.Delete(l.calls, at, at+1)
		}
		return l
	}
	return nil
}

// mostExports bounds the search of hasKeyOf.
const mostExports = 12

// hasKeyOf reports whether release 0.1.0 would have given the unit's job the line's key. A listing has no directory
// and no exports, so only the key shows a change in those. That release left out some exports, so every choice of them is tried.
func (l *legacyLine) hasKeyOf(u *unit, dir, documents string) bool {
	text, exports := l.Command+documents, u.env
	if dir != "." {
		text += "\ncd " + dir
	} else if len(exports) == 0 {
		return true
	}
	if l.several || len(exports) > mostExports || strings.ContainsAny(l.Command, "$`") || strings.Contains(l.Command, "<<") {
		return true // its key has more than can be worked out
	}
	for choice := range 1 << len(exports) {
		key := text
		for i, entry := range exports {
			if choice&(1<<i) != 0 {
				key += "\n" + entry
			}
		}
		if digest, _, _ := strings.Cut(journal.Keys{}.Next(key+u.valuesText()), "-"); strings.HasPrefix(l.Key, digest) {
			return true
		}
	}
	return false
}

// stepFor is what the journal would have had for the unit, or nil. Dir is the unit's, from the script's first.
func (old *legacy) stepFor(u *unit, dir string) *pastStep {
	if len(old.lines) == 0 || u.observes() {
		return nil
	}
	e := &pastStep{Step: journal.Step{Key: u.step.Key, Values: u.step.Values, Status: []int{0, 0}}}
	if !old.ordered {
		e.Began = u.step.Began // so that what has run again in this run does not make it stale
	}
	var listed *legacyLine
	for i, c := range u.commands {
		l := old.take(u, c)
		if c.kind != "program" || shell.RoleOf(c.words) != shell.Work {
			listed = cmp.Or(listed, l)
			continue
		}
		old.latest, old.strays = l, old.strays || l == nil
		// A failed line's job keeps its key, and so its count of attempts and what it has outgrown, unless others share that.
		if l == nil || l.several && !l.succeeded() && !l.isWithSlurm() {
			return nil
		}
		l.differs = old.edited && !l.hasKeyOf(u, dir, "") && !l.hasKeyOf(u, dir, old.documents[u.shownValues()])
		job := journal.StepJob{Listed: l.Listed, Stage: u.stageKey(i), Program: shell.ProgramOf(c.words), Began: e.Began}
		job.Command, job.Values = u.show(i, c.words, c.assignments), u.shownValues()
		e.Jobs = append(e.Jobs, job)
	}
	if e.Jobs != nil {
		return e
	}
	if u.hasDocument && len(u.values) > 0 {
		old.documents[u.shownValues()] += u.text + quoted(u.documentValues())
	}
	listed = cmp.Or(listed, old.jobOfTurn(u.shownValues()))
	if listed == nil || u.runs(" mkdir ") && u.hasWord(" -p ") {
		return nil
	}
	if isBuiltOn := listed.Chore && listed.last.Event == journal.End && old.hasFinished(); !listed.succeeded() && !isBuiltOn {
		return nil
	}
	// What it reads, a job that runs again may change. What it removes, it must not remove twice.
	if !u.runs(" rm mv ") {
		e.Files, e.Began = u.step.Files, time.Time{}
	}
	return e
}

// jobOfTurn is the line that housekeeping was part of, if none shows it. It may be nil.
func (old *legacy) jobOfTurn(values string) *legacyLine {
	if old.latest != nil && old.latest.Values == values {
		return old.latest
	}
	for _, l := range old.lines {
		if !l.matched && !l.Chore && l.Values == values {
			return l
		}
	}
	return nil
}

func (old *legacy) hasFinished() bool {
	return slices.ContainsFunc(old.lines, func(l *legacyLine) bool { return l.succeeded() && !l.Chore })
}

// unmatched is a job that has finished or is with Slurm, and that the script may be about to run again. With cut, the script has not shown all of its own.
func (old *legacy) unmatched(cut bool) string {
	for _, l := range old.lines {
		pending := l.isWithSlurm()
		mayHaveChanged := l.differs || !l.matched && (old.strays || cut)
		if !l.Chore && (l.succeeded() || pending) && mayHaveChanged || pending && l.several {
			return l.Command
		}
	}
	return ""
}

// value finds an assignment's among those that release 0.1.0 has stored, by the key that it gave it.
func (old *legacy) value(u *unit, values map[string]string) (string, bool) {
	value, found := values[old.keys.Next(u.text+quoted(u.variables)+u.valuesText())]
	return value, found
}

// documentValues has a value for each time that the here-document reads one of the script's variables.
func (u *unit) documentValues() (values []string) {
	for _, name := range u.documentReads {
		if at := slices.Index(u.reads, name); at >= 0 && at < len(u.variables) {
			values = append(values, u.variables[at])
		}
	}
	return values
}

// quoted spells out values as release 0.1.0 did in a key.
func quoted(values []string) (text string) {
	separator := "\n"
	for _, value := range values {
		text += separator + voice.ShellWord(value)
		separator = " "
	}
	return text
}
