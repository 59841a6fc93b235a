package status

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"vramrun/internal/voice"
)

// field is one cell of a table. Its text may be anyone's.
type field struct {
	text  string
	style style
	// right aligns it to the right. With keepEnd, it is cut at its start.
	right, keepEnd bool
	// painted, if set, is the text in several colours.
	painted string
}

// row is a line of a table. Its notes, its command and its log come after its cells, or under them.
type row struct {
	cells []field
	notes []string
	// command has the arguments and the directory. Difference stands for it on a single line.
	command, difference, log string
}

// joinNotes leaves out the empty ones.
func joinNotes(notes ...string) string {
	return strings.Join(slices.DeleteFunc(notes, func(note string) bool { return note == "" }), "; ")
}

// measure gives each column the width of its widest cell.
func measure(rows []row, width int) voice.Columns {
	var widths voice.Columns
	for _, r := range rows {
		for i, f := range r.cells {
			widths.Widen(i, clip(f.text, width))
		}
	}
	return widths
}

// join sets cells in their columns.
func (p *page) join(fields []field, widths voice.Columns, gap int) string {
	cells := make([]voice.Cell, len(fields))
	for i, f := range fields {
		text := clip(f.text, widths[i])
		if f.keepEnd {
			text = clipStart(f.text, widths[i])
		}
		painted := text
		if f.painted != "" && text == f.text {
			painted = f.painted
		}
		cells[i] = voice.Cell{Text: text, Painted: p.paint(f.style, painted), Right: f.right}
	}
	return widths.Join(cells, gap)
}

const indent = "  "

// mostOfCommand is how many lines a command may take. A longer one loses its middle.
const mostOfCommand = 2

func (d drawing) gap() int { return len(d.either("  ", " ")) }

// measureJobs measures a table of jobs. Where lines are scarce, names give way to notes.
func (d drawing) measureJobs(rows []row, nameColumn int) voice.Columns {
	const mostForNotes = 26
	forNotes := 0
	for _, r := range rows {
		if d.detail != full {
			forNotes = max(forNotes, min(mostForNotes, 2+voice.Width(r.remark(""))))
		}
	}
	widths, width := measure(rows, d.width), d.width-len(indent)
	widths.Narrow(nameColumn, d.gap(), width-forNotes)
	widths.Squeeze(d.gap(), width)
	return widths
}

// remark is the notes and the log as one printable text.
func (r row) remark(logLabel string) string {
	text := joinNotes(append(slices.Clone(r.notes), r.command)...)
	if r.log != "" {
		text = strings.TrimPrefix(text+"; "+logLabel+r.log, "; ")
	}
	return voice.Printable(text)
}

// addRow draws a row of a table of jobs.
func (d drawing) addRow(r row, widths voice.Columns) {
	line, space := indent+d.join(r.cells, widths, d.gap()), d.width-len(indent)-widths.Total(d.gap())-2
	remark := r.remark(d.either("log ", ""))
	switch {
	case remark == "" || voice.Width(remark) <= space:
		d.add(line, "  ", d.paint(faint, clip(remark, space)))
	case d.detail >= clipped && space < 1:
		d.add(line)
	case d.detail >= clipped:
		d.add(line, "  ", d.paint(faint, r.cutRemark(space)))
	default:
		d.add(line)
		margin := strings.Repeat(" ", len(indent)+widths[0]+d.gap())
		space = d.width - len(margin)
		// Each part goes on the line before if it fits there.
		lines := voice.Wrap(voice.Printable(strings.Join(r.notes, "; ")), space)
		command := voice.Wrap(voice.Printable(r.command), space)
		if len(command) > mostOfCommand {
			command = append(command[:mostOfCommand-1], clipStart(r.command, space))
		}
		var log []string
		if r.log != "" {
			log = []string{"log " + clipStart(r.log, space-len("log "))}
		}
		for _, part := range [][]string{command, log} {
			if last := len(lines) - 1; last >= 0 && len(part) == 1 && voice.Width(lines[last]+"; "+part[0]) <= space {
				lines[last] += "; " + part[0]
			} else {
				lines = append(lines, part...)
			}
		}
		for _, text := range lines {
			d.add(margin, d.paint(faint, voice.Clip(text, space)))
		}
	}
}

// cutRemark keeps the notes first, and the end of the log if enough of it fits to tell.
func (r row) cutRemark(space int) string {
	const leastOfLog = 10
	notes := clip(joinNotes(append(slices.Clone(r.notes), r.difference)...), space)
	if notes != "" {
		space -= voice.Width(notes + "; ")
	}
	if r.log == "" || space < min(leastOfLog, len(r.log)) {
		return notes
	}
	return strings.TrimPrefix(notes+"; "+clipStart(r.log, space), "; ")
}

// shortPath writes a path as its owner would type it here.
func shortPath(path string) string {
	here, _ := os.Getwd() // if it is unknown, no path is under it
	if rest, err := filepath.Rel(here, path); err == nil && here != "/" && filepath.IsLocal(rest) {
		return rest
	}
	if rest, err := filepath.Rel(os.Getenv("HOME"), path); err == nil && filepath.IsLocal(rest) {
		return "~/" + rest
	}
	return path
}
