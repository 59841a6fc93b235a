package launch_test

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"vramrun/internal/proc"
	"vramrun/internal/simtest"
)

func TestExitCodes(t *testing.T) {
	bothWays(t, func(w way) {
		for _, code := range []int{0, 1, 2, 75, 123, 125, 126, 127, 130, 255} {
			j := w.run(w.command("", "sh", "-c", fmt.Sprint("exit ", code)), exited(code), "")
			equal(w.T, "stderr", j.stderr.rest(), "")
		}
	})
}

func TestDeathBySignal(t *testing.T) {
	bothWays(t, func(w way) {
		for _, sig := range []syscall.Signal{
			syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGABRT, syscall.SIGKILL, syscall.SIGUSR1,
			syscall.SIGSEGV, syscall.SIGPIPE, syscall.SIGTERM, syscall.SIGPROF, 32, 34, 40, 64,
		} {
			j := w.run(w.command("", "probe", "die", strconv.Itoa(int(sig))), killed(sig), "")
			equal(w.T, "stderr", j.stderr.rest(), "")
		}
	})
}

func TestDeathByASignalThatWasIgnoredAndBlocked(t *testing.T) {
	bothWays(t, func(w way) {
		w.run(w.command("ignore=10 block=10", "probe", "die", "10"), killed(syscall.SIGUSR1), "")
	})
}

func TestOurDeathLeavesNoCore(t *testing.T) {
	w := wrapped(t, "gpu")
	j := w.run(w.unwrapped("", "sh", "-c", `ulimit -c "$(ulimit -Hc)"; exec `+w.shell()+" probe die 11"), killed(syscall.SIGSEGV), "")
	equal(t, "core dumped", j.cmd.ProcessState.Sys().(syscall.WaitStatus).CoreDump(), false)
}

func TestStatusSurvivesAnIgnoredCHLD(t *testing.T) {
	bothWays(t, func(w way) {
		w.run(w.command("ignore=17", "sh", "-c", "exit 3"), exited(3), "")
	})
}

func TestKill9TakesTheCommand(t *testing.T) {
	bothWays(t, func(w way) {
		j := w.start(w.command("", "probe", "signals"))
		command := j.ready()
		j.signal(syscall.SIGKILL)
		j.wantEnding(killed(syscall.SIGKILL))
		simtest.Await(w, "the command's end", func() bool { return !proc.Alive(command.ID) })
	})
}

func TestDaemonsAreLeftAlone(t *testing.T) {
	bothWays(t, func(w way) {
		j := w.start(w.command("", "sh", "-c", "exec 3<&0; setsid probe signals <&3 &"))
		j.wantEnding(exited(0))
		j.wantSignals(j.ready().PID)
	})
}

func TestOrphansAreAdoptedAndReaped(t *testing.T) {
	w := wrapped(t, "gpu")
	j := w.start(w.command("", "sh", "-c", "exec 3<&0; (setsid probe signals <&3 &); echo orphaned >&2; exec sleep 600"))
	j.stderr.wantLine("orphaned")
	orphan := j.ready()
	equal(t, "the orphan's parent", orphan.Parent, j.cmd.Process.Pid)
	j.send("q\n")
	simtest.Await(t, "the orphan to be reaped", func() bool {
		info, err := proc.Stat(orphan.PID)
		return err != nil || info.ID != orphan.ID
	})
}

// asInit starts a script as the command of PID 1, or as PID 1 if w is bare.
func (w way) asInit(script string) *job {
	w.Helper()
	const unshare = "unshare -rpf --mount-proc --kill-child "
	if out, err := w.unwrapped("", strings.Fields(unshare+"true")...).CombinedOutput(); err != nil {
		w.Skipf("a PID namespace is not permitted here: %v: %s", err, out)
	}
	return w.start(w.unwrapped("", append(strings.Fields(unshare+w.shell()), "bash", "-c", script)...))
}

func TestPID1ReapsOrphans(t *testing.T) {
	bothWays(t, func(w way) {
		// bash reaps for itself when bare, but only its own children when wrapped.
		j := w.asInit(`
			for i in {1..100}; do orphans+=($(true & echo $!)); done
			for pid in "${orphans[@]}"; do while [ -e /proc/$pid ]; do sleep 0.01; done; done
			echo ${#orphans[@]} reaped; exit 3`)
		j.wantEnding(exited(3))
		equal(w.T, "stdout", j.stdout.rest(), "100 reaped\n")
	})
}

func TestPID1ForwardsAndCannotDieByASignal(t *testing.T) {
	j := wrapped(t, "gpu").asInit("echo init $(cat /proc/1/comm); exec sleep 600")
	j.stdout.wantLine("init vramrun")
	children, err := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", j.cmd.Process.Pid))
	if err != nil {
		t.Skipf("this kernel doesn't list children: %v", err)
	}
	pid1, err := strconv.Atoi(strings.TrimSpace(string(children)))
	check(t, err)
	check(t, syscall.Kill(pid1, syscall.SIGTERM))
	j.wantEnding(exited(128 + int(syscall.SIGTERM)))
}
