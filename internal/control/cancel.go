package control

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/go-multierror"

	"vramrun/internal/cli"
	"vramrun/internal/ledger"
	"vramrun/internal/lookup"
	"vramrun/internal/proc"
	"vramrun/internal/units"
	"vramrun/internal/voice"
)

const (
	checkEvery = 20 * time.Millisecond
	// slowStop is when the wait is worth a line.
	slowStop = 3 * time.Second
	// exitTimeout is how long a vramrun that has left the ledger gets to write its report.
	exitTimeout = 3 * time.Second
)

// Cancel returns when each job has gone, or it is known why it has not. As with kill, a bad word spares no other's job.
func Cancel(options cli.Options, v *voice.Voice) error {
	defer v.Flush()
	l := ledger.At(options.LedgerDir)
	finder, err := lookup.NewFinder(l, "--cancel")
	if err != nil {
		return err
	}
	var failures *multierror.Error
	var targets []lookup.Target
	for _, word := range options.Targets {
		t, err := finder.Live(word)
		if failures = multierror.Append(failures, err); err == nil && !slices.ContainsFunc(targets, func(other lookup.Target) bool { return other.Label() == t.Label() }) {
			targets = append(targets, t)
		}
	}
	// All are asked before any is waited for, and waiters first, so that none starts in the room that another leaves.
	slices.SortStableFunc(targets, func(a, b lookup.Target) int { return lateness(a) - lateness(b) })
	waits := make([]func() error, len(targets))
	for i, t := range targets {
		if waits[i], err = ask(l, t); err != nil {
			failures = multierror.Append(failures, cannot("cancel", t, t.Denied(err)))
		}
	}
	for i, t := range targets {
		if waits[i] == nil {
			continue
		}
		slow := time.AfterFunc(slowStop, func() { v.Say("waiting for %s to stop, which may take its --grace", t) })
		err := waits[i]()
		if slow.Stop(); err == nil {
			v.Say("cancelled %s", t)
		}
		failures = multierror.Append(failures, err)
	}
	return failures.ErrorOrNil()
}

func lateness(t lookup.Target) int {
	if t.Line != "" {
		return -1
	}
	return slices.Index([]ledger.State{ledger.Held, ledger.Waiting, ledger.Claiming, ledger.Running}, t.State)
}

// ask returns what waits for the target to go.
func ask(l *ledger.Ledger, t lookup.Target) (wait func() error, err error) {
	if t.Line != "" {
		answer, err := t.Ask(context.Background(), l, lookup.Question{Line: t.Line, Cancel: true})
		if err != nil {
			return nil, err
		}
		return func() error { return awaitLine(l, t, answer) }, nil
	}
	cancel, process := l.CancelJob, t.Process()
	if t.IsBatch {
		cancel = l.CancelBatch
	}
	request, err := cancel(t.ID, t.UID)
	if err != nil {
		return nil, err
	}
	return func() error {
		defer request.Close()
		return await(request, t, process)
	}, nil
}

func awaitLine(l *ledger.Ledger, t lookup.Target, answer lookup.Answer) (err error) {
	for began := time.Now(); err == nil && answer.End == ""; {
		time.Sleep(lookup.Pause(time.Since(began)))
		answer, err = t.Ask(context.Background(), l, lookup.Question{Line: t.Line})
	}
	if err != nil && !errors.Is(err, ledger.ErrGone) {
		return fmt.Errorf("cannot tell whether %s has stopped: %w", t, err)
	}
	return nil
}

// await waits for as long as the job is awake, since only the job knows its --grace.
func await(request *ledger.Cancellation, t lookup.Target, process proc.ID) error {
	var lastBeat time.Time
	for heard := time.Now(); ; time.Sleep(checkEvery) {
		beat, err := request.Heartbeat()
		if errors.Is(err, ledger.ErrGone) {
			break
		} else if err != nil {
			return fmt.Errorf("cannot tell whether %s has stopped: %w", t, err)
		}
		if !beat.Equal(lastBeat) {
			lastBeat, heard = beat, time.Now()
		}
		if info, err := proc.Stat(process.PID); err == nil && info.ID == process && info.State == 'T' && (t.IsBatch || t.State != ledger.Running) {
			return voice.WithHint(fmt.Errorf("%s is suspended, and will be cancelled when it goes on", t), "run `fg` in its shell, or `kill -CONT %d`", t.PID)
		}
		if time.Since(heard) > lookup.SilenceTimeout {
			return t.Silent(fmt.Errorf("%s has not answered for %s, and will be cancelled when it does", t, units.Duration(lookup.SilenceTimeout)))
		}
	}
	for deadline := time.Now().Add(exitTimeout); proc.Alive(process) && time.Now().Before(deadline); {
		time.Sleep(checkEvery)
	}
	return nil
}
