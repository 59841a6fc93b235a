package launch

import (
	"errors"
	"slices"
	"strings"
	"syscall"
)

// Command is a program to run.
type Command struct {
	Path string   // from Resolve
	Args []string // with the name as it was typed first
	Env  []string // all of it: nil is an empty environment
}

// name is what to call the command in an error.
func (c Command) name() string {
	if len(c.Args) > 0 {
		return c.Args[0]
	}
	return c.Path
}

func (c Command) words() []string { return slices.Concat([]string{c.Path}, c.Args, c.Env) }

// exec has start run the command. Like execvp, it gives a script without a #! line to the shell. Errors are of type *Error.
func (c Command) exec(start func(Command) (pid int, err error)) (int, error) {
	if len(c.Args) == 0 {
		c.Args = []string{c.Path}
	}
	if slices.ContainsFunc(c.words(), func(word string) bool { return strings.Contains(word, "\x00") }) {
		return 0, explain(c, syscall.EINVAL)
	}
	pid, err := start(c)
	if errors.Is(err, syscall.ENOEXEC) && !isBinary(c.Path) {
		const shell = "/bin/sh"
		pid, err = start(Command{shell, slices.Concat([]string{shell, c.Path}, c.Args[1:]), c.Env})
	}
	if err != nil {
		return 0, explain(c, err)
	}
	return pid, nil
}

// Process is a started command.
type Process struct {
	PID int

	signal func(syscall.Signal)
	done   chan struct{}
	status Status
	// signals has a bit for each that came for the keeper's command and is fatal by default.
	signals uint64
}

// Done is closed when the process has ended and been reaped.
func (p *Process) Done() <-chan struct{} { return p.done }

// Status waits for the process to end, and says how it did.
func (p *Process) Status() Status {
	<-p.done
	return p.status
}

// Signalled waits for the process to end, and reports whether a signal came
// for it that would have killed it by default, even if it handled that.
func (p *Process) Signalled() bool {
	<-p.done
	return p.signals != 0
}

var stopSignals = []syscall.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM}

// AskedToStop is Signalled for only the signals that ask a program to end: HUP, INT, QUIT and TERM.
func (p *Process) AskedToStop() bool {
	<-p.done
	return slices.ContainsFunc(stopSignals, func(sig syscall.Signal) bool { return p.signals>>(sig-1)&1 != 0 })
}

// AsksToStop reports whether a signal is one of those.
func AsksToStop(sig syscall.Signal) bool { return slices.Contains(stopSignals, sig) }

// Signal sends sig to the process alone, or does nothing if it has ended.
func (p *Process) Signal(sig syscall.Signal) { p.signal(sig) }

func (p *Process) finish(status Status) {
	p.status = status
	close(p.done)
}

func (p *Process) ended() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}
