package gpu

import (
	"context"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// Utilization is the part of the last moment in which the device ran anyone's kernels, in percent.
func (d *Driver) Utilization(ctx context.Context, uuid string) (int, error) {
	return query(ctx, d, uuid, func(handle nvml.Device) (int, error) {
		if percent := d.utilization(handle); percent != nil {
			return *percent, nil
		}
		return 0, ErrUnsupported
	})
}

// Workers are the processes that used a device in some stretch of time.
type Workers struct {
	// PIDs may be the host's even where the process lists are translated.
	PIDs []int
	// Until is the driver's mark for the end of that stretch.
	Until uint64
}

// WorkersSince lists who has used the device after a mark, or lately if it is 0.
func (d *Driver) WorkersSince(ctx context.Context, uuid string, mark uint64) (Workers, error) {
	samples, err := d.samplesSince(ctx, uuid, mark)
	workers := Workers{Until: mark}
	for _, sample := range samples {
		workers.Until = max(workers.Until, sample.TimeStamp)
		if sample.SmUtil|sample.MemUtil|sample.EncUtil|sample.DecUtil != 0 {
			workers.PIDs = append(workers.PIDs, int(sample.Pid))
		}
	}
	return workers, err
}

// ProcessLoads is the highest utilisation that each process has had lately, in percent, by PID.
func (d *Driver) ProcessLoads(ctx context.Context, uuid string) (map[int]int, error) {
	samples, err := d.samplesSince(ctx, uuid, 0)
	loads := map[int]int{}
	for _, sample := range samples {
		loads[int(sample.Pid)] = max(loads[int(sample.Pid)], int(sample.SmUtil))
	}
	return loads, err
}

func (d *Driver) samplesSince(ctx context.Context, uuid string, mark uint64) ([]nvml.ProcessUtilizationSample, error) {
	return query(ctx, d, uuid, func(handle nvml.Device) ([]nvml.ProcessUtilizationSample, error) {
		if !d.has("nvmlDeviceGetProcessUtilization") {
			return nil, ErrUnsupported
		}
		samples, code := handle.GetProcessUtilization(mark)
		switch code {
		case nvml.SUCCESS:
			return samples, nil
		case nvml.ERROR_NOT_FOUND:
			return nil, nil
		default:
			return nil, failure("reading who uses it", code)
		}
	})
}
