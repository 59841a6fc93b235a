package rule

import (
	"slices"

	"vramrun/internal/ledger"
	"vramrun/internal/units"
)

// GPU is one GPU's memory and the jobs on it.
type GPU struct {
	Name         string
	Usable, Free int64
	Jobs         []Job
	// Ended are the shares of jobs that ended a moment ago, whose memory may linger.
	Ended []ledger.Share
	// EndedFillers is the most that the fillers among those held.
	EndedFillers int64

	// Hidden is set for a GPU that is known only from others' entries.
	Hidden bool
	// Unusable is set for a prohibited or broken GPU, and Exclusive for one that takes one process.
	Unusable, Exclusive bool
	// Doubtful is set for one that shows a sign of trouble, and so is chosen last.
	Doubtful bool
	// Nested is set if this is an outer job's share of a GPU, and Unified if its memory is the system's.
	Nested, Unified bool
	// Unmeasured is set where the driver gives no figures for processes.
	Unmeasured bool
	// Idle is set if the GPU is idle, bookings aside.
	Idle bool
	// HasOutsider is set if a compute process is known to be no job's.
	HasOutsider bool
	// Load is its utilisation in percent. It is read only where it could decide a choice.
	Load int
	// DesktopLimit is the amount from which outsiders' memory is more than a desktop.
	DesktopLimit int64

	// ServerOwners are the users whose MPS servers have it open, and OutsideClients the clients that are no job's.
	ServerOwners   []int
	OutsideClients int
	// SeenBy sets ServerFull if the waiter's MPS server takes no more clients here,
	// and viaServer if the GPU takes one process and that is the waiter's server.
	ServerFull, viaServer bool
	// It sets Barred if a job here may not share a GPU with the waiter, and guessing if the waiter's size is a guess.
	Barred, guessing bool
}

// Job is a job as one of its GPUs sees it.
type Job struct {
	*ledger.Entry
	// Bytes is what it has booked here.
	Bytes int64
	// The job may allocate or free between two driver calls, so what it holds
	// is the least and the most that any list showed.
	HeldLow, HeldHigh int64
	// Unattributed is set if what it holds cannot be told from outsiders' memory.
	Unattributed bool
	// admitted is set for a waiter that this run of the rule has made a job.
	admitted bool
}

// Size is what the job takes from the GPU.
func (j Job) Size() int64 { return max(j.Bytes, j.HeldHigh) }

// unfilled is what it has booked and not yet allocated.
func (j Job) unfilled() int64 { return max(0, j.Bytes-j.HeldLow) }

// SeenBy returns a copy of the GPU as the waiter judges it. One in another PID
// namespace can't tell what the jobs here hold, and won't start sooner than it can tell.
func (g GPU) SeenBy(w Waiter) *GPU {
	g.applyMPS(w.Entry)
	g.Barred, g.guessing = slices.ContainsFunc(g.Jobs, func(job Job) bool { return keptApart(w.Entry, job.Entry) }), w.Guessed
	if w.OtherNamespace && !g.Nested {
		return g.CountingTwice()
	}
	return &g
}

// keptApart reports whether the two may not share a GPU. A size that is guessed may be wrong, and only its own batch bears that risk.
func keptApart(a, b *ledger.Entry) bool {
	return (a.Guessed || b.Guessed) && (a.InBatch.ID != b.InBatch.ID || a.UID != b.UID)
}

// CountingTwice returns a copy of the GPU in which what jobs hold counts both as booked
// and as not free. Its room rests on one read, so no timing of theirs can spoil it.
func (g GPU) CountingTwice() *GPU {
	g.Jobs = slices.Clone(g.Jobs)
	for i := range g.Jobs {
		g.Jobs[i].HeldLow, g.Jobs[i].Unattributed = 0, true
	}
	return &g
}

// Room is how much more can be booked.
func (g *GPU) Room() int64 {
	if g.Barred {
		return 0
	}
	byFree, byBooking := g.Free, g.Usable
	for _, job := range g.Jobs {
		byFree -= job.unfilled()
		byBooking -= job.Size()
	}
	return min(byFree, byBooking)
}

// Fits reports whether the share could be booked now, whatever the order of the queue.
func (g *GPU) Fits(share ledger.Share) bool {
	switch {
	case g.Hidden || g.Unusable || g.ServerFull || g.Room() < max(share.Bytes, 1):
		return false
	case share.Whole:
		return len(g.Jobs) == 0 && g.Idle
	case g.Exclusive:
		return len(g.Jobs) == 0 && !g.HasOutsider
	default:
		return !g.guessing || !g.HasOutsider
	}
}

// fitsWithoutJobs reports whether the share would fit once every job had ended.
func (g *GPU) fitsWithoutJobs(share ledger.Share) bool {
	outsiders := g.Outsiders()
	switch {
	case g.Unusable || g.Usable-outsiders < max(share.Bytes, 1):
		return false
	case g.Hidden || !share.Whole && !g.Exclusive && !g.guessing:
		return true
	case g.HasOutsider:
		return false
	case !share.Whole || g.Unified:
		return true
	case len(g.Jobs)+len(g.Ended) == 0:
		return g.Idle
	default:
		return outsiders < g.DesktopLimit
	}
}

// IdleWithoutJobs reports whether the GPU would be idle once every job had ended.
func (g *GPU) IdleWithoutJobs() bool { return g.fitsWithoutJobs(ledger.Share{Whole: true}) }

// DesktopAllowance is how much an idle GPU may have in use in all.
func DesktopAllowance(usable int64) int64 { return max(2*units.GiB, usable/10) }

// Outsiders is the memory that belongs to no job. Memory in doubt counts as the
// jobs', since a waiter that only outsiders block loses its reservation.
func (g *GPU) Outsiders() int64 {
	bytes, _ := g.estimateOutsiders()
	return bytes
}

// maxInherited is how often a figure for outsiders is copied from one job to the
// next before it must be measured again, in case they have left meanwhile.
const maxInherited = 2

// estimateOutsiders counts what ended jobs may have left behind as theirs, but
// doesn't go below what outsiders held when those jobs started.
func (g *GPU) estimateOutsiders() (bytes int64, inherited int) {
	rest := g.Usable - g.Free
	for _, job := range g.Jobs {
		rest -= job.Size()
	}
	bytes = rest
	for _, share := range g.Ended {
		bytes -= max(share.Bytes, share.Peak)
	}
	bytes = max(bytes, 0)
	for _, share := range g.Ended {
		if earlier := min(share.Outside, rest); earlier > bytes && share.Inherited < maxInherited {
			bytes, inherited = earlier, share.Inherited+1
		}
	}
	return bytes, inherited
}

// Booked turns a waiter's candidate into the share that its booking has in the ledger.
func (g *GPU) Booked(share ledger.Share) ledger.Share {
	share.Bytes = g.bytesFor(share)
	share.Outside, share.Inherited = g.estimateOutsiders()
	return share
}

func (g *GPU) bytesFor(share ledger.Share) int64 {
	if share.Whole {
		return g.Usable
	}
	return share.Bytes
}
