// Package batch runs a file of commands, on this machine or through Slurm.
//
// A batch decides nothing about GPUs. Each line runs under an ordinary vramrun,
// which queues in the ledger like any other job; the batch only chooses when to
// start those, and keeps the account.
package batch

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"vramrun/internal/batch/journal"
	"vramrun/internal/cli"
	"vramrun/internal/job"
	"vramrun/internal/report"
	"vramrun/internal/voice"
	"vramrun/launch"
)

// exitFailed means that not every line succeeded.
const exitFailed = 1

type batch struct {
	options cli.Options
	voice   *voice.Voice
	began   time.Time
	signals chan os.Signal

	// env is a line's before its own variables. Those in lent only carry the batch's options.
	env   launch.Env
	lent  []string
	shell string
	// vetter is nil under Slurm, where the GPUs are elsewhere.
	vetter *job.Vetter

	lines      []*line
	logs       *logs
	reportFile *report.Target
	progress   progress

	// Nothing more starts once one of these is set.
	halted      bool
	interrupted syscall.Signal
	broken      error
}

// Run carries out --batch, whose mistakes so far are in usage, and returns the status to exit with.
func Run(options cli.Options, usage error) launch.Status {
	b := &batch{options: options, voice: voice.New(os.Stderr, options.Level), began: time.Now()}
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // a closed stderr must not end the batch
	err := b.run(usage)
	if err != nil {
		b.voice.Fail(err)
	}
	status := launch.Status{}
	switch {
	case b.interrupted != 0:
		status = launch.KilledBy(b.interrupted)
	case err != nil:
		status.Code = job.ExitError
	case b.count(journal.Succeeded) < len(b.lines):
		status.Code = exitFailed
	}
	b.writeReport(status, err)
	b.voice.Flush()
	return status
}

func (b *batch) run(usage error) error {
	err := b.prepareOutputs() // even a usage error gets its report
	if usage != nil || err != nil {
		return cmp.Or(usage, err)
	}
	runner := b.runHere
	if b.options.Batch.Slurm {
		if runner, err = b.slurmRunner(); err != nil {
			return err
		}
	}
	if err := b.plan(); err != nil {
		return err
	}

	hideDescriptors()
	b.listen()
	b.sayOpening()
	runner()
	b.voice.Flush()
	if err := b.logs.journal.Close(); err != nil && b.broken == nil {
		b.broken = fmt.Errorf("the journal is incomplete: %w", err)
	}
	b.printTable()
	b.sayClosing()
	return b.broken
}

// listen leaves alone what we were started ignoring, as under nohup.
func (b *batch) listen() {
	b.signals = make(chan os.Signal, 16)
	for _, sig := range []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2} {
		if !signal.Ignored(sig) {
			signal.Notify(b.signals, sig)
		}
	}
}

// isWarning is true of the signals that announce a time limit, and are the commands' to act on.
func isWarning(sig syscall.Signal) bool { return sig == syscall.SIGUSR1 || sig == syscall.SIGUSR2 }

// closed reports whether no more lines may start.
func (b *batch) closed() bool { return b.halted || b.interrupted != 0 || b.broken != nil }

// breakDown lets the running lines finish, and starts no more.
func (b *batch) breakDown(err error) {
	if b.broken == nil {
		b.broken = err
		b.voice.Announce("starting no more lines: %v", err)
	}
}

// unwrapPath leaves out a path that the message names already.
func unwrapPath(err error) error {
	if pathErr, ok := errors.AsType[*os.PathError](err); ok {
		return pathErr.Err
	}
	return err
}
