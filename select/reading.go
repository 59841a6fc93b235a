package selector

import (
	"errors"
	"slices"

	"vramrun/internal/gpu"
	"vramrun/internal/ledger"
	"vramrun/internal/proc"
	"vramrun/internal/units"
)

// reading is what the driver said about one GPU.
type reading struct {
	// load is nil until it is asked for.
	load   *int
	device gpu.Device
	memory gpu.Memory
	mode   gpu.Mode
	err    error

	// listed are the lists that have been asked for. Once confirmed, earlier has
	// the answers that came before processes, and memory the least that was free.
	listed    gpu.Lists
	confirmed bool
	processes []gpu.Process
	earlier   [][]gpu.Process
	listErr   error
	// needsKinds is set if it matters what kind of process each is, as it does to a request for an idle GPU.
	needsKinds bool
	// display is set if the card drives one, and working if what could pass for a desktop there is at work.
	// Each is asked only where it matters.
	display, displayAsked bool
	working, loadExamined bool
	// servers says of each PID asked about whether it is an MPS server.
	servers map[int]bool
}

// smallestContext is less than any CUDA context.
const smallestContext = 64 * units.MiB

var errProhibited = errors.New("its compute mode is prohibited")

// fault says why the GPU can't be used, or is nil.
func (r *reading) fault() error {
	if r.err == nil && r.mode == gpu.Prohibited {
		return errProhibited
	}
	return r.err
}

// isServer reports whether the process is an MPS server. It reads /proc once for each.
func (r *reading) isServer(pid int) bool {
	if _, known := r.servers[pid]; !known {
		r.servers[pid] = proc.IsMPSDaemon(pid)
	}
	return r.servers[pid]
}

// unmeasured reports whether the driver gave no figure for some process.
func (r *reading) unmeasured() bool {
	return r.listErr != nil || slices.ContainsFunc(r.processes, func(p gpu.Process) bool { return p.Unknown })
}

// unexplained is the memory in use that no listed process holds.
func (r *reading) unexplained() int64 { return r.memory.Used() - gpu.Total(r.processes) }

// listsInUse are the lists that are worth asking for again.
func (r *reading) listsInUse() gpu.Lists {
	lists := gpu.Compute
	for _, process := range r.processes {
		if process.Graphics {
			lists |= gpu.Graphics
		}
		if process.MPSClient {
			lists |= gpu.MPS
		}
	}
	return lists
}

// mps finds the servers' owners, and counts the clients that are none of these jobs'.
func (r *reading) mps(jobs []*ledger.Entry) (serverOwners []int, outsideClients int) {
	for _, process := range r.processes {
		if r.isServer(process.PID) {
			uid, _ := proc.Owner(process.PID) // it has just ended, and the next reading won't see it
			serverOwners = append(serverOwners, uid)
		} else if process.MPSClient && isOutsider(process.PID, jobs) {
			outsideClients++
		}
	}
	return serverOwners, outsideClients
}

// attributable reports whether the job's PIDs mean the same here as in the driver's lists.
func attributable(job *ledger.Entry) bool {
	return job.Namespace == proc.Namespace() && !job.Unmeasured
}

func hasKnownPIDs(job *ledger.Entry) bool { return attributable(job) && len(job.PIDs) > 0 }

func owns(job *ledger.Entry, process gpu.Process) bool {
	return attributable(job) && slices.Contains(job.PIDs, process.PID)
}

// notOwnedBy returns the listed processes that none of the jobs has published.
func (r *reading) notOwnedBy(jobs []*ledger.Entry) []gpu.Process {
	return slices.DeleteFunc(slices.Clone(r.processes), func(p gpu.Process) bool {
		return slices.ContainsFunc(jobs, func(job *ledger.Entry) bool { return owns(job, p) })
	})
}

func heldBy(job *ledger.Entry, processes []gpu.Process) int64 {
	var held int64
	for _, process := range processes {
		if owns(job, process) {
			held += process.Bytes
		}
	}
	return held
}

// hasOutsider reports whether some compute process is certainly none of these jobs'.
func (r *reading) hasOutsider(jobs []*ledger.Entry) bool {
	if slices.ContainsFunc(jobs, func(job *ledger.Entry) bool { return !attributable(job) }) {
		return false
	}
	return slices.ContainsFunc(r.processes, func(process gpu.Process) bool {
		return r.isComputing(process) && (len(jobs) == 0 || proc.Visible() && isOutsider(process.PID, jobs))
	})
}

// isOutsider reports whether a process belongs to none of the jobs. It looks at
// its ancestors too, since a job publishes a new PID only at its next sample.
func isOutsider(pid int, jobs []*ledger.Entry) bool {
	const deepestTree = 64
	for range deepestTree {
		if slices.ContainsFunc(jobs, func(job *ledger.Entry) bool { return job.Names(pid) }) {
			return false
		}
		info, err := proc.Stat(pid)
		if err != nil || info.Parent == 0 {
			return err == nil
		}
		pid = info.Parent
	}
	return false
}
