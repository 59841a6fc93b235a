package mps

import (
	"fmt"
	"strings"

	"vramrun/internal/units"
)

// Settings are a client's. The zero value sets nothing.
type Settings struct {
	// Threads is the percentage of the GPU's threads that it may use.
	Threads float64
	// Priority is "", "normal" or "low".
	Priority   string
	PerContext bool
}

// Limit is the most that one client process may take on a GPU.
type Limit struct {
	UUID  string
	Bytes int64
}

// Variables returns the assignments that give a client its settings and limits.
func (s Settings) Variables(limits []Limit) []string {
	var assignments, sizes []string
	if s.Threads > 0 {
		assignments = append(assignments, fmt.Sprint("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE=", s.Threads))
	}
	if s.PerContext {
		assignments = append(assignments, "CUDA_MPS_ENABLE_PER_CTX_DEVICE_MULTIPROCESSOR_PARTITIONING=1")
	}
	if level, set := map[string]string{"normal": "0", "low": "1"}[s.Priority]; set {
		assignments = append(assignments, "CUDA_MPS_CLIENT_PRIORITY="+level)
	}
	// By UUID, since an ordinal might count the daemon's GPUs or the client's.
	for _, limit := range limits {
		sizes = append(sizes, fmt.Sprintf("%s=%dM", limit.UUID, max(1, limit.Bytes/units.MiB)))
	}
	if len(sizes) > 0 {
		assignments = append(assignments, "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT="+strings.Join(sizes, ","))
	}
	return assignments
}
