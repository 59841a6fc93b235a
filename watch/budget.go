package watch

import "time"

// budget bounds the part of the driver's time that one kind of call takes. It
// is a token bucket that counts calls, and fills more slowly the more they cost.
type budget struct {
	// fraction is its part of the driver's time.
	fraction float64
	// longest, if set, is the most that a call has to be saved up for, however slow the driver.
	longest time.Duration
	// calls are saved up, to at most burst. They can go below 0.
	calls, burst float64
	filledAt     time.Duration
}

// fill adds what has been earned by this time in the run, given what a call costs now.
func (b *budget) fill(at, cost time.Duration) {
	price := time.Duration(float64(cost) / b.fraction)
	if b.longest > 0 {
		price = min(price, b.longest)
	}
	b.calls = min(b.burst, b.calls+float64(at-b.filledAt)/float64(max(price, 1)))
	b.filledAt = at
}

// allows reports whether a call would leave this many saved.
func (b *budget) allows(reserve float64) bool { return b.calls >= reserve+1 }

func (b *budget) spend(calls float64) { b.calls -= calls }

// budgets are a watcher's. The job's own GPUs and the others have separate
// ones, so that neither can starve the other.
type budgets struct {
	ownReads, otherReads, ownLists, otherLists budget
	// confirmLists is for bearing out unlisted memory, which must not use up what is kept for the ceiling.
	confirmLists budget
}

// newBudgets scales the bursts for the job's GPUs by their number, since they tend to change together.
func newBudgets(gpus float64) budgets {
	return budgets{
		// Reads are so cheap that these bind only on a very slow driver. Even there, no booked GPU is left unwatched.
		ownReads:   budget{fraction: 0.04, longest: part(unwatchedTime/2, 1/gpus), calls: 8 * gpus, burst: 8 * gpus},
		otherReads: budget{fraction: 0.03, calls: 16, burst: 16},
		// 32 restless jobs take under a fifth of the driver's time between them.
		ownLists:     budget{fraction: 0.0045, longest: 2 * time.Second, calls: 5 * gpus, burst: 7 * gpus},
		otherLists:   budget{fraction: 0.001, longest: 5 * time.Second, calls: 8, burst: 9},
		confirmLists: budget{fraction: 0.001, longest: 5 * time.Second, calls: 6, burst: 6},
	}
}

// These are how many calls are kept saved for a more pressing need.
const (
	// A climb can use up the rest, so one call is kept for when it has come to rest at a new high.
	summitReserve       = 1
	peakReserve         = 2
	routineReserve      = 5
	otherRoutineReserve = 8
)
