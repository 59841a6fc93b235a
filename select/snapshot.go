package selector

import (
	"slices"
	"time"

	"vramrun/internal/ledger"
	"vramrun/internal/proc"
	"vramrun/select/internal/rule"
)

// ledgerSnapshot is the ledger at one moment, in one scope: the whole machine,
// or the inside of an outer job's booking.
type ledgerSnapshot struct {
	now time.Time
	// outer is nil at the top level.
	outer *ledger.Entry
	// jobs are running or claiming, and ended did so a moment ago.
	jobs, ended []*ledger.Entry
	waiters     []rule.Waiter // in order of arrival
	// unread are left out of all the others, and inFront is the waiter ahead of this one at the back of a cohort.
	unread  []ledger.Unread
	inFront string
	// all has the entries of every scope, by id.
	all map[string]*ledger.Entry
	// jobCount is by each device's own UUID, where the entries go by memoryUUID.
	jobCount map[string]int
}

// newLedgerSnapshot sorts the entries for the job self, which runs inside parent and above.
func (h host) newLedgerSnapshot(contents ledger.Contents, self, parent string, above ...string) *ledgerSnapshot {
	entries := contents.Entries
	s := &ledgerSnapshot{
		now: h.clock.Now(), unread: contents.Unread, inFront: contents.Before,
		all: make(map[string]*ledger.Entry, len(entries)), jobCount: map[string]int{},
	}
	for _, entry := range entries {
		for _, share := range entry.Booked {
			if entry.Live {
				s.jobCount[share.UUID]++
			}
		}
		s.all[entry.ID] = h.byMemory(entry)
	}
	s.outer = s.scopeOf(parent, above)
	for i := range entries {
		entry := s.all[entries[i].ID]
		switch age := s.now.Sub(entry.Touched).Abs(); {
		case s.scopeOf(entry.Parent, entry.Above) != s.outer, entry.State == ledger.Held:
		case !entry.Live:
			if age < ledger.KeepEnded {
				s.ended = append(s.ended, entry)
			}
		case entry.State == ledger.Waiting:
			if len(entry.Vacated) > 0 && s.now.Sub(entry.Arrived).Abs() < ledger.KeepEnded {
				s.ended = append(s.ended, &ledger.Entry{Record: ledger.Record{Booked: h.joinShares(entry.Vacated, true), Filler: true, Namespace: entry.Namespace}})
			}
			s.waiters = append(s.waiters, rule.Waiter{
				Entry: entry, OtherNamespace: entry.Namespace != proc.Namespace(), Stopped: entry.ID != self && !isAwake(entry, s.now),
				BlockerEnded: slices.ContainsFunc(entry.Blockers, func(id string) bool { return !s.isLive(id) }),
			})
		case entry.State == ledger.Running || age <= missedHeartbeats*heartbeatInterval:
			// A filler whose vramrun is silent would not hear that it must go.
			entry.Filler = entry.Filler && age <= missedHeartbeats*heartbeatInterval
			s.jobs = append(s.jobs, entry)
		}
	}
	rule.SpaceTurns(s.waiters)
	return s
}

func (s *ledgerSnapshot) isLive(id string) bool { return s.all[id] != nil && s.all[id].Live }

// has reports whether the ledger had an entry with this id, read or not.
func (s *ledgerSnapshot) has(id string) bool {
	return s.all[id] != nil || slices.ContainsFunc(s.unread, func(u ledger.Unread) bool { return u.ID == id })
}

// unreadAhead counts the unread waiters that come before this one, and gives the earliest round that its own user's leave it.
func (s *ledgerSnapshot) unreadAhead(self *ledger.Entry) (count int, round int64) {
	for _, u := range s.unread {
		earlier := u.Time.Before(self.Arrived)
		switch {
		case u.Ended || u.Filler && !self.Filler:
		case self.Filler:
			if earlier || !u.Filler {
				count++
			}
		case u.UID == self.UID && earlier:
			count, round = count+1, max(round, rule.RoundAfter(u.Round))
		case u.UID != self.UID && (u.Round < self.Round || u.Round == self.Round && earlier):
			count++
		}
	}
	return count, round
}

// scopeOf returns the nearest enclosing job that still runs. With none, a job counts machine-wide.
func (s *ledgerSnapshot) scopeOf(parent string, above []string) *ledger.Entry {
	for _, id := range append([]string{parent}, above...) {
		if s.isLive(id) && s.all[id].State == ledger.Running {
			return s.all[id]
		}
	}
	return nil
}

// claimInFlight reports whether some job has a claim that it might yet withdraw.
func (s *ledgerSnapshot) claimInFlight() bool {
	return slices.ContainsFunc(s.jobs, func(job *ledger.Entry) bool { return job.State == ledger.Claiming })
}

// isAwake reports whether a waiter gives heartbeats, and is not stopped. One from the future was given before the clock was put back.
func isAwake(waiter *ledger.Entry, now time.Time) bool {
	return now.Sub(waiter.Touched).Abs() <= missedHeartbeats*heartbeatOf(&waiter.Record) && !isStopped(waiter)
}

// isStopped reports whether the kernel shows the entry's process as stopped.
func isStopped(entry *ledger.Entry) bool {
	if entry.Namespace != proc.Namespace() || !proc.Visible() {
		return false
	}
	info, err := proc.Stat(entry.PID)
	return err == nil && info.Stopped()
}

// bookedOn returns the entries that have a share of this GPU.
func bookedOn(entries []*ledger.Entry, uuid string) []*ledger.Entry {
	return slices.DeleteFunc(slices.Clone(entries), func(entry *ledger.Entry) bool { return entry.ShareOn(uuid).UUID == "" })
}
