package scenario

import (
	"os"
	"strings"
	"testing"

	"vramrun/internal/simtest"
)

func TestBatchLosesNoChoreToALimitOnProcesses(t *testing.T) {
	t.Parallel()
	m := simtest.New(t, "gpu")
	writeLines(t, m, "for i in {1..16}; do", "(sleep 0.2; mkdir d$i; echo $i >>ran) &", "done", "wait", "gpujob touch last")
	cmd := as(t, m, uint32(30_000_000+os.Getpid()), "prlimit", "--nproc=70", "vramrun", "--batch", "jobs.txt")
	cmd.Env = append(cmd.Env, "VRAMRUN_PAUSE_TIMEOUT=0.1s") // a wait for the batch's own chores is no fault
	said := begin(t, cmd).mustSucceed(t)
	if len(linesOf(m, "ran")) != 16 || strings.Contains(said, "failed") {
		t.Errorf("want each chore to succeed once:\n%s", said)
	}
}
