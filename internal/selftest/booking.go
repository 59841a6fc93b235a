package selftest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"vramrun/internal/cli"
	"vramrun/internal/gpu"
	"vramrun/internal/mps"
	"vramrun/internal/report"
	"vramrun/internal/units"
	"vramrun/internal/voice"
	"vramrun/launch"
	selector "vramrun/select"
)

const jobVariable = "VRAMRUN_JOB"

// A job that passes its ceiling by a whole ceiling's worth still fits the booking, if its context is no larger than this.
const (
	booking        = 2 * units.GiB
	ceiling        = 1 * units.GiB
	block          = 128 * units.MiB
	largestContext = booking - ceiling - block
)

var errNoRoom = voice.WithHint(fmt.Errorf("nothing was tested, since no allowed GPU had room for %s", units.Bytes(booking)),
	"to queue like any job, add --wait, as in `vramrun --selftest --wait 1h`")

func (t *test) openDriver(ctx context.Context) (string, error) {
	began := time.Now()
	driver, err := gpu.Open(ctx, t.options.DriverTimeout)
	if errors.Is(err, gpu.ErrAbsent) {
		return "", voice.WithHint(err, "install the NVIDIA driver, or give the container --gpus")
	} else if err != nil {
		return "", fmt.Errorf("starting the driver: %w", err)
	}
	t.driver, t.driverStart = driver, time.Since(began)
	t.results.Measurements.Init = seconds(t.driverStart)
	version, err := driver.Version(ctx)
	t.results.DriverVersion = report.Known(version)
	return fmt.Sprintf("NVIDIA driver %s, with %s", version, voice.Count(len(driver.Devices), "GPU")), err
}

// book starts the job that holds the booking. Its program never touches CUDA.
func (t *test) book(ctx context.Context) (message string, err error) {
	wait := t.waitLeft()
	if wait > 0 {
		wait += t.startAllowance() // a job's --wait includes its driver's start, unless it is 0
	}
	flags := []string{"--mem=" + units.FlagAtLeast(booking), "--wait=" + wait.String(), "--interval=1m"}
	for _, flag := range t.options.Flags {
		if flag.Name == "devices" || flag.Name == "model" {
			flags = append(flags, flag.String())
		}
	}
	if t.holder, err = startChild(t.dir, t.environment("VRAMRUN_DEVICES", "VRAMRUN_MODEL"), flags); err != nil {
		return "", err
	}
	slow := time.AfterFunc(2*time.Second+t.driverStart, func() {
		t.voice.Say("waiting to book %s; `vramrun --status` shows the queue", units.Bytes(booking))
	})
	t.holder.greeting, err = t.holder.receive(ctx, "a booking")
	slow.Stop()
	if errors.Is(err, selector.ErrWaitOver) {
		return "", skip(err.Error())
	} else if err != nil {
		return "", err
	}

	var known bool
	if t.device, known = t.driver.Device(t.holder.greeting.Booked); !known {
		return "", fmt.Errorf("%q was booked, which the driver did not list a moment before", t.holder.greeting.Booked)
	}
	card := &device{Index: t.device.Index, UUID: t.device.UUID, Name: t.device.Name, MIG: t.device.IsMIG()}
	t.results.Device = card
	memory, memoryErr := t.driver.Memory(ctx, card.UUID)
	mode, modeErr := t.driver.Mode(ctx, card.UUID)
	card.UsableBytes, card.Mode = report.Known(memory.Usable), report.Known(mode)
	return fmt.Sprintf("%s on %s (%s)", units.Bytes(booking), t.device.Label(), card.Name), errors.Join(memoryErr, modeErr)
}

// environment leaves out the user's settings for jobs, except those named, and keeps a job from writing the user's files.
func (t *test) environment(keep ...string) launch.Env {
	// These describe the machine, or a job that the selftest runs inside.
	keep = append(keep, "VRAMRUN_DIR", "VRAMRUN_DRIVER_TIMEOUT", jobVariable, "VRAMRUN_LIMITER", cli.SiteVariable)
	env := slices.DeleteFunc(launch.Env(os.Environ()), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return strings.HasPrefix(name, "VRAMRUN_") && !slices.Contains(keep, name)
	})
	return env.Without("GITHUB_ACTIONS", "GITHUB_STEP_SUMMARY").With("XDG_STATE_HOME", t.dir).With(cli.SelftestVariable, "1")
}

// start replaces the current job with one that has these flags, and gives it a context on the booked GPU.
// It returns the GPU's size as the program sees it.
func (t *test) start(ctx context.Context, pipeDir string, flags ...string) (total int64, err error) {
	t.stopCurrent()
	env := t.environment().With(jobVariable, t.holder.greeting.Job).With(mps.PipeVariable, pipeDir)
	// The last job's memory may linger for a moment.
	wait := reactionTimeout + t.startAllowance()
	flags = append(flags, "--mem="+units.FlagAtLeast(ceiling), fmt.Sprint("--devices=", t.device.Index), "--wait="+wait.String())
	c, err := startChild(t.dir, env, flags)
	if err != nil {
		return 0, err
	}
	t.current = c
	if c.greeting, err = c.receive(ctx, "vramrun to start the job"); err != nil {
		return 0, withChildHint(err, c.log())
	}
	seen, err := c.ask(ctx, initCUDA, 0)
	if err != nil {
		return 0, voice.WithHint(err, "see whether another CUDA program runs here; a container needs NVIDIA_DRIVER_CAPABILITIES=compute,utility")
	}
	// Before the context, which would take memory on a GPU that is someone else's.
	_, booked, _ := strings.Cut(t.device.UUID, "-")
	if seen.Devices != 1 || !strings.EqualFold(seen.UUID, strings.ReplaceAll(booked, "-", "")) {
		return 0, fmt.Errorf("%s was booked, but CUDA shows %s, the first with UUID %s", t.device.UUID, voice.Count(seen.Devices, "GPU"), seen.UUID)
	}
	made, err := c.ask(ctx, makeContext, 0)
	return made.Total, err
}

// startPlain keeps the job out of any MPS daemon, whose other clients are not
// to be disturbed, unless the daemon may be the only way onto the GPU.
func (t *test) startPlain(ctx context.Context, flags ...string) (total int64, err error) {
	pipeDir := os.Getenv(mps.PipeVariable)
	if *t.results.Device.Mode != gpu.Exclusive || !mps.Ambient(pipeDir) {
		return t.start(ctx, t.dir, flags...)
	}
	return t.start(ctx, mps.Daemon{PipeDir: pipeDir}.Dir(), flags...)
}

func (t *test) stopCurrent() {
	if t.current != nil {
		t.current.stop()
		t.current = nil
	}
}
