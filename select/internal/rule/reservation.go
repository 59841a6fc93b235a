package rule

import (
	"slices"
	"time"

	"vramrun/internal/ledger"
	"vramrun/internal/units"
)

// reservation is the memory that is kept for a waiter from those who would pass it.
type reservation struct {
	waiter Waiter
	// spare has the GPUs on which the waiter will fit when the jobs ahead of it
	// have ended, and how much more others may take there without changing that.
	spare map[string]int64
	// slack is how many of those GPUs it can do without.
	slack int

	// candidates are those on which it could ever fit. By the limits, it can't
	// start sooner than notBefore, nor on any one GPU sooner than freeAt.
	candidates []candidate
	notBefore  time.Duration
	freeAt     map[string]time.Duration
	// openEnded is set if it needs a job gone that has no known end, or yieldsTo a waiter that does.
	openEnded bool
	yieldsTo  string
}

// reserve returns nil for a waiter that no job's end could help.
func reserve(w Waiter, candidates []candidate) *reservation {
	var possible []candidate
	var passedAt []time.Time
	anyShort := false
	for _, c := range candidates {
		if c.gpu.Hidden && w.Blocked {
			return nil // it sees outsiders that can't be seen from here
		}
		if !c.gpu.fitsWithoutJobs(c.Share) {
			continue
		}
		possible = append(possible, c)
		for _, job := range c.gpu.Jobs {
			if !w.isBehind(job.Entry) {
				passedAt, anyShort = append(passedAt, job.Started), anyShort || job.Short
			}
		}
	}
	if len(possible) < w.Count {
		return nil
	}

	// Jobs that passed can be in the way after all: they came while the waiter had
	// no reservation, or they outgrew their bookings. The oldest then count as ahead
	// of it, and nobody else passes, so that its turn comes.
	var cutoff time.Time
	ahead := func(job *ledger.Entry) bool { return w.isBehind(job) || !job.Started.After(cutoff) }
	spare := spareAfter(w, possible, ahead)
	slices.SortFunc(passedAt, time.Time.Compare)
	for i := 0; len(spare) < w.Count; i++ {
		cutoff = passedAt[i]
		spare = spareAfter(w, possible, ahead)
		for uuid := range spare {
			spare[uuid] = 0
		}
	}
	// It keeps one GPU more than it needs, since the job that it waits on may never end.
	r := &reservation{waiter: w, candidates: possible, spare: spare, slack: max(0, len(spare)-w.Count-1)}
	if anyShort { // A GPU that is only lent to a short job is still kept.
		for uuid := range spareAfter(w, possible, func(job *ledger.Entry) bool { return job.Short || ahead(job) }) {
			if _, kept := spare[uuid]; !kept {
				spare[uuid] = 0
			}
		}
	}
	return r
}

// spareAfter returns the GPUs on which w fits once these jobs have gone, and what it leaves of each.
func spareAfter(w Waiter, candidates []candidate, gone func(*ledger.Entry) bool) map[string]int64 {
	spare := map[string]int64{}
	for _, c := range candidates {
		g, outsiders := c.gpu, c.gpu.Outsiders()
		unexplained := g.Usable - g.Free - outsiders
		var staying, unfilled, unattributed int64
		onlyLingering := !g.Hidden && !g.Fits(c.Share)
		for _, job := range g.Jobs {
			unexplained -= job.HeldLow
			if gone(job.Entry) {
				onlyLingering = false
				continue
			}
			if staying += max(job.Size(), 1); keptApart(w.Entry, job.Entry) {
				staying = g.Usable + 1
			}
			unfilled += job.unfilled()
			if job.Unattributed {
				unattributed += job.unfilled()
			}
		}
		if c.Whole || g.Exclusive {
			if staying == 0 {
				spare[c.UUID] = 0
			}
			continue
		}
		countedTwice := max(unattributed, min(unexplained, unfilled))
		if left := g.Usable - outsiders - staying - countedTwice - c.Bytes; left >= 0 {
			if onlyLingering {
				left = 0 // a stream of short jobs would keep memory lingering there for ever
			}
			spare[c.UUID] = left
		}
	}
	return spare
}

// cost is the most that a later waiter's share could take from the reserved room.
// Memory that cannot be attributed counts twice: as booked, and as not free.
func (r *reservation) cost(later Waiter, c candidate) int64 {
	if (c.gpu.Exclusive || c.gpu.viaServer) && !sameDaemon(r.waiter.Entry, later.Entry) || keptApart(r.waiter.Entry, later.Entry) {
		return units.MaxBytes // the two can't share the GPU
	}
	if !c.gpu.Nested && (r.waiter.OtherNamespace || later.OtherNamespace || c.gpu.Unmeasured) {
		return 2 * c.gpu.bytesFor(c.Share)
	}
	return c.gpu.bytesFor(c.Share)
}

// loses reports whether a later waiter's share would cost the reservation that GPU.
func (r *reservation) loses(later Waiter, c candidate) bool {
	left, reserved := r.spare[c.UUID]
	return reserved && r.cost(later, c) > left && !r.goneInTime(later, c.UUID)
}

// take deducts the share of a later waiter that has been admitted.
func (r *reservation) take(later Waiter, c candidate) {
	if r.loses(later, c) {
		delete(r.spare, c.UUID)
		r.slack--
	} else if _, reserved := r.spare[c.UUID]; reserved && !r.goneInTime(later, c.UUID) {
		r.spare[c.UUID] -= r.cost(later, c)
	}
}

// ReservationTimeout is how long memory is kept empty for a waiter while nothing ahead of it ends.
const ReservationTimeout = 30 * time.Minute

// expired reports whether the reservation has timed out. An overtaken waiter's time-out doubles
// with each expiry. Otherwise a stream of long jobs would slip one more in at every expiry, for ever.
func expired(waiter *ledger.Record, now time.Time, overtaken bool) bool {
	const maxDoublings = 12
	timeout := ReservationTimeout
	if overtaken {
		timeout <<= min(max(waiter.Expiries, 0), maxDoublings)
	}
	return now.Sub(waiter.Progress) > timeout
}

// Remember writes into a waiter's record what later runs of the rule must know of this decision.
func (d Decision) Remember(record *ledger.Record, now time.Time, blockerEnded bool) {
	const maxBlockers = 64
	if isCapped(record, record.OverCap) && !isCapped(record, d.OverCap) {
		record.Progress, record.LastPassed = now, now // nothing was kept for it meanwhile, and nobody took its turn
	}
	record.OverCap = d.OverCap
	record.Blocked, record.Blockers = d.Status == Blocked, d.Blockers[:min(len(d.Blockers), maxBlockers)]
	for _, started := range d.Passers {
		if record.Passed++; started.After(record.LastPassed) {
			record.LastPassed = started
		}
	}
	if record.Blocked && now.Sub(record.Progress) > time.Minute {
		record.Progress = now // no memory was kept empty, so the time doesn't count
	} else if blockerEnded {
		if d.Overtaken && expired(record, now, true) {
			record.Expiries++
		}
		record.Progress = now
	}
}
