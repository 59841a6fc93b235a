package rule

import (
	"go/build"
	"os"
	"regexp"
	"slices"
	"testing"
	"time"

	"vramrun/internal/ledger"
	"vramrun/internal/units"
)

const (
	alice = iota
	bob
	carol
)

func expectRunning(t *testing.T, w *world, why string, job *modelJob, want bool) {
	t.Helper()
	if w.settle(); job.isRunning() != want {
		t.Fatalf("%s: running is %v, want %v", why, job.isRunning(), want)
	}
}

func TestUsersTakeTurns(t *testing.T) {
	w := newWorld(1)
	w.run(alice, 0)
	for _, user := range []int{alice, alice, alice, alice, bob, bob, carol} {
		w.arrive(user, 0, 1)
	}
	var order []int
	for len(w.waiting) > 0 {
		w.end(w.running[0], 0)
		order = append(order, w.settle()[0].UID)
	}
	if want := []int{alice, bob, carol, alice, bob, alice, alice}; !slices.Equal(order, want) {
		t.Errorf("the order is %v, want %v", order, want)
	}
}

func TestSmallJobsFillOnlyTheGapThatABigOneLeaves(t *testing.T) {
	w := newWorld(1)
	first := w.run(alice, 30)
	big := w.arrive(bob, 70, 1)
	expectRunning(t, w, "10 GiB fits beside the 70", w.arrive(carol, 10, 1), true)
	expectRunning(t, w, "a second 10 would not", w.arrive(carol, 10, 1), false)
	w.end(first, 0)
	expectRunning(t, w, "the job ahead has ended", big, true)
}

func TestUnattributedMemoryIsNotAnOutsiders(t *testing.T) {
	w := newWorld(1)
	w.run(alice, 30).OtherNamespace = true
	w.arrive(bob, 75, 1)
	expectRunning(t, w, "the big waiter still holds", w.arrive(carol, 10, 1), false)
}

func TestLingeringMemoryIsNotAnOutsiders(t *testing.T) {
	w := newWorld(1)
	first := w.run(alice, 30)
	big, small := w.arrive(bob, 75, 1), w.arrive(carol, 10, 1)
	w.end(first, time.Second)
	expectRunning(t, w, "the memory is still in use", big, false)
	expectRunning(t, w, "the big waiter still holds", small, false)
	w.pass(time.Second)
	expectRunning(t, w, "the memory is back", big, true)
}

func TestAWaiterThatOnlyOutsidersBlockHoldsNobodyUp(t *testing.T) {
	w := newWorld(1)
	w.outsiders["gpu0"] = 30 * units.GiB
	big := w.arrive(alice, 75, 1)
	for range 5 {
		small := w.arrive(bob, 40, 1)
		expectRunning(t, w, "even just after a job as large as the outsider", small, true)
		w.end(small, 0)
	}
	later := w.run(bob, 10)
	clear(w.outsiders)
	expectRunning(t, w, "with the outsider gone it holds again", w.arrive(bob, 1, 1), false)
	w.end(later, 0)
	expectRunning(t, w, "its turn", big, true)
}

func TestAStoppedWaiterHoldsNobodyUp(t *testing.T) {
	w := newWorld(1)
	stopped := w.arrive(alice, 0, 1)
	stopped.Stopped = true
	expectRunning(t, w, "the GPU is free", w.arrive(bob, 0, 1), true)
}

func TestAReservationBehindANotebookExpiresAndReturns(t *testing.T) {
	w := newWorld(8)
	w.run(alice, 10, "gpu0") // the notebook
	mortal := w.run(alice, 10, "gpu1")
	w.arrive(bob, 0, 8)
	small := w.arrive(carol, 10, 1)
	w.pass(ReservationTimeout - time.Minute)
	expectRunning(t, w, "all eight are held", small, false)
	w.pass(2 * time.Minute)
	expectRunning(t, w, "the reservation has expired", small, true)

	w.end(small, 0)
	expectRunning(t, w, "a later job's end is no progress", w.arrive(carol, 10, 1), true)
	w.end(mortal, 0)
	expectRunning(t, w, "the reservation is back", w.arrive(carol, 10, 1), false)
}

func TestOneSpareGPUIsKeptInCaseAJobNeverEnds(t *testing.T) {
	w := newWorld(3)
	var first []*modelJob
	for _, uuid := range w.gpus {
		first = append(first, w.run(alice, 10, uuid))
	}
	whole := w.arrive(bob, 0, 1)
	expectRunning(t, w, "it can do without one of three", w.arrive(carol, 10, 1, "gpu2"), true)
	expectRunning(t, w, "but not two", w.arrive(carol, 10, 1, "gpu1"), false)
	w.end(first[1], 0)
	expectRunning(t, w, "the job on gpu0 never ends", whole, true)
}

func TestAServersClientGetsPastAWaiterForTheServer(t *testing.T) {
	w := newWorld(1)
	w.run(alice, 40)
	w.arrive(bob, 0, 1)
	client := w.arrive(alice, 5, 1)
	expectRunning(t, w, "at first the waiter holds", client, false)
	w.pass(ReservationTimeout + time.Second)
	expectRunning(t, w, "the reservation has expired", client, true)
}

func TestAStreamOfLongJobsCannotUseEveryExpiry(t *testing.T) {
	w := newWorld(1)
	w.run(0, 20)
	big := w.arrive(1, 70, 1)
	for minute := 0; !big.isRunning(); minute++ {
		if w.pass(time.Minute); minute > 24*60 {
			t.Fatal("it still waits after a day")
		}
		if len(w.running) > 0 && w.now.Sub(w.running[0].Started) > 3*time.Hour {
			w.end(w.running[0], 0)
		}
		if minute%36 == 0 {
			w.arrive(0, 10, 1)
		}
		w.settle()
	}
}

func TestALaterJobThatNeverEndsDoesNotKeepTheReservation(t *testing.T) {
	w := newWorld(1)
	first := w.run(0, 20)
	w.arrive(1, 70, 1)
	w.pass(time.Hour)
	w.run(0, 20) // a notebook
	w.end(first, 0)
	w.pass(2 * time.Hour)
	for range 5 {
		small := w.arrive(2, 10, 1)
		if w.settle(); !small.isRunning() {
			t.Fatal("memory is kept empty for a job that waits on a notebook")
		}
		w.end(small, 0)
	}
}

func TestAWaiterInAContainerIsJudgedAsItSeesTheGPU(t *testing.T) {
	w := newWorld(1)
	ahead := []*modelJob{w.run(0, 10), w.run(0, 10), w.run(0, 10)}
	boxed := w.arrive(1, 45, 1)
	boxed.OtherNamespace = true
	if w.settle(); boxed.isRunning() {
		t.Fatal("it is expected to start, although it counts the others twice")
	}
	for _, job := range ahead {
		w.end(job, 0)
		w.arrive(0, 10, 1)
		for _, started := range w.settle() {
			started.held = started.Booked[0].Bytes
		}
	}
	if !boxed.isRunning() {
		t.Error("the jobs ahead of it have ended, and it still waits")
	}
}

func TestAWaiterThatTheRuleDidNotSeeIsNotAdmitted(t *testing.T) {
	if d := Decide(newWorld(1).snapshot()).Decisions["nobody"]; d.Status == Admitted || d.Shares != nil {
		t.Errorf("got %+v", d)
	}
}

func TestAWaiterWhoseMPSServerIsTakenHoldsNobodyUp(t *testing.T) {
	w := newWorld(1)
	waiter := w.arrive(alice, 70, 1)
	waiter.MPS.Daemon, waiter.ServerTaken = "daemon", true
	expectRunning(t, w, "its server is taken", waiter, false)
	client := w.arrive(bob, 70, 1)
	client.MPS.Daemon = "daemon"
	expectRunning(t, w, "neither the memory nor the turn with the daemon is kept", client, true)

	waiter.ServerTaken = false
	later := w.arrive(bob, 5, 1)
	later.MPS.Daemon = "daemon"
	expectRunning(t, w, "now its turn comes first", later, false)
	w.end(client, 0)
	expectRunning(t, w, "its turn", waiter, true)
}

func TestAnExpiryIsCountedWhenTheBlockerEnds(t *testing.T) {
	now := time.Unix(1e9, 0)
	record := ledger.Record{Progress: now.Add(-time.Hour)}
	d := Decision{Status: Expired, Overtaken: true, Blockers: []string{"passed"}}
	if d.Remember(&record, now, false); record.Progress.Equal(now) || record.Expiries != 0 || len(record.Blockers) != 1 {
		t.Errorf("while its blocker runs: %+v", record)
	}
	if d.Remember(&record, now, true); !record.Progress.Equal(now) || record.Expiries != 1 {
		t.Errorf("when its blocker has ended: %+v", record)
	}
}

func TestTheRuleUsesNoClockAndNoIO(t *testing.T) {
	pkg, err := build.ImportDir(".", 0)
	if err != nil {
		t.Fatal(err)
	}
	for _, path := range pkg.Imports {
		if !slices.Contains([]string{"cmp", "maps", "math", "slices", "time", "vramrun/internal/ledger", "vramrun/internal/units"}, path) {
			t.Errorf("it imports %s", path)
		}
	}
	impure := regexp.MustCompile(`time\.(Now|Since|Until|After|Sleep)\(|ledger\.(At|Ledger|Ticket)\b`)
	for _, name := range pkg.GoFiles {
		if text, err := os.ReadFile(name); err != nil || impure.Match(text) {
			t.Errorf("%s uses %q, %v", name, impure.Find(text), err)
		}
	}
}

func TestNobodyPassesTheUnreadBackOfACohort(t *testing.T) {
	w := newWorld(1)
	front := w.arrive(alice, 6, 1)
	front.MoreBehind = true
	later := w.arrive(alice, 20, 1)
	decisions := Decide(w.snapshot()).Decisions
	if decisions[front.ID].Status != Admitted || decisions[later.ID].Status == Admitted {
		t.Errorf("the front has %+v, and the later one %+v", decisions[front.ID], decisions[later.ID])
	}
}

func TestNoStartIsPromisedBehindTheUnreadBackOfACohort(t *testing.T) {
	for _, unread := range []bool{false, true} {
		w := newTimedWorld(1)
		expectRunning(t, w, "the GPU is free", w.arriveWith(limited(time.Hour), alice, 0, 1), true)
		w.arriveWith(limited(time.Hour), bob, 0, 1).MoreBehind = unread
		later := w.arriveWith(limited(time.Hour), carol, 0, 1)
		if w.settle(); later.StartsBy.IsZero() != unread {
			t.Errorf("unread: %t, but it starts by %v", unread, later.StartsBy)
		}
	}
}
