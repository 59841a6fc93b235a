package selector

import (
	"slices"

	"vramrun/internal/ledger"
)

// Users take turns by rounds. Each of a user's waiters is two rounds after the
// one before, and a newcomer joins one round after the head of the queue:
// between the first and second waiters of a user with many. A round that has
// reached the head gets no newcomers, so every round ends.
const turnLength = 2

// openingRound is the round for a waiter that has just arrived among others.
func openingRound(options []ledger.Share, others state) int64 {
	decisions, _ := plan(others)
	head, last := int64(-1), int64(-1)
	for _, w := range others.waiters {
		if !slices.ContainsFunc(w.options, func(o ledger.Share) bool { _, shared := shareOn(options, o.UUID); return shared }) {
			continue
		}
		last = max(last, w.round)
		// One that lets others pass may stay for days, and is then no measure of the head.
		standing := decisions[w.id].standing
		if _, passers := others.jobsAround(w); standing != holding && standing != granted && len(passers) > 0 {
			continue
		}
		if head < 0 || w.round < head {
			head = w.round
		}
	}
	if head < 0 {
		head = last
	}
	return head + 1
}

// spaceTurns moves each waiter a full turn behind its user's previous one,
// which it may not have seen when both arrived at once. Entries are in order of arrival.
func spaceTurns(entries []ledger.Entry) {
	previous := map[int]int64{}
	for i := range entries {
		entry := &entries[i]
		if !entry.Live || entry.State != ledger.Waiting {
			continue
		}
		if round, waits := previous[entry.UID]; waits {
			entry.Round = max(entry.Round, round+turnLength)
		}
		previous[entry.UID] = entry.Round
	}
}
