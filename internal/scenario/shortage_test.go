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

// limit sets a soft limit of a running process, and returns what undoes that.
func (b *background) limit(t *testing.T, resource int, value uint64) (undo func()) {
	t.Helper()
	var old unix.Rlimit
	set := func(to, old *unix.Rlimit) {
		if err := unix.Prlimit(b.Process.Pid, resource, to, old); err != nil {
			t.Fatal(err)
		}
	}
	set(nil, &old)
	set(&unix.Rlimit{Cur: value, Max: old.Max}, nil)
	return func() { set(&old, nil) }
}

// limitProcesses sets the soft limit of a process that runs as uid. The limit counts per user, so each test has its own.
func (b *background) limitProcesses(t *testing.T, m *simtest.Machine, uid uint32, value int) {
	t.Helper()
	begin(t, as(t, m, uid, "prlimit", "--pid", fmt.Sprint(b.Process.Pid), fmt.Sprintf("--nproc=%d:", value))).mustSucceed(t)
}

// hungGPUs is a machine whose GPUs have hung, except the last, which a job takes. Each keeps a thread of whoever asks it.
func hungGPUs(count int) string { return strings.Repeat("gpu hang=*\n", count) + "gpu" }

func TestADriverCrashLeavesTheJobUnmeasured(t *testing.T) {
	t.Parallel()
	for settings, cause := range map[string]string{
		"crash-by=segv":                  "crashed with SIGSEGV",
		"crash-by=abort":                 "crashed with SIGABRT",
		"crash-by=heap":                  "crashed with SIGABRT",
		"crash-by=exit":                  "crashed by calling exit",
		"crash-by=segv crash-thread=on":  "crashed with SIGSEGV",
		"crash-by=abort crash-thread=on": "crashed with SIGABRT",
	} {
		t.Run(settings, func(t *testing.T) {
			t.Parallel()
			if simtest.Race && settings == "crash-by=exit" {
				t.Skip("with the race detector, vramrun's own exit looks the same")
			}
			m := simtest.New(t, "gpu")
			job := begin(t, m.Command("vramrun", watched(holdAndAwait...)...))
			awaitMeasured(t, m)
			m.Set("driver crash=* " + settings + "\ngpu")
			job.awaitOutput(t, "unmeasured: ")
			m.Touch(".sim/calls")
			job.mustForward(t, m)
			m.Touch("go")
			job.mustExit(t, 122, "the command succeeded")
			if settings != "crash-by=heap" { // without malloc, vramrun goes on only until it needs a thread
				mustReportUnmeasured(t, m, cause)
			}
			if calls := linesOf(m, ".sim/calls"); len(calls) > 0 {
				t.Errorf("the crashed library was called again: %v", calls)
			}
		})
	}
}

func TestADriverCrashBeforeTheCommandIsAnError(t *testing.T) {
	t.Parallel()
	const cause = "vramrun: the NVIDIA driver's library crashed with SIGSEGV"
	for _, call := range []string{"nvmlInit", "nvmlDeviceGetUUID", "nvmlDeviceGetMemoryInfo"} {
		m := simtest.New(t, "driver crash="+call+"\ngpu")
		begin(t, m.Command("vramrun", "--cpu-fallback", "true")).mustExit(t, 125, cause)
	}

	m := simtest.New(t, "driver crash=nvmlInit crash-by=heap\ngpu")
	begin(t, m.Command("vramrun", "true")).mustExit(t, 125, "the NVIDIA driver's library crashed")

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
		threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", job.Process.Pid))
		return len(threads) >= 10
	})
	job.limitProcesses(t, m, uid, 1)
	m.Set(hungGPUs(gpus))
	simtest.Await(t, "the calls to hang", func() bool {
		hung, _ := os.ReadFile(m.Path(".sim/hung"))
		return strings.Count(string(hung), "\n") == gpus
	})
	job.mustForward(t, m)
	m.Touch("go")
	job.mustExit(t, 0, "peak 2.3 GiB")
}

func TestAJobOutlastsAShortageOfThreads(t *testing.T) {
	t.Parallel()
	for i, ending := range []string{"in the shortage", "after it"} {
		t.Run(ending, func(t *testing.T) {
			t.Parallel()
			const gpus, cause = 15, "vramrun cannot start a thread"
			uid := uint32(61132 + i)
			m := simtest.New(t, strings.Repeat("gpu\n", 1+gpus))
			job := begin(t, as(t, m, uid, append([]string{"vramrun"}, watched(holdAndAwait...)...)...))
			awaitMeasured(t, m)
			job.limitProcesses(t, m, uid, 1)
			m.Set(hungGPUs(gpus))
			job.awaitOutput(t, "unmeasured: "+cause)
			job.mustForward(t, m)
			if ending == "after it" {
				job.limitProcesses(t, m, uid, 100)
				job.awaitOutput(t, "watching again; if a limit was met")
				defer mustReportUnmeasured(t, m, cause)
			}
			m.Touch("go")
			job.mustExit(t, 122, "the command succeeded")
		})
	}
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
	m.Touch("report.json")
	job := begin(t, m.Command("vramrun", watched(slices.Concat([]string{"--interval", "10ms"}, holdAndAwait, []string{"exit", "7"})...)...))
	awaitMeasured(t, m)
	job.limit(t, unix.RLIMIT_AS, 1<<20)
	job.awaitOutput(t, "unmeasured: vramrun is refused memory")
	job.mustForward(t, m)
	m.Touch("go")
	job.mustExit(t, 7, "")
	if text, err := os.ReadFile(m.Path("report.json")); err == nil && len(text) == 0 {
		t.Error("an earlier run's report is left")
	}
}

func TestAShortageOfDescriptorsIsUnmeasured(t *testing.T) {
	t.Parallel()
	m := simtest.New(t, "gpu")
	job := begin(t, m.Command("vramrun", watched(holdAndAwait...)...))
	awaitMeasured(t, m)
	job.limit(t, unix.RLIMIT_NOFILE, 3)
	job.awaitOutput(t, "unmeasured: ")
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
	job.limit(t, unix.RLIMIT_NOFILE, 0)
	job.mustExit(t, 122, "stopped by --stop-on unmeasured")
	if strings.Contains(job.output.String(), "gpujob: ") {
		t.Errorf("the job ended by itself:\n%s", &job.output)
	}
}
