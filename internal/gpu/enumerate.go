package gpu

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"vramrun/internal/units"
)

// nextOpenDelay is how long one GPU may take to open before the next is tried beside it.
const nextOpenDelay = 250 * time.Millisecond

// openResult is one GPU's answer.
type openResult struct {
	index   int
	devices []openDevice
	err     error
}

// enumerate opens the GPUs in turn, and goes round one that hangs. The first
// may take as long as the driver's start; after that, each answer buys the rest a query's time.
func (d *Driver) enumerate(ctx context.Context, count int, timeout time.Duration) error {
	answers := make(chan openResult, count)
	var taken atomic.Int64
	work := func() {
		for index := int(taken.Add(1) - 1); index < count; index = int(taken.Add(1) - 1) {
			devices, err := recovered(func() ([]openDevice, error) { return d.describe(index) })
			answers <- openResult{index, devices, err}
		}
	}
	go work()

	results := map[int]openResult{}
	ticker := time.NewTicker(nextOpenDelay)
	defer ticker.Stop()
	for silence := time.Duration(0); len(results) < count && (silence < timeout || int(taken.Load()) < count); {
		select {
		case answer := <-answers:
			results[answer.index], silence, timeout = answer, 0, d.timeoutIn(ctx)
		case <-ticker.C:
			silence += d.discountStall(nextOpenDelay)
			go work()
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	for index := range count {
		answer, answered := results[index]
		if !answered {
			answer.err = fmt.Errorf("%w within %s", ErrHung, units.Duration(timeout))
		}
		if answer.err != nil {
			d.Faults = append(d.Faults, Fault{index, answer.err})
		}
		for _, device := range answer.devices {
			d.Devices = append(d.Devices, device.Device)
			d.handles[device.UUID], d.doubts[device.UUID] = device.handle, device.doubt
			if device.IsMIG() {
				d.handles[device.Parent] = device.card
			}
		}
	}
	return nil
}
