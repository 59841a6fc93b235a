package rule

import (
	"cmp"
	"slices"

	"vramrun/internal/ledger"
)

// searchBudget covers every way to pick from 16 GPUs. Past it, the best set so far is taken.
const searchBudget = 1 << 16

// choose picks the waiter's GPUs, or returns nil and the waiter whose reservation was in the way.
func (s *Snapshot) choose(w Waiter, candidates []candidate, reservations []*reservation, backfill *backfill, fillers *fillers) (shares []ledger.Share, yieldsTo string) {
	fitting := slices.DeleteFunc(slices.Clone(candidates), func(c candidate) bool { return !c.gpu.Fits(c.Share) })
	if len(fitting) < w.Count {
		return nil, ""
	}
	if s.isDue(w) {
		reservations = nil
	} else if w.TimeLimit > 0 {
		backfill.update(reservations)
	}
	var tolls map[string]toll
	if fillers != nil {
		tolls = map[string]toll{}
		for _, c := range fitting {
			tolls[c.UUID] = fillers.toll(w, c, s.Now)
		}
	}
	sortByPolicy(w, fitting, tolls)

	search := setSearch{snapshot: s, waiter: w, tolls: tolls, reservations: reservations, lost: make([]int, len(reservations)), budget: searchBudget}
	if search.extend(nil, fitting); search.best == nil {
		return nil, search.yieldsTo
	}
	for _, c := range candidates {
		if slices.Contains(search.best, c) {
			shares = append(shares, c.Share)
		}
	}
	return shares, ""
}

// setSearch tries the sets of GPUs that the reservations allow, in the policy's order.
type setSearch struct {
	snapshot     *Snapshot
	waiter       Waiter
	tolls        map[string]toll
	reservations []*reservation
	lost         []int // for each reservation, the GPUs that the set being tried would cost it
	budget       int

	best      []candidate
	bestScore score
	yieldsTo  string
}

// score is how badly a set goes together: by its doubtful GPUs, the fillers that it stops, its models, and then its longest and total distance.
type score [5]int

// extend tries each way to complete the chosen set from the rest.
func (s *setSearch) extend(chosen, rest []candidate) {
	missing := s.waiter.Count - len(chosen)
	current := s.score(chosen)
	if s.best != nil && slices.Compare(current[:], s.bestScore[:]) >= 0 {
		return // more GPUs never improve a score
	}
	if missing == 0 {
		s.best, s.bestScore = slices.Clone(chosen), current
		return
	}
	for i := 0; i <= len(rest)-missing && s.budget > 0; i++ {
		s.budget--
		if s.charge(rest[i], 1) {
			s.extend(append(chosen, rest[i]), rest[i+1:])
		}
		s.charge(rest[i], -1)
	}
}

// charge adds or removes the losses that a candidate causes, and reports whether every reservation can bear them.
func (s *setSearch) charge(c candidate, sign int) bool {
	allowed := true
	for i, r := range s.reservations {
		if r.loses(s.waiter, c) {
			s.lost[i] += sign
		}
		if s.lost[i] > r.slack {
			allowed = false
			s.yieldsTo = cmp.Or(s.yieldsTo, r.waiter.ID)
		}
	}
	return allowed
}

// score is zero for other waiters, which choose for themselves when they wake.
func (s *setSearch) score(chosen []candidate) (total score) {
	if s.waiter.ID != s.snapshot.Self {
		return total
	}
	for i, a := range chosen {
		newModel := i > 0
		for _, b := range chosen[:i] {
			newModel = newModel && a.gpu.Name != b.gpu.Name
			distance := s.snapshot.Distances[Pair(a.UUID, b.UUID)]
			total[3], total[4] = max(total[3], distance), total[4]+distance
		}
		if a.gpu.Doubtful {
			total[0]++
		}
		if total[1] += int(s.tolls[a.UUID][0]); newModel {
			total[2]++
		}
	}
	return total
}

// Pair is the key in Snapshot.Distances for two UUIDs.
func Pair(a, b string) [2]string { return [2]string{min(a, b), max(a, b)} }
