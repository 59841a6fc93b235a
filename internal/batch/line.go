package batch

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"vramrun/internal/batch/journal"
	"vramrun/internal/batch/link"
	"vramrun/internal/batch/plan"
	"vramrun/internal/batch/script"
	"vramrun/internal/batch/shell"
	"vramrun/internal/cli"
	"vramrun/internal/job"
	"vramrun/internal/launcher"
	"vramrun/internal/units"
	"vramrun/launch"
)

const poolVariable = shell.PoolVariable

// line is one command, and what has become of it.
type line struct {
	plan.Line
	// place is its index among the lines.
	place int
	// chainedBefore is 0, or stands for its Before under -j 1.
	chainedBefore int
	// job is nil in a list. Dropped is set once it has been told to stop, by the script or else by --cancel.
	job                *script.Job
	dropped, cancelled bool
	// latestJob is the id of its latest attempt to have started.
	latestJob string
	key       string
	request   *request
	// regrown are the flags that enlarge a retry's booking.
	regrown []cli.Flag
	// given is its size before any regrowth, and followed the peak of others that it has last been sized by.
	given    units.Size
	followed int64
	// lesson is nil until it has been needed.
	lesson *lesson
	// restarts counts how often it has been stopped as a filler.
	restarts int
	// misjudged counts its failures that were put down to a guess. After them its guess is no less than least, or it takes a GPU whole.
	misjudged  int
	least      int64
	takesWhole bool

	// last is its latest record, from this run or an earlier one.
	last journal.Record
	// earlier is set if it was done before this run.
	earlier bool
	// released is set once it waits for no other line, and over once this run is done with it.
	released, over bool
	// adopted is set while an earlier run's task stands for it.
	adopted bool
	// leftWithSlurm is set if the batch ended before its task did.
	leftWithSlurm bool
	// now is set only by --status, for a line that a running batch has not finished with.
	now journal.Status
	// attempts counts its starts in every run, and failures those that failed in this one.
	attempts, failures int
	// excused counts the failures of its command that were put down to the machine.
	excused int
	// failedOn has the UUIDs of its failed attempts' GPUs, latest first.
	failedOn []string
	// impatient is set once it has waited in vain for another GPU. It then avoids only those that have been named as bad.
	impatient bool
}

// request is what the batch needs to know of a line's options.
type request struct {
	// pool is the GPUs that it may use here: none on the CPU, or under Slurm.
	pool []string
	// seen counts the GPUs up to the last that its command names.
	gpus, seen int
	mem        units.Size
	// auto is set for -m auto.
	auto, exclusive bool
	// timeLimit is 0 for none.
	timeLimit, grace time.Duration
	driverTimeout    time.Duration
	ledgerDir        string
	mps              bool
	// invalid is a mistake in the options, and unfit why they can never be granted.
	invalid, unfit error
	// limited is set if it is to have a ceiling, and unlimited says why it has lost one.
	limited   bool
	unlimited error
}

// alike reports whether a booking that suits one would suit the other.
func (r *request) alike(other *request) bool {
	return r.gpus == other.gpus && r.mem == other.mem && r.exclusive == other.exclusive && slices.Equal(r.pool, other.pool)
}

// id is what people know a line by: 7, or 7.2 for the second job of line 7.
func (l *line) id() string { return lineID(l.Number, l.Turn) }

func lineID(number, turn int) string {
	if turn == 0 {
		return strconv.Itoa(number)
	}
	return fmt.Sprintf("%d.%d", number, turn)
}

// programs names what it runs, which tells one stage from another.
func (l *line) programs() string {
	var programs []string
	for _, command := range l.Commands {
		programs = append(programs, shell.ProgramOf(command))
	}
	return strings.Join(slices.Compact(programs), "\n")
}

// before is the first stage that waits for it, or 0.
func (l *line) before() int { return cmp.Or(l.chainedBefore, l.Before) }

// isDone reports whether it will not run again in this batch.
func (l *line) isDone() bool { return l.over || l.earlier }

// isOnce is true of a script's job whose input can't be read again.
func (l *line) isOnce() bool { return l.job != nil && l.job.Once }

func (l *line) status() journal.Status {
	if l.now != "" {
		return l.now
	}
	switch l.last.Event {
	case journal.End:
		return l.last.Status
	case journal.Start:
		return journal.Interrupted
	default:
		return journal.NotRun
	}
}

// sharedFlags are those of the batch's flags that go to each line as they are.
func sharedFlags(options cli.Options) []cli.Flag {
	return slices.DeleteFunc(slices.Clone(options.Flags), func(flag cli.Flag) bool {
		return flag.TunesBatch() || slices.Contains([]string{"report", "notify", "quiet", "dry-run", "trace", "plot"}, flag.Name)
	})
}

// layers are the line's settings between the inherited variables and its own flags, for the attempt that has this log.
func (b *batch) layers(l *line, log string) []cli.Layer {
	var name []cli.Flag
	if l.Name != "" {
		// As a default it replaces the shell's name, but is no --name, which lines would share a history by.
		name = []cli.Flag{{Name: "name", Value: l.Name}}
	}
	shared := slices.Clip(b.shared)
	for _, output := range []cli.Flag{{Name: "trace", Value: b.options.Trace}, {Name: "plot", Value: b.options.Plot}} {
		if output.Value != "" {
			shared = append(shared, cli.Flag{Name: output.Name, Value: ownPath(output.Value, strings.TrimSuffix(log, logSuffix))})
		}
	}
	return []cli.Layer{{Origin: cli.FromDefault, Flags: name}, b.options.SiteForLines(), {Origin: cli.FromBatchFlag, Flags: shared}, cli.Assigned(l.Variables)}
}

// arguments are those of the line's vramrun, for the attempt that has this log.
func (b *batch) arguments(l *line, log string) []string {
	return slices.Concat(cli.EncodeFlags(l.Flags), cli.EncodeFlags(l.regrown), []string{"--"}, b.command(l, log))
}

// environment is that of the line's vramrun, for the attempt that has this log.
func (b *batch) environment(l *line, log string) launch.Env {
	return link.WithArguments(link.WithPrograms(b.env.Assign(l.Variables), b.runs(l)), b.arguments(l, log)).With(link.LayersVariable, link.EncodeLayers(b.layers(l, log))).
		With(link.BatchVariable, b.id+" "+b.label(l)).With(link.HistoryVariable, string(b.historyKey(l)))
}

// spec resolves the line's settings as its vramrun will. Its Env has only what a check reads,
// since a long file can't afford a search of the whole environment for each line.
func (b *batch) spec(l *line) (job.Spec, error) {
	env := b.checkedEnv.Assign(l.Variables)
	own := cli.Layer{Origin: cli.FromFlag, Flags: slices.Concat(l.Flags, l.regrown)}
	options, err := cli.Resolve(env.Lookup, append(b.layers(l, ""), b.inherited, own)...)
	options.Line = new(b.runs(l))
	return job.NewSpec(options, env), err
}

// runs is what the table of launchers is told of the line.
func (b *batch) runs(l *line) launcher.Line {
	return launcher.Line{Commands: l.Commands, Script: b.isScript, OwnList: b.isScript && l.pool() != ""}
}

// prepareSpecs works out what all lines' settings have in common, once the runner has settled their environment.
func (b *batch) prepareSpecs() {
	b.shared, b.inherited = sharedFlags(b.options), cli.Variables(b.env.Lookup)
	b.checkedEnv = slices.DeleteFunc(slices.Clone(b.env), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return name != "PATH" && name != poolVariable && name != "CUDA_DEVICE_ORDER" && !strings.HasPrefix(name, "VRAMRUN_") && !strings.HasPrefix(name, "PET_")
	})
}
