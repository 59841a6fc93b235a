package gpu

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// Device is something a job can be given: a GPU, or one MIG instance of a GPU.
type Device struct {
	// Index is nvidia-smi's. A MIG instance has its parent's.
	Index int
	UUID  string
	Name  string
	// Parent is the UUID of a MIG instance's GPU, and Slot its number there.
	Parent string
	Slot   int
	// GPUInstance names the part of the GPU whose memory a MIG instance uses.
	// Several compute instances can share one. It is empty if the driver doesn't say.
	GPUInstance string
}

// SharesMemory reports whether the two are one device, or compute instances of one GPU instance.
func (d Device) SharesMemory(other Device) bool {
	return d.UUID == other.UUID || d.GPUInstance != "" && d.GPUInstance == other.GPUInstance
}

// IsMIG reports whether the device is a MIG instance.
func (d Device) IsMIG() bool { return d.Parent != "" }

// Label names the device in a message.
func (d Device) Label() string {
	if d.IsMIG() {
		return fmt.Sprintf("GPU %d MIG %d", d.Index, d.Slot)
	}
	return fmt.Sprintf("GPU %d", d.Index)
}

// Fault is a GPU that cannot be used, and why.
type Fault struct {
	Index int
	Err   error
}

// Device finds a working device by its full UUID.
func (d *Driver) Device(uuid string) (Device, bool) {
	at := slices.IndexFunc(d.Devices, func(device Device) bool { return device.UUID == uuid })
	if at < 0 {
		return Device{}, false
	}
	return d.Devices[at], true
}

// SharingMemory returns the devices that use this one's memory, itself included.
func (d *Driver) SharingMemory(uuid string) []Device {
	device, _ := d.Device(uuid)
	return slices.DeleteFunc(slices.Clone(d.Devices), func(other Device) bool { return !device.SharesMemory(other) })
}

// IndicesReliable reports whether CUDA, ordered by bus, numbers the GPUs as
// nvidia-smi does. It skips a GPU that it cannot open, and MIG changes its list.
func (d *Driver) IndicesReliable() bool {
	return len(d.Faults) == 0 && !slices.ContainsFunc(d.Devices, Device.IsMIG)
}

// IndexReliable is IndicesReliable for one device, which only those before it can shift.
func (d *Driver) IndexReliable(device Device) bool {
	return !slices.ContainsFunc(d.Devices, Device.IsMIG) && !slices.ContainsFunc(d.Faults, func(f Fault) bool { return f.Index < device.Index })
}

type openDevice struct {
	Device
	// card is a MIG instance's parent.
	handle, card nvml.Device
	doubt        error
}

// describe returns the GPU at index, or its instances if it is in MIG mode.
func (d *Driver) describe(index int) ([]openDevice, error) {
	handle, code := d.library.DeviceGetHandleByIndex(index)
	if code != nvml.SUCCESS {
		return nil, failure("opening it", code)
	}
	whole, err := d.identify(handle, Device{Index: index})
	if err != nil {
		return nil, err
	}
	if d.has("nvmlDeviceGetMigMode") {
		mode, _, code := handle.GetMigMode()
		if code == nvml.SUCCESS && mode == nvml.DEVICE_MIG_ENABLE {
			return d.instances(whole)
		}
		whole.doubt = d.doubt(handle, "reading its MIG mode", code)
	}
	return []openDevice{whole}, nil
}

func (d *Driver) instances(parent openDevice) ([]openDevice, error) {
	slots, code := parent.handle.GetMaxMigDeviceCount()
	if code != nvml.SUCCESS {
		return nil, failure("counting its MIG instances", code)
	}
	var all []openDevice
	for slot := range slots {
		handle, code := parent.handle.GetMigDeviceHandleByIndex(slot)
		if code != nvml.SUCCESS {
			continue // an empty slot, or an instance given to another container
		}
		if instance, err := d.identify(handle, Device{Index: parent.Index, Parent: parent.UUID, Slot: slot, GPUInstance: d.gpuInstance(parent.UUID, handle)}); err == nil {
			instance.card = parent.handle
			all = append(all, instance)
		}
	}
	if len(all) == 0 {
		return nil, errors.New("it is in MIG mode with no instance that this user can open")
	}
	return all, nil
}

func (d *Driver) gpuInstance(parent string, handle nvml.Device) string {
	if !d.has("nvmlDeviceGetGpuInstanceId") {
		return ""
	}
	id, code := handle.GetGpuInstanceId()
	if code != nvml.SUCCESS {
		return ""
	}
	return fmt.Sprintf("%s/%d", parent, id)
}

func (d *Driver) identify(handle nvml.Device, device Device) (openDevice, error) {
	var code nvml.Return
	if device.UUID, code = handle.GetUUID(); code != nvml.SUCCESS {
		return openDevice{}, failure("reading its UUID", code)
	}
	if device.Name, code = handle.GetName(); !d.succeeded(handle, code) {
		device.Name = "unknown model"
	}
	return openDevice{Device: device, handle: handle}, nil
}

// DrivesDisplay reports whether a display is initialised on the device. One that doesn't tell has none.
func (d *Driver) DrivesDisplay(ctx context.Context, uuid string) bool {
	active, _ := query(ctx, d, uuid, func(handle nvml.Device) (bool, error) {
		if !d.has("nvmlDeviceGetDisplayActive") {
			return false, nil
		}
		state, code := handle.GetDisplayActive()
		return d.succeeded(handle, code) && state == nvml.FEATURE_ENABLED, nil
	})
	return active
}

// Mode is a GPU's compute mode.
type Mode string

// The compute modes.
const (
	Shared     Mode = "default"
	Exclusive  Mode = "exclusive-process"
	Prohibited Mode = "prohibited"
)

// Mode returns the compute mode. A device that has none is Shared.
func (d *Driver) Mode(ctx context.Context, uuid string) (Mode, error) {
	return query(ctx, d, uuid, func(handle nvml.Device) (Mode, error) {
		if !d.has("nvmlDeviceGetComputeMode") {
			return Shared, nil
		}
		mode, code := handle.GetComputeMode()
		switch {
		case !d.succeeded(handle, code) || mode == nvml.COMPUTEMODE_DEFAULT:
			return Shared, nil
		case mode == nvml.COMPUTEMODE_PROHIBITED:
			return Prohibited, nil
		default:
			return Exclusive, nil
		}
	})
}
