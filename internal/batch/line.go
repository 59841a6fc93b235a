package batch

import (
	"slices"
	"strings"
	"time"

	"vramrun/internal/batch/jobsfile"
	"vramrun/internal/batch/journal"
	"vramrun/internal/batch/link"
	"vramrun/internal/cli"
	"vramrun/launch"
)

const poolVariable = "CUDA_VISIBLE_DEVICES"

// line is one command, and what has become of it.
type line struct {
	jobsfile.Line
	key     string
	request *request
	// regrown are the flags that enlarge a retry's booking.
	regrown []cli.Flag

	// last is its latest record, from this run or an earlier one.
	last journal.Record
	// earlier is set if it had succeeded before this run.
	earlier bool
	// leftWithSlurm is set if the batch ended before its task did.
	leftWithSlurm bool
	// attempts counts its starts in every run, and failures those that failed in this one.
	attempts, failures int
}

// request is what lines with the same options have in common.
type request struct {
	// pool is the GPUs that it may use here: none on the CPU, or under Slurm.
	pool      []string
	gpus      int
	grace     time.Duration
	ledgerDir string
	// invalid is a mistake in the options, and unfit why they can never be granted.
	invalid, unfit error
}

func (l *line) status() journal.Status {
	switch l.last.Event {
	case journal.End:
		return l.last.Status
	case journal.Start:
		return journal.Interrupted
	default:
		return journal.NotRun
	}
}

// lendOptions turns the batch's flags into variables, so that a line's own
// flags win over them by the rule that any flag wins over a variable.
func (b *batch) lendOptions(env launch.Env) {
	var lent launch.Env
	for _, flag := range b.options.Flags {
		// A quiet batch still wants its logs to say what happened.
		if flag.TunesBatch() || flag.Name == "report" || flag.Name == "quiet" {
			continue
		}
		before, repeated := lent.Lookup(flag.Variable())
		if !repeated {
			b.lent = append(b.lent, flag.Variable())
		} else if flag.Accumulates() {
			flag.Value = before + "," + flag.Value
		}
		lent = lent.With(flag.Variable(), flag.Value)
	}
	env = env.Without(append([]string{cli.Flag{Name: "report"}.Variable(), cli.Flag{Name: "quiet"}.Variable(), link.SocketVariable, link.FilesVariable}, b.lent...)...)
	// A variable that lost to a flag must not come back as its equal.
	b.env = append(slices.DeleteFunc(env, func(entry string) bool {
		if !isOurs(entry) {
			return false
		}
		_, err := cli.Parse([]string{"true"}, append(slices.Clip(lent), entry).Get)
		return err != nil
	}), lent...)
}

func isOurs(entry string) bool {
	name, _, _ := strings.Cut(entry, "=")
	return strings.HasPrefix(name, "VRAMRUN_") && strings.Trim(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZ_") == ""
}

// arguments are those of the line's vramrun.
func (b *batch) arguments(l *line) []string {
	var args []string
	for _, flag := range slices.Concat(l.Flags, l.regrown) {
		args = append(args, flag.String())
	}
	return append(args, "--", b.shell, "-c", l.Script)
}

// environment is that of the line's vramrun, for the attempt that has this log.
func (b *batch) environment(l *line, log string) launch.Env {
	env := b.env
	for _, option := range []string{"trace", "plot"} {
		name := cli.Flag{Name: option}.Variable()
		if path, _ := env.Lookup(name); path != "" {
			env = env.With(name, ownPath(path, strings.TrimSuffix(log, logSuffix)))
		}
	}
	env = env.Assign(l.Variables)
	name := l.Name
	if given, _ := env.Lookup(cli.Flag{Name: "name"}.Variable()); given != "" || slices.ContainsFunc(l.Flags, func(f cli.Flag) bool { return f.Name == "name" }) {
		name = ""
	}
	return env.With(link.NameVariable, name).With(link.LentVariable, strings.Join(b.lent, ","))
}

// parse reads the line's options as its vramrun will.
func (b *batch) parse(l *line) (cli.Options, launch.Env, error) {
	env := b.environment(l, "")
	options, err := cli.Parse(b.arguments(l), env.Get)
	return options, env, err
}
