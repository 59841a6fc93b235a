package rule

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"vramrun/internal/ledger"
	"vramrun/internal/units"
)

func filler(r *ledger.Record) { r.Filler, r.Cap, r.Auto = true, 0, true }

func isYielding(job *modelJob) bool { return !job.YieldsBy.IsZero() }

func (w *world) fill(gib int64, gpus ...string) *modelJob {
	job := w.arriveWith(filler, carol, gib, 1, gpus...)
	w.settle()
	job.held = job.Booked[0].Bytes
	return job
}

// withoutFillers is the world as it would be if they had never come.
func (w *world) withoutFillers() *world {
	bare, ordinary := *w, func(job *modelJob) bool { return !job.Filler }
	bare.running, bare.waiting, bare.ended = only(w.running, ordinary), only(w.waiting, ordinary), only(w.ended, ordinary)
	return &bare
}

// playFilled makes a random history with fillers. It calls before and after around each run of the rule.
func playFilled(t *rapid.T, before func(*world), after func(w *world, told []*modelJob)) {
	w := newTimedWorld(rapid.IntRange(1, 3).Draw(t, "GPUs"))
	w.userCap = rapid.SampledFrom([]float64{0, 3}).Draw(t, "cap")
	arrive := func(more func(*ledger.Record)) func(*rapid.T) {
		return func(t *rapid.T) {
			gpus := rapid.SliceOfNDistinct(rapid.SampledFrom(w.gpus), 1, -1, rapid.ID).Draw(t, "gpus")
			w.arriveWith(func(r *ledger.Record) {
				more(r)
				r.Guessed, r.InBatch.ID = rapid.IntRange(0, 9).Draw(t, "guess") == 9, "sweep"
			},
				rapid.IntRange(0, 2).Draw(t, "user"), rapid.SampledFrom([]int64{10, 20, 0, 5, 30, 45, 70}).Draw(t, "GiB"), rapid.IntRange(1, len(gpus)).Draw(t, "count"), gpus...)
		}
	}
	t.Repeat(map[string]func(*rapid.T){
		"arrive": arrive(limited(0)), "a filler arrives": arrive(filler), "and another": arrive(filler),
		"allocate or free": func(t *rapid.T) { job := drawRunning(t, w); job.held = drawHeld(t, job) },
		"end":              func(t *rapid.T) { w.end(drawRunning(t, w), 0) },
		"graces end": func(*rapid.T) {
			for _, job := range only(w.running, isYielding) {
				w.end(job, 0)
			}
		},
		"": func(*rapid.T) {
			for again := true; again; {
				before(w)
				earlier := only(w.running, isYielding)
				again = len(w.admit(w.snapshot())) > 0
				after(w, only(w.running, func(job *modelJob) bool { return isYielding(job) && !slices.Contains(earlier, job) }))
			}
		},
	})
}

func TestFillersNeverOverbookAndLeaveNoRoomUnused(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		playFilled(t, func(*world) {}, func(w *world, _ []*modelJob) {
			w.checkGuesses(t)
			for _, uuid := range w.gpus {
				if w.promised(uuid) > gpuSize {
					t.Fatalf("%s is overbooked", uuid)
				}
			}
			s := w.snapshot()
			result := Decide(s)
			if slices.ContainsFunc(s.Waiters, func(w Waiter) bool { return result.Decisions[w.ID].Shares != nil }) {
				return
			}
			for _, job := range only(w.waiting, func(job *modelJob) bool { return job.Filler }) {
				if len(only(s.candidates(job.Waiter), func(c candidate) bool { return c.gpu.Fits(c.Share) })) >= job.Count {
					t.Fatalf("%s waits beside room", job.ID)
				}
			}
		})
	})
}

// The first waiter that could start without fillers is given GPUs, and all that are given GPUs start after one grace.
func TestAFillerDelaysAJobOnlyByItsGrace(t *testing.T) {
	displacing := 0
	rapid.Check(t, func(t *rapid.T) {
		playFilled(t, func(w *world) {
			bare, decisions := Decide(w.withoutFillers().snapshot()), Decide(w.snapshot()).Decisions
			if would := only(bare.Order, func(w Waiter) bool { return bare.Decisions[w.ID].Status == Admitted }); len(would) > 0 && decisions[would[0].ID].Shares == nil {
				t.Fatalf("fillers keep %s waiting", would[0].ID)
			}
		}, func(w *world, _ []*modelJob) {
			s := w.snapshot()
			result := Decide(s)
			going := func(job *modelJob) bool {
				return isYielding(job) || slices.ContainsFunc(s.Waiters, func(w Waiter) bool { return slices.Contains(result.Decisions[w.ID].Displaces, job.ID) })
			}
			later := *w
			later.running = only(w.running, func(job *modelJob) bool { return !going(job) })
			for _, uuid := range w.gpus {
				need := later.promised(uuid)
				for _, job := range w.waiting {
					for _, share := range result.Decisions[job.ID].Shares {
						if share.UUID == uuid {
							need += s.GPUs[uuid].bytesFor(share)
						}
					}
					if result.Decisions[job.ID].Status == Displacing {
						displacing++
					}
				}
				if need > gpuSize {
					t.Fatalf("%s will still lack room after the grace", uuid)
				}
			}
		})
	})
	if displacing < 100 {
		t.Errorf("only %d waiters displaced fillers", displacing)
	}
}

// No filler that is told to go would fit beside those who stay and those who start.
func TestNoMoreFillersAreStoppedThanNeeded(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var decisions map[string]Decision
		playFilled(t, func(w *world) { decisions = Decide(w.snapshot()).Decisions }, func(w *world, told []*modelJob) {
			for _, job := range told {
				needed := !job.Filler
				for _, share := range job.Booked {
					sum := share.Bytes
					for _, other := range only(w.running, func(other *modelJob) bool { return !isYielding(other) }) {
						sum += other.bookedOn(share.UUID)
					}
					for _, other := range w.waiting {
						for _, taken := range only(decisions[other.ID].Shares, func(s ledger.Share) bool { return s.UUID == share.UUID }) {
							sum, needed = sum+taken.Bytes, needed || taken.Whole || keptApart(other.Entry, job.Entry)
						}
					}
					needed = needed || sum > gpuSize
				}
				if !needed || !job.Filler {
					t.Fatalf("%s is stopped for nothing", job.ID)
				}
			}
		})
	})
}

func TestTheYoungestFillersGoFirst(t *testing.T) {
	w := newWorld(2)
	old, middle, young := w.fill(0, w.gpus[1]), w.fill(40, w.gpus[0]), w.fill(30, w.gpus[0])
	expectRunning(t, w, "there is room beside the fillers", w.arrive(alice, 10, 1), true)
	job := w.arrive(bob, 30, 1)
	for range 2 {
		if w.settle(); !slices.Equal(only(w.running, isYielding), []*modelJob{young}) {
			t.Fatalf("the old one yields: %t; the middle one: %t; the young one: %t", isYielding(old), isYielding(middle), isYielding(young))
		}
	}
	w.end(young, 0)
	again := w.arriveWith(filler, carol, 30, 1)
	expectRunning(t, w, "the filler has gone", job, true)
	expectRunning(t, w, "its room is taken", again, false)
}

func TestAFillerThatOutlastsItsGraceIsPassedOver(t *testing.T) {
	w := newWorld(2)
	old, _ := w.fill(0), w.fill(0)
	w.arrive(alice, 0, 1)
	w.settle()
	w.pass(fillerGrace + YieldTimeout)
	if w.settle(); !isYielding(old) {
		t.Error("the job goes on waiting for a filler that is stuck")
	}
}

func TestNoFillerIsStoppedForRoomThatAnOutsiderHas(t *testing.T) {
	for _, unattributed := range []bool{false, true} {
		w := newWorld(1)
		w.outsiders[w.gpus[0]] = 30 * units.GiB
		job := w.fill(40)
		job.held, job.OtherNamespace = units.GiB, unattributed
		w.arrive(alice, 70, 1)
		if w.settle(); isYielding(job) {
			t.Errorf("it is stopped; unattributed: %t", unattributed)
		}
	}
}

func TestFillersTakeNoTurnsAndNoneOfTheCap(t *testing.T) {
	w := newCappedWorld(3, 1)
	w.fill(0)
	w.fill(0)
	expectRunning(t, w, "her fillers are beyond the cap", w.arrive(carol, 0, 1), true)
	for range 5 {
		w.arriveWith(filler, bob, 0, 3)
	}
	if first, second := w.arrive(bob, 0, 1), w.arrive(alice, 0, 1); !first.before(second) {
		t.Error("Bob's fillers have put his job back")
	}
}

func short(r *ledger.Record) { r.TimeLimit, r.Short = 10*time.Minute, true }

func TestAShortJobUsesKeptRoomOnlyWhileTheStartIsUnknown(t *testing.T) {
	for holder, want := range map[time.Duration]bool{0: true, time.Minute: false} {
		w := newWorld(4) // with no promises, which would keep the room too
		w.arriveWith(limited(holder), alice, 0, 1)
		w.settle()
		w.arrive(bob, 0, 4)
		for range 3 {
			expectRunning(t, w, "the room is kept", w.arrive(bob, 0, 1), false)
		}
		expectRunning(t, w, "it is short", w.arriveWith(short, alice, 5, 1), want)
	}
}

// Whatever short and long jobs come later, a waiter starts within one short job of the ends of those that were ahead of it.
func TestShortJobsDelayAWaiterByOneAtMost(t *testing.T) {
	lent := 0
	rapid.Check(t, func(t *rapid.T) {
		w := newTimedWorld(rapid.IntRange(1, 3).Draw(t, "GPUs"))
		var holders []*modelJob
		for _, uuid := range w.gpus[:rapid.IntRange(1, len(w.gpus)).Draw(t, "holders")] {
			holders = append(holders, w.run(alice, rapid.SampledFrom([]int64{20, 60}).Draw(t, "held"), uuid))
		}
		count := rapid.IntRange(len(w.gpus)-len(holders)+1, len(w.gpus)).Draw(t, "count")
		waiter := w.arrive(alice, rapid.SampledFrom([]int64{0, 70}).Draw(t, "GiB"), count)
		waiter.First = true
		stream := func(minutes int) {
			for range minutes {
				kind := rapid.SampledFrom([]func(*ledger.Record){short, short, limited(0)}).Draw(t, "kind")
				job := w.arriveWith(kind, alice, rapid.SampledFrom([]int64{15, 40, 5}).Draw(t, "size"), 1)
				if w.settle(); job.Booked == nil {
					w.waiting = w.waiting[:len(w.waiting)-1]
				} else if job.Short && waiter.Booked == nil {
					lent++
				}
				w.advance(time.Minute, func([]*modelJob) {})
			}
		}
		stream(rapid.IntRange(1, 15).Draw(t, "minutes"))
		// It keeps only one GPU more than it needs, so one holder may stay only if there are no more than that.
		if len(w.gpus) == count+1 {
			holders = holders[1:]
		}
		for _, job := range holders {
			w.end(job, 0)
		}
		if stream(11); waiter.Booked == nil {
			t.Fatal("it still waits")
		}
	})
	if lent < 100 {
		t.Errorf("only %d short jobs used kept room", lent)
	}
}

func outside(gpus float64) func(*ledger.Record) { return func(r *ledger.Record) { r.Outside = gpus } }

func TestOutsidersCountTowardsTheShareAndTheCap(t *testing.T) {
	w := newTimedWorld(1)
	w.run(carol, 0)
	if got := w.drain(w.arriveWith(outside(3), alice, 0, 1), w.arrive(bob, 0, 1)); !slices.Equal(got, []int{1, 0}) {
		t.Errorf("the order is %v", got)
	}
	w = newCappedWorld(2, 2)
	expectRunning(t, w, "1.5 and 1 are over the cap", w.arriveWith(outside(1.5), alice, 0, 1), false)
	expectRunning(t, w, "1.5 and 0.5 are not", w.arriveWith(outside(1.5), alice, 40, 1), true)
	expectRunning(t, w, "nothing is kept for her", w.arrive(bob, 0, 1), true)
}
