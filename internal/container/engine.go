package container

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"vramrun/internal/launcher"
	"vramrun/internal/units"
	"vramrun/internal/voice"
	"vramrun/launch"
)

// defaultTimeout is how long an engine gets to answer.
const defaultTimeout = 10 * time.Second

// Engine is the one that a Run speaks to.
type Engine struct {
	run        *Run
	supervisor *launch.Supervisor
	env        launch.Env
	timeout    time.Duration
}

// Engine is for a command that has env. A timeout of 0 is the default.
func (r *Run) Engine(supervisor *launch.Supervisor, env launch.Env, timeout time.Duration) Engine {
	return Engine{run: r, supervisor: supervisor, env: env.Assign(r.assignments), timeout: cmp.Or(timeout, defaultTimeout)}
}

// String is the client's command, up to its verb.
func (e Engine) String() string {
	return voice.ShellWords(append([]string{path.Base(e.run.client[0])}, e.run.client[1:]...))
}

// ask runs the client, and returns the lines of its stdout and stderr together. There is always one.
func (e Engine) ask(ctx context.Context, args ...string) ([]string, error) {
	program, err := launch.Resolve(e.run.client[0], e.env)
	if err != nil {
		return []string{""}, err
	}
	ctx, cancel := context.WithTimeout(ctx, e.timeout)
	defer cancel()
	began := time.Now()
	output, status, err := e.supervisor.RunHelper(ctx, launch.Command{Path: program, Args: slices.Concat(e.run.client, args), Env: e.env}, "")
	lines := strings.Split(strings.TrimSpace(output), "\n")
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		err = fmt.Errorf("`%s %s` got no answer in %s: %w", e, args[0], units.Duration(time.Since(began)), errHung)
	case err == nil && status.Code != 0:
		err = fmt.Errorf("`%s %s` failed: %s", e, args[0], cmp.Or(lines[len(lines)-1], "status "+strconv.Itoa(status.Code)))
	}
	return lines, err
}

var errHung = errors.New("the engine may be hung")

// Check fails unless the engine answers, and may be this machine's. It returns a Grant with only the engine in it.
func (e Engine) Check(ctx context.Context, job string) (Grant, error) {
	g := Grant{Job: job, Engine: e.run.engineName(e.env), Podman: e.run.podman}
	elsewhere, err := "", error(nil)
	if !g.Podman {
		lines, _ := e.ask(ctx, "context", "inspect", "--format", "{{.Endpoints.docker.Host}}") // a real fault shows again below
		address, _ := url.Parse(lines[len(lines)-1])
		if g.Podman = address == nil || !launcher.Among("unix tcp ssh http https fd", address.Scheme); !g.Podman && !isLocal(address) {
			elsewhere = address.Redacted()
		}
	}
	if g.Podman { // or a "docker" that has no contexts, and may be Podman's script of that name
		var lines []string
		lines, err = e.ask(ctx, "info", "--format", "remote={{.Host.ServiceIsRemote}} {{.Host.Hostname}}")
		host, _ := os.Hostname() // Linux always has one
		for _, line := range lines {
			if name, remote := strings.CutPrefix(line, "remote=true "); remote && name != host {
				elsewhere = name
			}
		}
		g.Podman = e.run.podman || err == nil && slices.ContainsFunc(lines, func(line string) bool { return strings.HasPrefix(line, "remote=") })
	}
	if elsewhere != "" {
		return g, voice.WithHint(fmt.Errorf("`%s` speaks to an engine on another host, %s, and vramrun can book only this machine's GPUs", e, elsewhere),
			"run vramrun on that host, or choose this machine's engine")
	}
	if !errors.Is(err, errHung) {
		_, err = e.list(ctx, job)
	}
	if err != nil {
		return g, voice.WithHint(err, "see that the engine is running and that you may use it, as with `%s ps`", e)
	}
	return g, nil
}

func isLocal(address *url.URL) bool {
	return address.Scheme == "unix" || address.Scheme == "fd" || launcher.Among("localhost 127.0.0.1 ::1", cmp.Or(address.Hostname(), "localhost"))
}

// list returns the ids of the job's containers, running or not.
func (e Engine) list(ctx context.Context, job string) ([]string, error) {
	lines, err := e.ask(ctx, "ps", "--all", "--quiet", "--no-trunc", "--filter", strings.TrimPrefix(Label(job), "--"))
	return slices.DeleteFunc(lines, func(line string) bool { return !isID(line) }), err // the rest are warnings
}

// running returns the first process of each of these containers that runs. That is 0 while one is being restarted.
func (e Engine) running(ctx context.Context, ids []string) (pids map[string]int, err error) {
	lines, err := e.ask(ctx, append([]string{"inspect", "--type", "container", "--format", "{{.ID}} {{.State.Status}} {{.State.Pid}}"}, ids...)...)
	return parseStates(lines, ids), err
}

func parseStates(lines, ids []string) map[string]int {
	pids := map[string]int{}
	for _, line := range lines {
		if fields := strings.Fields(line); len(fields) == 3 && slices.Contains(ids, fields[0]) && launcher.Among("running paused restarting stopping", fields[1]) {
			pid, _ := strconv.Atoi(fields[2]) // none is 0
			pids[fields[0]] = max(pid, 0)
		}
	}
	return pids
}

func isID(text string) bool { return len(text) == 64 && strings.Trim(text, "0123456789abcdef") == "" }
