package watch

import (
	"time"

	"vramrun/internal/proc"
)

// lingerTime is how long the driver may take to free an ended process's memory.
const lingerTime = 2 * time.Second

// owner is whose a PID in the driver's lists is.
type owner int

const (
	stranger owner = iota
	ours
	// phantom: it appeared after the job started, and is no GPU user here. It
	// has ended already, or its PID is another namespace's.
	phantom
)

// sighting is what is known of a PID, for as long as the driver lists it.
type sighting struct {
	owner   owner
	process proc.Info
	visible *Variable
	gone    bool
	goneAt  time.Duration
	// server is set for an MPS server.
	server bool
	// first and last number the samples that listed it.
	first, last int
}

// attributor decides which of the driver's PIDs are the job's. The driver may
// number processes as another namespace does, so a match alone is not proof.
type attributor struct {
	tree      *proc.Tree
	sightings map[int]*sighting
	// command stands in for a first process that ended before it was ever listed.
	command int
	// foreign is set once the driver's PIDs are known to be another namespace's. No match counts after that.
	foreign bool
}

// precede records a PID that was listed before the job started, and so is not the job's.
func (a *attributor) precede(pid int) *sighting {
	a.sightings[pid] = &sighting{owner: stranger, server: proc.IsMPSDaemon(pid)}
	return a.sightings[pid]
}

func (a *attributor) see(pid, sample int, at time.Duration) *sighting {
	s, known := a.sightings[pid]
	if !known {
		s = &sighting{first: sample}
		a.sightings[pid] = s
	}
	if known && s.last == sample {
		return s
	}
	s.last = sample
	switch {
	case !known || s.owner == phantom:
		a.classify(pid, s, at)
	case s.owner == ours:
		now, err := proc.Stat(pid)
		if err == nil && now.ID != s.process.ID {
			a.classify(pid, s, at) // the PID has been used again
		} else if !s.gone && (err != nil || now.Ended()) {
			s.gone, s.goneAt = true, at
		}
	}
	return s
}

func (a *attributor) classify(pid int, s *sighting, at time.Duration) {
	info, member := a.tree.Contains(pid)
	s.process, s.gone, s.goneAt = info, !member || info.Ended(), at
	switch {
	case a.foreign:
		s.owner = phantom
	case member && (proc.InHostNamespace() || proc.UsesGPU(pid)):
		s.owner = ours
	case member:
		s.owner = phantom
	case !proc.Exists(pid) && pid == a.command && proc.InHostNamespace():
		s.owner = ours
	case !proc.Exists(pid) || !proc.Visible() || !proc.InHostNamespace() && proc.OffGPU(pid):
		s.owner = phantom
	default:
		s.owner, s.server = stranger, proc.IsMPSDaemon(pid)
	}
}

// forget drops the PIDs that a sample of every GPU did not list.
func (a *attributor) forget(sample int) {
	for pid, s := range a.sightings {
		if s.last != sample {
			delete(a.sightings, pid)
		}
	}
}
