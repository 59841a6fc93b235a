package batch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/go-multierror"

	"vramrun/internal/batch/jobsfile"
	"vramrun/internal/batch/journal"
	"vramrun/internal/batch/slurm"
	"vramrun/internal/cli"
	"vramrun/internal/job"
	"vramrun/internal/voice"
	"vramrun/launch"
	selector "vramrun/select"
)

// mostMessages is how many different problems of a file are told at once.
const mostMessages = 20

// plan reads the file and the journal, and fails for whatever is known to go wrong before anything starts.
func (b *batch) plan() error {
	b.lendOptions(os.Environ())
	file, err := b.readFile()
	if err != nil {
		return err
	}
	if !b.options.Batch.Slurm {
		if b.vetter, err = job.NewVetter(context.Background(), b.options); err != nil {
			return err
		}
	}
	lines := b.judge(file.Lines)
	// A line that has succeeded need not fit any more, and only the journal knows which have.
	if err := b.explain(append(file.Problems, problemsOf(lines, !b.options.Batch.Resume)...)); err != nil {
		return err
	}
	if len(lines) == 0 {
		return fmt.Errorf("%s has no commands", b.fileName())
	}
	if err := b.openLogs(lines); err != nil {
		return err
	}
	if err := b.explain(problemsOf(lines, true)); err != nil {
		return err
	}

	if b.options.Batch.Slurm && file.Directive > 0 {
		file.Warnings = append(file.Warnings, jobsfile.Problem{Number: file.Directive,
			Err: errors.New("#SBATCH is only a comment here; set an SBATCH_ variable instead")})
	}
	if warnings := b.explain(file.Warnings); warnings != nil {
		for _, warning := range voice.Causes(warnings) {
			b.voice.Say("warning: %v", warning)
		}
	}
	b.lines = lines
	for _, l := range b.pending() {
		if b.options.Batch.Retries > 0 && l.status() == journal.Failed {
			b.regrow(l)
		}
	}
	return nil
}

func (b *batch) fileName() string {
	if b.options.Batch.File == "-" {
		return "stdin"
	}
	return b.options.Batch.File
}

func (b *batch) readFile() (jobsfile.File, error) {
	b.shell = "bash"
	if _, err := launch.Resolve(b.shell, b.env); err != nil {
		b.shell = "/bin/sh"
	}
	source := os.Stdin
	if b.options.Batch.File != "-" {
		var err error
		if source, err = os.Open(b.options.Batch.File); err != nil {
			return jobsfile.File{}, fmt.Errorf("cannot read %s: %w", b.fileName(), unwrapPath(err))
		}
		defer source.Close()
	}
	file, err := jobsfile.Read(source, jobsfile.Shell{POSIX: b.shell != "bash", Lookup: os.LookupEnv, IsProgram: b.programs()})
	if err != nil {
		return file, fmt.Errorf("cannot read %s: %w", b.fileName(), unwrapPath(err))
	}
	return file, nil
}

// programs tells a program from a builtin or an exported function, looking each name up once.
func (b *batch) programs() func(name string) bool {
	known := map[string]bool{"": false}
	return func(name string) bool {
		if _, seen := known[name]; !seen {
			_, err := launch.Resolve(name, b.env)
			_, function := b.env.Lookup("BASH_FUNC_" + name + "%%")
			known[name] = !function && (err == nil || strings.Contains(name, "/"))
		}
		return known[name]
	}
}

// judge gives each line its key and its request.
func (b *batch) judge(commands []jobsfile.Line) []*line {
	lines, keys, requests := make([]*line, len(commands)), journal.Keys{}, map[string]*request{}
	for i, command := range commands {
		l := &line{Line: command, key: keys.Next(command.Text)}
		own := fmt.Sprintf("%q %q", l.Flags, l.Variables)
		if requests[own] == nil {
			requests[own] = b.requestOf(l)
		}
		l.request, lines[i] = requests[own], l
	}
	return lines
}

func (b *batch) requestOf(l *line) *request {
	for _, flag := range l.Flags {
		if flag.TunesBatch() {
			return &request{invalid: fmt.Errorf("--%s is for the batch as a whole, and cannot be a line's", flag.Name)}
		}
	}
	options, env, err := b.parse(l)
	r := &request{gpus: options.GPUs, grace: options.Grace, ledgerDir: options.LedgerDir, invalid: err}
	pooled := slices.ContainsFunc(l.Variables, func(v string) bool { return strings.HasPrefix(v, poolVariable+"=") })
	switch {
	case options.Mode != cli.Run || options.DryRun:
		r.invalid = errors.New("with these options, vramrun would not run the line's command")
	case err != nil:
	case b.vetter != nil:
		if r.unfit = b.checkAllocation(env); r.unfit == nil {
			r.pool, r.unfit = b.vetter.Vet(context.Background(), options, env)
		}
	case pooled || options.Devices != nil:
		r.invalid = voice.WithHint(errors.New("with --slurm, Slurm chooses the GPUs, so a line cannot name its own"),
			"for one kind of GPU, set SBATCH_GRES, as in gpu:a100:1")
	case options.GPUs == selector.AllGPUs && !slurm.GPUsChosen(b.env):
		r.invalid = voice.WithHint(errors.New("with --slurm, -n all does not tell how many GPUs to ask for"), "give a number, or set SBATCH_GRES, as in gpu:4")
	}
	return r
}

// checkAllocation keeps a line's own pool within what Slurm gave this batch. The line's
// vramrun can't: it sees that pool in place of Slurm's.
func (b *batch) checkAllocation(env launch.Env) error {
	given, narrowed := b.env.Lookup(poolVariable)
	if id, _ := b.env.Lookup("SLURM_JOB_ID"); id == "" || !narrowed {
		return nil
	}
	own, _ := env.Lookup(poolVariable)
	if own == given {
		return nil
	}
	allowed := b.vetter.Visible(given)
	if slices.ContainsFunc(b.vetter.Visible(own), func(uuid string) bool { return !slices.Contains(allowed, uuid) }) {
		return voice.WithHint(fmt.Errorf("its %s goes outside the GPUs that Slurm gave, which are %q", poolVariable, given),
			"remove it, and the line gets one of those")
	}
	return nil
}

func problemsOf(lines []*line, mustFit bool) (problems []jobsfile.Problem) {
	for _, l := range lines {
		err := l.request.invalid
		if err == nil && mustFit && !l.earlier {
			err = l.request.unfit
		}
		if err == nil {
			continue
		}
		for _, cause := range voice.Causes(err) {
			problems = append(problems, jobsfile.Problem{Number: l.Number, Err: cause})
		}
	}
	return problems
}

// explain tells each different problem once, with the lines that have it. It is nil if there is none.
func (b *batch) explain(problems []jobsfile.Problem) error {
	slices.SortStableFunc(problems, func(x, y jobsfile.Problem) int { return cmp.Compare(x.Number, y.Number) })
	var distinct []error
	numbers := map[string][]string{}
	for _, problem := range problems {
		message := problem.Err.Error()
		if numbers[message] == nil {
			distinct = append(distinct, problem.Err)
		}
		numbers[message] = append(numbers[message], strconv.Itoa(problem.Number))
	}
	var all *multierror.Error
	for _, err := range distinct[:min(len(distinct), mostMessages)] {
		where, noun := slices.Compact(numbers[err.Error()]), "line"
		if len(where) > 1 {
			noun = "lines"
		}
		all = multierror.Append(all, fmt.Errorf("%s, %s %s: %w", b.fileName(), noun, voice.List(where, 5), err))
	}
	if len(distinct) > mostMessages {
		all = multierror.Append(all, fmt.Errorf("%s has more problems than these", b.fileName()))
	}
	return all.ErrorOrNil()
}

// pending are the lines that have not succeeded, in order.
func (b *batch) pending() []*line {
	return slices.DeleteFunc(slices.Clone(b.lines), func(l *line) bool { return l.status() == journal.Succeeded })
}
