package status

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// gauge is one metric in Prometheus's text format. Each series is known by its labels, so none can be written twice.
type gauge struct {
	name, help string
	order      []string
	values     map[string]float64
}

// gauges are metrics in the order in which they first got a series.
type gauges []*gauge

// metrics is --status --prometheus. A figure that isn't known has no series.
// Commands, directories and logs are never labels, since anybody may read the metrics.
func (doc document) metrics() string {
	var all gauges
	for _, d := range doc.Devices {
		all.addDevice(d)
	}
	all.get("jobs_running", "Jobs that are running.").set("", float64(len(doc.Running)))
	for _, r := range doc.Running {
		all.addJob(r, doc)
	}
	all.get("jobs_waiting", "Jobs in the queue.").set("", float64(len(doc.Waiting)))
	for _, w := range doc.Waiting {
		// A queue can be thousands long, so waiters are counted and have no series of their own.
		jobs, group := all.get("queue_jobs", "Jobs in the queue, by user, state and the rule that holds them."), labels("user", w.User, "state", w.State, "rule", orEmpty(w.HeldBy))
		jobs.set(group, jobs.values[group]+1)
		longest, user := all.get("queue_longest_wait_seconds", "How long the user's oldest waiter has waited."), labels("user", w.User)
		longest.set(user, max(longest.values[user], w.WaitedSeconds))
	}
	for _, b := range doc.Batches {
		all.get("batch_lines_to_come", "Lines of a batch that have yet to join the queue.").set(labels("id", b.ID, "user", b.User, "name", b.Name), float64(b.ToCome))
	}
	setKnown(all.get("rule_max_gpus_per_user", "The most GPUs that one user may book."), "", doc.Rules.GPUsPerUser, 1)
	setKnown(all.get("rule_max_time_seconds", "The longest that a job may run."), "", doc.Rules.MaxTimeSeconds, 1)

	var text strings.Builder
	for _, g := range all {
		if len(g.order) > 0 {
			fmt.Fprintf(&text, "# HELP %s %s\n# TYPE %[1]s gauge\n", g.name, g.help)
		}
		for _, series := range g.order {
			fmt.Fprintf(&text, "%s%s %s\n", g.name, series, strconv.FormatFloat(g.values[series], 'f', -1, 64))
		}
	}
	return text.String()
}

const percent = 100

func (all *gauges) addDevice(d device) {
	id := d.labels()
	gpu := labels(id...)
	all.get("gpu_info", "A GPU or MIG instance. Always 1.").set(labels(append(id,
		"name", orEmpty(d.Name), "compute_mode", string(orEmpty(d.ComputeMode)), "shares_memory_with", orEmpty(d.SharesMemoryWith))...), 1)
	all.get("gpu_up", "Whether the driver answers for the GPU.").set(gpu, flag(d.Error == nil))
	all.get("gpu_reserved", "Whether the site keeps the GPU for jobs that name it.").set(gpu, flag(d.Reserved))
	if d.Error != nil {
		return
	}
	all.get("gpu_needs_reset", "Whether the GPU is known to need a reset.").set(gpu, flag(d.NeedsReset != nil))
	all.get("gpu_idle", "Whether the GPU could be booked whole.").set(gpu, flag(d.Idle))
	if d.SharesMemoryWith == nil { // or a sum would count that memory twice
		setKnown(all.get("gpu_memory_usable_bytes", "The GPU's memory, less the driver's own."), gpu, d.UsableBytes, 1)
		setKnown(all.get("gpu_memory_used_bytes", "Memory in use."), gpu, d.UsedBytes, 1)
		setKnown(all.get("gpu_memory_free_bytes", "Memory not in use, as nvidia-smi has it."), gpu, d.FreeBytes, 1)
		setKnown(all.get("gpu_memory_booked_bytes", "The sum of the bookings."), gpu, d.BookedBytes, 1)
		setKnown(all.get("gpu_memory_room_bytes", "What more could be booked."), gpu, d.RoomBytes, 1)
	}
	for _, p := range d.Processes {
		if p.computes() && p.Bytes != nil {
			held, whose := all.get("outsider_memory_bytes", "Memory that compute programs hold without a booking, by user."), labels(append(id, "user", orEmpty(p.User))...)
			held.set(whose, held.values[whose]+float64(*p.Bytes))
		}
	}
	setKnown(all.get("gpu_utilization_ratio", "The part of the time in which the GPU worked."), gpu, d.UtilizationPercent, percent)
	setKnown(all.get("gpu_temperature_celsius", "The GPU's temperature."), gpu, d.Celsius, 1)
	setKnown(all.get("gpu_fan_speed_ratio", "The fan's speed, where 1 is full."), gpu, d.FanPercent, percent)
	setKnown(all.get("gpu_power_watts", "The power that the GPU draws."), gpu, d.Watts, 1)
	setKnown(all.get("gpu_power_limit_watts", "The most power that the GPU may draw."), gpu, d.LimitWatts, 1)
}

func (d device) labels() []string {
	slot := ""
	if d.MIGSlot != nil {
		slot = strconv.Itoa(*d.MIGSlot)
	}
	return []string{"gpu", strconv.Itoa(d.Index), "mig", slot, "uuid", orEmpty(d.UUID)}
}

func (all *gauges) addJob(r running, doc document) {
	id := []string{"id", r.ID, "user", r.User} // Prometheus keeps the label "job" for itself
	job := labels(id...)
	all.get("job_info", "A running job. Always 1.").set(labels(append(id,
		"name", r.Name, "batch", orEmpty(r.Batch), "line", orEmpty(r.Line))...), 1)
	all.get("job_running_seconds", "How long the job has had its booking.").set(job, r.RanSeconds)
	if r.Filler {
		all.get("job_filler_restarts", "How often a filler has been stopped for another job. Other jobs have no series.").set(job, float64(r.Restarts))
	}
	setKnown(all.get("job_idle_seconds", "How long the job has done no GPU work, if it is known to be idle."), job, r.IdleSeconds, 1)
	if r.EndsBy != nil {
		all.get("job_deadline_timestamp_seconds", "When the job's time limit and grace run out.").set(job, float64(r.EndsBy.Unix()))
	}
	for _, b := range r.Devices {
		where := []string{"uuid", b.UUID}
		if at := slices.IndexFunc(doc.Devices, func(d device) bool { return d.UUID != nil && *d.UUID == b.UUID }); at >= 0 {
			where = doc.Devices[at].labels()
		}
		share := labels(slices.Concat(id, where, []string{"parent", orEmpty(r.Parent)})...)
		all.get("job_memory_booked_bytes", "Memory that the job has booked on a GPU.").set(share, float64(b.BookedBytes))
		setKnown(all.get("job_memory_held_bytes", "Memory that the job holds on a GPU."), share, b.HeldBytes, 1)
	}
}

// get finds a gauge by its name after "vramrun_", or adds it.
func (all *gauges) get(name, help string) *gauge {
	name = "vramrun_" + name
	if at := slices.IndexFunc(*all, func(g *gauge) bool { return g.name == name }); at >= 0 {
		return (*all)[at]
	}
	g := &gauge{name: name, help: help, values: map[string]float64{}}
	*all = append(*all, g)
	return g
}

func (g *gauge) set(series string, value float64) {
	if _, seen := g.values[series]; !seen {
		g.order = append(g.order, series)
	}
	g.values[series] = value
}

func setKnown[T int | int64 | float64](g *gauge, series string, value *T, perUnit float64) {
	if value != nil {
		g.set(series, float64(*value)/perUnit)
	}
}

// labels writes names and values in turn. To Prometheus an empty value is no label, so it is left out.
func labels(pairs ...string) string {
	const longestValue = 200
	var written []string
	for pair := range slices.Chunk(pairs, 2) {
		// The format has no escape for most control characters, nor for bad UTF-8, so they are spelt out as on the page.
		if value := clip(pair[1], longestValue); value != "" {
			written = append(written, pair[0]+`="`+strings.ReplaceAll(strings.ReplaceAll(value, `\`, `\\`), `"`, `\"`)+`"`)
		}
	}
	return "{" + strings.Join(written, ",") + "}"
}

func orEmpty[T ~string](text *T) T { return *cmp.Or(text, new(T)) }

func flag(set bool) float64 {
	if set {
		return 1
	}
	return 0
}
