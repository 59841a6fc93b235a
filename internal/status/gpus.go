package status

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"vramrun/internal/gpu"
	"vramrun/internal/units"
	"vramrun/internal/voice"
)

const barWidth = 10

// Some columns of a GPU's row.
const (
	labelColumn      = 0
	modelColumn      = 1
	barColumn        = 2
	powerStateColumn = 10
)

// drawGPUs draws a row for each GPU, and its holders under it.
func (d drawing) drawGPUs() {
	var rows, allHolders []row
	holders := make([][]row, len(d.Devices))
	for i, g := range d.Devices {
		rows, holders[i] = append(rows, row{cells: d.gpuCells(g)}), d.holdersOf(g)
		allHolders = append(allHolders, holders[i]...)
	}
	elsewhere := d.elsewhere()
	for _, s := range elsewhere {
		allHolders = append(allHolders, s.rows...)
	}
	header := d.header(rows)
	widths, holderWidths := measure(append(rows, header), d.width), d.measureJobs(allHolders, holderNameColumn)
	if widths.Narrow(modelColumn, 1, d.width); widths.Total(1) > d.width && len(widths) > powerStateColumn {
		widths[powerStateColumn] = 0
	}
	widths.Squeeze(1, d.width)

	if len(d.Devices) > 0 {
		d.add(d.paint(faint, d.join(header.cells, widths, 1)))
	}
	for i, g := range d.Devices {
		switch cells := rows[i].cells; {
		case g.Error != nil:
			d.add(d.join(cells, widths, 1), " ", d.paint(red, clip("unusable: "+*g.Error, d.width-widths[labelColumn]-1)))
		case g.Reserved:
			cells[modelColumn] = field{text: clip(g.model(), widths[modelColumn]-len(reservedMark)) + reservedMark, style: yellow}
			fallthrough
		default:
			d.add(d.join(cells, widths, 1))
		}
		for _, note := range g.notes() {
			d.add(indent, d.paint(note.style, clip(note.text, d.width-len(indent))))
		}
		for _, r := range holders[i] {
			d.addRow(r, holderWidths)
		}
	}
	for _, s := range elsewhere {
		d.add(d.paint(bold, s.heading))
		for _, r := range s.rows {
			d.addRow(r, holderWidths)
		}
	}
}

// header names the columns in which some GPU has a figure.
func (d drawing) header(rows []row) row {
	var header row
	for i, name := range []string{"", "", "GiB:", "used", "free", "room", "busy", "temp", "fan", "power"} {
		if !slices.ContainsFunc(rows, func(r row) bool { return i < len(r.cells) && r.cells[i].text != "" }) {
			name = ""
		}
		header.cells = append(header.cells, field{text: name, right: i >= barColumn})
	}
	if d.clock {
		header.cells[modelColumn].text = d.Time.Format(time.TimeOnly)
	}
	return header
}

const reservedMark = " reserved"

func (d drawing) gpuCells(g device) []field {
	cells := []field{{text: fmt.Sprintf("%-6s", g.label), style: bold}}
	if g.Error != nil {
		return cells
	}
	model := field{text: g.model(), keepEnd: g.MIGSlot != nil} // which ends in its size
	if g.Reserved {
		model.text += reservedMark
	}
	cells = append(cells, model, d.bar(g))
	figure := func(text string) { cells = append(cells, field{text: text, right: true}) }
	for _, bytes := range []*int64{g.UsedBytes, g.FreeBytes, g.RoomBytes} {
		if g.SharesMemoryWith == nil {
			figure(fmt.Sprintf("%5.1f", gib(*bytes)))
		} else {
			figure("")
		}
	}
	sensor := func(format string, value *int) {
		if value == nil {
			figure("")
		} else {
			figure(fmt.Sprintf(format, *value))
		}
	}
	sensor("%3d%%", g.UtilizationPercent)
	sensor("%d°C", g.Celsius)
	sensor("%3d%%", g.FanPercent)
	if g.LimitWatts != nil {
		sensor(fmt.Sprintf("%%3d/%d W", *g.LimitWatts), g.Watts)
	} else {
		sensor("%d W", g.Watts)
	}
	sensor("P%d", g.PowerState)
	return cells
}

func gib(bytes int64) float64 { return float64(bytes) / float64(units.GiB) }

// model is the GPU's name without the words that tell no two apart.
func (g device) model() string {
	return strings.TrimPrefix(strings.TrimPrefix(*g.Name, "NVIDIA "), "GeForce ")
}

// bar shows memory in use (#), booked and not yet in use (+), and the room (.).
func (d drawing) bar(g device) field {
	if g.SharesMemoryWith != nil {
		return field{}
	}
	if g.Idle {
		return field{text: "[   idle   ]", style: green}
	}
	usable := max(*g.UsableBytes, 1)
	cells := func(bytes int64) int { return int(min(barWidth, max(0, bytes*barWidth+usable-1)/usable)) }
	usedCells := cells(*g.UsedBytes)
	takenCells := max(usedCells, cells(usable-*g.RoomBytes))
	used, booked, room := strings.Repeat("#", usedCells), strings.Repeat("+", takenCells-usedCells), strings.Repeat(".", barWidth-takenCells)
	return field{text: "[" + used + booked + room + "]", painted: "[" + d.paint(red, used) + d.paint(yellow, booked) + d.paint(green, room) + "]"}
}

// notes are what is unusual about the GPU.
func (g device) notes() (notes []field) {
	if g.SharesMemoryWith != nil {
		notes = append(notes, field{text: "shares its memory with " + g.sharedLabel, style: faint})
	}
	if g.ComputeMode != nil && *g.ComputeMode != gpu.Shared {
		notes = append(notes, field{text: "compute mode: " + string(*g.ComputeMode), style: yellow})
	}
	if g.Unified {
		notes = append(notes, field{text: "the figures are of system memory, which this GPU shares", style: faint})
	}
	if g.NeedsReset != nil {
		notes = append(notes, field{text: "needs a reset: " + string(*g.NeedsReset), style: red})
	} else if g.Doubt != nil {
		notes = append(notes, field{text: "chosen last: " + *g.Doubt, style: yellow})
	}
	return notes
}

// drawHoldersOnly draws each GPU's room and holders on one line, or more if they need it.
func (d drawing) drawHoldersOnly() {
	var rows []row
	var holders [][]row
	for _, g := range d.Devices {
		state := "unusable"
		if g.Error == nil {
			state = fmt.Sprintf("%.1f GiB room", gib(*g.RoomBytes))
		}
		rows, holders = append(rows, row{cells: []field{{text: g.label, style: bold}, {text: state, right: true}}}), append(holders, d.holdersOf(g))
	}
	for _, s := range d.elsewhere() {
		rows, holders = append(rows, row{cells: []field{{text: s.label, style: bold}, {}}}), append(holders, s.rows)
	}
	const gap, leastForHolder = 2, 16
	widths := measure(rows, d.width)
	if len(widths) > 1 && d.width-widths.Total(gap)-gap < leastForHolder {
		widths[1] = 0
	}
	margin := widths.Total(gap) + gap
	space := d.width - margin
	for i, r := range rows {
		lead, perLine := d.join(r.cells, widths, gap)+"  ", max(1, space/(leastForHolder+gap))
		if len(holders[i]) == 0 {
			d.add(lead)
		}
		for group := range slices.Chunk(holders[i], perLine) {
			var names []string
			for _, holder := range group {
				names = append(names, holder.brief((space+gap)/len(group)-gap))
			}
			d.add(lead, strings.Join(names, ", "))
			lead = strings.Repeat(" ", margin)
		}
	}
}

// brief is a holder's id, user and name.
func (r row) brief(columns int) string {
	who, name := strings.TrimSpace(r.cells[0].text+" "+r.cells[1].text), r.cells[holderNameColumn]
	if name.keepEnd {
		name.text = clipStart(name.text, columns-voice.Width(who)-1)
	}
	return clip(strings.TrimSpace(who+" "+name.text), columns)
}
