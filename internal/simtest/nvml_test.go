package simtest_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"vramrun/internal/simtest"
)

const outsiders = `
process gpu=0 pid=11 memory=1G
process gpu=0 pid=12 memory=2G kind=graphics
process gpu=0 pid=13 memory=3G kind=both busy=40
process gpu=0 pid=14 memory=4G kind=mps
process gpu=0 memory=5G kind=hidden`

func TestNVMLAnswers(t *testing.T) {
	for _, tc := range []struct{ name, machine, queries, want string }{
		{"defaults", "gpu\ngpu", "version cuda count gpu:1 uuid name index minor pci mode persistence mig-mode",
			"580.65.06|13000|2|" + gpuUUID(1) + "|NVIDIA H100 80GB HBM3|1|1|18 18|0|1|0"},
		{"settings", `gpu name="A # B" minor=4 mode=exclusive persistence=off # note`, "name minor mode persistence", "A # B|4|3|0"},
		{"sensors", "gpu temperature=61 fan=unsupported power=250 power-limit=300 pstate=8",
			"temperature fan power power-limit pstate", "61|Not Supported|250000|300000|8"},
		{"memory", "gpu" + outsiders, "memory1 memory", "total=81920 free=66048 used=15872|reserved=512 free=66048 used=15360"},
		{"lists", "gpu\ngpu" + outsiders, "compute graphics mps gpu:1 compute", "11=1024M 13=3072M|12=2048M 13=3072M|14=4096M|none"},
		{"utilisation", "gpu\ngpu" + outsiders, "utilization samples gpu:1 samples", "40|13=40%|Not Found"},
		{"topology", "gpu nvlink=a switch=x\ngpu switch=x\ngpu nvlink=a\ngpu numa=1", "peer:1 peer:2 peer:3",
			"level=10 nvlink=false|level=40 nvlink=true|level=50 nvlink=false"},
		{"display", "gpu\ngpu display=on", "display gpu:1 display", "0|1"},
		{"recovery", "gpu\ngpu recovery=reboot\ngpu recovery=unsupported", "recovery gpu:1 recovery gpu:2 recovery", "0|2|Not Supported"},
		{"reset required", "gpu error=reset-required error-in=nvmlDeviceGetFanSpeed", "index fan", "0|GPU requires reset"},
		{"no GPUs", "", "count", "0"},
		{"not loaded", "driver init=not-loaded", "", "Driver Not Loaded"},
		{"mismatch", "driver init=mismatch", "", "Driver/library version mismatch"},
		{"dead card", "gpu\ngpu handle-error=unknown", "count gpu:1 gpu:0 index", "2|Unknown Error|0"},
		{"failing query", "gpu error=lost error-in=nvmlDeviceGetName,nvmlDeviceGetMemoryInfo", "index name memory", "0|GPU is lost|GPU is lost"},
		{"MIG", "gpu\nmig gpu=0\nmig gpu=0 memory=20G\nprocess gpu=0 mig=1 pid=9 memory=1G",
			"mig-mode mig-slots memory compute mig:1 uuid memory compute gpu:0 mig:2",
			"1|7|Insufficient Permissions|Insufficient Permissions|" + migUUID(0, 1) + "|reserved=0 free=19456 used=1024|9=1024M|Not Found"},
		{"unified", "gpu unified=on" + outsiders, "memory1 memory mps", "Not Supported|Not Supported|14=4096M"},
		{"zero bytes", "gpu process-memory=zero" + outsiders, "mps", "14=0M"},
		{"WSL2", "gpu\ndriver process-memory=unknown" + outsiders, "mps", "14=unknown"},
		{"unsupported", "gpu process-lists=unsupported utilization=unsupported", "compute utilization samples",
			"Not Supported|Not Supported|Not Supported"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			expect(t, nvml(t, simtest.NewSimulator(t, tc.machine), tc.queries), strings.Split(tc.want, "|")...)
		})
	}
}

func TestOtherDrivers(t *testing.T) {
	const signature = "has:nvmlDeviceGetConfComputeMemSizeInfo has:nvmlDeviceGetRunningProcessDetailList"
	m := simtest.NewSimulator(t, "gpu"+outsiders)
	expect(t, nvml(t, m, signature), "true", "true")

	m.Driver = simtest.Old
	expect(t, nvml(t, m, "has:nvmlDeviceGetMemoryInfo_v2 has:nvmlDeviceGetMigMode has:nvmlDeviceGetComputeRunningProcesses_v2 compute"),
		"false", "false", "false", "11=1024M 13=3072M")

	m.Driver = simtest.R535
	expect(t, nvml(t, m, signature+" compute"), "true", "false", "11=1024M 0=0M") // The second entry is garbled.
}

func TestJobIsListed(t *testing.T) {
	m := simtest.NewSimulator(t, "gpu\ngpu")
	pid := start(t, gpujob(m, "alloc 1G touch ready await work work-until done")).Process.Pid
	m.AwaitFile("ready")
	expect(t, nvml(t, m, "compute utilization samples gpu:1 compute"), fmt.Sprintf("%d=1324M", pid), "0", "Not Found", "none")

	m.Touch("work")
	simtest.Await(t, "the job to be busy", func() bool {
		got, _ := finish(t, nvml(t, m, "utilization samples"))
		return got == fmt.Sprintf("100\n%d=100%%", pid)
	})

	m.Set("driver pids=host pid-offset=1000 ghosts=on\ngpu\ngpu")
	expect(t, nvml(t, m, "compute gpu:1 compute"), fmt.Sprintf("%d=1324M", pid+1000), fmt.Sprintf("%d=0M", pid+1000))
}

func TestMemoryLingers(t *testing.T) {
	m := simtest.NewSimulator(t, "driver linger=1h\ngpu")
	job := gpujob(m, "alloc 1G")
	expect(t, job)
	expect(t, nvml(t, m, "memory compute"), "reserved=512 free=80075 used=1333", "none")
	m.Set("driver linger=1h linger-listed=on\ngpu")
	expect(t, nvml(t, m, "compute"), fmt.Sprintf("%d=1324M", job.Process.Pid))
	m.Set("driver linger=50ms\ngpu")
	expect(t, gpujob(m, "await-free 0 print-used 0"), "0M")
}

func TestPIDNamespaces(t *testing.T) {
	contained := func(cmd *exec.Cmd) *exec.Cmd {
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID}
		return cmd
	}
	m := simtest.NewSimulator(t, "gpu")
	if err := contained(gpujob(m, "")).Run(); err != nil {
		t.Skipf("cannot make a PID namespace: %v", err)
	}
	job := start(t, contained(gpujob(m, "alloc 1G pidfile ready await done")))
	if pid := m.AwaitFile("ready"); pid != "1" {
		t.Fatalf("the job is PID %s in its namespace, want 1", pid)
	}
	expect(t, nvml(t, m, "compute"), fmt.Sprintf("%d=1324M", job.Process.Pid))
	expect(t, contained(nvml(t, m, "compute memory")), "none", "reserved=512 free=80075 used=1333")
}

func TestJobFreesBetweenTwoCalls(t *testing.T) {
	m := simtest.NewSimulator(t, "gpu hang=nvmlDeviceGetComputeRunningProcesses hang-after=1\nprocess gpu=0 pid=11 memory=1G")
	pid := start(t, gpujob(m, "alloc 1G touch ready await free free touch freed await done")).Process.Pid
	m.AwaitFile("ready")

	var out strings.Builder
	reader := nvml(t, m, "compute compute") // With two processes, each query takes two calls.
	reader.Stdout = &out
	start(t, reader)
	simtest.Await(t, "the second query to block", func() bool {
		_, err := os.Stat(filepath.Join(m.SimDir, "hung"))
		return err == nil
	})
	m.Touch("free")
	m.AwaitFile("freed")
	m.Set("gpu")
	wait(t, reader)
	if want := fmt.Sprintf("11=1024M %d=1324M\n%d=300M\n", pid, pid); out.String() != want {
		t.Errorf("got %q, want %q", out.String(), want)
	}
}

func TestHungInitIsLogged(t *testing.T) {
	m := simtest.NewSimulator(t, "driver init=hang\ngpu")
	calls := filepath.Join(m.SimDir, "calls")
	if err := os.WriteFile(calls, nil, 0o644); err != nil {
		t.Fatal(err)
	}
	reader := start(t, nvml(t, m, "name"))
	simtest.Await(t, "the start to block", func() bool {
		data, err := os.ReadFile(filepath.Join(m.SimDir, "hung"))
		return err == nil && strings.Contains(string(data), "nvmlInit_v2")
	})
	m.Set("gpu")
	wait(t, reader)
	got, err := os.ReadFile(calls)
	want := fmt.Sprintf("%d nvmlInit_v2 -1\n%[1]d nvmlDeviceGetHandleByIndex_v2 0\n%[1]d nvmlDeviceGetName 0\n", reader.Process.Pid)
	if err != nil || string(got) != want {
		t.Errorf("calls: %q, %v; want %q", got, err, want)
	}
}
