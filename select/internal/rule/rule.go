// Package rule is the admission rule: it decides which waiters may start, and on which GPUs.
//
// It is a pure function of a Snapshot. It does no I/O and reads no clock, so
// every process that sees the same machine comes to the same decisions.
package rule

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"vramrun/internal/ledger"
)

// Snapshot is everything that the rule looks at.
type Snapshot struct {
	Now time.Time
	// GPUs has each waiter's candidates, by UUID.
	GPUs map[string]*GPU
	// Jobs are all that have a booking, on any GPU.
	Jobs    []*ledger.Entry
	Waiters []Waiter
	// Nested is set for the inside of an outer job's booking.
	Nested bool
	// Self is the id of the waiter that runs the rule, and Distances ranks the pairs of its GPUs.
	Self      string
	Distances map[[2]string]int
}

// Waiter is a request in the queue.
type Waiter struct {
	*ledger.Entry
	// Stopped is set while its process is stopped or gives no heartbeat.
	Stopped bool
	// OtherNamespace is set if it is in another PID namespace.
	OtherNamespace bool
	// BlockerEnded is set if one of its published Blockers has ended.
	BlockerEnded bool
}

// Status says whether a waiter may start, and if not, whether memory is reserved for it.
type Status int

const (
	// Undecided is the status of a waiter that the rule did not see. It may not start.
	Undecided Status = iota
	// Admitted waiters may start now.
	Admitted
	// Queued waiters have a reservation: others pass them only where that cannot delay them.
	Queued
	// Blocked waiters could not start even if every job ended, so they have no reservation.
	Blocked
	// Expired waiters have lost their reservation, until a job ahead of them ends.
	Expired
	// Stopped waiters have no reservation either.
	Stopped
	// Capped waiters are held by their user's cap. Nothing is kept for them from other users.
	Capped
	// Displacing waiters may start as soon as the fillers in their way have gone.
	Displacing
)

// Decision is the rule's answer to one waiter.
type Decision struct {
	Status Status
	// Shares are the candidates that an admitted waiter gets.
	Shares []ledger.Share
	// Displaces are the fillers that must first leave those GPUs.
	Displaces []string
	// Place counts from 1, among those that go on waiting.
	Place int
	// YieldsTo is the first waiter whose reservation keeps it from memory that is free now.
	YieldsTo string
	// Blockers are the running jobs ahead of it on GPUs that it could use. With
	// none left it is Overtaken, and the oldest job that passed it is the blocker.
	Blockers  []string
	Overtaken bool
	// Passers are when each job started that has passed it since its record last noted one. Only a user's next waiter has any.
	Passers []time.Time
	// AwaitsServer is set while its MPS daemon serves another user.
	AwaitsServer bool
	// OverCap has the UUIDs of the candidates that its user's cap keeps it off: all of them, if it is Capped.
	OverCap []string
}

// Result is the rule's answer to all the waiters.
type Result struct {
	// Decisions are by the waiter's id.
	Decisions map[string]Decision
	// GPUs are as they will be when every admitted waiter has started.
	GPUs map[string]*GPU
	// Order has all the waiters as the rule took them, fillers last.
	Order []Waiter
	// Passing is set if a waiter passes another, or a reservation keeps it from doing so.
	Passing bool

	// after is the snapshot with the admitted waiters as jobs, and the others in order. It has no fillers.
	after Snapshot
}

// Decide takes the waiters in order. It admits each one that fits now and leaves
// every earlier one able to start when the jobs ahead of that one have ended.
// A job with a limit may also start if it will be gone before they could.
func Decide(s Snapshot) Result {
	s.GPUs = maps.Clone(s.GPUs)
	fillers := s.setFillersAside()
	result := Result{Decisions: make(map[string]Decision, len(s.Waiters)), GPUs: s.GPUs, Order: InOrder(s)}
	var reservations []*reservation
	var waiting []Waiter
	promised, backfill := s.promised(), &backfill{snapshot: &s}
	// Once all the front of a cohort is admitted, those unseen behind it are next, so nobody later may start yet.
	anyoneWaits, unseenAreNext := false, false
	queuedUsers, allowances := map[int]bool{}, s.allowances()
	for _, w := range result.Order {
		var d Decision
		overCap, mostTaken := allowances.overCap(&s, w)
		candidates, promisedTo := s.withinPromises(promised, w, overCap)
		// With only outsiders' GPUs left to it, it is the cap that it waits for.
		if isCapped(&w.Record, overCap) || len(overCap) > 0 && promisedTo == "" && len(possible(candidates)) < w.Count {
			waiting = append(waiting, w)
			result.Decisions[w.ID] = capped(w, len(waiting))
			allowances.note(&s, w, result.Decisions[w.ID], 0)
			continue
		}
		d.OverCap = overCap
		d.YieldsTo = rivalWaiter(w, reservations)
		d.AwaitsServer = w.ServerTaken || d.YieldsTo != "" || len(Rivals(w.Entry, s.Jobs)) > 0
		if !d.AwaitsServer && !w.Stopped && !unseenAreNext {
			d.Shares, d.YieldsTo = s.choose(w, candidates, reservations, backfill, fillers)
		}
		if d.Shares == nil {
			d.YieldsTo = cmp.Or(d.YieldsTo, promisedTo)
		}
		result.Passing = result.Passing || d.YieldsTo != "" || d.Shares != nil && anyoneWaits
		if d.Shares != nil {
			d.Status, unseenAreNext = Admitted, w.MoreBehind
			taken := s.admit(w, d.Shares, reservations)
			backfill.admitted(w, taken)
			fillers.admitted(w, taken)
			promised.start(w, taken)
			allowances.note(&s, w, d, mostTaken)
			result.Decisions[w.ID] = d
			continue
		}
		waiting, anyoneWaits = append(waiting, w), anyoneWaits || !w.Stopped
		d.Place = len(waiting)
		d.Blockers, d.Overtaken = s.blockers(w)
		wasCapped := isCapped(&w.Record, w.OverCap)
		if !queuedUsers[w.UID] && !wasCapped {
			d.Passers = s.passers(w)
		}
		switch r := reserve(w, candidates); {
		case w.Stopped:
			d.Status = Stopped
		case r == nil && promisedTo != "":
			d.Status = Queued
		case r == nil || w.ServerTaken:
			d.Status = Blocked
		case !w.BlockerEnded && !wasCapped && !s.hasSlot(w) && expired(&w.Record, s.Now, d.Overtaken):
			d.Status = Expired
		default:
			d.Status, reservations = Queued, append(reservations, r)
			queuedUsers[w.UID], r.yieldsTo = true, d.YieldsTo
		}
		allowances.note(&s, w, d, mostTaken)
		result.Decisions[w.ID] = d
	}
	result.after, result.after.Waiters = s, waiting
	if fillers != nil {
		fillers.decide(&result, !unseenAreNext)
	}
	return result
}

// candidate is a share that a waiter could take, with its GPU as that waiter sees it.
type candidate struct {
	ledger.Share
	gpu *GPU
}

func (s *Snapshot) candidates(w Waiter) []candidate {
	candidates := make([]candidate, len(w.Candidates))
	for i, share := range w.Candidates {
		candidates[i] = candidate{share, s.GPUs[share.UUID].SeenBy(w)}
	}
	return candidates
}

// admit makes the waiter a job for the rest of this run of the rule. It changes only copies.
func (s *Snapshot) admit(w Waiter, shares []ledger.Share, reservations []*reservation) (taken []candidate) {
	job := *w.Entry
	job.Started, job.EndsBy, job.Booked = s.Now, EndsBy(&w.Record, s.Now), shares
	s.Jobs = append(slices.Clip(s.Jobs), &job)
	for _, share := range shares {
		g := *s.GPUs[share.UUID]
		before := g
		before.guessing = w.Guessed
		taken = append(taken, candidate{share, &before})
		for _, r := range reservations {
			r.take(w, candidate{share, &g})
		}
		g.Jobs = append(slices.Clip(g.Jobs), Job{Entry: &job, Bytes: g.bytesFor(share), Unattributed: w.OtherNamespace || g.Unmeasured, admitted: true})
		s.GPUs[share.UUID] = &g
	}
	return taken
}
