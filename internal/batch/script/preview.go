package script

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"vramrun/internal/batch/shell"
)

// previewHooks disarm the builtins that could change something, or that need what a skipped step would have made.
const previewHooks = `
trap() { :; }
kill() { return 1; }
pkill() { :; }
killall() { :; }
cd() { builtin cd "$@" 2>/dev/null || __vr_tell lost; }
pushd() { builtin pushd "$@" 2>/dev/null || { builtin pushd .; __vr_tell lost; }; }
`

// These end a loop that waits for what only a real run would bring.
const mostRepeats, mostSteps = 50, 20_000

// preview is what a Session has found out when it runs nothing.
type preview struct {
	// changed is set once a real run would have changed something.
	changed bool
	repeats map[string]int
	Outlook
}

// Outlook is how far a preview can be trusted.
type Outlook struct {
	// Depends are the lines that read what earlier commands would have made.
	Depends []int
	// CutAt is the line at which it gave up, or 0. Status is the script's.
	CutAt, Status int
	// Unmatched is a finished job of release 0.1.0 that the script may still have in another form, or "".
	Unmatched string
}

// Preview runs the script without its jobs, and without whatever else would change a file. Its output is dropped.
func Preview(o Options, stderr *os.File) (Outlook, error) {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return Outlook{}, err
	}
	defer null.Close()
	if o.Preview, o.Parallel = true, false; stderr == nil {
		stderr = null
	}
	s, command, err := Open(o, [3]*os.File{null, null, stderr})
	if err != nil {
		return Outlook{}, err
	}
	defer s.Close()
	s.repeats = map[string]int{}
	bash := &exec.Cmd{Path: command.Path, Args: command.Args, Env: command.Env, Stdin: null, Stdout: null, Stderr: stderr, SysProcAttr: &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}}
	if err := bash.Start(); err != nil {
		return Outlook{}, err
	}
	ended := make(chan error)
	go func() { ended <- bash.Wait() }()
	for tick := time.Tick(20 * time.Millisecond); ended != nil || s.Busy(); s.Settle() {
		select {
		case call := <-s.Calls:
			call()
		case err := <-ended:
			if exit, ok := errors.AsType[*exec.ExitError](err); ok {
				s.Status = exit.ExitCode()
			}
			ended = nil
		case <-tick:
		}
	}
	slices.Sort(s.Depends)
	s.Unmatched = s.legacy.unmatched(s.CutAt > 0 || s.Status != 0)
	return s.Outlook, nil
}

func (s *Session) depends(u *unit) {
	if line := u.shownLine(); s.Preview && (s.changed || u.kind != looks) && !slices.Contains(s.Depends, line) {
		s.Depends = append(s.Depends, line)
	}
}

// foresee reports whether a preview leaves the step out.
func (s *Session) foresee(u *unit) bool {
	place := u.shownValues()
	for outer := range u.chain {
		place += fmt.Sprint(" ", outer.number)
	}
	if s.repeats[place]++; s.repeats[place] > mostRepeats || len(s.repeats) > mostSteps {
		s.CutAt, s.stopping = u.shownLine(), true
		return true
	}
	// A function that the script has loaded, such as conda, would not go through a client.
	if slices.ContainsFunc(u.commands, func(c command) bool {
		return c.kind == "function" && s.functions[c.words[0]] == nil && shell.RoleOf(c.words) != shell.Reader && shell.RoleOf(c.words) != shell.SetUp
	}) || u.runs(" tail watch top nvidia-smi gpustat ") && !u.isCaptured() && !u.step.Open && !u.hasRole(shell.Work) {
		return true
	}
	if s.changed && u.observes() && len(u.step.Files) > 0 && (u.tested || u.isCaptured() || u.step.Open) {
		s.depends(u)
	}
	s.changed = s.changed || !u.observes() && !u.step.Open && !u.runs(" sleep ")
	return false
}
