package job

import (
	"context"
	"slices"
	"time"

	"vramrun/internal/proc"
	"vramrun/internal/standby"
	"vramrun/internal/stop"
	"vramrun/internal/units"
	"vramrun/launch"
	"vramrun/watch"
)

// followTime is how long processes get to follow the command out before they are survivors.
const followTime = 100 * time.Millisecond

// cutShort reports whether a signal ended the command while a worker may still be on its way to the GPU.
// A trainer that crashes or is killed is not cut short: it has been there itself, and what it leaves off the GPU are its helpers.
func cutShort(process *launch.Process, measured measures) bool {
	signal := process.Status().Signal
	wasTrainer := measured.leaked || measured.commandOnGPU
	return process.AskedToStop() || launch.AsksToStop(signal) || signal != 0 && !wasTrainer
}

// noteUnmarked tells the standby, until ctx ends, of processes that it could not know by their environment.
func noteUnmarked(ctx context.Context, tree *proc.Tree, id string, keeper *standby.Standby) {
	// Often at first, when wrappers start their workers, and later for at most a thousandth of a core.
	const firstPause, longestPause, pausePerWork = 20 * time.Millisecond, 5 * time.Second, 1000
	var seen map[proc.ID]bool
	for began, pause := time.Now(), firstPause; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		walkBegan, members := time.Now(), map[proc.ID]bool{}
		for _, member := range tree.Members() {
			// One is looked at again until it has shown itself, since it may have yet to exec.
			if members[member.ID] = seen[member.ID]; !members[member.ID] && !proc.InJob(member.PID, id) {
				members[member.ID] = true
				keeper.Note(member.ID)
			}
		}
		seen, pause = members, min(max(time.Since(began)/2, firstPause), max(longestPause, pausePerWork*time.Since(walkBegan)))
	}
}

// survivors are the job's processes that may still use its booking. After a signal any may, as the trainer
// does whose wrapper didn't pass TERM on. After a finished run, one with no GPU open is harmless, like an ssh-agent.
func survivors(ctx context.Context, tree *proc.Tree, cutShort bool) (ids []proc.ID) {
	for deadline := time.Now().Add(followTime); ; time.Sleep(followTime / 20) {
		ids = nil
		isWork := allButNotifiers()
		for _, member := range tree.Members() {
			if open, _ := proc.HoldsGPU(member.PID); isWork(member) && cutShort || open {
				ids = append(ids, member.ID)
			}
		}
		if len(ids) == 0 || ctx.Err() != nil || time.Now().After(deadline) {
			return ids
		}
	}
}

// settleSurvivors stops the survivors under --reap if a signal ended the command, and leaves the booking to any that remain.
func (r runner) settleSurvivors(ctx context.Context, process *launch.Process, result Result, stopper *stopper, keeper *standby.Standby) {
	if result.allGone {
		return
	}
	cutShort := cutShort(process, result.measures) || stopper.cause() != stopCause{}
	mark := proc.Now()
	left := survivors(ctx, stopper.Tree, cutShort)
	if len(left) > 0 && cutShort && result.Spec.Reap {
		names := stop.Describe(left)
		stopper.Stop(ctx, result.Spec.Grace, allButNotifiers())
		if left = survivors(ctx, stopper.Tree, cutShort); len(left) == 0 {
			r.voice.Say("reaped %s, which outlived the command", names)
		}
	}
	if len(left) == 0 {
		if mark.Shortage() != nil {
			keeper.HandOver(nil, cutShort) // we can't see who is left, and it may
		}
		return
	}
	if keeper.HandOver(left, cutShort) {
		r.voice.Say("the booking is kept for %s, which outlived the command, for at most %s", stop.Describe(left), units.Duration(standby.Longest))
	} else {
		r.voice.Say("warning: the booking can't be kept for %s, which outlived the command", stop.Describe(left))
	}
	if !slices.ContainsFunc(result.findings, func(f watch.Finding) bool { return f.Kind == watch.Leak }) {
		var pids []int
		for _, id := range left {
			pids = append(pids, id.PID)
		}
		if cutShort && !result.Spec.Reap {
			r.voice.Say("hint: %s, or add --reap next time", stopHint(pids))
		} else {
			r.voice.Say("hint: to free it now, %s", stopHint(pids))
		}
	}
}
