package fileutil

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"vramrun/internal/units"
)

// ErrStalled is the error for work on files that was given up.
var ErrStalled = errors.New("the disk did not answer")

// Await runs work, and leaves it behind when timeout has passed with no sign of progress.
func Await(timeout time.Duration, progress <-chan struct{}, work func() error) error {
	done := make(chan error, 1)
	go func() { done <- work() }()
	for {
		select {
		case err := <-done:
			return err
		case <-progress:
		case <-time.After(timeout):
			return fmt.Errorf("%w within %s", ErrStalled, units.Duration(timeout))
		}
	}
}

// Disk runs work one piece at a time, so that a stall is waited for only once.
type Disk struct {
	busy sync.Mutex
	// deadline is that of the work that is under way, or nil.
	deadline atomic.Pointer[time.Time]
}

// Do waits for the work until its time-out at most. If the work ahead of it is overdue, it is dropped.
func (d *Disk) Do(timeout time.Duration, work func() error) error {
	deadline := time.Now().Add(timeout)
	if ahead := d.deadline.Load(); ahead != nil && !time.Now().Before(*ahead) {
		return ErrStalled
	}
	return Await(timeout, nil, func() error {
		d.busy.Lock()
		return d.run(deadline, work)
	})
}

// StartIfIdle is for work that can be left out, and that nobody waits for.
func (d *Disk) StartIfIdle(timeout time.Duration, work func() error) {
	if d.busy.TryLock() {
		go func() { _ = d.run(time.Now().Add(timeout), work) }()
	}
}

// run is called with busy locked, and unlocks it.
func (d *Disk) run(deadline time.Time, work func() error) error {
	defer d.busy.Unlock()
	d.deadline.Store(&deadline)
	defer d.deadline.Store(nil)
	return work()
}
