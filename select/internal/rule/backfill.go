package rule

import (
	"slices"
	"time"

	"vramrun/internal/ledger"
)

// mostPlanned bounds the work of planning. Waiters further back are taken to start no sooner than the last that is planned.
const mostPlanned = 16

// backfill works out how soon each waiter with a reservation could start, so that
// a job with a limit may use the reserved memory until then. It plans only on demand.
type backfill struct {
	snapshot *Snapshot
	plan     calendar
	planned  int
	last     time.Duration
}

// update plans the reservations that are new since the last call. A job or a waiter
// with no limit is taken to end at once, so that nobody is delayed by a guess.
func (b *backfill) update(reservations []*reservation) {
	if b.plan == nil {
		b.plan = newCalendar(b.snapshot, func(job *ledger.Entry) time.Duration {
			if left, limited := b.snapshot.timeLeft(job); limited {
				return left
			}
			return 0
		})
	}
	hasKnownEnd := func(job *ledger.Entry) bool { return b.snapshot.atLatest(job) < never }
	for ; b.planned < len(reservations); b.planned++ {
		r := reservations[b.planned]
		r.openEnded = len(spareAfter(r.waiter, r.candidates, hasKnownEnd)) < r.waiter.Count ||
			slices.ContainsFunc(reservations[:b.planned], func(earlier *reservation) bool { return earlier.openEnded && earlier.waiter.ID == r.yieldsTo })
		if b.planned >= mostPlanned {
			r.notBefore = b.last
			continue
		}
		w := r.waiter
		at, where := b.plan.earliest(r.candidates, w.Count, 0, w.length())
		if where == nil {
			continue
		}
		r.notBefore, b.last = at, max(b.last, at)
		r.freeAt = make(map[string]time.Duration, len(r.candidates))
		for _, c := range r.candidates {
			r.freeAt[c.UUID], _ = b.plan.earliest([]candidate{c}, 1, at, w.length())
		}
		if w.TimeLimit > 0 {
			b.plan.add(where, at, w.length(), nil)
		}
	}
}

// admitted adds a job that starts in this run of the rule to a plan that has been begun.
func (b *backfill) admitted(w Waiter, taken []candidate) {
	if b.plan != nil && w.TimeLimit > 0 {
		b.plan.add(taken, 0, w.length(), nil)
	}
}

// goneInTime reports whether a later waiter would have left the GPU before this one could start there.
// If nobody knows when that is, a short job will do. No more start once it is known, so the waiter waits for one at most.
func (r *reservation) goneInTime(later Waiter, uuid string) bool {
	return later.Short && r.openEnded || later.TimeLimit > 0 && later.length() <= max(r.notBefore, r.freeAt[uuid])
}
