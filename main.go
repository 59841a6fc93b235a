// Vramrun waits for a GPU with enough free memory, books it, runs a command
// there, and says what went wrong with the command's GPU memory.
package main

import (
	"fmt"
	"os"

	"vramrun/internal/cli"
	"vramrun/internal/job"
	"vramrun/launch"
)

func main() {
	launch.Exit(run(cli.Parse(os.Args[1:], os.Getenv)))
}

func run(options cli.Options, usage error) launch.Status {
	switch options.Mode {
	case cli.ShowHelp:
		return show(cli.Help())
	case cli.ShowVersion:
		return show(cli.Version() + "\n")
	default:
		return job.Run(options, usage)
	}
}

func show(text string) launch.Status {
	if _, err := os.Stdout.WriteString(text); err != nil {
		fmt.Fprintln(os.Stderr, "vramrun:", err)
		return launch.Status{Code: job.ExitError}
	}
	return launch.Status{}
}
