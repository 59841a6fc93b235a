package selector

import (
	"context"
	"slices"
	"time"

	"vramrun/internal/ledger"
	"vramrun/select/internal/rule"
)

// LongestFillerGrace bounds how long a filler delays an ordinary job.
const LongestFillerGrace = time.Minute

// LongestDisplacing is how far past its Wait a request may wait for fillers to go. Without them it would have started.
const LongestDisplacing = LongestFillerGrace + rule.YieldTimeout

// AwaitDisplacement is for a running filler. It returns a description of the waiter that needs its room, or "" when ctx ends.
// That waiter rings it, and the ledger is also read now and then, in case it has been deleted with the bell.
func AwaitDisplacement(ctx context.Context, l *ledger.Ledger, id string) (waiter string) {
	rung := make(chan struct{}, 1)
	for ; ctx.Err() == nil; time.Sleep(minPollInterval) { // anybody can ring
		bell, _ := l.NewBell(id, rung)
		if waiter = displacer(l, id); waiter == "" {
			pause := missedHeartbeats * heartbeatInterval
			if bell == nil {
				pause = maxPollInterval
			}
			select {
			case <-ctx.Done():
			case <-rung:
			case <-time.After(pause):
			}
		}
		if bell.Close(); waiter != "" {
			break
		}
	}
	return waiter
}

func displacer(l *ledger.Ledger, id string) string {
	contents, _ := l.Read(ledger.Query{Awake: func(*ledger.Entry) bool { return true }}) // the next look tries again
	for _, entry := range contents.Entries {
		if entry.Live && entry.State == ledger.Waiting && slices.Contains(entry.Displaces, id) && isAwake(&entry, time.Now()) {
			return describeJob(&entry)
		}
	}
	return ""
}

// PublishYield tells other jobs that this filler is stopping, and when its grace ends.
func (b *Booking) PublishYield(by time.Time) error {
	return b.update(func(record *ledger.Record) { record.YieldsBy = by })
}

func (e *evaluation) displacing() bool { return e.mine.Status == rule.Displacing }

// displace is keepPlace for a waiter that only fillers keep from starting. It signals none: each stops itself.
func (w *waitLoop) displace(e *evaluation) (err error) {
	if w.overtime == 0 && w.request.OnDisplacing != nil {
		w.request.OnDisplacing()
	}
	w.overtime, w.recheckAt = LongestDisplacing, e.now.Add(heartbeatInterval)
	if !slices.Equal(w.record.Displaces, e.mine.Displaces) || w.record.Outside != e.self.Outside {
		w.record.Displaces, w.record.Outside, w.record.FarBack = e.mine.Displaces, e.self.Outside, false
		w.record.HeldBy, w.record.OverCap, w.record.Blocked = "", e.mine.OverCap, false
		err = w.publish(w.record)
	}
	for _, id := range w.record.Displaces {
		if e.all[id].YieldsBy.IsZero() {
			w.ledger.Ring(id)
		}
	}
	return err
}
