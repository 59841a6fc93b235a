package launch

import (
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// echoWindow is how long after the command's end a key press is still taken to
// be the one that ended it. Our copy of the signal may be handled second.
const echoWindow = 250 * time.Millisecond

func (s *Supervisor) routeEvents() {
	for {
		e, ok := s.events.next()
		if !ok {
			return
		}
		s.route(e)
	}
}

// route is the whole signal policy.
func (s *Supervisor) route(e event) {
	if e.aboutUs() {
		return
	}
	if s.running() && fatalByDefault(e.signal) {
		s.command.signalled = true
		s.command.askedToStop = s.command.askedToStop || AsksToStop(e.signal) && e.sender != s.command.PID // not by its own `kill 0`
	}
	resumed := false
	switch e.signal {
	case syscall.SIGTSTP:
		if s.running() || !inheritedIgnored(e.signal) && !inheritedBlocked(e.signal) {
			s.job.stopAsked = time.Now()
		}
	case syscall.SIGCONT:
		s.reap() // to learn whether the same CONT has woken the command
		resumed = s.job.continued()
	}

	switch {
	case s.command != nil && e.sender == s.command.PID:
		// Meant for its parent, or for its group, where it has its own copy.
	case !s.running():
		s.handleWithoutCommand(e)
	case resumed:
	case e.fromTerminal() && !e.early && s.command.inOurGroup():
		// The terminal signals the whole group; a second Ctrl-C means "abort" to many programs.
	default:
		s.command.kill(e.signal)
	}
}

// handleWithoutCommand treats a signal as a command that had just started would.
func (s *Supervisor) handleWithoutCommand(e event) {
	switch {
	case inheritedIgnored(e.signal) || !fatalByDefault(e.signal):
	case inheritedBlocked(e.signal):
		if s.command == nil {
			s.held = append(s.held, e.signal)
		}
	case s.command != nil && e.fromTerminal() && time.Since(s.command.endedAt) < echoWindow:
	default:
		select {
		case s.interrupted <- e.signal:
		default: // the caller has plenty to act on
		}
	}
}

// forwardPending hands the new command the signals that nobody has acted on.
func (s *Supervisor) forwardPending() {
	for _, sig := range s.held {
		s.command.kill(sig)
	}
	s.held = nil
	if !s.job.stopAsked.IsZero() {
		s.command.kill(syscall.SIGTSTP)
	}
	for {
		select {
		case sig := <-s.interrupted:
			s.command.kill(sig)
		default:
			return
		}
	}
}

// aboutUs reports whether the signal concerns this process rather than the job:
// a child's change of state, our own CPU limit, or the PIPE or XFSZ of our own failed write.
func (e event) aboutUs() bool {
	switch e.signal {
	case syscall.SIGXCPU:
		return e.fromKernel
	case syscall.SIGPIPE, syscall.SIGXFSZ:
		return e.sender == os.Getpid()
	}
	return e.signal == syscall.SIGCHLD
}

// fromTerminal reports whether a terminal sent the signal to our whole group.
// HUP doesn't count, since a hangup may reach only the session's leader.
func (e event) fromTerminal() bool {
	switch e.signal {
	case syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTSTP, syscall.SIGWINCH:
		return e.fromKernel
	}
	return false
}

// fatalByDefault is right for the signals that we catch and route.
func fatalByDefault(sig syscall.Signal) bool {
	return sig != syscall.SIGTSTP && sig != syscall.SIGCONT && sig != syscall.SIGWINCH
}

func (p *Process) inOurGroup() bool {
	group, err := unix.Getpgid(p.PID)
	return err == nil && group == unix.Getpgrp()
}
