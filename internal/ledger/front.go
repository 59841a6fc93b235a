package ledger

import (
	"cmp"
	"slices"
	"time"
)

const (
	// FrontOfCohort is how many of a cohort's waiters that are awake are always read.
	FrontOfCohort = 8
	// latestEnded is how many of the jobs that have ended are read.
	latestEnded = 16
)

// Query says how much of the ledger a reader needs.
type Query struct {
	// Awake, if set, lets Read leave out the back of each cohort of waiters. It says whether a waiter counts towards the front.
	Awake func(*Entry) bool
	// Self is a job whose entry is read in any case, and Outer is the job that it runs inside.
	Self, Outer string
	// GPUs are the UUIDs on which to look for bookings whose entries were deleted.
	GPUs []string
}

// Contents is what Read found.
type Contents struct {
	// Entries are in order of arrival, ended ones included.
	Entries []Entry
	// Unread are the entries that were left out.
	Unread []Unread
	// Before is the waiter just ahead of Self in its cohort, if Self is at the back of it.
	Before string
}

// Unread is what its label says of an entry.
type Unread struct {
	ID string
	// Ended is set for a job that ended at Time. Otherwise it is a waiter that arrived then.
	Ended bool
	// Filler is set for a waiter that is one.
	Filler bool
	Time   time.Time
	UID    int
	Round  int64
}

// readFront reads, of the labelled entries, those that can matter to who starts next.
// read returns nil for one that is gone or unreadable.
func (c *Contents) readFront(labels []label, query Query, read func(id string) *Entry) {
	slices.SortFunc(labels, func(a, b label) int {
		return cmp.Or(cmp.Compare(a.cohort, b.cohort), cmp.Compare(a.at, b.at), cmp.Compare(a.id, b.id))
	})
	c.Unread = make([]Unread, 0, len(labels))
	for len(labels) > 0 {
		end := slices.IndexFunc(labels, func(l label) bool { return l.cohort != labels[0].cohort })
		if end < 0 {
			end = len(labels)
		}
		if cohort := labels[:end]; cohort[0].cohort == endedCohort {
			c.readEnded(cohort, read)
		} else {
			c.readCohort(cohort, query, read)
		}
		labels = labels[end:]
	}
}

func (c *Contents) readEnded(ended []label, read func(string) *Entry) {
	for i, l := range ended {
		if i < len(ended)-latestEnded {
			c.skip(l)
		} else {
			read(l.id)
		}
	}
}

// readCohort reads the front of a cohort. If the last waiter there can't start, only a smaller one behind it could.
// And the room that is kept for the front is enough for any waiter behind it, except a larger one. So of
// the back it reads only the smallest, and the largest both ahead of that one and behind it.
func (c *Contents) readCohort(cohort []label, query Query, read func(string) *Entry) {
	readAwake := func(l label) *Entry {
		if entry := read(l.id); entry != nil && entry.Live && entry.State == Waiting && query.Awake(entry) {
			return entry
		}
		return nil
	}
	var last label
	for awake := 0; awake < FrontOfCohort && len(cohort) > 0; cohort = cohort[1:] {
		if entry := readAwake(cohort[0]); entry != nil {
			awake, last = awake+1, cohort[0]
			entry.MoreBehind = awake == FrontOfCohort && len(cohort) > 1
		}
	}

	wasRead := make([]bool, len(cohort))
	// readExtreme reads the first of the largest, or smallest, that is awake and differs that way from the front's last.
	readExtreme := func(from, to int, sign int64) int {
		for {
			at, best := to, last.bytes*sign
			for i := from; i < to; i++ {
				if !wasRead[i] && cohort[i].bytes*sign > best {
					at, best = i, cohort[i].bytes*sign
				}
			}
			if at == to {
				return at
			}
			if wasRead[at] = true; readAwake(cohort[at]) != nil {
				return at
			}
		}
	}
	smallest := readExtreme(0, len(cohort), -1)
	readExtreme(0, smallest, 1)
	readExtreme(smallest, len(cohort), 1)

	for i, l := range cohort {
		switch {
		case wasRead[i]:
		case l.id == query.Self:
			read(l.id)
			c.Before = last.id
		default:
			c.skip(l)
		}
		last = l
	}
}

func (c *Contents) skip(l label) {
	c.Unread = append(c.Unread, Unread{ID: l.id, Ended: l.cohort == endedCohort, Filler: l.cohort&fillerBit != 0, Time: time.Unix(0, l.at), UID: int(l.uid), Round: l.round})
}
