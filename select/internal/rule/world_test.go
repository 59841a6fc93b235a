package rule

import (
	"fmt"
	"slices"
	"time"

	"pgregory.net/rapid"

	"vramrun/internal/ledger"
	"vramrun/internal/units"
)

const (
	gpuSize     = 80 * units.GiB
	fillerGrace = 30 * time.Second
)

// world is a machine as it really is. The rule sees only a snapshot of it.
type world struct {
	now       time.Time
	gpus      []string
	outsiders map[string]int64
	running   []*modelJob
	ended     []*modelJob
	waiting   []*modelJob
	arrivals  int
	// timed is set if the waiters take slots, and count the jobs that pass them.
	timed bool
	// userCap is every waiter's Cap.
	userCap float64
	// withdrawn counts the slots that were found not to hold.
	withdrawn int
	// drawMore, if set, adds to each request of a timed history.
	drawMore func(*rapid.T, *ledger.Record)
}

type modelJob struct {
	Waiter
	// held is the same on each of its GPUs. An ended job's lingers until freedAt.
	held             int64
	endedAt, freedAt time.Time
	// outrankedBy are the jobs of other users that fair shares have at some time put ahead of it.
	outrankedBy map[*ledger.Entry]bool
}

func newWorld(gpus int) *world {
	w := &world{now: time.Unix(1e9, 0), outsiders: map[string]int64{}}
	for i := range gpus {
		w.gpus = append(w.gpus, fmt.Sprint("gpu", i))
	}
	return w
}

func (w *world) pass(d time.Duration) { w.now = w.now.Add(d) }

// arrive queues a request for count of the gpus. A size of 0 wants them whole.
func (w *world) arrive(user int, gib int64, count int, gpus ...string) *modelJob {
	return w.arriveWith(func(*ledger.Record) {}, user, gib, count, gpus...)
}

// arriveWith is arrive for a request with more to say.
func (w *world) arriveWith(more func(*ledger.Record), user int, gib int64, count int, gpus ...string) *modelJob {
	w.pass(time.Millisecond)
	w.arrivals++
	entry := &ledger.Entry{ID: fmt.Sprint("job", w.arrivals), UID: user, Record: ledger.Record{Arrived: w.now, Progress: w.now, Count: count, Cap: w.userCap}}
	if len(gpus) == 0 {
		gpus = w.gpus
	}
	for _, uuid := range gpus {
		entry.Candidates = append(entry.Candidates, ledger.Share{UUID: uuid, Bytes: gib * units.GiB, Whole: gib == 0, Usable: gpuSize})
	}
	more(&entry.Record)
	s, job := w.snapshot(), &modelJob{Waiter: Waiter{Entry: entry}, outrankedBy: map[*ledger.Entry]bool{}}
	if !entry.Filler {
		entry.Round = FirstRound(s, entry.Candidates)
		TakeTurn(s.Waiters, job.Waiter)
	}
	w.waiting = append(w.waiting, job)
	SpaceTurns(w.snapshot().Waiters)
	return job
}

func (j *modelJob) bookedOn(uuid string) int64 { return j.ShareOn(uuid).Bytes }

func (w *world) lingering(uuid string) int64 {
	var sum int64
	for _, job := range w.ended {
		if job.bookedOn(uuid) > 0 && job.freedAt.After(w.now) {
			sum += job.held
		}
	}
	return sum
}

// promised is what the GPU would hold if every job filled its booking.
func (w *world) promised(uuid string) int64 {
	sum := w.outsiders[uuid] + w.lingering(uuid)
	for _, job := range w.running {
		sum += job.bookedOn(uuid)
	}
	return sum
}

func (w *world) snapshot() Snapshot {
	s := Snapshot{Now: w.now, GPUs: map[string]*GPU{}}
	for _, uuid := range w.gpus {
		g := &GPU{Usable: gpuSize, Free: gpuSize - w.outsiders[uuid] - w.lingering(uuid)}
		g.Idle, g.DesktopLimit, g.HasOutsider = g.Free == gpuSize, 512*units.MiB, w.outsiders[uuid] > 0
		for _, job := range w.running {
			if booked := job.bookedOn(uuid); booked > 0 {
				g.Free -= job.held
				seen := Job{Entry: job.Entry, Bytes: booked, Unattributed: job.OtherNamespace}
				if !job.OtherNamespace {
					seen.HeldLow, seen.HeldHigh = job.held, job.held
				}
				g.Jobs = append(g.Jobs, seen)
			}
		}
		for _, job := range w.ended {
			if job.bookedOn(uuid) > 0 && w.now.Sub(job.endedAt) < ledger.KeepEnded {
				g.Ended = append(g.Ended, job.ShareOn(uuid))
			}
		}
		s.GPUs[uuid] = g
	}
	for _, job := range w.running {
		s.Jobs = append(s.Jobs, job.Entry)
	}
	for _, job := range w.waiting {
		s.Waiters = append(s.Waiters, job.Waiter)
	}
	return s
}

func aheadIn(order []Waiter, job *modelJob) []Waiter {
	return order[:max(0, slices.IndexFunc(order, func(w Waiter) bool { return w.Entry == job.Entry }))]
}

// admit starts those whom the rule admits, on this snapshot of the world.
func (w *world) admit(s Snapshot) (started []*modelJob) {
	order := InOrder(s)
	for _, job := range w.waiting {
		for _, other := range aheadIn(order, job) {
			if other.UID != job.UID {
				job.outrankedBy[other.Entry] = true
			}
		}
	}
	result := Decide(s)
	decisions := result.Decisions
	var slots map[string]ledger.Slot
	if w.timed {
		slots = Promises(result)
	}
	w.pass(time.Millisecond)
	w.waiting = slices.DeleteFunc(w.waiting, func(job *modelJob) bool {
		if job.Displaces = decisions[job.ID].Displaces; decisions[job.ID].Status == Displacing {
			return false
		}
		for _, share := range decisions[job.ID].Shares {
			job.Booked = append(job.Booked, s.GPUs[share.UUID].Booked(share))
		}
		if job.Booked != nil {
			job.OverCap, job.Displaces = nil, nil
			if job.State, job.Started, started = ledger.Running, w.now, append(started, job); job.TimeLimit > 0 {
				job.EndsBy = w.now.Add(job.TimeLimit)
			}
		} else if w.timed {
			decisions[job.ID].Remember(&job.Record, w.now, false)
			if !job.Slot.At.IsZero() && !job.Stopped && len(result.after.Jobs) == len(s.Jobs) && !SlotHolds(result, job.Waiter) {
				job.Slot, w.withdrawn = ledger.Slot{}, w.withdrawn+1
			}
		}
		if slot, promised := slots[job.ID]; promised {
			job.Slot, job.StartsBy = slot, slot.At.Add(StartTime)
		}
		return job.Booked != nil
	})
	w.running = append(w.running, started...)
	for _, filler := range w.running {
		if filler.Filler && filler.YieldsBy.IsZero() && slices.ContainsFunc(w.waiting, func(job *modelJob) bool { return slices.Contains(job.Displaces, filler.ID) }) {
			filler.YieldsBy = w.now.Add(fillerGrace)
		}
	}
	return started
}

// settle runs the rule once more after a start, as waiters do, since a start changes the order, and only then does it make promises.
func (w *world) settle() []*modelJob {
	started := w.admit(w.snapshot())
	if len(started) > 0 && len(w.waiting) > 0 {
		started = append(started, w.settle()...)
	}
	return started
}

// run starts a job that must fit at once, and has it fill its booking.
func (w *world) run(user int, gib int64, gpus ...string) *modelJob {
	job := w.arrive(user, gib, 1, gpus...)
	w.settle()
	job.held = job.Booked[0].Bytes
	return job
}

func (w *world) end(job *modelJob, linger time.Duration) {
	before := w.snapshot()
	job.endedAt, job.freedAt = w.now, w.now.Add(linger)
	w.running = slices.DeleteFunc(w.running, func(other *modelJob) bool { return other == job })
	w.ended = append(slices.DeleteFunc(w.ended, func(old *modelJob) bool { return w.now.Sub(old.endedAt) > time.Minute }), job)
	if job.Filler {
		return // it is nobody's blocker
	}
	after := w.snapshot()
	before.setFillersAside()
	after.setFillersAside()
	for _, waiting := range w.waiting {
		if blockers, _ := before.blockers(waiting.Waiter); slices.Contains(blockers, job.ID) {
			_, overtaken := after.blockers(waiting.Waiter)
			Decision{Overtaken: overtaken}.Remember(&waiting.Record, w.now, true)
		}
	}
}

func (j *modelJob) isRunning() bool { return j.Booked != nil && j.endedAt.IsZero() }

func (j *modelJob) before(other *modelJob) bool { return Compare(j.Entry, other.Entry) < 0 }

// isAhead is the order as the manual states it.
func (j *modelJob) isAhead(of *modelJob) bool {
	return j.before(of) || j.Booked != nil && j.Started.Before(of.Arrived)
}
