package job

import (
	"cmp"
	"context"
	"slices"

	"vramrun/internal/cli"
	"vramrun/internal/gpu"
	"vramrun/internal/ledger"
	"vramrun/internal/proc"
	"vramrun/watch"
)

// checkCrowding looks once more after a failure, which may have come between two samples.
func (m *monitor) checkCrowding(ctx context.Context) {
	if m.unmeasured || m.spec.ResponseTo(watch.CrowdedOut) == cli.Ignore {
		return
	}
	findings, notes := m.crowding.AfterFailure(m.sampler.Aftermath(ctx, m.job, m.age()))
	m.note(findings...)
	for _, note := range notes {
		m.voice.Say("%s", note)
	}
}

// neighbours says whose the other processes on a GPU are.
func (s Spec) neighbours(usage watch.Usage) watch.Neighbours {
	contents, err := ledger.At(s.LedgerDir).Read(ledger.Query{GPUs: []string{usage.Device.UUID}})
	if err != nil { // any of them may have a booking
		return watch.Neighbours{Bookings: []watch.Neighbour{{Booked: usage.Memory.Usable, Unmeasured: true}}}
	}
	n := watch.Neighbours{Names: map[int]string{}}
	own := watch.Neighbour{Booked: usage.Memory.Usable} // for what a daemon has started on the job's behalf
	for _, stranger := range usage.Strangers {
		if proc.InJob(stranger.PID, s.ID) {
			own.PIDs = append(own.PIDs, stranger.PID)
		}
		// In a container, a process that is off the GPU only has the same number.
		if !stranger.Unseen && (proc.InHostNamespace() || !proc.OffGPU(stranger.PID)) {
			n.Names[stranger.PID] = proc.Describe(stranger.PID)
		}
	}
	n.Bookings = append(n.Bookings, own)
	for _, entry := range contents.Entries {
		booked := bookedOn(&entry, usage.Device)
		if booked == 0 || !entry.Live || entry.ID == s.ID || entry.Parent == s.ID || slices.Contains(entry.Above, s.ID) {
			continue
		}
		here := entry.Namespace == proc.Namespace()
		neighbour := watch.Neighbour{Name: cmp.Or(entry.Name, entry.ID), Booked: booked, Unmeasured: entry.Unmeasured || !here}
		if s.InBatch.ID != "" && entry.InBatch.ID == s.InBatch.ID {
			neighbour.Sibling, neighbour.Name = true, entry.InBatch.Label
			if s.MemAuto { // the batch answers for its own guesses
				neighbour.Booked = usage.Memory.Usable
			}
		}
		for _, stranger := range usage.Strangers {
			if here && isOf(&entry, stranger.PID) {
				neighbour.PIDs = append(neighbour.PIDs, stranger.PID)
			}
		}
		n.Bookings = append(n.Bookings, neighbour)
	}
	return n
}

func bookedOn(entry *ledger.Entry, device gpu.Device) int64 {
	for _, share := range entry.Booked {
		if device.SharesMemory(gpu.Device{UUID: share.UUID, GPUInstance: share.GPUInstance}) {
			return share.Bytes
		}
	}
	return 0
}

// isOf looks at ancestors too, since a job publishes a new PID only at its next sample.
func isOf(entry *ledger.Entry, pid int) bool {
	return pid != watch.UnlistedPID && (entry.Names(pid) || slices.ContainsFunc(proc.Ancestors(pid), func(p proc.Info) bool { return entry.Names(p.PID) }))
}
