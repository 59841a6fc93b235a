package benchmark

import (
	"maps"
	"strings"
	"testing"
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
		"DeviceGetComputeRunningProcesses": 1, "DeviceGetGraphicsRunningProcesses": 1, "DeviceGetMPSComputeRunningProcesses": 1,
	}
	if !maps.Equal(got, want) {
		t.Errorf("got  %v\nwant %v", got, want)
	}
}

func TestAWaiterBehindTheLookoutsLeavesTheDriverAlone(t *testing.T) {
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
	if !asked[queue[1].Process.Pid] || asked[queue[4].Process.Pid] || asked[queue[5].Process.Pid] {
		t.Errorf("pids %v called the driver; want the first waiter, %d, and neither of the last two", asked, queue[1].Process.Pid)
	}
}
