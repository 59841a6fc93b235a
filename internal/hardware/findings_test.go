//go:build gpu

package hardware

import (
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"vramrun/internal/job"
	"vramrun/internal/report"
	"vramrun/internal/units"
)

func only(t *testing.T, result report.Report, kind string) report.Finding {
	t.Helper()
	if !slices.Equal(kinds(result), []string{kind}) {
		t.Fatalf("the findings are %v, want %s", kinds(result), kind)
	}
	return result.Findings[0]
}

func TestEmptiedProcessesAreContexts(t *testing.T) {
	result := newBench(t, "torch").start("-m 12G python programs/stories.py contexts").finish(0)
	if finding := only(t, result, "contexts"); len(finding.PIDs) != 3 {
		t.Errorf("it names %v", finding.PIDs)
	}
}

func TestAModelMovedToTheCPUIsIdle(t *testing.T) {
	result := newBench(t, "torch").start("-m 4G --idle-after 15s --stop-on idle python programs/stories.py idle").finish(job.ExitFinding)
	if finding := only(t, result, "idle"); *finding.Bytes < 2*units.GiB {
		t.Errorf("it gives %s", units.Bytes(*finding.Bytes))
	}
}

func TestTrainingIsNotIdle(t *testing.T) {
	newBench(t, "torch").start("-m 4G --idle-after 8s --fail-on all python programs/train.py --steps 30000").finish(0)
}

func TestASecondGPUThatStaysEmptyIsUnused(t *testing.T) {
	b := newBench(t, "torch")
	listing, err := exec.Command("nvidia-smi", "--list-gpus").Output()
	if b.must(err); strings.Count(string(listing), "UUID: GPU-") < 2 {
		t.Skip("this needs two GPUs")
	}
	only(t, b.start("-n 2 -m 10G --stop-on unused-device python programs/stories.py unused").finish(job.ExitFinding), "unused-device")
}

func TestAForkedLoaderIsALeakAndIsReaped(t *testing.T) {
	b := newBench(t, "torch")
	finding := only(t, b.start("-m 4G --reap python programs/stories.py leak").finish(128+9), "leak")
	loader, err := os.ReadFile(b.path("loader.pid"))
	if b.must(err); len(finding.PIDs) != 1 || strconv.Itoa(finding.PIDs[0]) != string(loader) {
		t.Errorf("it names %v, and the loader is %s", finding.PIDs, loader)
	}
	b.await("the memory to return", func() bool { return b.computeMemory() == 0 })
}
