// Package mps runs jobs as clients of NVIDIA's Multi-Process Service, through
// the real nvidia-cuda-mps-control.
//
// A daemon that vramrun did not start is only ever asked questions, and to let
// go of a job's own clients. No answer is waited for beyond a time-out.
package mps

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"vramrun/internal/proc"
	"vramrun/internal/units"
	"vramrun/internal/voice"
)

const (
	// Program is the daemon, and also the way to talk to it.
	Program = "nvidia-cuda-mps-control"
	// PipeVariable tells clients where their daemon is.
	PipeVariable = "CUDA_MPS_PIPE_DIRECTORY"

	defaultPipeDir = "/tmp/nvidia-mps"
)

// ErrNoDaemon means that nothing listens in a pipe directory.
var ErrNoDaemon = errors.New("no MPS control daemon is running")

// Daemon is a control daemon, which need not be running.
type Daemon struct {
	Tool
	// PipeDir is "" for the driver's default.
	PipeDir string
}

// Dir is the daemon's pipe directory.
func (d Daemon) Dir() string { return cmp.Or(d.PipeDir, defaultPipeDir) }

// Ambient reports whether a program given this pipe directory may become a client without being asked to.
func Ambient(pipeDir string) bool {
	_, err := os.Stat(filepath.Join(Daemon{PipeDir: pipeDir}.Dir(), "control"))
	return err == nil
}

// Find returns the first daemon that answers: the inherited one, then the default.
func (t Tool) Find(ctx context.Context, inherited string) (Daemon, error) {
	for _, dir := range slices.Compact([]string{inherited, ""}) {
		d := Daemon{t, dir}
		if _, err := d.Servers(ctx); !errors.Is(err, ErrNoDaemon) {
			return d, err
		}
	}
	return Daemon{}, ErrNoDaemon
}

// Servers lists the daemon's servers, and so shows that it is alive.
func (d Daemon) Servers(ctx context.Context) ([]int, error) {
	return query(ctx, d, "get_server_list", parsePIDs)
}

// Clients lists who is connected.
func (d Daemon) Clients(ctx context.Context) ([]Client, error) {
	return query(ctx, d, "ps", parseClients)
}

// Terminate ends a client's GPU work, after which it can be killed without harm to its neighbours.
func (d Daemon) Terminate(ctx context.Context, client Client) error {
	_, err := query(ctx, d, fmt.Sprintf("terminate_client %d %d", client.Server, client.PID), parseSuccess)
	return err
}

func query[T any](ctx context.Context, d Daemon, command string, parse func(string) (T, bool)) (T, error) {
	var none T
	timeout := d.timeout
	bounded, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	output, code, err := d.run(bounded, []string{d.path}, d.environment(), command+"\n")
	switch {
	case ctx.Err() != nil:
		return none, context.Cause(ctx)
	case bounded.Err() != nil:
		return none, fmt.Errorf("the MPS control daemon in %s did not answer `%s` within %s", d.Dir(), command, units.Duration(timeout))
	case err != nil:
		return none, err
	case strings.Contains(output, "Cannot find MPS control daemon"), code != 0 && !Ambient(d.PipeDir):
		return none, fmt.Errorf("%w in %s", ErrNoDaemon, d.Dir())
	}
	value, ok := parse(output)
	if !ok || code != 0 {
		return none, fmt.Errorf("the MPS control daemon in %s answered `%s` with %q", d.Dir(), command, voice.Clip(strings.TrimSpace(output), 120))
	}
	return value, nil
}

// Setup is how a daemon was started, as far as this user can see.
type Setup struct {
	// Process is zero if it can't be seen from here.
	Process proc.ID
	// Visible is its CUDA_VISIBLE_DEVICES, or nil.
	Visible *string
	// FastestFirst is set if Visible has indices in CUDA's own order, which is nvidia-smi's only among like GPUs.
	FastestFirst bool
	// MultiUser is set if its server takes every user's clients at once.
	MultiUser bool
}

// Setup looks at the daemon's process.
func (d Daemon) Setup() Setup {
	text, _ := readSmall(filepath.Join(d.Dir(), Program+".pid"))
	pids, _ := parsePIDs(text)
	if len(pids) != 1 {
		return Setup{}
	}
	info, err := proc.Stat(pids[0])
	if err != nil || !info.IsMPSDaemon() || info.Ended() {
		return Setup{}
	}
	setup := Setup{Process: info.ID}
	setup.MultiUser = slices.ContainsFunc(proc.Args(pids[0]), func(arg string) bool { return strings.HasSuffix(arg, "-multiuser-server") })
	if visible, set, _ := proc.Getenv(pids[0], "CUDA_VISIBLE_DEVICES"); set {
		order, _, _ := proc.Getenv(pids[0], "CUDA_DEVICE_ORDER")
		setup.Visible, setup.FastestFirst = &visible, order != "PCI_BUS_ID" && !strings.Contains(visible, "-")
	}
	return setup
}
