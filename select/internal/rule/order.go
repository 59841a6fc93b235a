package rule

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"vramrun/internal/ledger"
)

// Users take turns by rounds. Each of a user's waiters is two rounds after the
// one before, and a newcomer joins one round after the head of the queue:
// between the first and second waiters of a user with many. A round that has
// reached the head gets no newcomers, so every round ends.
const turnLength = 2

// Compare gives the order of the queue. A job keeps its place in it when it starts.
func Compare(a, b *ledger.Entry) int {
	return cmp.Or(cmp.Compare(a.Round, b.Round), a.Arrived.Compare(b.Arrived), cmp.Compare(a.ID, b.ID))
}

// FirstRound returns the round in which a newcomer with these candidates joins the queue.
func FirstRound(s Snapshot, candidates []ledger.Share) int64 {
	decisions := Decide(s).Decisions
	s.GPUs = maps.Clone(s.GPUs)
	s.setFillersAside()
	head, last, firstCapped := int64(-1), int64(-1), int64(-1)
	for _, w := range s.Waiters {
		if !slices.ContainsFunc(w.Candidates, func(theirs ledger.Share) bool {
			return slices.ContainsFunc(candidates, func(ours ledger.Share) bool { return ours.UUID == theirs.UUID })
		}) {
			continue
		}
		last = max(last, w.Round)
		// One that lets others pass may stay for days, so it doesn't count as the head.
		status := decisions[w.ID].Status
		if status == Capped && (firstCapped < 0 || w.Round < firstCapped) {
			firstCapped = w.Round
		}
		if _, passed := s.jobsAround(w); status != Queued && status != Admitted && status != Displacing && len(passed) > 0 {
			continue
		}
		if head < 0 || w.Round < head {
			head = w.Round
		}
	}
	switch {
	case head >= 0:
		return head + 1
	case firstCapped >= 0:
		return firstCapped + 1 // and not behind the whole of a capped user's sweep
	default:
		return last + 1
	}
}

// SpaceTurns moves each waiter a full turn behind its user's previous one, which
// it may not have seen, or which has gone ahead of it. The waiters are in order of arrival.
func SpaceTurns(waiters []Waiter) {
	previous := map[int]int64{}
	for _, w := range slices.SortedStableFunc(slices.Values(waiters), compareOwn) {
		if w.Filler {
			continue // fillers take no turns, and all stay in round 0
		}
		if round, waits := previous[w.UID]; waits {
			w.Round = max(w.Round, RoundAfter(round))
		}
		previous[w.UID] = w.Round
	}
}

// RoundAfter returns the earliest round for a waiter whose user has another in this one.
func RoundAfter(round int64) int64 { return round + turnLength }

// isBehind reports whether the job is ahead of the waiter, as opposed to having passed it.
func (w Waiter) isBehind(job *ledger.Entry) bool {
	return job.Started.Before(w.Arrived) || Compare(job, w.Entry) < 0
}

// jobsAround sorts the jobs on the waiter's GPUs, or with its MPS daemon, into those ahead of it and those that passed it.
func (s *Snapshot) jobsAround(w Waiter) (ahead, passed []*ledger.Entry) {
	jobs := Rivals(w.Entry, s.Jobs)
	for _, share := range w.Candidates {
		for _, job := range s.GPUs[share.UUID].Jobs {
			jobs = append(jobs, job.Entry)
		}
	}
	for _, job := range jobs {
		if w.isBehind(job) {
			ahead = append(ahead, job)
		} else {
			passed = append(passed, job)
		}
	}
	return ahead, passed
}

// blockers returns the Blockers and Overtaken of the waiter's Decision.
func (s *Snapshot) blockers(w Waiter) (ids []string, overtaken bool) {
	ahead, passed := s.jobsAround(w)
	if len(ahead) == 0 && len(passed) > 0 {
		return []string{slices.MinFunc(passed, func(a, b *ledger.Entry) int { return a.Started.Compare(b.Started) }).ID}, true
	}
	for _, job := range ahead {
		if !slices.Contains(ids, job.ID) {
			ids = append(ids, job.ID)
		}
	}
	return ids, false
}

// passers returns the Passers of the waiter's Decision. Its own user's jobs don't count.
func (s *Snapshot) passers(w Waiter) (started []time.Time) {
	for _, job := range s.Jobs {
		if job.UID != w.UID && job.Started.After(w.LastPassed) && job.Started.Before(s.Now) && !w.isBehind(job) {
			started = append(started, job.Started)
		}
	}
	return started
}
