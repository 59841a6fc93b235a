package watch

import (
	"context"
	"slices"
	"time"

	"vramrun/internal/proc"
)

// Remains measures what is left after the command has ended. With no survivor
// nothing can be, and the driver is not asked.
func (s *Sampler) Remains(ctx context.Context, at time.Duration) Remains {
	survivors := s.tree.Members()
	if len(survivors) == 0 {
		return Remains{}
	}
	s.read(ctx, at, true)
	remains := Remains{Sample: Sample{At: at}, Phantoms: map[string][]Holder{}}
	for _, survivor := range survivors {
		if s.isKeeper(survivor) {
			remains.Keepers = append(remains.Keepers, Holder{PID: survivor.PID, Name: survivor.Name})
		}
	}
	for _, w := range s.gpus {
		remains.GPUs = append(remains.GPUs, w.Usage)
		remains.Phantoms[w.Device.UUID] = slices.Concat(w.phantoms, w.glimpsed)
	}
	return remains
}

// isKeeper reports whether a member has a GPU open without being listed. A
// monitor such as nvidia-smi has the device open too, but not CUDA.
func (s *Sampler) isKeeper(member proc.Info) bool {
	if seen := s.sightings[member.PID]; seen != nil && seen.owner == ours {
		return false
	}
	open, _ := proc.HoldsGPU(member.PID)
	return open && proc.LoadedCUDA(member.PID)
}
