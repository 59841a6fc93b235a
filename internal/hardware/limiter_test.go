//go:build gpu

package hardware

import (
	"encoding/json"
	"os"
	"os/exec"
	"slices"
	"testing"

	"vramrun/guard/limiter"
	"vramrun/internal/job"
	"vramrun/internal/units"
)

const (
	allocLimit   = 6 * units.GiB
	allocOptions = "-l 6G --enforce alloc "
)

func needLimiter(t *testing.T) {
	t.Helper()
	if err := limiter.Check(); err != nil {
		t.Fatalf("%v; build the tests with -overlay \"$(guard/limiter/build.sh DIR)\"", err)
	}
}

// fillAndRecover runs a limit_ program, and returns what nvidia-smi showed while it was full.
func (b *bench) fillAndRecover(command string) (shown int64, findings []string) {
	b.t.Helper()
	r := b.start(allocOptions + command + " --ready ready --until done")
	b.await("the GPU to fill", func() bool {
		shown = max(shown, b.computeMemory())
		_, err := os.Stat(b.path("ready"))
		return err == nil || len(r.read("report")) > 0
	})
	shown = max(shown, b.computeMemory())
	b.touch("done")
	result := r.finish(0)
	r.training()

	var saw struct{ Total, Filled int64 }
	b.must(json.Unmarshal(r.read("stdout"), &saw))
	if saw.Total != allocLimit || saw.Filled < allocLimit/2 {
		b.t.Errorf("the program saw a GPU of %s, and got %s", units.Bytes(saw.Total), units.Bytes(saw.Filled))
	}
	if peak := max(shown, *result.Devices[0].PeakBytes); peak > allocLimit+allocLimit/50 {
		b.t.Errorf("the peak is %s, over the limit by more than 2%%", units.Bytes(peak))
	}
	return shown, kinds(result)
}

func (b *bench) meetsTheLimit(command string) {
	b.t.Helper()
	shown, findings := b.fillAndRecover(command)
	if shown < allocLimit-allocLimit/50 || !slices.Contains(findings, "limit") {
		b.t.Errorf("full at %s with the findings %v; want the limit within 2%%, and a limit finding", units.Bytes(shown), findings)
	}
	b.start(allocOptions + command + " --give-up").finish(job.ExitCeiling)
}

func TestAllocHoldsFrameworksAtTheLimit(t *testing.T) {
	needLimiter(t)
	for _, tc := range []struct{ name, module, command string }{
		{"torch", "torch", "python programs/limit_torch.py"},
		{"expandable segments", "torch", "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True python programs/limit_torch.py"},
		{"cudaMallocAsync", "torch", "PYTORCH_CUDA_ALLOC_CONF=backend:cudaMallocAsync python programs/limit_torch.py"},
		{"CUDA graphs", "torch", "python programs/limit_torch.py --graph"},
		{"DataLoader workers", "torch", "python programs/limit_torch.py --workers 2"},
		{"jax", "jax", "XLA_PYTHON_CLIENT_ALLOCATOR=platform python programs/limit_jax.py"},
		{"cupy", "cupy", "python programs/limit_cupy.py"},
	} {
		t.Run(tc.name, func(t *testing.T) { newBench(t, tc.module).meetsTheLimit(tc.command) })
	}
}

// JAX takes three quarters of the GPU at once, and later runs out within that.
func TestJAXSizesItselfFromTheLimit(t *testing.T) {
	needLimiter(t)
	shown, _ := newBench(t, "jax").fillAndRecover("XLA_PYTHON_CLIENT_PREALLOCATE=true python programs/limit_jax.py")
	if shown < allocLimit*2/3 {
		t.Errorf("JAX took only %s", units.Bytes(shown))
	}
}

func TestAllocHoldsAStaticRuntimeAtTheLimit(t *testing.T) {
	needLimiter(t)
	if _, err := exec.LookPath("nvcc"); err != nil {
		t.Skip("nvcc is not on PATH")
	}
	for _, tc := range []struct{ allocator, stream string }{{"plain", "legacy"}, {"async", "legacy"}, {"async", "per-thread"}} {
		t.Run(tc.allocator+" "+tc.stream, func(t *testing.T) {
			b := newBench(t)
			build := exec.Command("nvcc", "-arch=native", "--default-stream", tc.stream, "-o", b.path("limit_nvcc"), b.path("programs/limit_nvcc.cu"))
			if out, err := build.CombinedOutput(); err != nil {
				t.Fatalf("nvcc: %v\n%s", err, out)
			}
			b.meetsTheLimit("./limit_nvcc " + tc.allocator)
		})
	}
}

func TestAllocLeavesTrainingUnderTheLimitAlone(t *testing.T) {
	needLimiter(t)
	r := newBench(t, "torch").start(allocOptions + "python programs/train.py --ballast 2048 --steps 2000")
	if result := r.finish(0); len(result.Findings) > 0 {
		t.Errorf("a healthy run has findings: %v", kinds(result))
	}
	r.training()
}
