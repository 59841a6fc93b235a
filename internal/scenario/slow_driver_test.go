package scenario

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"vramrun/internal/ledger"
	"vramrun/internal/simtest"
)

// slowMachine has GPUs on a driver whose every query takes this long.
func slowMachine(cost string, gpus int) string {
	return fmt.Sprintf("driver list-cost=%s query-cost=%[1]s\n%s", cost, strings.Repeat("gpu\n", gpus))
}

// loggedJob is a vramrun that is stopped when the test ends.
type loggedJob struct {
	*exec.Cmd
	log string
}

func startJob(t *testing.T, m *simtest.Machine, arguments string) loggedJob {
	t.Helper()
	log, err := os.CreateTemp(m.Dir, "log")
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	cmd := m.Command("vramrun", strings.Fields(arguments)...)
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if cmd.ProcessState == nil {
			_, _ = cmd.Process.Signal(syscall.SIGTERM), cmd.Wait() // it may have ended by itself
		}
	})
	return loggedJob{cmd, log.Name()}
}

func (b loggedJob) output() string {
	text, _ := os.ReadFile(b.log) // a missing log matches nothing
	return string(text)
}

func (b loggedJob) awaitOutput(t *testing.T, text string) {
	t.Helper()
	simtest.Await(t, fmt.Sprintf("%q from %s", text, b), func() bool { return strings.Contains(b.output(), text) })
}

func (b loggedJob) expectExit(t *testing.T, want int) {
	t.Helper()
	giveUp := time.AfterFunc(timeout, func() { _ = b.Process.Kill() })
	defer giveUp.Stop()
	if _ = b.Wait(); b.ProcessState.ExitCode() != want {
		t.Fatalf("%s: %v, want status %d\n%s", b, b.ProcessState, want, b.output())
	}
}

func TestJobsOnASlowDriverStartAndAreGuarded(t *testing.T) {
	t.Parallel()
	m := simtest.New(t, slowMachine("0", 8))
	var healthy []loggedJob
	for i := range 16 {
		healthy = append(healthy, startJob(t, m, fmt.Sprintf("-l 4G -d %d --fail-on unmeasured gpujob alloc 2G print up await end", i%7)))
		healthy[i].awaitOutput(t, "up\n")
	}
	m.Set(slowMachine("30ms", 8))
	fits := startJob(t, m, "-m 1G true")
	greedy := startJob(t, m, "-l 2G -d 0 gpujob alloc 10G await never")
	astray := startJob(t, m, "-l 2G -d 0 env CUDA_VISIBLE_DEVICES=7 gpujob alloc 60G await never")
	fits.expectExit(t, 0)
	greedy.expectExit(t, 123)
	astray.expectExit(t, 123)
	m.Touch("end")
	for _, job := range healthy {
		job.expectExit(t, 0)
	}
	if overlaps, err := os.ReadFile(filepath.Join(m.SimDir, "overlaps")); err == nil {
		t.Errorf("calls were made on a GPU that had one outstanding:\n%s", overlaps)
	}
}

func TestAClaimOutlastsSlowAnswersAndSaysWhy(t *testing.T) {
	t.Parallel()
	m := simtest.New(t, "driver hang=nvmlDeviceGetMemoryInfo\ngpu")
	job := startJob(t, m, "-m 1G true")
	m.AwaitFile(".sim/hung")
	m.Set(slowMachine("3.2s", 1)) // longer than a claim's lease
	job.expectExit(t, 0)
	job.awaitOutput(t, "waiting for the NVIDIA driver")
}

func TestAWaiterInsideASlowCallKeepsItsPlace(t *testing.T) {
	t.Parallel()
	m := simtest.New(t, "gpu\ngpu")
	startJob(t, m, "-m 1G -d 0 gpujob await end").awaitOutput(t, "booked")
	waiter := startJob(t, m, "-n 2 true")
	waiter.awaitOutput(t, "waiting for")
	m.Set("gpu hang=nvmlDeviceGetMemoryInfo\ngpu")
	simtest.Await(t, "the waiter's call to hang", func() bool {
		hung, _ := os.ReadFile(filepath.Join(m.SimDir, "hung")) // it appears with the first
		return bytes.Contains(hung, fmt.Append(nil, simtest.WatcherOf(waiter.Process.Pid), " "))
	})
	// Others allow a waiter six seconds without a sign of life.
	hungAt := time.Now()
	simtest.Await(t, "a sign of life from the waiter, well into its call", func() bool {
		entries, _ := ledger.At(m.LedgerDir).Scan() // an error shows as no entry
		sign := entries[1].Touched.Sub(hungAt)
		if time.Since(entries[1].Touched) > 6*time.Second {
			t.Fatal("the waiter fell silent")
		}
		return sign > 3*time.Second
	})
}

func TestAQueueOfDriverStartsLeavesNobodyUnmeasured(t *testing.T) {
	t.Parallel()
	m := simtest.New(t, "driver init-cost=1.5s init-locks=on query-cost=0.02ms list-cost=4.5ms\ngpu\ngpu")
	jobs := []loggedJob{startJob(t, m, "-m 2G --fail-on unmeasured gpujob alloc 1G print up work 2")}
	jobs[0].awaitOutput(t, "up\n")
	// Together these hold the driver for longer than a query's time-out.
	patient := startJob(t, m, "-m 2G --fail-on unmeasured gpujob alloc 1G print up await end")
	patient.awaitOutput(t, "up\n")
	for range 8 {
		jobs = append(jobs, startJob(t, m, "-m 2G --fail-on unmeasured gpujob alloc 1G work 0.2"))
	}
	for _, job := range jobs {
		job.expectExit(t, 0)
	}
	m.Touch("end")
	patient.expectExit(t, 0)
}
