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

// Lists is a set of the driver's process lists. Each is a call of its own, hundreds
// of times as costly as a memory read, under a lock that all processes share.
type Lists int

// The lists.
const (
	Compute Lists = 1 << iota
	Graphics
	MPS

	AllLists = Compute | Graphics | MPS
)

var listCalls = []struct {
	list   Lists
	symbol string
	older  func(nvml.Device) ([]nvml.ProcessInfo, nvml.Return)
}{
	{Compute, "nvmlDeviceGetComputeRunningProcesses", nvml.Device.GetComputeRunningProcesses},
	{Graphics, "nvmlDeviceGetGraphicsRunningProcesses", nvml.Device.GetGraphicsRunningProcesses},
	{MPS, "nvmlDeviceGetMPSComputeRunningProcesses", nvml.Device.GetMPSComputeRunningProcesses},
}

// maxPID is the kernel's upper bound on pid_max.
const maxPID = 1 << 22

// List merges some of the lists of those who use a device's memory.
func (d *Driver) List(ctx context.Context, uuid string, lists Lists) ([]Process, error) {
	if d.garbledLists {
		return nil, fmt.Errorf("listing its processes: %w, since early R535 drivers garble the list", ErrUnsupported)
	}
	var merged []Process
	for _, device := range d.SharingMemory(uuid) {
		for _, call := range listCalls {
			if lists&call.list == 0 {
				continue
			}
			entries, err := metered(ctx, d, device.UUID, &d.meter.lists, func(handle nvml.Device) ([]nvml.ProcessInfo, error) {
				entries, err := d.list(handle, call.symbol, call.older)
				if err != nil && call.list != Compute {
					return nil, nil // many devices have neither of the other lists, and say so in various ways
				}
				return entries, err
			})
			if err != nil {
				return nil, err
			}
			for _, entry := range entries {
				merged = Merge(merged, describeProcess(entry, call.list))
			}
		}
	}
	return merged, nil
}

// enlargedProcessStruct recognises, by their symbols, the drivers that write
// larger entries than go-nvml makes room for. Asking them would corrupt the heap.
func (d *Driver) enlargedProcessStruct() bool {
	return d.has("nvmlDeviceGetConfComputeMemSizeInfo") && !d.has("nvmlDeviceGetRunningProcessDetailList") &&
		d.has("nvmlDeviceGetComputeRunningProcesses_v3")
}

func (d *Driver) list(handle nvml.Device, symbol string, older func(nvml.Device) ([]nvml.ProcessInfo, nvml.Return)) ([]nvml.ProcessInfo, error) {
	var entries []nvml.ProcessInfo
	code := nvml.ERROR_FUNCTION_NOT_FOUND
	switch {
	case d.has(symbol + "_v3"):
		entries, code = listInOneCall(symbol+"_v3", handle)
	case d.has(symbol+"_v2") || d.has(symbol):
		entries, code = older(handle)
	}
	if !d.succeeded(handle, code) {
		return nil, failure("listing its processes", code)
	}
	if slices.ContainsFunc(entries, func(entry nvml.ProcessInfo) bool { return entry.Pid > maxPID }) {
		return nil, errors.New("listing its processes: the driver's list is garbled")
	}
	return entries, nil
}

func describeProcess(entry nvml.ProcessInfo, list Lists) Process {
	p := Process{PID: int(entry.Pid), Compute: list == Compute, Graphics: list == Graphics, MPSClient: list == MPS}
	if p.Unknown = entry.UsedGpuMemory > uint64(units.MaxBytes); !p.Unknown { // "not available" is 2^64-1
		p.Bytes = int64(entry.UsedGpuMemory)
	}
	return p
}

// Merge adds processes to a list. It takes the larger figure for a PID that is
// listed twice, because each list gives the process's whole footprint.
func Merge(into []Process, more ...Process) []Process {
	for _, p := range more {
		if at := slices.IndexFunc(into, func(known Process) bool { return known.PID == p.PID }); at < 0 {
			into = append(into, p)
		} else {
			k := &into[at]
			k.Bytes, k.Unknown = max(k.Bytes, p.Bytes), k.Unknown && p.Unknown
			k.Compute, k.Graphics, k.MPSClient = k.Compute || p.Compute, k.Graphics || p.Graphics, k.MPSClient || p.MPSClient
		}
	}
	return into
}

// Total is the memory that a list explains.
func Total(processes []Process) int64 {
	var total int64
	for _, p := range processes {
		total += p.Bytes
	}
	return total
}

// Unexplained is the memory in use that neither these processes hold, nor the driver keeps for them.
func Unexplained(used int64, processes []Process) int64 {
	const keptForEach = 9 * units.MiB // which no list shows
	rest := used - Total(processes)
	for _, process := range processes {
		if process.Bytes > 0 {
			rest -= min(max(rest, 0), keptForEach)
		}
	}
	return rest
}
