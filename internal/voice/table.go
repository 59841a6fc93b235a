package voice

import (
	"cmp"
	"iter"
	"slices"
	"strings"
)

// Columns are the widths of a table's columns. One of width 0 takes no space.
type Columns []int

// Cell is printable text that fits its column.
type Cell struct {
	Text string
	// Painted, if set, is the text with its colours.
	Painted string
	Right   bool
}

// Widen makes room for printable text in a column, which may be the next new one.
func (c *Columns) Widen(column int, text string) {
	if column == len(*c) {
		*c = append(*c, 0)
	}
	(*c)[column] = max((*c)[column], Width(text))
}

// Narrow takes from one column what the table is too wide by, as long as it stays readable.
func (c Columns) Narrow(column, gap, width int) {
	const narrowest = 12
	if column < len(c) {
		c[column] = min(c[column], max(narrowest, c[column]+width-c.Total(gap)))
	}
}

// Squeeze is the last resort. It takes from the widest columns until the table fits.
func (c Columns) Squeeze(gap, width int) {
	for c.Total(gap) > width {
		c[slices.Index(c, slices.Max(c))]--
	}
}

// Total is the table's width.
func (c Columns) Total(gap int) int {
	total := -gap
	for _, width := range c {
		if width > 0 {
			total += width + gap
		}
	}
	return total
}

// Join sets cells in their columns.
func (c Columns) Join(cells []Cell, gap int) string {
	var texts []string
	for i, cell := range cells {
		switch text, padding := cmp.Or(cell.Painted, cell.Text), strings.Repeat(" ", max(0, c[i]-Width(cell.Text))); {
		case c[i] == 0:
		case cell.Right:
			texts = append(texts, padding+text)
		default:
			texts = append(texts, text+padding)
		}
	}
	return strings.Join(texts, strings.Repeat(" ", gap))
}

// Table lines up rows of anyone's text under a heading. An empty cell shows as a dash.
type Table struct {
	Heading []string
	// Optional names the columns that are left out if they have nothing in them.
	Optional []string
	// Figures is how many of the last columns keep to the right.
	Figures int
	// If there is a Width, the column named Yielding gives way to it.
	Width    int
	Yielding string
}

// Lines gives the heading, and then each row. It goes over the rows twice, so that it never holds all of them.
func (t Table) Lines(rows iter.Seq[[]string]) iter.Seq[string] {
	const gap = 2
	widths, last, yielding := make(Columns, len(t.Heading)), len(t.Heading)-1, slices.Index(t.Heading, t.Yielding)
	for row := range rows {
		for i, text := range row {
			widths.Widen(i, Printable(text))
		}
	}
	for i, name := range t.Heading {
		if widths[i] > 0 || !slices.Contains(t.Optional, name) {
			widths.Widen(i, name)
		}
	}
	if t.Width > 0 {
		widths.Narrow(yielding, gap, t.Width)
	}
	if t.Figures == 0 {
		widths[last] = 1 // it needs no padding
	}
	line := func(row []string) string {
		cells := make([]Cell, len(row))
		for i, text := range row {
			if cells[i] = (Cell{Text: cmp.Or(Printable(text), "-"), Right: i > last-t.Figures}); i == yielding {
				cells[i].Text = Clip(cells[i].Text, widths[i])
			}
		}
		return widths.Join(cells, gap)
	}
	return func(yield func(string) bool) {
		if yield(line(t.Heading)) {
			rows(func(row []string) bool { return yield(line(row)) })
		}
	}
}
