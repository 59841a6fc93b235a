package job

import (
	"errors"
	"sync"
	"time"
)

// diskTimeout is how long a disk that hangs may delay a job.
const diskTimeout = 2 * time.Second

var errStalled = errors.New("the disk did not answer")

// The disks of the user's own records, and of those that everybody reads.
var homeDisk, sharedDisk disk

// disk runs work on files in order, on goroutines that nobody has to wait for. So a mount that never answers holds no job.
type disk struct {
	mu   sync.Mutex
	last *access
}

type access struct {
	deadline time.Time
	done     chan struct{}
	err      error
}

func (a *access) pending() bool {
	if a == nil {
		return false
	}
	select {
	case <-a.done:
		return false
	default:
		return true
	}
}

// start begins the work once earlier work is done, and returns what waits for it, until the time-out at most.
// Work that has to queue shares the deadline of the work ahead, so a stall is waited for only once. After that deadline it is dropped.
func (d *disk) start(timeout time.Duration, work func() error) (wait func() error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	ahead, a := d.last, &access{deadline: time.Now().Add(timeout), done: make(chan struct{})}
	if ahead.pending() {
		if a.deadline = ahead.deadline; time.Now().After(a.deadline) {
			return func() error { return errStalled }
		}
	}
	d.last = a
	go func() {
		if ahead != nil {
			<-ahead.done
		}
		a.err = work()
		close(a.done)
	}()
	return func() error {
		select {
		case <-a.done:
		case <-time.After(time.Until(a.deadline)):
			if a.pending() {
				return errStalled
			}
		}
		return a.err
	}
}

// startIfIdle is for work that can be left out, and that nobody waits for.
func (d *disk) startIfIdle(work func() error) {
	d.mu.Lock()
	busy := d.last.pending()
	d.mu.Unlock()
	if !busy {
		d.start(diskTimeout, work)
	}
}
