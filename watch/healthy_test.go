package watch

import (
	"math"
	"testing"
	"time"
)

// Every trace here is synthetic; none is recorded from a real GPU.
func healthyTraces() map[string]trace {
	resting := flat(0)
	return map[string]trace{
		"a steady day":                    {length: 24 * hour, booked: 20480, processes: trainer(flat(18000))},
		"exactly its booking":             {length: mins, booked: 20480, processes: trainer(flat(20480))},
		"a short run that uses no GPU":    {length: 9 * sec},
		"a quick warm-up":                 {length: hour, processes: trainer(saturating(2000, 30000, 10*sec))},
		"a warm-up to nearly the limit":   {length: hour, limit: 40960, processes: trainer(saturating(2000, 40000, mins))},
		"a slow warm-up":                  {length: 2 * hour, processes: trainer(saturating(8000, 30000, 10*mins).inBlocks(20))},
		"a run that ends after warm-up":   {length: 40 * sec, processes: trainer(ramp(1000, 30000, 25*sec))},
		"a run that ends in its warm-up":  {length: 30 * sec, processes: trainer(saturating(1000, 30000, 10*sec))},
		"a cache that grows ever slower":  {length: 12 * hour, processes: trainer(func(t time.Duration) float64 { return 10000 + 600*math.Log1p(t.Seconds()) })},
		"a cache after ever longer texts": {length: 12 * hour, processes: trainer(records(1, 10000, 20000).inBlocks(20))},
		"a large model from a slow disk": {length: hour, processes: []process{
			{pid: 100, held: starts(5*sec, 500, ramp(500, 76000, 20*mins)), works: flat(3).then(21*mins, flat(100))},
		}},
		"a model loaded with no kernel run": {length: hour, processes: []process{
			{pid: 100, held: starts(5*sec, 500, ramp(500, 60000, 15*mins).inBlocks(500)), works: resting.then(16*mins, flat(100))},
		}},
		"a step at the first evaluation": {length: 4 * hour, processes: trainer(flat(12000).then(40*mins, flat(19000)))},
		"three steps, then level":        {length: 4 * hour, processes: trainer(flat(12000).then(5*mins, flat(15000).then(5*mins, flat(17000).then(10*mins, flat(19000)))))},
		"evaluation spikes":              {length: 12 * hour, processes: trainer(pulse(20*mins, mins, 14000, 31000))},
		"a quick sawtooth":               {length: 6 * hour, processes: trainer(every(20*sec, rising(8000, 9000, 20*sec)))},
		"a slow sawtooth":                {length: 12 * hour, processes: trainer(every(6*mins, rising(20000, 20000, 6*mins)))},
		"a sawtooth that ends on a rise": {length: 178 * sec, processes: trainer(every(mins, rising(8000, 9000, mins)))},
		"noise":                          {length: 12 * hour, processes: trainer(flat(9000).plus(noise(2, 6000)))},
		"checkpoint pauses": {length: 12 * hour, processes: []process{
			{pid: 100, held: starts(2*sec, 500, flat(40000)), works: pulse(30*mins, 8*mins, 100, 0)},
		}},
		"a server with a request every few minutes": {length: 12 * hour, processes: []process{
			{pid: 100, held: starts(2*sec, 500, flat(70000)), works: pulse(7*mins, 12*sec, 0, 40)},
		}},
		"a long preparation on the CPU":  {length: hour, processes: []process{{pid: 100, held: starts(20*mins, 500, flat(9000))}}},
		"a long epilogue with no memory": {length: hour, processes: trainer(flat(9000).then(20*mins, flat(absent)))},
		"MIG, which tells of no work":    {length: hour, untold: true, processes: trainer(flat(8000))},
		"ranks that start in turn": {length: hour, gpus: 4, processes: ranks(4, func(rank int) process {
			start := time.Duration(rank) * 40 * sec
			return process{gpu: rank, held: starts(start, 500, flat(500).then(10*sec, flat(30000))), works: resting.then(start+11*sec, flat(100))}
		})},
		"ranks that wait with contexts while the first prepares data": {length: hour, processes: ranks(4, func(int) process {
			return process{held: starts(3*sec, 731, flat(731).then(6*mins, flat(9000))), works: resting.then(6*mins, flat(100))}
		})},
		"a slow start in a short run": {length: 20 * sec, processes: ranks(3, func(int) process {
			return process{held: starts(sec, 731, flat(731).then(12*sec, flat(9000))), works: resting.then(14*sec, flat(100))}
		})},
		"ranks that empty their caches to save and exit": {length: 10 * mins, processes: ranks(4, func(int) process {
			return process{held: starts(3*sec, 731, flat(9000)).then(10*mins-20*sec, flat(731)), works: flat(100).then(10*mins-20*sec, resting)}
		})},
		"ranks that empty their caches between trials": {length: 2 * hour, processes: ranks(3, func(int) process {
			return process{held: pulse(10*mins, 30*sec, 9000, 731), works: pulse(10*mins, 30*sec, 100, 0)}
		})},
		"small busy workers":               {length: hour, processes: ranks(6, func(int) process { return process{held: starts(sec, 500, flat(800))} })},
		"small busy workers, work unnamed": {length: hour, anonymous: true, processes: ranks(6, func(int) process { return process{held: starts(sec, 500, flat(800))} })},
		"waiting workers that hold a model each": {length: mins, processes: ranks(3, func(int) process {
			return process{held: flat(1400), works: resting}
		})},
		"a model loaded onto one GPU after another": {length: hour, gpus: 4, processes: []process{
			{pid: 100, gpu: 0, held: ramp(500, 70000, 2*mins), works: flat(4).then(8*mins, flat(60))},
			{pid: 100, gpu: 1, held: flat(500).then(2*mins, ramp(500, 70000, 2*mins)), works: resting.then(8*mins, flat(60))},
			{pid: 100, gpu: 2, held: flat(500).then(4*mins, ramp(500, 70000, 2*mins)), works: resting.then(8*mins, flat(60))},
			{pid: 100, gpu: 3, held: flat(500).then(6*mins, ramp(500, 70000, 2*mins)), works: resting.then(8*mins, flat(60))},
		}},
		"a small busy model beside a large one": {length: hour, gpus: 2, processes: []process{
			{pid: 100, held: flat(60000)}, {pid: 101, gpu: 1, held: flat(900)},
		}},
		"a second GPU that only evaluates": {length: 2 * hour, gpus: 2, processes: []process{
			{pid: 100, held: flat(60000)}, {pid: 100, gpu: 1, held: flat(15000), works: pulse(hour, mins, 0, 100)},
		}},
		"a neighbour that grows":  {length: 2 * hour, booked: 10240, processes: trainer(flat(9000)), neighbour: rising(0, 30000, hour)},
		"a neighbour that leaves": {length: 2 * hour, booked: 10240, processes: trainer(flat(9000)), neighbour: flat(60000).then(hour, resting)},
		"0 MiB on other GPUs": {length: hour, processes: []process{
			{pid: 100, held: flat(1024)}, {pid: 100, gpu: 1, held: flat(0)}, {pid: 100, gpu: 2, held: flat(0)},
		}},
		"a stage's memory is freed a moment after the next has started": {length: mins, booked: 10240, processes: []process{
			{pid: 100, held: flat(9000).then(31*sec, flat(absent)), diesAt: 30 * sec}, {pid: 101, held: flat(absent).then(30*sec, flat(9000))},
		}},
		"memory that is freed a moment after the exit": {length: mins, processes: trainer(flat(9000)), remains: Remains{Sample: Sample{GPUs: []Usage{
			{Device: deviceAt(0), Granted: true, Holders: []Holder{{PID: 100, Bytes: bytesOf(9000), Gone: true, Lingering: true}}},
		}}}},
		"small busy workers under MIG": {length: hour, untold: true, processes: ranks(6, func(int) process { return process{held: starts(sec, 500, flat(800))} })},
		"small busy workers after a spike, work unnamed": {length: hour, anonymous: true, processes: ranks(3, func(int) process {
			return process{held: starts(sec, 500, flat(1800).then(5*sec, flat(800)))}
		})},
		"workers that start in turn on one GPU": {length: 10 * mins, processes: ranks(12, func(rank int) process {
			return process{held: starts(time.Duration(rank)*4*sec, 500, flat(5500))}
		})},
		"a short run that ends as its last worker starts": {length: 23 * sec, processes: ranks(12, func(rank int) process {
			return process{held: flat(absent).then(time.Duration(rank)*2*sec, flat(2000))}
		})},
		"a pause while the ranks start": {length: hour, pause: pause{mins, hour}, processes: ranks(4, func(int) process {
			return process{held: starts(3*sec, 731, flat(731).then(2*mins, flat(9000))), works: resting.then(2*mins, flat(100))}
		})},
		"a pause before the first use of the GPU": {length: hour, pause: pause{sec, hour}, processes: trainer(flat(9000))},
		"work between two samples that are far apart": {length: 15 * sec, interval: 8 * sec, processes: []process{
			{pid: 100, held: starts(9*sec, 500, flat(9000))},
		}},
		"one failed reading": {length: mins, processes: trainer(flat(9000)), doubt: func(t time.Duration) *Doubt {
			if t >= 30*sec && t < 30*sec+sec/2 {
				return &Doubt{Cause: "an unknown error"}
			}
			return nil
		}},
	}
}

func TestHealthyTracesHaveNoFinding(t *testing.T) {
	for name, tr := range healthyTraces() {
		for _, finding := range tr.findings() {
			if tr.pause.length > 0 && finding.Kind == Unmeasured {
				continue
			}
			t.Errorf("%s: at %s, %s: %s", name, finding.At, finding.Kind, finding.Message)
		}
	}
}

func TestRandomCachesAreNotGrowth(t *testing.T) {
	for seed := range uint64(40) {
		for _, finding := range (trace{length: hour, processes: trainer(records(seed, 6000, 30000).inBlocks(20))}).findings() {
			t.Errorf("seed %d: at %s, %s", seed, finding.At, finding.Message)
		}
	}
}
