package selector

import (
	"fmt"
	"hash/fnv"
	"slices"
	"time"

	"vramrun/internal/ledger"
	"vramrun/internal/proc"
)

const (
	// The first poller polls the driver for outsiders' changes: quickly after
	// the ledger changes, since memory can linger, and then ever more slowly.
	minPollInterval = 10 * time.Millisecond
	maxPollInterval = 500 * time.Millisecond
	// Polls take at most one part in pollDelayFactor of the driver's time, unless that would put maxPollDelay between them.
	pollDelayFactor = 30
	maxPollDelay    = 10 * time.Second
)

// poller is a waiter's part in polling. Of the waiters with one view, only the two
// oldest watch the ledger and poll the driver. They run the rule for everyone and
// ring those who can start, so the cost of waiting hardly grows with the queue.
type poller struct {
	// pollers are their ids. The second takes over if the first stops.
	pollers []string
	// ahead is the waiter whose absence would have this one read the ledger.
	ahead   string
	watcher *ledger.Watcher
	// checksums stand for the ledger as it was at the last poll.
	checksums    []uint32
	pollInterval time.Duration
	nextPoll     time.Time
}

// view is the same for processes that see the same GPUs and PIDs and have the same rule, and so can poll for each other.
func (h host) view() string {
	text := fmt.Appendln(nil, proc.Namespace(), ledger.RuleVersion)
	for _, device := range h.devices {
		text = fmt.Appendln(text, device.UUID)
	}
	hash := fnv.New64a()
	_, _ = hash.Write(text) // a hash never fails to write
	return fmt.Sprintf("%016x", hash.Sum64())
}

func (s *ledgerSnapshot) pollers(view string) (ids []string) {
	for _, w := range s.waiters {
		if w.View == view && !w.Stopped && len(ids) < 2 {
			ids = append(ids, w.ID)
		}
	}
	return ids
}

// ringPollers wakes those who may have to take over from a waiter that has left.
func (a *acquisition) ringPollers(s *ledgerSnapshot) {
	for _, id := range s.pollers(a.record.View) {
		a.ledger.Ring(id)
	}
}

func (w *waitLoop) isPoller() bool { return w.bell == nil || slices.Contains(w.pollers, w.request.ID) }

// awakeAhead reports whether the waiter ahead is still there and awake. Each waiter
// checks only on that one, so that one waiter reads the ledger when another leaves, not all.
func (w *waitLoop) awakeAhead() bool {
	if w.bell == nil || w.ahead == "" {
		return false
	}
	entry, found := w.ledger.Peek(w.ahead)
	if !found || !entry.Live || entry.State != ledger.Waiting {
		return false
	}
	// Asking the kernel would be much of what a long cohort costs.
	now := w.clock.Now()
	return w.record.FarBack && now.Sub(entry.Touched).Abs() <= farBackHeartbeat || isAwake(&entry, now)
}

// updatePollers notes who polls now, and reports whether this waiter has just begun to watch the ledger.
func (w *waitLoop) updatePollers(s *ledgerSnapshot) bool {
	w.ahead = s.inFront
	for _, other := range s.waiters {
		if s.inFront != "" || other.ID == w.request.ID {
			break
		}
		if other.View == w.record.View && !other.Stopped {
			w.ahead = other.ID
		}
	}
	if w.pollers = s.pollers(w.record.View); !w.isPoller() {
		w.stopWatching()
	} else if w.watcher == nil {
		w.watcher, _ = w.ledger.Watch(w.request.ID, w.changed) // without inotify, the polls notice changes
		return w.watcher != nil
	}
	return false
}

func (p *poller) stopWatching() {
	p.watcher.Close()
	p.watcher = nil
}

// pollDue reports whether this waiter should poll the driver now, and sets the time of its next poll.
func (w *waitLoop) pollDue(s *ledgerSnapshot) bool {
	if !w.isPoller() {
		return false
	}
	if checksums := s.checksums(); !slices.Equal(checksums, w.checksums) {
		w.checksums, w.pollInterval = checksums, maxPollInterval
		if len(s.ended) > 0 {
			w.pollInterval = minPollInterval
		}
	} else if s.now.Before(w.nextPoll) {
		return false
	} else {
		w.pollInterval = min(2*w.pollInterval, maxPollInterval)
	}
	w.nextPoll = s.now.Add(w.pollInterval)
	if len(w.pollers) > 0 && w.pollers[0] != w.request.ID {
		w.nextPoll = s.now.Add(heartbeatInterval)
	}
	return true
}

// checksums change when a job or a waiter comes, goes, changes, stops or continues.
func (s *ledgerSnapshot) checksums() (sums []uint32) {
	for _, job := range s.jobs {
		sums = append(sums, job.Checksum)
	}
	for _, w := range s.waiters {
		if !w.Stopped {
			sums = append(sums, w.Checksum)
		}
	}
	return sums
}

// delayPoll puts off the next poll after an evaluation that held the driver for this long.
func (w *waitLoop) delayPoll(driverTime time.Duration) {
	if earliest := w.clock.Now().Add(min(pollDelayFactor*driverTime, maxPollDelay)); earliest.After(w.nextPoll) {
		w.nextPoll = earliest
	}
}
