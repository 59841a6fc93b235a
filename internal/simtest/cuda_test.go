package simtest_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"vramrun/internal/simtest"
)

func gpuUUID(index int) string { return fmt.Sprintf("GPU-%08d-aaaa-bbbb-cccc-%012d", index, index) }

func migUUID(gpu, instance int) string {
	return fmt.Sprintf("MIG-%08d-dddd-eeee-ffff-%012d", gpu, instance)
}

func TestFullCardRefusesOneByteMore(t *testing.T) {
	m := simtest.NewSimulator(t, "gpu memory=10G reserved=1G context=1015M\nprocess gpu=0 memory=2G kind=hidden")
	expect(t, gpujob(m, "alloc 6G print-memory free print-used 0"), "free=0M total=9216M", "3072M")
	if n := m.OOMs(); n != 0 {
		t.Errorf("%d out-of-memory errors on a card that was exactly full", n)
	}
	expectFailure(t, gpujob(m, "alloc 6G alloc 1"), 1, "out of memory")
	expect(t, gpujob(m, "try-alloc 7G alloc 1G alloc 2G free-all print-used 0"), "3072M")
	if n := m.OOMs(); n != 2 {
		t.Errorf("%d out-of-memory errors, want 2", n)
	}
}

func TestRounding(t *testing.T) {
	m := simtest.NewSimulator(t, "gpu context=0 overhead=0")
	expect(t, gpujob(m, "alloc 1M print-used 0 alloc 1.1M print-used 0 kind array alloc 3M print-used 0 free-all print-used 0"), "1M", "3M", "7M", "0M")
}

func TestPendingFrees(t *testing.T) {
	m := simtest.NewSimulator(t, "gpu memory=6G reserved=0 context=0 overhead=0 pending-frees=on")
	for script, used := range map[string]string{
		"kind pool alloc 2G free trim":                        "2048M",
		"kind pool alloc 2G free sync trim":                   "0M",
		"kind pool alloc 2G free via linked-ptsz sync trim":   "2048M",
		"kind async alloc 2G free alloc 2G":                   "2048M",
		"kind async alloc 2G free via linked-ptsz alloc 2G":   "4096M",
		"kind async alloc 4G free via linked-ptsz alloc 4G":   "4096M",
		"kind async alloc 4G free kind plain alloc 3G":        "3072M",
		"kind plain-async-free alloc 2G free":                 "2048M",
		"kind plain-async-free alloc 2G free sync-context-v1": "0M",
	} {
		expect(t, gpujob(m, script+" print-used 0"), used)
	}
}

func TestManagedMemoryIsUnlisted(t *testing.T) {
	m := simtest.NewSimulator(t, "gpu")
	job := start(t, gpujob(m, "kind managed alloc 4G alloc 2G free kind plain alloc 1G touch ready await done"))
	m.AwaitFile("ready")
	expect(t, nvml(t, m, "compute"), fmt.Sprintf("%d=1324M", job.Process.Pid))
	expect(t, gpujob(m, "print-used 0"), "5429M")
}

func TestVisibleDevices(t *testing.T) {
	const plain = "gpu speed=50\ngpu\ngpu"
	const mig = "gpu\ngpu\nmig gpu=1\nmig gpu=1"
	const pci = "setenv CUDA_DEVICE_ORDER PCI_BUS_ID "
	const only = "setenv CUDA_VISIBLE_DEVICES "
	g0, g1, g2 := gpuUUID(0), gpuUUID(1), gpuUUID(2)
	for _, tc := range []struct {
		name, machine, setup string
		want                 []string
	}{
		{"fastest first", plain, "", []string{g1, g2, g0}},
		{"bus order", plain, pci, []string{g0, g1, g2}},
		{"an index follows the order", plain, only + "0", []string{g1}},
		{"list order", plain, pci + only + "2,0", []string{g2, g0}},
		{"invalid ends the list", plain, pci + only + "0,2,-1,1", []string{g0, g2}},
		{"out of range", plain, pci + only + "1,3,0", []string{g1}},
		{"trailing text", plain, pci + only + "1x", []string{g1}},
		{"duplicate", plain, only + "0,1,0", nil},
		{"a word", plain, only + "NoDevFiles", nil},
		{"UUID and prefix", plain, only + g2 + ",GPU-00000000", []string{g2, g0}},
		{"ambiguous prefix", plain, only + "GPU-0", nil},
		{"mixed forms", plain, pci + only + "0," + g1, []string{g0}},
		{"a lost card shifts indices", "gpu handle-error=lost\ngpu\ngpu", pci + only + "1", []string{g2}},
		{"instance", mig, only + migUUID(1, 1), []string{migUUID(1, 1)}},
		{"one instance only", mig, only + migUUID(1, 0) + "," + migUUID(1, 1), []string{migUUID(1, 0)}},
		{"parent of instances", mig, only + "1", []string{migUUID(1, 0)}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			expect(t, gpujob(simtest.NewSimulator(t, tc.machine), tc.setup+" print-devices"), tc.want...)
		})
	}
	t.Run("empty", func(t *testing.T) {
		cmd := gpujob(simtest.NewSimulator(t, plain), "context")
		cmd.Env = append(cmd.Env, "CUDA_VISIBLE_DEVICES=")
		expectFailure(t, cmd, 1, "no CUDA-capable device")
	})
}

func TestComputeModes(t *testing.T) {
	m := simtest.NewSimulator(t, "gpu mode=exclusive\ngpu mode=prohibited")
	expectFailure(t, gpujob(m, "device 1 context"), 1, "busy or unavailable")
	first := start(t, gpujob(m, "context touch ready await done"))
	m.AwaitFile("ready")
	expectFailure(t, gpujob(m, "context"), 1, "busy or unavailable")
	m.Touch("done")
	wait(t, first)
	expect(t, gpujob(m, "context print-used 0"), "309M")
}

func TestForkedWorkerKeepsDeadParentsMemory(t *testing.T) {
	m := simtest.NewSimulator(t, "gpu")
	parent := start(t, gpujob(m, "alloc 6G daemon [ pidfile worker await done ]"))
	wait(t, parent)
	expect(t, nvml(t, m, "compute"), fmt.Sprintf("%d=6444M", parent.Process.Pid))

	fds, err := filepath.Glob("/proc/" + m.AwaitFile("worker") + "/fd/*")
	if err != nil {
		t.Fatal(err)
	}
	for _, device := range []string{"nvidiactl", "nvidia0"} {
		if !slices.ContainsFunc(fds, func(fd string) bool {
			target, _ := os.Readlink(fd) // A descriptor that has closed is no match.
			return strings.HasSuffix(target, "/dev/"+device)
		}) {
			t.Errorf("the worker does not hold %s", device)
		}
	}

	m.Touch("done")
	expect(t, gpujob(m, "await-free 0 print-used 0"), "0M")
}

func TestVisibleCardsAreOpenBeforeAnyContext(t *testing.T) {
	m := simtest.NewSimulator(t, "gpu\ngpu\ngpu")
	start(t, gpujob(m, "setenv CUDA_VISIBLE_DEVICES 0,2 print-total pidfile ready await done"))
	fds, err := filepath.Glob("/proc/" + m.AwaitFile("ready") + "/fd/*")
	if err != nil {
		t.Fatal(err)
	}
	var open []string
	for _, fd := range fds {
		target, _ := os.Readlink(fd) // A descriptor that has closed is no match.
		if _, device, found := strings.Cut(target, "/dev/nvidia"); found {
			open = append(open, device)
		}
	}
	if slices.Sort(open); !slices.Equal(open, []string{"0", "2", "ctl"}) {
		t.Errorf("it has %v open, want 0, 2 and ctl", open)
	}
	expect(t, nvml(t, m, "compute memory"), "none", "reserved=512 free=81408 used=0")
}

func TestCUDADoesNotSurviveFork(t *testing.T) {
	m := simtest.NewSimulator(t, "gpu")
	expect(t, gpujob(m, "fork [ alloc 1G print-used 0 ] wait context fork [ alloc 1G ] wait"),
		"1333M", "gpujob: cuInit: CUDA error 3: initialization error")
}

func TestRacingAllocationsAreExact(t *testing.T) {
	// Room for 16 contexts and 1000 of the 1600 allocations.
	m := simtest.NewSimulator(t, "gpu memory=1016M reserved=0 context=1M overhead=0")
	job := start(t, gpujob(m, "repeat 16 [ fork [ context await-used 0 16M repeat 100 [ try-alloc 1M ] append tried x await done ] ] wait"))
	simtest.Await(t, "every worker", func() bool { return strings.Count(m.AwaitFile("tried"), "x") == 16 })
	if n := m.OOMs(); n != 600 {
		t.Errorf("%d allocations were refused, want 600", n)
	}
	m.Touch("done")
	wait(t, job)
	expect(t, gpujob(m, "print-high-water 0 print-used 0"), "used=1016M contexts=16", "0M")
}

func TestSlotsAreReused(t *testing.T) {
	m := simtest.NewSimulator(t, "gpu")
	expect(t, gpujob(m, "repeat 1100 [ fork [ alloc 1G ] wait ] print-high-water 0"), "used=1333M contexts=1")
}

func TestUsersShareTheMachine(t *testing.T) {
	needRoot(t)
	m := simtest.NewSimulator(t, "gpu")
	for i, want := range []string{"1333M", "2666M"} {
		cmd := m.Command("sh", "-c", "umask 077; exec gpujob alloc 1G try-alloc 90G print-used 0 daemon [ await done ]")
		id := uint32(61000 + i)
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: id, Gid: id}}
		expect(t, cmd, want)
	}
	if n := m.OOMs(); n != 2 {
		t.Errorf("%d out-of-memory errors, want one from each user", n)
	}
}

func TestMistakesAreLoud(t *testing.T) {
	for machine, want := range map[string]string{
		"gpu\ngpu memroy=1G":       `line 2: unknown key "memroy"`,
		"gpu memory=lots":          "bad value in memory=lots",
		"gpus":                     "unknown kind of line",
		`gpu name="A100`:           "never closed",
		"gpu uuid=GPU-1":           "not a full UUID",
		"gpu\nprocess gpu=1 pid=1": "needs gpu=N",
	} {
		expectFailure(t, gpujob(simtest.NewSimulator(t, machine), "context"), 99, want)
	}
	m := simtest.NewSimulator(t, "gpu")
	for script, want := range map[string]string{
		"exit 0 aloc 1G":       "unknown step",
		"exit 0 alloc":         "missing argument",
		"exit 0 alloc much":    "bad size",
		"exit 0 fork [ wait":   "missing ]",
		"exit 0 raise NOTHING": "bad signal",
	} {
		expectFailure(t, gpujob(m, script), 2, want)
	}
}

func TestSignalSteps(t *testing.T) {
	m := simtest.NewSimulator(t, "gpu")
	expectFailure(t, gpujob(m, "ignore TERM raise TERM on-signal USR1 got raise USR1 await got print alive exit 7"), 7, "alive")
	expectFailure(t, gpujob(m, "print dying raise TERM"), -1, "dying")
}

func TestJobsEndWithTheMachine(t *testing.T) {
	for _, step := range []string{"await never", "sleep 1000", "work-until never"} {
		m := simtest.NewSimulator(t, "gpu")
		job := start(t, gpujob(m, "context touch ready "+step))
		m.AwaitFile("ready")
		if err := os.RemoveAll(m.SimDir); err != nil {
			t.Fatal(err)
		}
		var status syscall.WaitStatus
		simtest.Await(t, step+" to give up", func() bool {
			pid, err := syscall.Wait4(job.Process.Pid, &status, syscall.WNOHANG, nil)
			return err == nil && pid != 0
		})
		if status.ExitStatus() != 1 {
			t.Errorf("%s: status %d, want 1", step, status.ExitStatus())
		}
	}
}
