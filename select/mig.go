package selector

import (
	"cmp"
	"slices"

	"vramrun/internal/gpu"
	"vramrun/internal/ledger"
)

// Compute instances of one MIG GPU instance have one memory between them. The
// rule sees only the first of them, and the job is given whichever is least busy.

// device finds a working device by its UUID.
func (h host) device(uuid string) (gpu.Device, bool) {
	if at := slices.IndexFunc(h.devices, func(d gpu.Device) bool { return d.UUID == uuid }); at >= 0 {
		return h.devices[at], true
	}
	return gpu.Device{}, false
}

// memoryUUID is the UUID under which the rule knows a device's memory.
func (h host) memoryUUID(device gpu.Device) string {
	if known, visible := h.device(device.UUID); visible {
		device = known
	}
	if at := slices.IndexFunc(h.devices, device.SharesMemory); at >= 0 {
		return h.devices[at].UUID
	}
	return device.UUID
}

// byMemory returns a copy of the entry that has each share under its memoryUUID.
func (h host) byMemory(entry ledger.Entry) *ledger.Entry {
	if slices.ContainsFunc(h.devices, gpu.Device.IsMIG) {
		entry.Candidates, entry.Booked = h.joinShares(entry.Candidates, false), h.joinShares(entry.Booked, true)
	}
	return &entry
}

// joinShares leaves one share of each memory, since the rule takes an entry to have no more.
func (h host) joinShares(shares []ledger.Share, sum bool) (joined []ledger.Share) {
	for _, share := range shares {
		share.UUID = h.memoryUUID(gpu.Device{UUID: share.UUID, GPUInstance: share.GPUInstance})
		if at := slices.IndexFunc(joined, func(other ledger.Share) bool { return other.UUID == share.UUID }); at < 0 {
			joined = append(joined, share)
		} else if sum {
			joined[at].Bytes += share.Bytes
		}
	}
	return joined
}

// deviceFor picks, of the allowed devices that have a share's memory, the one with the fewest jobs.
func (a *acquisition) deviceFor(e *evaluation, share ledger.Share) gpu.Device {
	allowed := slices.DeleteFunc(slices.Clone(a.pool.devices), func(d gpu.Device) bool { return a.memoryUUID(d) != share.UUID })
	return slices.MinFunc(allowed, func(x, y gpu.Device) int { return cmp.Compare(e.jobCount[x.UUID], e.jobCount[y.UUID]) })
}
