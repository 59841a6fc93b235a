// Package status shows the machine: --status and --doctor. Each builds one
// document, which is its JSON form, and draws its text from that. Neither
// books a GPU or signals a process.
package status

import (
	"context"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"vramrun/internal/cli"
	"vramrun/internal/gpu"
	"vramrun/internal/ledger"
	"vramrun/internal/proc"
	"vramrun/internal/report"
	selector "vramrun/select"
	"vramrun/watch"
)

// document is --status --json. A figure that isn't known is nil, never 0.
type document struct {
	Version int       `json:"version"`
	Time    time.Time `json:"time"`
	Devices []device  `json:"devices"`
	Running []running `json:"running"`
	Waiting []waiting `json:"waiting"`
	Batches []batch   `json:"batches"`
	Rules   rules     `json:"rules"`
}

// rules are the site's. One that isn't set is nil.
type rules struct {
	File           *string  `json:"file"`
	GPUsPerUser    *float64 `json:"max_gpus_per_user"`
	MaxTimeSeconds *float64 `json:"max_time_seconds"`
	Reserved       *string  `json:"reserved"`
}

type device struct {
	Index   int     `json:"index"`
	MIGSlot *int    `json:"mig_slot"`
	UUID    *string `json:"uuid"`
	Name    *string `json:"name"`
	Error   *string `json:"error"`
	// NeedsReset is why jobs pass it over unless they name it.
	NeedsReset *gpu.ResetCause `json:"needs_reset"`
	// Doubt is why they choose it last.
	Doubt    *string `json:"doubt"`
	Reserved bool    `json:"reserved"`

	UsableBytes *int64 `json:"usable_bytes"`
	UsedBytes   *int64 `json:"used_bytes"`
	FreeBytes   *int64 `json:"free_bytes"`
	BookedBytes *int64 `json:"booked_bytes"`
	RoomBytes   *int64 `json:"room_bytes"`
	Unified     bool   `json:"unified_memory"`
	Idle        bool   `json:"idle"`
	// SharesMemoryWith is the UUID of an earlier MIG instance whose figures are these too.
	SharesMemoryWith *string `json:"shares_memory_with"`

	UtilizationPercent *int      `json:"utilization_percent"`
	Celsius            *int      `json:"temperature_celsius"`
	FanPercent         *int      `json:"fan_percent"`
	Watts              *int      `json:"power_watts"`
	LimitWatts         *int      `json:"power_limit_watts"`
	PowerState         *int      `json:"power_state"`
	ComputeMode        *gpu.Mode `json:"compute_mode"`

	// Processes is nil if the driver lists none.
	Processes []process `json:"processes"`

	label, sharedLabel string
}

// process is a user of a GPU that is not known to be a vramrun job's.
type process struct {
	PID        int      `json:"pid"`
	Name       *string  `json:"name"`
	User       *string  `json:"user"`
	Kind       string   `json:"kind"`
	Bytes      *int64   `json:"bytes"`
	AgeSeconds *float64 `json:"age_seconds"`
	// Idle is set if it has run no kernels lately. It is nil unless the process computes, and the driver can tell.
	Idle *bool `json:"idle"`
}

// identity is what jobs and batches have in common.
type identity struct {
	ShortID string `json:"short_id"`
	Name    string `json:"name"`
	User    string `json:"user"`
	UID     int    `json:"uid"`
	PID     *int   `json:"pid"`
	// These are nil for another user's.
	Log       *string  `json:"log"`
	Command   []string `json:"command"`
	Directory *string  `json:"directory"`
	// difference is what tells it from its owner's other jobs of that name.
	difference string
}

type job struct {
	ID string `json:"job"`
	identity
	Parent *string `json:"parent"`
	MPS    bool    `json:"mps"`
	// Batch is the id of the batch that it is a line of, and Line is like sweep.txt:7.
	Batch *string `json:"batch"`
	Line  *string `json:"line"`
	// Filler is --yield, and Restarts counts how often it has been stopped for another job.
	Filler   bool `json:"filler"`
	Restarts int  `json:"restarts"`
}

type batch struct {
	ID string `json:"batch"`
	identity
	RanSeconds float64  `json:"ran_seconds"`
	ToCome     int      `json:"lines_to_come"`
	After      []string `json:"after"`
}

type running struct {
	job
	RanSeconds float64    `json:"ran_seconds"`
	Devices    []booking  `json:"devices"`
	EndsBy     *time.Time `json:"ends_by"`
	// IdleSeconds is nil unless the job is known to be doing no GPU work.
	IdleSeconds *float64 `json:"idle_seconds"`
	// Survivors is nil while the job's command runs.
	Survivors []int `json:"survivors"`
	// Yielding is set while a filler stops for another job.
	Yielding bool `json:"yielding"`
}

type booking struct {
	UUID        string `json:"uuid"`
	Index       *int   `json:"index"`
	Whole       bool   `json:"whole"`
	BookedBytes int64  `json:"booked_bytes"`
	HeldBytes   *int64 `json:"held_bytes"`
}

type waiting struct {
	job
	WaitedSeconds float64    `json:"waited_seconds"`
	GPUs          int        `json:"gpus"`
	MemBytes      *int64     `json:"mem_bytes"`
	Whole         bool       `json:"whole"`
	Candidates    []string   `json:"candidates"`
	State         string     `json:"state"`
	HeldBy        *string    `json:"held_by"`
	Behind        []string   `json:"behind"`
	YieldsTo      *string    `json:"yields_to"`
	StartsBy      *time.Time `json:"starts_by"`
	ExpectedStart *time.Time `json:"expected_start"`
	After         []string   `json:"after"`

	view selector.WaiterView
}

func readDocument(ctx context.Context, driver *gpu.Driver, l *ledger.Ledger, site cli.Rules) (document, error) {
	overview, err := selector.Inspect(ctx, driver, l)
	if err != nil {
		return document{}, err
	}
	doc := document{Version: 1, Time: overview.Now.Truncate(time.Second), Devices: []device{}, Running: []running{}, Waiting: []waiting{}, Batches: []batch{}}
	doc.Rules = rules{report.Known(site.File), report.Known(site.GPUsPerUser), report.Known(site.MaxTime.Seconds()), report.Known(site.Reserved.String())}
	for _, view := range overview.GPUs {
		d := describeDevice(view, driver.Sensors(ctx, view.Device.UUID))
		d.Reserved = site.Reserved.Has(view.Device)
		d.markIdle(ctx, driver)
		if d.NeedsReset = report.Known(gpu.ResetCauseOf(view.Err)); view.Err == nil {
			health := driver.Health(ctx, view.Device)
			if d.NeedsReset = report.Known(health.Reset); health.Doubt != nil {
				d.Doubt = new(health.Doubt.Error())
			}
		}
		doc.Devices = append(doc.Devices, d)
	}
	for _, fault := range driver.Faults {
		broken := gpu.Device{Index: fault.Index}
		doc.Devices = append(doc.Devices, device{Index: fault.Index, Error: new(fault.Err.Error()), NeedsReset: report.Known(gpu.ResetCauseOf(fault.Err)), Reserved: site.Reserved.Has(broken), label: broken.Label()})
	}
	slices.SortStableFunc(doc.Devices, func(a, b device) int { return a.Index - b.Index })
	for _, view := range overview.Running {
		doc.Running = append(doc.Running, describeRunning(view, driver, overview.Now))
	}
	for _, view := range overview.Waiting {
		doc.Waiting = append(doc.Waiting, describeWaiting(view, overview.Now))
	}
	batches, err := l.Batches()
	if err != nil {
		return document{}, err
	}
	for _, b := range batches {
		doc.Batches = append(doc.Batches, batch{b.ID, identify(b.Name, b.UID, b.PID, b.Namespace), secondsSince(b.Arrived, overview.Now), b.ToCome, report.List(b.After)})
	}
	byID := doc.identities()
	shortenIDs(byID)
	addCommands(byID)
	return doc, nil
}

func (doc *document) identities() map[string]*identity {
	byID := map[string]*identity{}
	for i, r := range doc.Running {
		byID[r.ID] = &doc.Running[i].identity
	}
	for i, w := range doc.Waiting {
		byID[w.ID] = &doc.Waiting[i].identity
	}
	for i, b := range doc.Batches {
		byID[b.ID] = &doc.Batches[i].identity
	}
	return byID
}

// shortenIDs gives each job and batch the shortest start of its id that no other has.
func shortenIDs(byID map[string]*identity) {
	ids := slices.Sorted(maps.Keys(byID))
	for i, id := range ids {
		length := min(ledger.ShortestID, len(id))
		for _, neighbour := range ids[max(i-1, 0):min(i+2, len(ids))] {
			for neighbour != id && length < len(id) && strings.HasPrefix(neighbour, id[:length]) {
				length++
			}
		}
		byID[id].ShortID = id[:length]
	}
}

func describeDevice(view selector.GPUView, sensors gpu.Sensors) device {
	d := device{Index: view.Device.Index, UUID: &view.Device.UUID, Name: &view.Device.Name, label: view.Device.Label()}
	if view.Device.IsMIG() {
		d.MIGSlot = &view.Device.Slot
	}
	if view.Err != nil {
		d.Error = new(view.Err.Error())
		return d
	}
	d.UsableBytes, d.UsedBytes, d.FreeBytes = &view.Memory.Usable, new(view.Memory.Used()), &view.Memory.Free
	d.BookedBytes, d.RoomBytes, d.Unified, d.Idle, d.ComputeMode = &view.Booked, &view.Room, view.Memory.Unified, view.Idle, &view.Mode
	d.UtilizationPercent, d.Celsius, d.FanPercent = sensors.UtilizationPercent, sensors.Celsius, sensors.FanPercent
	d.Watts, d.LimitWatts, d.PowerState = sensors.Watts, sensors.LimitWatts, sensors.PowerState
	if first := view.SharesWith; first != nil {
		d.SharesMemoryWith, d.sharedLabel = &first.UUID, first.Label()
	}
	if view.Listed {
		d.Processes = []process{}
	}
	for _, other := range view.Others {
		d.Processes = append(d.Processes, describeProcess(other))
	}
	return d
}

func (p process) computes() bool { return p.Kind == "compute" || p.Kind == "mps-client" }

// markIdle says which of the outsiders have been idle, for as far back as the driver remembers.
func (d device) markIdle(ctx context.Context, driver *gpu.Driver) {
	if !slices.ContainsFunc(d.Processes, process.computes) {
		return
	}
	const shortestIdle = 5 * time.Second          // as for a job
	loads, _ := driver.ProcessLoads(ctx, *d.UUID) // without them, only a card that is quiet tells
	quiet, anyWorks := d.UtilizationPercent != nil && *d.UtilizationPercent == 0, false
	for pid, load := range loads {
		// The samples may have the host's PIDs, and an MPS server works for its clients.
		if _, err := proc.Stat(pid); load > 0 && (err != nil || proc.IsMPSDaemon(pid)) && !slices.ContainsFunc(d.Processes, func(p process) bool { return p.PID == pid && p.computes() }) {
			quiet, anyWorks = false, false
			break
		}
		anyWorks = anyWorks || load > 0
	}
	for i, p := range d.Processes {
		starting := p.AgeSeconds != nil && *p.AgeSeconds < shortestIdle.Seconds()
		if p.computes() && (loads[p.PID] > 0 || (quiet || anyWorks) && !starting) {
			d.Processes[i].Idle = new(loads[p.PID] == 0)
		}
	}
}

const sandboxKind = "sandbox"

// isSandbox reports whether an entry stands for every process of a gVisor sandbox.
func isSandbox(listed gpu.Process) bool {
	return watch.Sandboxed([]gpu.Process{listed}) && (proc.InGVisor() || !proc.LoadedCUDA(listed.PID))
}

func describeProcess(listed gpu.Process) process {
	p := process{PID: listed.PID, Kind: "compute", Bytes: report.Known(listed.Bytes)}
	switch {
	case isSandbox(listed):
		p.Kind = sandboxKind
		return p
	case proc.IsMPSDaemon(listed.PID):
		p.Kind = "mps-server"
	case listed.MPSClient:
		p.Kind = "mps-client"
	case listed.Graphics:
		p.Kind = "graphics"
	}
	if info, err := proc.Stat(listed.PID); err == nil {
		p.Name = &info.Name
		if age, known := info.Age(); known {
			p.AgeSeconds = new(report.Seconds(age))
		}
	}
	if uid, err := proc.Owner(listed.PID); err == nil {
		p.User = new(proc.UserName(uid))
	}
	return p
}

func identify(name string, uid, pid int, namespace uint64) identity {
	who := identity{Name: name, User: proc.UserName(uid), UID: uid}
	if isOwners(uid, pid, namespace) {
		who.PID = &pid
		// The path comes from the kernel, so the ledger tells others nothing of it.
		if uid == os.Getuid() {
			who.Log = report.Known(proc.LogOf(pid))
		}
	}
	return who
}

// isOwners reports whether a PID from the ledger is here and its owner's. People will kill it, so no other is shown.
func isOwners(uid, pid int, namespace uint64) bool {
	owner, err := proc.Owner(pid)
	return err == nil && owner == uid && namespace == proc.Namespace()
}

func describeJob(entry ledger.Entry) job {
	return job{
		ID: entry.ID, identity: identify(entry.Name, entry.UID, entry.PID, entry.Namespace), Parent: report.Known(entry.Parent), MPS: entry.MPS.Daemon != "",
		Batch: report.Known(entry.InBatch.ID), Line: report.Known(entry.InBatch.Label), Filler: entry.Filler, Restarts: entry.Restarts,
	}
}

func secondsSince(then, now time.Time) float64 { return report.Seconds(max(0, now.Sub(then))) }

func describeRunning(view selector.JobView, driver *gpu.Driver, now time.Time) running {
	r := running{job: describeJob(view.Entry), RanSeconds: secondsSince(view.Started, now), Devices: []booking{}, Yielding: !view.YieldsBy.IsZero()}
	if len(view.Survivors) == 0 {
		r.EndsBy = knownTime(view.EndsBy)
		if !view.IdleSince.IsZero() {
			r.IdleSeconds = new(min(r.RanSeconds, secondsSince(view.IdleSince, now)))
		}
	} else {
		r.PID, r.Log = nil, nil
		r.Survivors = slices.DeleteFunc(slices.Clone(view.Survivors), func(pid int) bool { return !isOwners(view.UID, pid, view.Namespace) })
	}
	for _, share := range view.Booked {
		b := booking{UUID: share.UUID, Whole: share.Whole, BookedBytes: share.Bytes}
		if device, visible := driver.Device(share.UUID); visible {
			b.Index = &device.Index
		}
		if held, known := view.Held[share.UUID]; known {
			b.HeldBytes = &held
		}
		r.Devices = append(r.Devices, b)
	}
	return r
}

func describeWaiting(view selector.WaiterView, now time.Time) waiting {
	w := waiting{
		job: describeJob(view.Entry), WaitedSeconds: secondsSince(view.Arrived, now), GPUs: view.Count,
		Candidates: []string{}, State: view.Standing, HeldBy: report.Known(view.HeldBy), Behind: report.List(view.Behind), YieldsTo: report.Known(view.YieldsTo), view: view,
		StartsBy: knownTime(view.Start.By), ExpectedStart: knownTime(view.Start.Around), After: report.List(view.After),
	}
	for _, share := range view.Candidates {
		if w.Whole = w.Whole || share.Whole; share.UUID != "" {
			w.Candidates = append(w.Candidates, share.UUID)
		}
		if w.MemBytes == nil || share.Bytes < *w.MemBytes {
			w.MemBytes = report.Known(share.Bytes)
		}
	}
	return w
}

// knownTime rounds up to a second. It is nil for the zero time, and for one from another's entry that JSON can't hold.
func knownTime(t time.Time) *time.Time {
	const lastYear = 9000
	if t.IsZero() || t.Year() > lastYear {
		return nil
	}
	return new(t.Add(time.Second - 1).Truncate(time.Second).Local())
}
