package scenario

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/creack/pty"

	"vramrun/internal/batch/journal"
	"vramrun/internal/ledger"
	"vramrun/internal/simtest"
)

func TestADetachedSweepOutlivesItsTerminalAndObeysOnlyItsOwnerOrRoot(t *testing.T) {
	t.Parallel()
	m := simtest.New(t, "gpu\ngpu")
	writeJobs(t, m, 9, "gpujob await never")
	login := as(t, m, users[0], "sh", "-c", "vramrun --detach --batch jobs.txt >id && touch detached && read line")
	terminal, err := pty.Start(login)
	if err != nil {
		t.Fatal(err)
	}
	m.AwaitFile("detached")
	if err := terminal.Close(); err != nil {
		t.Fatal(err)
	}
	if err := login.Wait(); err == nil {
		t.Error("the shell outlived its terminal")
	}

	l, id := ledger.At(m.LedgerDir), m.AwaitFile("id")
	simtest.Await(t, "two lines to run, four to wait and three to be to come", func() bool {
		batches, _ := l.Batches() // an error shows as none
		return len(batches) == 1 && batches[0].ID == id && batches[0].ToCome == 3 && countIn(m.LedgerDir, ledger.Running) == 2
	})
	for _, name := range []string{id, "jobs.txt", "jobs.txt:1"} {
		output, err := as(t, m, users[1], "vramrun", "--cancel", name).CombinedOutput()
		if err == nil || !strings.Contains(string(output), "only its owner or root can") {
			t.Errorf("another user's --cancel %s: %v: %s", name, err, output)
		}
	}

	// Of two jobs with one name, the caller's own goes.
	namesake := begin(t, as(t, m, users[1], "vramrun", "--name", "jobs.txt", "gpujob", "await", "never"))
	awaitWaiters(t, m, 5)
	begin(t, as(t, m, users[1], "vramrun", "--cancel", "--name", "jobs.txt")).mustSucceed(t)
	if _ = namesake.Wait(); namesake.ProcessState.ExitCode() != 143 {
		t.Errorf("the namesake ended with %v", namesake.ProcessState)
	}

	begin(t, as(t, m, users[0], "vramrun", "--cancel", "jobs.txt:2")).mustSucceed(t)
	simtest.Await(t, "the line's record", func() bool { return recorded(t, m)[2] == journal.Cancelled })
	table := begin(t, as(t, m, users[0], "vramrun", "--batch", "jobs.txt", "--status")).mustSucceed(t)
	if !regexp.MustCompile(`(?m)^1 +running .*\n2 +cancelled `).MatchString(table) {
		t.Errorf("the table is\n%s", table)
	}
	begin(t, m.Command("vramrun", "--cancel", id)).mustSucceed(t)
	if log, _ := os.ReadFile(m.Path("vramrun-" + id + ".log")); !strings.Contains(string(log), "the batch was cancelled") {
		t.Errorf("after root's --cancel, the log is\n%s", log)
	}
	if live := countIn(m.LedgerDir, ledger.Running) + countIn(m.LedgerDir, ledger.Waiting); live > 0 {
		t.Errorf("%d live entries remain", live)
	}

	// Afterwards the line is in its owner's history alone, and a third user sees both users' hours.
	if history := begin(t, as(t, m, users[0], "vramrun", "--history")).mustSucceed(t); !regexp.MustCompile(`jobs.txt:2 gpujob +cancelled`).MatchString(history) ||
		strings.Contains(history, "0006.log") {
		t.Errorf("the owner's history is\n%s", history)
	}
	if history := begin(t, as(t, m, users[2], "env", "XDG_STATE_HOME="+m.Path("third"), "vramrun", "--history")).mustSucceed(t); strings.Contains(history, "jobs.txt") {
		t.Errorf("another user's history is\n%s", history)
	}
	if usage := begin(t, as(t, m, users[2], "vramrun", "--usage")).mustSucceed(t); !strings.Contains(usage, "61001") || !strings.Contains(usage, "61002") {
		t.Errorf("the usage is\n%s", usage)
	}
}

func TestAWaiterFarBackIsCancelledAlone(t *testing.T) {
	t.Parallel()
	m := simtest.New(t, "gpu")
	jobs := []*background{begin(t, m.Command("vramrun", "gpujob", "touch", "up", "await", "go"))}
	m.AwaitFile("up")
	for i := range ledger.FrontOfCohort {
		jobs = append(jobs, begin(t, m.Command("vramrun", "true")))
		awaitWaiters(t, m, i+1)
	}
	begin(t, m.Command("vramrun", "--detach", "--name", "last", "touch", "ran")).mustSucceed(t)
	simtest.Await(t, "the last to know that it is far back", func() bool {
		entries, _ := ledger.At(m.LedgerDir).Scan() // an error shows as no entry
		return len(entries) > len(jobs) && entries[len(jobs)].FarBack
	})
	begin(t, m.Command("vramrun", "--cancel", "last")).mustSucceed(t)
	if left := countIn(m.LedgerDir, ledger.Waiting); left != ledger.FrontOfCohort {
		t.Errorf("%d waiters are left", left)
	}
	m.Touch("go")
	for _, job := range jobs {
		job.mustSucceed(t)
	}
}

func TestSlurmBatchIsDetachedOnlyOnceSubmittedAndCancelledWhole(t *testing.T) {
	c := startCluster(t)
	writeLines(t, c.Machine, "gpujob touch up await never", "touch second")
	refused := begin(t, c.command("SBATCH_PARTITION=none", "vramrun", "--detach", "--logs", "refused", "--batch", "jobs.txt", "--slurm"))
	c.expect(refused, "exit status 125", "partition")

	id := c.run("vramrun", "--detach", "-q", "-j", "1", "--batch", "jobs.txt", "--slurm")
	c.AwaitFile("up")
	c.run("vramrun", "--cancel", id)
	c.expect(begin(t, c.command("vramrun", "--batch", "jobs.txt", "--status")), "exit status 0", `^1 +cancelled`, `^2 +not run`, fmt.Sprint("batch ", id, " was cancelled"))
	if left := c.run("squeue", "--noheader"); left != "" {
		t.Errorf("Slurm still has %q", left)
	}
}
