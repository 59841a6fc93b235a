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

// targeted are the options whose mode acts on other jobs.
var targeted = []string{"cancel", "change", "follow"}

// noTarget is the value of such an option whose jobs are words of their own.
const noTarget = "\x00"

func setTarget(mode Mode) func(*Options, string) error {
	return func(o *Options, text string) error {
		if o.Mode = max(o.Mode, mode); text != noTarget {
			o.Targets = append(o.Targets, text)
		}
		return nil
	}
}

// splitTargets is split for such a mode. It runs no command, so its jobs may stand anywhere among the options.
func splitTargets(args []string) (flags []Flag, words []string, err error) {
	set := newFlagSet()
	set.SetInterspersed(true)
	for _, name := range append([]string{"name"}, targeted...) {
		set.Lookup(name).NoOptDefVal = noTarget
	}
	flags, words, err = splitWith(set, args)
	return slices.DeleteFunc(flags, func(f Flag) bool { return f == Flag{"name", noTarget} }), words, err // as in --cancel --name NAME
}

func (p *parser) takeTargets(words []string) {
	o := &p.options
	switch o.Targets = append(o.Targets, words...); {
	case len(o.Targets) == 0 || slices.ContainsFunc(o.Targets, func(word string) bool { return strings.TrimSpace(word) == "" }):
		p.fail(fmt.Errorf("--%s needs the id or the name of a job", modeFlags[o.Mode]))
	case o.Mode != CancelJob && len(o.Targets) > 1:
		p.fail(fmt.Errorf("--%s takes one job and no command, but %q follows it", modeFlags[o.Mode], o.Targets[1]))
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
