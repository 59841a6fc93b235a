package baseline

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"vramrun/internal/report"
	"vramrun/internal/units"
	"vramrun/watch"
)

// Comparison is what came of comparing a run with its baseline.
type Comparison struct {
	// Regression is nil if the run is within the tolerance. Its time is left to the caller.
	Regression *watch.Finding
	// Notes have the figures of a run that passed, and how the two runs differ in other ways.
	Notes []string
}

// pair is one of a run's peaks, with the baseline's of the same rank.
type pair struct{ now, then report.Peak }

func highestFirst(peaks []report.Peak) []report.Peak {
	return slices.SortedStableFunc(slices.Values(peaks), func(a, b report.Peak) int { return cmp.Compare(b.Bytes, a.Bytes) })
}

// pairs matches peaks by rank, since a job gets other GPUs each time. With another
// count of GPUs the work is divided differently, and only the highest peaks are alike.
// A rank's peak never falls during a run, so a regression that is seen early holds at the end.
func (b Baseline) pairs(peaks []report.Peak) (pairs []pair) {
	if len(b.Peaks) == 0 {
		return nil
	}
	for i, peak := range highestFirst(peaks) {
		if i == 0 || len(peaks) == len(b.Peaks) {
			pairs = append(pairs, pair{peak, b.Peaks[i]})
		}
	}
	return pairs
}

// Compare takes the run's peak on each of its GPUs, so far or in all. Peaks from
// different models, or one exact and one sampled, are still compared, with a note.
func (b Baseline) Compare(peaks []report.Peak, tolerance units.Tolerance) (c Comparison) {
	pairs := b.pairs(peaks)
	if len(pairs) == 0 {
		return c
	}
	shown := pairs[0]
	if at := slices.IndexFunc(pairs, func(p pair) bool { return !tolerance.Allows(p.then.Bytes, p.now.Bytes) }); at >= 0 {
		shown = pairs[at]
		c.Regression = &watch.Finding{
			Kind: watch.Regression, Device: shown.now.UUID, Bytes: shown.now.Bytes, Hint: shown.hint(),
			Message: fmt.Sprintf("%s in %s, over the tolerance of %s", shown.describe(tolerance), b.File, tolerance),
		}
	} else {
		c.Notes = append(c.Notes, fmt.Sprintf("%s in %s, within the tolerance of %s", shown.describe(tolerance), b.File, tolerance))
	}
	if len(peaks) != len(b.Peaks) {
		c.Notes = append(c.Notes, fmt.Sprintf("the count of GPUs was %d and is now %d, so only the highest peaks are compared", len(b.Peaks), len(peaks)))
	}
	if shown.now.Name != shown.then.Name && shown.then.Name != "" {
		c.Notes = append(c.Notes, fmt.Sprintf("the GPU was %s and is now %s, where the same job may need another amount; --model keeps to one", shown.then.Name, shown.now.Name))
	}
	if shown.now.Exact != shown.then.Exact {
		sampled, exact := "the baseline's", "this run's"
		if shown.then.Exact {
			sampled, exact = exact, sampled
		}
		c.Notes = append(c.Notes, fmt.Sprintf("%s peak is exact, but %s was sampled and may have missed a spike; run both with --enforce alloc", exact, sampled))
	}
	return c
}

// describe gives the change in the tolerance's own unit.
func (p pair) describe(tolerance units.Tolerance) string {
	now, then := units.Pair(p.now.Bytes, p.then.Bytes)
	change, way := p.now.Bytes-p.then.Bytes, "above"
	if change < 0 {
		change, way = -change, "below"
	}
	amount, _ := units.Pair(change, tolerance.Bytes) // so that a rise just over it doesn't read as equal to it
	relation := amount + " " + way
	if change == 0 {
		relation = "the same as"
	} else if tolerance.Bytes == 0 && p.then.Bytes > 0 {
		// Rounded up, for the same reason.
		relation = units.Tolerance{Percent: math.Ceil(float64(change)*1000/float64(p.then.Bytes)) / 10}.String() + " " + way
	}
	return fmt.Sprintf("the peak of %s on %s is %s the %s", now, p.now.Label, relation, then)
}

func (p pair) hint() string {
	const hint = "if the rise is meant, make a new baseline or raise --tolerance"
	if p.then.Exact {
		return hint
	}
	return hint + "; the baseline's peak was sampled, and --enforce alloc gives exact ones"
}

// NotCompared is the finding for a run that has no peak. It is a regression so that it fails the same gate.
func (b Baseline) NotCompared(why, hint string) *watch.Finding {
	with := b.File
	if len(b.Peaks) > 0 {
		with = fmt.Sprintf("the %s in %s", units.Bytes(b.Peaks[0].Bytes), b.File)
	}
	return &watch.Finding{Kind: watch.Regression, Hint: hint, Message: fmt.Sprintf("not ruled out: %s, so it has no peak to compare with %s", why, with)}
}
