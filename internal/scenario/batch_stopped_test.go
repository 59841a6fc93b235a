package scenario

import (
	"encoding/json"
	"slices"
	"strings"
	"syscall"
	"testing"

	"vramrun/internal/batch/journal"
	"vramrun/internal/simtest"
)

func TestASuspendedBatchKeepsNoGPUForLinesThatHaveNotStarted(t *testing.T) {
	t.Parallel()
	const count = 10
	m := simtest.New(t, "gpu\ngpu")
	writeJobs(t, m, count, "gpujob append ran %d await go")
	batch := begin(t, m.Command("vramrun", "--batch", "jobs.txt", "--report", "r.json"))
	simtest.Await(t, "two running lines", func() bool { return len(linesOf(m, "ran")) == 2 })
	awaitWaiters(t, m, 4)
	signalPID(t, batch.Process.Pid, syscall.SIGSTOP)
	m.Touch("go")
	output, err := m.Command("vramrun", "-n", "2", "--wait", "8s", "true").CombinedOutput()
	signalPID(t, batch.Process.Pid, syscall.SIGCONT)
	if err != nil {
		t.Errorf("another job ended with %v:\n%s", err, output)
	}
	said := batch.mustSucceed(t)
	if len(linesOf(m, "ran")) != count || strings.Count(m.AwaitFile("r.json"), `"attempts": 1,`) != count ||
		strings.Count(said, " started on ") != count || strings.Contains(said, "pausing") {
		t.Errorf("want each line started once, and no word of a fault:\n%s", said)
	}
}

func TestLinesThatFinishAsTheirBatchStopsDoNotRunAgain(t *testing.T) {
	t.Parallel()
	const count, betweenStops = 240, 12
	m := simtest.New(t, "gpu")
	writeJobs(t, m, count, "sleep 0.0$((%d % 9 + 1)); echo %d >>ran")
	for target := betweenStops; target < count-betweenStops; target = len(linesOf(m, "ran")) + betweenStops {
		batch := begin(t, m.Command("vramrun", "-m", "9G", "--batch", "jobs.txt", "--resume"))
		simtest.Await(t, "the moment to stop", func() bool { return len(linesOf(m, "ran")) >= target })
		_ = batch.Process.Signal(syscall.SIGTERM) // it may have finished
		_ = batch.Wait()                          // the next run tells
	}
	begin(t, m.Command("vramrun", "-m", "9G", "--batch", "jobs.txt", "--resume")).mustSucceed(t)
	ran := linesOf(m, "ran")
	if different := len(slices.Compact(slices.Sorted(slices.Values(ran)))); len(ran) > count+overdueStops(m) || different != count {
		t.Errorf("%d lines finished %d times, want each of %d once", different, len(ran), count)
	}
}

// overdueStops counts the lines that outlasted the 0.2 s that a stopping batch gives them, as on a starved machine. Those must run again.
func overdueStops(m *simtest.Machine) (n int) {
	for _, text := range strings.Split(m.AwaitFile("jobs.txt.logs/journal"), "\n") {
		var record journal.Record
		if json.Unmarshal([]byte(text), &record) == nil && record.Status == journal.Interrupted && record.Job != nil && record.Job.RanSeconds >= 0.2 {
			n++
		}
	}
	return n
}
