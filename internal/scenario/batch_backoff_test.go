package scenario

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"vramrun/internal/simtest"
)

// awaitLine returns the PID of the batch's child that has this label.
func awaitLine(t *testing.T, batchPID int, label string) (pid int) {
	t.Helper()
	simtest.Await(t, "the vramrun of "+label, func() bool {
		lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", batchPID))
		for _, list := range lists {
			children, _ := os.ReadFile(list) // threads and children come and go
			for child := range strings.FieldsSeq(string(children)) {
				if words, _ := os.ReadFile("/proc/" + child + "/cmdline"); strings.Contains(string(words), label) {
					pid, _ = strconv.Atoi(child)
				}
			}
		}
		return pid > 1
	})
	return pid
}

func TestBatchLosesNoLineWhoseVramrunDiesWithoutAWord(t *testing.T) {
	t.Parallel()
	m := simtest.New(t, "gpu")
	writeJobs(t, m, 2, "gpujob append ran %d await go")
	batch := begin(t, m.Command("vramrun", "-j", "1", "--batch", "jobs.txt", "--report", "r.json"))
	m.AwaitFile("ran")
	m.Set("driver init-cost=2s\ngpu")
	m.Touch("go")
	signalPID(t, awaitLine(t, batch.Process.Pid, "jobs.txt:2"), syscall.SIGKILL)
	m.Set("gpu")
	said := batch.mustSucceed(t)
	if len(linesOf(m, "ran")) != 2 || strings.Count(m.AwaitFile("r.json"), `"attempts": 1,`) != 2 || !strings.Contains(said, "before its command started") {
		t.Errorf("want each line run once, and the death told:\n%s", said)
	}
}

func TestBatchFinishesUnderAnyLimitOnProcesses(t *testing.T) {
	t.Parallel()
	for i, limit := range []int{40, 70, 160} {
		m := simtest.New(t, "gpu")
		writeJobs(t, m, 6, "sh -c 'for i in 1 2 3 4 5 6 7 8 9 10; do sleep 0.2 & done; wait' # %d")
		// The limit counts all of a user's processes, so this one is nobody else's.
		uid := uint32((i+2)*5_000_000 + os.Getpid())
		begin(t, as(t, m, uid, "prlimit", fmt.Sprint("--nproc=", limit), "vramrun", "-m", "1G", "--batch", "jobs.txt")).mustSucceed(t)
	}
}
