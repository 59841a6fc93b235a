package scenario

import (
	"syscall"
	"testing"

	"vramrun/internal/batch/journal"
	"vramrun/internal/proc"
	"vramrun/internal/simtest"
)

// The command exits with 0 on TERM, before or after its watcher is killed. A worker that is deaf to TERM keeps the stop going.
func TestAStoppedLineIsNoSuccessWhenItsWatcherIsKilled(t *testing.T) {
	t.Parallel()
	for _, when := range []string{"before", "after"} {
		t.Run(when, func(t *testing.T) {
			t.Parallel()
			m := simtest.New(t, "gpu")
			writeLines(t, m, `trap 'touch told; until test -e exit; do sleep 0.05; done; exit 0' TERM; echo $$ >shell; echo $PPID >keeper; `+
				`sh -c 'trap "" TERM; touch up; until test -e go; do sleep 0.05; done' & while :; do sleep 0.05; done`)
			batch := begin(t, m.Command("vramrun", "--grace", "1m", "--batch", "jobs.txt"))
			shell, keeper := awaitPID(t, m, "shell"), awaitPID(t, m, "keeper")
			m.AwaitFile("up")
			signalPID(t, batch.Process.Pid, syscall.SIGTERM)
			if m.AwaitFile("told"); when == "before" {
				m.Touch("exit")
				simtest.Await(t, "the command's end", func() bool { _, err := proc.Stat(shell); return err != nil })
			}
			first := simtest.WatcherOf(keeper)
			if first <= 1 {
				t.Fatal("the line has no watcher")
			}
			signalPID(t, first, syscall.SIGKILL)
			simtest.Await(t, "a successor", func() bool { next := simtest.WatcherOf(keeper); return next != 0 && next != first })
			m.Touch("exit")
			m.Touch("go")
			_ = batch.Wait() // the journal tells
			if got := recorded(t, m)[1]; got != journal.Interrupted {
				t.Errorf("the line is %s:\n%s", got, &batch.output)
			}
		})
	}
}
