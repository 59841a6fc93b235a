package batch

import (
	"cmp"
	"slices"
	"strings"
)

// mostWaiting is how many of a batch's lines may be in the queue for a GPU.
// A few keep it from standing empty while the next one's vramrun starts, and
// let a small line fill a gap; more would only be processes.
const mostWaiting = 4

// lanes hands out lines in the file's order. A line passes earlier ones only
// if they wait for other GPUs altogether.
type lanes struct {
	byPool map[string]*lane
	all    []*lane
}

// lane is the lines yet to start that have one pool, in order.
type lane struct {
	pool  []string
	lines []*line
}

// add also takes back a line that is to run again, which goes before later ones.
func (q *lanes) add(l *line) {
	key := strings.Join(l.request.pool, ",")
	own := q.byPool[key]
	if own == nil {
		if q.byPool == nil {
			q.byPool = map[string]*lane{}
		}
		own = &lane{pool: l.request.pool}
		q.byPool[key], q.all = own, append(q.all, own)
	}
	own.lines = insertInOrder(own.lines, l)
}

func insertInOrder(lines []*line, l *line) []*line {
	at, _ := slices.BinarySearchFunc(lines, l, byNumber)
	return slices.Insert(lines, at, l)
}

func byNumber(a, b *line) int { return cmp.Compare(a.Number, b.Number) }

// next removes the line that should join the queue now, given those that are in it. It may be nil.
func (q *lanes) next(waiting []*line) *line {
	open := slices.DeleteFunc(slices.Clone(q.all), func(one *lane) bool { return len(one.lines) == 0 })
	slices.SortFunc(open, func(a, b *lane) int { return byNumber(a.lines[0], b.lines[0]) })
	var spokenFor []string
	for _, one := range open {
		rivals := 0
		for _, l := range waiting {
			if overlap(l.request.pool, one.pool) {
				rivals++
			}
		}
		if rivals < mostWaiting && !overlap(spokenFor, one.pool) {
			head := one.lines[0]
			one.lines = one.lines[1:]
			return head
		}
		spokenFor = append(spokenFor, one.pool...)
	}
	return nil
}

func overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(uuid string) bool { return slices.Contains(b, uuid) })
}
