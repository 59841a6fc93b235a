package watch

import (
	"context"
	"maps"
	"math/bits"
	"slices"
	"time"

	"vramrun/internal/gpu"
)

// The pause before the extra lists are asked for again doubles, between these,
// each time that they have nothing of the job's.
const (
	shortestExtraPause = 50 * time.Millisecond
	longestExtraPause  = 10 * time.Second
)

// extraLists is what is known of a GPU's graphics and MPS lists while the job is
// in neither. They are asked for only when the memory that the usual lists leave unexplained has changed.
type extraLists struct {
	// strangers are those found only there, when unexplained was as given.
	strangers   []gpu.Process
	unexplained int64
	// overdue is set if that has changed since, and next is when they may be asked for again.
	overdue     bool
	next, pause time.Duration
}

// list asks who is on a GPU whose memory has just been read, and returns how many lists that took.
func (s *Sampler) list(ctx context.Context, w *gpuState, at time.Duration) (calls float64) {
	ask := func(lists gpu.Lists) ([]gpu.Process, error) {
		calls += float64(bits.OnesCount(uint(lists)))
		return s.driver.List(ctx, w.Device.UUID, lists)
	}
	s.listings++
	processes, err := ask(w.lists)
	usedAfter := w.Memory.Used()
	change := gpu.Unexplained(usedAfter, processes) - w.extra.unexplained
	if changed := w.memoryUnknown() || max(change, -change) >= leastRealUse; err == nil {
		if changed && !w.memoryUnknown() {
			usedAfter = s.usedNow(ctx, w)
		}
		w.extra.overdue = changed && w.lists != gpu.AllLists
		if w.extra.overdue && w.extraListsDue(usedAfter, at) {
			processes, err = s.addExtraLists(w, processes, ask, at)
		}
	}
	if err == nil && s.observeAll(w, processes, at) {
		// A match between PID namespaces is believed only if a list that is later than the match bears it out.
		if processes, err = ask(w.lists); err == nil && s.observeAll(w, processes, at) {
			s.confirmMatches()
		}
	}
	if ctx.Err() != nil {
		w.Stale = true
		return calls
	}
	w.Stale, w.recheck, w.err, w.listedAt, w.wantedAt, w.usedAtList = false, false, err, at, never, w.Memory.Used()
	if err != nil {
		return calls
	}
	w.lists = s.usualLists(processes)
	for _, stranger := range w.extra.strangers {
		if !hasPID(processes, stranger.PID) {
			processes = append(processes, stranger)
		}
	}
	w.processes = processes
	if !w.memoryUnknown() {
		w.unlisted.add(processes, w.Memory.Used(), usedAfter)
		if !w.extra.overdue { // or the growth may be in one of the extra lists
			w.unlisted.grown = w.unlisted.agreed()
		}
	}
	maps.DeleteFunc(s.pids, func(pid int, _ *listedPID) bool {
		return !slices.ContainsFunc(s.gpus, func(w *gpuState) bool { return hasPID(w.processes, pid) || hasPID(w.extra.strangers, pid) })
	})
	return calls
}

func hasPID(processes []gpu.Process, pid int) bool {
	return slices.ContainsFunc(processes, func(p gpu.Process) bool { return p.PID == pid })
}

// usedNow reads the GPU again. If that fails it is 0, which proves no growth.
func (s *Sampler) usedNow(ctx context.Context, w *gpuState) int64 {
	memory, _ := s.driver.Memory(ctx, w.Device.UUID)
	return memory.Used()
}

// extraListsDue reports whether to ask for overdue lists now. Memory that came or went during
// a list is no reason to, unless it never rests, or several lists have left it unexplained.
func (w *gpuState) extraListsDue(usedAfter int64, at time.Duration) bool {
	growing := w.unlisted.grown < leastHidden && w.unlisted.agreed()-w.unlisted.grown >= leastRealUse
	return at >= w.extra.next && (usedAfter == w.Memory.Used() || growing || at >= w.extra.next+longestExtraPause)
}

// addExtraLists adds to the usual lists whatever in the others may be the job's.
func (s *Sampler) addExtraLists(w *gpuState, usual []gpu.Process, ask func(gpu.Lists) ([]gpu.Process, error), at time.Duration) ([]gpu.Process, error) {
	found, err := ask(gpu.AllLists &^ w.lists)
	if err != nil {
		return nil, err
	}
	extra := extraLists{pause: min(max(2*w.extra.pause, shortestExtraPause), longestExtraPause)}
	for _, process := range found {
		switch {
		case hasPID(usual, process.PID):
		case s.observe(process, s.listings, at).owner == stranger:
			extra.strangers = append(extra.strangers, process)
			continue
		default:
			extra.pause = 0
		}
		usual = gpu.Merge(usual, process)
	}
	extra.unexplained, extra.next = gpu.Unexplained(w.Memory.Used(), usual), at+extra.pause
	w.extra = extra
	return usual, nil
}

// usualLists are those in which the job may be: the compute list, any other that
// it is only in, and MPS's wherever there is a server.
func (s *Sampler) usualLists(processes []gpu.Process) gpu.Lists {
	lists := gpu.Compute
	for _, process := range processes {
		seen := s.pids[process.PID]
		onlyThere := seen.owner != stranger && !process.Compute
		if seen.server || onlyThere && process.MPSClient {
			lists |= gpu.MPS
		}
		if onlyThere && process.Graphics {
			lists |= gpu.Graphics
		}
	}
	return lists
}

// observeAll classifies a list's processes. It reports whether there is a match with
// a PID of the job's, and no unresolved PID that could be that process instead.
func (s *Sampler) observeAll(w *gpuState, processes []gpu.Process, at time.Duration) (credible bool) {
	rivals := slices.ContainsFunc(s.gpus, func(other *gpuState) bool { return other != w && other.hasUnresolved() })
	for _, process := range processes {
		owner := s.observe(process, s.listings, at).owner
		credible, rivals = credible || owner == unconfirmed, rivals || owner == unresolved && w.Granted
	}
	return credible && !rivals
}

// attribute picks the job's processes out of the GPU's last list.
func (s *Sampler) attribute(w *gpuState, at time.Duration) {
	w.Holders, w.unresolved, w.unresolvedOnce, w.serverBytes = nil, nil, nil, 0
	for _, process := range w.processes {
		if w.err == nil {
			s.place(w, process, at)
		}
	}
	w.peak = max(w.peak, w.Held())
	s.noteStrangers(w)
	s.noteVisitors(w)
}

// place counts a listed process as the job's, as an MPS server or as unresolved, or leaves it out.
func (s *Sampler) place(w *gpuState, process gpu.Process, at time.Duration) {
	seen := s.pids[process.PID]
	if s.noticeEnd(seen, at) {
		for _, other := range s.gpus {
			other.recheck = other.recheck || hasPID(other.processes, process.PID)
		}
	}
	if seen.unsure {
		w.recheck = true
		return
	}
	if seen.owner != ours && !process.Graphics {
		w.sharedUntil = at + lingerTime
	}
	holder := Holder{PID: process.PID, Bytes: process.Bytes, Unknown: process.Unknown, Gone: seen.gone, Named: seen.named, Working: slices.Contains(w.activePIDs, process.PID)}
	switch {
	case seen.owner == ours:
		holder.Name, holder.Lingering = seen.process.Name, seen.gone && (at-seen.goneAt < lingerTime || !s.orphanedWorker)
		if !w.Granted && seen.visible == nil && !seen.gone {
			seen.visible, seen.order = readVariable(process.PID, visibleVariable), readVariable(process.PID, orderVariable)
		}
		holder.Visible, holder.Order, holder.GraphicsOnly = seen.visible, seen.order, process.Graphics && !process.Compute && !process.MPSClient
		w.Holders = append(w.Holders, holder)
	case seen.server:
		w.serverBytes += process.Bytes
	case seen.owner != unresolved || !w.Granted:
	case seen.first < seen.last:
		w.unresolved = append(w.unresolved, holder)
	default:
		w.unresolvedOnce, w.recheck = append(w.unresolvedOnce, holder), true
	}
}
