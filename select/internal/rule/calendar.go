package rule

import (
	"slices"
	"time"

	"vramrun/internal/ledger"
)

// Times in a calendar count from the snapshot's Now.
const (
	// never is later than any limit, and can be added to one.
	never = 50 * 365 * 24 * time.Hour
	// exitTime is how long after its limit a job's memory may still be there.
	exitTime = 2 * time.Second
	// StartTime is how long a waiter may take to start once there is room for it.
	StartTime = 3 * time.Second
)

// span is memory that is taken on one GPU for a time.
type span struct {
	from, until time.Duration
	bytes       int64
	// owner is set for a slot: it is the waiter that was promised this time.
	owner *ledger.Entry
}

// calendar is what will be taken on each GPU, by UUID. It knows nothing of batches, so a guessed size takes all of a GPU.
type calendar map[string][]span

// newCalendar has the jobs that run now, each until the time that end gives.
func newCalendar(s *Snapshot, end func(*ledger.Entry) time.Duration) calendar {
	c := make(calendar, len(s.GPUs))
	for uuid, g := range s.GPUs {
		for _, job := range g.Jobs {
			bytes := max(job.Size(), 1)
			if job.Guessed {
				bytes = max(bytes, g.Usable)
			}
			c[uuid] = append(c[uuid], span{until: end(job.Entry), bytes: bytes})
		}
	}
	return c
}

// timeLeft is how long a job may still hold its memory. It reports false for one that
// has no limit, is past it, or has lost the vramrun that holds it to it: that may end at any moment, or be stopped or unkillable.
func (s *Snapshot) timeLeft(job *ledger.Entry) (time.Duration, bool) {
	left := min(job.EndsBy.Sub(s.Now), never) + exitTime
	return left, !job.EndsBy.IsZero() && left > 0
}

// atLatest is when a job is sure to have gone.
func (s *Snapshot) atLatest(job *ledger.Entry) time.Duration {
	if left, limited := s.timeLeft(job); limited {
		return left
	}
	return never
}

// length is the longest that a waiter will need its memory, from the moment that there is room for it.
func (w Waiter) length() time.Duration {
	if w.TimeLimit <= 0 {
		return never
	}
	return StartTime + min(w.TimeLimit, never) + exitTime
}

// EndsBy is the latest end of a job that is booked at this time, or zero if it has no limit.
func EndsBy(job *ledger.Record, booked time.Time) time.Time {
	if job.TimeLimit <= 0 {
		return time.Time{}
	}
	return booked.Add(StartTime + min(job.TimeLimit, never))
}

// capacity is what the GPU has for jobs.
func (c candidate) capacity() int64 { return c.gpu.Usable - c.gpu.Outsiders() }

// size is what the candidate keeps from others.
func (c candidate) size() int64 {
	if c.Whole || c.gpu.Exclusive || c.gpu.guessing {
		return c.capacity()
	}
	return max(c.Bytes, 1)
}

// fitsIn reports whether the spans never take more than room between these times.
func fitsIn(spans []span, room int64, from, until time.Duration) bool {
	takenAt := func(at time.Duration) (bytes int64) {
		for _, s := range spans {
			if s.from <= at && at < s.until {
				bytes += s.bytes
			}
		}
		return bytes
	}
	return takenAt(from) <= room && !slices.ContainsFunc(spans, func(s span) bool { return from < s.from && s.from < until && takenAt(s.from) > room })
}

// earliest returns the first time from notBefore on at which count of the candidates
// have room for this long, and those candidates. It is never if there is none.
func (c calendar) earliest(candidates []candidate, count int, notBefore, length time.Duration) (time.Duration, []candidate) {
	times := []time.Duration{notBefore}
	for _, candidate := range candidates {
		for _, s := range c[candidate.UUID] {
			if s.until > notBefore && s.until < never {
				times = append(times, s.until)
			}
		}
	}
	slices.Sort(times)
	for _, at := range slices.Compact(times) {
		var free []candidate
		for _, candidate := range candidates {
			if fitsIn(c[candidate.UUID], candidate.capacity()-candidate.size(), at, at+length) {
				if free = append(free, candidate); len(free) == count {
					return at, free
				}
			}
		}
	}
	return never, nil
}

func (c calendar) add(candidates []candidate, from, length time.Duration, owner *ledger.Entry) {
	for _, candidate := range candidates {
		c[candidate.UUID] = append(c[candidate.UUID], span{from, from + length, candidate.size(), owner})
	}
}

// possible returns the candidates that would fit once every job had ended.
func possible(candidates []candidate) []candidate {
	return slices.DeleteFunc(slices.Clone(candidates), func(c candidate) bool { return !c.gpu.fitsWithoutJobs(c.Share) })
}
