package selector

import (
	"context"
	"slices"

	"vramrun/internal/gpu"
	"vramrun/internal/ledger"
	"vramrun/select/internal/rule"
)

// The room counts a job's memory once, by taking what a list says that it holds from what a
// read says is in use. But the job may free and allocate between any two calls. So a booking
// that depends on that subtraction takes several of each, and the worst figure of each.
//
// That is right unless the jobs held more in every list than in any read. The lists then
// show more than is in use, and nothing is subtracted, unless an outsider that no list
// shows makes up the difference. Any sign of such an outsider calls for more lists. So to hide one,
// the jobs must hold more in two lists running if they match it to within 512 MiB and it was
// never seen before, and otherwise in eight.
const (
	usualLists    = 2
	doubtfulLists = 8
)

// confirm makes sure of the room for a share that is about to be booked, and reports whether it asked the driver.
func (e *evaluation) confirm(ctx context.Context, share ledger.Share, seenOutside int64) bool {
	if e.refine(ctx, share.UUID) {
		return true
	}
	read, after := e.readings[share.UUID], e.GPUs[share.UUID]
	if read.confirmed || after.Nested || !e.jobsMayHold(read) || after.CountingTwice().Room() >= 0 {
		return false
	}
	read.confirmed = true
	for e.readAgain(ctx, read); read.err == nil && read.listErr == nil; e.readAgain(ctx, read) {
		g, needed := e.describe(ctx, share.UUID, 0, false), usualLists
		if g.Room() < share.Bytes {
			break
		}
		if read.mayHideOutsider(g, seenOutside) {
			needed = doubtfulLists
			e.addLists(ctx, read, gpu.AllLists)
		}
		if len(read.earlier)+1 >= needed {
			break
		}
		read.earlier = append(read.earlier, read.processes)
		read.processes = e.askLists(ctx, read, read.listsInUse())
	}
	return true
}

// readAgain keeps the least free memory. The reads between lists vary in number, so that a job's loop can't keep step.
func (r *reader) readAgain(ctx context.Context, read *reading) {
	for range 1 + len(read.earlier)/2%3 {
		r.queries++
		memory, err := r.host.driver.Memory(ctx, read.device.UUID)
		if read.err = err; err != nil {
			return
		}
		read.memory.Free = min(read.memory.Free, memory.Free)
	}
}

// mayHideOutsider reports whether memory is in use that no list explains, or outsiders seem to hold less than they did.
func (r *reading) mayHideOutsider(g *rule.GPU, seenOutside int64) bool {
	outside := r.memory.Used()
	for _, job := range g.Jobs {
		outside -= job.HeldLow
		seenOutside = max(seenOutside, job.ShareOn(r.device.UUID).Outside)
	}
	return !r.memory.Unified && max(r.memory.Used()-r.leastListed(), seenOutside-outside) >= r.nobodysAllowance()
}

// contradictory reports whether every list showed more memory than any read found in use, beyond rounding.
func (r *reading) contradictory() bool {
	return r.confirmed && !r.memory.Unified && r.leastListed() > r.memory.Used()+smallestContext/2
}

func (r *reading) leastListed() int64 {
	least, _ := r.across(gpu.Total)
	return least
}

// across returns the least and the most of an amount in the lists.
func (r *reading) across(amount func([]gpu.Process) int64) (least, most int64) {
	amounts := []int64{amount(r.processes)}
	for _, list := range r.earlier {
		amounts = append(amounts, amount(list))
	}
	return slices.Min(amounts), slices.Max(amounts)
}
