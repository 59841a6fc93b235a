package selector

import (
	"cmp"
	"slices"

	"vramrun/internal/gpu"
	"vramrun/internal/ledger"
)

// sortByPreference orders the candidates for the rule, which takes the first of equal GPUs.
//
// The highest index comes first, because every program that names no GPU lands on GPU 0. Only the
// user's --devices gives another order. A range in it gives none, as it can't be written backwards.
func (a *acquisition) sortByPreference(candidates []candidate) {
	place := func(device gpu.Device) int {
		if a.request.Rules.DefaultDevices {
			return 0
		}
		return slices.IndexFunc(a.request.Devices, func(name deviceName) bool { return name.matches(device) })
	}
	slices.SortFunc(candidates, func(x, y candidate) int {
		return cmp.Or(place(x.device)-place(y.device), y.device.Index-x.device.Index, y.device.Slot-x.device.Slot)
	})
}

// sortAsNamed puts shares in the pool's order, which is the one in which the command gets its GPUs.
func (a *acquisition) sortAsNamed(shares []ledger.Share) {
	place := func(share ledger.Share) int {
		return slices.IndexFunc(a.pool.devices, func(d gpu.Device) bool { return a.memoryUUID(d) == share.UUID })
	}
	slices.SortFunc(shares, func(x, y ledger.Share) int { return place(x) - place(y) })
}
