package rule

import (
	"cmp"
	"math"
	"slices"
	"time"
)

const (
	// passesPerGPU is how many later jobs may go ahead of a waiter, for each GPU that its user holds.
	passesPerGPU = 8
	// longestDelay is how long after a waiter's arrival its user's shorter jobs may still go ahead of it.
	// It is as long as a long run, since waiters whose delays reach it are not told apart.
	longestDelay = 3 * 24 * time.Hour
)

// InOrder returns the waiters in the order in which the rule takes them: those
// whose slots have come, those for whom fillers are stopping, then by what their users hold, and then by turns.
func InOrder(s Snapshot) []Waiter {
	waiters := slices.SortedFunc(slices.Values(s.Waiters), func(a, b Waiter) int { return Compare(a.Entry, b.Entry) })
	rank := s.holdings(waiters)
	for _, w := range waiters {
		if s.isDue(w) {
			rank[w.ID] = -1 - s.Now.Sub(w.Slot.At).Seconds()
		} else if len(w.Displaces) > 0 {
			rank[w.ID] = -0.5
		}
	}
	slices.SortStableFunc(waiters, func(a, b Waiter) int { return cmp.Compare(rank[a.ID], rank[b.ID]) })
	return waiters
}

// holdings gives, for each waiter, how many GPUs its user will hold once the user's earlier
// waiters have started. For one that has been passed too often it is 0, so that nobody starves.
func (s *Snapshot) holdings(byTurn []Waiter) map[string]float64 {
	ranks, held, asked := map[string]float64{}, map[int]float64{}, map[int]float64{}
	for _, job := range s.Jobs {
		held[job.UID] += job.BookedGPUs()
	}
	for uid, gpus := range s.outside() {
		held[uid] += gpus
	}
	for _, w := range byTurn {
		if ranks[w.ID] = held[w.UID] + asked[w.UID]; len(w.Candidates) > 0 && !w.Stopped && !w.Blocked {
			asked[w.UID] += float64(w.Count) * w.Candidates[0].Fraction()
		}
	}
	// A user's waiters keep their order, so it takes the earlier ones along.
	overdue := map[int]bool{}
	for _, w := range slices.Backward(byTurn) {
		if overdue[w.UID] = overdue[w.UID] || float64(w.Passed) >= passesPerGPU*max(1, math.Ceil(held[w.UID])); overdue[w.UID] {
			ranks[w.ID] = 0
		}
	}
	return ranks
}

// outside is how many GPUs each user holds without vramrun: the most that one of its waiters has seen.
func (s *Snapshot) outside() (gpus map[int]float64) {
	for _, w := range s.Waiters {
		if w.Outside > gpus[w.UID] && !w.Stopped {
			if gpus == nil {
				gpus = map[int]float64{}
			}
			gpus[w.UID] = w.Outside
		}
	}
	return gpus
}

// delay is how long after its arrival its user's later jobs may still go ahead of it: the GPU time that it may take.
func (w Waiter) delay() time.Duration {
	if w.TimeLimit <= 0 {
		return longestDelay
	}
	return min(min(w.TimeLimit, longestDelay)*time.Duration(min(w.Count, len(w.Candidates))), longestDelay)
}

// compareOwn gives the order of one user's waiters: --first, and then by arrival plus delay.
func compareOwn(a, b Waiter) int {
	switch {
	case a.First && b.First:
		return a.Arrived.Compare(b.Arrived)
	case a.First:
		return -1
	case b.First:
		return 1
	}
	return a.Arrived.Add(a.delay()).Compare(b.Arrived.Add(b.delay()))
}

// TakeTurn gives a newcomer the turn of the first of its user's waiters that it goes ahead of, and returns that one's id, or "".
func TakeTurn(waiters []Waiter, newcomer Waiter) (displaced string) {
	for _, w := range slices.SortedStableFunc(slices.Values(waiters), compareOwn) {
		if w.UID == newcomer.UID && !w.Filler && compareOwn(newcomer, w) < 0 {
			newcomer.Round = min(newcomer.Round, w.Round)
			return w.ID
		}
	}
	return ""
}
