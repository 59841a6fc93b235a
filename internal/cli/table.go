package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"

	"vramrun/guard"
	"vramrun/internal/units"
	"vramrun/internal/voice"
	selector "vramrun/select"
	"vramrun/watch"
)

// reach limits where an option can be set. By default it has a variable, which a nested run sees too.
type reach int

const (
	// private options have a variable that is kept from the command.
	private reach = iota + 1
	flagOnly
)

// Option describes one option.
type Option struct {
	Name, Short string
	// Value names the argument in help, and FILE, DIR and KINDS say how to complete it. A switch has neither it nor Choices.
	Value   string
	Choices []string
	Help    string
	// Minor options are left out of --help, so that it fits a screen.
	Minor bool
	reach reach
	set   func(*Options, string) error
}

// Group is options that help and the man page show together.
type Group struct {
	Title   string
	Options []Option
}

// Groups is the table of options.
var Groups = []Group{
	{"Choosing GPUs", []Option{
		{Name: "mem", Short: "m", Value: "SIZE", reach: private, Help: "memory to book on each GPU, or auto (default: whole GPU)", set: setMem},
		{Name: "gpus", Short: "n", Value: "N", reach: private, Help: "how many GPUs, or all (default 1)", set: setGPUs},
		{Name: "devices", Short: "d", Value: "LIST", Help: "only these GPUs: indices, ranges or UUIDs",
			set: func(o *Options, text string) (err error) { o.Devices, err = selector.ParseDeviceList(text); return }},
		{Name: "model", Value: "TEXT", Minor: true, Help: "only GPUs whose name contains TEXT",
			set: func(o *Options, text string) (err error) { o.Model, err = nonEmpty(text); return }},
		{Name: "exclusive", Minor: true, Help: "an idle GPU, held whole, even with --mem",
			set: func(o *Options, text string) (err error) { o.Exclusive, err = parseSwitch(text); return }},
		{Name: "policy", Choices: []string{"auto", "spread", "pack"}, Minor: true, Help: "by room and load, by most room, or the tightest fit",
			set: func(o *Options, text string) error { o.Policy = Policy(text); return nil }},
		{Name: "wait", Short: "w", Value: "DURATION", Help: "give up after this long; 0 doesn't wait",
			set: func(o *Options, text string) (err error) { o.Wait, err = units.ParseDuration(text); return }},
		{Name: "first", reach: private, Minor: true, Help: "go ahead of your own waiting jobs",
			set: func(o *Options, text string) (err error) { o.First, err = parseSwitch(text); return }},
		{Name: "yield", reach: private, Minor: true, Help: "use any free room; stop and run again when a job needs it",
			set: func(o *Options, text string) (err error) { o.Yield, err = parseSwitch(text); return }},
		{Name: "cpu-fallback", Minor: true, Help: "run anyway on a machine with no GPU",
			set: func(o *Options, text string) (err error) { o.CPUFallback, err = parseSwitch(text); return }},
		{Name: "ids", Choices: []string{"auto", "index", "uuid"}, Minor: true, Help: "how CUDA_VISIBLE_DEVICES names the GPUs",
			set: func(o *Options, text string) error { o.IDs = IDStyle(text); return nil }},
		{Name: "dry-run", Minor: true, Help: "print the command's variables, or a --batch's jobs; book nothing",
			set: func(o *Options, text string) (err error) { o.DryRun, err = parseSwitch(text); return }},
	}},
	{"Limits and checks", []Option{
		{Name: "time", Short: "t", Value: "DURATION", reach: private, Help: "stop the job after this long; it may then start sooner", set: setTime},
		{Name: "limit", Short: "l", Value: "SIZE", reach: private, Help: "ceiling on each GPU; alone, also the --mem",
			set: func(o *Options, text string) (err error) { o.Limit, err = units.ParseSize(text); return }},
		{Name: "enforce", Choices: []string{"auto", "alloc", "poll", "warn"}, Minor: true, Help: "how the ceiling is held",
			set: func(o *Options, text string) error { o.Enforce = guard.Mode(text); return nil }},
		{Name: "grace", Value: "DURATION", Minor: true, Help: "from TERM to KILL when stopping a job (30s; 5s at the ceiling)",
			set: func(o *Options, text string) (err error) {
				o.Grace, err = units.ParseDuration(text)
				o.CeilingGrace = o.Grace
				return err
			}},
		{Name: "interval", Value: "DURATION", Minor: true, Help: "between samples (default: adaptive)",
			set: func(o *Options, text string) (err error) { o.Interval, err = positiveDuration(text); return }},
		{Name: "idle-after", Value: "DURATION", Minor: true, Help: "when an idle job becomes a finding (10m)",
			set: func(o *Options, text string) (err error) { o.IdleAfter, err = positiveDuration(text); return }},
		{Name: "reap", Minor: true, Help: "stop what the command leaves holding GPU memory",
			set: func(o *Options, text string) (err error) { o.Reap, err = parseSwitch(text); return }},
		{Name: "baseline", Value: "FILE", reach: private, Minor: true, Help: "compare the peak with that in an earlier --report", set: setBaseline},
		{Name: "tolerance", Value: "AMOUNT", Minor: true, Help: "how far the peak may rise above the baseline's (10%)",
			set: func(o *Options, text string) (err error) { o.Tolerance, err = units.ParseTolerance(text); return }},
		{Name: "fail-on", Value: "KINDS", Help: "exit 122 on these findings", set: addKinds(func(o *Options) *watch.Kinds { return &o.FailOn })},
		{Name: "stop-on", Value: "KINDS", Minor: true, Help: "stop the job on these findings, and exit 122", set: addKinds(func(o *Options) *watch.Kinds { return &o.StopOn })},
		{Name: "ignore", Value: "KINDS", Minor: true, Help: "say nothing of these findings", set: addKinds(func(o *Options) *watch.Kinds { return &o.Ignore })},
	}},
	{"While you are away", []Option{
		{Name: "name", Value: "TEXT", Help: "what you and others know the job by", set: setName},
		{Name: "detach", reach: flagOnly, Help: "go on in the background, and print the job's id",
			set: func(o *Options, text string) (err error) { o.Detach, err = parseSwitch(text); return }},
		{Name: "after", Value: "JOB", reach: flagOnly, Help: "join the queue once that job has succeeded",
			set: func(o *Options, text string) (err error) {
				o.After = append(o.After, text)
				_, err = nonEmpty(text)
				return err
			}},
		{Name: "logs", Value: "DIR", reach: private, Minor: true, Help: "for a detached job's log, or a batch's logs and journal",
			set: func(o *Options, text string) (err error) { o.Logs, err = nonEmpty(text); return }},
		{Name: "notify", Value: "COMMAND", reach: private, Help: "run this at the start, at each finding and at the end",
			set: func(o *Options, text string) error { o.Notify = strings.TrimSpace(text); return nil }},
	}},
	mpsGroup,
	{"Output", []Option{
		{Name: "report", Value: "FILE", reach: private, Help: "write the result as JSON; %j is the job's id",
			set: func(o *Options, text string) (err error) { o.Report, err = nonEmpty(text); return }},
		{Name: "trace", Value: "FILE", reach: private, Minor: true, Help: "stream the samples as CSV",
			set: func(o *Options, text string) (err error) { o.Trace, err = nonEmpty(text); return }},
		{Name: "plot", Value: "FILE", reach: private, Minor: true, Help: "draw memory over time as SVG",
			set: func(o *Options, text string) (err error) { o.Plot, err = nonEmpty(text); return }},
		{Name: "quiet", Short: "q", Minor: true, Help: "errors only", set: setLevel(voice.Quiet)},
		{Name: "verbose", Short: "v", Minor: true, Help: "also the reason for each choice", set: setLevel(voice.Verbose)},
	}},
	batchGroup,
	{"Instead of a command", []Option{
		{Name: "status", reach: flagOnly, Help: "show the GPUs, who holds what, and the queue", set: setMode(ShowStatus)},
		{Name: "follow", Value: "JOB", reach: flagOnly, Help: "print a job's log as it grows, and exit with its status", set: setTarget(FollowJob)},
		{Name: "change", Value: "JOB", reach: flagOnly, Help: "give a waiting job another -m, -t or --first; a batch -j", set: setTarget(ChangeJob)},
		{Name: "cancel", Value: "JOB", reach: flagOnly, Help: "stop jobs or batches of yours, by their ids or names", set: setTarget(CancelJob)},
		{Name: "history", reach: flagOnly, Help: "list your ended jobs", set: setMode(ShowHistory)},
		{Name: "usage", reach: flagOnly, Minor: true, Help: "sum each user's GPU-hours and waits", set: setMode(ShowUsage)},
		{Name: "since", Value: "DURATION", reach: flagOnly, Minor: true, Help: "how far back --history or --usage looks",
			set: func(o *Options, text string) (err error) { o.Since, err = positiveDuration(text); return }},
		{Name: "doctor", reach: flagOnly, Help: "check this machine, with a remedy for each problem", set: setMode(ShowDoctor)},
		{Name: "selftest", reach: flagOnly, Minor: true, Help: "try vramrun on a GPU here: books 2 GiB for under 30s", set: setMode(RunSelftest)},
		{Name: "json", reach: flagOnly, Minor: true, Help: "print the answer as JSON",
			set: func(o *Options, text string) (err error) { o.JSON, err = parseSwitch(text); return }},
		{Name: "prometheus", reach: flagOnly, Minor: true, Help: "--status in Prometheus's text format",
			set: func(o *Options, text string) (err error) { o.Prometheus, err = parseSwitch(text); return }},
		{Name: "watch", reach: flagOnly, Minor: true, Help: "keep refreshing --status",
			set: func(o *Options, text string) (err error) { o.Watch, err = parseSwitch(text); return }},
		{Name: "completion", Value: "SHELL", Choices: []string{"bash", "zsh", "fish"}, reach: flagOnly, Minor: true, Help: "print the shell's completion script",
			set: func(o *Options, text string) error { o.Mode, o.Shell = max(o.Mode, ShowCompletion), text; return nil }},
		{Name: "help", Short: "h", reach: flagOnly, Minor: true, Help: "show a summary of the options", set: setMode(ShowHelp)},
		{Name: "version", reach: flagOnly, Minor: true, Help: "show the version and the commit", set: setMode(ShowVersion)},
	}},
}

// AllOptions is the table without its groups.
var AllOptions = sync.OnceValue(func() (all []Option) {
	for _, g := range Groups {
		all = append(all, g.Options...)
	}
	return all
})

func optionNamed(name string) (Option, bool) {
	for _, o := range AllOptions() {
		if o.Name == name {
			return o, true
		}
	}
	return Option{}, false
}

// read checks a value, and sets the option to it.
func (o Option) read(options *Options, text string) error {
	if o.Choices != nil && !slices.Contains(o.Choices, text) {
		return fmt.Errorf("%q is not one of %s", text, strings.Join(o.Choices, ", "))
	}
	return o.set(options, text)
}

// Argument is a placeholder such as FILE, or the choices as a|b. It is empty for a switch.
func (o Option) Argument() string { return cmp.Or(o.Value, strings.Join(o.Choices, "|")) }

// Spellings are the option's short form, if it has one, and its long form.
func (o Option) Spellings() []string {
	if o.Short == "" {
		return []string{"--" + o.Name}
	}
	return []string{"-" + o.Short, "--" + o.Name}
}

// Variable is empty for an option that has none.
func (o Option) Variable() string {
	if o.reach == flagOnly {
		return ""
	}
	return VariableOf(o.Name)
}

// PrivateVariables are kept from the command, so that a nested run doesn't
// inherit its parent's sizes, counts, time limit, baseline and output paths.
func PrivateVariables() []string {
	var names []string
	for _, o := range AllOptions() {
		if o.reach == private {
			names = append(names, o.Variable())
		}
	}
	return names
}
