package selector

import (
	"slices"
	"time"

	"vramrun/internal/ledger"
	"vramrun/internal/units"
)

// hold is what a waiter keeps from those who would pass it.
type hold struct {
	id string
	// spare has the GPUs on which the waiter will fit when the jobs ahead of it
	// have ended, and how much more passers may take there without changing that.
	spare map[string]int64
	// slack is how many of those GPUs it can do without.
	slack int
	// foreign is set if it can attribute no passer's memory.
	foreign bool
	mps     mpsUse
}

// newHold returns nil for a waiter that no job's end could help.
func newHold(s state, w waiter) *hold {
	var possible []ledger.Share
	var passed []time.Time
	for _, option := range w.options {
		c := s.cards[option.UUID]
		if c.unseen && w.shutOut {
			return nil // it sees outsiders that can't be seen from here
		}
		if !c.couldHold(option) {
			continue
		}
		possible = append(possible, option)
		for _, t := range c.tenants {
			if !t.aheadOf(w) {
				passed = append(passed, t.started)
			}
		}
	}
	if len(possible) < w.count {
		return nil
	}

	// Passers can be in the way after all: they came while the waiter held
	// nothing, or they outgrew their bookings. The oldest then count as ahead of
	// it, and nobody else passes, so that its turn comes.
	spare := spareAfter(s, w, possible, time.Time{})
	slices.SortFunc(passed, time.Time.Compare)
	for i := 0; len(spare) < w.count; i++ {
		spare = spareAfter(s, w, possible, passed[i])
		for uuid := range spare {
			spare[uuid] = 0
		}
	}
	// One GPU more than it needs, since the job that it waits on may never end.
	return &hold{id: w.id, spare: spare, slack: max(0, len(spare)-w.count-1), foreign: w.foreign, mps: w.mps}
}

// spareAfter supposes that the jobs ahead of w have ended, and also the
// passers that started no later than cutoff.
func spareAfter(s state, w waiter, options []ledger.Share, cutoff time.Time) map[string]int64 {
	spare := map[string]int64{}
	for _, option := range options {
		c := s.cards[option.UUID]
		outsiders := c.outsiders()
		unexplained := c.usable - c.free - outsiders
		var passers, unfilled, unattributed int64
		overdue := !c.unseen && !c.fits(option)
		for _, t := range c.tenants {
			unexplained -= t.heldLow
			if t.aheadOf(w) || !t.started.After(cutoff) {
				overdue = false
				continue
			}
			passers += max(t.size(), 1)
			unfilled += t.unfilled()
			if t.unattributed {
				unattributed += t.unfilled()
			}
		}
		if option.Whole || c.single {
			if passers == 0 {
				spare[option.UUID] = 0
			}
			continue
		}
		countedTwice := max(unattributed, min(unexplained, unfilled))
		if left := c.usable - outsiders - passers - countedTwice - option.Bytes; left >= 0 {
			if overdue {
				left = 0 // only lingering memory is in the way, and a stream of passers would keep it there
			}
			spare[option.UUID] = left
		}
	}
	return spare
}

// cost is the most that a passer's option could take from the waiter's room.
// Memory that cannot be attributed counts twice: as booked, and as not free.
func (h *hold) cost(c *card, passer waiter, option ledger.Share) int64 {
	if (c.single || c.multiplexed) && !h.mps.sharesDaemon(passer.mps) {
		return units.MaxBytes // it takes the GPU's one place
	}
	if !c.confined && (h.foreign || passer.foreign || c.blind) {
		return 2 * c.booking(option)
	}
	return c.booking(option)
}

// loses reports whether a passer taking this much would cost the waiter that GPU.
func (h *hold) loses(uuid string, cost int64) bool {
	left, counted := h.spare[uuid]
	return counted && cost > left
}

func (h *hold) take(uuid string, cost int64) {
	if h.loses(uuid, cost) {
		delete(h.spare, uuid)
		h.slack--
	} else if _, counted := h.spare[uuid]; counted {
		h.spare[uuid] -= cost
	}
}
