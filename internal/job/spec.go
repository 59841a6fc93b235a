package job

import (
	"cmp"
	"os"
	"strings"
	"time"

	"vramrun/internal/cli"
	"vramrun/internal/history"
	"vramrun/internal/launcher"
	"vramrun/internal/ledger"
	"vramrun/internal/proc"
	"vramrun/internal/units"
	"vramrun/internal/voice"
	"vramrun/launch"
	selector "vramrun/select"
)

// Spec is all that is known of a job before any GPU is looked at.
type Spec struct {
	cli.Options
	ID string
	// Env is the command's, before the booking's variables are added.
	Env launch.Env
	// Path is the command's program.
	Path string
	// RecalledPeak is what --mem auto is based on, or 0.
	RecalledPeak int64
	// Typical is how long earlier runs took, or 0.
	Typical time.Duration

	// vacated is the booking of a filler's last run.
	vacated []ledger.Share
	// gate is nil without --baseline.
	gate *gate
	// wants is what the command's words ask for, less what the options override.
	wants      launcher.Wants
	containers containers
}

// resolve fails if the command can't be run. The Spec is then still good for a report.
func resolve(id string, options cli.Options, g *gate) (Spec, error) {
	env := launch.Env(os.Environ()).Without(cli.PrivateVariables()...).Assign(options.Assignments)
	if os.Getenv(cli.SiteVariable) != "" && options.Rules.File != "" && env.Get(cli.SiteVariable) == os.Getenv(cli.SiteVariable) {
		env = env.With(cli.SiteVariable, options.Rules.File) // a nested run may start in another directory
	}
	spec := NewSpec(options, env)
	spec.ID, spec.gate = id, g
	if len(options.Command) == 0 {
		return spec, nil
	}
	var err error
	spec.Path, err = launch.Resolve(options.Command[0], env)
	switch name := options.Command[0]; {
	case err == nil:
		err = cmp.Or(spec.checkMultiplexer(), spec.Mistake())
	case strings.HasPrefix(name, "-"):
		err = voice.WithHint(err, "vramrun's options go before any NAME=VALUE and the command")
	case strings.ContainsAny(name, " \t"):
		err = voice.WithHint(err, "give the command and its arguments as separate words, or use sh -c '…'")
	case name == "status" || name == "doctor" || name == "help" || name == "version":
		err = voice.WithHint(err, "did you mean `vramrun --%s`?", name)
	}
	return spec, err
}

// command is what to start. A line's is a shell, whose text is not for other users to see.
func (s Spec) command(env launch.Env) launch.Command {
	command := launch.Command{Path: s.Path, Args: s.Command, Env: env}
	if s.InBatch.ID != "" {
		return command.WithTextHidden()
	}
	return command
}

// Request is what the job asks of selection, apart from MPS.
func (s Spec) Request() selector.Request {
	request := selector.Request{
		ID: s.ID, Name: s.Name, InBatch: s.InBatch, Outer: os.Getenv(proc.JobVariable),
		Mem: s.Mem, Exclusive: s.Exclusive, Count: s.GPUs, Pack: s.Policy == cli.Pack, Auto: s.Policy == cli.AutoPolicy,
		Wait: s.Wait, First: s.First, TimeLimit: s.longestRun(), Typical: s.Typical,
		Short: s.isShort(), Filler: s.Yield, Restarts: s.Restarts, Vacated: s.vacated,
		Devices: s.Devices, Model: s.Model, Avoid: s.Avoid, ByIndex: s.IDs == cli.IndexIDs, Allocation: slurmAllocation(),
		FastestFirst: s.Env.Get("CUDA_DEVICE_ORDER") == "FASTEST_FIRST", Rules: s.SelectionRules(),
		Names: s.wants.Names, Takes: s.wants.Share, AtMost: !s.Given("gpus") && (s.wants.Count != 0 || s.wants.Names.Text != ""),
	}
	if s.RecalledPeak > 0 {
		request.Mem, request.Least = units.Size{Bytes: history.Booking(s.RecalledPeak)}, s.RecalledPeak
		request.Guessed = s.isGuessed()
	}
	// A --mem that overrides the limit is not bound by it. One that is a guess, or is overridden, comes down to it.
	if !s.Limit.IsZero() && (s.MemAuto || !s.Overrides("mem", "limit")) {
		request.MemoryLimit, request.MemYields = s.Limit, s.MemAuto || s.Overrides("limit", "mem")
	}
	if visible, set := s.Env.Lookup(visibleVariable); set {
		request.Visible = &visible
	}
	if s.Line != nil && s.Line.OwnList && s.wants.Names.Physical != nil {
		request.Visible = request.Allocation // as under bash, the launcher's option wins over the script's list
	}
	return request
}

// slurmAllocation is the CUDA_VISIBLE_DEVICES that Slurm gave, or nil.
func slurmAllocation() *string {
	if visible, set := os.LookupEnv(visibleVariable); set && os.Getenv("SLURM_JOB_ID") != "" {
		return &visible
	}
	return nil
}
