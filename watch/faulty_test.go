package watch

import (
	"regexp"
	"testing"
	"time"
)

// fault is a trace with exactly one finding, which must come by a deadline and match a pattern.
type fault struct {
	trace
	kind Kind
	by   time.Duration
	says string
}

func emptiers(count int, context float64) []process {
	return ranks(count, func(int) process {
		return process{held: starts(2*sec, context, flat(6000).then(2*sec, flat(context))), works: flat(100).then(5*sec, flat(0))}
	})
}

func leftOn(holders ...Holder) Sample {
	return Sample{GPUs: []Usage{{Device: deviceAt(0), Granted: true, Holders: holders}}}
}

// Every trace here is synthetic; none is recorded from a real GPU.
func faultyTraces() map[string]fault {
	resting := flat(0)
	return map[string]fault{
		"three emptied processes, briefly":  {trace{length: 12 * sec, processes: emptiers(3, 731)}, Contexts, 12 * sec, `^3 processes .* about 731 MiB each and 2.1 GiB in all`},
		"three emptied processes, for long": {trace{length: 9 * mins, processes: emptiers(3, 731)}, Contexts, 70 * sec, `2.1 GiB in all`},
		"three emptied processes under MIG": {trace{length: 12 * sec, untold: true, processes: emptiers(3, 731)}, Contexts, 12 * sec, `2.1 GiB in all`},
		"small contexts":                    {trace{length: 20 * sec, processes: emptiers(4, 104)}, Contexts, 20 * sec, `416 MiB in all`},
		"large contexts":                    {trace{length: 20 * sec, processes: emptiers(2, 1600)}, Contexts, 20 * sec, `3.1 GiB in all`},
		"contexts that kernels have enlarged, leaving in turn": {trace{length: 20 * sec, processes: ranks(3, func(rank int) process {
			return process{held: starts(sec, 414, flat(5000).then(sec, flat(731))).then(time.Duration(17+rank)*sec, flat(absent)), works: resting}
		})}, Contexts, 20 * sec, `^3 processes`},
		"loaders with a context each": {trace{length: hour, processes: append(ranks(4, func(int) process {
			return process{held: starts(5*sec, 520, flat(520)), works: resting}
		}), process{pid: 99, held: flat(20000)})}, Contexts, 11 * mins, `^4 processes`},
		"every rank touches the first GPU, work unnamed": {trace{length: mins, gpus: 3, anonymous: true, processes: append(
			ranks(3, func(rank int) process { return process{gpu: rank, held: flat(20000)} }),
			process{pid: 101, held: flat(520), works: resting}, process{pid: 102, held: flat(520), works: resting},
		)}, Contexts, mins, `^2 processes .* on GPU 0,`},

		"a model moved to the CPU": {trace{length: hour, processes: []process{{pid: 100, held: flat(12288), works: flat(100).then(5*mins, resting)}}},
			Idle, 16 * mins, `^12 GiB has been held on GPU 0 by pid 100 \(python\) for 10m with no GPU work, since 5m into the run`},
		"two ranks that hang": {trace{length: 5 * hour, gpus: 2, processes: ranks(2, func(rank int) process {
			return process{gpu: rank, held: flat(30720), works: flat(100).then(4*hour, resting)}
		})}, Idle, 4*hour + 11*mins, `^60 GiB has been held on GPU 0 and GPU 1`},
		"a forgotten notebook": {trace{length: hour, processes: []process{{pid: 100, held: starts(mins, 500, flat(500)), works: resting}}}, Idle, 12 * mins, `^500 MiB`},

		"a loss kept at each step": {trace{length: 2 * hour, limit: 24576, processes: trainer(rising(10000, 100, mins).inBlocks(2))},
			Growth, 12 * mins, `rising by (99|100) MiB a minute .* will reach its ceiling of 24 GiB in 2h1\dm`},
		"a climb that fills the card in two minutes": {trace{length: 2 * mins, processes: trainer(rising(10000, 600, sec))}, Growth, 75 * sec, `will fill the GPU in \d+(s|m)`},
		"a climb that ends a short run":              {trace{length: 25 * sec, processes: trainer(rising(4000, 400, sec))}, Growth, 25 * sec, `would fill the GPU`},
		"a slow climb over days":                     {trace{length: 72 * hour, processes: trainer(rising(20000, 150, hour).inBlocks(20))}, Growth, 12 * hour, `rising by 1[45]\d MiB an hour`},
		"a climb that begins after a day":            {trace{length: 26 * hour, processes: trainer(flat(20000).then(24*hour, rising(20000, 200, mins)))}, Growth, 24*hour + 15*mins, `a minute`},
		"a step at every epoch":                      {trace{length: 8 * hour, processes: trainer(rising(10000, 500, 10*mins).inBlocks(500))}, Growth, 2 * hour, `an hour`},
		"a climb under a sawtooth":                   {trace{length: 4 * hour, processes: trainer(rising(10000, 80, mins).plus(every(30*sec, rising(0, 6000, 30*sec))))}, Growth, 30 * mins, `a minute`},
		"a climb under noise and spikes":             {trace{length: 8 * hour, processes: trainer(rising(10000, 50, mins).plus(noise(3, 3000)).plus(pulse(15*mins, mins, 0, 15000)))}, Growth, hour, `rising by`},
		"a worker that is left behind every minute": {trace{length: 30 * mins, processes: ranks(30, func(rank int) process {
			return process{held: flat(absent).then(time.Duration(rank)*mins, flat(1500))}
		})}, Growth, 12 * mins, `a minute`},
		"a climb under MIG": {trace{length: 2 * hour, untold: true, processes: trainer(rising(2000, 30, mins))}, Growth, 45 * mins, `a minute`},

		"a pipeline on one card": {trace{length: hour, gpus: 2, processes: trainer(flat(40960))}, UnusedDevice, 70 * sec, `^GPU 1 has stayed empty \(0 MiB\) while GPU 0 filled to 40 GiB`},
		"a bare context on the other card": {trace{length: hour, gpus: 2, processes: append(trainer(flat(40960)), process{pid: 100, gpu: 1, held: flat(731), works: resting})},
			UnusedDevice, 70 * sec, `^GPU 1 has stayed at a bare context \(731 MiB\) while GPU 0 filled to 40 GiB`},
		"one of two, after a failed reading": {trace{length: hour, gpus: 2, processes: trainer(flat(9216)), doubt: func(t time.Duration) *Doubt {
			if t >= 30*sec && t < 30*sec+sec/2 {
				return &Doubt{Cause: "an unknown error"}
			}
			return nil
		}}, UnusedDevice, 70 * sec, `^GPU 1`},
		"one of four, briefly":     {trace{length: 10 * sec, gpus: 4, processes: trainer(flat(9216))}, UnusedDevice, 10 * sec, `^GPU 1 .* GPU 3 .* 9 GiB`},
		"one of two, under MIG":    {trace{length: hour, gpus: 2, untold: true, processes: trainer(flat(9216))}, UnusedDevice, 70 * sec, `^GPU 1`},
		"a fallback to the CPU":    {trace{length: 11 * sec}, UnusedDevice, 11 * sec, `has not used GPU 0 in 11s`},
		"a long run on the CPU":    {trace{length: 5 * hour}, UnusedDevice, 31 * mins, `has not used GPU 0 in 30m`},
		"a worker on another GPU":  {trace{length: mins, processes: []process{{pid: 100, gpu: 2, held: flat(4096)}}}, WrongDevice, sec, `^4 GiB is held on GPU 2 .* given GPU 0`},
		"a context on another GPU": {trace{length: mins, processes: []process{{pid: 100, held: flat(1024)}, {pid: 100, gpu: 1, held: flat(306)}}}, WrongDevice, sec, `^306 MiB`},

		"more than was booked":      {trace{length: mins, booked: 10240, processes: trainer(flat(12288))}, OverBooking, 4 * sec, `^12 GiB .* over the 10 GiB booked`},
		"a spike under the ceiling": {trace{length: hour, booked: 10240, limit: 20480, processes: trainer(pulse(20*mins, 5*sec, 9000, 15360))}, OverBooking, 20 * mins, `^15 GiB`},
		"two workers in sum":        {trace{length: mins, booked: 10240, processes: ranks(2, func(int) process { return process{held: flat(6144)} })}, OverBooking, sec, `pid 100 .* and pid 101`},

		"no figures": {trace{length: mins, doubt: func(time.Duration) *Doubt { return &Doubt{Cause: "no figures", Remedy: "none"} }}, Unmeasured, 2 * sec, `^no figures`},
		"a surviving worker": {trace{length: mins, processes: trainer(flat(6144)), remains: Remains{Sample: leftOn(Holder{PID: 101, Bytes: bytesOf(6144)})}},
			Leak, mins, `^6 GiB is still held on GPU 0 by pid 101`},
		"a forked worker of a dead trainer": {trace{length: mins, processes: trainer(flat(6144)), remains: Remains{
			Sample: leftOn(Holder{PID: 100, Bytes: bytesOf(6144), Gone: true}), Keepers: []Holder{{PID: 102}},
		}}, Leak, mins, `by pid 102, .* under pid 100`},
	}
}

func TestEveryFaultIsFound(t *testing.T) {
	for name, f := range faultyTraces() {
		findings := f.findings()
		if len(findings) != 1 {
			t.Errorf("%s: got %+v, want one %s", name, findings, f.kind)
			continue
		}
		if got := findings[0]; got.Kind != f.kind || got.At > f.by || got.Hint == "" || !regexp.MustCompile(f.says).MatchString(got.Message) {
			t.Errorf("%s: at %s, %s: %s\nwant by %s, %s: %s", name, got.At, got.Kind, got.Message, f.by, f.kind, f.says)
		}
	}
}

func TestTimeUnderCtrlZIsNotIdleness(t *testing.T) {
	tr := trace{processes: []process{{pid: 100, held: flat(9000), works: flat(0)}}}
	detector := &idle{lulls: Lulls{Job: tr.job()}}
	for _, at := range []time.Duration{0, sec, 2 * sec, hour, hour + sec} {
		if findings := detector.Observe(tr.sample(at)); findings != nil {
			t.Errorf("got %+v", findings)
		}
	}
}

func TestAGPUThatCannotBeReadIsNotUnused(t *testing.T) {
	tr := trace{length: hour, gpus: 2, processes: trainer(flat(9000)), doubt: func(at time.Duration) *Doubt {
		if at < 5*sec {
			return nil
		}
		return &Doubt{Cause: "no figures for GPU 1"}
	}}
	if findings := tr.findings(); len(findings) != 1 || findings[0].Kind != Unmeasured {
		t.Errorf("got %+v", findings)
	}
}

func TestALullKeepsItsSizeWhenTheCacheIsEmptiedAtTheEnd(t *testing.T) {
	tr := trace{processes: []process{{pid: 100, held: flat(6144).then(8*sec, flat(300)), works: flat(100).then(sec, flat(0))}}}
	lulls := Lulls{Job: tr.job()}
	for at := time.Duration(0); at < 10*sec; at += sec / 2 {
		lulls.Observe(tr.sample(at))
	}
	if lull := lulls.Longest; lull.Bytes != bytesOf(6144) || lull.Since != sec || lull.Length < 6*sec {
		t.Errorf("got %+v", lull)
	}
}
