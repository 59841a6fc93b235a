package cli

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-multierror"
	"github.com/spf13/pflag"

	"vramrun/internal/voice"
)

type parser struct {
	options  Options
	mistakes *multierror.Error
	// unreadable are the options whose values were mistakes.
	unreadable []string
	isLine     bool
}

// Parse resolves the arguments after the program's name, the variables, and any further
// layers. Its error gathers every mistake, and the Options then hold what could be read.
func Parse(args []string, lookup func(string) (string, bool), more ...Layer) (Options, error) {
	return (&parser{options: defaults()}).parse(args, lookup, more)
}

// ParseLine is Parse for a batch's line, whose layers are from its batch.
func ParseLine(args []string, lookup func(string) (string, bool), layers ...Layer) (Options, error) {
	return (&parser{options: defaults(), isLine: true}).parse(args, lookup, layers)
}

func (p *parser) parse(args []string, lookup func(string) (string, bool), more []Layer) (Options, error) {
	flags, words, syntaxErr := split(args)
	if slices.ContainsFunc(flags, func(f Flag) bool { return slices.Contains(targeted, f.Name) }) {
		flags, words, syntaxErr = splitTargets(args)
	}
	p.options.Flags = flags
	layers, mode := append(slices.Clone(more), Layer{FromFlag, flags}), modeOf(flags)
	// The variables tune runs, and a bad one must not keep anybody from --doctor.
	if mode <= RunBatch {
		layers = append(layers, Variables(lookup))
	}
	if mode < ShowCompletion {
		layers = p.withSite(layers, mode, lookup)
	}
	p.resolve(layers)
	if p.options.Mode == ShowStatus && p.options.Given("batch") {
		p.options.Mode = ShowBatch
		if logs, _ := lookup(VariableOf("logs")); logs != "" && !p.options.Given("logs") {
			p.options.Logs = logs // it says where the batch is
		}
	}
	if p.options.Mode == ShowHelp || p.options.Mode == ShowVersion {
		return p.options, nil
	}
	if p.options.Mode != ShowCompletion {
		p.readMachineVariables(lookup)
	}
	p.check()
	switch {
	case syntaxErr != nil:
		p.fail(syntaxErr) // where the command starts is then anyone's guess
	case p.options.Mode == Run:
		p.takeCommand(words)
	case p.options.Mode == RunBatch || p.options.Mode == ShowBatch:
		p.takeArguments(args, words)
	case p.options.Mode >= CancelJob && p.options.Mode <= FollowJob:
		p.takeTargets(words)
	case len(words) > 0:
		p.fail(fmt.Errorf("--%s takes no command, but %q follows it", modeFlags[p.options.Mode], words[0]))
	}
	return p.options, p.mistakes.ErrorOrNil()
}

// RunsCommand reports whether the arguments ask for a single run. It reads nothing else.
func RunsCommand(args []string) bool {
	flags, _, _ := split(args) // Parse reports a mistake
	return modeOf(flags) == Run
}

// modeOf is the mode that the flags ask for, which says what other layers apply.
func modeOf(flags []Flag) Mode {
	var asked Options
	for _, flag := range flags {
		if o, _ := optionNamed(flag.Name); o.reach == flagOnly {
			_ = o.set(&asked, flag.Value) // resolve reports the mistake
		}
	}
	if asked.Mode == ShowStatus && asked.Batch.File != "" {
		return ShowBatch
	}
	return asked.Mode
}

// withSite reads the site file, and adds its layer.
func (p *parser) withSite(layers []Layer, mode Mode, lookup func(string) (string, bool)) []Layer {
	o := &p.options
	o.Site = readSite(lookup)
	if p.isLine {
		var began Layer
		if at := slices.IndexFunc(layers, func(l Layer) bool { return l.Origin == FromSite }); at >= 0 {
			began = layers[at]
			layers = slices.Delete(layers, at, at+1)
		}
		o.appliedSite = o.Site.forLine(began)
	} else {
		o.appliedSite = o.Site.forMode(mode, lookup)
	}
	// A mistake stops new work, but not the steps of a job or a batch that is under way.
	if o.Site.Err != nil && mode <= RunBatch && !p.isLine && !isNested(lookup) {
		p.fail(o.Site.Err)
	}
	return append(layers, o.appliedSite.layer())
}

// Resolve is Parse without a command, for layers that have been read already. Only the machine's variables come from lookup.
func Resolve(lookup func(string) (string, bool), layers ...Layer) (Options, error) {
	p := &parser{options: defaults()}
	p.resolve(layers)
	p.readMachineVariables(lookup)
	p.check()
	return p.options, p.mistakes.ErrorOrNil()
}

func (p *parser) check() {
	p.reconcile()
	p.checkMode()
	p.checkBatch()
	p.checkBaseline()
}

// Inherited resolves the variables, and what is right in the site file, as they would apply to a run with no flags.
func Inherited(lookup func(string) (string, bool)) (Options, error) {
	p := &parser{options: defaults()}
	p.resolve([]Layer{Variables(lookup), readSite(lookup).forMode(Run, lookup).layer()})
	p.reconcile()
	return p.options, p.mistakes.ErrorOrNil()
}

func (p *parser) fail(err error) { p.mistakes = multierror.Append(p.mistakes, err) }

func (p *parser) apply(flag Flag, origin Origin) {
	o, known := optionNamed(flag.Name)
	var err error
	switch {
	case origin == FromSite && (isRule(flag) || flag.Name == fileSetting):
		err = p.options.Rules.set(flag)
	case !known:
		err = errors.New("this vramrun has no such option") // a later release submitted the Slurm task
	default:
		err = o.read(&p.options, flag.Value)
	}
	if o.Name == "completion" {
		p.options.Mode = max(p.options.Mode, ShowCompletion) // even for an unknown shell, no command is missing
	}
	p.options.origins[flag.Name] = origin
	if err != nil {
		p.unreadable = append(p.unreadable, flag.Name)
		p.fail(fmt.Errorf("%s: %w", p.options.Spell(flag.Name), err))
	}
}

// readMachineVariables reads the variables that describe the machine, and have no flag.
func (p *parser) readMachineVariables(lookup func(string) (string, bool)) {
	p.options.LedgerDir, _ = lookup("VRAMRUN_DIR")
	p.options.DriverTimeout = p.timeout("VRAMRUN_DRIVER_TIMEOUT", lookup)
	if p.options.Mode == RunBatch {
		p.options.Batch.PauseTimeout = p.timeout("VRAMRUN_PAUSE_TIMEOUT", lookup)
	}
}

// timeout is zero if the variable is not set.
func (p *parser) timeout(variable string, lookup func(string) (string, bool)) time.Duration {
	text, _ := lookup(variable)
	if text == "" {
		return 0
	}
	timeout, err := positiveDuration(text)
	if err != nil {
		p.fail(fmt.Errorf("%s: %w", variable, err))
	}
	return timeout
}

func (p *parser) takeCommand(words []string) {
	for len(words) > 0 && strings.Index(words[0], "=") > 0 {
		p.options.Assignments, words = append(p.options.Assignments, words[0]), words[1:]
	}
	p.options.Command = words
	if len(words) == 0 && !p.options.DryRun {
		p.fail(voice.WithHint(errors.New("no command given"), "try `vramrun -m 20G python train.py`, or `vramrun --help`"))
	}
	if p.options.Name == "" {
		p.options.Name = DefaultName(words)
	}
}

// LeadingFlags returns the options that args begin with, unjudged, and how many words they take.
func LeadingFlags(args []string) (flags []Flag, taken int, err error) {
	flags, words, err := split(args)
	return flags, len(args) - len(words), err
}

// flagSets are kept, since a batch splits the options of each of its lines. ParseAll sets no value in one.
var flagSets = sync.Pool{New: func() any { return newFlagSet() }}

func newFlagSet() *pflag.FlagSet {
	set := pflag.NewFlagSet("vramrun", pflag.ContinueOnError)
	set.SetInterspersed(false)
	set.SetOutput(io.Discard)
	for _, o := range AllOptions() {
		set.StringP(o.Name, o.Short, "", o.Help)
		if o.Argument() == "" {
			set.Lookup(o.Name).NoOptDefVal = "true"
		}
	}
	return set
}

// split separates the options from the words after them. It accepts any value, so that one bad value doesn't hide the next.
func split(args []string) (flags []Flag, words []string, err error) {
	if len(args) == 0 {
		return nil, nil, nil
	}
	set := flagSets.Get().(*pflag.FlagSet)
	defer flagSets.Put(set)
	return splitWith(set, args)
}

func splitWith(set *pflag.FlagSet, args []string) (flags []Flag, words []string, err error) {
	err = set.ParseAll(args, func(flag *pflag.Flag, value string) error {
		flags = append(flags, Flag{flag.Name, value})
		return nil
	})
	if err != nil {
		return flags, nil, explainSyntax(err)
	}
	return flags, set.Args(), nil
}

func explainSyntax(err error) error {
	var unknown *pflag.NotExistError
	if !errors.As(err, &unknown) {
		return voice.WithHint(err, "see `vramrun --help`")
	}
	if unknown.GetSpecifiedShortnames() != "" {
		return voice.WithHint(fmt.Errorf("unknown option -%s", unknown.GetSpecifiedName()), "see `vramrun --help`")
	}
	typed := unknown.GetSpecifiedName()
	err = fmt.Errorf("unknown option --%s", typed)
	for _, o := range AllOptions() {
		if resembles(typed, o.Name) {
			return voice.WithHint(err, "did you mean --%s?", o.Name)
		}
	}
	return voice.WithHint(err, "see `vramrun --help`")
}

func resembles(typed, name string) bool {
	return strings.HasPrefix(name, typed) || strings.HasPrefix(typed, name) || letters(typed) == letters(name)
}

// letters is the same for words that differ in order, doubling or punctuation.
func letters(word string) string {
	runes := []rune(strings.NewReplacer("-", "", "_", "").Replace(word))
	slices.Sort(runes)
	return string(slices.Compact(runes))
}
