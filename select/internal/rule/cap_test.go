package rule

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"vramrun/internal/ledger"
	"vramrun/internal/units"
)

func newCappedWorld(gpus int, userCap float64) *world {
	w := newTimedWorld(gpus)
	w.userCap = userCap
	return w
}

// Besides the cap, the history checks that every promise is kept and that no GPU is overbooked.
func TestNoUserPassesTheCapAndEveryWaiterStarts(t *testing.T) {
	held, promises := 0, 0
	rapid.Check(t, func(t *rapid.T) {
		w := newCappedWorld(rapid.IntRange(2, 4).Draw(t, "GPUs"), rapid.SampledFrom([]float64{0.5, 1, 1.5, 2}).Draw(t, "cap"))
		check := func() {
			booked := map[int]int64{}
			for _, job := range w.running {
				for _, share := range job.Booked {
					if booked[job.UID] += share.Bytes; float64(booked[job.UID]) > w.userCap*float64(gpuSize) {
						t.Fatalf("user %d has booked %s", job.UID, units.Bytes(booked[job.UID]))
					}
				}
			}
			for _, job := range w.waiting {
				if len(job.OverCap) == 0 {
					continue
				}
				if held++; !job.Slot.At.IsZero() {
					t.Fatalf("%s is capped, and has a slot", job.ID)
				}
			}
		}
		_, kept := playTimedIn(t, w, check)
		for promises += kept; len(w.waiting) > 0; w.end(w.running[0], 0) {
			if w.settle(); len(w.running) == 0 {
				t.Fatalf("%d wait, and nothing runs", len(w.waiting))
			}
			check()
		}
	})
	if held < 100 || promises < 50 {
		t.Errorf("only %d capped waiters and %d promises came to the test", held, promises)
	}
}

func TestACappedWaiterKeepsNothingFromOthers(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newCappedWorld(rapid.IntRange(2, 4).Draw(t, "GPUs"), 1)
		w.arriveWith(limited(time.Hour), 0, 0, 1)
		w.settle()
		for range rapid.IntRange(1, 6).Draw(t, "waiters") {
			w.arriveWith(limited(time.Hour), 0, rapid.SampledFrom([]int64{0, 5, 70}).Draw(t, "GiB"), 1)
			w.settle()
		}
		if starts := ExpectedStarts(Decide(w.snapshot())); len(starts) > 0 {
			t.Fatalf("capped waiters are expected at %v", starts)
		}
		for user := 1; user < len(w.gpus); user++ {
			other := w.arrive(user, 0, 1)
			if w.settle(); !other.isRunning() {
				t.Fatalf("user %d waits beside an idle GPU", user)
			}
		}
	})
}

func TestItsUsersSmallJobsDoNotStarveACappedWaiter(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newCappedWorld(4, rapid.SampledFrom([]float64{1, 1.25, 2}).Draw(t, "cap"))
		size := rapid.SampledFrom([]int64{15, 20, 30}).Draw(t, "GiB")
		stream := func() {
			for w.settle(); len(w.waiting) < 3; w.settle() {
				w.arrive(0, size, 1)
			}
		}
		stream()
		ahead := len(w.running) + len(w.waiting)
		large := w.arrive(0, 0, rapid.IntRange(1, int(w.userCap)).Draw(t, "count"))
		for ends := 0; !large.isRunning(); ends++ {
			// Those that passed it while it was capped may be in its way once, but no more come after them.
			if ends > 2*ahead {
				t.Fatalf("it waits after %d ends, and %d jobs were ahead of it", ends, ahead)
			}
			w.end(w.running[0], 0)
			stream()
		}
	})
}

func TestALaterJobTakesWhatACappedWaiterCanSpare(t *testing.T) {
	w := newCappedWorld(4, 1.5)
	first := w.run(0, 0)
	whole := w.arrive(0, 0, 1)
	small := []*modelJob{w.arrive(0, 20, 1), w.arrive(0, 20, 1), w.arrive(0, 20, 1)}
	if started := w.settle(); !slices.Equal(started, small[:2]) {
		t.Errorf("%d started; want the two quarters that fit beside the waiter's GPU", len(started))
	}
	w.end(first, 0)
	if started := w.settle(); !slices.Equal(started, []*modelJob{whole}) {
		t.Errorf("%d started; want the waiter alone", len(started))
	}
}

func TestANewUserIsNotBehindAllOfACappedSweep(t *testing.T) {
	w := newCappedWorld(2, 1)
	own := w.run(0, 0)
	for range 10 {
		w.arrive(0, 0, 1)
	}
	w.run(1, 0)
	newcomer := w.arrive(2, 0, 1)
	for turn := 0; own != newcomer; turn++ {
		if turn == 3 {
			t.Fatal("the newcomer has none of the first three turns")
		}
		w.end(own, 0)
		own = w.settle()[0]
	}
}

func TestTheCapKeepsAJobOffASmallGPU(t *testing.T) {
	small, large := ledger.Share{UUID: "small", Bytes: 12, Usable: 24}, ledger.Share{UUID: "large", Bytes: 12, Usable: 96}
	for _, c := range []struct {
		count     int
		allowance float64
		want      []ledger.Share
	}{{1, 0.5, []ledger.Share{large, small}}, {1, 0.4, []ledger.Share{large}}, {1, 0.1, nil}, {2, 0.625, []ledger.Share{large, small}}, {2, 0.6, nil}} {
		if got, _ := Affordable([]ledger.Share{small, large}, c.count, c.allowance); !slices.Equal(got, c.want) {
			t.Errorf("%d within %g: got %v, want %v", c.count, c.allowance, got, c.want)
		}
	}
}
