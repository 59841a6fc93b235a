// Package batch runs a file of commands, on this machine or through Slurm.
//
// A batch books no GPU. Each line runs under an ordinary vramrun, which queues
// in the ledger like any other job; the batch only chooses when to start those
// and which GPUs they should avoid, and keeps the account.
package batch

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"

	"vramrun/internal/batch/journal"
	"vramrun/internal/cli"
	"vramrun/internal/detach"
	"vramrun/internal/job"
	"vramrun/internal/ledger"
	"vramrun/internal/lookup"
	"vramrun/internal/notify"
	"vramrun/internal/report"
	"vramrun/internal/voice"
	"vramrun/launch"
)

const (
	// exitFailed means that not every line succeeded.
	exitFailed = 1
	// stdoutTimeout is how long stdout may take nothing before it counts as blocked.
	stdoutTimeout = time.Second
)

// runner is where the lines run: on this machine, or through Slurm.
type runner interface {
	// check fails if a line could never run there. It returns the UUIDs of the GPUs that the line may use, if they are known.
	check(job.Spec) (pool []string, err error)
	// signal passes on one that a script has sent to its job.
	signal(*line, syscall.Signal)
	// reordered is called when the lines have new places.
	reordered()
	// run returns when no line is running and no more will start.
	run()
}

type batch struct {
	options cli.Options
	voice   *voice.Voice
	began   time.Time
	id      string
	// caller is nil unless the batch is detached.
	caller *detach.Caller

	// env is a line's before its own variables.
	env    launch.Env
	shell  string
	runner runner
	// supervisor and signals are nil until the plan is sound. Before that, a signal simply ends the batch.
	supervisor *launch.Supervisor
	signals    <-chan syscall.Signal
	news       chan news
	// underway counts the attempts, of lines and of chores, that have been launched and not retired.
	underway int
	// starved is when a launch failed. It is zero again once an attempt ends, which may free what that lacked.
	starved time.Time
	// These are what every line's spec starts from.
	shared     []cli.Flag
	inherited  cli.Layer
	checkedEnv launch.Env

	// lines are in the file's order, or as a script has come to them.
	lines    []*line
	isScript bool
	// script is nil for a list, and for --status.
	script *bash
	// lessons are by program, and outgrown has the highest peak of the lines that were given too little.
	outgrown   map[outgrowth]int64
	lessons    map[string]*lesson
	gate       gate
	chores     chores
	logs       *logs
	reportFile *report.Target
	progress   progress
	entry      *ledger.BatchTicket
	notifier   *notify.Notifier
	// bell is made again when the ledger has been deleted, and sends on rung.
	bell     atomic.Pointer[ledger.Bell]
	rung     chan struct{}
	recorder recorder
	// after is nil without --after.
	after *lookup.After
	// turns has the highest turn that each line number has had, from the first time that lines are added.
	turns map[int]int
	// content is the file's, from when it is read until it is parsed.
	content []byte

	// Nothing more starts once one of these is set.
	halted      bool
	interrupted syscall.Signal
	broken      error
	// cancelled is set if the interruption is --cancel's.
	cancelled bool
	// saidFault is the fault for which the batch has said that it pauses.
	saidFault string
	// stranded is the lasting fault for which some lines were not run.
	stranded error
	// refusal is why the logs directory would turn away a dry run's batch.
	refusal error
}

// Run carries out --batch, whose mistakes so far are in usage, and returns the status to exit with.
// The caller is nil unless it is detached.
func Run(caller *detach.Caller, options cli.Options, usage error, v *voice.Voice) launch.Status {
	b := &batch{options: options, voice: v, began: time.Now(), id: ledger.NewID(), caller: caller, lessons: map[string]*lesson{}, outgrown: map[outgrowth]int64{}}
	if caller != nil {
		b.id = caller.ID
	}
	// The batch's report and --notify are its own, and a quiet batch still wants its logs to say what happened.
	b.env = launch.Env(os.Environ()).Without(cli.VariableOf("report"), cli.VariableOf("notify"), cli.VariableOf("quiet"), cli.VariableOf("dry-run"))
	for _, flag := range options.Flags {
		b.env = b.env.Without(cli.VariableOf(flag.Name)) // it has lost, and would come back in a line's nested run
	}
	if options.DryRun {
		return b.dryRun(usage)
	}
	if usage == nil && options.Batch.Resume {
		if settled, err := b.handOver(); settled {
			// The report and --notify are the running batch's.
			if err != nil {
				v.Fail(err)
			}
			v.Flush()
			return b.exitStatus(err)
		}
	}
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // a closed stderr must not end the batch
	b.notifier = notify.New(options.Notify, v)
	b.watchForKill()
	err := b.plan(usage)
	if err == nil {
		err = b.run()
		b.conclude(err)
	}
	if err != nil {
		b.voice.Fail(err)
	}
	b.writeReport(err)
	b.recorder.end(b, b.ending(err))
	b.notifyEnd(err)
	b.voice.Flush()
	return b.exitStatus(err)
}

func (b *batch) run() error {
	b.gate = newGate(b.pending())
	defer b.enterLedger()()
	b.recordBegin()
	b.supervisor = launch.NewSupervisor()
	b.signals, b.news = b.supervisor.Interrupted(), make(chan news)
	b.sayOpening()
	if b.awaitOthers(); b.closed() {
		b.script = nil
	}
	if b.script != nil {
		if err := b.script.start(); err != nil {
			b.script = nil
			b.breakDown(err)
		}
	}
	if b.after.Labels() == nil {
		b.runner.run()
	}
	if b.broken == nil && b.interrupted == 0 {
		b.caller.Release(b.voice) // Slurm had nothing to run
	}
	b.removeSetups()
	_ = b.logs.journal.Append(journal.Record{Event: journal.Finish, Batch: b.id, Ending: new(b.ending(cmp.Or(b.broken, b.stranded)))}) // close tries again
	b.voice.Flush()
	if err := b.logs.close(); err != nil && b.broken == nil {
		b.broken = fmt.Errorf("the journal is incomplete: %w", err)
	}
	return cmp.Or(b.broken, b.stranded)
}

// conclude prints the table and the closing messages. A reader of stdout may take
// its time, as a pager does, but holds up neither the report nor a signal.
func (b *batch) conclude(failure error) {
	defer b.sayClosing()
	progress := make(chan struct{})
	go b.printTable(progress)
	var overdue <-chan time.Time
	for reported := false; ; {
		select {
		case _, more := <-progress:
			if !more {
				return
			}
		case sig := <-b.signals:
			if launch.AsksToStop(sig) {
				b.interrupted, overdue = cmp.Or(b.interrupted, sig), cmp.Or(overdue, time.After(stdoutTimeout))
			}
		case <-overdue:
			return
		case <-time.After(stdoutTimeout):
			if b.interrupted != 0 {
				return
			}
			if !reported && b.reportFile != nil && b.reportFile.File() != "" {
				reported = true
				b.writeReport(failure)
			}
		}
	}
}

func (b *batch) exitStatus(failure error) launch.Status {
	switch {
	case b.cancelled:
		return launch.Status{Code: job.ExitCancelled}
	case b.interrupted != 0:
		return launch.KilledBy(b.interrupted)
	case failure != nil:
		return launch.Status{Code: job.ExitError}
	case !b.succeeded():
		return launch.Status{Code: exitFailed}
	}
	return launch.Status{}
}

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
