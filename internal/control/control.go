// Package control carries out --cancel, --change and --follow. It signals nobody: a job acts on what it is asked.
package control

import (
	"context"
	"errors"
	"fmt"

	"vramrun/internal/cli"
	"vramrun/internal/ledger"
	"vramrun/internal/lookup"
	"vramrun/internal/voice"
)

// Change returns once the job or the batch has taken the new options, or has refused them.
func Change(options cli.Options, v *voice.Voice) error {
	defer v.Flush()
	l := ledger.At(options.LedgerDir)
	finder, err := lookup.NewFinder(l, "--change")
	if err != nil {
		return err
	}
	t, err := finder.Live(options.Targets[0])
	if err != nil {
		return err
	}
	if t.Line != "" || t.InBatch.ID != "" {
		return cannot("change", t, voice.WithHint(errors.New("it is a line of a batch"), "change the batch, or cancel the line and add it with other options"))
	}
	answer, err := t.Ask(context.Background(), l, lookup.Question{Flags: cli.EncodeFlags(options.Changes())})
	if err != nil {
		return cannot("change", t, err)
	}
	v.Say("changed %s", t)
	for _, note := range answer.Notes {
		v.Say("%s", note)
	}
	return nil
}

// cannot leaves a refusal as the job has worded it.
func cannot(verb string, t lookup.Target, err error) error {
	if errors.As(err, new(lookup.Refusal)) {
		return err
	}
	return fmt.Errorf("cannot %s %s: %w", verb, t, err)
}
