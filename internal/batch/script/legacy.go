package script

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"vramrun/internal/batch/journal"
	"vramrun/internal/batch/shell"
	"vramrun/internal/voice"
)

// legacy migrates the journal of a run that knew all its lines at the start: a script's under release 0.1.0, or a list's.
// Such a line may have several commands, and leaves out the housekeeping of its turn. Steps are matched to them by their words.
type legacy struct {
	lines []*legacyLine
	// latest is the job that was matched last. Strays is set once a job has matched none.
	latest *legacyLine
	strays bool
	uses   map[string]int
}

type legacyLine struct {
	journal.Listed
	last journal.Record
	// calls are its commands that no step has matched yet, each with its assignments.
	calls   []command
	several bool
	matched bool
}

func (l *legacyLine) succeeded() bool { return l.last.Status == journal.Succeeded }

func newLegacy(h journal.History) *legacy {
	old := &legacy{uses: map[string]int{}}
	for _, listed := range h.Planned {
		l := &legacyLine{Listed: listed, last: h.Last[listed.Key]}
		file, err := shell.Parse(syntax.NewParser(), listed.Command)
		if old.lines = append(old.lines, l); err != nil {
			continue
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
				c.words = append(c.words, legacyWord(word))
			}
			if l.calls = append(l.calls, c); shell.RoleOf(c.words) == shell.Work {
				works++
			}
		}
		l.several = works > 1
	}
	return old
}

// legacyWord is opaque where the line had left it to the shell.
func legacyWord(word *syntax.Word) string {
	text := shell.Literal(&syntax.DblQuoted{Parts: word.Parts})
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

// take finds the first line with this command.
func (old *legacy) take(c command, values string) *legacyLine {
	for _, l := range old.lines {
		if at := slices.IndexFunc(l.calls, c.matches); at >= 0 && (l.Values == values || l.Values == "") {
			l.calls, l.matched = slices.Delete(l.calls, at, at+1), true
			return l
		}
	}
	return nil
}

// stepFor is what the journal would have had for the unit, or nil.
func (old *legacy) stepFor(u *unit) *pastStep {
	if len(old.lines) == 0 || u.observes() {
		return nil
	}
	e := &pastStep{Step: journal.Step{Key: u.step.Key, Values: u.step.Values, Status: []int{0, 0}}}
	var listed *legacyLine
	for i, c := range u.commands {
		l := old.take(c, u.shownValues())
		if c.kind != "program" || shell.RoleOf(c.words) != shell.Work {
			if listed == nil {
				listed = l
			}
			continue
		}
		if old.latest, old.strays = l, old.strays || l == nil; l == nil || !l.succeeded() && (l.last.Array == "" || l.last.Event == journal.End) {
			return nil
		}
		job := journal.StepJob{Listed: l.Listed, Stage: u.stageKey(i), Program: shell.ProgramOf(c.words)}
		job.Command = u.show(i, c.words, c.assignments)
		e.Jobs = append(e.Jobs, job)
	}
	if e.Jobs != nil {
		return e
	}
	// Housekeeping that no line shows was part of the job of its turn.
	if values := u.shownValues(); listed == nil && old.latest != nil && old.latest.Values == values {
		listed = old.latest
	} else if at := slices.IndexFunc(old.lines, func(l *legacyLine) bool { return !l.matched && !l.Chore && l.Values == values }); listed == nil && at >= 0 {
		listed = old.lines[at]
	}
	if listed == nil || !listed.succeeded() && (!listed.Chore || listed.last.Event != journal.End || !old.hasFinished()) || u.runs(" mkdir ") && shell.AnyAmong(" -p ", u.commands[0].words) {
		return nil
	}
	return e
}

func (old *legacy) hasFinished() bool {
	return slices.ContainsFunc(old.lines, func(l *legacyLine) bool { return l.succeeded() && !l.Chore })
}

// unmatched is a job that has finished or is with Slurm, and that the script may be about to run again. With cut, the script has not shown all of its own.
func (old *legacy) unmatched(cut bool) string {
	for _, l := range old.lines {
		pending := l.last.Array != "" && l.last.Event != journal.End
		if !l.Chore && (l.succeeded() || pending) && !l.matched && (old.strays || cut) || pending && l.several {
			return l.Command
		}
	}
	return ""
}

// value finds an assignment's among those that release 0.1.0 has stored, by the key that it gave it.
func (old *legacy) value(u *unit, values map[string]string) (string, bool) {
	what := u.text
	if len(u.step.Value) > 0 {
		quoted := strings.Split(string(u.step.Value), "\x00")
		for i, value := range quoted {
			quoted[i] = voice.ShellWord(value)
		}
		what += "\n" + strings.Join(quoted, " ")
	}
	for _, v := range u.values {
		if !v.index {
			what += "\n" + v.name + "=" + v.value
		}
	}
	sum := sha256.Sum256([]byte(what))
	old.uses[what]++
	value, found := values[fmt.Sprintf("%x-%d", sum[:12], old.uses[what])]
	return value, found
}
