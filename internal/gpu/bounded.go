package gpu

import (
	"context"
	"fmt"
	"time"

	"vramrun/internal/units"
)

// stallFactor is how much longer a default time-out is while the whole driver
// is stalled, as when many programs start it at once. That is no fault of one GPU's.
const stallFactor = 4

// call is a driver call on a thread of its own.
type call struct {
	began time.Time
	done  chan struct{}
}

// bounded abandons work that takes too long. There is one call at a time on a
// subject, abandoned or not, so that a slow driver's queue doesn't grow.
func bounded[T any](ctx context.Context, d *Driver, subject string, timeout time.Duration, work func() (T, error)) (T, error) {
	var value, none T
	var err error
	for ctx.Err() == nil {
		c, started := d.begin(subject, func() { value, err = recovered(work) })
		if gaveUp := d.await(ctx, c, timeout); gaveUp != nil {
			return none, gaveUp
		}
		if started {
			return value, err
		}
	}
	return none, context.Cause(ctx)
}

// begin starts work, unless the subject has a call outstanding. Then it returns that one.
func (d *Driver) begin(subject string, work func()) (c *call, started bool) {
	c = &call{began: time.Now(), done: make(chan struct{})}
	if earlier, busy := d.outstanding.LoadOrStore(subject, c); busy {
		return earlier.(*call), false
	}
	go func() {
		defer close(c.done)
		defer d.outstanding.Delete(subject)
		work()
	}()
	return c, true
}

// Busy reports whether a call about the device has yet to return.
func (d *Driver) Busy(uuid string) bool {
	_, busy := d.outstanding.Load(uuid)
	return busy
}

// recovered runs work, and turns a panic into an error. go-nvml panics if a list outgrows the room that it made.
func recovered[T any](work func() (T, error)) (value T, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the driver's answer could not be read: %v", cause)
		}
	}()
	return work()
}

// await allows the call what is left of its timeout.
func (d *Driver) await(ctx context.Context, c *call, timeout time.Duration) error {
	// Counting ticks, unlike one timer, leaves out time spent stopped by Ctrl-Z.
	const ticks = 4
	left := timeout - time.Since(c.began)
	tick := max(left/ticks, 10*time.Microsecond)
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for counted := time.Duration(0); counted < ticks*tick; {
		select {
		case <-c.done:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-ticker.C:
			counted += d.discountStall(tick)
		}
	}
	return fmt.Errorf("%w within %s", ErrHung, units.Duration(timeout))
}

// discountStall returns how much of a tick of waiting counts towards a time-out.
// It asks something about no GPU, and an answer by the next tick shows that the driver itself is well.
func (d *Driver) discountStall(tick time.Duration) time.Duration {
	if d.fixedTimeout || !d.started.Load() {
		return tick
	}
	if _, started := d.begin(versionSubject, func() { _, _ = d.library.SystemGetDriverVersion() }); started {
		return tick
	}
	return tick / stallFactor
}
