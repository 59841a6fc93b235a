package job

import (
	"slices"
	"time"

	"vramrun/internal/units"
	selector "vramrun/select"
	"vramrun/watch"
)

const (
	// nothingHeld is less than any CUDA context takes.
	nothingHeld = 32 * units.MiB
	// longestGap is more than adaptive sampling ever leaves between two samples.
	longestGap = 10 * time.Second
)

// meter sorts a job's booked GPU time into used and idle. What it can't vouch for is neither,
// as under MIG, while the driver hangs, or after the watcher has been lost.
type meter struct {
	gpus       []gpuMeter
	last       time.Duration
	longestGap time.Duration
	// used and idle count a share as its fraction.
	used, idle time.Duration
}

type gpuMeter struct {
	uuid     string
	fraction float64
	held     int64
	seen     gpuState
	// untold is the time since the job took memory, for which its activity has yet to be read.
	untold time.Duration
}

type gpuState int

const (
	gpuUnknown gpuState = iota
	gpuEmpty
	gpuResting
	gpuWorking
)

func newMeter(shares []selector.Share, interval time.Duration) meter {
	m := meter{longestGap: max(longestGap, 2*interval)}
	for _, share := range shares {
		m.gpus = append(m.gpus, gpuMeter{uuid: share.UUID, fraction: share.Fraction})
	}
	return m
}

func (m *meter) booked() (gpus float64) {
	for _, g := range m.gpus {
		gpus += g.fraction
	}
	return gpus
}

func (g *gpuMeter) part(d time.Duration) time.Duration { return time.Duration(g.fraction * float64(d)) }

// observe accounts for the time since the last sample.
func (m *meter) observe(sample watch.Sample) {
	gap := max(sample.At-m.last, 0)
	m.last += gap
	for i := range m.gpus {
		g := &m.gpus[i]
		at := slices.IndexFunc(sample.GPUs, func(u watch.Usage) bool { return u.Device.UUID == g.uuid })
		if doubt := sample.Doubt; at < 0 || gap > m.longestGap || doubt != nil && (doubt.Device == "" || doubt.Device == g.uuid) {
			g.seen, g.untold = gpuUnknown, 0
			continue
		}
		before := g.seen
		g.seen, g.held = stateOf(sample.GPUs[at], g.held), sample.GPUs[at].Held()
		switch {
		case g.seen == gpuUnknown:
			g.untold += gap
			continue
		// As for a lull, it takes two samples to show that memory lay unworked between them.
		case g.seen == gpuEmpty, g.seen == gpuResting && before == gpuResting:
			m.idle += g.part(gap)
		case g.seen == gpuResting && before == gpuUnknown && g.untold == 0: // after a doubt, it may have been either
		case g.untold <= m.longestGap:
			m.used += g.part(g.untold + gap)
		default:
			m.used += g.part(gap)
		}
		g.untold = 0
	}
}

func stateOf(usage watch.Usage, heldBefore int64) gpuState {
	held := usage.Held()
	switch {
	case slices.ContainsFunc(usage.Holders, func(h watch.Holder) bool { return h.Unknown }), held < nothingHeld && usage.Stale:
		return gpuUnknown
	case held < nothingHeld:
		return gpuEmpty
	case usage.Activity == watch.Untold:
		return gpuUnknown
	case usage.Activity == watch.Working || held > heldBefore: // loading a model is work too
		return gpuWorking
	default:
		return gpuResting
	}
}

// at gives the totals at a moment after the last sample. A lull ends at that sample, as the report's does.
func (m *meter) at(ran time.Duration) (used, idle time.Duration) {
	used, idle = m.used, m.idle
	if gap := ran - m.last; gap > 0 && gap <= m.longestGap {
		for _, g := range m.gpus {
			switch g.seen {
			case gpuWorking:
				used += g.part(gap)
			case gpuEmpty:
				idle += g.part(gap)
			}
		}
	}
	return used, idle
}
