package watch

import (
	"time"

	"vramrun/internal/gpu"
	"vramrun/internal/proc"
)

// lingerTime is how long the driver may take to free an ended process's memory.
const lingerTime = 2 * time.Second

// owner says whether a PID in the driver's lists is the job's.
type owner int

const (
	stranger owner = iota
	ours
	// unresolved: it appeared after the job started, and is no GPU user here. It
	// has ended already, or its PID is another namespace's.
	unresolved
	// unconfirmed: it has the number of a GPU user in the job, but the driver's PIDs may be another namespace's.
	unconfirmed
)

// listedPID is what is known of a PID, for as long as the driver lists it.
type listedPID struct {
	owner   owner
	process proc.Info
	visible *Variable
	order   *Variable
	gone    bool
	goneAt  time.Duration
	// named is set once its memory has been given as abandoned.
	named bool
	// server is set for an MPS server.
	server bool
	// unsure is set if /proc could not be read when it was classified.
	unsure bool
	// first and last number the lists that had it.
	first, last int
}

// attributor decides which of the driver's PIDs are the job's. The driver may
// number processes as another namespace does, so a match alone is not proof.
type attributor struct {
	tree *proc.Tree
	// inHostNamespace is set outside a container, and procVisible if /proc shows this PID namespace.
	inHostNamespace, procVisible bool

	pids map[int]*listedPID
	// command stands in for a first process that ended before it was ever listed.
	command int
	// foreign is set once the driver's PIDs are known to be another namespace's. No match counts after that.
	foreign bool
	// translated is set once they are known to be this namespace's.
	translated bool
}

// observe classifies a process of the list with this number, unless its earlier class still holds.
func (a *attributor) observe(process gpu.Process, list int, at time.Duration) *listedPID {
	s, known := a.pids[process.PID]
	if !known {
		s = &listedPID{first: list}
		a.pids[process.PID] = s
	}
	if !known || s.last != list && a.mayHaveChanged(s, process) {
		mark := proc.Now()
		a.classify(process.PID, s, at)
		s.unsure = mark.Shortage() != nil
	}
	s.last = list
	return s
}

func (a *attributor) mayHaveChanged(s *listedPID, process gpu.Process) bool {
	if s.unsure {
		return true
	}
	switch s.owner {
	case ours:
		now, err := proc.Stat(process.PID)
		return err == nil && now.ID != s.process.ID // the PID has been used again
	case unresolved:
		// Otherwise memory was listed under this number while it was nobody's here, so it is a stranger's.
		return a.translated || a.inHostNamespace || process.Bytes == 0
	default:
		return s.owner == unconfirmed
	}
}

// noticeEnd reports whether a process of the job has just been found to have ended.
func (a *attributor) noticeEnd(s *listedPID, at time.Duration) bool {
	if s.owner != ours || s.gone || proc.Alive(s.process.ID) {
		return false
	}
	s.gone, s.goneAt = true, at
	return true
}

func (a *attributor) classify(pid int, s *listedPID, at time.Duration) {
	info, member := a.tree.Contains(pid)
	s.process, s.gone, s.goneAt = info, !member || info.Ended(), at
	s.named = s.named && s.gone
	switch {
	case a.foreign:
		s.owner = unresolved
	case member && (a.inHostNamespace || a.translated && proc.UsesGPU(pid)):
		s.owner = ours
	case member && proc.OpenedGPU(pid):
		s.owner = unconfirmed
	case member:
		s.owner = unresolved
	case !proc.Exists(pid) && pid == a.command && a.inHostNamespace:
		s.owner = ours
	case pid == SandboxPID:
		s.owner = stranger
	case !proc.Exists(pid) || !a.procVisible || !a.inHostNamespace && proc.OffGPU(pid):
		s.owner = unresolved
	default:
		s.owner, s.server = stranger, proc.IsMPSDaemon(pid)
	}
}

// confirmMatches takes the driver's PIDs for this namespace's from now on.
// One mistake is still possible: a stranger with the same number first appears
// after the job's process has opened the GPU, and before it has made a context.
func (a *attributor) confirmMatches() {
	a.translated = true
	for _, s := range a.pids {
		if s.owner == unconfirmed {
			s.owner = ours
		}
	}
}
