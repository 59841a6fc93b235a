package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"vramrun/internal/voice"
)

// changeable are the options that --change takes.
var changeable = []string{"mem", "limit", "time", "first", "jobs"}

// setTarget is for an option that names the job that a mode acts on.
func setTarget(mode Mode) func(*Options, string) error {
	return func(o *Options, text string) (err error) {
		o.Mode, o.Targets = max(o.Mode, mode), append(o.Targets, text)
		_, err = nonEmpty(text)
		return err
	}
}

// takeTargets takes the words after --cancel, --change or --follow.
func (p *parser) takeTargets(words []string) {
	o := &p.options
	if o.Targets[0] == "--name" && len(words) > 0 { // as in --cancel --name NAME
		o.Targets = o.Targets[1:]
	}
	switch o.Targets = append(o.Targets, words...); {
	case o.Mode != CancelJob && len(o.Targets) > 1:
		p.fail(fmt.Errorf("--%s takes one job and no command, but %q follows it", modeFlags[o.Mode], o.Targets[1]))
	case slices.ContainsFunc(words, func(word string) bool { return strings.HasPrefix(word, "-") }):
		p.fail(errors.New("options go before the jobs of --cancel"))
	case o.Mode == ChangeJob && len(o.Changes()) == 0:
		p.fail(voice.WithHint(errors.New("--change was given nothing to change"), "add -m, -l, -t or --first, or -j for a batch"))
	}
}

// Changes are the flags that --change passes on.
func (o Options) Changes() []Flag {
	return slices.DeleteFunc(slices.Clone(o.Flags), func(flag Flag) bool { return !slices.Contains(changeable, flag.Name) })
}

// EncodeFlags writes each as it would be typed.
func EncodeFlags(flags []Flag) (words []string) {
	for _, flag := range flags {
		words = append(words, flag.String())
	}
	return words
}

// Changed returns the options as they would be had these flags been typed last, under the site's rules of now.
func (o Options) Changed(flags []string, lookup func(string) (string, bool)) (Options, error) {
	next, err := Parse(slices.Concat(EncodeFlags(o.Flags), flags, []string{"--"}, o.Assignments, o.Command, o.Batch.Args), lookup)
	if err != nil {
		return o, err
	}
	// The site's other defaults may have changed too, and the run has acted on the old ones.
	o.Mem, o.MemAuto, o.Limit, o.Time, o.First, o.Batch.Jobs = next.Mem, next.MemAuto, next.Limit, next.Time, next.First, next.Batch.Jobs
	o.Flags, o.origins, o.Rules.MaxTime = next.Flags, next.origins, next.Rules.MaxTime
	return o, nil
}
