package selector

import (
	"context"

	"vramrun/internal/units"
	"vramrun/select/internal/rule"
)

// jobOverhead covers what the driver adds for a job's process without listing it: 9 MiB, or 19 if it draws.
const jobOverhead = 20 * units.MiB

// percentage is what a percentage books on a GPU, so that shares which add up to 100% fit there together.
//
// It is taken of what the GPU is sure to have free when it is idle, and not of what it has free now:
// two halves that were worked out at different moments would add up to more than the whole.
func (r *reader) percentage(ctx context.Context, read *reading, size units.Size) int64 {
	usable, kept := read.memory.Usable, read.nobodysAllowance()
	if r.hasDesktop(ctx, read) {
		kept = max(kept, rule.DesktopAllowance(usable))
	}
	bytes := size.Of(usable - min(kept, usable/4))
	return max(bytes-jobOverhead, bytes/2, 1)
}

// hasDesktop reports whether the card drives a display, or has a sizeable desktop without one, as a remote session gives it.
func (r *reader) hasDesktop(ctx context.Context, read *reading) bool {
	if r.askDisplay(ctx, read); read.display || read.memory.Used() <= read.nobodysAllowance() {
		return read.display
	}
	r.list(ctx, read, false)
	desktop := read.listedDesktop(bookedOn(r.jobs, read.device.UUID))
	if !read.hasUnlisted() {
		desktop += read.unexplained()
	}
	return desktop > read.nobodysAllowance()
}
