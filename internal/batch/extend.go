package batch

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/hashicorp/go-multierror"

	"vramrun/internal/batch/jobsfile"
	"vramrun/internal/batch/journal"
	"vramrun/internal/batch/plan"
	"vramrun/internal/cli"
	"vramrun/internal/ledger"
	"vramrun/internal/lookup"
	"vramrun/internal/voice"
)

// handOver gives the file to the batch that is running it, if there is one on this machine. It reports whether that settles the run.
func (b *batch) handOver() (settled bool, err error) {
	id := journal.RunningList(filepath.Join(b.logsDir(), journalName))
	if id == "" {
		return false, nil
	}
	l := ledger.At(b.options.LedgerDir)
	finder, _ := lookup.NewFinder(l, "") // the journal's lock then refuses this run
	t, err := finder.Live(id)
	if err != nil || !t.IsBatch {
		return false, nil //nolint:nilerr // It runs elsewhere, or has just ended.
	}
	if err := b.load(); err != nil {
		return true, err
	}
	dir, _ := os.Getwd() // a deleted one is not the batch's
	answer, err := t.Ask(context.Background(), l, lookup.Question{List: b.content, File: b.options.Batch.File, Directory: dir, Flags: b.settings()})
	switch {
	case errors.Is(err, ledger.ErrGone):
		return false, nil
	case errors.As(err, new(lookup.Refusal)):
		return true, multierror.Append(err, fmt.Errorf("%s goes on as it was", t))
	case err != nil:
		return true, fmt.Errorf("cannot add lines to %s: %w", t, err)
	}
	for _, note := range answer.Notes {
		b.voice.Say("%s", note)
	}
	if b.options.Detach {
		_, err = fmt.Println(t.ID)
	}
	return true, err
}

// settings are the options and variables that bear on how lines are run, each with the value that it has now.
func (b *batch) settings() []string {
	var last []cli.Flag
	for _, flag := range slices.Concat(cli.Variables(os.LookupEnv).Flags, b.options.Flags) {
		if !slices.Contains([]string{"batch", "resume", "detach", "logs", "quiet", "verbose"}, flag.Name) {
			last = append(slices.DeleteFunc(last, func(earlier cli.Flag) bool { return earlier.Name == flag.Name }), flag)
		}
	}
	return cli.EncodeFlags(last)
}

// extend takes the list as it is now. The lines that the batch has already keep their state.
func (b *batch) extend(q lookup.Question) (answer lookup.Answer, err error) {
	if dir, _ := os.Getwd(); !samePlace(q.Directory, ".") || !samePlace(q.File, b.options.Batch.File) {
		return answer, voice.WithHint(fmt.Errorf("another batch is using this journal: it runs %s in %s", b.fileName(), dir), "add lines to that file from there, or give this one its own --logs")
	}
	settings := b.settings()
	for _, flag := range q.Flags {
		if !slices.Contains(settings, flag) {
			return answer, voice.WithHint(fmt.Errorf("added lines get the running batch's options, and %s is not one", flag), "leave it out, put it on those lines, or use --change")
		}
	}
	file, err := b.parse(q.List)
	if err != nil {
		return answer, err
	} else if file.Script != "" || b.isScript {
		return answer, errors.New("only a list can be added to while it runs, and this is a script")
	}
	lines, known := b.judge(file.Lines), map[string]*line{}
	for _, l := range b.lines {
		known[l.key] = l
	}
	added := slices.DeleteFunc(slices.Clone(lines), func(l *line) bool { return known[l.key] != nil })
	takeHistory(added, b.logs.history)
	if err := b.explain(slices.Concat(file.Problems, problemsOf(added, true), tooLate(lines, known))); err != nil {
		return answer, err
	}
	removed := maps.Clone(known)
	for _, l := range lines {
		delete(removed, l.key)
	}
	if at := slices.IndexFunc(b.lines, func(l *line) bool { return removed[l.key] != nil && !l.isDone() }); at >= 0 {
		l := b.lines[at]
		return answer, voice.WithHint(fmt.Errorf("line %s has been changed or removed, but the batch has not finished with it: %s", l.id(), voice.Clip(l.oneLine(), commandWidth)),
			"if it is not wanted, run `vramrun --cancel %s` first", voice.ShellWords([]string{b.label(l)}))
	}
	if !slices.ContainsFunc(added, func(l *line) bool { return !l.earlier }) {
		return answer, voice.WithHint(fmt.Errorf("another batch is using this journal, and %s has no line to add to it", b.fileName()), "resume its failed lines once it has ended; `vramrun --follow %s` waits for that", b.id)
	}
	for key, l := range removed {
		b.logs.history.Last[key], b.logs.history.Attempts[key] = l.last, l.attempts // in case it is put back
	}
	b.number(added)
	b.relist(lines, known)
	return lookup.Answer{Notes: b.welcome(added, file)}, nil
}

// tooLate finds the lines that would have had to wait for an added one, and have been let go.
// As for a stale result, only another program can depend on it: between lines of one program, a wait only paces them.
func tooLate(lines []*line, known map[string]*line) (problems []plan.Problem) {
	var gone []*line
	for _, l := range slices.Backward(lines) {
		if old := known[l.key]; old != nil && (old.released || old.earlier) && !old.cancelled && !l.Chore {
			gone = append(gone, l)
		} else if old == nil && !l.earlier && l.Before > 0 {
			if at := slices.IndexFunc(gone, func(later *line) bool { return later.Stage >= l.Before && later.programs() != l.programs() }); at >= 0 {
				problems = append(problems, plan.Problem{Number: l.Number, Err: voice.WithHint(
					fmt.Errorf("line %s should wait for this one, but has been started or queued", gone[at].id()), "add it at the end, or --resume once the batch has ended")})
			}
		}
	}
	return problems
}

// number makes an added line 7.2 if the batch has had a line 7. No line's label ever changes, since logs, records and other jobs know it by that.
func (b *batch) number(added []*line) {
	if b.turns == nil {
		b.turns = map[int]int{}
		for _, l := range b.lines {
			b.turns[l.Number] = 1
		}
	}
	for _, l := range added {
		if b.turns[l.Number]++; b.turns[l.Number] > 1 {
			l.Turn = b.turns[l.Number]
		}
	}
}

// relist makes these the batch's lines. The known ones stand in for their new copies.
func (b *batch) relist(lines []*line, known map[string]*line) {
	for i, l := range lines {
		if old := known[l.key]; old != nil {
			old.Order, old.chainedBefore, old.place, lines[i] = l.Order, l.chainedBefore, l.place, old
		}
	}
	b.lines = lines
	b.progress.recount(lines)
	b.gate = newGate(b.pending())
	b.gate.held = slices.DeleteFunc(b.gate.held, func(l *line) bool { return l.released })
	b.runner.reordered()
	b.recordBegin()
}

// welcome readies the added lines, and returns what to tell of them.
func (b *batch) welcome(added []*line, file jobsfile.File) (notes []string) {
	var ids []string
	for _, l := range added {
		if b.recallSize(l); !l.earlier {
			b.resumeLine(l)
			ids = append(ids, l.id())
		}
	}
	for _, warning := range file.Warnings {
		if slices.ContainsFunc(added, func(l *line) bool { return l.Number == warning.Number }) {
			notes = append(notes, "warning: "+warning.Error())
		}
	}
	text := fmt.Sprintf("added %s to batch %s: %s", voice.Count(len(ids), "line"), b.id, voice.List(ids, 5))
	b.voice.Say("%s", text)
	return append(notes, text+"; they get the variables that it began with")
}
