//go:build gpu

package hardware

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"
)

// beside finds a program that was built next to this test binary.
func beside(b *testing.B, name string) string {
	b.Helper()
	self, _ := os.Executable() // LookPath fails without it
	path, err := exec.LookPath(filepath.Join(filepath.Dir(self), name))
	if err != nil {
		b.Skipf("%v; docs/hardware.md says how to build it", err)
	}
	return path
}

func output(b *testing.B, command ...string) []byte {
	b.Helper()
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Env = append(os.Environ(), "VRAMRUN_DIR="+b.TempDir(), "XDG_STATE_HOME="+b.TempDir())
	text, err := cmd.Output()
	if err != nil {
		b.Fatalf("%v: %v", command, err)
	}
	return text
}

// compare measures two commands in turn, and reports their medians and the ratio.
func compare(b *testing.B, rounds int, unit string, measure func(command []string) float64, subject, baseline []string) {
	var ours, theirs []float64
	for b.Loop() {
		for range rounds {
			ours, theirs = append(ours, measure(subject)), append(theirs, measure(baseline))
		}
	}
	median := func(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
	b.ReportMetric(median(ours), unit)
	b.ReportMetric(median(theirs), "baseline-"+unit)
	b.ReportMetric(median(ours)/median(theirs), "times-baseline")
}

func BenchmarkLaunchAgainstTheFloor(b *testing.B) {
	compare(b, 30, "ms", func(command []string) float64 {
		began := time.Now()
		output(b, command...)
		return time.Since(began).Seconds() * 1000
	}, []string{beside(b, "vramrun"), "-m", "1G", "true"}, []string{beside(b, "floor"), "true"})
}

func BenchmarkTrainingWrappedAgainstBare(b *testing.B) {
	vramrun := beside(b, "vramrun")
	bare := []string{python, newBench(b, "torch").path("programs/train.py"), "--steps", "10000"}
	compare(b, 3, "steps/s", func(command []string) float64 {
		var result training
		if err := json.Unmarshal(output(b, command...), &result); err != nil {
			b.Fatal(err)
		}
		return result.StepsPerSecond
	}, append([]string{vramrun, "-l", "4G"}, bare...), bare)
}
