package scenario

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"vramrun/internal/job"
	"vramrun/internal/simtest"
)

var soakLaunches = flag.Int("launches", 400, "how many launches the soak makes")

// isRefusal reports whether the output names one of the driver's faults. The last is a nested run's, whose GPU is missing.
func isRefusal(output string) bool {
	signs := []string{"Unknown Error", "GPU is lost", "none of the allowed GPUs is in the booking"}
	return slices.ContainsFunc(signs, func(sign string) bool { return strings.Contains(output, sign) })
}

// Each of these ends with one of its statuses, or with 125 for a driver fault.
// One with none is always killed, and stays as a stray unless it dies with its vramrun.
var soakJobs = []struct {
	arguments string
	statuses  []int
}{
	{"-m 30G true", []int{0}},
	{"-m 30G --report out/%j.json gpujob alloc 29G exit 7", []int{7}},
	{"-m 50G -n 2 gpujob alloc 49G device 1 alloc 49G", []int{0}},
	{"-m 70G -w 0 gpujob alloc 69G", []int{0, job.ExitWaitOver}},
	{"-m 30G --reap gpujob alloc 9G fork [ sleep 0.02 ] sleep 0.03", []int{0}},
	{"-l 2G --grace 0 gpujob alloc 1800M sleep 0.1", []int{0, job.ExitCeiling}},
	{"-l 30G --enforce alloc gpujob alloc 9G alloc-fails 25G", []int{0}},
	{"-m 30G vramrun -m 10G gpujob alloc 9G", []int{0}},
	{"-m 50G sh wrapper.sh", []int{0}},
	{"-m 50G --reap sh wrapper.sh", []int{0}},
	{"-m 41G gpujob repeat 10 [ alloc 40G sleep 0.006 free sleep 0.006 ]", []int{0}},
	{"-m 31G gpujob alloc 30G sleep 0.02", []int{0}},
	{"-m 1G gpujob sleep 3600", nil},
}

// wrapper passes no signal on to its worker, which allocates late.
const wrapper = "gpujob sleep 0.15 alloc 49G sleep 0.02\ntrue\n"

// crampedOnce makes a launch that may find no process to spare. If its command starts, it must end as it would have.
func crampedOnce(t *testing.T, m *simtest.Machine) (outcome string) {
	output, err := as(t, m, crampedUser, "prlimit", crampedLimit, "vramrun", "-d", "0,1", "-w", "1m", "-m", "10G",
		"gpujob", "print", "started", "alloc", "9G", "sleep", "0.3", "exit", "7").CombinedOutput()
	exit, exited := errors.AsType[*exec.ExitError](err)
	switch {
	case !strings.Contains(string(output), "started\n"):
		return "refused"
	case exited && exit.ExitCode() == 7:
		return "ran cramped"
	}
	t.Errorf("under a limit on processes: %v\n%s", err, output)
	return "wrong"
}

func panicked(output string) bool {
	return strings.Contains(output, "goroutine ") || strings.Contains(output, "the job carries on")
}

// soakOnce makes one launch, and signals one in four at some instant of its life.
func soakOnce(t *testing.T, m *simtest.Machine, random *rand.Rand) (outcome string) {
	if random.IntN(12) == 0 && os.Geteuid() == 0 {
		return crampedOnce(t, m)
	}
	kind := soakJobs[random.IntN(len(soakJobs))]
	cmd := m.Command("vramrun", strings.Fields("-d 0,1 -w 1m "+kind.arguments)...)
	var output bytes.Buffer
	cmd.Stderr, cmd.WaitDelay = &output, 5*time.Second // a stray keeps stderr open, and must not be waited out
	if err := cmd.Start(); err != nil {
		t.Error(err)
		return "unstarted"
	}
	signalled := random.IntN(4) == 0 || kind.statuses == nil
	if signalled {
		signal := []syscall.Signal{syscall.SIGKILL, syscall.SIGKILL, syscall.SIGTERM, syscall.SIGHUP}[random.IntN(4)]
		if kind.statuses == nil {
			signal = syscall.SIGKILL
		}
		instant := time.AfterFunc(time.Duration(random.Int64N(int64(time.Millisecond)<<random.IntN(10))), func() { _ = cmd.Process.Signal(signal) })
		defer instant.Stop()
	}
	_ = cmd.Wait() // the status tells
	switch status := cmd.ProcessState.ExitCode(); {
	case panicked(output.String()):
	case slices.Contains(kind.statuses, status):
		return "ran"
	case signalled && status == -1:
		return "signalled"
	case status == job.ExitError && isRefusal(output.String()):
		return "refused"
	}
	t.Errorf("vramrun %s: %v\n%s", kind.arguments, cmd.ProcessState, &output)
	return "wrong"
}

// inhabitants are the live processes that have this machine in their environment.
func inhabitants(m *simtest.Machine) []string {
	files, _ := filepath.Glob("/proc/[0-9]*/environ")
	return slices.DeleteFunc(files, func(file string) bool {
		environ, _ := os.ReadFile(file)
		return !bytes.Contains(environ, []byte("VRAMSIM_DIR="+m.SimDir))
	})
}

func descriptors(b *background) int {
	open, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", simtest.WatcherOf(b.Process.Pid)))
	return len(open)
}

func filesIn(dirs ...string) (files []string) {
	for _, dir := range dirs {
		_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() {
				files = append(files, path)
			}
			return nil
		})
	}
	return files
}

func TestASoakLeavesNothingBehind(t *testing.T) {
	const workers = 8
	launchesEach := *soakLaunches / workers
	m := simtest.New(t, soundMachine)
	if err := os.Mkdir(m.Path("out"), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(m.Path("wrapper.sh"), []byte(wrapper), 0o644); err != nil {
		t.Fatal(err)
	}
	temporary := t.TempDir()
	m.Setenv("TMPDIR", temporary)

	// A job and a waiter live through it all, the waiter as everyone's poller.
	resident := begin(t, m.Command("vramrun", "-l", "79G", "-d", "2", "gpujob", "alloc", "78G", "touch", "up", "sleep", "36000"))
	m.AwaitFile("up")
	waiter := begin(t, m.Command("vramrun", "-m", "9G", "-d", "2", "true"))
	awaitWaiters(t, m, 1)
	// Beside this, the jobs that free and allocate again leave no room for the next size up.
	outsider := begin(t, m.Command("gpujob", "device", "1", "alloc", "20G", "touch", "outside", "sleep", "36000"))
	m.AwaitFile("outside")

	calm, end := context.WithCancel(t.Context())
	var faults, launches sync.WaitGroup
	var batchKills int
	faults.Go(func() { disturbDriver(calm, t, m) })
	faults.Go(func() { deleteLedger(calm, m) })
	faults.Go(func() { batchKills = resumeKilledBatches(calm, t, m) })
	if os.Geteuid() == 0 {
		faults.Go(func() { fillProcessLimit(calm, t, m) })
	}
	outcomes := make(chan string, workers*launchesEach)
	for worker := range uint64(workers) {
		launches.Go(func() {
			random := rand.New(rand.NewPCG(worker, 7))
			for i := 0; i < launchesEach && !t.Failed(); i++ {
				outcomes <- soakOnce(t, m, random)
			}
		})
	}
	launches.Wait()
	end()
	faults.Wait()
	close(outcomes)
	tally := map[string]int{}
	for outcome := range outcomes {
		tally[outcome]++
	}
	t.Logf("%v, and %d batches killed", tally, batchKills)
	_, _ = outsider.Process.Kill(), outsider.Wait()
	if tally["ran"] < workers*launchesEach/2 || tally["signalled"] == 0 || tally["refused"] == 0 {
		t.Errorf("the launches should mostly run, and meet some signals and faults: %v", tally)
	}

	const fewDescriptors = 24
	if job, queued := descriptors(resident), descriptors(waiter); min(job, queued) == 0 || max(job, queued) > fewDescriptors {
		t.Errorf("the resident job has %d descriptors, and the waiter %d", job, queued)
	}
	awaitWaiters(t, m, 1)
	if len(inhabitants(m)) < 3 {
		t.Errorf("the residents did not live through it")
	}
	_ = resident.Process.Signal(syscall.SIGTERM)
	if err := resident.Wait(); resident.ProcessState.ExitCode() != -1 || panicked(resident.output.String()) {
		t.Errorf("the resident job: %v\n%s", err, &resident.output)
	}
	waiter.mustSucceed(t)
	simtest.Await(t, "every process to end", func() bool { return len(inhabitants(m)) == 0 })

	// What a kill leaves half made is swept by a later job, once it is too old to be in use.
	litter := func() []string {
		return slices.DeleteFunc(filesIn(m.LedgerDir, temporary, m.Path("out"), m.Path(".home")), func(path string) bool {
			return filepath.Base(path)[0] != '.' && (strings.HasSuffix(path, ".json") || strings.HasSuffix(path, ".so") || strings.Contains(path, "/.usage-") || strings.Contains(path, "/vramrun/jobs-"))
		})
	}
	for _, path := range litter() {
		_ = os.Chtimes(path, time.Time{}, time.Now().Add(-48*time.Hour)) // one that stays shows below
	}
	if os.Geteuid() == 0 {
		begin(t, as(t, m, crampedUser, "vramrun", "-m", "1G", "true")).mustSucceed(t) // each user sweeps their own
	}
	expectStatus(t, m, 0, "-n", "all", "-l", "100%", "--enforce", "alloc", "-w", "0", "--report", "out/last.json", "true")
	if left := litter(); len(left) > 0 || m.OOMs() > 0 {
		t.Errorf("%d allocations failed, and these files are left: %v", m.OOMs(), left)
	}
}
