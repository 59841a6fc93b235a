package selector

import (
	"context"
	"math/bits"
	"slices"
	"time"

	"vramrun/internal/gpu"
	"vramrun/internal/ledger"
	"vramrun/select/internal/rule"
)

// reader adds the driver's figures to a ledgerSnapshot, to make the rule's
// Snapshot. It asks the driver only what the rule needs, and each thing once.
type reader struct {
	*ledgerSnapshot
	host     host
	readings map[string]*reading
	// queries and lists count the driver's calls.
	queries, lists int
}

func (h host) newReader(s *ledgerSnapshot) *reader {
	return &reader{ledgerSnapshot: s, host: h, readings: map[string]*reading{}}
}

// read asks for a GPU's memory and mode, which are cheap. It returns nil for a GPU that this process cannot see.
func (r *reader) read(ctx context.Context, uuid string) *reading {
	uuid = r.host.memoryUUID(gpu.Device{UUID: uuid})
	device, visible := r.host.device(uuid)
	if visible && r.readings[uuid] == nil {
		read := &reading{device: device, servers: map[int]bool{}}
		r.readings[uuid] = read
		r.queries += 2
		if read.memory, read.err = r.host.driver.Memory(ctx, uuid); read.err == nil {
			read.mode, read.err = r.host.driver.Mode(ctx, uuid)
		}
	}
	return r.readings[uuid]
}

// askLists is the costly call.
func (r *reader) askLists(ctx context.Context, read *reading, lists gpu.Lists) (processes []gpu.Process) {
	r.lists += bits.OnesCount(uint(lists))
	processes, read.listErr = r.host.driver.List(ctx, read.device.UUID, lists)
	return processes
}

// addLists adds to a reading those of the lists that it lacks.
func (r *reader) addLists(ctx context.Context, read *reading, lists gpu.Lists) {
	if missing := lists &^ read.listed; missing != 0 && read.err == nil && read.listErr == nil {
		more := r.askLists(ctx, read, missing)
		read.processes, read.listed = gpu.Merge(read.processes, more...), read.listed|missing
		for i, list := range read.earlier {
			read.earlier[i] = gpu.Merge(list, more...)
		}
	}
}

// list adds the GPU's processes to a reading. The graphics and MPS lists are asked
// for only if memory is left unexplained, or if kinds is set and there is a process to tell the kind of.
func (r *reader) list(ctx context.Context, read *reading, kinds bool) {
	r.addLists(ctx, read, gpu.Compute)
	if gpu.Unexplained(read.memory.Used(), read.processes) >= smallestContext/2 || read.memory.Unified || kinds && len(read.processes) > 0 {
		r.addLists(ctx, read, gpu.AllLists)
	}
}

// jobsMayHold reports whether a list could show that a job holds memory on the GPU.
func (r *reader) jobsMayHold(read *reading) bool {
	return read.memory.Used() > 0 && slices.ContainsFunc(bookedOn(r.jobs, read.device.UUID), hasKnownPIDs)
}

// refine lists a GPU if that could change what the rule sees there, and reports whether it did.
func (r *reader) refine(ctx context.Context, uuid string) bool {
	read := r.readings[uuid]
	if read == nil || !r.jobsMayHold(read) && !read.needsKinds {
		return false
	}
	before := read.listed
	r.list(ctx, read, read.needsKinds)
	return read.listed != before
}

// driverTime estimates how long the reader has held the driver.
func (r *reader) driverTime() time.Duration {
	costs := r.host.driver.Costs()
	return time.Duration(r.queries)*costs.Query + time.Duration(r.lists)*costs.List
}

// snapshot reads the GPUs that any waiter could use, and returns the rule's input.
func (r *reader) snapshot(ctx context.Context) rule.Snapshot {
	wanted, anyMPS := map[string]ledger.Share{}, false
	for _, w := range r.waiters {
		anyMPS = anyMPS || w.MPS.Daemon != ""
		for _, share := range w.Candidates {
			share.Whole = share.Whole || w.Guessed || wanted[share.UUID].Whole // a guess must know of outsiders too
			wanted[share.UUID] = share
		}
	}
	s := rule.Snapshot{Now: r.now, GPUs: map[string]*rule.GPU{}, Jobs: r.jobs, Waiters: r.waiters, Nested: r.outer != nil}
	for uuid, share := range wanted {
		s.GPUs[uuid] = r.describe(ctx, uuid, share.Usable, share.Whole || anyMPS)
	}
	return s
}

// describe returns a GPU as the rule sees it. usable is its size in case it is
// hidden, and kinds is set if it matters who is there, and not only how much is free.
func (r *reader) describe(ctx context.Context, uuid string, usable int64, kinds bool) *rule.GPU {
	g := &rule.GPU{Usable: usable, Free: usable, Hidden: true}
	jobs, ended := bookedOn(r.jobs, uuid), bookedOn(r.ended, uuid)
	read := r.read(ctx, uuid)
	if read == nil {
		read = &reading{}
	} else {
		g = &rule.GPU{
			Name: read.device.Name, Usable: read.memory.Usable, Free: read.memory.Free, Unified: read.memory.Unified,
			Unusable: read.fault() != nil, Exclusive: read.mode == gpu.Exclusive, Unmeasured: read.unmeasured(),
			Doubtful: r.host.doubts[read.device.Card()] != nil,
		}
		if read.confirmed && !read.memory.Unified && !read.contradictory() {
			g.Free = min(g.Free, g.Usable-read.leastListed())
		}
		if r.outer == nil && (kinds || g.Exclusive) {
			read.needsKinds = true
			r.examineDesktop(ctx, read)
			g.Idle, g.HasOutsider = read.idle(), read.hasOutsider(slices.Concat(jobs, ended))
			_, g.DesktopLimit = read.desktop(jobs)
			g.ServerOwners, g.OutsideClients = read.mps(slices.Concat(jobs, ended))
		}
	}
	unassigned := read.memory.Used()
	for _, job := range jobs {
		bytes := job.ShareOn(uuid).Bytes
		low, high := read.across(func(list []gpu.Process) int64 { return heldBy(job, list) })
		if read.listed == 0 && hasKnownPIDs(job) {
			low = min(bytes, unassigned) // the estimate that evaluate describes
			high, unassigned = low, unassigned-low
		} else if read.contradictory() {
			low = 0
		}
		g.Jobs = append(g.Jobs, rule.Job{Entry: job, Bytes: bytes, HeldLow: low, HeldHigh: high, Unattributed: g.Unmeasured || !attributable(job)})
	}
	for _, job := range ended {
		share := job.ShareOn(uuid)
		if g.Ended = append(g.Ended, share); job.Filler {
			g.EndedFillers += max(share.Bytes, share.Peak)
		}
	}
	if r.outer != nil {
		confine(g, r.outer.ShareOn(uuid).Bytes)
	}
	return g
}

// confine shrinks a GPU to the outer job's share of it, where only sibling jobs count.
func confine(g *rule.GPU, bytes int64) {
	reallyFree := g.Free
	g.DesktopLimit = driverAllowance
	g.Usable, g.Free, g.Idle, g.Unmeasured, g.Nested = bytes, bytes, true, false, true
	for i := range g.Jobs {
		g.Free -= g.Jobs[i].HeldLow
		g.Jobs[i].Unattributed = false // Free is computed here, so nothing counts twice
	}
	// An ended sibling's memory may linger. Only for those few seconds does the real figure count.
	if !g.Hidden && len(g.Ended) > 0 {
		g.Free = min(g.Free, reallyFree)
		g.Idle = g.Usable-g.Free < rule.DesktopAllowance(g.Usable)
	}
}

// distances ranks the pairs of GPUs that a waiter could have now, if it has a choice.
func (r *reader) distances(ctx context.Context, gpus map[string]*rule.GPU, w rule.Waiter) map[[2]string]int {
	fitting := slices.DeleteFunc(slices.Clone(w.Candidates), func(share ledger.Share) bool { return !gpus[share.UUID].Fits(share) })
	if w.Count < 2 || len(fitting) <= w.Count {
		return nil
	}
	distances := map[[2]string]int{}
	for i, a := range fitting {
		for _, b := range fitting[:i] {
			distances[rule.Pair(a.UUID, b.UUID)] = r.host.driver.Distance(ctx, a.UUID, b.UUID)
		}
	}
	return distances
}

// addLoads reads the load of the GPUs that a waiter could have now, if that could change its choice.
func (r *reader) addLoads(ctx context.Context, gpus map[string]*rule.GPU, w rule.Waiter) {
	var inUse []*reading
	empty := 0
	for _, share := range w.Candidates {
		switch read := r.readings[share.UUID]; {
		case !w.Auto || share.Whole || !gpus[share.UUID].Fits(share):
		case read.memory.Used() >= smallestContext:
			inUse = append(inUse, read)
		default:
			empty++
		}
	}
	if empty+len(inUse) <= w.Count || empty >= w.Count && !rule.IsSmall(w.Candidates[0]) {
		return
	}
	for _, read := range inUse {
		gpus[read.device.UUID].Load = r.askLoad(ctx, read)
	}
}

func (r *reader) askLoad(ctx context.Context, read *reading) int {
	if read.load == nil {
		load, _ := r.host.driver.Utilization(ctx, read.device.UUID) // unknown counts as none
		read.load, r.queries = &load, r.queries+1
	}
	return *read.load
}
