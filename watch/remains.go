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
	s.readAll(ctx, at)
	remains := Remains{Sample: Sample{At: at}, Phantoms: map[string][]Holder{}}
	oldest := s.oldestHolder()
	for _, survivor := range survivors {
		// One that is older than every holder was forked from none, and opened the device itself.
		if survivor.Start >= oldest && s.isForkedWorker(survivor) {
			remains.Keepers = append(remains.Keepers, Holder{PID: survivor.PID, Name: survivor.Name, Named: slices.Contains(s.namedKeepers, survivor.PID)})
		}
	}
	for _, w := range s.gpus {
		remains.GPUs = append(remains.GPUs, w.Usage)
		remains.Phantoms[w.Device.UUID] = slices.Concat(w.unresolved, w.unresolvedOnce)
	}
	return remains
}

// readAll lists every GPU that has changed, whatever the budgets, since the job's exit waits for the answer.
func (s *Sampler) readAll(ctx context.Context, at time.Duration) {
	own, others := s.split()
	for _, w := range slices.Concat(own, others) {
		if !w.Granted && s.driver.Busy(w.Device.UUID) {
			continue
		}
		ctx, cancel := s.withTimeout(ctx, w)
		if s.readMemory(ctx, w, at) && (w.recheck || w.changed() && (!w.empty() || len(w.processes) > 0)) {
			s.list(ctx, w, at)
		}
		cancel()
		s.attribute(w, at)
	}
}

// oldestHolder is when the first of the job's listed processes started, or 0 if that can't be known.
func (s *Sampler) oldestHolder() uint64 {
	var starts []uint64
	for _, w := range s.gpus {
		if w.Granted && w.err != nil || w.hasUnresolved() {
			return 0
		}
		for _, holder := range w.Holders {
			starts = append(starts, s.pids[holder.PID].process.Start)
		}
	}
	if len(starts) == 0 {
		return 0
	}
	return slices.Min(starts)
}

// isForkedWorker reports whether a member has a GPU open without being listed. A
// monitor such as nvidia-smi has the device open too, but not CUDA.
func (s *Sampler) isForkedWorker(member proc.Info) bool {
	if seen := s.pids[member.PID]; seen != nil && seen.owner == ours {
		return false
	}
	open, _ := proc.HoldsGPU(member.PID)
	return open && proc.LoadedCUDA(member.PID)
}
