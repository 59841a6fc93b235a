package scenario

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"vramrun/internal/simtest"
)

// Each line works for 130 to 170 s at two thirds of its size, and has its peak, of 8 to 24 GiB, in the last sixth.
// Both sweeps run at once, each on four GPUs of its own.
func BenchmarkBatchLearnsItsSizes(b *testing.B) {
	for b.Loop() {
		var took [2]time.Duration
		var sweeps sync.WaitGroup
		for i, exact := range []bool{true, false} {
			random := rand.New(rand.NewPCG(1, 0))
			var lines []string
			for range 32 {
				mib, seconds := 8192+random.IntN(16384), 130+40*random.Float64()
				line := fmt.Sprintf("gpujob alloc %dM work %.1f alloc %dM work %.1f", mib*2/3, seconds*5/6, mib/3, seconds/6)
				if exact {
					line = fmt.Sprintf("vramrun -m %dM %s", mib+600, line) // with its context
				}
				lines = append(lines, line)
			}
			m := simtest.New(b, strings.Repeat("gpu\n", 4))
			writeLines(b, m, lines...)
			sweeps.Go(func() {
				began := time.Now()
				output, err := m.Command("vramrun", "-m", "auto", "--batch", "jobs.txt").CombinedOutput()
				if took[i] = time.Since(began); err != nil {
					b.Errorf("a line was lost: %v\n%s", err, output)
				} else if !exact {
					b.ReportMetric(float64(strings.Count(string(output), "will run again")), "reruns")
				}
			})
		}
		sweeps.Wait()
		b.ReportMetric(took[1].Seconds()/took[0].Seconds(), "times-exact")
		b.ReportMetric(took[0].Seconds(), "s-exact")
	}
}
