package scenario

import (
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"

	"vramrun/internal/batch/journal"
	"vramrun/internal/simtest"
)

// writeJobs writes jobs.txt. A %d in a line is its number.
func writeJobs(tb testing.TB, m *simtest.Machine, count int, line string) {
	tb.Helper()
	lines := make([]string, count)
	for i := range lines {
		lines[i] = strings.ReplaceAll(line, "%d", strconv.Itoa(i+1))
	}
	writeLines(tb, m, lines...)
}

func writeLines(tb testing.TB, m *simtest.Machine, lines ...string) {
	tb.Helper()
	if err := os.WriteFile(m.Path("jobs.txt"), []byte(strings.Join(lines, "\n")+"\n"), 0o644); err != nil {
		tb.Fatal(err)
	}
}

// recorded is each line's status in the journal of jobs.txt, by number.
func recorded(t *testing.T, m *simtest.Machine) map[int]journal.Status {
	t.Helper()
	content, _ := os.ReadFile(m.Path("jobs.txt.logs/journal")) // it may not exist yet
	history, err := journal.Parse(content)
	if err != nil || history.Damaged != nil {
		t.Fatalf("the journal has the error %v and damage at %v:\n%s", err, history.Damaged, content)
	}
	statuses := map[int]journal.Status{}
	for _, record := range history.Last {
		statuses[record.Line] = record.Status
	}
	return statuses
}

func TestBatchFillsTheGPUsInOrder(t *testing.T) {
	t.Parallel()
	m := simtest.New(t, "gpu\ngpu")
	writeJobs(t, m, 20, "gpujob alloc 17G append ran %d await go")
	batch := begin(t, m.Command("vramrun", "-m", "18G", "--batch", "jobs.txt"))
	simtest.Await(t, "eight running lines", func() bool { return len(linesOf(m, "ran")) == 8 })
	awaitWaiters(t, m, 4)
	if ran := linesOf(m, "ran"); len(ran) != 8 || slices.ContainsFunc(ran, func(number string) bool { return len(number) > 1 || number > "8" }) {
		t.Errorf("lines %v run, want 1 to 8", ran)
	}
	m.Touch("go")
	batch.mustSucceed(t)
	if ran, ooms := len(linesOf(m, "ran")), m.OOMs(); ran != 20 || ooms != 0 {
		t.Errorf("%d lines ran and %d allocations failed, want 20 and 0", ran, ooms)
	}
}

func TestBatchLetsAnotherUserIn(t *testing.T) {
	t.Parallel()
	m := simtest.New(t, "gpu")
	shareFile(t, m, "order")
	other := as(t, m, 12345, "vramrun", "gpujob", "append", "order", "other")
	writeJobs(t, m, 12, "gpujob await go append order %d")
	batch := begin(t, m.Command("vramrun", "--batch", "jobs.txt"))
	awaitWaiters(t, m, 4)
	visitor := begin(t, other)
	awaitWaiters(t, m, 5)
	m.Touch("go")
	visitor.mustSucceed(t)
	batch.mustSucceed(t)
	if got, want := strings.Join(linesOf(m, "order"), " "), "1 2 other 3 4 5 6 7 8 9 10 11 12"; got != want {
		t.Errorf("the order was %s, want %s", got, want)
	}
}

func TestBatchKilledAtRandomAndResumed(t *testing.T) {
	t.Parallel()
	const count = 40
	m := simtest.New(t, "gpu")
	// The lock is held for as long as any process of an attempt lives, so two at once would show.
	// Ignoring TERM lets an attempt outlive its batch.
	writeJobs(t, m, count, "trap '' TERM; flock -n lock.%d gpujob append ran %d alloc 1G sleep 0.1; [ $? != 1 ] || echo %d >>overlap")
	random := rand.New(rand.NewPCG(1, 2))
	runsWhenDone := map[int]int{}
	runs := func(number int) int {
		return len(slices.DeleteFunc(linesOf(m, "ran"), func(ran string) bool { return ran != strconv.Itoa(number) }))
	}
	kills := 0
	for {
		cmd := m.Command("vramrun", "-m", "18G", "--batch", "jobs.txt", "--resume")
		cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
		target := len(linesOf(m, "ran")) + random.IntN(9)
		batch := begin(t, cmd)
		ended := make(chan error, 1)
		go func() { ended <- batch.Wait() }()
		simtest.Await(t, "the moment to kill", func() bool { return len(ended) > 0 || len(linesOf(m, "ran")) >= target })
		_ = batch.Process.Kill() // it may have finished
		err := <-ended
		for number, status := range recorded(t, m) {
			if status == journal.Succeeded && runsWhenDone[number] == 0 {
				runsWhenDone[number] = runs(number)
			}
		}
		if err == nil {
			break
		}
		if kills++; batch.ProcessState.Exited() || kills > 500 {
			t.Fatalf("run %d: %v\n%s", kills, err, &batch.output)
		}
	}
	for number := 1; number <= count; number++ {
		if then, now := runsWhenDone[number], runs(number); then == 0 || now != then {
			t.Errorf("line %d had run %d times when it was recorded as done, and %d in the end", number, then, now)
		}
	}
	if overlap := linesOf(m, "overlap"); kills < 4 || len(overlap) > 0 {
		t.Errorf("after %d kills, lines %v had run beside themselves", kills, overlap)
	}
}

func TestBatchOnATerminal(t *testing.T) {
	t.Parallel()
	m := simtest.New(t, "gpu")
	writeLines(t, m, "true", "false", "gpujob alloc 1G await never", "true")
	cmd := m.Command("vramrun", "-j", "1", "--batch", "jobs.txt")
	cmd.Env = append(cmd.Env, "TERM=xterm")
	terminal, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 24, Cols: 80})
	if err != nil {
		t.Fatal(err)
	}
	defer terminal.Close()
	s := &screen{}
	go func() { _, _ = io.Copy(s, terminal) }() // ends with the command
	s.await(t, "1 of 4 done, 1 running, 1 waiting, 1 failed; about ")
	fmt.Fprint(terminal, "\x03")
	if err := cmd.Wait(); cmd.ProcessState.Sys().(syscall.WaitStatus).Signal() != syscall.SIGINT {
		t.Errorf("Ctrl-C ended the batch with %v", err)
	}
	s.await(t, "1 of 4 lines succeeded, 1 failed, 1 interrupted, 1 not run")
	if text := s.String(); strings.Contains(text, "started") || !strings.Contains(text, "line 2 failed") {
		t.Errorf("want failures, but no line for each start:\n%s", text)
	}
}

func TestBatchStartsNothingThatItCannotRecord(t *testing.T) {
	t.Parallel()
	m := simtest.New(t, "gpu")
	// The limit is lowered for the batch alone, once it runs, so that the simulator's files escape it.
	writeLines(t, m, "prlimit --pid $(cut -d' ' -f4 /proc/$PPID/stat) --fsize=200:", "gpujob append ran 2")
	batch := begin(t, m.Command("vramrun", "-j", "1", "--batch", "jobs.txt"))
	if _ = batch.Wait(); batch.ProcessState.ExitCode() != 125 || !strings.Contains(batch.output.String(), "cannot write jobs.txt.logs/journal") || len(linesOf(m, "ran")) > 0 {
		t.Fatalf("want 125 and no second line, got %v:\n%s", batch.ProcessState, &batch.output)
	}
	writeLines(t, m, "gpujob append ran 2")
	begin(t, m.Command("vramrun", "--batch", "jobs.txt", "--resume")).mustSucceed(t)
	recorded(t, m)
}
