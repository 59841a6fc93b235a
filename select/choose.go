package selector

import (
	"cmp"
	"slices"

	"vramrun/internal/ledger"
)

// searchBudget covers every way to pick from 16 GPUs. Past it, the best set so far stands.
const searchBudget = 1 << 16

// choose picks the waiter's GPUs, or returns nil and whose hold was in the way.
func choose(s state, w waiter, holds []*hold) (grant []ledger.Share, yieldsTo string) {
	var fitting []ledger.Share
	for _, option := range w.options {
		if s.cards[option.UUID].fits(option) {
			fitting = append(fitting, option)
		}
	}
	if len(fitting) < w.count {
		return nil, ""
	}
	slices.SortStableFunc(fitting, func(a, b ledger.Share) int {
		if w.pack {
			a, b = b, a
		}
		return cmp.Compare(s.cards[b.UUID].room(), s.cards[a.UUID].room())
	})

	search := setSearch{state: s, waiter: w, holds: holds, lost: make([]int, len(holds)), budget: searchBudget}
	search.extend(fitting)
	if search.best == nil {
		return nil, search.yieldsTo
	}
	// The command gets its GPUs in the order in which they were named.
	return slices.DeleteFunc(slices.Clone(w.options), func(option ledger.Share) bool {
		return !slices.Contains(search.best, option)
	}), ""
}

// setSearch tries the sets of GPUs that the holds allow, in the policy's order.
type setSearch struct {
	state  state
	waiter waiter
	holds  []*hold
	budget int

	chosen []ledger.Share
	lost   []int // for each hold, the GPUs that chosen would cost it

	best      []ledger.Share
	bestScore score
	yieldsTo  string
}

// score is how badly a set goes together: by models, then by its longest and total distance.
type score [3]int

func (s *setSearch) extend(candidates []ledger.Share) {
	missing := s.waiter.count - len(s.chosen)
	current := s.score()
	if s.best != nil && slices.Compare(current[:], s.bestScore[:]) >= 0 {
		return // more GPUs never improve a score
	}
	if missing == 0 {
		s.best, s.bestScore = slices.Clone(s.chosen), current
		return
	}
	for i := 0; i <= len(candidates)-missing && s.budget > 0; i++ {
		s.budget--
		if s.charge(candidates[i], 1) {
			s.chosen = append(s.chosen, candidates[i])
			s.extend(candidates[i+1:])
			s.chosen = s.chosen[:len(s.chosen)-1]
		}
		s.charge(candidates[i], -1)
	}
}

// charge adds or removes the option's losses, and reports whether every hold can bear them.
func (s *setSearch) charge(option ledger.Share, sign int) bool {
	c, allowed := s.state.cards[option.UUID], true
	for i, h := range s.holds {
		if h.loses(option.UUID, h.cost(c, s.waiter, option)) {
			s.lost[i] += sign
		}
		if s.lost[i] > h.slack {
			allowed = false
			s.yieldsTo = cmp.Or(s.yieldsTo, h.id)
		}
	}
	return allowed
}

// score is zero for other waiters, which choose for themselves when they wake.
func (s *setSearch) score() score {
	var total score
	if s.waiter.id != s.state.focus {
		return total
	}
	for i, a := range s.chosen {
		newModel := i > 0
		for _, b := range s.chosen[:i] {
			newModel = newModel && s.state.cards[a.UUID].name != s.state.cards[b.UUID].name
			distance := s.state.distance[pairOf(a.UUID, b.UUID)]
			total[1], total[2] = max(total[1], distance), total[2]+distance
		}
		if newModel {
			total[0]++
		}
	}
	return total
}

func pairOf(a, b string) [2]string { return [2]string{min(a, b), max(a, b)} }
