package batch

import (
	"cmp"
	"math"
	"slices"
)

// gate holds lines back until those that they wait for have ended. Stages never fall, so it lets them through in the file's order.
type gate struct {
	// held are the lines that it has not let through, and awaited those that others wait for, by their Before.
	held, awaited []*line
}

// newGate takes the lines that are to run, in order.
func newGate(pending []*line) gate {
	g := gate{held: pending}
	g.await(pending)
	return g
}

// await takes those lines again, when their order has changed.
func (g *gate) await(pending []*line) {
	g.awaited = slices.DeleteFunc(slices.Clone(pending), func(l *line) bool { return l.before() == 0 })
	slices.SortStableFunc(g.awaited, func(a, b *line) int { return cmp.Compare(a.before(), b.before()) })
}

// release returns the lines that may start now, and could not before.
func (g *gate) release() (free []*line) {
	for len(g.awaited) > 0 && g.awaited[0].over {
		g.awaited = g.awaited[1:]
	}
	closedAt := math.MaxInt
	if len(g.awaited) > 0 {
		closedAt = g.awaited[0].before()
	}
	for ; len(g.held) > 0 && g.held[0].Stage < closedAt; g.held = g.held[1:] {
		l := g.held[0]
		if l.released = true; !l.over && !l.adopted {
			free = append(free, l)
		}
	}
	return free
}

// advance starts the chores that are due, and gives enqueue the other lines that are.
func (b *batch) advance(enqueue func(*line)) {
	for _, l := range b.gate.release() {
		if l.Chore {
			b.chores.queue = append(b.chores.queue, l)
		} else {
			enqueue(l)
		}
	}
	b.startChores()
}

// toCome counts the jobs that may yet start.
func (b *batch) toCome() int {
	if b.closed() {
		return 0
	}
	return max(0, b.progress.waiting())
}

// keepChain makes a list's chores wait for the lines before them, as -j 1 promises. The other lines keep their order by themselves.
func keepChain(lines []*line, serial bool) {
	nextChore := 0
	for _, l := range slices.Backward(lines) {
		if l.chainedBefore = 0; serial && nextChore > l.Stage {
			l.chainedBefore = min(cmp.Or(l.Before, nextChore), nextChore)
		}
		if l.Chore {
			nextChore = l.Stage
		}
	}
}
