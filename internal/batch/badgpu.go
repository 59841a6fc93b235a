package batch

import (
	"maps"
	"math"
	"slices"
	"time"

	"vramrun/internal/batch/journal"
	"vramrun/internal/report"
	"vramrun/internal/voice"
	selector "vramrun/select"
)

// A retry avoids the GPUs on which it failed. A GPU on which different lines fail in a row, while other GPUs do better, is set aside.
// One that fails every job at once always has room, and would otherwise take the whole file.

const (
	// A GPU is set aside for firstRest, and for eight times as long whenever the next line fails there too.
	// If it has been named by then, the longestRest lasts for good.
	firstRest   = 30 * time.Second
	longestRest = 30 * time.Minute
	forGood     = 365 * 24 * time.Hour
	// chance is how unlikely its failures must be, for a GPU that is as good as another.
	chance = 0.25
	// avoidTimeout is how long a batch that runs nothing waits for another GPU, on no more than suspicion.
	avoidTimeout = 25 * time.Second
)

// gpuRecords has what the batch's lines have come to on each GPU, by UUID.
type gpuRecords map[string]*gpuRecord

type gpuRecord struct {
	index, succeeded, failed int
	streak                   streak
}

// streak is a GPU's failures since its last success.
type streak struct {
	lines      map[*line]bool
	rest       time.Duration
	asideUntil time.Time
	// named is set once a line has succeeded on another GPU at its first try, and that has been said.
	named bool
}

func (all gpuRecords) of(uuid string) *gpuRecord {
	if all[uuid] == nil {
		all[uuid] = &gpuRecord{}
	}
	return all[uuid]
}

func (r *request) hasChoice() bool { return r.gpus != selector.AllGPUs && len(r.pool) > r.gpus }

// avoid has the GPUs that a line should do without, worst first. Its vramrun takes back those that it needs.
func (all gpuRecords) avoid(l *line, now time.Time) (uuids []string) {
	if !l.request.hasChoice() {
		return nil
	}
	for _, uuid := range l.request.pool {
		if g := all.of(uuid); now.Before(g.streak.asideUntil) && (g.streak.named || !l.impatient) && all.doBetter(l.request.pool, g) {
			uuids = append(uuids, uuid)
		}
	}
	for _, uuid := range l.failedOn {
		if !l.impatient && !slices.Contains(uuids, uuid) {
			uuids = append(uuids, uuid)
		}
	}
	return uuids
}

// doBetter reports whether the record of one of these GPUs makes g's streak unlikely to be the lines' fault.
// For example, two failures in a row are unlikely on a new GPU if another has had none. They are
// to be expected if one line in five fails on the other, and g has run a hundred lines.
func (all gpuRecords) doBetter(uuids []string, g *gpuRecord) bool {
	length := len(g.streak.lines)
	return length > 1 && slices.ContainsFunc(uuids, func(uuid string) bool {
		other := all.of(uuid)
		failureRate := float64(other.failed+1) / float64(other.failed+other.succeeded+2) // a half for one that is untried
		return len(other.streak.lines) <= length/2 && math.Pow(failureRate, float64(length))*float64(g.succeeded+1) <= chance
	})
}

// note learns from a line's End record.
func (all gpuRecords) note(l *line, end journal.Record, now time.Time, v *voice.Voice) {
	switch uuids := uuidsOf(end.Job); {
	case len(uuids) == 0:
	case end.Status == journal.Succeeded:
		all.succeeded(l, uuids, v)
	case end.Status == journal.Failed:
		l.failedOn, l.impatient = append(uuids, l.failedOn...), false
		// A ceiling or a finding is the line's doing, and a line with no choice shows nothing by comparison.
		if end.Job.Outcome == report.Finished && l.request.hasChoice() {
			all.failed(l, end.Job.Devices, now)
		}
	}
}

func (all gpuRecords) failed(l *line, devices []report.Device, now time.Time) {
	for _, device := range devices {
		g := all.of(device.UUID)
		s := &g.streak
		if s.lines == nil {
			s.lines = map[*line]bool{}
		}
		g.index, g.failed, s.lines[l] = device.Index, g.failed+1, true
		if !now.Before(s.asideUntil) && all.doBetter(l.request.pool, g) {
			if s.rest = min(max(firstRest, 8*s.rest), longestRest); s.rest == longestRest && s.named {
				s.rest = forGood
			}
			s.asideUntil = now.Add(s.rest)
		}
	}
}

func (all gpuRecords) succeeded(l *line, uuids []string, v *voice.Voice) {
	for _, uuid := range uuids {
		g := all.of(uuid)
		g.succeeded, g.streak = g.succeeded+1, streak{}
	}
	if len(l.failedOn) > 0 {
		return // some lines need a second try, wherever the first is
	}
	for _, uuid := range slices.Sorted(maps.Keys(all)) {
		if g := all[uuid]; g.streak.rest > 0 && !g.streak.named && all.doBetter(uuids, g) {
			g.streak.named = true
			v.Announce("warning: GPU %d has failed %d lines in a row while lines succeed on other GPUs, so the batch avoids it (%s)", g.index, len(g.streak.lines), uuid)
			v.Say("hint: see what `nvidia-smi -q -i %d` and dmesg say of it", g.index)
		}
	}
}
