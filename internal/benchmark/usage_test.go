package benchmark

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"vramrun/internal/simtest"
	"vramrun/internal/usage"
)

// The records are one user's, so that this also shows that the bound on their size keeps them all.
func BenchmarkUsage(b *testing.B) {
	const count = 100_000
	m := simtest.New(b, "gpu")
	must(b, os.Mkdir(m.LedgerDir, 0o755))
	writer, now := usage.At(m.LedgerDir).Writer(), time.Now()
	for i := range count {
		record := usage.Record{
			Job: fmt.Sprintf("%012x", i), Stage: usage.Started, Began: now.Add(-time.Duration(i) * time.Minute),
			Waited: time.Hour, Ran: time.Hour, GPUs: 2, Used: time.Hour, Idle: time.Hour,
		}
		must(b, writer.Append(record))
	}
	var times []time.Duration
	for b.Loop() {
		for range 10 {
			began := time.Now()
			output, err := m.Command("vramrun", "--usage", "--json").Output()
			if times = append(times, time.Since(began)); err != nil || !strings.Contains(string(output), fmt.Sprintf(`"jobs": %d,`, count)) {
				b.Fatalf("%v\n%s", err, output)
			}
		}
	}
	b.ReportMetric(milliseconds(median(times)), "ms")
}
