package gpu

import (
	"context"
	"errors"
	"fmt"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// Before Volta, MPS has no limits and its clients share one address space.
const voltaMajor = 7

// CheckMPS says why a job can't be an MPS client on the device. In doubt it can.
func (d *Driver) CheckMPS(ctx context.Context, device Device) error {
	switch {
	case device.IsMIG():
		return errors.New("--mps does not take MIG instances")
	case UnderWSL():
		return errors.New("WSL2 has no MPS")
	case !d.has("nvmlDeviceGetCudaComputeCapability"):
		return nil
	}
	capability, _ := query(ctx, d, device.UUID, func(handle nvml.Device) ([2]int, error) { // 0 on an error
		major, minor, _ := handle.GetCudaComputeCapability()
		return [2]int{major, minor}, nil
	})
	if major := capability[0]; major > 0 && major < voltaMajor {
		return fmt.Errorf("--mps needs compute capability %d.0, and it has %d.%d", voltaMajor, major, capability[1])
	}
	return nil
}
