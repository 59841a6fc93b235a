package launch_test

import (
	"syscall"
	"testing"

	"vramrun/internal/proc"
)

func TestEachSignalArrivesOnce(t *testing.T) {
	bothWays(t, func(w way) {
		j := w.start(w.command("", "probe", "signals"))
		j.ready()
		j.order("n")
		for sig := syscall.Signal(1); sig <= 64; sig++ {
			switch sig {
			case syscall.SIGKILL, syscall.SIGSTOP, syscall.SIGCHLD, syscall.SIGURG, syscall.SIGTTIN, syscall.SIGTTOU, 32, 33:
				continue // the keeper doesn't pass these on
			}
			j.signal(sig)
			j.wantSignals(j.cmd.Process.Pid, sig)
		}
		j.send("q\n")
		j.wantEnding(exited(0))
	})
}

// The command may well install a handler for a signal that it inherited ignored.
func TestIgnoredAndBlockedSignalsStillArrive(t *testing.T) {
	bothWays(t, func(w way) {
		j := w.start(w.command("ignore=1 ignore=3 block=10 block=15 block=40", "probe", "signals"))
		j.ready()
		for _, sig := range []syscall.Signal{1, 3, 10, 15, 40} {
			j.signal(sig)
			j.wantSignals(j.cmd.Process.Pid, sig)
		}
	})
}

func TestSignalPendingAtExecArrives(t *testing.T) {
	bothWays(t, func(w way) {
		j := w.start(w.command("block=10 pending=10", "probe", "signals"))
		j.ready()
		j.wantSignals(j.cmd.Process.Pid, syscall.SIGUSR1)
	})
}

func TestNohup(t *testing.T) {
	bothWays(t, func(w way) {
		j := w.start(w.command("ignore=1", "sh", "-c", "echo up; exec sleep 600"))
		j.stdout.wantLine("up")
		j.signal(syscall.SIGHUP)
		j.signal(fence)
		j.wantEnding(killed(fence))
	})
}

func TestSignalToItsOwnGroupIsNotEchoed(t *testing.T) {
	bothWays(t, func(w way) {
		j := w.start(w.command("", "probe", "signals"))
		j.ready()
		for range rounds {
			j.order("i")
			j.wantSignals(j.cmd.Process.Pid, syscall.SIGINT)
		}
	})
}

// Were we to follow this stop, we would miss the CONT and never see the end.
func TestOutsiderStopsOnlyTheCommand(t *testing.T) {
	bothWays(t, func(w way) {
		j := w.start(w.command("", "probe", "signals"))
		command := j.ready()
		check(w.T, proc.Signal(command.ID, syscall.SIGSTOP))
		awaitStopped(w.T, command.PID, true)
		check(w.T, proc.Signal(command.ID, syscall.SIGCONT))
		j.wantSignals(j.cmd.Process.Pid, syscall.SIGCONT)
		j.send("q\n")
		j.wantEnding(exited(0))
	})
}

func TestTSTPAndCONTByPID(t *testing.T) {
	bothWays(t, func(w way) {
		cmd := w.command("", "probe", "signals")
		cmd.SysProcAttr = stoppable
		j := w.start(cmd)
		command := j.ready()
		for range rounds {
			j.signal(syscall.SIGTSTP)
			awaitStopped(w.T, j.cmd.Process.Pid, true)
			awaitStopped(w.T, command.PID, true)
			j.signal(syscall.SIGCONT)
			j.wantSignals(j.cmd.Process.Pid, syscall.SIGTSTP, syscall.SIGCONT)
		}
	})
}

// stoppable is a group in our own session. TSTP does nothing to a session's leader.
var stoppable = &syscall.SysProcAttr{Setpgid: true}

// rounds repeats a check that an unlucky copy could pass by merging with the original.
const rounds = 20

// Jupyter interrupts a kernel so, and a second KeyboardInterrupt would cut its clean-up short.
func TestSignalToTheGroupArrivesOnce(t *testing.T) {
	for name, before := range map[string]string{"alone": "", "with a child of its own": "trap '' INT TERM 40; sleep 600 >/dev/null 2>&1 & trap - INT TERM 40; "} {
		t.Run(name, func(t *testing.T) {
			bothWays(t, func(w way) {
				j := w.start(w.unwrapped("", "sh", "-c", before+"exec "+w.shell()+" probe signals"))
				top := j.cmd.Process.Pid
				w.Cleanup(func() { _ = syscall.Kill(-top, syscall.SIGKILL) }) // its own session's group, for the sleep
				j.ready()
				for range rounds {
					for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGCONT, 40} {
						check(w.T, syscall.Kill(-top, sig))
						j.wantSignals(top, sig)
						j.signal(sig)
						j.wantSignals(top, sig)
					}
				}
			})
		})
	}
}
