//go:build gpu

package hardware

import (
	"bytes"
	"fmt"
	"math"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"vramrun/internal/job"
	"vramrun/internal/mps"
	"vramrun/internal/units"
)

// newMPSBench also checks that the test leaves no private daemon behind.
func newMPSBench(t *testing.T) *bench {
	t.Helper()
	if _, err := exec.LookPath(mps.Program); err != nil {
		t.Skipf("%s is not on PATH", mps.Program)
	}
	b := newBench(t, "torch")
	before, _ := filepath.Glob("/tmp/vramrun-mps-*")
	t.Cleanup(func() {
		after, _ := filepath.Glob("/tmp/vramrun-mps-*")
		for _, dir := range after {
			if !slices.Contains(before, dir) {
				t.Errorf("a daemon is left; run `echo quit | %s=%s/pipe %s`", mps.PipeVariable, dir, mps.Program)
			}
		}
	})
	return b
}

// totalRate trains several models side by side on one GPU, and adds up their steps a second.
func (b *bench) totalRate(options string, trainers int) (total float64) {
	b.t.Helper()
	const window = 5 * time.Second
	var runs []*run
	for i := range trainers {
		runs = append(runs, b.start(fmt.Sprintf("-d 0 -m 2G %s python programs/train.py --ready ready%d --begin begin --until done", options, i)))
	}
	for i := range trainers {
		b.awaitFile(fmt.Sprint("ready", i))
	}
	b.touch("begin")
	time.Sleep(window)
	b.touch("done")
	for _, r := range runs {
		if result := r.finish(0); len(result.Findings) > 0 {
			b.t.Errorf("a healthy run has findings: %v", kinds(result))
		}
		total += r.training().StepsPerSecond
	}
	return total
}

func TestTrainersShareAGPUWithAndWithoutMPS(t *testing.T) {
	for _, trainers := range []int{1, 4, 8} {
		t.Run(fmt.Sprint(trainers), func(t *testing.T) {
			sliced := newMPSBench(t).totalRate("", trainers)
			together := newMPSBench(t).totalRate("--mps", trainers)
			t.Logf("%d at a time: %.0f steps a second without MPS, %.0f with it (%.2f times)", trainers, sliced, together, together/sliced)
		})
	}
}

// Polling would let the allocation through and then stop the job, so a recovery shows that the driver refused it.
func TestMPSRefusesAnAllocationAtTheLimit(t *testing.T) {
	b := newMPSBench(t)
	r := b.start("--mps -l 4G --enforce poll python programs/limit_torch.py")
	result := r.finish(0)
	r.training()
	if peak := result.Devices[0].PeakBytes; peak == nil {
		t.Errorf("the client's memory was not attributed: %v", kinds(result))
	} else if *peak > 4*units.GiB {
		t.Errorf("the peak is %s", units.Bytes(*peak))
	}
}

func TestAStoppedMPSClientLeavesItsNeighbourRight(t *testing.T) {
	b := newMPSBench(t)
	const trainer = "--mps -d 0 -m 2G python programs/train.py --steps 20000"
	alone := b.start(trainer)
	alone.finish(0)

	neighbour := b.start(trainer + " --ready ready --begin busy --until done")
	b.awaitFile("ready")
	stopped := b.start("--mps -d 0 -m 2G --stop-on over-booking python programs/train.py --grow 64 --ready busy")
	stopped.finish(job.ExitFinding)
	if bytes.Contains(stopped.read("stderr"), []byte("may disturb")) {
		t.Error("the client was signalled without being detached")
	}
	b.touch("done")
	neighbour.finish(0)
	if got, want := neighbour.training().LastLoss, alone.training().LastLoss; math.Abs(got-want) > want/100 {
		t.Errorf("the neighbour's loss is %g, and %g when it runs alone", got, want)
	}
}
