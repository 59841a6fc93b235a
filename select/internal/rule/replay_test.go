package rule

import (
	"cmp"
	"encoding/csv"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"vramrun/internal/ledger"
	"vramrun/internal/units"
)

var (
	workloadPath = flag.String("workload", "", "a CSV file for BenchmarkReplay, in place of the synthetic workload")
	workloadLoad = flag.Float64("load", 0.6, "the part of the machine that BenchmarkReplay's tasks ask for")
)

const replayGPUs = 8

// task is one row of a workload.
type task struct {
	arrival, run time.Duration
	gpus         int
	// thousandths is its share of each GPU.
	thousandths int64
	// limit is its --time, or 0.
	limit time.Duration
}

// gib is 0 for a whole GPU.
func (t task) gib() int64 {
	if t.thousandths >= 1000 {
		return 0
	}
	return max(1, gpuSize/units.GiB*t.thousandths/1000)
}

// readWorkload reads the columns arrival_seconds, gpus, share_thousandths and run_seconds.
func readWorkload(path string) (tasks []task, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	rows, err := csv.NewReader(file).ReadAll()
	if err != nil || len(rows) < 3 {
		return nil, cmp.Or(err, fmt.Errorf("%s needs a header and at least two tasks", path))
	}
	for line, row := range rows[1:] {
		var v [4]float64
		for i, name := range []string{"arrival_seconds", "gpus", "share_thousandths", "run_seconds"} {
			column := slices.Index(rows[0], name)
			if column < 0 {
				return nil, fmt.Errorf("%s has no column %s", path, name)
			}
			if v[i], err = strconv.ParseFloat(row[column], 64); err != nil || v[i] < 0 || name == "gpus" && (v[i] < 1 || v[i] > replayGPUs) {
				return nil, fmt.Errorf("%s, line %d: %s cannot be %q", path, line+2, name, row[column])
			}
		}
		tasks = append(tasks, task{arrival: time.Duration(v[0] * 1e9), gpus: int(v[1]), thousandths: int64(v[2]), run: time.Duration(v[3] * 1e9)})
	}
	slices.SortStableFunc(tasks, func(a, b task) int { return cmp.Compare(a.arrival, b.arrival) })
	return tasks, nil
}

// syntheticWorkload has bursts of mostly short tasks, half of them on part of a GPU and a few on several.
func syntheticWorkload(seed uint64, count int) (tasks []task) {
	random := rand.New(rand.NewPCG(seed, 14))
	var now time.Duration
	for range count {
		gap := time.Minute
		if random.IntN(6) == 0 {
			gap = time.Hour
		}
		now += time.Duration(random.ExpFloat64() * float64(gap))
		t := task{arrival: now, gpus: 1, thousandths: 1000, run: min(time.Duration(math.Exp(7+1.8*random.NormFloat64())*1e9)+time.Second, 24*time.Hour)}
		if kind := random.IntN(100); kind < 50 {
			t.thousandths = 50 + random.Int64N(750)
		} else if kind < 53 {
			t.gpus = 2 << random.IntN(3)
		}
		tasks = append(tasks, t)
	}
	return tasks
}

// atLoad scales the arrival times, so that the tasks ask for this part of what the machine could do between the first and the last.
func atLoad(tasks []task, load float64) []task {
	var work float64
	for _, t := range tasks {
		work += float64(t.gpus) * float64(t.thousandths) / 1000 * float64(t.run)
	}
	first := tasks[0].arrival
	scale := work / (replayGPUs * load) / float64(max(tasks[len(tasks)-1].arrival-first, 1))
	tasks = slices.Clone(tasks)
	for i := range tasks {
		tasks[i].arrival = time.Duration(float64(tasks[i].arrival-first) * scale)
	}
	return tasks
}

// withLimits has each task declare its run time, overstated by a random 1 to most times. With 0 it declares none.
func withLimits(tasks []task, most float64) []task {
	random := rand.New(rand.NewPCG(15, 16))
	tasks = slices.Clone(tasks)
	for i := range tasks {
		if most > 0 {
			tasks[i].limit = max(time.Second, time.Duration(float64(tasks[i].run)*(1+(most-1)*random.Float64())))
		}
	}
	return tasks
}

// replay puts the tasks through the real rule as one user's, and returns their waits. It fails if a promise is broken.
func replay(tb testing.TB, tasks []task) []time.Duration {
	waits, _ := replayFilled(tb, tasks, nil)
	return waits
}

// replayFilled adds another user's endless supply of ten-minute fillers of these sizes, each of which takes all its grace to stop.
// It also returns the part of the GPUs' memory that was booked, up to the last task's start.
func replayFilled(tb testing.TB, tasks []task, fillerGiB []int64) (waits []time.Duration, booked float64) {
	const tick = 5 * time.Minute // for reservations to expire by
	const fillerRun = 10 * time.Minute
	w := newWorld(replayGPUs)
	w.timed = true
	began, next := w.now, 0
	index, ends := map[*modelJob]int{}, map[*modelJob]time.Time{}
	waits = make([]time.Duration, len(tasks))
	for next < len(tasks) || slices.ContainsFunc(w.waiting, func(job *modelJob) bool { return !job.Filler }) {
		for _, job := range slices.Clone(w.running) {
			if !ends[job].After(w.now) {
				w.end(job, 0)
				delete(ends, job)
			} else if job.Filler && !isYielding(job) {
				// One that ends is followed at once by its like, which changes no decision. So that is no event.
				job.Started = job.Started.Add(w.now.Sub(job.Started).Truncate(fillerRun))
			}
		}
		for ; next < len(tasks) && !began.Add(tasks[next].arrival).After(w.now); next++ {
			t := tasks[next]
			index[w.arriveWith(func(r *ledger.Record) { r.TimeLimit, r.Auto = t.limit, true }, 0, t.gib(), t.gpus)] = next
		}
		started := w.settle()
		for _, gib := range fillerGiB {
			for !slices.ContainsFunc(w.waiting, func(job *modelJob) bool { return job.Filler && job.Candidates[0].Bytes == gib*units.GiB }) {
				w.arriveWith(filler, 1, gib, 1)
				started = append(started, w.settle()...)
			}
		}
		for _, job := range started {
			if job.Filler {
				job.held, ends[job] = job.Booked[0].Bytes, w.now.Add(never)
				continue
			}
			t := tasks[index[job]]
			job.held, ends[job], waits[index[job]] = job.Booked[0].Bytes, w.now.Add(t.run), w.now.Sub(began.Add(t.arrival))
			if !job.StartsBy.IsZero() && w.now.After(job.StartsBy) {
				tb.Fatalf("task %d started %s after its promise", index[job], w.now.Sub(job.StartsBy))
			}
		}
		wake := w.now.Add(24 * time.Hour)
		for _, job := range w.running {
			if isYielding(job) {
				ends[job] = slices.MinFunc([]time.Time{job.YieldsBy, job.Started.Add(fillerRun)}, time.Time.Compare)
			}
			wake = w.sooner(wake, ends[job])
		}
		for _, job := range w.waiting {
			wake = w.sooner(w.sooner(wake, job.Slot.At), w.now.Add(tick))
		}
		if next < len(tasks) {
			wake = w.sooner(wake, began.Add(tasks[next].arrival))
		}
		for _, job := range w.running {
			booked += job.BookedGPUs() * wake.Sub(w.now).Seconds()
		}
		w.now = wake
	}
	return waits, booked / replayGPUs / w.now.Sub(began).Seconds()
}

// summary gives the mean, the 95th percentile and the longest wait, and the mean of tasks on several GPUs, in minutes.
func summary(tasks []task, waits []time.Duration) (mean, p95, longest, several float64) {
	count := 0.0
	for i, wait := range waits {
		if mean += wait.Minutes() / float64(len(waits)); tasks[i].gpus > 1 {
			several, count = several+wait.Minutes(), count+1
		}
	}
	sorted := slices.Sorted(slices.Values(waits))
	return mean, sorted[len(sorted)*95/100].Minutes(), sorted[len(sorted)-1].Minutes(), several / max(count, 1)
}

// BenchmarkReplay reports waits in simulated minutes, beside those of two plain models.
func BenchmarkReplay(b *testing.B) {
	tasks := syntheticWorkload(1, 3000)
	if *workloadPath != "" {
		var err error
		if tasks, err = readWorkload(*workloadPath); err != nil {
			b.Fatal(err)
		}
	}
	tasks = atLoad(tasks, *workloadLoad)
	for _, times := range []struct {
		name string
		most float64
	}{{"exact", 1}, {"overstated", 5}, {"none", 0}} {
		tasks := withLimits(tasks, times.most)
		baseline, name := easy, "EASY"
		if times.most == 0 {
			baseline, name = greedy, "greedy"
		}
		var baselineMean float64
		report := func(b *testing.B, waits []time.Duration) float64 {
			mean, p95, longest, several := summary(tasks, waits)
			b.ReportMetric(mean, "mean")
			b.ReportMetric(p95, "p95")
			b.ReportMetric(longest, "longest")
			b.ReportMetric(several, "multi-GPU-mean")
			return mean
		}
		b.Run(times.name+"/"+name, func(b *testing.B) { baselineMean = report(b, baseline(tasks)) })
		var unfilled float64
		b.Run(times.name+"/vramrun", func(b *testing.B) {
			waits, booked := replayFilled(b, tasks, nil)
			if unfilled = report(b, waits); baselineMean > 0 {
				b.ReportMetric(unfilled/baselineMean, "x-"+name)
			}
			b.ReportMetric(100*booked, "%booked")
		})
		for _, sizes := range [][]int64{{0}, {10}} {
			if times.most > 0 {
				break
			}
			b.Run(fmt.Sprint("none/fillers-GiB", sizes), func(b *testing.B) {
				waits, booked := replayFilled(b, tasks, sizes)
				if mean := report(b, waits); unfilled > 0 {
					b.ReportMetric(mean/unfilled, "x-unfilled")
				}
				b.ReportMetric(100*booked, "%booked")
			})
		}
	}
}

// BenchmarkFillers averages over many short workloads, since one job that starts a moment later can halve or double a single replay's mean.
func BenchmarkFillers(b *testing.B) {
	const workloads = 40
	var unfilled float64
	for _, sizes := range [][]int64{nil, {0}, {10}} {
		b.Run(fmt.Sprint("GiB", sizes), func(b *testing.B) {
			var wait, booked float64
			for seed := range uint64(workloads) {
				tasks := atLoad(syntheticWorkload(seed+1, 400), *workloadLoad)
				waits, part := replayFilled(b, tasks, sizes)
				mean, _, _, _ := summary(tasks, waits)
				wait, booked = wait+mean/workloads, booked+part/workloads
			}
			b.ReportMetric(wait, "mean")
			b.ReportMetric(100*booked, "%booked")
			if sizes == nil {
				unfilled = wait
			} else if unfilled > 0 {
				b.ReportMetric(wait/unfilled, "x-unfilled")
			}
		})
	}
}
