package scenario

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"vramrun/internal/batch/journal"
	"vramrun/internal/simtest"
)

func TestOnlyTheOwnerOrRootChangesAJobAndGrowingJumpsNobody(t *testing.T) {
	t.Parallel()
	m := simtest.New(t, "gpu")
	shareFile(t, m, "order")
	vramrun := func(uid uint32, words ...string) *exec.Cmd {
		return as(t, m, uid, append([]string{"env", fmt.Sprint("XDG_STATE_HOME=", m.Path("state"), uid), "vramrun"}, words...)...)
	}
	says := func(uid uint32, words ...string) string {
		output, _ := vramrun(uid, words...).CombinedOutput()
		return string(output)
	}
	jobs := []*background{begin(t, m.Command("vramrun", "gpujob", "touch", "up", "await", "go"))}
	m.AwaitFile("up")
	for i, name := range []string{"a", "b", "c"} {
		jobs = append(jobs, begin(t, vramrun(users[i], "-m", "50G", "--name", name, "gpujob", "append", "order", name)))
		awaitWaiters(t, m, i+1)
	}
	simtest.Await(t, "the owner to see its arguments", func() bool { return strings.Contains(says(users[0], "--status"), "append order a") })
	if page := says(users[1], "--status") + says(users[1], "--status", "--json"); strings.Contains(page, "order a") || strings.Count(page, `"order"`) > 1 {
		t.Errorf("another user sees\n%s", page)
	}
	for _, words := range []string{"--change a -m 1G", "--follow a", "--after a true"} {
		if got := says(users[1], strings.Fields(words)...); !strings.Contains(got, "belongs to") {
			t.Errorf("another user's %s gives %q", words, got)
		}
	}
	begin(t, m.Command("vramrun", "--change", "b", "-m", "45G")).mustSucceed(t)
	begin(t, as(t, m, users[0], "vramrun", "--change", "a", "-m", "60G")).mustSucceed(t)
	begin(t, as(t, m, users[2], "vramrun", "--change", "c", "--first")).mustSucceed(t)
	m.Touch("go")
	for _, job := range jobs {
		job.mustSucceed(t)
	}
	if got := strings.Join(linesOf(m, "order"), " "); got != "b c a" {
		t.Errorf("the order is %s, want b c a", got)
	}
}

func TestSlurmBatchTakesAddedLinesAndCancelsOne(t *testing.T) {
	c := startCluster(t)
	writeLines(t, c.Machine, "gpujob touch up await never", "wait", "touch dropped")
	batch := c.batch()
	c.AwaitFile("up")
	writeLines(t, c.Machine, "gpujob touch up await never", "touch added", "wait", "touch dropped")
	c.run("vramrun", "--batch", "jobs.txt", "--resume")
	simtest.Await(t, "the added line's end", func() bool { return recorded(t, c.Machine)[2] == journal.Succeeded })
	c.expect(begin(t, c.command("vramrun", "--change", "jobs.txt", "-j", "2")), "exit status 125", "scontrol")
	c.run("vramrun", "--cancel", "jobs.txt:3", "jobs.txt:1")
	c.expect(batch, "exit status 1", `^1 +cancelled`, `^2 +succeeded`, `^3 +cancelled`)
	c.run("test", "!", "-e", "dropped")
}
