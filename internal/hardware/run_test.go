//go:build gpu

package hardware

import (
	"bytes"
	"slices"
	"testing"

	"vramrun/internal/job"
	"vramrun/internal/units"
)

func TestTrainingPeakAgreesWithNvidiaSMI(t *testing.T) {
	b := newBench(t, "torch")
	r := b.start("-m 4G -l 6G python programs/train.py --ballast 2048 --steps 2000 --ready ready --until done")
	b.awaitFile("ready")
	var shown int64
	for range 5 {
		shown = max(shown, b.computeMemory())
	}
	b.touch("done")
	result := r.finish(0)
	r.training()

	if len(result.Findings) > 0 {
		t.Fatalf("a healthy run has findings: %v", kinds(result))
	}
	if peak := *result.Devices[0].PeakBytes; peak < 2*units.GiB || max(peak-shown, shown-peak) > shown/50 {
		t.Errorf("the peak is %s, and nvidia-smi shows %s", units.Bytes(peak), units.Bytes(shown))
	}
}

func TestPollingStopsAGrowingJob(t *testing.T) {
	b := newBench(t, "torch")
	result := b.start("-l 3G --enforce poll python programs/train.py --grow 32 --steps 200").finish(job.ExitCeiling)
	if !slices.Contains(kinds(result), "limit") {
		t.Errorf("the findings are %v, want limit", kinds(result))
	}
	b.await("the memory to return", func() bool { return b.computeMemory() == 0 })
}

func TestASecondJobWaitsForTheCard(t *testing.T) {
	b := newBench(t, "torch")
	first := b.start("-n all -m 60% python programs/train.py --ready ready --until done")
	b.awaitFile("ready")
	second := b.start("-m 60% python programs/train.py")
	b.await("the second job to queue", func() bool { return bytes.Contains(second.read("stderr"), []byte("waiting for")) })
	b.touch("done")
	first.finish(0)
	second.finish(0)
	second.training()
}
