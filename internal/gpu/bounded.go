package gpu

import (
	"context"
	"fmt"
	"time"

	"vramrun/internal/units"
)

// call is a driver call on a thread of its own.
type call struct {
	began time.Time
	done  chan struct{}
}

// bounded abandons work that takes too long. Later work on the same subject
// waits for that call instead of joining it, so that stuck threads don't pile up.
func bounded[T any](ctx context.Context, d *Driver, subject string, timeout time.Duration, work func() (T, error)) (T, error) {
	var none T
	if earlier, stuck := d.abandoned.Load(subject); stuck {
		if err := earlier.(*call).wait(ctx, timeout, timeout-time.Since(earlier.(*call).began)); err != nil {
			return none, err
		}
		d.abandoned.Delete(subject)
	}
	var value T
	var err error
	c := &call{began: time.Now(), done: make(chan struct{})}
	go func() {
		defer close(c.done)
		value, err = recovered(work)
	}()
	if gaveUp := c.wait(ctx, timeout, timeout); gaveUp != nil {
		d.abandoned.Store(subject, c)
		return none, gaveUp
	}
	return value, err
}

func recovered[T any](work func() (T, error)) (value T, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the driver's answer could not be read: %v", cause)
		}
	}()
	return work()
}

// wait allows the call what is left of its timeout.
func (c *call) wait(ctx context.Context, timeout, left time.Duration) error {
	// Counting ticks, unlike one timer, leaves out time spent stopped by Ctrl-Z.
	const ticks = 4
	ticker := time.NewTicker(max(left/ticks, 10*time.Microsecond))
	defer ticker.Stop()
	for range ticks {
		select {
		case <-c.done:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-ticker.C:
		}
	}
	return fmt.Errorf("%w within %s", ErrHung, units.Duration(timeout))
}
