package selector

import (
	"context"
	"slices"
	"time"

	"vramrun/internal/gpu"
	"vramrun/internal/ledger"
	"vramrun/internal/proc"
	"vramrun/select/internal/rule"
)

// Overview is the machine as the admission rule sees it.
type Overview struct {
	Now  time.Time
	GPUs []GPUView
	// Running is in order of arrival, and Waiting in queue order, with nested queues and then held jobs last.
	Running []JobView
	Waiting []WaiterView
}

// GPUView is one device. Only Device is set beside an Err.
type GPUView struct {
	Device gpu.Device
	Err    error
	Memory gpu.Memory
	Mode   gpu.Mode
	// Booked is the sum of the bookings, and Room what more could be booked.
	Booked, Room int64
	Idle         bool
	// NotIdle says why it would not be idle even if every job ended, or is empty. Lasting is set unless the cause looks like work, which ends.
	NotIdle string
	Lasting bool
	// Others are the listed processes that are not known to be a job's. Listed
	// is unset if the driver lists none at all.
	Others []gpu.Process
	Listed bool
	// SharesWith is the first MIG instance with the same memory, which has the Others.
	SharesWith *gpu.Device
}

// JobView is a running job.
type JobView struct {
	ledger.Entry
	// Held lacks the GPUs on which the job's memory cannot be attributed.
	Held map[string]int64
}

// WaiterView is a waiting job.
type WaiterView struct {
	ledger.Entry
	// Need says what it wants. Standing is "starting", "queued", "outsiders", "lapsed", "stopped" or "after".
	Need, Standing string
	// Behind are the running jobs ahead of it, and YieldsTo the waiter for which room is kept.
	Behind   []string
	YieldsTo string
	// AwaitsServer is set while its MPS daemon is another user's.
	AwaitsServer bool
	Start        StartTimes
}

// statusNames are the values of WaiterView.Standing, and of a waiter's state in --status --json.
var statusNames = map[rule.Status]string{
	rule.Admitted: "starting", rule.Queued: "queued", rule.Blocked: "outsiders", rule.Expired: "lapsed", rule.Stopped: "stopped",
	rule.Capped: "queued", rule.Displacing: "starting",
}

// Inspect reads the whole machine, and changes nothing.
func Inspect(ctx context.Context, driver *gpu.Driver, l *ledger.Ledger) (Overview, error) {
	h := Machine{Driver: driver, Ledger: l}.host()
	var contents ledger.Contents
	s, err := h.awaitEntries(ctx, func() (_ *ledgerSnapshot, err error) {
		contents, err = l.Read(ledger.Query{GPUs: h.uuids()})
		return h.newLedgerSnapshot(contents, "", ""), err
	}, func(*ledger.Entry) bool { return true })
	if err != nil {
		return Overview{}, err
	}
	top, entries := h.newReader(s), contents.Entries
	overview := Overview{Now: top.now}
	for _, device := range h.devices {
		overview.GPUs = append(overview.GPUs, top.viewGPU(ctx, device))
	}
	overview.Waiting = top.viewQueue(ctx)

	for _, entry := range entries {
		if !entry.Live || entry.State != ledger.Running || entry.Deleted {
			continue
		}
		job := JobView{Entry: entry, Held: map[string]int64{}}
		for _, share := range entry.Booked {
			if read := top.read(ctx, share.UUID); read != nil && read.listed != 0 && !read.unmeasured() && attributable(&entry) {
				job.Held[share.UUID] = heldBy(&entry, read.processes)
			}
		}
		overview.Running = append(overview.Running, job)
		if slices.ContainsFunc(entries, func(inner ledger.Entry) bool { return inner.Parent == entry.ID }) {
			nested := reader{ledgerSnapshot: h.newLedgerSnapshot(contents, "", entry.ID), host: h, readings: top.readings}
			overview.Waiting = append(overview.Waiting, nested.viewQueue(ctx)...)
		}
	}
	for _, entry := range entries {
		if entry.Live && entry.State == ledger.Held {
			overview.Waiting = append(overview.Waiting, WaiterView{Entry: entry, Need: describeNeed(&entry.Record), Standing: "after"})
		}
	}
	return overview, nil
}

func (r *reader) viewGPU(ctx context.Context, device gpu.Device) GPUView {
	read := r.read(ctx, device.UUID)
	if read.err != nil {
		return GPUView{Device: device, Err: read.err}
	}
	r.addLists(ctx, read, gpu.AllLists)
	g := r.describe(ctx, read.device.UUID, 0, true)
	view := GPUView{
		Device: device, Memory: read.memory, Mode: read.mode, Room: max(0, g.SeenBy(rule.Waiter{Entry: &ledger.Entry{}}).Room()),
		Idle: g.Fits(ledger.Share{Whole: true}), Listed: read.listErr == nil,
	}
	if !g.Unusable && !g.IdleWithoutJobs() {
		view.NotIdle, view.Lasting = read.whyNotIdle(bookedOn(r.jobs, read.device.UUID), r.askLoad(ctx, read))
	}
	for _, job := range g.Jobs {
		view.Booked += job.Bytes
	}
	if read.device != device {
		view.SharesWith = &read.device
		return view
	}
	view.Others = slices.DeleteFunc(slices.Clone(read.processes), func(process gpu.Process) bool {
		return process.Bytes == 0 && !process.Unknown || slices.ContainsFunc(g.Jobs, func(job rule.Job) bool {
			return job.Namespace == proc.Namespace() && slices.Contains(job.PIDs, process.PID)
		})
	})
	for i, other := range view.Others {
		view.Others[i].Graphics = other.Graphics && !read.isComputing(other) // a trainer that also draws is an outsider like any other
	}
	return view
}

func (r *reader) viewQueue(ctx context.Context) (views []WaiterView) {
	s := r.snapshot(ctx)
	result := rule.Decide(s)
	expected := rule.ExpectedStarts(result)
	for _, w := range result.Order {
		d := result.Decisions[w.ID]
		entry := *w.Entry
		entry.Displaces = d.Displaces
		// Far back in a cohort, what a waiter has published can be minutes old.
		if heldByCap(result, w) {
			entry.HeldBy = CapRule
		} else if entry.HeldBy == CapRule || d.Shares != nil {
			entry.HeldBy = ""
		}
		views = append(views, WaiterView{
			Entry: entry, Need: describeNeed(&w.Record), Standing: statusNames[d.Status], Behind: d.Blockers, YieldsTo: d.YieldsTo, AwaitsServer: d.AwaitsServer,
			Start: startTimes(&w.Record, d.Status, expected[w.ID], s.Now),
		})
	}
	return views
}
