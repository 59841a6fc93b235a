package cli

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"vramrun/internal/voice"
)

// BatchOptions are the options of --batch.
type BatchOptions struct {
	// File is "-" for stdin.
	File string
	// Args are a script's.
	Args []string
	// Jobs is 0 for as many as fit.
	Jobs    int
	Resume  bool
	Retries int
	Halt    bool
	Slurm   bool
	// Parallel lets a script's independent commands overlap.
	Parallel bool
	// PauseTimeout is how long a fault of the machine may last, or zero for the default.
	PauseTimeout time.Duration
}

var batchGroup = Group{"A file of commands", []Option{
	{Name: "batch", Value: "FILE", reach: flagOnly, Help: "run a script, or each line of a list, as jobs",
		set: func(o *Options, text string) (err error) {
			o.Mode = max(o.Mode, RunBatch)
			o.Batch.File, err = nonEmpty(text)
			return err
		}},
	{Name: "jobs", Short: "j", Value: "N", reach: private, Help: "at most N lines at once (default: as many as fit)",
		set: func(o *Options, text string) (err error) { o.Batch.Jobs, err = countFrom(1, text); return }},
	{Name: "parallel", reach: private, Help: "let the turns of a script's loops run side by side",
		set: func(o *Options, text string) (err error) { o.Batch.Parallel, err = parseSwitch(text); return }},
	{Name: "resume", reach: private, Help: "run only the lines that have not succeeded",
		set: func(o *Options, text string) (err error) { o.Batch.Resume, err = parseSwitch(text); return }},
	{Name: "retries", Value: "N", reach: private, Minor: true, Help: "run a failed line up to N more times",
		set: func(o *Options, text string) (err error) { o.Batch.Retries, err = countFrom(0, text); return }},
	{Name: "halt", reach: private, Minor: true, Help: "start nothing after a failure",
		set: func(o *Options, text string) (err error) { o.Batch.Halt, err = parseSwitch(text); return }},
	{Name: "slurm", reach: private, Minor: true, Help: "submit the lines as a Slurm job array",
		set: func(o *Options, text string) (err error) { o.Batch.Slurm, err = parseSwitch(text); return }},
}}

func countFrom(least int, text string) (int, error) {
	count, err := strconv.Atoi(text)
	if err != nil || count < least {
		return 0, fmt.Errorf("%q is not a count; give a number from %d", text, least)
	}
	return count, nil
}

// checkBatch refuses what makes no sense for a file of commands, or without one.
func (p *parser) checkBatch() {
	if p.options.Mode == RunBatch && p.options.Batch.Slurm && p.options.origins["devices"] == FromFlag {
		p.fail(voice.WithHint(errors.New("--devices does not go with --slurm, which chooses the GPUs"),
			"for one kind of GPU, set SBATCH_GRES, as in gpu:a100:1"))
	}
	for _, o := range batchGroup.Options {
		if p.options.Mode == Run && p.options.origins[o.Name] == FromFlag {
			p.fail(fmt.Errorf("--%s goes only with --batch", o.Name))
		}
	}
	if p.options.Mode == Run && p.options.origins["logs"] == FromFlag && !p.options.Detach {
		p.fail(errors.New("--logs goes only with --batch or --detach"))
	}
}

// takeArguments refuses one that looks meant for vramrun, as a late --dry-run is, unless a -- has come before them.
func (p *parser) takeArguments(args, words []string) {
	p.options.Batch.Args = words
	if before := len(args) - len(words) - 1; before >= 0 && args[before] == "--" {
		return
	}
	for _, word := range words {
		name, _, _ := strings.Cut(word, "=")
		if flag, long := strings.CutPrefix(name, "--"); long && (Flag{Name: flag}.TunesBatch() || flag == "dry-run" || flag == "status") {
			p.fail(voice.WithHint(fmt.Errorf("%s follows the script's arguments", name), "put it before them; if it is the script's, put -- before them"))
		}
	}
}

// TunesBatch reports whether the flag is about a batch as a whole, and so means nothing to a line.
func (f Flag) TunesBatch() bool {
	return f.Name == "logs" || f.Name == "detach" || f.Name == "after" || slices.ContainsFunc(batchGroup.Options, func(o Option) bool { return o.Name == f.Name })
}
