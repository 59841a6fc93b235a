package selector

import (
	"fmt"
	"slices"
	"time"

	"vramrun/internal/ledger"
	"vramrun/internal/units"
)

const cardSize = 80 * units.GiB

// world is a machine as it really is. The rule sees only its state.
type world struct {
	now       time.Time
	gpus      []string
	outsiders map[string]int64
	running   []*modelJob
	ended     []*modelJob
	waiting   []*modelJob
	arrivals  int
}

type modelJob struct {
	waiter
	user    int
	started time.Time
	booked  []ledger.Share
	// held is the same on each of its GPUs. An ended job's lingers until freedAt.
	held             int64
	endedAt, freedAt time.Time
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
	w.pass(time.Millisecond)
	w.arrivals++
	job := &modelJob{user: user, waiter: waiter{rank: rank{arrived: w.now, id: fmt.Sprint("job", w.arrivals)}, count: count, patience: patience{progress: w.now}}}
	if len(gpus) == 0 {
		gpus = w.gpus
	}
	for _, uuid := range gpus {
		job.options = append(job.options, ledger.Share{UUID: uuid, Bytes: gib * units.GiB, Whole: gib == 0, Usable: cardSize})
	}
	job.round = openingRound(job.options, w.state())
	w.waiting = append(w.waiting, job)

	entries := make([]ledger.Entry, len(w.waiting))
	for i, waiting := range w.waiting {
		entries[i] = ledger.Entry{UID: waiting.user, Live: true, Record: ledger.Record{State: ledger.Waiting, Round: waiting.round}}
	}
	spaceTurns(entries)
	job.round = entries[len(entries)-1].Round
	return job
}

func (j *modelJob) bookedOn(uuid string) int64 {
	share, _ := shareOn(j.booked, uuid)
	return share.Bytes
}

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

func (w *world) state() state {
	s := state{now: w.now, cards: map[string]*card{}}
	for _, uuid := range w.gpus {
		c := &card{usable: cardSize, free: cardSize - w.outsiders[uuid] - w.lingering(uuid)}
		c.quiet = c.free == cardSize
		for _, job := range w.running {
			if booked := job.bookedOn(uuid); booked > 0 {
				c.free -= job.held
				t := tenant{rank: job.rank, started: job.started, booked: booked, unattributed: job.foreign}
				if !job.foreign {
					t.heldLow, t.heldHigh = job.held, job.held
				}
				c.tenants = append(c.tenants, t)
			}
		}
		for _, job := range w.ended {
			if share, booked := shareOn(job.booked, uuid); booked && w.now.Sub(job.endedAt) < ledger.Remembered {
				c.departed = append(c.departed, share)
			}
		}
		s.cards[uuid] = c
	}
	for _, job := range w.waiting {
		s.waiters = append(s.waiters, job.waiter)
	}
	return s
}

// admit starts those whom the rule grants, on this view of the world.
func (w *world) admit(s state) (started []*modelJob) {
	decisions, _ := plan(s)
	w.pass(time.Millisecond)
	w.waiting = slices.DeleteFunc(w.waiting, func(job *modelJob) bool {
		for _, option := range decisions[job.id].grant {
			job.booked = append(job.booked, s.cards[option.UUID].share(option))
		}
		if job.booked != nil {
			job.started, started = w.now, append(started, job)
		}
		return job.booked != nil
	})
	w.running = append(w.running, started...)
	return started
}

func (w *world) settle() []*modelJob { return w.admit(w.state()) }

// run starts a job that must fit at once, and has it fill its booking.
func (w *world) run(user int, gib int64, gpus ...string) *modelJob {
	job := w.arrive(user, gib, 1, gpus...)
	w.settle()
	job.held = job.booked[0].Bytes
	return job
}

func (w *world) end(job *modelJob, linger time.Duration) {
	before := w.state()
	job.endedAt, job.freedAt = w.now, w.now.Add(linger)
	w.running = slices.DeleteFunc(w.running, func(other *modelJob) bool { return other == job })
	w.ended = append(slices.DeleteFunc(w.ended, func(old *modelJob) bool { return w.now.Sub(old.endedAt) > time.Minute }), job)
	after := w.state()
	for _, waiting := range w.waiting {
		if blockers, _ := before.blockers(waiting.waiter); slices.Contains(blockers, job.id) {
			_, overtaken := after.blockers(waiting.waiter)
			waiting.patience = waiting.renewed(w.now, overtaken)
		}
	}
}

func (j *modelJob) isRunning() bool { return j.booked != nil && j.endedAt.IsZero() }

// isAhead is the order as the manual states it.
func (j *modelJob) isAhead(of *modelJob) bool {
	return j.before(of.rank) || j.booked != nil && j.started.Before(of.arrived)
}
