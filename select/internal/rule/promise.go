package rule

import (
	"slices"
	"time"

	"vramrun/internal/ledger"
)

// A "starts by" is kept by a slot: a time on certain GPUs that the waiter publishes. Nobody
// starts or gets a slot who could be in its way, and when it comes its waiter goes first.
// Most waiters start well before their slots.
// A job can still break one: by outgrowing its booking, by being unkillable at its limit, or by sampling too seldom to show what it holds.
const (
	// SlotTimeout is how long a slot outlasts its time, when an outsider or a stuck job is in its way.
	SlotTimeout = time.Minute
	// mostPromised is how far back in the queue promises are made.
	mostPromised = 32
)

// hasSlot reports whether the waiter has a slot that counts. One that is stopped, capped, or blocked by outsiders, holds nobody up.
func (s *Snapshot) hasSlot(w Waiter) bool {
	return s.hadSlot(w) && !w.Stopped && !w.Blocked && s.affordsSlot(w)
}

// hadSlot also counts those, so that no other slot overlaps one that comes back.
func (s *Snapshot) hadSlot(w Waiter) bool {
	return len(w.Slot.UUIDs) > 0 && s.Now.Sub(w.Slot.At) < SlotTimeout
}

func (s *Snapshot) isDue(w Waiter) bool { return s.hasSlot(w) && !w.Slot.At.After(s.Now) }

// promised is the jobs until their limits, and the slots that count. It is nil if there is none.
func (s *Snapshot) promised() calendar {
	if !slices.ContainsFunc(s.Waiters, s.hasSlot) {
		return nil
	}
	return s.withSlots(s.atLatest, s.hasSlot)
}

func (s *Snapshot) withSlots(end func(*ledger.Entry) time.Duration, counts func(Waiter) bool) calendar {
	c := newCalendar(s, end)
	for _, w := range s.Waiters {
		if counts(w) {
			c.add(s.slotCandidates(w), min(max(w.Slot.At.Sub(s.Now), 0), never), w.length(), w.Entry)
		}
	}
	return c
}

// withinPromises returns the waiter's candidates, without those over its cap, and those that have room now but are
// promised to another before it would be done. It names one such other.
func (s *Snapshot) withinPromises(promised calendar, w Waiter, overCap []string) (candidates []candidate, promisedTo string) {
	candidates = slices.DeleteFunc(without(s.candidates(w), overCap), func(c candidate) bool {
		if promised == nil || !c.gpu.Fits(c.Share) || s.keepsPromises(promised, w, c) {
			return false
		}
		spans := promised[c.UUID]
		promisedTo = spans[slices.IndexFunc(spans, func(other span) bool { return other.owner != nil && other.owner != w.Entry })].owner.ID
		return true
	})
	return candidates, promisedTo
}

// keepsPromises reports whether the waiter could start on the candidate now, and be in no other's slot.
// One whose own slot has come yields only to earlier slots, so that two which a stuck job has pushed together don't block each other.
func (s *Snapshot) keepsPromises(promised calendar, w Waiter, c candidate) bool {
	due := s.isDue(w) && slices.Contains(w.Slot.UUIDs, c.UUID)
	spans := slices.DeleteFunc(slices.Clone(promised[c.UUID]), func(other span) bool {
		return other.owner == w.Entry || due && other.owner != nil && !other.owner.Slot.At.Before(w.Slot.At)
	})
	return !slices.ContainsFunc(spans, func(slot span) bool {
		if slot.owner == nil || slot.from >= w.length() {
			return false
		}
		size := c.size()
		if c.gpu.Unmeasured || slot.owner.Namespace != w.Namespace {
			size = min(2*size, c.capacity()) // that waiter will count it as booked, and as not free
		}
		return !fitsIn(spans, c.capacity()-size, slot.from, min(slot.until, w.length()))
	})
}

// start puts a waiter that has been admitted in place of its slot.
func (c calendar) start(w Waiter, taken []candidate) {
	if c == nil {
		return
	}
	for _, uuid := range w.Slot.UUIDs {
		c[uuid] = slices.DeleteFunc(c[uuid], func(s span) bool { return s.owner == w.Entry })
	}
	c.add(taken, 0, w.length(), nil)
}

// SlotHolds reports whether a waiter's slot is clear of outsiders, of every job and of every other slot. A waiter
// asks after it has published one, so of two that race, the later sees the earlier. It asks again for as long as it waits.
func SlotHolds(result Result, w Waiter) bool {
	s := &result.after
	end := func(job *ledger.Entry) time.Duration {
		if _, limited := s.timeLeft(job); !limited && !job.EndsBy.IsZero() && !w.StartsBy.IsZero() {
			return 0 // a promise is not taken back for a job that is late, and may yet go in time
		}
		return s.atLatest(job)
	}
	others := s.withSlots(end, func(other Waiter) bool { return other.Entry != w.Entry && s.hadSlot(other) })
	at := max(w.Slot.At.Sub(s.Now), 0)
	first, _ := others.earliest(possible(s.slotCandidates(w)), len(w.Slot.UUIDs), at, w.length())
	return first == at && s.affordsSlot(w)
}

func (s *Snapshot) slotCandidates(w Waiter) []candidate {
	return slices.DeleteFunc(s.candidates(w), func(c candidate) bool { return !slices.Contains(w.Slot.UUIDs, c.UUID) })
}

// predictable reports whether limits alone decide when the waiter could start on the candidate.
func predictable(w Waiter, c candidate) bool {
	g := c.gpu
	sharedServer := w.MPS.Daemon != "" && !w.MPS.Private && !w.MPS.MultiUser
	countedTwice := !c.Whole && (g.Unmeasured || slices.ContainsFunc(g.Jobs, func(job Job) bool { return job.Unattributed }))
	return !g.Hidden && !g.Nested && !g.Unified && !sharedServer && !countedTwice
}

// Promises returns a slot for each user's next waiter, if the limits make its start certain. While a job is
// starting there are none, since a slot just after its end would be in its way a moment later.
func Promises(result Result) map[string]ledger.Slot {
	s := &result.after
	starting := func(job *ledger.Entry) bool { return job.State != ledger.Running }
	if slices.ContainsFunc(s.Jobs, starting) || !slices.ContainsFunc(s.Jobs, func(job *ledger.Entry) bool { return !job.EndsBy.IsZero() }) {
		return nil
	}
	promised, slots := s.withSlots(s.atLatest, s.hadSlot), map[string]ledger.Slot{}
	// A user gets one at a time. With a slot for each job of a sweep, a colleague with no limit would fit before none.
	served := map[int]bool{}
	for _, w := range s.Waiters {
		served[w.UID] = served[w.UID] || s.hasSlot(w)
	}
	// A slot comes after the planned end of every earlier waiter that could use the GPU, so that it never shuts one out.
	clearAt := map[string]time.Duration{}
	result.schedule(s.atLatest, Waiter.length, func(w Waiter, all []candidate, soonest time.Duration) {
		candidates := slices.DeleteFunc(slices.Clone(all), func(c candidate) bool { return !predictable(w, c) || clearAt[c.UUID] >= never })
		end := soonest + w.length()
		for _, c := range candidates {
			soonest = max(soonest, clearAt[c.UUID])
		}
		for _, c := range all {
			clearAt[c.UUID] = max(clearAt[c.UUID], end)
		}
		// One that the limits would let start now waits for something that they don't tell of.
		if served[w.UID] || w.Blocked || soonest == 0 {
			return
		}
		served[w.UID] = true
		if at, where := promised.earliest(candidates, w.Count, soonest, w.length()); where != nil {
			promised.add(where, at, w.length(), w.Entry)
			slot := ledger.Slot{At: s.Now.Add(at)}
			for _, c := range where {
				slot.UUIDs = append(slot.UUIDs, c.UUID)
			}
			slots[w.ID] = slot
		}
	})
	return slots
}

// schedule places the waiters in order, given when each job ends and how long each waiter runs. It calls placed for those whose start that decides.
func (r Result) schedule(end func(*ledger.Entry) time.Duration, length func(Waiter) time.Duration, placed func(Waiter, []candidate, time.Duration)) {
	s := &r.after
	plan := newCalendar(s, end)
	for _, w := range s.Waiters[:min(len(s.Waiters), mostPromised)] {
		if status := r.Decisions[w.ID].Status; status == Stopped || status == Blocked || status == Capped {
			continue
		}
		candidates := possible(without(s.candidates(w), r.Decisions[w.ID].OverCap))
		at, where := plan.earliest(candidates, w.Count, 0, length(w))
		plan.add(where, at, length(w), nil)
		if where == nil || w.MoreBehind {
			// It, or those unseen behind it, may start on any of these at any time.
			for _, c := range candidates {
				plan[c.UUID] = append(plan[c.UUID], span{until: never, bytes: c.gpu.Usable})
			}
		}
		if where != nil {
			placed(w, candidates, at)
		}
	}
}

// ExpectedStarts returns when each waiter will start if jobs take as long as their earlier runs did, where that is known.
func ExpectedStarts(result Result) map[string]time.Time {
	s, starts := &result.after, map[string]time.Time{}
	guessed := false
	end := func(job *ledger.Entry) time.Duration {
		if left := job.Started.Add(min(job.Typical, never)).Sub(s.Now); job.Typical > 0 && left > 0 {
			guessed = true
			return min(left, s.atLatest(job))
		}
		return s.atLatest(job) // one that has outrun its history may go on for any time
	}
	length := func(w Waiter) time.Duration {
		if w.Typical > 0 {
			return min(w.Typical, w.length())
		}
		return w.length()
	}
	result.schedule(end, length, func(w Waiter, _ []candidate, at time.Duration) {
		if start := s.Now.Add(at); guessed && (w.StartsBy.IsZero() || start.Before(w.StartsBy)) {
			starts[w.ID] = start
		}
		guessed = guessed || w.Typical > 0
	})
	return starts
}
