package selector

import (
	"context"
	"math"
	"slices"

	"vramrun/internal/gpu"
	"vramrun/internal/ledger"
	"vramrun/internal/proc"
	"vramrun/select/internal/rule"
)

// A user's compute outsiders count towards that user's share and cap. Each waiter publishes its own user's figure, and
// the rule goes by those. So processes that can't all see the same owners, as in containers, still agree on whose turn it is.

// outsideSteps is how many parts of a GPU are told apart. Finer ones would wake the queue for every allocation.
const outsideSteps = 20

// outsideByUser returns how many GPUs each user's compute outsiders hold. It is nil where that can't change
// a decision, and lists only the GPUs on which more is in use than is booked, or was when a job there started.
// So it misses an outsider that came later and hides in the unfilled bookings, as well as one whose owner can't be seen.
func (r *reader) outsideByUser(ctx context.Context) map[int]float64 {
	ordinary := slices.DeleteFunc(slices.Clone(r.waiters), func(w rule.Waiter) bool { return w.Filler })
	if r.outer != nil || !slices.ContainsFunc(ordinary, func(w rule.Waiter) bool { return w.Cap > 0 || w.UID != ordinary[0].UID }) || !proc.Visible() {
		return nil
	}
	outside, everyJob := map[int]float64{}, slices.Concat(r.jobs, r.ended)
	for _, device := range r.host.devices {
		read := r.read(ctx, device.UUID)
		jobs := bookedOn(everyJob, device.UUID)
		unbooked, before := read.memory.Used(), int64(0)
		for _, job := range jobs {
			unbooked, before = unbooked-job.ShareOn(device.UUID).Bytes, max(before, job.ShareOn(device.UUID).Outside)
		}
		// Beside a job whose processes aren't known, any process may be that job's.
		if read.err != nil || read.device != device || max(unbooked, before) < smallestContext || slices.ContainsFunc(jobs, func(job *ledger.Entry) bool { return !attributable(job) }) {
			continue
		}
		r.list(ctx, read, true)
		r.examineDesktop(ctx, read)
		held := map[int]int64{}
		for _, process := range read.processes {
			if !read.isComputing(process) || !isOutsider(process.PID, everyJob) {
				continue
			}
			if uid, err := proc.Owner(process.PID); err == nil {
				held[uid] += process.Bytes
			}
		}
		for uid, bytes := range held {
			outside[uid] += ledger.Share{Bytes: bytes, Usable: read.memory.Usable, Sole: read.mode == gpu.Exclusive}.Fraction()
		}
	}
	for uid, gpus := range outside {
		outside[uid] = math.Round(gpus*outsideSteps) / outsideSteps
	}
	return outside
}

// isOutOfDate reports whether another waiter has yet to publish what this evaluation has found for it.
func (e *evaluation) isOutOfDate(id string) bool {
	d, entry := e.Decisions[id], e.all[id]
	return d.Status != rule.Stopped && (!slices.Equal(d.OverCap, entry.OverCap) ||
		entry.View == e.self.View && !entry.Filler && (!slices.Equal(d.Displaces, entry.Displaces) || entry.Outside != e.outside[entry.UID]))
}
