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
	writeFile(t, m, "mkdir", "#!/bin/sh\necho $1 >>ran; exec sleep 0.2\n", 0o755)
	m.Setenv("PATH", m.Dir+":"+strings.TrimPrefix(m.Env()[0], "PATH="))
	writeJobs(t, m, 16, "mkdir d%d")
	cmd := as(t, m, uint32(30_000_000+os.Getpid()), "prlimit", "--nproc=70", "vramrun", "--batch", "jobs.txt")
	cmd.Env = append(cmd.Env, "VRAMRUN_PAUSE_TIMEOUT=0.1s") // a wait for the batch's own chores is no fault
	said := begin(t, cmd).mustSucceed(t)
	if len(linesOf(m, "ran")) != 16 || strings.Contains(said, "failed") {
		t.Errorf("want each chore to succeed once:\n%s", said)
	}
}
