package link

import (
	"context"
	"errors"
	"os"
	"syscall"
	"time"

	"vramrun/internal/batch/journal"
	"vramrun/internal/cli"
	"vramrun/internal/job"
	"vramrun/internal/ledger"
	"vramrun/internal/proc"
	"vramrun/internal/report"
	"vramrun/internal/stop"
	"vramrun/internal/voice"
	"vramrun/launch"
)

// runChore runs a command with no GPU, no options and no entry in the ledger. It writes to the socket once the
// command has started, and leaves its result in the file. Without a result, the batch tries again.
func runChore(command []string, grace time.Duration) launch.Status {
	socket, file := os.NewFile(SocketFD, "batch"), journal.NewResultFile(os.NewFile(ResultFD, "result"))
	v := voice.New(os.Stderr, voice.Normal)
	defer v.Flush()
	supervisor, env := launch.NewSupervisor(), launch.Env(os.Environ()).Without(cli.PrivateVariables()...)
	stopper := stop.New(proc.NewTree(stop.IsSpared), supervisor, env, 0, v)

	result := job.Result{Spec: job.Spec{ID: ledger.NewID()}, Began: time.Now(), Outcome: report.Finished}
	result.Spec.Name, result.Spec.Command = command[0], command
	var process *launch.Process
	path, err := launch.Resolve(command[0], env)
	if err == nil {
		process, err = supervisor.StartDetached(launch.Command{Path: path, Args: command, Env: env.Assign(job.Unbuffered(env, command))}.WithTextHidden(), 0, 1, 2)
	}
	if err != nil {
		v.Fail(err)
		return launch.Status{Code: job.ExitError}
	}
	line := &socketLine{socket: socket}
	line.send(Message{Stage: Running})

	word, signalled := awaitChore(process, line, supervisor.Interrupted())
	cutShort := !hasExited(process)
	if cutShort {
		stopper.Stop(context.Background(), grace, stop.All)
	}
	if result.Status = process.Status(); result.Status.Code == 0 && !cutShort && (signalled || job.StoppedBySlurm(supervisor.Interrupted())) {
		result.Outcome, result.Status = report.Interrupted, launch.Status{Code: job.ExitCancelled}
	}
	result.Ran = time.Since(result.Began)
	record := journal.Verdict(new(result.Report()))
	switch {
	case !cutShort:
	case word == Cancel:
		record.Status, record.Reason = journal.Cancelled, ""
	default:
		record = record.Stopped(word == HangUp)
	}
	if err := errors.Join(file.Write(record), file.Close(result.Ran >= worthSync)); err != nil {
		v.Say("warning: the batch may not know how this line ended: %v", err)
	}
	return result.Status
}

// awaitChore returns when the command has ended, or with the word that dismisses it. A signal is the command's,
// and signalled is set if one told it to stop.
func awaitChore(process *launch.Process, line *socketLine, signals <-chan syscall.Signal) (word byte, signalled bool) {
	words := make(chan byte, 1)
	go func() { words <- line.listen() }()
	for {
		select {
		case <-process.Done():
			return word, signalled
		case sig := <-signals:
			signalled = signalled || launch.AsksToStop(sig)
			process.Signal(sig)
		case word = <-words:
			allowLastMoment(process)
			return word, signalled
		}
	}
}
