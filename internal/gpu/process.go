package gpu

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"vramrun/internal/units"
)

// Process is one user of a device, merged from the driver's three lists.
type Process struct {
	// PID is the driver's word for it, and may belong to another PID namespace.
	PID int
	// Bytes is 0 where Unknown is set.
	Bytes   int64
	Unknown bool

	Compute, Graphics, MPSClient bool
}

// maxPID is the kernel's upper bound on pid_max.
const maxPID = 1 << 22

// Processes lists who uses a device.
func (d *Driver) Processes(ctx context.Context, uuid string) ([]Process, error) {
	if d.enlargedProcessStruct() {
		return nil, fmt.Errorf("listing its processes: %w, since early R535 drivers garble the list", ErrUnsupported)
	}
	return query(ctx, d, uuid, func(handle nvml.Device) ([]Process, error) {
		compute, err := d.list("nvmlDeviceGetComputeRunningProcesses", handle.GetComputeRunningProcesses)
		if err != nil {
			return nil, err
		}
		// Many devices have neither of the other lists, and say so in various ways.
		graphics, _ := d.list("nvmlDeviceGetGraphicsRunningProcesses", handle.GetGraphicsRunningProcesses)
		clients, _ := d.list("nvmlDeviceGetMPSComputeRunningProcesses", handle.GetMPSComputeRunningProcesses)

		merged := merge(nil, compute, func(p *Process) { p.Compute = true })
		merged = merge(merged, graphics, func(p *Process) { p.Graphics = true })
		return merge(merged, clients, func(p *Process) { p.MPSClient = true }), nil
	})
}

// enlargedProcessStruct recognises, by their symbols, the drivers that write
// larger entries than go-nvml makes room for. Asking them would corrupt the heap.
func (d *Driver) enlargedProcessStruct() bool {
	return d.has("nvmlDeviceGetConfComputeMemSizeInfo") && !d.has("nvmlDeviceGetRunningProcessDetailList") &&
		d.has("nvmlDeviceGetComputeRunningProcesses_v3")
}

func (d *Driver) list(symbol string, get func() ([]nvml.ProcessInfo, nvml.Return)) ([]nvml.ProcessInfo, error) {
	if !d.has(symbol+"_v3") && !d.has(symbol+"_v2") && !d.has(symbol) {
		return nil, failure("listing its processes", nvml.ERROR_FUNCTION_NOT_FOUND)
	}
	entries, code := get()
	if code != nvml.SUCCESS {
		return nil, failure("listing its processes", code)
	}
	if slices.ContainsFunc(entries, func(entry nvml.ProcessInfo) bool { return entry.Pid > maxPID }) {
		return nil, errors.New("listing its processes: the driver's list is garbled")
	}
	return entries, nil
}

// merge takes the larger figure for a PID that is listed twice, because each
// list gives the process's whole footprint.
func merge(into []Process, entries []nvml.ProcessInfo, mark func(*Process)) []Process {
	for _, entry := range entries {
		at := slices.IndexFunc(into, func(p Process) bool { return p.PID == int(entry.Pid) })
		if at < 0 {
			at = len(into)
			into = append(into, Process{PID: int(entry.Pid), Unknown: true})
		}
		process := &into[at]
		mark(process)
		if entry.UsedGpuMemory <= uint64(units.MaxBytes) { // "not available" is 2^64-1
			process.Bytes, process.Unknown = max(process.Bytes, int64(entry.UsedGpuMemory)), false
		}
	}
	return into
}
