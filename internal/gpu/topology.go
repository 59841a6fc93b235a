package gpu

import (
	"context"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// Distance ranks how far apart two devices are: 0 over NVLink, then more for
// each PCIe switch, host bridge and socket between them. Unknown is farthest.
func (d *Driver) Distance(ctx context.Context, a, b string) int {
	const unknown = int(nvml.TOPOLOGY_SYSTEM) + 1
	other, ok := d.handles[b]
	if !ok {
		return unknown
	}
	distance, err := query(ctx, d, a, func(handle nvml.Device) (int, error) {
		if d.has("nvmlDeviceGetP2PStatus") {
			status, code := handle.GetP2PStatus(other, nvml.P2P_CAPS_INDEX_NVLINK)
			if code == nvml.SUCCESS && status == nvml.P2P_STATUS_OK {
				return 0, nil
			}
		}
		if !d.has("nvmlDeviceGetTopologyCommonAncestor") {
			return unknown, nil
		}
		level, code := handle.GetTopologyCommonAncestor(other)
		return int(level) + 1, failure("reading the topology", code)
	})
	if err != nil {
		return unknown
	}
	return distance
}
