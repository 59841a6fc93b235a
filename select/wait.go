package selector

import (
	"cmp"
	"context"
	"reflect"
	"runtime/debug"
	"slices"
	"time"

	"vramrun/internal/gpu"
	"vramrun/internal/ledger"
	"vramrun/select/internal/rule"
)

const (
	// serverInterval is how often a waiter asks whether its MPS server is still taken.
	serverInterval = time.Second
	// rebuildPause gives jobs time to put back entries that were deleted. A waiter leaves no other trace, nor does a job that could not take its marks.
	rebuildPause = 2500 * time.Millisecond
	// settleTimeout is how long past its deadline a waiter waits for others' claims to finish.
	settleTimeout = time.Second
	// lostTimeout is how long it waits for GPUs that have stopped answering.
	lostTimeout = time.Minute
)

// lookInterval is how often a waiter runs the rule unprompted, to keep its entry and its log up to date.
// It grows with the waiter's place, so that a thousand of them take three looks a second between them.
func lookInterval(place int) time.Duration {
	return time.Minute + time.Duration(max(0, place-ledger.FrontOfCohort))*time.Second
}

// waitLoop is a request in the queue. It sleeps until it is rung or one of its times comes, and then takes a step.
type waitLoop struct {
	*acquisition
	progress progress

	rung, changed chan struct{}
	bell          *ledger.Bell // without one, it polls for itself
	poller

	// retry is set when a claim has failed, or a slot is to be confirmed. It then evaluates again at once, and otherwise by recheckAt.
	retry     bool
	recheckAt time.Time
	// Nobody starts before pausedUntil.
	pausedUntil time.Time
	lostSince   time.Time
	// overtime is added to its wait while only fillers are in its way.
	overtime time.Duration
	// untidy is set by a step that read the ledger.
	untidy bool
}

// wakeUp is why a waiter woke.
type wakeUp int

const (
	byTimer wakeUp = iota
	byLedger
	byBell
	byArrival
)

// wait joins the queue, and returns when the request is booked or has failed.
func (a *acquisition) wait(ctx context.Context) (*Booking, error) {
	if err := a.publish(a.record); err != nil {
		return nil, err
	}
	a.ringDisplaced()
	if a.request.OnQueued != nil {
		a.request.OnQueued()
	}
	w := &waitLoop{acquisition: a, progress: progress{acquisition: a}, rung: make(chan struct{}, 1), changed: make(chan struct{}, 1)}
	w.bell, _ = w.ledger.NewBell(w.request.ID, w.rung)
	defer w.stopListening()
	for cause := byArrival; ; {
		if booking, err := w.step(ctx, cause); booking != nil || err != nil {
			return booking, err
		}
		if w.untidy && w.record.FarBack {
			// A thousand waiters would each keep megabytes of garbage, which is too little for the collector to bother with.
			debug.FreeOSMemory()
		}
		w.untidy = false
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-w.rung:
			cause = byBell
		case <-w.changed:
			cause = byLedger
		case <-w.clock.After(w.sleepTime()):
			cause = byTimer
		}
	}
}

func (w *waitLoop) stopListening() {
	w.bell.Close()
	w.stopWatching()
}

// timeLeft is negative once the wait has run out.
func (w *waitLoop) timeLeft() time.Duration {
	if w.request.Wait == Forever {
		return farBackHeartbeat // as long as any sleep
	}
	return w.request.Wait + w.overtime - w.clock.Now().Sub(w.began)
}

// sleepTime leaves out recheckAt, for which the next heartbeat is soon enough.
func (w *waitLoop) sleepTime() time.Duration {
	now := w.clock.Now()
	sleep := min(heartbeatOf(&w.record), w.timeLeft(), w.progress.nextLine.Sub(now))
	if w.isPoller() {
		sleep = min(sleep, w.nextPoll.Sub(now))
	}
	if w.record.ServerTaken {
		sleep = min(sleep, serverInterval-now.Sub(w.serverCheckedAt))
	}
	if w.retry {
		sleep = 0
	}
	return max(sleep, minPollInterval)
}

// step does as little as this wake-up calls for. It returns nil and no error to go on waiting.
func (w *waitLoop) step(ctx context.Context, cause wakeUp) (*Booking, error) {
	if err := w.request.AwaitAwake(ctx); err != nil {
		return nil, err
	}
	if w.ticket.CancelAsked() {
		return nil, ErrCancelled
	}
	if w.request.Serve != nil {
		w.request.Serve(w.bell, func(next Request) (bool, error) { return w.change(ctx, next) })
	}
	if changed, err := w.refresh(ctx); err != nil {
		return nil, err
	} else if changed {
		cause = byBell
	}
	now := w.clock.Now()
	due := cause == byBell || cause == byArrival || w.retry || w.timeLeft() <= 0 || !now.Before(w.recheckAt)
	if !due && now.Before(w.progress.nextLine) && w.awakeAhead() {
		w.nextPoll = now.Add(heartbeatInterval)
		return nil, nil
	}

	s, err := w.scanQueue()
	if w.untidy = true; err != nil || !slices.ContainsFunc(s.waiters, func(other rule.Waiter) bool { return other.ID == w.request.ID }) {
		return nil, err // if its entry was deleted just now, the next step puts it back
	}
	due = w.pollDue(s) || due
	lineDue := w.progress.lineDue(s)
	if !due && !lineDue {
		return nil, nil
	}
	stopHeartbeat := startHeartbeat(w.ticket, time.Now())
	defer stopHeartbeat()
	// When the ledger changes, a poller rings others on an estimate, since whoever is rung checks for itself.
	last := w.timeLeft() <= 0
	e := w.evaluate(ctx, w.newReader(s), accuracy{others: last || cause == byBell || cause == byTimer && w.isPoller(), message: last || lineDue})
	w.delayPoll(e.driverTime())
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	// An evaluation that was only for a message changes nothing, unless it shows that the job can start or be promised a time.
	if _, promised := e.slots[w.request.ID]; due || promised || e.mine.Shares != nil {
		if booking, err := w.act(ctx, e); booking != nil || err != nil {
			return booking, err
		}
	}
	w.progress.report(ctx, e)
	return nil, nil
}

// refresh gives a heartbeat, and asks about a taken MPS server. It reports
// whether the entry had to be put back or the server has come free.
func (w *waitLoop) refresh(ctx context.Context) (changed bool, err error) {
	if changed, err = w.ticket.Refresh(); changed {
		// The bell and the watch went with the deleted directory.
		w.stopListening()
		w.bell, _ = w.ledger.NewBell(w.request.ID, w.rung)
		w.pausedUntil = w.clock.Now().Add(rebuildPause)
	}
	if err != nil || !w.record.ServerTaken || w.clock.Now().Sub(w.serverCheckedAt) < serverInterval {
		return changed, err
	}
	stopHeartbeat := startHeartbeat(w.ticket, time.Now())
	defer stopHeartbeat()
	if err := w.checkServer(ctx); err != nil || w.serverUser != "" {
		return changed, err
	}
	w.record.ServerTaken, w.record.Blocked, w.record.Progress = false, false, w.clock.Now()
	w.progress.restart()
	return true, w.publish(w.record)
}

// scanQueue reads the ledger, and takes up or gives up polling.
func (w *waitLoop) scanQueue() (*ledgerSnapshot, error) {
	s, err := w.scan()
	if err != nil {
		return nil, err
	}
	if w.updatePollers(s) {
		return w.scanQueue() // for a change that came before the watch began
	}
	return s, nil
}

// act carries out an evaluation: it rings those who can start or have something to note, and then starts, gives up or keeps its place.
func (w *waitLoop) act(ctx context.Context, e *evaluation) (*Booking, error) {
	paused := e.now.Before(w.pausedUntil)
	for id, d := range e.Decisions {
		if _, promised := e.slots[id]; (promised || d.Status == rule.Admitted || len(d.Passers) > 0 || e.isOutOfDate(id)) && id != w.request.ID && w.isPoller() && !paused {
			w.ledger.Ring(id)
		}
	}
	w.retry = false
	if err := w.keepPlace(e); err != nil {
		return nil, err
	}
	if e.admitted() && !paused {
		w.retry = true
		if changed, err := w.passOverFaulty(ctx, e); err != nil {
			return nil, err
		} else if changed {
			return nil, w.publish(w.record)
		}
		booking, err := w.claim(ctx, e, true)
		if booking != nil {
			booking.Queued, booking.Renumbered = w.progress.spoke, w.renumbered(ctx, e, booking)
			booking.NeedsUUIDs = booking.NeedsUUIDs || booking.Renumbered
		}
		return booking, err
	}
	if left := w.timeLeft(); left <= 0 && (!e.claimInFlight() || -left > settleTimeout) {
		return nil, w.timeoutError(ctx, e)
	}
	return nil, cmp.Or(w.checkCap(e), w.checkLost(e))
}

// keepPlace publishes what others' runs of the rule must know of this waiter, and sets its next recheck.
func (w *waitLoop) keepPlace(e *evaluation) error {
	published := w.record
	w.record.Round = e.self.Round
	if e.admitted() {
		return nil // the claim publishes it
	}
	if e.displacing() {
		return w.displace(e)
	}
	w.overtime, w.record.Displaces, w.record.Outside = 0, nil, e.self.Outside
	e.mine.Remember(&w.record, e.now, e.self.BlockerEnded)
	w.record.HeldBy, w.retry = e.heldBy, w.keepSlot(e)
	w.record.FarBack = e.inFront != "" && !w.record.ServerTaken
	w.recheckAt = e.now.Add(lookInterval(e.mine.Place))
	if reflect.DeepEqual(published, w.record) {
		return nil
	}
	return w.publish(w.record)
}

// renumbered reports whether a GPU before a booked one has stopped answering. CUDA skips such a GPU.
func (w *waitLoop) renumbered(ctx context.Context, e *evaluation, booking *Booking) bool {
	last := slices.MaxFunc(booking.Shares, func(a, b Share) int { return a.Index - b.Index })
	return slices.ContainsFunc(w.devices, func(d gpu.Device) bool { return d.Index < last.Index && e.read(ctx, d.UUID).err != nil })
}

// checkLost ends a wait that broken GPUs have made endless.
func (w *waitLoop) checkLost(e *evaluation) error {
	var lost []*reading
	for _, share := range w.record.Candidates {
		if read := e.readings[share.UUID]; read.fault() != nil {
			lost, w.sawFault = append(lost, read), w.sawFault || read.err != nil
			w.warnLost(read)
		}
	}
	switch {
	case len(w.record.Candidates)-len(lost) >= w.record.Count:
		w.lostSince = time.Time{}
	case w.lostSince.IsZero():
		w.lostSince = e.now
	case e.now.Sub(w.lostSince) > lostTimeout:
		return lostError(lost[len(lost)-1])
	}
	return nil
}
