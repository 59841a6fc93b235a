package launch_test

import (
	"fmt"
	"syscall"
	"testing"
)

const fullGPU = "gpu\nprocess gpu=0 pid=5000001 memory=79G"

// whileWaiting holds a vramrun that waits for a GPU to the expectations for a
// bare command that has only just started.
func whileWaiting(t *testing.T, settings string, test func(j *job)) {
	t.Helper()
	bothWays(t, func(w way) {
		w.machine.Set(fullGPU)
		j := w.start(w.aloud().command(settings, "sh", "-c", "echo waiting >&2; exec sleep 600"))
		first := j.stderr.skipTo(`(.*)waiting`)[1]
		equal(w.T, "the line is vramrun's", first != "", w.prefix != nil)
		test(j)
	})
}

func TestFatalSignalWhileWaiting(t *testing.T) {
	for _, sig := range []syscall.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGTERM, 40} {
		t.Run(fmt.Sprint(int(sig)), func(t *testing.T) {
			whileWaiting(t, "", func(j *job) {
				j.signal(sig)
				j.wantEnding(killed(sig))
			})
		})
	}
}

func TestHarmlessSignalsWhileWaiting(t *testing.T) {
	whileWaiting(t, "ignore=1 ignore=3", func(j *job) {
		for _, sig := range []syscall.Signal{syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGWINCH, syscall.SIGCONT, syscall.SIGCHLD, fence} {
			j.signal(sig)
		}
		j.wantEnding(killed(fence))
	})
}

func TestBlockedSignalWaitsForTheCommand(t *testing.T) {
	w := wrapped(t, fullGPU).aloud()
	j := w.start(w.command("block=15", "probe", "signals"))
	j.stderr.skipTo("waiting")
	j.signal(syscall.SIGTERM)
	w.machine.Set("gpu")
	j.ready()
	j.wantSignals(j.cmd.Process.Pid, syscall.SIGTERM)
}

func TestCtrlZAndFgWhileWaiting(t *testing.T) {
	w := wrapped(t, fullGPU).aloud()
	j := w.inBash(w.shell() + " sh -c 'exit 8'")
	j.stdout.skipTo("waiting")
	j.send(ctrlZ)
	j.stdout.skipTo(`Stopped.*\nprompt>`)
	w.machine.Set("gpu")
	j.send("fg\n")
	j.wantStatus("8")
}

func TestCtrlCWhileWaiting(t *testing.T) {
	w := wrapped(t, fullGPU).aloud()
	j := w.onTerminal(w.command("", "true"))
	j.stdout.skipTo("waiting")
	j.send(ctrlC)
	j.wantEnding(killed(syscall.SIGINT))
}
