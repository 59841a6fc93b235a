package status

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"vramrun/internal/cli"
	"vramrun/internal/gpu"
	"vramrun/internal/mps"
	"vramrun/internal/voice"
	"vramrun/launch"
)

func examineMPS(ctx context.Context, options cli.Options, driver *gpu.Driver) check {
	const name = "mps"
	path, err := launch.Resolve(mps.Program, os.Environ())
	if err != nil {
		return warning(name, mps.Program+" is not on PATH, so --mps will fail", "install the driver's compute utilities, if you want MPS")
	}
	var refusals []string
	for _, device := range driver.Devices {
		if err := driver.CheckMPS(ctx, device); err != nil {
			refusals = append(refusals, fmt.Sprintf("%s: %v", device.Label(), err))
		}
	}
	if len(refusals) == len(driver.Devices) {
		return warning(name, "no GPU can be used with --mps ("+voice.List(refusals, 2)+")", "run without it")
	}
	tool := mps.Tool{Path: path, Run: runProgram, Env: os.Environ(), Timeout: options.DriverTimeout}
	daemon, err := tool.Find(ctx, os.Getenv(mps.PipeVariable))
	if errors.Is(err, mps.ErrNoDaemon) {
		return passed(name, "no shared daemon is running, so --mps uses a private one")
	}
	var clients []mps.Client
	if err == nil {
		clients, err = daemon.Clients(ctx)
	}
	if err != nil {
		return warning(name, err.Error()+", so --mps will fail", "have its owner restart it; MPS v3's commands are not supported")
	}
	return passed(name, fmt.Sprintf("--mps joins the daemon in %s, which has %s", daemon.Dir(), voice.Count(len(clients), "client")))
}

func runProgram(ctx context.Context, args, env []string, stdin string) (string, int, error) {
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Env, cmd.Stdin, cmd.WaitDelay = env, strings.NewReader(stdin), time.Second
	output, err := cmd.CombinedOutput()
	if errors.As(err, new(*exec.ExitError)) {
		err = nil
	}
	return string(output), cmd.ProcessState.ExitCode(), err
}
