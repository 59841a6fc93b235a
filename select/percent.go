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
	usable, kept := read.memory.Usable, max(read.nobodysAllowance(), r.desktopRoom(ctx, read))
	bytes := size.Of(usable - min(kept, usable/4))
	return max(bytes-jobOverhead, bytes/2, 1)
}

// desktopRoom is what to keep for a display, or for a sizeable desktop without one, as a remote session has.
// It moves in large steps, so that a new window doesn't change what a percentage books.
func (r *reader) desktopRoom(ctx context.Context, read *reading) int64 {
	r.askDisplay(ctx, read)
	var desktop int64
	if read.memory.Used() > read.nobodysAllowance() {
		r.list(ctx, read, false)
		desktop, _ = read.desktop(bookedOn(r.jobs, read.device.UUID))
		if read.hasUnlisted() && !read.display {
			desktop -= read.nobodysAllowance() // that is a job's or an outsider's
		}
	}
	switch allowance := rule.DesktopAllowance(read.memory.Usable); {
	case desktop > allowance && read.display:
		return 2 * allowance
	case desktop > read.nobodysAllowance() || read.display:
		return allowance
	default:
		return 0
	}
}
