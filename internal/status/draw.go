package status

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"vramrun/internal/cli"
	"vramrun/internal/units"
	"vramrun/internal/voice"
)

// detail is how much the page says. Each level takes fewer lines than the one before.
type detail int

const (
	// full is in plain words, with notes under a row that has no space for them.
	full detail = iota
	// terse abbreviates, and gives a waiter one line.
	terse
	// clipped also cuts a holder's notes, so that every row takes one line.
	clipped
	// holdersOnly has a line for each GPU, with its room and who holds it.
	holdersOnly
)

// drawing is a document on its way to a page.
type drawing struct {
	*page
	document
	detail detail
	width  int
	clock  bool
}

// layOut draws the document in the most detail that fits the screen. A page that can scroll
// never loses a row. One that is watched can't scroll, so it loses the back of the queue, and then the figures.
func (doc document) layOut(s screen, watched bool) *page {
	draw := func(level detail, waiters int) *page {
		d := drawing{page: newPage(), document: doc, detail: level, width: max(s.columns, pageWidth), clock: watched}
		if level == holdersOnly {
			d.width = s.columns
			d.drawHoldersOnly()
		} else {
			d.drawGPUs()
		}
		d.drawQueue(waiters)
		return d.page
	}
	all, scrolls := len(doc.Waiting)+len(doc.Batches), !watched || !s.terminal
	if scrolls || s.columns >= pageWidth {
		for _, level := range []detail{full, terse} {
			if p := draw(level, all); len(p.lines) < s.rows { // one is left for the prompt
				return p
			}
		}
		p := draw(clipped, all)
		const leastOfQueue = 2
		switch over := len(p.lines) - s.rows; {
		case over <= 0:
			return p
		case scrolls:
			return draw(terse, all)
		case all-over-1 >= leastOfQueue:
			return draw(clipped, all-over-1)
		}
	}
	p := draw(holdersOnly, all)
	if over := len(p.lines) - s.rows; over > 0 {
		p = draw(holdersOnly, max(0, all-over-1))
	}
	if len(p.lines) > s.rows {
		if p = draw(holdersOnly, noQueue); len(p.lines) > s.rows {
			p.lines = append(p.lines[:s.rows-1], clip(fmt.Sprintf("… and %d more lines", len(p.lines)-s.rows+1), s.columns))
		}
	}
	return p
}

// either picks the wording for the level of detail.
func (d drawing) either(plain, short string) string {
	if d.detail == full {
		return plain
	}
	return short
}

// age writes a time in seconds, and drops the seconds from a long one where space is short.
func (d drawing) age(seconds float64) string {
	length := time.Duration(seconds) * time.Second
	if d.detail != full && length >= time.Minute {
		length = length.Truncate(time.Minute)
	}
	return units.Duration(length)
}

// text says the site's rules, or nothing.
func (r rules) text() string {
	var parts []string
	if most := r.GPUsPerUser; most != nil && *most == 1 {
		parts = append(parts, "1 GPU a user")
	} else if most != nil {
		parts = append(parts, fmt.Sprintf("%g GPUs a user", *most))
	}
	if r.MaxTimeSeconds != nil {
		parts = append(parts, cli.ExactDuration(time.Duration(*r.MaxTimeSeconds*float64(time.Second)))+" a job")
	}
	text := ""
	if len(parts) > 0 {
		text = "at most " + voice.List(parts, len(parts))
	}
	if r.Reserved != nil {
		text = strings.TrimPrefix(text+"; reserved: "+*r.Reserved, "; ")
	}
	return text
}

// title is the job's name on the page.
func (j job) title() string {
	title := *cmp.Or(j.Line, &j.Name)
	if j.MPS {
		title = "[MPS] " + title
	}
	if j.Parent != nil {
		return "- " + title // part of a job above it
	}
	return title
}

// row starts the job's row, with these cells after its id, user and name.
func (j job) row(cells ...field) row {
	return j.identity.row(field{text: j.title(), keepEnd: j.Line != nil}, cells...)
}

func (who identity) row(name field, cells ...field) row {
	r := row{cells: append([]field{{text: who.ShortID, style: bold}, userField(who.User), name}, cells...)}
	r.command, r.difference = who.invocation(name.text), who.difference
	if who.Log != nil {
		r.log = shortPath(*who.Log)
	}
	return r
}

func userField(name string) field {
	const longest = 10
	return field{text: clip(name, longest)}
}
