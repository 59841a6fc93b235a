package selector

import (
	"cmp"
	"context"
	"slices"
	"time"

	"vramrun/internal/ledger"
	"vramrun/internal/units"
	"vramrun/select/internal/rule"
)

// evaluation is one run of the rule for a request, with what was read for it.
type evaluation struct {
	*reader
	rule.Result
	// before has the GPUs without the waiters that the Result admits.
	before map[string]*rule.GPU
	self   rule.Waiter
	mine   rule.Decision
	// outside is from outsideByUser.
	outside map[int]float64
	// slots can be promised to these waiters now.
	slots map[string]ledger.Slot
	// heldBy names the site's rule that keeps the request waiting, if one does, and whyHeld says how.
	heldBy, whyHeld string
	// readAt is when the last figure came in, by the system's clock.
	readAt time.Time
}

// accuracy says what must be exact in an evaluation, besides the request's own
// admission: that of the other waiters, and the figures for a message.
type accuracy struct{ others, message bool }

// evaluate runs the rule, and asks for as few process lists as give the right answer.
//
// With no list, a GPU's used memory is taken for its jobs', up to their
// bookings. That is the most room there could be. Whichever GPUs the answer then
// depends on are listed, and the rule runs again.
func (a *acquisition) evaluate(ctx context.Context, r *reader, exact accuracy) *evaluation {
	self := r.waiters[slices.IndexFunc(r.waiters, func(w rule.Waiter) bool { return w.ID == a.request.ID })]
	outside := r.outsideByUser(ctx)
	if !self.Filler {
		self.Outside = outside[self.UID]
	}
	for {
		s := r.snapshot(ctx)
		s.Self, s.Distances = self.ID, r.distances(ctx, s.GPUs, self)
		r.addLoads(ctx, s.GPUs, self)
		result := rule.Decide(s)
		e := &evaluation{reader: r, Result: result, before: s.GPUs, self: self, outside: outside, mine: result.Decisions[self.ID], readAt: time.Now()}
		if !e.refineInputs(ctx, exact, a.seenOutside) {
			for uuid, g := range s.GPUs {
				a.seenOutside[uuid] = max(a.seenOutside[uuid], g.Outsiders())
			}
			if ahead, _ := r.unreadAhead(self.Entry); e.mine.Place > 0 {
				e.mine.Place += ahead
			}
			a.sortAsNamed(e.mine.Shares)
			e.slots = rule.Promises(result)
			e.heldBy, e.whyHeld = a.heldBy(ctx, e)
			return e
		}
	}
}

// refineInputs lists the GPUs that the evaluation depends on, and reports whether it must be run again.
func (e *evaluation) refineInputs(ctx context.Context, exact accuracy, seenOutside map[string]int64) (refined bool) {
	for _, share := range e.mine.Shares {
		refined = e.displacing() && e.refine(ctx, share.UUID) || e.admitted() && e.confirm(ctx, share, seenOutside[share.UUID]) || refined
	}
	if refined {
		return true
	}
	// A reservation depends on all the waiter's GPUs. Packing wants the least room, which the estimate can't tell.
	all := e.Passing || e.self.Pack && e.admitted()
	for uuid, g := range e.before {
		someoneStarts := len(e.GPUs[uuid].Jobs) > len(g.Jobs)
		if all || someoneStarts && (exact.others || e.admitted()) || !e.admitted() && g.Outsiders() >= smallestContext {
			refined = e.refine(ctx, uuid) || refined
		}
	}
	return refined || exact.message && !e.admitted() && e.refine(ctx, e.bottleneck().UUID)
}

func (e *evaluation) admitted() bool { return e.mine.Status == rule.Admitted }

// ownsGPU reports whether a share is a whole GPU, as opposed to all of an outer job's part of one.
func (e *evaluation) ownsGPU(share ledger.Share) bool {
	return share.Whole && (e.outer == nil || e.outer.ShareOn(share.UUID).Whole)
}

// bottleneck is the candidate that keeps the request waiting: for n GPUs, the nth nearest to fitting.
func (e *evaluation) bottleneck() ledger.Share {
	nearness := func(share ledger.Share) int64 {
		switch g := e.GPUs[share.UUID].SeenBy(e.self); {
		case g.Unusable:
			return -units.MaxBytes
		case g.Fits(share):
			return units.MaxBytes + g.Room()
		default:
			return g.Room()
		}
	}
	shares := slices.Clone(e.self.Candidates)
	slices.SortStableFunc(shares, func(a, b ledger.Share) int { return cmp.Compare(nearness(b), nearness(a)) })
	return shares[e.self.Count-1]
}
