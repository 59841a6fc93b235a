package selector

import (
	"context"
	"slices"
	"time"

	"vramrun/internal/ledger"
	"vramrun/select/internal/rule"
)

// claimTimeout is how long a claim may go without a heartbeat. Others disregard it
// after twice that, so a process that was stopped half-way hangs nobody, and must
// start over when it wakes.
const claimTimeout = missedHeartbeats * heartbeatInterval / 2

// claim books what the rule admitted, with no lock: it publishes the claim and
// then reads the ledger again. Of two racing claims, the later sees the
// earlier. It returns a nil Booking if the job must wait after all.
func (a *acquisition) claim(ctx context.Context, e *evaluation, inQueue bool) (*Booking, error) {
	record := a.record
	record.State, record.Started, record.Candidates, record.Blockers = ledger.Claiming, a.clock.Now(), nil, nil
	record.HeldBy, record.OverCap, record.Displaces, record.Vacated, record.Outside = "", nil, nil, nil, 0
	record.EndsBy, record.Slot, record.StartsBy = rule.EndsBy(&record, record.Started), ledger.Slot{}, time.Time{}
	for _, share := range e.mine.Shares {
		record.Booked = append(record.Booked, a.booked(e, share))
	}
	if err := a.publish(record); err != nil {
		return nil, err
	}
	stopHeartbeat := startHeartbeat(a.ticket, e.readAt)
	defer stopHeartbeat()
	after, err := a.scan()
	if err != nil {
		return nil, err
	}
	if inQueue {
		a.ringPollers(after)
	}
	if after.isLive(a.request.ID) && !after.all[a.request.ID].Deleted && a.stillFits(ctx, e, after, inQueue) {
		record.State = ledger.Running
		if err := a.publish(record); err != nil {
			return nil, err
		}
		if stopHeartbeat() < claimTimeout {
			return a.booking(ctx, e), nil
		}
	}
	return nil, a.publish(a.record)
}

// booked turns an admitted candidate into the booking's share.
func (a *acquisition) booked(e *evaluation, admitted ledger.Share) ledger.Share {
	share := e.before[admitted.UUID].Booked(admitted)
	share.UUID, share.Whole = a.deviceFor(e, admitted).UUID, e.ownsGPU(admitted)
	return share
}

// stillFits counts the bookings that appeared since the evaluation. A job that
// has not queued yet gives way to any: once both are in the queue, the rule
// spreads them as it should.
func (a *acquisition) stillFits(ctx context.Context, e *evaluation, after *ledgerSnapshot, inQueue bool) bool {
	self := after.all[a.request.ID]
	if len(rule.Rivals(self, after.jobs)) > 0 || a.exceedsCap(after, e.self.Outside) {
		return false
	}
	// A slot that the evaluation didn't see may be in the way.
	if slices.ContainsFunc(after.waiters, func(w rule.Waiter) bool {
		return !w.Slot.At.IsZero() && (e.all[w.ID] == nil || !e.all[w.ID].Slot.At.Equal(w.Slot.At))
	}) {
		return false
	}
	// On a slow driver, a job that came earlier may have joined the queue only during the evaluation.
	if slices.ContainsFunc(after.waiters, func(w rule.Waiter) bool {
		return (self.Filler && !w.Filler || w.Filler == self.Filler && rule.Compare(w.Entry, self) < 0) && !e.has(w.ID)
	}) {
		return false
	}
	for _, share := range e.mine.Shares {
		g := *e.before[share.UUID]
		if !g.Nested {
			// A whole job may have come and gone since, and left memory that lingers.
			memory, err := a.driver.Memory(ctx, share.UUID)
			if err != nil {
				return false
			}
			if g.Free = min(g.Free, memory.Free); !e.readings[share.UUID].confirmed {
				g = *g.CountingTwice()
			}
		}
		known := len(g.Jobs)
		for _, job := range bookedOn(after.jobs, share.UUID) {
			if job != self && !slices.ContainsFunc(g.Jobs, func(j rule.Job) bool { return j.ID == job.ID }) {
				g.Jobs = append(slices.Clip(g.Jobs), rule.Job{Entry: job, Bytes: job.ShareOn(share.UUID).Bytes})
			}
		}
		if !g.SeenBy(e.self).Fits(share) || !inQueue && len(g.Jobs) > known {
			return false
		}
	}
	return true
}

// booking describes what an admitted request gets.
func (a *acquisition) booking(ctx context.Context, e *evaluation) *Booking {
	e.listChosen(ctx)
	a.warnOfOtherLedger(e)
	b := &Booking{Ticket: a.ticket, Nested: e.outer != nil, NeedsUUIDs: a.pool.byUUID || a.sawFault || a.request.MPS != ledger.MPS{} || !a.driver.IndicesReliable()}
	if b.Shown = a.pool.shown; a.pool.named {
		b.Pool = len(a.pool.devices)
	}
	for _, admitted := range e.mine.Shares {
		read, booked := e.readings[admitted.UUID], a.booked(e, admitted)
		share := Share{Device: a.deviceFor(e, admitted), Booked: booked.Bytes, Whole: booked.Whole, Fraction: booked.Fraction(), Memory: read.memory}
		if read.listed != 0 && read.listErr == nil {
			share.Processes = &read.processes
		}
		b.Shares = append(b.Shares, share)
	}
	a.explainChoice(e)
	return b
}
