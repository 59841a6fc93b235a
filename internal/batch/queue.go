package batch

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"
)

// mostWaiting is how many of a batch's lines may be in the queue for a GPU.
// A few keep it from standing empty while the next one's vramrun starts, and
// let a small line fill a gap; more would only be processes.
const mostWaiting = 4

// queue hands out lines in the file's order. A line passes earlier ones only
// if they wait for other GPUs altogether, or are backing off.
type queue struct {
	groups map[needs]*group
	// capacities are the sizes of the machine's GPUs.
	capacities []int64
	// serial is set if no line may pass another at all.
	serial bool
}

// needs is what a line wants of the machine. A fault that stops one line is likely to stop all that have the same needs.
type needs struct {
	pool, ledgerDir string
	// tooSmall counts the GPUs that could not hold it. That is all that matters of its size, so a long file has few groups.
	gpus, tooSmall int
	mps            bool
	driverTimeout  time.Duration
}

// group is the lines yet to start that have the same needs, in order.
type group struct {
	pool  []string
	lines []*line
	backoff
}

// largest is 0 on a machine with no GPU.
func (q *queue) largest() (size int64) {
	for _, capacity := range q.capacities {
		size = max(size, capacity)
	}
	return size
}

func (q *queue) groupOf(l *line) *group {
	r := l.request
	key := needs{pool: strings.Join(r.pool, ","), ledgerDir: r.ledgerDir, gpus: r.gpus, mps: r.mps, driverTimeout: r.driverTimeout}
	for _, capacity := range q.capacities {
		if capacity < r.mem.Bytes {
			key.tooSmall++
		}
	}
	if q.groups[key] == nil {
		q.groups[key] = &group{pool: r.pool}
	}
	return q.groups[key]
}

// add also takes back a line that is to run again, which goes before later ones.
func (q *queue) add(l *line) {
	g := q.groupOf(l)
	g.lines = insertInOrder(g.lines, l)
}

// open has the groups that have lines left, in the order of their first.
func (q *queue) open() []*group {
	open := slices.DeleteFunc(slices.Collect(maps.Values(q.groups)), func(g *group) bool { return len(g.lines) == 0 })
	slices.SortFunc(open, func(a, b *group) int { return byPlace(a.lines[0], b.lines[0]) })
	return open
}

func insertInOrder(lines []*line, l *line) []*line {
	at, _ := slices.BinarySearchFunc(lines, l, byPlace)
	return slices.Insert(lines, at, l)
}

func byPlace(a, b *line) int { return cmp.Compare(a.place, b.place) }

// next is the line that should be launched now, given those that have been and are waiting. It may be nil.
func (q *queue) next(waiting []*line) *line {
	var spokenFor []string
	for _, g := range q.open() {
		rivals := 0
		for _, l := range waiting {
			if overlap(l.request.pool, g.pool) {
				rivals++
			}
		}
		// A group that is backing off tries one line at a time.
		held := g.failing() && (!g.due() || slices.ContainsFunc(waiting, func(l *line) bool { return q.groupOf(l) == g }))
		switch {
		case !held && rivals < mostWaiting && !overlap(spokenFor, g.pool):
			return g.lines[0]
		case q.serial:
			return nil
		case !held:
			spokenFor = append(spokenFor, g.pool...)
		}
	}
	return nil
}

func (q *queue) remove(l *line) {
	g := q.groupOf(l)
	if at := slices.Index(g.lines, l); at > 0 {
		g.lines = slices.Delete(g.lines, at, at+1)
	} else if at == 0 {
		g.lines = g.lines[1:] // without moving the rest of a long file
	}
}

func overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(uuid string) bool { return slices.Contains(b, uuid) })
}
