package link

import (
	"context"
	"errors"
	"os"
	"syscall"
	"time"

	"vramrun/internal/cli"
	"vramrun/internal/job"
	"vramrun/internal/ledger"
	"vramrun/internal/proc"
	"vramrun/internal/report"
	"vramrun/internal/stop"
	"vramrun/internal/voice"
	"vramrun/launch"
)

// runChore runs a list's mkdir, or a script's shell, with no GPU, no options and no entry in the ledger. If that doesn't start, the batch tries again.
func runChore(command []string, grace time.Duration) launch.Status {
	v := voice.New(os.Stderr, voice.Normal)
	defer v.Flush()
	supervisor, env := launch.NewSupervisor(), launch.Env(os.Environ()).Without(cli.PrivateVariables()...)
	stopper := stop.New(proc.NewTree(stop.IsSpared), supervisor, env, 0, v)
	wanted, observer := socketObserver(0, v)
	if observer.Resolved(wanted) != nil {
		return launch.Status{Code: job.ExitCancelled}
	}

	result := job.Result{Spec: job.Spec{ID: ledger.NewID()}, Began: time.Now(), Outcome: report.Finished}
	result.Spec.Name, result.Spec.Command = command[0], command
	var process *launch.Process
	path, err := launch.Resolve(command[0], env)
	shell := launch.Command{Path: path, Args: command, Env: env}
	if len(command) == 3 { // a script's shell has a $0, and loads its text itself
		shell = shell.WithTextHidden()
	}
	if err == nil {
		process, err = supervisor.StartDetached(shell, 0, 1, 2)
	}
	if err != nil {
		v.Fail(err)
		return launch.Status{Code: job.ExitError}
	}
	observer.Started(result, process)

	signalled := passSignals(wanted, process, supervisor)
	if result.ToldToStop = !hasExited(process); result.ToldToStop {
		stopper.Stop(context.Background(), grace, stop.All)
	}
	switch result.Status = process.Status(); {
	case result.ToldToStop && errors.Is(context.Cause(wanted), job.ErrCancelled):
		result.Outcome, result.Status = report.Cancelled, launch.Status{Code: job.ExitCancelled}
	case result.Status.Code == 0 && !result.ToldToStop && (signalled || job.StoppedBySlurm(supervisor.Interrupted())):
		result.Outcome, result.Status = report.Interrupted, launch.Status{Code: job.ExitCancelled}
	}
	result.Ran = time.Since(result.Began)
	observer.Ended(result)
	return result.Status
}

// passSignals returns when the command or ctx has ended. It reports whether a signal told the command to stop.
func passSignals(ctx context.Context, command *launch.Process, supervisor *launch.Supervisor) (signalled bool) {
	for {
		select {
		case <-command.Done():
			return signalled
		case <-ctx.Done():
			return signalled
		case sig := <-supervisor.Interrupted():
			signalled = signalled || launch.AsksToStop(sig)
			_ = syscall.Kill(-command.PID, sig) // its whole group, as from a terminal
		}
	}
}
