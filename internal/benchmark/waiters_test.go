package benchmark

import (
	"testing"
	"time"
)

type queueCost struct {
	percentOfCore, callsPerSecond float64
	// wokenByRelease counts the waiters that called the driver in the second after a job ended.
	wokenByRelease int
}

func measureQueue(b *testing.B, count int) queueCost {
	// Each waiter says once a minute why it waits, and for some of those lines takes a look of its own.
	const window = time.Minute
	m := newMachine(b, 8)
	var holders, waiters []*running
	for range 8 {
		holders = append(holders, start(b, m, "-m 60G gpujob alloc 59G print ready await never"))
		expect(b, holders[len(holders)-1].stdout, "ready")
	}
	isWaiter := map[int]bool{}
	for range count {
		waiter := start(b, m, "-m 60G cat")
		expect(b, waiter.stderr, "waiting for")
		waiters, isWaiter[waiter.watcher()] = append(waiters, waiter), true
	}
	time.Sleep(5 * time.Second)

	var cost queueCost
	before := cpu(b, waiters...)
	for _, c := range callsDuring(b, m, func() { time.Sleep(window) }) {
		if isWaiter[c.pid] {
			cost.callsPerSecond += 1 / window.Seconds()
		}
	}
	cost.percentOfCore = percent(cpu(b, waiters...)-before, window)

	woken := map[int]bool{}
	for _, c := range callsDuring(b, m, func() { holders[0].stop(); time.Sleep(time.Second) }) {
		if isWaiter[c.pid] {
			woken[c.pid] = true
		}
	}
	cost.wokenByRelease = len(woken)
	for i := range waiters {
		waiters[len(waiters)-1-i].stop()
	}
	return cost
}

func BenchmarkWaiters(b *testing.B) {
	for b.Loop() {
		few, many := measureQueue(b, 20), measureQueue(b, 200)
		b.ReportMetric(many.percentOfCore, "%core")
		b.ReportMetric(many.callsPerSecond, "calls/s")
		b.ReportMetric(many.callsPerSecond/few.callsPerSecond, "times-the-calls-of-20")
		b.ReportMetric(float64(many.wokenByRelease), "woken-by-a-release")
	}
}
