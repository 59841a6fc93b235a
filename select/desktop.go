package selector

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"vramrun/internal/gpu"
	"vramrun/internal/ledger"
	"vramrun/internal/proc"
	"vramrun/internal/units"
	"vramrun/select/internal/rule"
)

// A GPU is idle when only its desktop is on it. The desktop is whatever stays there for good, up to
// rule.DesktopAllowance in all:
//
//   - programs that only draw, an MPS server, and a little memory that the driver doesn't list;
//   - while they rest, small programs that draw and compute;
//   - while they rest on a card that drives a display, any small program, and all unlisted memory,
//     which is how a desktop looks from inside a container.
//
// While they rest on a card that drives a display, its listed programs may hold as much again.
const (
	// smallProgram is the most that a desktop's program holds if it computes. The largest seen had 504 MiB.
	smallProgram = 768 * units.MiB
	// workingLoad is the load, in percent, from which a program is not resting.
	workingLoad = 15
	// driverAllowance is how much any GPU may have in use that is no process's.
	driverAllowance = 512 * units.MiB
	// An opaque figure for used memory may hide this much more.
	opaqueAllowance = 3 * units.GiB / 2
)

// examineDesktop asks what the lists don't tell of a desktop. A server's GPU needs none of these calls.
func (r *reader) examineDesktop(ctx context.Context, read *reading) {
	if read.listed == 0 {
		return
	}
	small := slices.DeleteFunc(slices.Clone(read.processes), func(p gpu.Process) bool { return !read.couldTrain(p) || p.Bytes > smallProgram })
	large := read.memory.Used() >= rule.DesktopAllowance(read.memory.Usable) && read.listedDesktop(nil) >= smallestContext
	if len(small) > 0 || read.hasUnlisted() || large {
		r.askDisplay(ctx, read)
	}
	if large && read.display {
		small = slices.Clone(read.processes) // even those that only draw must rest
	}
	small = slices.DeleteFunc(small, func(p gpu.Process) bool { return !read.isDesktop(p) })
	couldHideTrainer := len(small) > 0 || read.hasUnlisted() && read.display
	// While jobs are there, the load may be theirs.
	if !couldHideTrainer || read.loadExamined || len(bookedOn(r.jobs, read.device.UUID)) > 0 {
		return
	}
	read.loadExamined, r.queries = true, r.queries+1
	loads, _ := r.host.driver.ProcessLoads(ctx, read.device.UUID) // without them, the card's load decides
	nobodys := r.askLoad(ctx, read)
	for _, process := range read.processes {
		nobodys -= loads[process.PID]
	}
	read.working = nobodys >= workingLoad || slices.ContainsFunc(small, func(p gpu.Process) bool { return loads[p.PID] >= workingLoad })
}

func (r *reader) askDisplay(ctx context.Context, read *reading) {
	if !read.displayAsked {
		read.display, read.displayAsked, r.queries = r.host.driver.DrivesDisplay(ctx, read.device.UUID), true, r.queries+1
	}
}

// nobodysAllowance is how much the GPU may have in use that is nobody's, display or not.
func (r *reading) nobodysAllowance() int64 {
	if r.memory.Opaque {
		return driverAllowance + opaqueAllowance
	}
	return driverAllowance
}

// hasUnlisted reports whether somebody holds memory that no list shows.
func (r *reading) hasUnlisted() bool {
	return !r.memory.Unified && r.unexplained() >= r.nobodysAllowance()
}

// couldTrain reports whether the process may have a CUDA context here, and is no MPS server.
func (r *reading) couldTrain(p gpu.Process) bool {
	switch {
	case p.MPSClient:
		return true
	case !p.Compute || r.isServer(p.PID):
		return false
	case p.Unknown:
		return true
	case p.Bytes == 0:
		// A process can be listed with nothing on a GPU that it never used, and some drivers list all with nothing.
		return !r.memory.Unified && r.unexplained() >= smallestContext
	default:
		return !p.Graphics || p.Bytes >= smallestContext
	}
}

func (r *reading) isDesktop(p gpu.Process) bool {
	switch {
	case !r.couldTrain(p):
		return p.Bytes < rule.DesktopAllowance(r.memory.Usable) // anything larger is a renderer, and will end
	case p.MPSClient || p.Bytes > smallProgram || r.working:
		return false
	default:
		return p.Graphics || r.display && !p.Unknown && r.mode != gpu.Exclusive
	}
}

// isComputing reports whether the process keeps the GPU from being idle, however little it holds.
func (r *reading) isComputing(p gpu.Process) bool { return r.couldTrain(p) && !r.isDesktop(p) }

func (r *reading) listedDesktop(jobs []*ledger.Entry) int64 {
	return gpu.Total(slices.DeleteFunc(r.notOwnedBy(jobs), func(p gpu.Process) bool { return !r.isDesktop(p) }))
}

// largestDesktop is the most that the GPU's desktop may hold in all.
func (r *reading) largestDesktop(jobs []*ledger.Entry) int64 {
	most := rule.DesktopAllowance(r.memory.Usable)
	if r.display && !r.working {
		most += min(most, r.listedDesktop(jobs))
	}
	return most
}

// desktop returns what the desktop holds, and the amount from which memory in use is more than a desktop.
func (r *reading) desktop(jobs []*ledger.Entry) (bytes, limit int64) {
	most := r.largestDesktop(jobs)
	bytes = r.listedDesktop(jobs)
	limit, unlisted := bytes+r.nobodysAllowance(), max(0, r.unexplained())
	mayBeUnlisted := r.display && !r.working
	if mayBeUnlisted || r.listed == 0 || r.listErr == nil && r.unmeasured() {
		limit = most
	}
	if !mayBeUnlisted || bytes+unlisted >= most || slices.ContainsFunc(jobs, func(job *ledger.Entry) bool { return !attributable(job) }) {
		unlisted = min(unlisted, r.nobodysAllowance()) // the rest is a job's or an outsider's, and will go
	}
	return min(bytes, most) + unlisted, min(limit, most)
}

// idle reports whether the GPU is idle, bookings aside. With no list, it reports whether it could be.
func (r *reading) idle() bool {
	_, limit := r.desktop(nil)
	return !slices.ContainsFunc(r.processes, r.isComputing) && (r.memory.Unified || r.memory.Used() < limit) // unified memory in use is mostly the CPU's
}

// whyNotIdle says what outsiders have on a GPU besides a desktop. It is lasting unless that looks like work, which ends.
func (r *reading) whyNotIdle(jobs []*ledger.Entry, load int) (why string, lasting bool) {
	outsiders := slices.DeleteFunc(r.notOwnedBy(jobs), func(p gpu.Process) bool { return !r.isComputing(p) })
	if len(outsiders) > 0 {
		largest := slices.MaxFunc(outsiders, func(a, b gpu.Process) int { return cmp.Compare(a.Bytes, b.Bytes) })
		resting := largest.Bytes > 0 && largest.Bytes <= smallProgram && load < workingLoad && !r.working
		return proc.Describe(largest.PID) + " is a compute process", resting
	}
	if !r.hasUnlisted() {
		return fmt.Sprintf("%s is in use, and a desktop may have %s", units.Bytes(r.memory.Used()), units.Bytes(r.largestDesktop(jobs))), load < workingLoad
	}
	why = units.Bytes(r.unexplained()) + " is in use that no listed process holds, "
	switch {
	case load >= workingLoad:
		return why + "and the card is busy", false
	case r.display:
		return why + "which is too much for a desktop", true
	default:
		return why + "and the card drives no display", true
	}
}
