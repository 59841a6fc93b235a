package watch

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"vramrun/internal/gpu"
	"vramrun/internal/units"
)

const (
	sec  = time.Second
	mins = time.Minute
	hour = time.Hour

	cardMiB = 80 * 1024.0
)

// trace is a synthetic run: what each process holds, in MiB, and when it works.
type trace struct {
	// interval is --interval, or 0.
	length, interval time.Duration
	// gpus are granted (1 by default). Memory is booked and limited in MiB (the card, and none).
	gpus          int
	booked, limit float64
	processes     []process
	neighbour     curve
	// The driver may tell nothing of work, or not whose it is.
	untold, anonymous bool
	doubt             func(time.Duration) *Doubt
	remains           Remains
	pause             pause
}

// pause is time in which neither the job nor vramrun runs, as in a paused container.
type pause struct{ at, length time.Duration }

type process struct {
	pid, gpu int
	held     curve
	// works is its utilisation. By default it is always 100.
	works curve
	// Its memory stays listed from diesAt, if that is set.
	diesAt time.Duration
}

// curve is a figure over time. Below 0, a process is not listed.
type curve func(time.Duration) float64

const absent = -1

func flat(level float64) curve { return func(time.Duration) float64 { return level } }

// then switches to another curve, whose time starts there.
func (c curve) then(at time.Duration, next curve) curve {
	return func(t time.Duration) float64 {
		if t < at {
			return c(t)
		}
		return next(t - at)
	}
}

func (c curve) plus(other curve) curve {
	return func(t time.Duration) float64 { return c(t) + other(t) }
}

// inBlocks rounds as an allocator does.
func (c curve) inBlocks(mib float64) curve {
	return func(t time.Duration) float64 { return math.Ceil(c(t)/mib) * mib }
}

func rising(from, by float64, each time.Duration) curve {
	return func(t time.Duration) float64 { return from + by*float64(t)/float64(each) }
}

func ramp(from, to float64, over time.Duration) curve {
	return rising(from, to-from, over).then(over, flat(to))
}

func saturating(from, to float64, constant time.Duration) curve {
	return func(t time.Duration) float64 { return to - (to-from)*math.Exp(-float64(t)/float64(constant)) }
}

func every(period time.Duration, c curve) curve {
	return func(t time.Duration) float64 { return c(t % period) }
}

// pulse is high for the last part of each period.
func pulse(period, width time.Duration, low, high float64) curve {
	return every(period, flat(low).then(period-width, flat(high)))
}

func noise(seed uint64, height float64) curve {
	return func(t time.Duration) float64 { return height * rand.New(rand.NewPCG(seed, uint64(t/sec))).Float64() }
}

// records is a cache that grows to the largest batch so far. It must be read in order.
func records(seed uint64, base, height float64) curve {
	var most float64
	return func(t time.Duration) float64 {
		most = max(most, height*math.Abs(rand.New(rand.NewPCG(seed, uint64(t/sec))).NormFloat64())/4)
		return base + most
	}
}

// starts is a process that imports for a while, makes its context, and then holds this.
func starts(at time.Duration, context float64, held curve) curve {
	return flat(absent).then(at, flat(context).then(sec, held))
}

func trainer(held curve) []process { return []process{{pid: 100, held: starts(2*sec, 500, held)}} }

func ranks(count int, one func(rank int) process) []process {
	processes := make([]process, count)
	for rank := range processes {
		processes[rank] = one(rank)
		processes[rank].pid = 100 + rank
	}
	return processes
}

func bytesOf(mib float64) int64 { return int64(mib * float64(units.MiB)) }

func deviceAt(index int) gpu.Device { return gpu.Device{Index: index, UUID: fmt.Sprint("GPU-", index)} }

func (tr trace) job() Job {
	job := Job{IdleAfter: 10 * mins, Visible: "0", Interval: tr.interval}
	for index := range max(tr.gpus, 1) {
		share := Share{Device: deviceAt(index), Booked: bytesOf(cardMiB), Limit: bytesOf(tr.limit)}
		if tr.booked > 0 {
			share.Booked = bytesOf(tr.booked)
		}
		job.Grants = append(job.Grants, share)
	}
	return job
}

func (tr trace) sample(at time.Duration) Sample {
	sample := Sample{At: at}
	if tr.doubt != nil {
		sample.Doubt = tr.doubt(at)
	}
	for index := range 4 {
		usage := Usage{Device: deviceAt(index), Granted: index < max(tr.gpus, 1), Activity: Resting}
		for _, p := range tr.processes {
			if p.gpu != index || p.held(at) < 0 {
				continue
			}
			dead, percent := p.diesAt > 0 && at >= p.diesAt, 100
			if p.works != nil {
				percent = int(p.works(at))
			}
			working := percent > 0 && !dead && p.held(at) > 0 && !tr.untold
			if working {
				usage.Activity, usage.Utilization = Working, max(usage.Utilization, percent)
			}
			usage.Holders = append(usage.Holders, Holder{
				PID: p.pid, Name: "python", Bytes: bytesOf(p.held(at)), Gone: dead, Lingering: dead, Working: working && !tr.anonymous,
			})
		}
		if tr.untold || usage.Held() == 0 {
			usage.Activity = Untold
		}
		usage.Memory = gpu.Memory{Usable: bytesOf(cardMiB), Free: bytesOf(cardMiB) - usage.Held()}
		if tr.neighbour != nil {
			usage.Memory.Free -= bytesOf(tr.neighbour(at))
		}
		if usage.Granted || len(usage.Holders) > 0 {
			sample.GPUs = append(sample.GPUs, usage)
		}
	}
	return sample
}

// findings plays the trace to a fresh set of detectors. An old job is sampled more thinly than in life, for speed.
func (tr trace) findings() []Finding {
	var findings []Finding
	detectors := Detectors(tr.job())
	for at := time.Duration(0); at < tr.length; at += max(tr.interval, Interval(at, false), min(at/2000, unwatchedTime)) {
		sample := tr.sample(at)
		if at >= tr.pause.at {
			sample.At += tr.pause.length
		}
		for _, detector := range detectors {
			findings = append(findings, detector.Observe(sample)...)
		}
	}
	for _, detector := range detectors {
		findings = append(findings, detector.Finish(tr.length+tr.pause.length)...)
	}
	return slices.Concat(findings, Leaks(tr.remains))
}
