package gpu

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// Card is the UUID of the physical GPU that a device is, or is an instance of.
func (d Device) Card() string { return cmp.Or(d.Parent, d.UUID) }

// Health is what the driver says of a card. It is zero for a sound one.
type Health struct {
	// Reset is the driver's verdict. Old ECC errors and a pending row remap are none, since such a card works.
	Reset ResetCause
	// Doubt is a sign of trouble that comes with no verdict, such as a query that fails.
	Doubt error
}

// ResetCause is why a card needs a reset. It is empty for one that doesn't.
type ResetCause string

const (
	resetRequired ResetCause = "the driver answers a query with RESET_REQUIRED"
	needsReboot   ResetCause = "the driver's recovery action is a reboot"
)

// ResetCauseOf returns the verdict that a failed call gave, if it gave one.
func ResetCauseOf(err error) ResetCause {
	if errors.Is(err, nvml.ERROR_RESET_REQUIRED) {
		return resetRequired
	}
	return ""
}

// Remedy is what to do about the GPU with this index.
func (c ResetCause) Remedy(index int) string {
	if c == needsReboot {
		return "reboot the machine"
	}
	return fmt.Sprintf("when unused, as root: nvidia-smi -i %d --gpu-reset", index)
}

// Health asks about the device's card.
func (d *Driver) Health(ctx context.Context, device Device) Health {
	handle, ok := d.handles[device.Card()]
	if !ok {
		return Health{}
	}
	// Not metered: these calls say nothing of what a poll costs.
	health, err := bounded(ctx, d, device.UUID, d.timeoutIn(ctx), func() (Health, error) {
		health := d.recoveryAction(handle)
		health.Doubt = cmp.Or(health.Doubt, d.probeMemory(handle))
		return health, nil
	})
	health.Doubt = cmp.Or(health.Doubt, err, d.doubts[device.UUID])
	for _, asked := range []nvml.Device{handle, d.handles[device.UUID]} {
		if _, told := d.resetRequired.Load(asked); told {
			health.Reset = cmp.Or(health.Reset, resetRequired)
		}
	}
	return health
}

// succeeded checks a call's result. Any call may be the one that says that the card needs a reset, so Health is told.
func (d *Driver) succeeded(handle nvml.Device, code nvml.Return) bool {
	if code == nvml.ERROR_RESET_REQUIRED {
		d.resetRequired.Store(handle, true)
	}
	return code == nvml.SUCCESS
}

// doubt is the error of a health query that failed. A card or a user that can't be asked is no sign of trouble.
func (d *Driver) doubt(handle nvml.Device, doing string, code nvml.Return) error {
	d.succeeded(handle, code)
	switch code {
	case nvml.ERROR_NOT_SUPPORTED, nvml.ERROR_FUNCTION_NOT_FOUND, nvml.ERROR_NO_PERMISSION, nvml.ERROR_INVALID_ARGUMENT:
		return nil
	default:
		return failure(doing, code)
	}
}

func (d *Driver) recoveryAction(handle nvml.Device) Health {
	if !d.has("nvmlDeviceGetFieldValues") {
		return Health{}
	}
	fields := []nvml.FieldValue{{FieldId: nvml.FI_DEV_GET_GPU_RECOVERY_ACTION}}
	if code := cmp.Or(handle.GetFieldValues(fields), nvml.Return(fields[0].NvmlReturn)); code != nvml.SUCCESS {
		return Health{Doubt: d.doubt(handle, "reading its recovery action", code)}
	}
	switch action := nvml.DeviceGpuRecoveryAction(binary.NativeEndian.Uint32(fields[0].Value[:])); action {
	case nvml.GPU_RECOVERY_ACTION_NONE:
		return Health{}
	case nvml.GPU_RECOVERY_ACTION_GPU_RESET, nvml.GPU_RECOVERY_ACTION_DRAIN_AND_RESET, nvml.GPU_RECOVERY_ACTION_BUS_RESET:
		return Health{Reset: "the driver's recovery action is a reset"}
	case nvml.GPU_RECOVERY_ACTION_DRAIN_P2P:
		return Health{Reset: "the driver's recovery action is to drain its peer-to-peer traffic"}
	case nvml.GPU_RECOVERY_ACTION_NODE_REBOOT, nvml.GPU_RECOVERY_ACTION_SYSTEM_REBOOT:
		return Health{Reset: needsReboot}
	default:
		return Health{Doubt: fmt.Errorf("the driver asks for recovery action %d", action)}
	}
}

// probeMemory makes one query that the card's firmware must answer. After a time-out there, a card fails these and still reports its memory.
func (d *Driver) probeMemory(handle nvml.Device) error {
	if d.has("nvmlDeviceGetRemappedRows") {
		_, _, _, failed, code := handle.GetRemappedRows()
		if code == nvml.SUCCESS && failed {
			return errors.New("a row remap has failed")
		}
		if code != nvml.ERROR_NOT_SUPPORTED {
			return d.doubt(handle, "reading its remapped rows", code)
		}
	}
	if !d.has("nvmlDeviceGetTotalEccErrors") {
		return nil
	}
	_, code := handle.GetTotalEccErrors(nvml.MEMORY_ERROR_TYPE_UNCORRECTED, nvml.VOLATILE_ECC)
	return d.doubt(handle, "reading its ECC errors", code)
}
