package gpu

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"vramrun/internal/units"
)

// Memory is a device's memory at one moment, in bytes.
type Memory struct {
	// Usable is the total less the driver's reserve.
	Usable int64
	Free   int64
	// Unified is set where the GPU has no memory of its own, and the figures are the system's.
	Unified bool
	// Opaque is set where Used includes memory that is no process's: the
	// reserve on a driver that doesn't tell it apart, or Windows' own under WSL2.
	Opaque bool
}

// Used is what nvidia-smi shows as in use.
func (m Memory) Used() int64 { return m.Usable - m.Free }

// Memory reads a device's memory.
func (d *Driver) Memory(ctx context.Context, uuid string) (Memory, error) {
	return query(ctx, d, uuid, func(handle nvml.Device) (Memory, error) {
		if d.has("nvmlDeviceGetMemoryInfo_v2") {
			if info, code := handle.GetMemoryInfo_v2(); d.succeeded(handle, code) && info.Total > 0 {
				return plausible(info.Total-info.Reserved, info.Free, UnderWSL())
			}
		}
		info, code := handle.GetMemoryInfo()
		switch {
		case code == nvml.ERROR_NOT_SUPPORTED, code == nvml.SUCCESS && info.Total == 0:
			return systemMemory()
		case code != nvml.SUCCESS:
			return Memory{}, failure("reading its memory", code)
		}
		return plausible(info.Total, info.Free, true)
	})
}

func plausible(usable, free uint64, opaque bool) (Memory, error) {
	if usable > uint64(units.MaxBytes) || free > uint64(units.MaxBytes) {
		return Memory{}, errors.New("reading its memory: the driver's figures make no sense")
	}
	return Memory{Usable: int64(usable), Free: int64(min(free, usable)), Opaque: opaque}, nil
}

func systemMemory() (Memory, error) {
	text, err := os.ReadFile("/proc/meminfo")
	if err != nil {
		return Memory{}, fmt.Errorf("reading the system memory that it shares: %w", err)
	}
	kib := map[string]int64{}
	for line := range strings.Lines(string(text)) {
		var key string
		var value int64
		if _, err := fmt.Sscan(line, &key, &value); err == nil {
			kib[key] = value
		}
	}
	if kib["MemTotal:"] == 0 {
		return Memory{}, errors.New("reading the system memory that it shares: /proc/meminfo gives no total")
	}
	return Memory{Usable: kib["MemTotal:"] * units.KiB, Free: kib["MemAvailable:"] * units.KiB, Unified: true}, nil
}
