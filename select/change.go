package selector

import (
	"context"
	"slices"
	"time"

	"vramrun/internal/ledger"
	"vramrun/select/internal/rule"
)

// Change has a waiter ask for another size, time or turn. It reports whether that has cost it its place.
// If the new request could never be granted, it fails and changes nothing.
type Change func(Request) (requeued bool, err error)

func (w *waitLoop) change(ctx context.Context, next Request) (requeued bool, err error) {
	defer startHeartbeat(w.ticket, time.Now())()
	trial := *w.acquisition
	request, record := &trial.request, &trial.record
	request.Mem, request.Least, request.MemoryLimit, request.MemYields = next.Mem, next.Least, next.MemoryLimit, next.MemYields
	record.TimeLimit, record.Short, record.First = next.TimeLimit, next.Short, next.First
	s, err := w.scan()
	if err != nil {
		return false, err
	}
	s.waiters = slices.DeleteFunc(s.waiters, func(other rule.Waiter) bool { return other.ID == request.ID })
	r := w.newReader(s)
	if record.Candidates, record.Count, err = trial.resolve(ctx, r); err != nil {
		return false, err
	}
	self := rule.Waiter{Entry: trial.entry()}
	if requeued = grows(&w.record, record); requeued {
		// Those behind it were let wait for something smaller, so it comes as a newcomer would.
		self.Arrived, self.Progress, self.Slot, self.StartsBy = s.now, s.now, ledger.Slot{}, time.Time{}
		self.Blockers, self.Passed, self.Expiries, self.Displaces = nil, 0, 0, nil
		trial.takePlace(ctx, r, self.Entry)
	} else if !request.Filler {
		trial.displaced = rule.TakeTurn(s.waiters, self)
	}
	trial.record = self.Record
	if err := trial.publish(trial.record); err != nil {
		return false, err
	}
	*w.acquisition, w.retry = trial, true
	w.ringDisplaced()
	w.ringPollers(s)
	w.progress.restart()
	return requeued, nil
}

// grows reports whether a waiter now wants more memory, more GPUs or more time.
func grows(before, after *ledger.Record) bool {
	longer := before.TimeLimit > 0 && (after.TimeLimit == 0 || after.TimeLimit > before.TimeLimit)
	return longer || after.Count > before.Count || slices.ContainsFunc(before.Candidates, func(old ledger.Share) bool {
		at := slices.IndexFunc(after.Candidates, func(share ledger.Share) bool { return share.UUID == old.UUID })
		return at < 0 || !old.Whole && (after.Candidates[at].Whole || after.Candidates[at].Bytes > old.Bytes)
	})
}
