package rule

import (
	"cmp"
	"math"
	"slices"

	"vramrun/internal/ledger"
)

// A waiter's Cap is the most GPUs that its user may have booked once it has started. A user's waiters get
// that allowance in their order, as all waiters get memory: a later one takes only what an earlier one can spare.

// roundingError lets ten tenths make one GPU.
const roundingError = 1e-6

// BookedBy is how many GPUs the user's jobs have booked. Fillers are beyond the cap.
func BookedBy(uid int, jobs []*ledger.Entry) (gpus float64) {
	for _, job := range jobs {
		if job.UID == uid && !job.Filler {
			gpus += job.BookedGPUs()
		}
	}
	return gpus
}

// Within reports whether so many GPUs are within an allowance.
func Within(gpus, allowance float64) bool { return gpus <= allowance+roundingError }

// Affordable returns the candidates of which any count are within the allowance, and the most that they could take of it.
// It returns none if there are too few. They differ only where GPUs differ in size, and then the larger GPUs are kept.
func Affordable(candidates []ledger.Share, count int, allowance float64) (kept []ledger.Share, most float64) {
	sorted := slices.SortedStableFunc(slices.Values(candidates), func(a, b ledger.Share) int { return cmp.Compare(a.Fraction(), b.Fraction()) })
	for end := len(sorted); end >= count; end-- {
		if most = ledger.GPUsOf(sorted[end-count : end]...); Within(most, allowance) {
			return sorted[:end], most
		}
	}
	return nil, 0
}

// hasCap is false inside an outer job, whose booking has been counted.
func (s *Snapshot) hasCap(w Waiter) bool { return w.Cap > 0 && !s.Nested }

// capLeft is what the user's jobs and outsiders leave of the waiter's cap.
func (s *Snapshot) capLeft(w Waiter) float64 {
	return w.Cap - BookedBy(w.UID, s.Jobs) - s.outside()[w.UID]
}

// affordableNow leaves out the user's other waiters.
func (s *Snapshot) affordableNow(w Waiter) (kept []ledger.Share, most float64) {
	return Affordable(s.mayClose(w), w.Count, s.capLeft(w))
}

// mayClose returns the waiter's candidates. A guess closes its GPUs to other users, so a user's guesses keep to as many GPUs as the cap has.
func (s *Snapshot) mayClose(w Waiter) []ledger.Share {
	if !w.Guessed {
		return w.Candidates
	}
	closed := map[string]bool{}
	for _, job := range s.Jobs {
		for _, share := range job.Booked {
			if job.Guessed && job.UID == w.UID {
				closed[share.UUID] = true
			}
		}
	}
	if len(closed) == 0 || Within(float64(len(closed)+w.Count), w.Cap) {
		return w.Candidates
	}
	return slices.DeleteFunc(slices.Clone(w.Candidates), func(share ledger.Share) bool { return !closed[share.UUID] })
}

// affordsSlot reports whether the cap would let the waiter use its slot.
func (s *Snapshot) affordsSlot(w Waiter) bool {
	if !s.hasCap(w) {
		return true
	}
	kept, _ := s.affordableNow(w)
	return !slices.ContainsFunc(w.Slot.UUIDs, func(uuid string) bool { return !hasShareOn(kept, uuid) })
}

func hasShareOn(shares []ledger.Share, uuid string) bool {
	return slices.ContainsFunc(shares, func(share ledger.Share) bool { return share.UUID == uuid })
}

// isCapped reports whether so many candidates are over the cap that the waiter can't start.
func isCapped(w *ledger.Record, overCap []string) bool {
	return len(overCap) > 0 && len(w.Candidates)-len(overCap) < w.Count
}

// capped is the decision for such a waiter.
func capped(w Waiter, place int) Decision {
	d := Decision{Status: Capped, Place: place}
	if w.Stopped {
		d.Status = Stopped
	}
	for _, share := range w.Candidates {
		d.OverCap = append(d.OverCap, share.UUID)
	}
	return d
}

// allowance is what one user's waiters have taken of the cap so far, in one run of the rule.
type allowance struct {
	// promised is for the waiters with slots, wherever they are in the order, and kept for the others that wait only for memory.
	promised map[string]float64
	kept     float64
	// spare is how much later waiters may take, and still let every capped one start when the jobs ahead of it have ended.
	spare float64
}

// allowances are by user, for those with a cap.
type allowances map[int]*allowance

func (s *Snapshot) allowances() allowances {
	all := allowances{}
	for _, w := range s.Waiters {
		if !s.hasCap(w) {
			continue
		}
		if all[w.UID] == nil {
			all[w.UID] = &allowance{promised: map[string]float64{}, spare: math.Inf(1)}
		}
		if s.hasSlot(w) {
			_, all[w.UID].promised[w.ID] = s.affordableNow(w)
		}
	}
	return all
}

func (a *allowance) allPromised() (gpus float64) {
	for _, promised := range a.promised {
		gpus += promised
	}
	return gpus
}

// overCap returns the UUIDs of the candidates that the waiter may not take now, and the most that it could take with the rest.
func (all allowances) overCap(s *Snapshot, w Waiter) (uuids []string, most float64) {
	if !s.hasCap(w) {
		return nil, 0
	}
	a, left := all[w.UID], s.capLeft(w)
	if _, hasSlot := a.promised[w.ID]; !hasSlot {
		left = min(left-a.allPromised()-a.kept, a.spare)
	}
	kept, most := Affordable(s.mayClose(w), w.Count, left)
	for _, share := range w.Candidates {
		if !hasShareOn(kept, share.UUID) {
			uuids = append(uuids, share.UUID)
		}
	}
	return uuids, most
}

// note takes from the user's later waiters what this one needs. One that is stopped, or blocked by outsiders, needs nothing.
func (all allowances) note(s *Snapshot, w Waiter, d Decision, most float64) {
	if !s.hasCap(w) {
		return
	}
	a := all[w.UID]
	_, hasSlot := a.promised[w.ID]
	switch {
	case hasSlot && d.Status == Admitted:
		delete(a.promised, w.ID)
	case hasSlot:
	case d.Status == Admitted:
		a.spare -= ledger.GPUsOf(d.Shares...)
	case d.Status == Queued || d.Status == Expired:
		a.kept, a.spare = a.kept+most, a.spare-most
	case d.Status == Capped && !w.ServerTaken && s.couldAfford(w) && len(possible(s.candidates(w))) >= w.Count:
		passers := slices.DeleteFunc(slices.Clone(s.Jobs), w.isBehind)
		_, need := Affordable(w.Candidates, w.Count, w.Cap)
		a.spare = min(a.spare, w.Cap-s.outside()[w.UID]-need-BookedBy(w.UID, passers)-a.allPromised())
	}
}

// couldAfford reports whether the waiter would be within the cap once all its user's jobs had ended.
func (s *Snapshot) couldAfford(w Waiter) bool {
	kept, _ := Affordable(w.Candidates, w.Count, w.Cap-s.outside()[w.UID])
	return kept != nil
}

func without(candidates []candidate, uuids []string) []candidate {
	return slices.DeleteFunc(candidates, func(c candidate) bool { return slices.Contains(uuids, c.UUID) })
}
