package watch

import (
	"math"
	"slices"
	"time"

	"vramrun/internal/gpu"
)

// A job can take just what a stranger gives back, and leave the GPU's figure as
// it was. So even with no change, a list stands for only this long.
const (
	doubtedMaxAge = 500 * time.Millisecond
	guardedMaxAge = 2 * time.Second
	relaxedMaxAge = 10 * time.Second
	otherMaxAge   = time.Minute
)

// never is later than any time in a run.
const never time.Duration = math.MaxInt64

// gpuState is one GPU of the machine, as of its last reading.
type gpuState struct {
	Usage
	limit, peak int64
	// before is its memory before the job, or else at the first reading.
	before gpu.Memory
	readAt time.Duration
	// resting is set if the last two reads were equal.
	resting bool
	// unreadable is set if its memory could not be read, and err if its processes could not.
	unreadable bool
	err        error

	// processes is the last list, from listedAt, when usedAtList was in use. That is -1 before the first.
	processes  []gpu.Process
	listedAt   time.Duration
	usedAtList int64
	// wantedAt is since when a list has been waiting for the budget.
	wantedAt time.Duration
	// recheck is set if the list has a process that may be gone by now.
	recheck bool
	// lists are those that are asked for every time.
	lists    gpu.Lists
	extra    extraLists
	unlisted unlistedMemory
	// sharedUntil is when the memory of the last other program seen computing there must be gone.
	sharedUntil time.Duration

	// unresolved PIDs have been in two lists running. One in unresolvedOnce has been
	// in one, and is most likely a stranger that ended between two samples.
	unresolved, unresolvedOnce []Holder
	// activePIDs are those that worked between the last two surveys, up to activeMark.
	activePIDs []int
	activeMark uint64
	// serverBytes is what MPS servers are listed with, now and before the job started.
	serverBytes, serverBytesBefore int64

	visitors visitors
}

func newGPUState(device gpu.Device, limit int64) *gpuState {
	return &gpuState{Usage: Usage{Device: device}, limit: limit, usedAtList: -1, wantedAt: never, lists: gpu.Compute, visitors: visitors{byPID: map[int]visitor{}}}
}

func (w *gpuState) hasUnresolved() bool { return len(w.unresolved)+len(w.unresolvedOnce) > 0 }

// hasDesktop reports whether something draws on the GPU. A desktop's memory is partly unlisted, and wholly so from a container.
func (w *gpuState) hasDesktop() bool {
	return w.Overhead >= leastRealUse || slices.ContainsFunc(w.Strangers, func(s Stranger) bool { return s.Graphics && s.Bytes >= leastRealUse })
}

// memoryUnknown reports whether the GPU's memory figure says nothing of its processes.
func (w *gpuState) memoryUnknown() bool { return w.unreadable || w.Memory.Unified }

// changed reports whether the last list may be out of date.
func (w *gpuState) changed() bool { return w.memoryUnknown() || w.Memory.Used() != w.usedAtList }

// empty reports whether too little is in use for any process to be there.
func (w *gpuState) empty() bool { return !w.memoryUnknown() && w.Memory.Used() < leastRealUse }

func (w *gpuState) listMaxAge(doubted bool) time.Duration {
	switch {
	case doubted || w.extra.overdue:
		return doubtedMaxAge
	case w.limit > 0 && w.Memory.Used() > w.limit:
		return guardedMaxAge
	default:
		return relaxedMaxAge
	}
}
