package rule

import (
	"cmp"
	"slices"

	"vramrun/internal/ledger"
	"vramrun/internal/units"
)

const (
	// busyLoad is the load, in percent, from which a GPU's compute is taken.
	busyLoad = 50
	// Rooms within roomNoise of each other are equal. Idle cards of one model differ by a few MiB.
	roomNoise = 32 * units.MiB
)

// sortByPolicy puts the best of the candidates that fit first. Equal ones stay in the waiter's order.
func sortByPolicy(w Waiter, fitting []candidate, tolls map[string]toll) {
	anyBusy := slices.ContainsFunc(fitting, func(c candidate) bool { return c.gpu.Load >= busyLoad })
	rank := roomRanks(fitting)
	slices.SortStableFunc(fitting, func(a, b candidate) int {
		tollA, tollB := tolls[a.UUID], tolls[b.UUID]
		switch mostRoom := cmp.Compare(rank[a.gpu], rank[b.gpu]); {
		case a.gpu.Doubtful && !b.gpu.Doubtful:
			return 1
		case b.gpu.Doubtful && !a.gpu.Doubtful:
			return -1
		case tollA != tollB:
			return slices.Compare(tollA[:], tollB[:])
		case w.Pack:
			return -mostRoom
		case w.Auto:
			return cmp.Or(cmp.Compare(a.appeal(anyBusy), b.appeal(anyBusy)), mostRoom)
		default:
			return mostRoom
		}
	})
}

// roomRanks numbers the GPUs by their room, most first. Those with equal room get the same number.
func roomRanks(candidates []candidate) map[*GPU]int {
	sorted := slices.SortedFunc(slices.Values(candidates), func(a, b candidate) int { return cmp.Compare(b.gpu.Room(), a.gpu.Room()) })
	ranks, first := make(map[*GPU]int, len(sorted)), 0
	for i, c := range sorted {
		if sorted[first].gpu.Room()-c.gpu.Room() > roomNoise {
			first = i
		}
		ranks[c.gpu] = first
	}
	return ranks
}

// appeal sorts GPUs under --policy auto, best first.
type appeal int

const (
	// A small job beside resting ones leaves an idle GPU for a job that needs it whole.
	besideResting appeal = iota
	quiet
	busy
	tight
)

// IsSmall reports whether a share is small enough to go beside resting jobs.
func IsSmall(share ledger.Share) bool { return !share.Whole && share.Bytes <= share.Usable/8 }

func (c candidate) appeal(anyBusy bool) appeal {
	g, working := c.gpu, 0
	for _, job := range g.Jobs {
		if !job.Resting {
			working++
		}
	}
	switch {
	case IsSmall(c.Share) && len(g.Jobs) > 0 && working == 0 && g.Load < busyLoad:
		return besideResting
	case g.Room() < 2*c.Bytes && g.Room() < g.Usable/2:
		return tight
	// Jobs that are only starting show no load yet, and a burst of them must not all go to one GPU.
	case g.Load >= busyLoad || anyBusy && working > 1:
		return busy
	default:
		return quiet
	}
}
