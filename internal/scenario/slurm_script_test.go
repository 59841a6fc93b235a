package scenario

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"vramrun/internal/simtest"
)

func TestSlurmKeepsAScriptsOrder(t *testing.T) {
	c := startCluster(t)
	writeLines(t, c.Machine,
		"set -e", "word=$(gpujob print train)", "mkdir runs",
		"for task in a b; do", `echo "$task"`, "gpujob append runs/order $word &", "done",
		"wait", "cp runs/order copy", "test -e mended", "gpujob append runs/order last print told | tee told")
	c.expect(c.batch(), "exit status 1", "submitted 1 job as Slurm job", `^6\.2 +succeeded .* task=b `, "3 of 3 jobs succeeded")
	c.expectFile("copy", "train", "train")
	c.Touch("mended")
	c.expect(c.batch("--resume"), "exit status 0", `^2 +succeeded \(earlier\)`, "^told$", "4 of 4 jobs succeeded")
	c.expectFile("runs/order", "train", "train", "last")
	c.expectFile("told", "told")
	if _, err := os.Stat(c.Path("jobs.txt.logs/.setup")); err == nil {
		t.Error("the set-up is still there")
	}
}

func TestSlurmPicksUpAScriptAfterAHangUp(t *testing.T) {
	c := startCluster(t)
	writeFile(t, c.Machine, "fit", "#!/usr/bin/env python3\n"+`import os, sys
print("early", flush=True)
os.execvp("gpujob", ["gpujob", "append", "ran", "x", "await", "go", "print", "late"])
`, 0o755)
	writeLines(t, c.Machine, "data=${1:?}", "./fit 1 >file &", "./fit 2 | tee piped", "wait", "cat file piped >copy", "gpujob append ran $data")
	batch := c.batch("last")
	simtest.Await(t, "both tasks", func() bool { return len(linesOf(c.Machine, "ran")) == 2 })
	if err := batch.Process.Signal(syscall.SIGHUP); err != nil {
		t.Fatal(err)
	}
	c.expect(batch, "signal: hangup", `^2 +with Slurm`, `^3 +with Slurm`)

	// A run that fails before it comes to the tasks leaves them alone, with the set-up that Slurm would need to start them again.
	c.expect(c.batch("--resume"), "exit status 1", "leaving 2 jobs")
	c.run("test", "-e", "jobs.txt.logs/.setup/0002.log")

	c.run("vramrun", "-m", "1G", "--batch", "jobs.txt", "--slurm", "--resume", "--detach", "--report", "r.json", "last")
	c.Touch("go")
	if result := c.AwaitFile("r.json"); strings.Count(result, `"status": "succeeded"`) != 3 {
		t.Errorf("want three successes, got %s", result)
	}
	c.expectFile("copy", "early", "late", "early", "late")
	c.expectFile("ran", "x", "x", "last")
}

func TestSlurmCancelsAScript(t *testing.T) {
	c := startCluster(t)
	writeLines(t, c.Machine, "trap 'touch trapped' EXIT", "gpujob touch server await never &", "server=$!",
		"gpujob await server", "kill $server", "wait", "gpujob touch up await never", "touch after")
	batch := c.batch()
	c.AwaitFile("up")
	c.run("vramrun", "--cancel", "jobs.txt")
	c.expect(batch, "exit status 143", `^2 +interrupted`, `^4 +succeeded`, `^7 +cancelled`)
	c.run("test", "-e", "trapped", "-a", "!", "-e", "after")
	c.awaitNoJobs()
}
