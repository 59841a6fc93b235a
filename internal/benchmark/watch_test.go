package benchmark

import (
	"math/rand/v2"
	"os/exec"
	"slices"
	"testing"
	"time"

	"vramrun/internal/job"
)

// A young job is sampled more often. This is when that has stopped.
const maturity = 17 * time.Second

func BenchmarkWatching(b *testing.B) {
	b.Run("alone", func(b *testing.B) { benchmarkWatching(b, 0) })
	b.Run("among-2000", func(b *testing.B) { benchmarkWatching(b, 2000) })
}

func benchmarkWatching(b *testing.B, strangers int) {
	const window = 20 * time.Second
	m := newMachine(b, 8)
	for range strangers {
		stranger := exec.Command("sleep", "600")
		must(b, stranger.Start())
		b.Cleanup(func() { _, _ = stranger.Process.Kill(), stranger.Wait() })
	}
	const trainer = " gpujob alloc 8G work-until never"
	plain, limited := start(b, m, "-m 10G"+trainer), start(b, m, "-l 10G"+trainer)
	time.Sleep(maturity)
	for b.Loop() {
		plainBefore, limitedBefore := cpu(b, plain), cpu(b, limited)
		time.Sleep(window)
		b.ReportMetric(percent(cpu(b, plain)-plainBefore, window), "%core")
		b.ReportMetric(percent(cpu(b, limited)-limitedBefore, window), "%core-limited")

		calls := map[int]float64{}
		for _, c := range callsDuring(b, m, func() { time.Sleep(window / 2) }) {
			calls[c.pid] += 2 / window.Seconds()
		}
		b.ReportMetric(calls[plain.watcher()], "calls/s")
		b.ReportMetric(calls[limited.watcher()], "calls/s-limited")
		b.ReportMetric(max(plain.peakMiB(b), limited.peakMiB(b)), "MiB")
	}
}

// The time is from a line just before the allocation until TERM has ended the job and closed its output.
func BenchmarkCeiling(b *testing.B) {
	m := newMachine(b, 8)
	startEight(b, m)
	random := rand.New(rand.NewPCG(1, 2))
	var times []time.Duration
	for b.Loop() {
		for range 30 {
			age := time.Second + time.Duration(random.Int64N(int64(200*time.Millisecond)))
			r := start(b, m, "-l 10G gpujob context sleep "+age.String()+" print now alloc 20G await never")
			expect(b, r.stdout, "now")
			began := time.Now()
			rest, _ := r.stdout.ReadString(0)
			times = append(times, time.Since(began))
			if err := r.Wait(); r.ProcessState.ExitCode() != job.ExitCeiling {
				b.Fatalf("%v %s", err, rest)
			}
		}
	}
	b.ReportMetric(milliseconds(median(times)), "median-ms")
	b.ReportMetric(milliseconds(slices.Max(times)), "worst-ms")
}
