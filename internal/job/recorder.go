package job

import (
	"fmt"
	"slices"
	"time"

	"vramrun/internal/report"
	"vramrun/watch"
)

// recorder passes samples on to --trace and --plot.
type recorder struct {
	// target is that of --trace, if any. It is not touched before the first sample, when rows is made.
	target *report.Target
	name   string
	rows   *report.Trace
	panels []*report.Panel
	// traced is each GPU's last row.
	traced map[string]report.Row
}

// restart is for a filler's next run, whose times count from 0 again. The trace goes on, and the plot starts afresh.
func (r *recorder) restart() {
	r.panels = nil
	clear(r.traced)
}

func (r *recorder) record(job watch.Job, sample watch.Sample) {
	if r.target != nil && r.rows == nil {
		r.rows = report.NewTrace(r.target, r.name)
	}
	for _, usage := range sample.GPUs {
		if _, drawn := r.traced[usage.Device.UUID]; !drawn && !usage.Granted && usage.Held() == 0 {
			continue
		}
		share, _ := job.GrantOn(usage.Device.UUID)
		r.panel(usage, share).Timeline.Add(sample.At, usage.Held())
		r.addRow(job, sample, usage, share)
	}
}

func (r *recorder) panel(usage watch.Usage, share watch.Share) *report.Panel {
	if at := slices.IndexFunc(r.panels, func(p *report.Panel) bool { return p.UUID == usage.Device.UUID }); at >= 0 {
		return r.panels[at]
	}
	title := fmt.Sprintf("%s (%s)", usage.Device.Label(), usage.Device.Name)
	if !usage.Granted {
		title += ", not granted"
	}
	r.panels = append(r.panels, &report.Panel{UUID: usage.Device.UUID, Title: title, Booked: share.Booked, Limit: share.Limit})
	return r.panels[len(r.panels)-1]
}

func (r *recorder) addRow(job watch.Job, sample watch.Sample, usage watch.Usage, share watch.Share) {
	row := report.Row{
		Time: time.Now(), At: sample.At, Index: usage.Device.Index, UUID: usage.Device.UUID, Processes: len(usage.PIDs()),
		Booked: report.Known(share.Booked), Limit: report.Known(share.Limit),
	}
	if held := usage.Held(); held > 0 || sample.Doubt == nil {
		row.Held = &held
	}
	if usage.Memory.Usable > 0 {
		row.Free = &usage.Memory.Free
	}
	if usage.Activity != watch.Untold {
		row.Working = new(usage.Activity == watch.Working)
	}
	// Adaptive sampling is quick for the ceiling's sake, and would fill a disk with one figure.
	last, traced := r.traced[row.UUID]
	same := traced && last.Held != nil && row.Held != nil && *last.Held == *row.Held
	if same && job.Interval == 0 && row.At-last.At < min(time.Second, row.At/4) {
		return
	}
	if r.traced[row.UUID] = row; r.rows != nil {
		r.rows.Add(row)
	}
}
