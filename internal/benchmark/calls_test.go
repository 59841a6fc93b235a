package benchmark

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"vramrun/internal/ledger"
	"vramrun/internal/simtest"
)

func tally(calls []call) map[string]int {
	counts := map[string]int{}
	for _, c := range calls {
		name, _, _ := strings.Cut(strings.TrimPrefix(c.function, "nvml"), "_v")
		counts[name]++
	}
	return counts
}

func TestALaunchMakesFewDriverCalls(t *testing.T) {
	m := newMachine(t, 8)
	got := tally(callsDuring(t, m, func() { must(t, m.Command("vramrun", "-m", "1G", "--interval", "1h", "true").Run()) }))
	want := map[string]int{
		"Init": 1, "DeviceGetCount": 1,
		"DeviceGetHandleByIndex": 8, "DeviceGetUUID": 8, "DeviceGetName": 8, "DeviceGetMigMode": 8, "DeviceGetMemoryInfo": 8 + 1, "DeviceGetComputeMode": 8,
		"DeviceGetComputeRunningProcesses": 1, "DeviceGetRemappedRows": 1, "DeviceGetFieldValues": 1,
	}
	if !maps.Equal(got, want) {
		t.Errorf("got  %v\nwant %v", got, want)
	}
}

func lists(calls []call, pid int) (count int) {
	for _, c := range calls {
		if c.pid == pid && strings.Contains(c.function, "RunningProcesses") {
			count++
		}
	}
	return count
}

func TestALaunchListsOnlyTheGPUThatItGets(t *testing.T) {
	m := newMachine(t, 8)
	startEight(t, m)
	simtest.Await(t, "the eight to be measured", func() bool {
		status, _ := m.Command("vramrun", "--status", "--json").Output() // an error shows no job
		return strings.Count(string(status), fmt.Sprint(`"held_bytes": `, (8<<10+300)<<20)) == 8
	})
	calls := callsDuring(t, m, func() { must(t, m.Command("vramrun", "-m", "1G", "--interval", "1h", "true").Run()) })
	launch := calls[slices.IndexFunc(calls, func(c call) bool { return strings.Contains(c.function, "Init") })]
	if got := lists(calls, launch.pid); got != 1 {
		t.Errorf("it asked for %d lists, want 1", got)
	}
}

// What the driver keeps for four processes is as much as a small graphics program holds.
func TestSharingAGPUTakesOnlyComputeLists(t *testing.T) {
	m := newMachine(t, 1)
	calls := callsDuring(t, m, func() {
		for jobs := 1; jobs <= 5; jobs++ {
			start(t, m, "-m 10G gpujob alloc 8G work-until never")
			simtest.Await(t, "the job to be measured", func() bool { return published(t, m) == jobs })
		}
	})
	if got := tally(calls); got["DeviceGetGraphicsRunningProcesses"]+got["DeviceGetMPSComputeRunningProcesses"] > 0 {
		t.Errorf("got %v, want no graphics or MPS list", got)
	}
}

// published counts the PIDs in the ledger, without asking the driver as --status would.
func published(tb testing.TB, m *simtest.Machine) (pids int) {
	entries, err := ledger.At(m.LedgerDir).Scan()
	must(tb, err)
	for _, entry := range entries {
		pids += len(entry.PIDs)
	}
	return pids
}

func TestAWatcherSeldomLists(t *testing.T) {
	for name, steps := range map[string]string{
		"steady":   "alloc 8G print ready work-until never",
		"restless": "context print ready repeat 100000 [ alloc 8G sleep 0.03 free sleep 0.04 ]",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newMachine(t, 1)
			job := start(t, m, "-l 10G --interval 10ms gpujob "+steps)
			expect(t, job.stdout, "ready")
			const samples = 200
			var took time.Duration
			calls := callsDuring(t, m, func() {
				began := time.Now()
				simtest.Await(t, "the samples", func() bool {
					log, _ := os.ReadFile(filepath.Join(m.SimDir, "calls")) // callsDuring reports an error
					return bytes.Count(log, []byte("GetMemoryInfo")) >= samples
				})
				took = time.Since(began)
			})
			// The budget allows a burst, and then about one a second.
			if got, most := lists(calls, job.watcher()), 9+int(1.2*took.Seconds()); got > most {
				t.Errorf("%d lists in %d samples, want at most %d", got, samples, most)
			}
		})
	}
}

func TestAWaiterBehindThePollersLeavesTheDriverAlone(t *testing.T) {
	m := newMachine(t, 1)
	var queue []*running
	for _, says := range []string{"booked", "waiting for", "waiting for", "waiting for", "waiting for", "waiting for"} {
		queue = append(queue, start(t, m, "-m 60G cat"))
		expect(t, queue[len(queue)-1].stderr, says)
	}
	calls := callsDuring(t, m, func() {
		must(t, queue[0].stdin.Close())
		expect(t, queue[1].stderr, "booked")
	})
	asked := map[int]bool{}
	for _, c := range calls {
		asked[c.pid] = true
	}
	if !asked[queue[1].watcher()] || asked[queue[4].watcher()] || asked[queue[5].watcher()] {
		t.Errorf("pids %v called the driver; want the first waiter, %d, and neither of the last two", asked, queue[1].watcher())
	}
}
