package scenario

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"vramrun/internal/batch/journal"
	"vramrun/internal/proc"
	"vramrun/internal/simtest"
)

// obliging exits with 0 on any signal that stops a job, and at once when it is run again. It writes its parent's PID.
const obliging = `import os, signal, sys, time
again = os.path.exists("parent")
print("ran", file=open("ran", "a"), flush=True)
for number in signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1:
    signal.signal(number, lambda *_: sys.exit(0))
print(os.getppid(), file=open("draft", "w"), flush=True)
os.rename("draft", "parent")
again or time.sleep(100)
`

func writeFile(t *testing.T, m *simtest.Machine, name, content string, mode os.FileMode) {
	t.Helper()
	if err := os.WriteFile(m.Path(name), []byte(content), mode); err != nil {
		t.Fatal(err)
	}
}

// awaitPID reads a PID that a process of the test's has written.
func awaitPID(t *testing.T, m *simtest.Machine, name string) (pid int) {
	t.Helper()
	simtest.Await(t, "a PID in "+name, func() bool {
		pid, _ = strconv.Atoi(m.AwaitFile(name))
		return pid > 1
	})
	return pid
}

func signalPID(t *testing.T, pid int, sig syscall.Signal) {
	t.Helper()
	if err := syscall.Kill(pid, sig); err != nil {
		t.Fatal(err)
	}
}

func TestALineThatWasToldToStopRunsAgain(t *testing.T) {
	t.Parallel()
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1} {
		for kind, lines := range map[string][]string{"list": {"cd . && python3 fit.py"}, "script": {"A=1", "python3 fit.py"}} {
			t.Run(fmt.Sprint(kind, " ", sig), func(t *testing.T) {
				t.Parallel()
				m := simtest.New(t, "gpu")
				writeFile(t, m, "fit.py", obliging, 0o644)
				writeLines(t, m, lines...)
				batch := begin(t, m.Command("vramrun", "--batch", "jobs.txt"))
				signalPID(t, awaitPID(t, m, "parent"), sig)
				_ = batch.Wait() // the state tells
				status, code, runs := journal.Failed, 1, 2
				if sig == syscall.SIGUSR1 {
					status, code, runs = journal.Succeeded, 0, 1
				}
				if got := recorded(t, m)[len(lines)]; got != status || batch.ProcessState.ExitCode() != code {
					t.Errorf("the line is %s and the batch ended with %s, want %s and %d:\n%s", got, batch.ProcessState, status, code, &batch.output)
				}
				begin(t, m.Command("vramrun", "--batch", "jobs.txt", "--resume")).mustSucceed(t)
				if got := len(linesOf(m, "ran")); got != runs {
					t.Errorf("it ran %d times, want %d", got, runs)
				}
			})
		}
	}
}

func TestASingleRunKeepsItsStatusAfterASignal(t *testing.T) {
	t.Parallel()
	m := simtest.New(t, "gpu")
	writeFile(t, m, "fit.py", obliging, 0o644)
	run := begin(t, m.Command("vramrun", "python3", "fit.py"))
	signalPID(t, awaitPID(t, m, "parent"), syscall.SIGTERM)
	run.mustSucceed(t)
}

func TestAChoreThatWasToldToStopRunsAgain(t *testing.T) {
	t.Parallel()
	m := simtest.New(t, "gpu")
	writeFile(t, m, "fit.py", obliging, 0o644)
	writeFile(t, m, "mkdir", "#!/bin/sh\nexec python3 fit.py\n", 0o755)
	m.Setenv("PATH", m.Dir+":"+strings.TrimPrefix(m.Env()[0], "PATH="))
	writeLines(t, m, "mkdir out")
	batch := begin(t, m.Command("vramrun", "--batch", "jobs.txt"))
	signalPID(t, awaitPID(t, m, "parent"), syscall.SIGTERM)
	if err := batch.Wait(); err == nil {
		t.Errorf("the batch succeeded:\n%s", &batch.output)
	}
	begin(t, m.Command("vramrun", "--batch", "jobs.txt", "--resume")).mustSucceed(t)
	if got := len(linesOf(m, "ran")); got != 2 {
		t.Errorf("it ran %d times, want 2", got)
	}
}

// The command exits with 0 on TERM, and its vramrun is killed while it waits for a worker that is deaf to that.
func TestAStoppedLineIsNoSuccessWhenItsVramrunIsKilledToo(t *testing.T) {
	t.Parallel()
	for _, how := range []string{"time", "cancel"} {
		t.Run(how, func(t *testing.T) {
			t.Parallel()
			m := simtest.New(t, "gpu")
			writeLines(t, m, `trap 'exit 0' TERM; echo $$ >shell; echo $PPID >parent; `+
				`sh -c 'trap "" TERM; exec gpujob touch up await never' & while :; do sleep 0.05; done`)
			limit := map[string]string{"time": "3s", "cancel": "1h"}[how]
			batch := begin(t, m.Command("vramrun", "--grace", "1m", "-t", limit, "--batch", "jobs.txt"))
			shell := awaitPID(t, m, "shell")
			if m.AwaitFile("up"); how == "cancel" {
				cancel := begin(t, m.Command("vramrun", "--cancel", "jobs.txt:1"))
				defer func() { _ = cancel.Wait() }() // the journal tells
			}
			simtest.Await(t, "the command's end", func() bool { _, err := proc.Stat(shell); return err != nil })
			begin(t, m.Command("vramrun", "--status")).mustSucceed(t) // time enough for a success to be saved
			signalPID(t, awaitPID(t, m, "parent"), syscall.SIGKILL)
			if err := batch.Wait(); err == nil || recorded(t, m)[1] == journal.Succeeded {
				t.Errorf("the line succeeded:\n%s", &batch.output)
			}
		})
	}
}

// Its vramrun is suspended, so that it sees the command's end and the stop at once.
func TestALineThatEndedBeforeItsStopHasSucceeded(t *testing.T) {
	t.Parallel()
	for _, target := range []string{"jobs.txt:1", "jobs.txt"} {
		t.Run(target, func(t *testing.T) {
			t.Parallel()
			m := simtest.New(t, "gpu")
			writeLines(t, m, "echo $PPID >parent; exec gpujob pidfile command await go")
			batch := begin(t, m.Command("vramrun", "--batch", "jobs.txt"))
			parent, command := awaitPID(t, m, "parent"), awaitPID(t, m, "command")
			signalPID(t, parent, syscall.SIGSTOP)
			m.Touch("go")
			simtest.Await(t, "the command's end", func() bool { info, err := proc.Stat(command); return err != nil || info.Ended() })
			cancel := begin(t, m.Command("vramrun", "--cancel", target))
			_, _ = cancel.Wait(), batch.Wait() // the journal tells
			if got := recorded(t, m)[1]; got != journal.Succeeded {
				t.Errorf("the line is %s:\n%s%s", got, &batch.output, &cancel.output)
			}
		})
	}
}

func TestSlurmTaskThatWasToldToStopRunsAgain(t *testing.T) {
	c := startCluster(t)
	writeFile(t, c.Machine, "fit.py", obliging, 0o644)
	writeLines(t, c.Machine, "python3 fit.py")
	batch := c.batch()
	signalPID(t, awaitPID(t, c.Machine, "parent"), syscall.SIGTERM)
	c.expect(batch, "exit status 1", `^1 +failed `)
	c.expect(c.batch("--resume"), "exit status 0")
	c.expectFile("ran", "ran", "ran")
}

// Slurm signals the batch, the lines' vramruns and their commands all at once.
func TestSlurmAllocationThatIsCancelledHasNoSuccesses(t *testing.T) {
	c := startCluster(t)
	const lines = 6
	writeJobs(t, c.Machine, lines, "trap 'exit 0' TERM; gpujob append up %d await never & wait")
	id := c.run("sbatch", "--parsable", "--gres=gpu:1", "--wrap", "exec vramrun -m 1G --batch jobs.txt")
	simtest.Await(t, "every line", func() bool { return len(linesOf(c.Machine, "up")) == lines })
	c.run("scancel", id)
	c.awaitNoJobs()
	status := c.run("vramrun", "--batch", "jobs.txt", "--status", "--json")
	if strings.Count(status, `"status": `) != lines || slices.Contains(strings.Fields(status), `"succeeded",`) {
		t.Errorf("want %d lines and no success, got %s", lines, c.run("vramrun", "--batch", "jobs.txt", "--status"))
	}
}
