package benchmark

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"vramrun/internal/proc"
	"vramrun/internal/simtest"
)

func TestMain(m *testing.M) { simtest.Main(m) }

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func newMachine(tb testing.TB, gpus int) *simtest.Machine {
	tb.Helper()
	return simtest.New(tb, simtest.Costly+strings.Repeat("gpu\n", gpus))
}

// startEight puts a steady job with a ceiling on each of eight GPUs.
func startEight(tb testing.TB, m *simtest.Machine) {
	tb.Helper()
	for range 8 {
		expect(tb, start(tb, m, "-l 10G gpujob alloc 8G print ready work-until never").stdout, "ready")
	}
}

func buildFloor(tb testing.TB) string {
	tb.Helper()
	path := filepath.Join(tb.TempDir(), "floor")
	if output, err := exec.Command("go", "build", "-buildvcs=false", "-o", path, "./floor").CombinedOutput(); err != nil {
		tb.Fatalf("%v\n%s", err, output)
	}
	return path
}

// running is a started vramrun. It is stopped when the test ends.
type running struct {
	*exec.Cmd
	stdin          io.Closer
	stdout, stderr *bufio.Reader
}

func start(tb testing.TB, m *simtest.Machine, arguments string) *running {
	tb.Helper()
	cmd := m.Command("vramrun", strings.Fields(arguments)...)
	stdin, err := cmd.StdinPipe()
	must(tb, err)
	stdout, err := cmd.StdoutPipe()
	must(tb, err)
	stderr, err := cmd.StderrPipe()
	must(tb, err)
	must(tb, cmd.Start())
	r := &running{cmd, stdin, bufio.NewReader(stdout), bufio.NewReader(stderr)}
	tb.Cleanup(r.stop)
	return r
}

func (r *running) stop() {
	if r.ProcessState == nil {
		_, _ = r.Process.Signal(syscall.SIGTERM), r.Wait() // it may have ended by itself
	}
}

// expect reads a line, which must have this in it.
func expect(tb testing.TB, stream *bufio.Reader, text string) {
	tb.Helper()
	if line, err := stream.ReadString('\n'); !strings.Contains(line, text) {
		tb.Fatalf("read %q (%v), want %q", line, err, text)
	}
}

func (r *running) watcher() int { return simtest.WatcherOf(r.Process.Pid) }

// own are vramrun's processes: the keeper, and its children but for the command.
func (r *running) own() []int {
	return append(slices.DeleteFunc(proc.Children(r.Process.Pid), func(pid int) bool {
		info, _ := proc.Stat(pid) // one that has ended has no name
		return !info.IsVramruns()
	}), r.Process.Pid)
}

// cpu is the time that vramrun's own threads have run, the simulated driver's share included.
func cpu(tb testing.TB, all ...*running) (total time.Duration) {
	tb.Helper()
	for _, r := range all {
		var files []string
		for _, pid := range r.own() {
			threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))
			files = append(files, threads...)
		}
		for _, file := range files {
			text, err := os.ReadFile(file)
			must(tb, err)
			var ran time.Duration
			_, err = fmt.Sscan(string(text), &ran)
			must(tb, err)
			total += ran
		}
	}
	if total == 0 {
		tb.Fatal("this kernel keeps no schedstat")
	}
	return total
}

// sumMiB adds up a figure in kB that each of vramrun's processes has in this file of /proc.
func (r *running) sumMiB(tb testing.TB, file, label string) (mib float64) {
	tb.Helper()
	for _, pid := range r.own() {
		text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
		must(tb, err)
		_, after, _ := strings.Cut(string(text), label)
		var kib float64
		_, err = fmt.Sscan(after, &kib)
		must(tb, err)
		mib += kib / 1024
	}
	return mib
}

func (r *running) peakMiB(tb testing.TB) float64 { return r.sumMiB(tb, "status", "VmHWM:") }

// call is a line of the simulator's log of NVML calls.
type call struct {
	pid      int
	function string
	gpu      int
}

// callsDuring logs the driver's calls only while work runs, since logging costs time.
func callsDuring(tb testing.TB, m *simtest.Machine, work func()) []call {
	tb.Helper()
	path := filepath.Join(m.SimDir, "calls")
	must(tb, os.WriteFile(path, nil, 0o666))
	work()
	text, err := os.ReadFile(path)
	must(tb, err)
	must(tb, os.Remove(path))
	var calls []call
	for line := range strings.Lines(string(text)) {
		var c call
		_, err := fmt.Sscan(line, &c.pid, &c.function, &c.gpu)
		must(tb, err)
		calls = append(calls, c)
	}
	return calls
}

func median(times []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(times))[len(times)/2]
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

func percent(part, whole time.Duration) float64 { return 100 * part.Seconds() / whole.Seconds() }
