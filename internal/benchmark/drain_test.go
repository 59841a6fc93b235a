package benchmark

import (
	"fmt"
	"testing"
	"time"
)

type longQueue struct{ startsPerSecond, mibEach, percentOfCore float64 }

// measureLongQueue lets count waiters gather behind a full machine, watches them wait, and then lets them all run.
func measureLongQueue(b *testing.B, count int, window time.Duration, size func(int) string) (q longQueue) {
	m := newMachine(b, 8)
	holder := start(b, m, "-n all cat")
	expect(b, holder.stderr, "GPU")
	var waiters []*running
	for i := range count {
		waiters = append(waiters, start(b, m, "-m "+size(i)+" true"))
	}
	for _, waiter := range waiters {
		expect(b, waiter.stderr, "waiting for")
	}
	time.Sleep(2 * time.Second)

	before := cpu(b, waiters...)
	time.Sleep(window)
	q.percentOfCore = percent(cpu(b, waiters...)-before, window)
	for _, waiter := range waiters {
		q.mibEach += waiter.shareMiB(b) / float64(count)
	}

	began := time.Now()
	must(b, holder.stdin.Close())
	for _, waiter := range waiters {
		must(b, waiter.Wait())
	}
	q.startsPerSecond = float64(count) / time.Since(began).Seconds()
	return q
}

// shareMiB is the PSS: the process's own memory, and its part of what it shares.
func (r *running) shareMiB(tb testing.TB) float64 { return r.sumMiB(tb, "smaps_rollup", "Pss:") }

func BenchmarkLongQueue(b *testing.B) {
	for name, size := range map[string]func(int) string{
		"alike": func(int) string { return "10G" },
		"mixed": func(i int) string { return fmt.Sprint(4096+i*7919%36000, "M") },
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				few, many := measureLongQueue(b, 100, time.Second, size), measureLongQueue(b, 1000, 20*time.Second, size)
				b.ReportMetric(many.startsPerSecond, "starts/s")
				b.ReportMetric(many.startsPerSecond/few.startsPerSecond, "times-the-rate-of-100")
				b.ReportMetric(many.mibEach, "MiB-each")
				b.ReportMetric(many.percentOfCore, "%core")
			}
		})
	}
}
