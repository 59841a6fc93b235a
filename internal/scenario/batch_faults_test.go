package scenario

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"vramrun/internal/batch/journal"
	"vramrun/internal/simtest"
)

const (
	fourGPUs = "gpu\ngpu\ngpu\ngpu"
	// failsOnGPU0 is a line that fails at once there, and works for a moment elsewhere.
	failsOnGPU0 = `echo %d >>ran; case $(gpujob print-device) in GPU-00000000*) exit 1;; esac; sleep 0.2`
)

func countRecorded(t *testing.T, m *simtest.Machine, want journal.Status) (count int) {
	t.Helper()
	for _, status := range recorded(t, m) {
		if status == want {
			count++
		}
	}
	return count
}

func TestBatchRetriesAwayFromABadGPU(t *testing.T) {
	t.Parallel()
	m := simtest.New(t, fourGPUs)
	writeJobs(t, m, 12, failsOnGPU0)
	output := begin(t, m.Command("vramrun", "--retries", "2", "--batch", "jobs.txt")).mustSucceed(t)
	if !strings.Contains(output, "GPU 0 has failed") || strings.Contains(output, "3rd try") {
		t.Errorf("want GPU 0 named, and no line to fail twice:\n%s", output)
	}
}

func TestBatchWithoutRetriesLosesLittleToABadGPU(t *testing.T) {
	t.Parallel()
	for _, jobs := range []string{"1", "8"} {
		m := simtest.New(t, fourGPUs)
		writeJobs(t, m, 8, failsOnGPU0)
		output, _ := m.Command("vramrun", "-d", "0,1,2,3", "-j", jobs, "--batch", "jobs.txt").CombinedOutput()
		if countRecorded(t, m, journal.Failed) > 2 || len(linesOf(m, "ran")) != 8 || !strings.Contains(string(output), "GPU 0 has failed") {
			t.Errorf("want each line run once, at most two failures, and GPU 0 named:\n%s", output)
		}
	}
}

func TestBatchKeepsABadGPUForLinesThatNeedIt(t *testing.T) {
	t.Parallel()
	m := simtest.New(t, "gpu memory=80G\ngpu memory=24G")
	writeLines(t, m, failsOnGPU0, failsOnGPU0, failsOnGPU0, failsOnGPU0,
		"vramrun -n 2 true", "vramrun -n all true", "vramrun -m 60G true", "CUDA_VISIBLE_DEVICES=0 true")
	output := begin(t, m.Command("vramrun", "-m", "1G", "-j", "1", "--retries", "1", "--batch", "jobs.txt")).mustSucceed(t)
	if !strings.Contains(output, "GPU 0 has failed") {
		t.Errorf("GPU 0 was not set aside:\n%s", output)
	}
}

func TestBatchOfBrokenLinesBlamesNoGPU(t *testing.T) {
	t.Parallel()
	m := simtest.New(t, fourGPUs)
	writeJobs(t, m, 12, "echo %d >>ran; false")
	output, _ := m.Command("vramrun", "--retries", "1", "--batch", "jobs.txt").CombinedOutput()
	if text := string(output); len(linesOf(m, "ran")) != 24 || strings.Contains(text, "has failed") || strings.Contains(text, "aside") {
		t.Errorf("want each line run twice, and no GPU named:\n%s", output)
	}
}

func TestBatchRetriesOnTheSameGPUIfNoOtherComesFree(t *testing.T) {
	t.Parallel()
	m := simtest.New(t, "gpu\ngpu\nprocess gpu=1 pid=2001 memory=79G")
	writeLines(t, m, "test -e once || ! touch once")
	begin(t, m.Command("vramrun", "-m", "10G", "-w", "0.2", "--retries", "1", "--batch", "jobs.txt")).mustSucceed(t)
}

func TestBatchShortOfProcesses(t *testing.T) {
	t.Parallel()
	// The limit counts all of a user's processes, so this one is nobody else's.
	uid := uint32(1_000_000 + os.Getpid())
	m := simtest.New(t, "gpu")
	// Unlike bash, sh gives up at the first fork that fails.
	writeJobs(t, m, 20, "sh -c 'for i in 1 2 3 4 5 6 7 8 9 10; do sleep 0.2 & done; wait' # %d")
	begin(t, as(t, m, uid, "prlimit", "--nproc=100", "vramrun", "-m", "1G", "--batch", "jobs.txt")).mustSucceed(t)
}

func TestBatchShortOfDescriptors(t *testing.T) {
	t.Parallel()
	m := simtest.New(t, "gpu")
	writeJobs(t, m, 24, "gpujob await go")
	batch := begin(t, m.Command("prlimit", "--nofile=32", "vramrun", "-m", "1G", "--batch", "jobs.txt"))
	batch.awaitOutput(t, "too many open files")
	m.Touch("go")
	batch.mustSucceed(t)
}

// fullPipe is the writing end of a pipe that nobody reads.
func fullPipe(t *testing.T) *os.File {
	t.Helper()
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		t.Fatal(err)
	}
	for err := error(nil); err == nil; {
		_, err = unix.Write(ends[1], make([]byte, 4096))
	}
	if err := unix.SetNonblock(ends[1], false); err != nil {
		t.Fatal(err)
	}
	pipe := os.NewFile(uintptr(ends[1]), "full")
	t.Cleanup(func() { _, _ = pipe.Close(), unix.Close(ends[0]) })
	return pipe
}

func TestBatchWithBlockedOutputObeysTERM(t *testing.T) {
	t.Parallel()
	for when, line := range map[string]string{"up": "gpujob touch up await never", "r.json": "true"} {
		t.Run(fmt.Sprint("after ", when), func(t *testing.T) {
			t.Parallel()
			m := simtest.New(t, "gpu")
			writeLines(t, m, line)
			cmd, pipe := m.Command("vramrun", "--batch", "jobs.txt", "--report", "r.json"), fullPipe(t)
			cmd.Stdout, cmd.Stderr = pipe, pipe
			if err := cmd.Start(); err != nil {
				t.Fatal(err)
			}
			ended := make(chan *os.ProcessState, 1)
			go func() {
				_ = cmd.Wait() // the state tells
				ended <- cmd.ProcessState
			}()
			m.AwaitFile(when)
			_ = cmd.Process.Signal(syscall.SIGTERM) // its end tells
			simtest.Await(t, "the batch to end", func() bool { return len(ended) > 0 })
			state := <-ended
			var report struct{ Outcome string }
			err := json.Unmarshal([]byte(m.AwaitFile("r.json")), &report)
			if err != nil || report.Outcome != "interrupted" || state.Sys().(syscall.WaitStatus).Signal() != syscall.SIGTERM {
				t.Errorf("it ended with %v, and its report says %q (%v)", state, report.Outcome, err)
			}
		})
	}
}
