package selector

import (
	"context"
	"os"
	"time"

	"vramrun/internal/gpu"
	"vramrun/internal/ledger"
	"vramrun/internal/proc"
	"vramrun/select/internal/rule"
)

// acquisition is one request's way from its arrival to a Booking.
type acquisition struct {
	host
	request Request
	pool    pool
	began   time.Time

	// record is what it publishes while it waits. It has no ticket until it first publishes.
	record ledger.Record
	ticket *ledger.Ticket
	// displaced is the waiter whose turn it has taken, if any.
	displaced string
	// sawFault is set if a GPU failed to answer, and so may be missing from CUDA's list.
	sawFault bool
	// seenOutside is the most that it has seen outsiders hold, by UUID.
	seenOutside map[string]int64
	// needsReset has the cards that it has passed over.
	needsReset map[string]gpu.ResetCause
	// serverUser is the last answer of Request.ServerUser, given at serverCheckedAt.
	serverUser      string
	serverCheckedAt time.Time
}

// Acquire waits until the request is admitted, and books it. It fails with
// ErrWaitOver, with gpu.ErrAbsent, with ctx's cause, or because the request can
// never fit; it then leaves nothing booked.
func Acquire(ctx context.Context, machine Machine, request Request) (*Booking, error) {
	return machine.host().acquire(ctx, request)
}

// Preview returns what Acquire would book now, or ErrWaitOver. It books nothing.
func Preview(ctx context.Context, machine Machine, request Request) (*Booking, error) {
	return machine.host().preview(ctx, request)
}

func (h host) acquire(ctx context.Context, request Request) (booking *Booking, err error) {
	if request.AwaitAwake == nil {
		request.AwaitAwake = func(context.Context) error { return nil }
	}
	if err := request.AwaitAwake(ctx); err != nil {
		return nil, err
	}
	a, first, err := h.arrive(ctx, request)
	if err != nil {
		return nil, err
	}
	if first.admitted() {
		booking, err = a.claim(ctx, first, false)
	} else if request.Wait == 0 && !first.claimInFlight() && !first.displacing() {
		err = a.timeoutError(ctx, first)
	}
	if booking == nil && err == nil {
		booking, err = a.wait(ctx)
	}
	if err != nil && a.ticket != nil {
		a.ticket.Release(nil)
		if s, err := a.scan(); err == nil {
			a.ringPollers(s)
		}
	}
	return booking, err
}

func (h host) preview(ctx context.Context, request Request) (*Booking, error) {
	request.Wait = 0
	a, first, err := h.arrive(ctx, request)
	if err != nil {
		return nil, err
	}
	if first.mine.Shares == nil {
		return nil, a.timeoutError(ctx, first)
	}
	return a.booking(ctx, first), nil
}

// arrive checks the request and evaluates it once, without publishing anything.
func (h host) arrive(ctx context.Context, request Request) (a *acquisition, first *evaluation, err error) {
	if h.doubts = map[string]error{}; request.Filler {
		request.Rules.GPUsPerUser = 0
	}
	a = &acquisition{host: h, request: request, began: h.clock.Now(), seenOutside: map[string]int64{}, needsReset: map[string]gpu.ResetCause{}}
	if a.pool, err = newPool(request, h.devices, h.faults); err != nil {
		return nil, nil, err
	}
	if a.pool.ignored != nil {
		a.voice.WarnOnce("pool", "CUDA_VISIBLE_DEVICES is read only up to its first bad entry: %v", a.pool.ignored)
	}
	if err := a.checkServer(ctx); err != nil {
		return nil, nil, err
	}
	s, err := h.awaitEntries(ctx, a.scan, func(entry *ledger.Entry) bool { return entry.ID == request.Outer })
	if err != nil {
		return nil, nil, err
	}
	a.record = ledger.Record{
		State: ledger.Waiting, Name: request.Name, InBatch: request.InBatch, PID: request.PID, Namespace: proc.Namespace(), Pack: request.Pack,
		Arrived: s.now, Progress: s.now, View: h.view(), MPS: request.MPS, ServerTaken: a.serverUser != "",
		Version: ledger.RuleVersion, Auto: request.Auto, First: request.First, TimeLimit: request.TimeLimit, Typical: request.Typical,
		Cap: request.Rules.GPUsPerUser, Guessed: request.Guessed, Short: request.Short, Filler: request.Filler, Restarts: request.Restarts,
		Vacated: request.Vacated,
	}
	if s.outer != nil {
		a.record.Parent = s.outer.ID
		if s.outer.Parent != "" {
			a.record.Above = append([]string{s.outer.Parent}, s.outer.Above...)
		}
		if err := a.pool.keepBooked(func(d gpu.Device) bool { return s.outer.ShareOn(h.memoryUUID(d)).UUID != "" }); err != nil {
			return nil, nil, err
		}
	} else if err := a.pool.setAsideReserved(request); err != nil {
		return nil, nil, err
	}
	r := h.newReader(s)
	if a.record.Candidates, a.record.Count, err = a.resolveNames(ctx, r); err != nil {
		return nil, nil, err
	}

	self := a.entry()
	a.takePlace(ctx, r, self)
	a.record.Round = self.Round
	for again := true; again; {
		self.Candidates, self.Count = a.record.Candidates, a.record.Count
		first = a.evaluate(ctx, r, accuracy{others: request.Wait == 0, message: request.Wait == 0})
		if again, err = a.passOverFaulty(ctx, first); err != nil {
			return nil, nil, err
		}
	}
	a.record.HeldBy, a.record.OverCap, a.record.Outside = first.heldBy, first.mine.OverCap, self.Outside
	return a, first, context.Cause(ctx)
}

func (a *acquisition) entry() *ledger.Entry {
	return &ledger.Entry{Record: a.record, ID: a.request.ID, UID: os.Geteuid(), Live: true}
}

// takePlace adds a newcomer to the reader's waiters, and gives it its round.
func (a *acquisition) takePlace(ctx context.Context, r *reader, self *ledger.Entry) {
	if !self.Filler {
		_, earliest := r.unreadAhead(self)
		self.Round = max(self.Round, rule.FirstRound(r.snapshot(ctx), self.Candidates), earliest)
		a.displaced = rule.TakeTurn(r.waiters, rule.Waiter{Entry: self})
	}
	r.waiters = append(r.waiters, rule.Waiter{Entry: self})
	rule.SpaceTurns(r.waiters)
}

// ringDisplaced has the waiter whose turn was taken publish its later one, so that it doesn't get this one back.
func (a *acquisition) ringDisplaced() {
	if a.displaced != "" {
		a.ledger.Ring(a.displaced)
	}
}

// checkServer asks whether another user's programs hold the MPS server.
func (a *acquisition) checkServer(ctx context.Context) (err error) {
	if a.request.ServerUser != nil {
		a.serverUser, err = a.request.ServerUser(ctx)
		a.serverCheckedAt = a.clock.Now()
	}
	return err
}

// scan reads the ledger as this request sees it, leaving out the back of each long cohort.
func (a *acquisition) scan() (*ledgerSnapshot, error) {
	now := a.clock.Now()
	contents, err := a.ledger.Read(ledger.Query{
		Self: a.request.ID, Outer: a.request.Outer, GPUs: a.uuids(),
		Awake: func(waiter *ledger.Entry) bool { return waiter.ID == a.request.ID || isAwake(waiter, now) },
	})
	return a.newLedgerSnapshot(contents, a.request.ID, a.request.Outer, a.record.Above...), err
}

// publish writes the request's ledger entry.
func (a *acquisition) publish(record ledger.Record) (err error) {
	if a.ticket == nil {
		a.ticket, err = a.ledger.Join(a.request.ID, record)
		return err
	}
	return a.ticket.Update(func(published *ledger.Record) { *published = record })
}
