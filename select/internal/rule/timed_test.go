package rule

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"vramrun/internal/ledger"
)

func newTimedWorld(gpus int) *world {
	w := newWorld(gpus)
	w.timed = true
	return w
}

func limited(limit time.Duration) func(*ledger.Record) {
	return func(r *ledger.Record) { r.TimeLimit, r.Auto = limit, true }
}

// sooner returns the earlier of two times to wake at. The model's clock moves a little with
// each step, so one that it has only just passed is due in a moment.
func (w *world) sooner(wake, at time.Time) time.Time {
	if soonest := w.now.Add(time.Millisecond); at.After(w.now.Add(-time.Second)) && at.Before(soonest) {
		at = soonest
	}
	if at.After(w.now) && at.Before(wake) {
		return at
	}
	return wake
}

// advance lets time pass. Jobs end at their limits, and the rule runs then and at each slot's time.
func (w *world) advance(d time.Duration, check func(started []*modelJob)) {
	for until := w.now.Add(d); w.now.Before(until); {
		next := until
		for _, job := range w.running {
			next = w.sooner(next, job.EndsBy)
		}
		for _, job := range w.waiting {
			next = w.sooner(next, job.Slot.At)
		}
		w.now = next
		for _, job := range slices.Clone(w.running) {
			if !job.EndsBy.IsZero() && !job.EndsBy.After(w.now) {
				w.end(job, 0)
			}
		}
		check(w.settle())
	}
}

// playTimed makes a random history of jobs with and without limits, and checks the two promises throughout.
func playTimed(t *rapid.T) (w *world, promises int) {
	return playTimedIn(t, newTimedWorld(rapid.IntRange(1, 4).Draw(t, "GPUs")), func() {})
}

// playTimedIn also calls checkMore throughout.
func playTimedIn(t *rapid.T, w *world, checkMore func()) (_ *world, promises int) {
	check := func(started []*modelJob) {
		checkMore()
		for _, job := range slices.Concat(started, w.waiting) {
			if !job.StartsBy.IsZero() && w.now.After(job.StartsBy) {
				t.Fatalf("%s is %s past its promise", job.ID, w.now.Sub(job.StartsBy))
			}
		}
		for _, job := range started {
			if job.held = job.Booked[0].Bytes; !job.StartsBy.IsZero() {
				promises++
			}
		}
		if w.withdrawn > 0 {
			t.Fatal("a promise was taken back")
		}
		for _, uuid := range w.gpus {
			if w.promised(uuid) > gpuSize {
				t.Fatalf("%s is overbooked", uuid)
			}
		}
	}
	spans := []time.Duration{time.Minute, 10 * time.Minute, time.Hour, 5 * time.Hour, 30 * time.Hour}
	arrive := func(t *rapid.T) {
		gpus := rapid.SliceOfNDistinct(rapid.SampledFrom(w.gpus), 1, -1, rapid.ID).Draw(t, "gpus")
		job := w.arriveWith(func(r *ledger.Record) {
			if rapid.IntRange(0, 7).Draw(t, "limited") > 0 {
				r.TimeLimit = rapid.SampledFrom(spans).Draw(t, "limit")
			}
			r.First, r.Pack = rapid.IntRange(0, 9).Draw(t, "first") == 9, rapid.Bool().Draw(t, "pack")
			if w.drawMore != nil {
				w.drawMore(t, r)
			}
		}, rapid.IntRange(0, 2).Draw(t, "user"), rapid.SampledFrom([]int64{0, 10, 30, 45, 70}).Draw(t, "GiB"), rapid.IntRange(1, len(gpus)).Draw(t, "count"), gpus...)
		if w.userCap > 0 && ledger.GPUsOf(job.Candidates[:job.Count]...) > w.userCap {
			w.waiting = w.waiting[:len(w.waiting)-1] // it would have failed at once
		}
	}
	t.Repeat(map[string]func(*rapid.T){
		"arrive": arrive, "arrive too": arrive,
		"end early": func(t *rapid.T) { w.end(drawRunning(t, w), 0) },
		"leave": func(t *rapid.T) {
			if len(w.waiting) > 0 && rapid.Bool().Draw(t, "leaves") {
				at := rapid.IntRange(0, len(w.waiting)-1).Draw(t, "waiter")
				w.waiting = slices.Delete(w.waiting, at, at+1)
			}
		},
		"wait": func(t *rapid.T) { w.advance(rapid.SampledFrom(spans).Draw(t, "time"), check) },
		"":     func(*rapid.T) { check(w.settle()) },
	})
	w.advance(1000*time.Hour, check)
	return w, promises
}

func TestEveryPromiseIsKeptAndNothingIsOverbooked(t *testing.T) {
	kept := 0
	rapid.Check(t, func(t *rapid.T) {
		_, promises := playTimed(t)
		kept += promises
	})
	if kept < 100 {
		t.Errorf("only %d promises came to the test", kept)
	}
}

func TestNoDeadlockWithLimits(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w, _ := playTimed(t)
		for ; len(w.waiting) > 0; w.end(w.running[0], 0) {
			if w.settle(); len(w.running) == 0 {
				t.Fatalf("%d wait, and nothing runs", len(w.waiting))
			}
		}
	})
}

// Whoever waits, with whatever it holds, starts under a stream of short jobs: its own user's and others'.
func TestNoStreamOfShortJobsStarvesAWaiter(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newTimedWorld(rapid.IntRange(2, 4).Draw(t, "GPUs"))
		if rapid.Bool().Draw(t, "its user holds a GPU for ever") {
			w.run(0, 0, w.gpus[0])
		}
		short := rapid.SampledFrom([]time.Duration{3 * time.Hour, 7 * time.Hour}).Draw(t, "short")
		size := rapid.SampledFrom([]int64{0, 30}).Draw(t, "GiB")
		users := rapid.SliceOfNDistinct(rapid.IntRange(0, 2), 1, -1, rapid.ID).Draw(t, "streaming users")
		stream := func() {
			for _, user := range users {
				for len(slices.DeleteFunc(slices.Clone(w.waiting), func(job *modelJob) bool { return job.UID != user || job.TimeLimit != short })) < 2 {
					w.arriveWith(limited(short), user, size, 1)
					w.settle()
				}
			}
		}
		stream()
		long := rapid.SampledFrom([]time.Duration{0, 10 * time.Hour}).Draw(t, "long")
		waiter := w.arriveWith(limited(long), 0, 0, rapid.IntRange(1, len(w.gpus)-1).Draw(t, "count"))
		for waiter.Booked == nil {
			if w.now.Sub(waiter.Arrived) > 2*longestDelay+100*short {
				t.Fatalf("it still waits after %s", w.now.Sub(waiter.Arrived))
			}
			stream()
			w.advance(short/2, func([]*modelJob) {})
		}
	})
}

func TestBackfillOnlyWhatIsGoneInTime(t *testing.T) {
	for name, c := range map[string]struct {
		holder, later time.Duration
		overdue, want bool
	}{
		"gone in time": {time.Hour, 50 * time.Minute, false, true}, "too long": {time.Hour, 70 * time.Minute, false, false},
		"no limit": {time.Hour, 0, false, false}, "the holder may end at once": {0, time.Minute, false, false},
		"the holder is past its limit": {time.Second, time.Minute, true, false},
	} {
		w := newTimedWorld(2)
		w.arriveWith(limited(c.holder), 0, 0, 1)
		w.settle()
		both := w.arriveWith(limited(0), 1, 0, 2)
		if w.settle(); c.overdue {
			w.pass(5 * time.Minute)
		}
		later := w.arriveWith(limited(c.later), 2, 0, 1)
		if w.settle(); later.isRunning() != c.want || both.isRunning() {
			t.Errorf("%s: the later job runs: %t, and the waiter: %t", name, later.isRunning(), both.isRunning())
		}
	}
}

// drain ends one job after another, and returns the order in which the waiters start.
func (w *world) drain(jobs ...*modelJob) (order []int) {
	for len(w.waiting) > 0 {
		w.end(w.running[len(w.running)-1], 0)
		for _, job := range w.settle() {
			order = append(order, slices.Index(jobs, job))
		}
	}
	return order
}

func TestOrderOfOneUsersWaiters(t *testing.T) {
	first := func(r *ledger.Record) { r.First = true }
	w := newTimedWorld(1)
	w.run(9, 0)
	old := w.arriveWith(limited(2*time.Hour), 0, 0, 1)
	w.pass(2 * time.Hour) // so nothing goes ahead of it any more, but for --first
	jobs := []*modelJob{
		old, w.arriveWith(limited(0), 0, 0, 1), w.arriveWith(limited(time.Hour), 0, 0, 1), w.arriveWith(limited(time.Minute), 0, 0, 1),
		w.arriveWith(limited(0), 1, 0, 1), w.arriveWith(first, 0, 0, 1),
	}
	// The other user is second, as it was before --first came.
	if got, want := w.drain(jobs...), []int{5, 4, 0, 3, 2, 1}; !slices.Equal(got, want) {
		t.Errorf("the order is %v, want %v", got, want)
	}
}

func TestAFreedGPUGoesToWhoeverHoldsLeast(t *testing.T) {
	w := newTimedWorld(2)
	w.run(0, 0)
	w.run(0, 0)
	if got, want := w.drain(w.arrive(0, 0, 1), w.arrive(1, 0, 1)), []int{1, 0}; !slices.Equal(got, want) {
		t.Errorf("the order is %v, want %v", got, want)
	}
}

func TestExpectedStartsRestOnEarlierRuns(t *testing.T) {
	typical := func(d time.Duration) func(*ledger.Record) { return func(r *ledger.Record) { r.Typical = d } }
	w := newTimedWorld(1)
	w.arriveWith(typical(time.Hour), 0, 0, 1)
	w.settle()
	waiters := []*modelJob{w.arriveWith(typical(time.Minute), 0, 0, 1), w.arrive(0, 0, 1), w.arrive(0, 0, 1)}
	starts := ExpectedStarts(Decide(w.snapshot()))
	for i, want := range []time.Duration{time.Hour, 61 * time.Minute} {
		if got := starts[waiters[i].ID].Sub(w.now).Round(time.Second); got != want {
			t.Errorf("waiter %d is expected in %s, want %s", i, got, want)
		}
	}
	w.pass(2 * time.Hour)
	if late := ExpectedStarts(Decide(w.snapshot())); len(starts) != 2 || len(late) != 0 {
		t.Errorf("behind a job with no history: %v; behind one that has outrun it: %v", starts, late)
	}
}

func TestTheSyntheticWorkloadWaitsLessThanUnderEASY(t *testing.T) {
	tasks := withLimits(atLoad(syntheticWorkload(2, 400), 0.6), 1)
	ours, _, _, _ := summary(tasks, replay(t, tasks))
	if theirs, _, _, _ := summary(tasks, easy(tasks)); ours > 0.6*theirs {
		t.Errorf("the mean wait is %.0f simulated minutes, against %.0f", ours, theirs)
	}
}

func TestASweepsPromisesLeaveAColleagueItsTurn(t *testing.T) {
	w := newTimedWorld(2)
	for range 8 {
		w.arriveWith(limited(time.Hour), 0, 0, 1)
		w.settle()
	}
	colleague := w.arrive(1, 0, 1)
	// However many of the sweep's jobs end early, only the one that had its promise already goes first.
	for range 2 {
		w.settle()
		w.end(w.running[len(w.running)-1], 0)
	}
	if w.settle(); colleague.Booked == nil {
		t.Error("the colleague has neither of the first two GPUs that came free")
	}
}

func TestASlotThatCannotBeUsedHoldsNobodyUp(t *testing.T) {
	start := func() (w *world, holder, promised *modelJob) {
		w = newTimedWorld(2)
		holder = w.arriveWith(limited(48*time.Hour), 0, 0, 2)
		w.settle()
		promised = w.arrive(1, 0, 2)
		if w.settle(); promised.StartsBy.IsZero() {
			t.Fatal("there is no promise")
		}
		return w, holder, promised
	}
	w, holder, promised := start()
	promised.Stopped = true
	other := w.arrive(2, 0, 2)
	w.settle()
	promised.Stopped = false
	w.end(holder, 0)
	if w.settle(); !promised.isRunning() && !other.isRunning() {
		t.Error("after a stop, two waiters yield to each other")
	}

	w, holder, _ = start()
	w.end(holder, 0)
	w.outsiders[w.gpus[0]] = gpuSize / 2
	w.pass(time.Minute)
	other = w.arrive(2, 0, 1)
	w.settle()
	if w.settle(); !other.isRunning() {
		t.Error("a GPU is kept for a waiter that an outsider blocks")
	}
}
