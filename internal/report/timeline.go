package report

import "time"

// timelineColumns bounds a timeline, however long the job.
const timelineColumns = 1024

// Timeline is a job's memory on one GPU, thinned to a fixed size. Each column
// keeps its least and its most, so no peak is lost. The zero value is ready.
type Timeline struct {
	width   time.Duration
	columns []column
}

// column covers the samples in one multiple of the timeline's width.
type column struct {
	first, last time.Duration
	least, most int64
}

// Add takes samples in order.
func (t *Timeline) Add(at time.Duration, held int64) {
	t.width = max(t.width, time.Millisecond)
	t.columns = t.merge(t.columns, column{at, at, held, held})
	for len(t.columns) > timelineColumns {
		t.width *= 2
		merged := t.columns[:0]
		for _, c := range t.columns {
			merged = t.merge(merged, c)
		}
		t.columns = merged
	}
}

func (t *Timeline) merge(columns []column, next column) []column {
	if len(columns) == 0 || columns[len(columns)-1].first/t.width != next.first/t.width {
		return append(columns, next)
	}
	last := &columns[len(columns)-1]
	last.last, last.least, last.most = next.last, min(last.least, next.least), max(last.most, next.most)
	return columns
}

func (t *Timeline) peak() int64 {
	var peak int64
	for _, c := range t.columns {
		peak = max(peak, c.most)
	}
	return peak
}
