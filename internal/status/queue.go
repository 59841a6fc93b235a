package status

import (
	"fmt"
	"slices"
	"strings"

	"vramrun/internal/gpu"
	"vramrun/internal/units"
	"vramrun/internal/voice"
)

// A waiter's cells are its place, id, user, name, need and wait.
const waiterNameColumn = 3

// longestName is for a job that a note names.
const longestName = 24

// noQueue, as the most rows of the queue, leaves out its heading too.
const noQueue = -1

// drawQueue draws the site's rules, the waiters and the batches, in at most this many rows and a count of the rest.
func (d drawing) drawQueue(most int) {
	if most == noQueue {
		return
	}
	if d.detail == full {
		d.add()
	}
	heading, s := "Queue", bold
	if len(d.Waiting) == 0 {
		heading, s = "Nobody is waiting.", ""
	} else if most == 0 {
		heading = fmt.Sprintf("%d waiting", len(d.Waiting))
	}
	if rules := d.Rules.text(); rules != "" && d.width >= pageWidth {
		d.add(d.paint(s, heading), "  ", d.paint(faint, clip("Rules: "+rules, d.width-len(heading)-2)))
	} else {
		d.add(d.paint(s, clip(heading, d.width)))
	}

	// A batch stands for many lines, so it stays in sight if the first waiter can too.
	batches := min(len(d.Batches), max(0, most-min(1, len(d.Waiting))))
	waiters := min(len(d.Waiting), most-batches)
	var rows []row
	for i, w := range d.Waiting[:waiters] {
		rows = append(rows, d.waiterRow(i+1, w))
	}
	for _, b := range d.Batches[:batches] {
		rows = append(rows, d.batchRow(b))
	}
	if d.detail == terse {
		d.detail = clipped // a queue can be long, so its rows take one line sooner than a holder's
	}
	widths := d.measureJobs(rows, waiterNameColumn)
	for _, r := range rows {
		if d.width < pageWidth {
			d.add(clip(strings.TrimSpace(r.cells[0].text+" "+row{cells: r.cells[1:]}.brief(d.width/2))+", "+r.cells[waiterNameColumn+1].text, d.width))
		} else {
			d.addRow(r, widths)
		}
	}
	if rest := len(d.Waiting) + len(d.Batches) - len(rows); rest > 0 && most > 0 {
		d.add(clip(fmt.Sprintf("%s… and %d more", indent, rest), d.width))
	}
}

func (d drawing) waiterRow(place int, w waiting) row {
	r := w.row(field{text: d.need(w)}, field{text: d.age(w.WaitedSeconds)})
	r.cells = slices.Insert(r.cells, 0, field{text: voice.Ordinal(place), right: true})
	if len(w.After) > 0 {
		r.cells[0].text = "" // it has no place yet
	}
	start := w.view.Start.Describe(d.Time)
	switch {
	case start == "" || w.HeldBy != nil && d.detail != full:
		r.notes = []string{d.reason(w)}
	case d.detail == full:
		r.notes = []string{start, d.reason(w)}
	default:
		promise, _, _ := strings.Cut(start, ", ") // without the guess
		r.notes = []string{promise}
	}
	r.notes = slices.Concat(d.fillerNote(w.job), r.notes, d.commandOf(w.job))
	return r
}

func (d drawing) batchRow(b batch) row {
	toCome := "no more"
	if b.ToCome > 0 {
		toCome = fmt.Sprintf("+%d more", b.ToCome)
	}
	r := b.row(field{text: b.Name, keepEnd: true}, field{text: toCome}, field{text: d.age(b.RanSeconds)})
	r.cells, r.notes = slices.Insert(r.cells, 0, field{}), []string{"batch"}
	if len(b.After) > 0 {
		r.notes = append(r.notes, d.after(b.After))
	}
	return r
}

func (d drawing) need(w waiting) string {
	switch {
	case d.detail == full || w.MemBytes == nil && !w.Whole:
		return w.view.Need
	case w.Whole:
		return voice.Count(w.GPUs, "GPU")
	case w.GPUs == 1:
		return units.Bytes(*w.MemBytes)
	default:
		return fmt.Sprintf("%d×%s", w.GPUs, units.Bytes(*w.MemBytes))
	}
}

// after names the jobs of an --after as the page does.
func (d drawing) after(labels []string) string {
	byID, names := d.identities(), slices.Clone(labels)
	for i, label := range labels {
		if who := byID[label]; who != nil {
			names[i] = who.ShortID + d.either(" ("+clip(who.Name, longestName)+")", "")
		}
	}
	return "after " + voice.List(names, 3)
}

// reason says why a waiter has not started.
func (d drawing) reason(w waiting) string {
	const forServer = "waits for the MPS server, which serves one user at a time"
	switch {
	case len(w.After) > 0:
		return d.after(w.After)
	case len(w.view.Displaces) > 0:
		return d.either("waits for "+voice.Count(len(w.view.Displaces), "filler")+" to stop", "awaits fillers")
	case w.State == "starting":
		return "starting"
	case w.State == "stopped":
		return d.either("stopped or silent, so it holds nobody up", "stopped")
	case w.HeldBy != nil:
		return d.either("held by the rule ", "rule ") + clip(*w.HeldBy, pageWidth/2)
	case w.State == "outsiders" && w.view.ServerTaken:
		return d.either(forServer+"; holds nobody up", "waits for the MPS server")
	case w.State == "outsiders" && slices.ContainsFunc(d.Devices, func(g device) bool {
		return g.UUID != nil && slices.Contains(w.Candidates, *g.UUID) && (g.Error != nil || *g.ComputeMode == gpu.Prohibited)
	}):
		return d.either("a GPU that it could use is broken or prohibited; it holds nobody up", "needs an unusable GPU")
	case w.State == "outsiders":
		return d.either("waits for programs that don't use vramrun, and holds nobody up", "behind outsiders")
	case w.State == "lapsed":
		return d.either("nothing ahead of it has ended for a long time, so others may pass", "others may pass")
	case w.view.AwaitsServer:
		return d.either(forServer, "waits for the MPS server")
	}
	if at := slices.IndexFunc(d.Waiting, func(other waiting) bool { return w.YieldsTo != nil && other.ID == *w.YieldsTo }); at >= 0 {
		place := voice.Ordinal(at + 1)
		return d.either("would fit, but the room is kept for the "+place+" in the queue", "room kept for the "+place)
	}
	var ahead []string
	for _, r := range d.Running {
		if slices.Contains(w.Behind, r.ID) {
			ahead = append(ahead, d.either(r.User+"'s "+clip(r.title(), longestName), r.ShortID))
		}
	}
	switch {
	case len(ahead) == 0:
		return "waits for room"
	case len(ahead) > 2 && d.detail != full:
		return "behind " + voice.Count(len(ahead), "job")
	default:
		return "behind " + voice.List(ahead, 2)
	}
}
