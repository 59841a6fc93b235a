// Package launch runs a command so that neither it nor our parent can easily
// tell that vramrun stands between them.
//
// The process that was started is the keeper (keeper.c), and the Go program is its child, the watcher.
// The command is the keeper's other child, and stays in its process group. It gets the descriptors,
// signal dispositions, signal mask and limits that the keeper was started with, and each signal sent to it.
// A watcher that crashes, hangs or starves doesn't touch the command: the keeper forks a successor.
//
// A program's first call is Attach or Decline. Its own children are a Supervisor's, which reaps
// every child. So a program that has one must not use os/exec: RunHelper takes its place.
package launch

import (
	"os"
	"os/signal"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// Supervisor spawns and reaps in one loop, so that a PID is never signalled after it has been
// reaped. Its methods may be called from any goroutine.
type Supervisor struct {
	interrupted chan syscall.Signal
	calls       chan func()
	looping     sync.Once
	// children are all that we started, until reaped. They belong to the loop.
	children map[int]*Process
}

func newSupervisor() *Supervisor {
	signal.Ignore(syscall.SIGPIPE) // or a write to a broken stderr would end us
	// A daemon that a helper or the notifier starts must not become the job's orphan. Where a sandbox refuses this, only orphans escape.
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
	return &Supervisor{interrupted: make(chan syscall.Signal, 16), calls: make(chan func()), children: map[int]*Process{}}
}

// NewSupervisor takes over the program's signals. Call it once, first thing in a run.
func NewSupervisor() *Supervisor {
	if attached != nil {
		return attached.Supervisor
	}
	s, caught := newSupervisor(), make(chan os.Signal, 16)
	for _, sig := range []syscall.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2} {
		signal.Notify(caught, sig)
	}
	go func() {
		for sig := range caught {
			if sig := sig.(syscall.Signal); !inheritedHarmless(sig) {
				s.interrupt(sig)
			}
		}
	}()
	return s
}

// Interrupted delivers the signals that would have killed the bare command but have no
// command to go to: before it starts, and after it has ended. The caller cleans up and calls Exit.
func (s *Supervisor) Interrupted() <-chan syscall.Signal { return s.interrupted }

func (s *Supervisor) interrupt(sig syscall.Signal) {
	select {
	case s.interrupted <- sig:
	default: // the caller has plenty to act on
	}
}

// StartDetached runs a program in a session of its own, with these descriptors as its 0, 1 and so on.
// It gets none of our signals, and outlives us. Errors are of type *Error.
func (s *Supervisor) StartDetached(c Command, descriptors ...int) (*Process, error) {
	return s.spawn(c, true, descriptors)
}

func (s *Supervisor) spawn(c Command, detached bool, descriptors []int) (p *Process, err error) {
	s.do(func() {
		var pid int
		if pid, err = c.exec(func(c Command) (int, error) { return forkExec(c, detached, descriptors) }); err == nil {
			p = &Process{PID: pid, done: make(chan struct{})}
			p.signal = func(sig syscall.Signal) { s.signal(p, pid, sig) }
			s.children[pid] = p
		}
	})
	return p, err
}

// signal does nothing once the process has been reaped. The target is its PID, or minus that for its group.
func (s *Supervisor) signal(p *Process, target int, sig syscall.Signal) {
	s.do(func() {
		if !p.ended() {
			_ = unix.Kill(target, sig) // refused only if it changed user, as the sender would have been
		}
	})
}

// do runs f in the loop and waits for it. Most runs have no child of their own, and never start the loop.
func (s *Supervisor) do(f func()) {
	s.looping.Do(func() { go s.loop() })
	done := make(chan struct{})
	s.calls <- func() {
		defer close(done)
		f()
	}
	<-done
}

func (s *Supervisor) loop() {
	// Never unlocked: helpers are killed when the thread that forked them ends.
	runtime.LockOSThread()
	changed := make(chan os.Signal, 1)
	signal.Notify(changed, syscall.SIGCHLD)
	for {
		select {
		case call := <-s.calls:
			call()
		case <-changed:
			s.reap()
		}
	}
}

// reap collects every child that has ended. Those that we don't know are orphans that we adopted.
func (s *Supervisor) reap() {
	for {
		var status unix.WaitStatus
		pid, _ := unix.Wait4(-1, &status, unix.WNOHANG, nil)
		if pid <= 0 {
			return // no change, or no children
		}
		if p := s.children[pid]; p != nil {
			delete(s.children, pid)
			p.finish(statusOf(status))
		}
	}
}

// ReserveThreads has the runtime start some threads while it can. It aborts if it is refused
// one, as happens once a job has used up `ulimit -u`, but it never ends an idle one.
func ReserveThreads() {
	const threads = 6
	var locked sync.WaitGroup
	locked.Add(threads)
	for range threads {
		go func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			locked.Done()
			locked.Wait()
		}()
	}
	locked.Wait()
}
