package job

import (
	"context"
	"slices"

	"vramrun/internal/cli"
	"vramrun/internal/detach"
	"vramrun/internal/voice"
	"vramrun/launch"
)

// DetachRequest is what detaching needs to know of a command's or a batch's options.
func DetachRequest(o cli.Options) detach.Request {
	return detach.Request{
		BatchFile: o.Batch.File, Logs: o.Logs, LedgerDir: o.LedgerDir,
		Command: slices.Concat(o.Assignments, o.Command), Outputs: []string{o.Report, o.Trace, o.Plot, o.Baseline},
	}
}

// RunDetached is Run in the background. The caller is let go once the job has its place in the queue, or its command has started.
func RunDetached(caller *detach.Caller, options cli.Options, usage error, v *voice.Voice) launch.Status {
	if launch.Attached().Lost() != nil {
		caller.SpeakToLog(v) // the caller may be long gone
	}
	observer := Observer{
		Booked: func(context.Context, Result) error {
			caller.SpeakToLog(v)
			return nil
		},
		Held:    func() { caller.Release(v) },
		Started: func(Result, *launch.Process) { caller.Release(v) },
	}
	// With --wait 0, the caller is told whether the job started.
	if options.Wait != 0 {
		observer.Queued = func() { caller.Release(v) }
	}
	return runAs(context.Background(), caller.ID, options, usage, v, observer)
}
