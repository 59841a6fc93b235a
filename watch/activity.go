package watch

import (
	"context"
	"slices"

	"vramrun/internal/gpu"
)

// readActivity finds out whether the job has worked on a GPU since the last
// survey. Work that can't be pinned on a stranger is taken for the job's.
func (s *Sampler) readActivity(ctx context.Context, w *watched, listed []gpu.Process) {
	w.Activity, w.Utilization, w.workers = Untold, 0, nil
	if w.Held() == 0 {
		return
	}
	percent, err := s.driver.Utilization(ctx, w.Device.UUID)
	if err != nil {
		return
	}
	w.Activity = Resting
	if percent > 0 && len(listed) == 1 {
		w.Activity, w.Utilization, w.workers = Working, percent, w.PIDs()
		return
	}
	// This also sees a burst between two surveys.
	workers, err := s.driver.WorkersSince(ctx, w.Device.UUID, w.workMark)
	if err == nil {
		w.workMark, w.workers = workers.Until, workers.PIDs
	}
	if percent > 0 && len(w.workers) == 0 || slices.ContainsFunc(w.workers, s.mayWorkForJob) {
		w.Activity, w.Utilization = Working, percent
	}
}

func (s *Sampler) mayWorkForJob(pid int) bool {
	seen := s.sightings[pid]
	return seen == nil || seen.owner != stranger || seen.server // a client's work is put down to its server
}
