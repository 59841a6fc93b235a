package selector

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/go-multierror"

	"vramrun/internal/gpu"
	"vramrun/internal/voice"
)

// pool is the devices that a request may use, in the order they were named.
type pool struct {
	devices []gpu.Device
	// seen is what the command would see without vramrun. shown is what it is to see, and is nil unless it names its GPUs.
	seen, shown []gpu.Device
	// named is set if the user listed them, and byUUID if the inherited list used UUIDs.
	named, byUUID bool
	// inherited is as much of CUDA_VISIBLE_DEVICES as CUDA would read.
	inherited DeviceList
	// reserved would have been in it, had the user named them.
	reserved []gpu.Device
	// broken are the faulty GPUs that would otherwise have been in it.
	broken []gpu.Fault
	// ignored explains the tail of an inherited list that CUDA would not read.
	ignored error
}

// Pool returns the working devices that a request may use.
func Pool(request Request, driver *gpu.Driver) ([]gpu.Device, error) {
	p, err := newPool(request, driver.Devices, driver.Faults)
	if err == nil && request.Outer == "" {
		err = p.setAsideReserved(request)
	}
	if err == nil {
		p, _ = p.keepNumbered(request, driver.Devices, driver.IndexReliable) // Acquire tells of names that it can't follow
	}
	return p.devices, err
}

func newPool(request Request, devices []gpu.Device, faults []gpu.Fault) (pool, error) {
	p := pool{devices: slices.Clone(devices), broken: slices.Clone(faults)}
	if request.Visible != nil {
		if err := p.inherit(*request.Visible); err != nil {
			return p, err
		}
	}
	p.seen = slices.Clone(p.devices)
	if err := checkNumbering(request, p.inherited, devices); err != nil {
		return p, err
	}
	if request.Allocation != nil {
		if err := p.keepAllocated(*request.Allocation, devices, faults); err != nil {
			return p, err
		}
	}
	var mistakes *multierror.Error
	if request.Devices != nil {
		mistakes = multierror.Append(mistakes, p.keepNamed(request, devices, faults))
	}
	if request.Model != "" {
		mistakes = multierror.Append(mistakes, p.keepModel(request.Model))
	}
	return p, mistakes.ErrorOrNil()
}

// inherit reads CUDA_VISIBLE_DEVICES as CUDA does: the first bad entry ends the list.
func (p *pool) inherit(value string) error {
	var names DeviceList
	var visible []gpu.Device
	for item := range strings.SplitSeq(strings.TrimRight(value, ", "), ",") {
		name, err := parseDeviceName(strings.TrimSpace(item))
		if err != nil {
			p.ignored = fmt.Errorf("%q names no GPU", item)
			break
		}
		found, err := name.find(p.devices, p.broken)
		if err != nil {
			p.ignored = err
			break
		}
		names, visible = append(names, name), appendNew(visible, found)
		p.byUUID = p.byUUID || name.uuid != ""
	}
	if len(names) == 0 {
		if strings.TrimSpace(value) == "" {
			return fmt.Errorf("%w: CUDA_VISIBLE_DEVICES is set and empty, which hides them all", gpu.ErrAbsent)
		}
		return fmt.Errorf("%w: CUDA_VISIBLE_DEVICES=%s hides them all (%w)", gpu.ErrAbsent, value, p.ignored)
	}
	p.devices, p.named, p.inherited = visible, true, names
	p.keepBroken(names)
	return nil
}

// keepAllocated keeps only the GPUs that Slurm gave.
func (p *pool) keepAllocated(allocation string, devices []gpu.Device, faults []gpu.Fault) error {
	allocated, err := newPool(Request{Visible: &allocation}, devices, faults)
	if err != nil {
		return err
	}
	p.devices = slices.DeleteFunc(p.devices, func(d gpu.Device) bool { return !slices.Contains(allocated.devices, d) })
	if len(p.devices) == 0 && len(p.broken) == 0 {
		return fmt.Errorf("CUDA_VISIBLE_DEVICES names none of the GPUs that Slurm gave (%s)", allocation)
	}
	return nil
}

// keepNamed keeps only the GPUs that --devices names, in its order.
func (p *pool) keepNamed(request Request, devices []gpu.Device, faults []gpu.Fault) error {
	var mistakes *multierror.Error
	var wanted []gpu.Device
	for _, name := range request.Devices {
		found, err := name.find(devices, faults)
		if err != nil {
			mistakes = multierror.Append(mistakes, fmt.Errorf("--devices: %w", err))
		}
		wanted = appendNew(wanted, found)
	}
	if mistakes != nil {
		return mistakes
	}
	allowed := slices.DeleteFunc(slices.Clone(wanted), func(d gpu.Device) bool { return !slices.Contains(p.devices, d) })
	if len(allowed) == 0 && len(wanted) > 0 {
		if request.Rules.DefaultDevices {
			return nil // the user's CUDA_VISIBLE_DEVICES wins
		}
		return voice.WithHint(fmt.Errorf("--devices names no GPU within CUDA_VISIBLE_DEVICES=%s", *request.Visible),
			"its indices are nvidia-smi's, not positions in that list")
	}
	p.devices, p.named = allowed, p.named || !request.Rules.DefaultDevices
	p.keepBroken(request.Devices)
	return nil
}

func (p *pool) keepBroken(names DeviceList) {
	p.broken = slices.DeleteFunc(p.broken, func(fault gpu.Fault) bool {
		return !slices.ContainsFunc(names, func(n deviceName) bool { return n.matches(gpu.Device{Index: fault.Index}) })
	})
}

func (p *pool) keepModel(model string) error {
	var others []string
	p.devices = slices.DeleteFunc(p.devices, func(device gpu.Device) bool {
		differs := !strings.Contains(strings.ToLower(device.Name), strings.ToLower(model))
		if differs {
			others = appendNew(others, []string{device.Name})
		}
		return differs
	})
	if len(p.devices) == 0 && len(others) > 0 {
		return fmt.Errorf("--model: no allowed GPU's name contains %q; the choice is %s", model, voice.List(others, 8))
	}
	return nil
}

// keepBooked keeps only what an outer job has booked.
func (p *pool) keepBooked(booked func(gpu.Device) bool) error {
	p.devices = slices.DeleteFunc(p.devices, func(device gpu.Device) bool { return !booked(device) })
	p.broken = nil
	if len(p.devices) == 0 {
		return errors.New("none of the allowed GPUs is in the booking of the vramrun job that this one runs inside")
	}
	return nil
}

func appendNew[T comparable](list, more []T) []T {
	for _, item := range more {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}
