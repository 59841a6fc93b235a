package selector

import (
	"sync"
	"time"

	"vramrun/internal/ledger"
)

const (
	// heartbeatInterval is how often a waiter touches its entry, to show that it is awake.
	heartbeatInterval = 2 * time.Second
	// Waking is most of what a long queue costs, so a waiter at the back of a cohort wakes less often.
	farBackHeartbeat = 10 * time.Second
	// A waiter or an unfinished claim is disregarded after missedHeartbeats.
	missedHeartbeats = 3
)

func heartbeatOf(record *ledger.Record) time.Duration {
	if record.FarBack {
		return farBackHeartbeat
	}
	return heartbeatInterval
}

// startHeartbeat touches an entry in the background while its owner is in a slow call.
// stop returns the longest gap between two beats, counting from since: it is long if the
// process was stopped. The time is the system's, as the entry's modification time is.
func startHeartbeat(ticket *ledger.Ticket, since time.Time) (stop func() time.Duration) {
	stopping, result := make(chan struct{}), make(chan time.Duration)
	go func() {
		var longest time.Duration
		for last, stopped := since, false; !stopped; {
			select {
			case <-stopping:
				stopped = true
			case <-time.After(heartbeatInterval / 2):
				ticket.Touch()
			}
			// Others go by the wall clock, which can jump.
			now := time.Now()
			longest, last = max(longest, now.Sub(last), now.Round(0).Sub(last)), now
		}
		result <- longest
	}()
	return sync.OnceValue(func() time.Duration {
		close(stopping)
		return <-result
	})
}
