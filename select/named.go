package selector

import (
	"context"
	"fmt"
	"slices"

	"vramrun/internal/gpu"
	"vramrun/internal/ledger"
	"vramrun/internal/voice"
)

// resolveNames is resolve for the GPUs that the command names, if it names any and may have them.
func (a *acquisition) resolveNames(ctx context.Context, r *reader) ([]ledger.Share, int, error) {
	request, whole := a.request, a.pool
	named, err := whole.keepNumbered(request, a.devices, a.driver.IndexReliable)
	if err == nil && named.shown != nil {
		a.pool, a.request.Count, a.request.AtMost = named, len(named.devices), false
		shares, count, err := a.resolve(ctx, r)
		if err == nil || !request.Names.Doubtful {
			return shares, count, err
		}
		a.pool, a.request = whole, request
	}
	switch explicit := !request.AtMost || request.Devices != nil && !request.Rules.DefaultDevices; {
	case err == nil || request.Names.Doubtful:
	case explicit:
		a.voice.WarnOnce("names", "%v; -n and -d decide, so the command may fail, or use a GPU that it has not booked", err)
	default:
		return nil, 0, voice.WithHint(fmt.Errorf("the job %w: %w", ErrNeverFits, err), "take that out of the command, and vramrun chooses the GPU; or choose it yourself with -d")
	}
	return a.resolve(ctx, r)
}

// keepNumbered returns the pool of just the GPUs that the request's Names could mean.
// It returns the pool as it is if they mean none, and with an error if they can't be followed.
func (p pool) keepNumbered(request Request, machine []gpu.Device, reliable func(gpu.Device) bool) (pool, error) {
	names := request.Names
	withIndex := func(devices []gpu.Device, index int) []gpu.Device {
		return slices.DeleteFunc(slices.Clone(devices), func(d gpu.Device) bool { return d.Index != index })
	}
	var wanted []gpu.Device
	for _, n := range slices.Concat(names.Ordinals, names.Either) {
		if n < len(p.seen) {
			wanted = appendNew(wanted, p.seen[n:n+1])
		} else if !names.Doubtful {
			wanted = appendNew(wanted, withIndex(machine, n)) // only a program that replaces the variable could mean it
		}
	}
	for _, n := range names.Either {
		wanted = appendNew(wanted, withIndex(p.seen, n))
	}
	for _, n := range names.Physical {
		wanted = appendNew(wanted, withIndex(machine, n))
	}

	last := -1
	for _, device := range wanted {
		if !slices.Contains(p.devices, device) {
			return p, fmt.Errorf("%s asks for %s, which this job may not use", names.Text, device.Label())
		}
		last = max(last, slices.Index(p.seen, device))
	}
	if wanted == nil || !request.AtMost && request.Count == AllGPUs {
		return p, nil
	}
	if !request.AtMost && request.Count != len(wanted) {
		return p, fmt.Errorf("%s needs %s", names.Text, voice.Count(len(wanted), "GPU"))
	}
	// A GPU's number holds only if CUDA counts each GPU before it, which an MPS daemon may not offer.
	before := slices.Clone(p.seen[:last+1])
	for _, n := range names.Physical {
		before = appendNew(before, slices.DeleteFunc(slices.Clone(machine), func(d gpu.Device) bool { return d.Index > n }))
	}
	if slices.ContainsFunc(before, func(d gpu.Device) bool { return !reliable(d) || request.Refuse != nil && request.Refuse(d) != nil }) {
		return p, fmt.Errorf("%s asks for a GPU that can't be given under that number, because of MIG, MPS or a broken GPU", names.Text)
	}
	p.devices = slices.DeleteFunc(slices.Clone(p.devices), func(d gpu.Device) bool { return !slices.Contains(wanted, d) })
	p.named, p.broken, p.reserved, p.shown = true, nil, nil, p.devices
	if names.ShowLower {
		p.shown = p.seen[:last+1]
	}
	return p, nil
}
