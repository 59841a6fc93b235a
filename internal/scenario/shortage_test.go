package scenario

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"vramrun/internal/ledger"
	"vramrun/internal/report"
	"vramrun/internal/simtest"
)

// holdAndAwait is a job that is measured by the time that awaitMeasured returns, and shows each USR1.
var holdAndAwait = []string{"gpujob", "on-signal", "USR1", "signalled", "alloc", "2G", "await", "go"}

// watched is a command line that fails an unmeasured run, and leaves a report.
func watched(words ...string) []string {
	return slices.Concat([]string{"-m", "10G", "--fail-on", "unmeasured", "--report", "report.json"}, words)
}

func awaitMeasured(t *testing.T, m *simtest.Machine) {
	t.Helper()
	simtest.Await(t, "the job to be measured", func() bool {
		entries, _ := ledger.At(m.LedgerDir).Scan()
		return len(entries) == 1 && len(entries[0].PIDs) > 0
	})
}

func (b *background) mustForward(t *testing.T, m *simtest.Machine) {
	t.Helper()
	if err := b.Process.Signal(syscall.SIGUSR1); err != nil {
		t.Fatal(err)
	}
	m.AwaitFile("signalled")
}

func (b *background) mustExit(t *testing.T, status int, saying string) {
	t.Helper()
	_ = b.Wait() // the status says it all
	if output := b.output.String(); b.ProcessState.ExitCode() != status || !strings.Contains(output, saying) || strings.Contains(output, "goroutine ") {
		t.Fatalf("got %v, want status %d and %q:\n%.2000s", b.ProcessState, status, saying, output)
	}
}

func mustReportUnmeasured(t *testing.T, m *simtest.Machine, cause string) {
	t.Helper()
	var got report.Report
	text, _ := os.ReadFile(m.Path("report.json"))
	err := json.Unmarshal(text, &got)
	if err != nil || len(got.Findings) != 1 || !strings.Contains(got.Findings[0].Message, cause) || got.Devices[0].PeakBytes != nil {
		t.Errorf("want no peak, and one finding of %q: %v\n%s", cause, err, text)
	}
}

// limit sets a soft limit of a running job's watcher, and returns what undoes that.
func (b *background) limit(t *testing.T, resource int, value uint64) (undo func()) {
	t.Helper()
	var old unix.Rlimit
	watcher := simtest.WatcherOf(b.Process.Pid)
	set := func(to, old *unix.Rlimit) {
		if err := unix.Prlimit(watcher, resource, to, old); err != nil {
			t.Fatal(err)
		}
	}
	set(nil, &old)
	set(&unix.Rlimit{Cur: value, Max: old.Max}, nil)
	return func() { set(&old, nil) }
}

// limitProcesses leaves no room for another to a process that runs as uid. The limit counts per user, so each test has its own.
func limitProcesses(t *testing.T, m *simtest.Machine, uid uint32, pid int) {
	t.Helper()
	begin(t, as(t, m, uid, "prlimit", "--pid", fmt.Sprint(pid), "--nproc=1:")).mustSucceed(t)
}

// hungGPUs is a machine whose GPUs have hung, except the last, which a job takes. Each keeps a thread of whoever asks it.
func hungGPUs(count int) string { return strings.Repeat("gpu hang=*\n", count) + "gpu" }

func TestADriverCrashLeavesTheJobUnmeasured(t *testing.T) {
	t.Parallel()
	for settings, cause := range map[string]string{
		"crash-by=segv":                  "crashed with SIGSEGV",
		"crash-by=abort":                 "crashed with SIGABRT",
		"crash-by=heap":                  "crashed with SIGABRT",
		"crash-by=exit":                  "exited with status",
		"crash-by=segv crash-thread=on":  "crashed with SIGSEGV",
		"crash-by=abort crash-thread=on": "crashed with SIGABRT",
	} {
		t.Run(settings, func(t *testing.T) {
			t.Parallel()
			m := simtest.New(t, "gpu")
			job := begin(t, m.Command("vramrun", watched(holdAndAwait...)...))
			awaitMeasured(t, m)
			m.Set("driver crash=* " + settings + "\ngpu")
			job.awaitOutput(t, "unmeasured: ")
			m.Touch(".sim/calls")
			job.mustForward(t, m)
			m.Touch("go")
			job.mustExit(t, 122, "the command succeeded")
			mustReportUnmeasured(t, m, cause)
			if calls := linesOf(m, ".sim/calls"); len(calls) > 0 {
				t.Errorf("the crashed library was called again: %v", calls)
			}
		})
	}
}

func TestADriverCrashBeforeTheCommandIsAnError(t *testing.T) {
	t.Parallel()
	const cause = "crashed with SIGSEGV"
	for _, call := range []string{"nvmlInit", "nvmlDeviceGetUUID", "nvmlDeviceGetMemoryInfo"} {
		m := simtest.New(t, "driver crash="+call+"\ngpu")
		begin(t, m.Command("vramrun", "--cpu-fallback", "true")).mustExit(t, 125, cause)
	}

	m := simtest.New(t, "driver crash=nvmlInit crash-by=heap\ngpu")
	begin(t, m.Command("vramrun", "true")).mustExit(t, 125, "crashed with SIGABRT")

	m = simtest.New(t, "gpu\nprocess gpu=0 pid=2001 memory=70G")
	waiter := begin(t, m.Command("vramrun", "-m", "20G", "true"))
	awaitWaiters(t, m, 1)
	m.Set("driver crash=*\ngpu")
	waiter.mustExit(t, 125, cause)
}

func TestSpareThreadsKeepAJobMeasured(t *testing.T) {
	t.Parallel()
	const uid, gpus = 61131, 2
	m := simtest.New(t, strings.Repeat("gpu\n", 1+gpus))
	job := begin(t, as(t, m, uid, append([]string{"vramrun"}, watched(holdAndAwait...)...)...))
	awaitMeasured(t, m)
	simtest.Await(t, "the spares", func() bool {
		threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", simtest.WatcherOf(job.Process.Pid)))
		return len(threads) >= 8
	})
	limitProcesses(t, m, uid, simtest.WatcherOf(job.Process.Pid))
	m.Set(hungGPUs(gpus))
	simtest.Await(t, "the calls to hang", func() bool {
		hung, _ := os.ReadFile(m.Path(".sim/hung"))
		return strings.Count(string(hung), "\n") == gpus
	})
	job.mustForward(t, m)
	m.Touch("go")
	job.mustExit(t, 0, "peak 2.3 GiB")
}

// loseWatcherForGood starts a job whose watcher runs out of threads, and whose keeper can fork no other.
func loseWatcherForGood(t *testing.T, uid uint32, words ...string) (*simtest.Machine, *background) {
	t.Helper()
	const gpus = 15
	m := simtest.New(t, strings.Repeat("gpu\n", 1+gpus))
	job := begin(t, as(t, m, uid, append([]string{"vramrun"}, watched(words...)...)...))
	awaitMeasured(t, m)
	limitProcesses(t, m, uid, job.Process.Pid)
	limitProcesses(t, m, uid, simtest.WatcherOf(job.Process.Pid))
	m.Set(hungGPUs(gpus))
	job.awaitOutput(t, "unmeasured: its watcher has gone")
	return m, job
}

func TestAJobOutlastsAShortageOfThreads(t *testing.T) {
	t.Parallel()
	m, job := loseWatcherForGood(t, 61132, holdAndAwait...)
	job.mustForward(t, m)
	if entries, _ := ledger.At(m.LedgerDir).Scan(); len(entries) != 1 || !entries[0].Live {
		t.Errorf("the booking has gone with the watcher: %+v", entries)
	}
	m.Touch("go")
	job.mustExit(t, 122, "there is no report")
}

func TestTheKeeperAloneHoldsTheTimeLimit(t *testing.T) {
	t.Parallel()
	_, job := loseWatcherForGood(t, 61133, slices.Concat([]string{"-t", "15s", "--grace", "1s", "gpujob", "ignore", "TERM"}, holdAndAwait[1:])...)
	job.mustExit(t, 124, "")
}

func TestALastingShortageBeforeTheCommandIsAnError(t *testing.T) {
	t.Parallel()
	m := simtest.New(t, "gpu")
	begin(t, as(t, m, 61134, "prlimit", "--nproc=2", "vramrun", "true")).mustExit(t, 125, "(ulimit -u)")
}

func TestAJobOutlastsAShortageOfMemory(t *testing.T) {
	t.Parallel()
	if simtest.Race {
		t.Skip("the race detector exits when it is refused memory")
	}
	m := simtest.New(t, "gpu")
	m.Setenv("GOGC", "off") // so that the heap has to grow
	job := begin(t, m.Command("vramrun", watched(slices.Concat([]string{"--interval", "10ms"}, holdAndAwait, []string{"exit", "7"})...)...))
	awaitMeasured(t, m)
	job.limit(t, unix.RLIMIT_AS, 1<<20)
	job.awaitOutput(t, "unmeasured: ")
	job.mustForward(t, m)
	m.Touch("go")
	if _ = job.Wait(); job.ProcessState.ExitCode() != 7 {
		t.Errorf("it ended with %v", job.ProcessState)
	}
	mustReportUnmeasured(t, m, "watcher")
}

func TestAShortageOfDescriptorsIsUnmeasured(t *testing.T) {
	t.Parallel()
	m := simtest.New(t, "gpu")
	job := begin(t, m.Command("vramrun", watched(holdAndAwait...)...))
	awaitMeasured(t, m)
	undo := job.limit(t, unix.RLIMIT_NOFILE, 3)
	job.awaitOutput(t, "unmeasured: ")
	undo()
	m.Touch("go")
	job.mustExit(t, 122, "the command succeeded")
	mustReportUnmeasured(t, m, "too many open files")
}

func TestACeilingHoldsAfterAShortageOfDescriptors(t *testing.T) {
	t.Parallel()
	m := simtest.New(t, "gpu")
	job := begin(t, m.Command("vramrun", slices.Concat([]string{"-l", "10G"}, holdAndAwait, []string{"alloc", "20G", "await", "never"})...))
	awaitMeasured(t, m)
	undo := job.limit(t, unix.RLIMIT_NOFILE, 0)
	job.awaitOutput(t, "unmeasured: vramrun could not read /proc")
	job.mustForward(t, m)
	undo()
	m.Touch("go")
	job.mustExit(t, 123, "stopped at its ceiling")
}

func TestAJobIsStoppedWithoutDescriptors(t *testing.T) {
	t.Parallel()
	m := simtest.New(t, "gpu")
	job := begin(t, m.Command("vramrun", slices.Concat([]string{"--stop-on", "unmeasured", "--grace", "50ms", "gpujob", "ignore", "TERM"}, holdAndAwait[1:])...))
	awaitMeasured(t, m)
	defer job.limit(t, unix.RLIMIT_NOFILE, 0)() // until then the watcher stays, since it can't see that nothing is left
	job.mustExit(t, 122, "stopped by --stop-on unmeasured")
	if strings.Contains(job.output.String(), "gpujob: ") {
		t.Errorf("the job ended by itself:\n%s", &job.output)
	}
}
