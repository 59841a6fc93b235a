package launch_test

import (
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"
)

const (
	ctrlC         = "\x03"
	ctrlZ         = "\x1a"
	ctrlBackslash = "\x1c"

	interactiveBash = "bash --norc --noprofile --noediting +o history -i"
)

// onTerminal starts cmd as the leader of a new terminal, which is the job's
// stdin and stdout.
func (w way) onTerminal(cmd *exec.Cmd) *job {
	w.Helper()
	master, tty, err := pty.Open()
	check(w.T, err)
	defer func() { _ = tty.Close() }()
	w.Cleanup(func() { _ = master.Close() })

	// Only what programs print comes out, and a key press discards none of it.
	modes, err := unix.IoctlGetTermios(int(tty.Fd()), unix.TCGETS)
	check(w.T, err)
	modes.Lflag = modes.Lflag&^unix.ECHO | unix.NOFLSH
	modes.Oflag &^= unix.OPOST
	check(w.T, unix.IoctlSetTermios(int(tty.Fd()), unix.TCSETS, modes))

	cmd.Stdin, cmd.Stdout, cmd.Stderr = tty, tty, tty
	cmd.SysProcAttr.Setctty = true
	j := w.start(cmd)
	j.stdin, j.stdout = master, follow(w.T, master)
	return j
}

// inBash types a line into a new interactive shell.
func (w way) inBash(line string) *job {
	w.Helper()
	cmd := w.unwrapped("", strings.Fields(interactiveBash)...)
	cmd.Env = append(cmd.Env, "PS1=prompt>")
	j := w.onTerminal(cmd)
	j.stdout.skipTo("prompt>")
	j.send(line + "\n")
	return j
}

// wantStatus waits for the prompt and checks the shell's $?.
func (j *job) wantStatus(want string) {
	j.t.Helper()
	j.stdout.skipTo("prompt>")
	j.send("echo status $?\n")
	equal(j.t, "$?", j.stdout.skipTo(`status (\d+)\nprompt>`)[1], want)
}

func groupOf(t *testing.T, pid int) int {
	t.Helper()
	group, err := syscall.Getpgid(pid)
	check(t, err)
	return group
}

func TestKeysAndResizesArriveOnce(t *testing.T) {
	bothWays(t, func(w way) {
		j := w.onTerminal(w.command("", "probe", "signals"))
		j.ready()
		top := j.cmd.Process.Pid
		for round := range uint16(rounds) {
			j.send(ctrlC)
			j.wantSignals(top, syscall.SIGINT)
			j.send(ctrlBackslash)
			j.wantSignals(top, syscall.SIGQUIT)
			check(w.T, pty.Setsize(j.stdin, &pty.Winsize{Rows: 30 + round, Cols: 80}))
			j.wantSignals(top, syscall.SIGWINCH)
		}
		j.signal(syscall.SIGINT) // not from the terminal, so nobody else delivers it
		j.wantSignals(top, syscall.SIGINT)
	})
}

func TestCtrlCReachesACommandThatLeftTheGroup(t *testing.T) {
	bothWays(t, func(w way) {
		j := w.onTerminal(w.command("", "probe", "signals"))
		j.ready()
		j.order("g")
		j.send(ctrlC)
		j.wantSignals(j.cmd.Process.Pid, syscall.SIGINT)
	})
}

func TestHandledCtrlCKeepsTheCommandsStatus(t *testing.T) {
	bothWays(t, func(w way) {
		for range 5 {
			j := w.onTerminal(w.command("", "sh", "-c", "trap 'exit 3' INT; echo up; while :; do :; done"))
			j.stdout.wantLine("up")
			j.send(ctrlC)
			j.wantEnding(exited(3))
		}
	})
}

// A hangup reaches only the session's leader.
func TestHangup(t *testing.T) {
	bothWays(t, func(w way) {
		master, tty, err := pty.Open()
		check(w.T, err)
		cmd := w.command("", "sh", "-c", "echo up; exec sleep 600")
		cmd.Stdin, cmd.SysProcAttr.Setctty = tty, true
		j := w.start(cmd)
		j.stdout.wantLine("up")
		check(w.T, tty.Close())
		check(w.T, master.Close())
		j.wantEnding(killed(syscall.SIGHUP))
	})
}

func TestCtrlZAndFg(t *testing.T) {
	for name, c := range map[string]struct{ order, keys string }{
		"by default":         {"", ctrlZ},
		"by STOP in handler": {"h", ctrlZ},
		"as an editor does":  {"", "z\n"},
	} {
		t.Run(name, func(t *testing.T) {
			bothWays(t, func(w way) {
				j := w.inBash(w.shell() + " probe signals")
				command := j.ready()
				if c.order != "" {
					j.order(c.order)
				}
				for range 5 {
					j.send(c.keys)
					if c.keys == ctrlZ {
						j.stdout.wantLine("signal 20")
					}
					j.stdout.skipTo(`Stopped.*\nprompt>`)
					awaitStopped(w.T, command.PID, true)
					j.send("fg >/dev/null\n")
					j.wantSignals(groupOf(w.T, command.PID), syscall.SIGCONT)
				}
				j.send("q\n")
				j.wantStatus("0")
			})
		})
	}
}

func TestCtrlZThatIsIgnoredStopsNothing(t *testing.T) {
	bothWays(t, func(w way) {
		j := w.inBash(w.shell() + " probe signals")
		command := j.ready()
		j.order("n")
		j.send(ctrlZ)
		j.wantSignals(groupOf(w.T, command.PID), syscall.SIGTSTP)
		j.send("q\n")
		j.wantStatus("0")
	})
}

func TestBackgroundReadStopsTheJob(t *testing.T) {
	bothWays(t, func(w way) {
		j := w.inBash("set -b; " + w.shell() + " sh -c 'read x; exit $x' &")
		j.stdout.skipTo("Stopped")
		j.send("echo resuming; fg\n")
		j.stdout.skipTo("resuming\n")
		j.send("6\n")
		j.wantStatus("6")
	})
}

// bash goes on with a script unless the child itself died by INT.
func TestCtrlCEndsALoop(t *testing.T) {
	bothWays(t, func(w way) {
		j := w.onTerminal(w.unwrapped("", "bash", "-c",
			"for i in 1 2; do "+w.shell()+" sh -c 'echo up; exec sleep 600'; echo again; exit; done"))
		j.stdout.wantLine("up")
		j.send(ctrlC)
		j.wantEnding(killed(syscall.SIGINT))
		equal(w.T, "output after Ctrl-C", j.stdout.rest(), "")
	})
}

func TestInnerShellHasJobControl(t *testing.T) {
	bothWays(t, func(w way) {
		j := w.inBash(w.shell() + " " + interactiveBash)
		j.stdout.skipTo("prompt>")
		j.send("probe signals\n")
		j.ready()
		j.send(ctrlZ)
		j.stdout.skipTo(`Stopped.*probe signals\nprompt>`)
		j.send("fg\n")
		j.stdout.skipTo("signal 18\n")
		j.send("q\n")
		j.wantStatus("0")
		j.send("exit 9\n")
		j.wantStatus("9")
	})
}

// The key is pressed ever later after vramrun's opening line, so that some presses meet the command's start.
func TestNoCtrlCIsLostAtTheStart(t *testing.T) {
	w := wrapped(t, "driver list-cost=4.5ms\ngpu").aloud()
	for delay := time.Duration(0); delay < 8*time.Millisecond; delay += 100 * time.Microsecond {
		j := w.onTerminal(w.command("", "sleep", "600"))
		for !strings.Contains(j.stdout.unread(), "booked") && !closed(j.done) {
			runtime.Gosched()
		}
		time.Sleep(delay)
		j.send(ctrlC)
		j.wantEnding(killed(syscall.SIGINT))
	}
}
