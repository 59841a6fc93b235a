package watch

import (
	"slices"
	"time"

	"vramrun/internal/proc"
)

const (
	// followTime is how long a worker may take to follow its parent out. PyTorch's look for theirs every five seconds.
	followTime = 6 * time.Second
	// restingCPU is the most that a worker with nothing to do computes in that time.
	restingCPU = followTime / 20
	// orphanInterval is the time between looks at the orphans.
	orphanInterval = time.Second
)

// orphan is a forked worker whose parent has ended.
type orphan struct {
	proc.Info
	// workers are it and the forked workers below it. cpu is the time that it and all below it have computed.
	workers []Holder
	cpu     time.Duration
	// It has rested since restingSince, when it had computed for restingAt.
	restingSince, restingAt time.Duration
}

// Abandoned is the memory of ended processes that only their resting workers keep, while the command runs.
// It gives each worker and each process's memory once, and Remains then marks them as Named.
func (s *Sampler) Abandoned(at time.Duration) Remains {
	s.namedKeepers = slices.DeleteFunc(s.namedKeepers, func(pid int) bool { return !proc.Exists(pid) }) // before it is used again
	if !s.orphanedWorker || at < s.orphansAt+orphanInterval {
		return Remains{}
	}
	s.orphans, s.orphansAt = s.findOrphans(at), at
	remains := Remains{Sample: Sample{At: at}, Phantoms: map[string][]Holder{}, Running: true}
	abandoned := func(holders []Holder) []Holder {
		return slices.DeleteFunc(slices.Clone(holders), func(holder Holder) bool {
			keepers := s.keepersOf(s.pids[holder.PID], at)
			remains.Keepers = distinct(append(remains.Keepers, keepers...))
			return keepers == nil
		})
	}
	for _, w := range s.gpus {
		usage := w.Usage
		usage.Holders = abandoned(w.Holders)
		remains.GPUs = append(remains.GPUs, usage)
		if s.inHostNamespace || s.translated { // or an unresolved PID may be the orphan's own
			remains.Phantoms[w.Device.UUID] = abandoned(w.unresolved)
		}
	}
	for _, usage := range remains.GPUs {
		for _, holder := range slices.Concat(usage.Holders, remains.Phantoms[usage.Device.UUID]) {
			s.pids[holder.PID].named = true
		}
	}
	s.namedKeepers = append(s.namedKeepers, pidsOf(remains.Keepers)...)
	return remains
}

// findOrphans carries on the rest of those that it has found before.
func (s *Sampler) findOrphans(at time.Duration) (orphans []*orphan) {
	families := map[int]*orphan{} // has every member, with nil for one that is below no orphan
	for _, member := range s.tree.Members() {
		family, hasParent := families[member.Parent]
		if !hasParent && member.PID != s.command && s.isForkedWorker(member) {
			family = &orphan{Info: member}
			orphans = append(orphans, family)
		}
		if families[member.PID] = family; family == nil {
			continue
		}
		effort, _ := proc.EffortOf(member.PID) // the time is read first
		family.cpu += effort.CPU
		if s.isForkedWorker(member) && !slices.Contains(s.namedKeepers, member.PID) {
			family.workers = append(family.workers, Holder{PID: member.PID, Name: member.Name})
		}
	}
	for _, now := range orphans {
		now.restingSince, now.restingAt = at, now.cpu
		for _, before := range s.orphans {
			if before.ID == now.ID && (now.cpu-before.restingAt).Abs() <= restingCPU {
				now.restingSince, now.restingAt = before.restingSince, before.restingAt
			}
		}
	}
	return orphans
}

// keepersOf gives the workers that may have been forked from an ended process. It gives none
// while any of them may be meant to live: one that has yet to rest for followTime, or a daemon.
func (s *Sampler) keepersOf(ended *listedPID, at time.Duration) (keepers []Holder) {
	if ended == nil || !ended.gone || ended.named {
		return nil
	}
	session := ended.process.Session
	if ended.process.PID == 0 { // it ended unseen
		command, _ := proc.Stat(s.command)
		session = command.Session
	}
	for _, o := range s.orphans {
		age, known := o.Age()
		switch {
		case o.Start < ended.process.Start, known && at-age > ended.goneAt+orphanInterval: // they never lived at one time
		case o.Session != session || at-o.restingSince < followTime:
			return nil
		default:
			keepers = append(keepers, o.workers...)
		}
	}
	return keepers
}
