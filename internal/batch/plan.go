package batch

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/go-multierror"

	"vramrun/internal/batch/jobsfile"
	"vramrun/internal/batch/journal"
	"vramrun/internal/batch/plan"
	"vramrun/internal/cli"
	"vramrun/internal/ledger"
	"vramrun/internal/lookup"
	"vramrun/internal/voice"
	"vramrun/launch"
)

// mostMessages is how many different problems of a file are told at once.
const mostMessages = 20

// plan reads the file and the journal, and fails for whatever is known to go wrong before anything starts.
func (b *batch) plan(usage error) error {
	// Even a usage error gets its report.
	if err := multierror.Append(nil, usage, b.prepareOutputs()).ErrorOrNil(); err != nil {
		return err
	}
	file, err := b.readFile()
	if err != nil {
		return err
	}
	if b.after, err = lookup.FindAfter(ledger.At(b.options.LedgerDir), b.options.After, b.voice); err != nil {
		return err
	}
	newRunner := newLocal
	if b.options.Batch.Slurm {
		newRunner = newCluster
	}
	if b.runner, err = newRunner(b); err != nil {
		return err
	}
	b.prepareSpecs()
	if b.options.Batch.Slurm && file.Directive > 0 {
		file.Warnings = append(file.Warnings, plan.Problem{Number: file.Directive,
			Err: errors.New("#SBATCH is only a comment here; set an SBATCH_ variable instead")})
	}
	lines := b.judge(file.Lines)
	// A line that has succeeded need not fit any more, and only the journal knows which have.
	if err := b.explain(append(file.Problems, problemsOf(lines, !b.options.Batch.Resume)...)); err != nil {
		return err
	}
	switch b.isScript = file.Script != ""; {
	case b.isScript:
		b.warn(file.Warnings)
		return b.planScript(file.Script)
	case len(lines) == 0:
		return fmt.Errorf("%s has no commands", b.fileName())
	case len(b.options.Batch.Args) > 0:
		return voice.WithHint(fmt.Errorf("%s is a list, which takes no arguments, but %q follows it", b.fileName(), b.options.Batch.Args[0]), "a script has a name that ends in .sh")
	}
	history, err := b.takeLogs()
	if err != nil {
		return err
	}
	stale := takeHistory(lines, history)
	if err := b.explain(problemsOf(lines, true)); err != nil {
		return err
	}
	for _, l := range stale {
		b.again(l)
	}
	b.lines, b.progress = lines, newProgress(lines)
	for _, l := range lines {
		b.recallSize(l)
	}
	for _, l := range b.pending() {
		if b.resumeLine(l); l.request.unlimited != nil {
			file.Warnings = append(file.Warnings, plan.Problem{Number: l.Number, Err: l.request.unlimited})
		}
	}
	if b.warn(file.Warnings); !file.Ordered && b.options.Batch.Jobs != 1 {
		b.sayUnordered()
	}
	return nil
}

// warn tells of what the file may not mean.
func (b *batch) warn(problems []plan.Problem) {
	if warnings := b.explain(problems); warnings != nil {
		for _, warning := range voice.Causes(warnings) {
			b.voice.Say("warning: %v", warning)
			if hint := voice.HintOf(warning); hint != "" {
				b.voice.Say("hint: %s", hint)
			}
		}
	}
}

// sayUnordered is for a list whose lines run different programs, which may be stages. A sweep's lines all run the same.
func (b *batch) sayUnordered() {
	first := ""
	for _, l := range b.pending() {
		if programs := l.programs(); programs != "" && cmp.Or(first, programs) != programs {
			b.voice.Say("the lines of %s may all run at once; to keep stages in order, put a line with `wait` between them", b.fileName())
			return
		} else if programs != "" {
			first = programs
		}
	}
}

// noun is what the batch counts.
func (b *batch) noun() string {
	if b.isScript {
		return "job"
	}
	return "line"
}

func (b *batch) fileName() string {
	if b.options.Batch.File == "-" {
		return "stdin"
	}
	return b.options.Batch.File
}

// load reads the file, unless that has been done.
func (b *batch) load() (err error) {
	if b.content != nil {
		return nil
	}
	source := os.Stdin
	if b.options.Batch.File != "-" && b.caller == nil { // a detached batch's is open already
		if source, err = os.Open(b.options.Batch.File); err != nil {
			return b.unreadable(err)
		}
		defer source.Close()
	}
	if b.content, err = jobsfile.Load(source); err == nil && b.caller != nil {
		err = b.caller.DropStdin()
	}
	return b.unreadable(err)
}

func (b *batch) unreadable(err error) error {
	if err != nil {
		return fmt.Errorf("cannot read %s: %w", b.fileName(), unwrapPath(err))
	}
	return nil
}

func (b *batch) readFile() (jobsfile.File, error) {
	b.shell = "bash"
	if _, err := launch.Resolve(b.shell, b.env); err != nil {
		b.shell = "/bin/sh"
	}
	if err := b.load(); err != nil {
		return jobsfile.File{}, err
	}
	defer func() { b.content = nil }()
	return b.parse(b.content)
}

func (b *batch) parse(content []byte) (jobsfile.File, error) {
	file, err := jobsfile.Parse(content, jobsfile.Shell{Path: b.options.Batch.File, POSIX: b.shell != "bash", Lookup: os.LookupEnv, IsProgram: b.programs()})
	return file, b.unreadable(err)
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
func (b *batch) judge(commands []plan.Line) []*line {
	lines, keys := make([]*line, len(commands)), journal.Keys{}
	for i, command := range commands {
		lines[i] = &line{Line: command, place: i, key: keys.Next(command.Key)}
	}
	b.giveRequests(lines)
	keepChain(lines, b.options.Batch.Jobs == 1)
	return lines
}

func (b *batch) giveRequests(lines []*line) {
	var previous *line
	nothing := &request{}
	for _, l := range lines {
		switch {
		case l.Chore:
			l.request = nothing
		case previous != nil && slices.Equal(l.Flags, previous.Flags) && slices.Equal(l.Variables, previous.Variables) &&
			slices.EqualFunc(l.Commands, previous.Commands, slices.Equal):
			l.request = previous.request
		default:
			l.request, previous = b.requestOf(l), l
		}
	}
}

// checkShared fails if a line with no options of its own could never run.
func (b *batch) checkShared() error {
	r := b.requestOf(&line{})
	return cmp.Or(r.invalid, r.unfit)
}

func (b *batch) requestOf(l *line) *request {
	for _, flag := range l.Flags {
		if flag.TunesBatch() {
			return &request{invalid: fmt.Errorf("--%s is for the batch as a whole, and cannot be a line's", flag.Name)}
		}
	}
	spec, err := b.spec(l)
	if spec.Mode != cli.Run || spec.DryRun {
		err = errors.New("with these options, vramrun would not run the line's command")
	}
	if err != nil {
		return &request{invalid: err}
	}
	ceiling, unlimited := spec.Ceiling()
	r := &request{
		gpus: spec.GPUs, seen: spec.GPUsToSee(), mem: spec.Mem, auto: spec.MemAuto, exclusive: spec.Exclusive, timeLimit: spec.Time, grace: spec.Grace,
		driverTimeout: spec.DriverTimeout, ledgerDir: spec.LedgerDir, mps: spec.MPS, limited: !ceiling.IsZero(), unlimited: unlimited,
	}
	r.pool, r.unfit = b.runner.check(spec)
	r.unfit = cmp.Or(spec.Mistake(), r.unfit)
	return r
}

func problemsOf(lines []*line, mustFit bool) (problems []plan.Problem) {
	for _, l := range lines {
		err := l.request.invalid
		if err == nil && mustFit && !l.earlier {
			err = l.request.unfit
		}
		if err == nil {
			continue
		}
		for _, cause := range voice.Causes(err) {
			problems = append(problems, plan.Problem{Number: l.Number, Err: cause})
		}
	}
	return problems
}

// explain tells each different problem once, with the lines that have it. It is nil if there is none.
func (b *batch) explain(problems []plan.Problem) error {
	slices.SortStableFunc(problems, func(x, y plan.Problem) int { return cmp.Compare(x.Number, y.Number) })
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

// pending are the lines that this run is for, in order.
func (b *batch) pending() []*line {
	return slices.DeleteFunc(slices.Clone(b.lines), func(l *line) bool { return l.earlier })
}
