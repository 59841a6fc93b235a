package lookup

import (
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/go-multierror"

	"vramrun/internal/ledger"
	"vramrun/internal/voice"
)

// After is the runs of --after that have yet to succeed.
type After struct {
	runs  []*Run
	voice *voice.Voice
	began time.Time
}

// FindAfter fails for each word that names no run, and if a run has failed already. It returns nil for no words.
func FindAfter(l *ledger.Ledger, words []string, v *voice.Voice) (*After, error) {
	if len(words) == 0 {
		return nil, nil
	}
	finder, err := NewFinder(l, "--after")
	if err != nil {
		return nil, err
	}
	a := &After{voice: v, began: time.Now()}
	var mistakes *multierror.Error
	for _, word := range words {
		run, err := finder.Run(word)
		if mistakes = multierror.Append(mistakes, err); err == nil && !slices.Contains(a.Labels(), run.Label()) {
			a.runs = append(a.runs, run)
		}
	}
	if err := mistakes.ErrorOrNil(); err != nil {
		return nil, err
	}
	if err := a.Check(); err != nil {
		return nil, err
	}
	for _, run := range a.runs {
		v.Say("waiting for %s to succeed", run)
	}
	return a, nil
}

// Labels are for --status. There are none once every run has succeeded.
func (a *After) Labels() (labels []string) {
	if a != nil {
		for _, run := range a.runs {
			labels = append(labels, run.Label())
		}
	}
	return labels
}

// Check drops the runs that have succeeded, and fails if one has ended otherwise.
func (a *After) Check() error {
	for _, run := range slices.Clone(a.runs) {
		over, err := run.Check()
		if err == nil && !over {
			continue
		}
		code := 0
		if err == nil {
			code, err = run.Status()
		}
		switch {
		case err != nil:
			return fmt.Errorf("not started: %w", err)
		case code != 0 && run.Record.Log != nil:
			return voice.WithHint(fmt.Errorf("not started: %s", run.Ending()), "its log is %s", *run.Record.Log)
		case code != 0:
			return fmt.Errorf("not started: %s", run.Ending())
		}
		if job := run.Record; run.Live || job.Directory == nil {
			a.voice.Say("%s", run.Ending())
		} else { // a name may have found a run of long ago
			a.voice.Say("%s at %s %s", run.Ending(), job.EndedAt.Local().Format(time.DateTime), voice.Invocation(nil, *job.Directory))
		}
		a.runs = slices.DeleteFunc(a.runs, func(other *Run) bool { return other == run })
	}
	return nil
}

// Due is when to Check again.
func (a *After) Due() <-chan time.Time { return time.After(Pause(time.Since(a.began))) }
