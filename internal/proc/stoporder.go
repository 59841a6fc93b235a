package proc

import (
	"fmt"
	"path"
	"slices"
	"strings"
)

// A job is stopped in waves, so that its trainer can save. TERM to everything at once would take away
// what the trainer needs meanwhile: its loader workers, the tee that it prints to, a container's file system.
// Nor can it be left to a launcher, since torchrun signals each trainer's whole process group.
//
// Each wave is the topmost processes of the highest rank that is left. For example:
//
//	bash run.sh          rank 0   suspended, then wave 3
//	├─ torchrun          rank 1   wave 2, beside the loaders
//	│  └─ trainer        rank 2   wave 1
//	│     └─ loader      rank 1   wave 2, once it is an orphan
//	└─ tee               rank 0   wave 3

// stepRunners would start their next step when the trainer ends. If they catch TERM, it is only to clean up.
var stepRunners = []string{"sh", "ash", "bash", "dash", "ksh", "mksh", "zsh", "fish", "csh", "tcsh", "make", "gmake"}

// role is what the order of a stop needs to know of a process.
type role struct {
	Info
	// saves is set if TERM starts work of its own, and onGPU if it held GPU memory when the stop began.
	saves, onGPU bool
	// suspended is set if an earlier wave suspended it.
	suspended bool
	// tracer is the PID of a program such as strace, without which it can't run.
	tracer int
}

// rank is higher the likelier a process is to be the trainer.
func (r role) rank() int {
	switch {
	case r.saves && r.onGPU:
		return 2
	case r.saves || r.onGPU:
		return 1
	default:
		return 0
	}
}

func roleOf(info Info, onGPU bool) role {
	r := role{Info: info, onGPU: onGPU}
	if !info.CatchesTERM {
		return r
	}
	r.tracer = tracerOf(info.PID)
	args := Args(info.PID)
	r.saves = len(args) == 0 || !slices.Contains(stepRunners, strings.TrimPrefix(path.Base(args[0]), "-"))
	// A nested batch stops its own lines in this order, and must know that they did not finish.
	r.onGPU = onGPU || info.Name == "vramrun" && slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "--batch") })
	return r
}

// wave is who gets TERM next.
type wave struct {
	ask []role
	// suspend are their ancestors that would die of TERM or go on to their next step. Some
	// take their children with them, so they get it later. A launcher that catches TERM runs on, since
	// its trainers may need it, as they need torchrun's store. So does a tracer.
	// A suspended script reads nothing, so a trainer inside its $(…) can print only what the pipe holds.
	suspend []role
	// last is set if nobody is left who could be a trainer.
	last bool
}

// nextWave is given parents before their children. Whatever is below a process that has had TERM is left to it,
// unless we have suspended it: a launcher can't end a suspended script, and would wait for it until KILL.
func nextWave(members []role, asked map[ID]bool) wave {
	var free []role
	spokenFor, top := map[int]bool{}, 0
	for _, member := range members {
		if spokenFor[member.PID] = asked[member.ID] || spokenFor[member.Parent]; !spokenFor[member.PID] {
			free, top = append(free, member), max(top, member.rank())
		}
	}
	if top == 0 {
		return wave{ask: free, last: true}
	}
	var w wave
	for _, member := range free {
		below := spokenFor[member.Parent]
		if spokenFor[member.PID] = below; below && member.suspended || !below && member.rank() == top {
			spokenFor[member.PID], w.ask = true, append(w.ask, member)
		}
	}
	above := map[int]bool{}
	for _, member := range slices.Backward(free) {
		if above[member.PID] || slices.Contains(w.ask, member) {
			above[member.Parent] = true
		}
	}
	for _, member := range w.ask {
		above[member.tracer] = false
	}
	w.suspend = slices.DeleteFunc(free, func(member role) bool { return !above[member.PID] || member.saves })
	return w
}

// tracerOf is 0 for a process that is not traced, or is gone.
func tracerOf(pid int) (tracer int) {
	status, _ := readDetail(pid, "status")
	_, rest, _ := strings.Cut(status, "\nTracerPid:")
	_, _ = fmt.Sscan(rest, &tracer)
	return tracer
}
