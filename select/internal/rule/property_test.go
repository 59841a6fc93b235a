package rule

import (
	"flag"
	"math"
	"math/bits"
	"os"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"vramrun/internal/ledger"
	"vramrun/internal/units"
)

// The seed is fixed so that a failure repeats. -rapid.seed=0 -rapid.checks=N explores further.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "150", "rapid.steps": "60", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// troubles are what a history may contain besides arrivals, allocations and ends.
type troubles struct{ outsiders, unattributed, lingering, racing, expiries bool }

func drawArrival(t *rapid.T, w *world, trouble troubles) *modelJob {
	gpus := rapid.SliceOfNDistinct(rapid.SampledFrom(w.gpus), 1, -1, rapid.ID).Draw(t, "gpus")
	size := rapid.SampledFrom([]int64{0, 5, 10, 20, 30, 45, 70}).Draw(t, "GiB")
	job := w.arrive(rapid.IntRange(0, 2).Draw(t, "user"), size, rapid.IntRange(1, len(gpus)).Draw(t, "count"), gpus...)
	job.Pack = rapid.Bool().Draw(t, "pack")
	job.OtherNamespace = trouble.unattributed && rapid.Bool().Draw(t, "unattributed")
	return job
}

func drawRunning(t *rapid.T, w *world) *modelJob {
	if len(w.running) == 0 {
		t.Skip("nothing runs")
	}
	return w.running[rapid.IntRange(0, len(w.running)-1).Draw(t, "job")]
}

func drawHeld(t *rapid.T, job *modelJob) int64 {
	return job.Booked[0].Bytes / 4 * rapid.Int64Range(0, 4).Draw(t, "quarters")
}

// play makes a random history, admitting and then checking after each event.
func play(t *rapid.T, trouble troubles, check func(*world)) *world {
	w := newWorld(rapid.IntRange(1, 4).Draw(t, "GPUs"))
	arrive := func(t *rapid.T) { drawArrival(t, w, trouble) }
	events := map[string]func(*rapid.T){
		"arrive": arrive, "arrive too": arrive,
		"allocate or free": func(t *rapid.T) { job := drawRunning(t, w); job.held = drawHeld(t, job) },
		"tick":             func(*rapid.T) { w.pass(2 * time.Second) },
		"end": func(t *rapid.T) {
			var linger time.Duration
			if trouble.lingering && rapid.Bool().Draw(t, "lingers") {
				linger = time.Second
			}
			w.end(drawRunning(t, w), linger)
		},
		"": func(*rapid.T) { w.settle(); check(w) },
	}
	if trouble.outsiders {
		events["outsider"] = func(t *rapid.T) {
			uuid := rapid.SampledFrom(w.gpus).Draw(t, "gpu")
			unpromised := gpuSize - w.promised(uuid) + w.outsiders[uuid]
			w.outsiders[uuid] = unpromised / 2 * rapid.Int64Range(0, 2).Draw(t, "halves")
		}
	}
	if trouble.expiries {
		events["a long wait"] = func(*rapid.T) { w.pass(ReservationTimeout + time.Minute) }
	}
	if trouble.racing {
		events["change between driver calls"] = func(t *rapid.T) {
			job := drawRunning(t, w)
			drawArrival(t, w, trouble)
			before := w.snapshot()
			job.held = drawHeld(t, job)
			w.admit(straddle(before, w.snapshot(), rapid.Bool().Draw(t, "free is read late")))
		}
	}
	t.Repeat(events)
	return w
}

// straddle is a reading whose two process lists fall either side of a change.
func straddle(before, after Snapshot, freeIsLate bool) Snapshot {
	for uuid, c := range after.GPUs {
		if !freeIsLate {
			c.Free = before.GPUs[uuid].Free
		}
		for i, earlier := range before.GPUs[uuid].Jobs {
			c.Jobs[i].HeldLow = min(c.Jobs[i].HeldLow, earlier.HeldLow)
			c.Jobs[i].HeldHigh = max(c.Jobs[i].HeldHigh, earlier.HeldHigh)
		}
	}
	return after
}

var everyTrouble = troubles{outsiders: true, unattributed: true, lingering: true, racing: true, expiries: true}

func TestNeverOverbooked(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		play(t, everyTrouble, func(w *world) {
			for _, uuid := range w.gpus {
				if promised := w.promised(uuid); promised > gpuSize {
					t.Fatalf("%s is promised %s", uuid, units.Bytes(promised))
				}
			}
		})
	})
}

func TestAWaiterStartsWhenThoseAheadHaveEnded(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		play(t, troubles{unattributed: true, lingering: true}, func(w *world) {
			if slices.ContainsFunc(w.gpus, func(uuid string) bool { return w.lingering(uuid) > 0 }) {
				return
			}
			for _, job := range w.waiting {
				ahead := func(other *modelJob) bool { return other.isAhead(job) || job.outrankedBy[other.Entry] }
				if !slices.ContainsFunc(w.running, ahead) && !slices.ContainsFunc(w.waiting, ahead) {
					t.Fatalf("%s waits behind nothing", job.ID)
				}
			}
		})
	})
}

func TestNoDeadlock(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := play(t, everyTrouble, func(*world) {})
		clear(w.outsiders)
		for w.pass(time.Minute); len(w.waiting) > 0; w.end(drawRunning(t, w), 0) {
			if w.settle(); len(w.running) == 0 {
				t.Fatalf("%d wait, and nothing runs", len(w.waiting))
			}
		}
	})
}

// Whatever came before, and however others keep arriving, everyone who waits now gets a turn.
func TestNoStarvation(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := play(t, everyTrouble, func(*world) {})
		clear(w.outsiders)
		patient := slices.Clone(w.waiting)
		// With the long pace, every reservation expires between two ends.
		pace := rapid.SampledFrom([]time.Duration{time.Second / 4, ReservationTimeout + time.Minute}).Draw(t, "pace")
		for ends := 0; slices.ContainsFunc(patient, func(job *modelJob) bool { return job.Booked == nil }); ends++ {
			if ends > 64*(len(patient)+1) {
				t.Fatalf("some of %d waiters still wait after %d jobs have ended", len(patient), ends)
			}
			for user := 10; user < 13; user++ {
				if !slices.ContainsFunc(w.waiting, func(job *modelJob) bool { return job.UID == user }) {
					w.arrive(user, 10, 1)
				}
			}
			w.pass(pace)
			for _, job := range w.settle() {
				job.held = job.Booked[0].Bytes
			}
			if len(w.running) > 0 {
				w.end(w.running[0], time.Second/2)
				if pace > time.Second {
					w.pass(time.Second)
					w.settle()
				}
			}
		}
	})
}

// However many waiters one user has, and whatever keeps them waiting, a newcomer is next but one, or next if that user holds a GPU.
func TestANewUserGoesSecond(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(rapid.IntRange(1, 3).Draw(t, "GPUs"))
		for _, uuid := range w.gpus {
			if rapid.Bool().Draw(t, "outsider") {
				w.outsiders[uuid] = gpuSize
			} else {
				w.run(0, 0, uuid)
			}
		}
		for range rapid.IntRange(2, 10).Draw(t, "waiters") {
			gpus := rapid.SliceOfNDistinct(rapid.SampledFrom(w.gpus), 1, -1, rapid.ID).Draw(t, "gpus")
			w.arrive(0, rapid.SampledFrom([]int64{0, 10, 70}).Draw(t, "GiB"), 1, gpus...)
			w.pass(rapid.SampledFrom([]time.Duration{0, time.Hour}).Draw(t, "pause"))
		}
		if w.timed = rapid.Bool().Draw(t, "settled"); w.timed {
			w.settle() // Fair shares don't count waiters that outsiders are known to block, so turns alone then decide.
		}
		newcomer := w.arrive(1, 10, 1)
		if decisions := Decide(w.snapshot()).Decisions; decisions[newcomer.ID].Place != 2-min(len(w.running), 1) {
			t.Fatalf("its place is %d", decisions[newcomer.ID].Place)
		}
	})
}

func TestEachUsersWaitersKeepTheirOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		play(t, everyTrouble, func(w *world) {
			for i, later := range w.waiting {
				for _, earlier := range w.waiting[:i] {
					if earlier.UID == later.UID && !earlier.before(later) {
						t.Fatalf("%s has got ahead of %s", later.ID, earlier.ID)
					}
				}
			}
		})
	})
}

// The oracle tries every set of GPUs against the rule as the manual states it.
func TestNothingWaitsThatCouldStart(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		play(t, troubles{}, func(w *world) {
			for _, job := range w.waiting {
				for set := range uint(1) << len(job.Candidates) {
					if bits.OnesCount(set) == job.Count && w.mayStart(job, set) {
						t.Fatalf("%s could start on the candidates %b", job.ID, set)
					}
				}
			}
		})
	})
}

func (w *world) mayStart(job *modelJob, set uint) bool {
	entry := *job.Entry
	trial := modelJob{Waiter: Waiter{Entry: &entry}}
	trial.Started, trial.Round = w.now.Add(time.Second), math.MaxInt64 // whatever its turn, it would pass those ahead of it
	for i, share := range job.Candidates {
		if set>>i&1 == 0 {
			continue
		}
		if share.Whole {
			share.Bytes = gpuSize
		}
		if w.promised(share.UUID)+share.Bytes > gpuSize {
			return false
		}
		trial.Booked = append(trial.Booked, share)
	}
	ahead := aheadIn(InOrder(w.snapshot()), job)
	return !slices.ContainsFunc(w.waiting, func(earlier *modelJob) bool {
		// Once users who hold less have taken an earlier waiter's room, nobody else passes it on its GPUs.
		left := viable(earlier, w.running)
		displaced := left < earlier.Count && slices.ContainsFunc(earlier.Candidates, func(s ledger.Share) bool { return trial.bookedOn(s.UUID) > 0 })
		return slices.Contains(ahead, earlier.Waiter) && (displaced || viable(earlier, append(slices.Clone(w.running), &trial)) < min(left, earlier.Count+1))
	})
}

// viable counts the GPUs on which a waiter will fit when those ahead of it have ended.
func viable(job *modelJob, running []*modelJob) int {
	return len(slices.DeleteFunc(slices.Clone(job.Candidates), func(share ledger.Share) bool {
		var passed int64
		for _, other := range running {
			if !other.isAhead(job) {
				passed += other.bookedOn(share.UUID)
			}
		}
		return passed+share.Bytes > gpuSize || share.Whole && passed > 0
	}))
}
