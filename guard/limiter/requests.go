package limiter

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A requested sample is paid for with this many times its length, out of an allowance that refills
// with time. So such samples take 5% of the time in the long run, or 1% if they show nothing new.
const (
	allowance   = 50 * time.Second
	usefulPrice = 20
	wastedPrice = 100
	// With the allowance spent, processes ask only for what they can't do without, and wait up to this long.
	longestPause = 500 * time.Millisecond
)

// requests passes on the processes' requests for a sample, at a pace that the driver can bear.
type requests struct {
	counters *counters
	out      chan struct{}
	// answers says of each sample whether it showed anything new.
	answers        chan bool
	stopping, done chan struct{}
}

// Requests delivers when a process is waiting for a sample. Take one that is
// not stale, and then call [Limiter.Answer].
func (l *Limiter) Requests() <-chan struct{} {
	if l.requests == nil {
		l.requests = &requests{l.file.counters, make(chan struct{}), make(chan bool, 1), make(chan struct{}), make(chan struct{})}
		l.file.optionalOK.Store(1)
		go l.requests.serve()
	}
	return l.requests.out
}

// Answer ends a requested sample, after its calls of [Limiter.Reconcile].
func (l *Limiter) Answer() {
	if l.requests == nil {
		return
	}
	l.file.answered.Store(l.file.samples.Load())
	select {
	case l.requests.answers <- l.learned.Load():
	default:
	}
}

func (r *requests) serve() {
	defer close(r.done)
	var refilled time.Time // When the allowance stops being overdrawn.
	var took time.Duration
	for {
		wanted, debt := r.counters.wanted.Load(), time.Until(refilled)
		select {
		case <-r.stopping:
			return
		default:
		}
		if debt > 0 {
			r.counters.optionalOK.Store(0)
		} else {
			r.counters.optionalOK.Store(1)
		}
		if !r.counters.asked() {
			r.counters.sleep(wanted, debt)
			continue
		}
		select {
		case <-r.stopping:
			return
		case <-time.After(min(debt, usefulPrice*took, longestPause)):
		}
		select {
		case <-r.stopping:
			return
		case r.out <- struct{}{}:
		}
		began, price := time.Now(), time.Duration(wastedPrice)
		select {
		case <-r.stopping:
			return
		case learned := <-r.answers:
			if learned {
				price = usefulPrice
			}
		}
		took = time.Since(began)
		// The debt is bounded, or one hang of the driver would be paid for all day.
		refilled = time.Now().Add(min(max(time.Until(refilled), -allowance)+price*took, allowance))
	}
}

func (r *requests) stop() {
	close(r.stopping)
	r.counters.wanted.Add(1)
	r.counters.wake()
	<-r.done
}

func (c *counters) asked() bool { return c.wanted.Load() > c.answered.Load() }

const futexWait, futexWake = 0, 1

// sleep returns at a wake, at the timeout if that is positive, or at once if wanted has changed.
func (c *counters) sleep(wanted int64, timeout time.Duration) {
	var limit *unix.Timespec
	if timeout > 0 {
		spec := unix.NsecToTimespec(int64(timeout))
		limit = &spec
	}
	_, _, _ = unix.Syscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(&c.wanted)), futexWait, uintptr(uint32(wanted)), uintptr(unsafe.Pointer(limit)), 0, 0)
}

func (c *counters) wake() {
	_, _, _ = unix.Syscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(&c.wanted)), futexWake, 1, 0, 0, 0)
}
