// Vramrun waits for a GPU with enough room, books it, runs a command
// there, and says what went wrong with the command's GPU memory.
package main

// // Before Go starts, this has launch fork the watcher from the keeper.
// int launch_wants_keeper;
import "C"

import (
	"context"
	"os"
	"strings"

	"vramrun/internal/batch"
	"vramrun/internal/batch/link"
	"vramrun/internal/batch/script"
	"vramrun/internal/cli"
	"vramrun/internal/cli/completion"
	"vramrun/internal/container"
	"vramrun/internal/control"
	"vramrun/internal/detach"
	"vramrun/internal/job"
	"vramrun/internal/lookback"
	"vramrun/internal/notify"
	"vramrun/internal/selftest"
	"vramrun/internal/status"
	"vramrun/internal/voice"
	"vramrun/launch"
)

// services are what vramrun starts itself for, by their one argument.
var services = map[string]func() launch.Status{selftest.ProgramFlag: selftest.Program, notify.Flag: notify.Serve}

func main() {
	if serve := services[strings.Join(os.Args[1:], " ")]; serve != nil {
		launch.Decline()
		launch.Exit(serve())
	}
	if len(os.Args) > 1 && os.Args[1] == script.Flag {
		launch.Decline()
		launch.Exit(script.Hook(os.Args[2:]))
	}
	if len(os.Args) > 1 && os.Args[1] == container.Flag {
		launch.Decline()
		launch.Exit(container.Exec(os.Args[2:]))
	}
	if link.IsLine() && link.IsJob() || !link.IsLine() && cli.RunsCommand(os.Args[1:]) {
		launch.Attach()
	} else {
		launch.Decline()
	}
	if link.IsLine() {
		launch.Exit(link.Run())
	}
	if caller := detach.FindCaller(); caller != nil {
		launch.Exit(runDetached(caller))
	}
	launch.Exit(run(cli.Parse(os.Args[1:], os.LookupEnv)))
}

func runDetached(caller *detach.Caller) launch.Status {
	options, err := cli.Parse(os.Args[1:], os.LookupEnv)
	messages := voice.New(caller.Messages, options.Level)
	if options.Mode == cli.RunBatch {
		return batch.Run(caller, options, err, messages)
	}
	return job.RunDetached(caller, options, err, messages)
}

func run(options cli.Options, err error) launch.Status {
	stderr := voice.New(os.Stderr, options.Level)
	var background *detach.Run
	if err == nil && options.Detach && options.Mode <= cli.RunBatch && !options.DryRun {
		background, err = detach.Prepare(job.DetachRequest(options), stderr)
	}
	var exit launch.Status
	switch {
	case background != nil:
		exit, err = background.Start(stderr)
	case options.Mode == cli.Run:
		return job.Run(context.Background(), options, err, stderr) // even a usage error gets its report
	case options.Mode == cli.RunBatch:
		return batch.Run(nil, options, err, stderr)
	case err != nil:
	case options.Mode == cli.ShowStatus:
		err = status.Show(options, stderr)
	case options.Mode == cli.ShowBatch:
		err = batch.Show(options, stderr)
	case options.Mode == cli.CancelJob:
		err = control.Cancel(options, stderr)
	case options.Mode == cli.ChangeJob:
		err = control.Change(options, stderr)
	case options.Mode == cli.FollowJob:
		exit, err = control.Follow(options, stderr)
	case options.Mode == cli.ShowHistory:
		err = lookback.History(options, stderr)
	case options.Mode == cli.ShowUsage:
		err = lookback.Usage(options, stderr)
	case options.Mode == cli.ShowDoctor:
		err = status.Doctor(options)
	case options.Mode == cli.RunSelftest:
		return selftest.Run(options)
	case options.Mode == cli.ShowCompletion:
		_, err = os.Stdout.WriteString(completion.Script(options.Shell))
	case options.Mode == cli.ShowVersion:
		_, err = os.Stdout.WriteString(cli.Version() + "\n")
	default:
		_, err = os.Stdout.WriteString(cli.Help())
	}
	if err == nil {
		return exit
	}
	stderr.Fail(err)
	stderr.Flush()
	return launch.Status{Code: job.ExitError}
}
