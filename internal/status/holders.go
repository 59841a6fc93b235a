package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"vramrun/internal/units"
	"vramrun/internal/voice"
)

// A holder's cells are its id, user, name, memory and age.
const holderNameColumn = 2

// holdersOf returns a row for each job and each other process on a GPU.
func (d drawing) holdersOf(g device) (rows []row) {
	computeKind := "outsider"
	for _, r := range d.Running {
		for _, b := range r.Devices {
			if g.UUID == nil || b.UUID != *g.UUID {
				continue
			}
			if b.HeldBytes == nil {
				computeKind = "unattributed" // it may be this job's
			}
			rows = append(rows, d.jobRow(r, &b))
		}
	}
	for _, other := range g.Processes {
		rows = append(rows, d.processRow(other, computeKind))
	}
	return rows
}

// section is running jobs under a heading of their own. Its label stands for that where space is short.
type section struct {
	heading, label string
	rows           []row
}

// elsewhere returns the jobs that have none of the GPUs seen here. It has no empty section.
func (d drawing) elsewhere() []section {
	unseen, onCPU := section{heading: "On a GPU not seen here", label: "GPU ?"}, section{heading: "Without a GPU", label: "CPU"}
	for _, r := range d.Running {
		if len(r.Devices) == 0 {
			onCPU.rows = append(onCPU.rows, d.jobRow(r, nil))
		} else if !slices.ContainsFunc(r.Devices, booking.seen) {
			unseen.rows = append(unseen.rows, d.jobRow(r, &r.Devices[0]))
		}
	}
	return slices.DeleteFunc([]section{unseen, onCPU}, func(s section) bool { return len(s.rows) == 0 })
}

func (b booking) seen() bool { return b.Index != nil }

// jobRow is for one of the job's GPUs, or for nil if it has none.
func (d drawing) jobRow(r running, b *booking) row {
	line := r.row(field{text: d.memory(b)}, field{text: d.age(r.RanSeconds)})
	if r.EndsBy != nil && d.detail != full {
		line.cells[len(line.cells)-1].text += "/" + d.age(r.RanSeconds+r.EndsBy.Sub(d.Time).Seconds())
	}
	// What is true of the whole job is said on its first GPU.
	if first := slices.IndexFunc(r.Devices, booking.seen); first >= 0 && r.Devices[first].UUID != b.UUID {
		line.command, line.difference, line.log = "", "", ""
		return line
	}
	if r.Survivors != nil {
		line.notes = append(line.notes, d.either("its vramrun has gone; ", "")+"kept for "+r.survivorsText())
	}
	line.notes = append(line.notes, d.fillerNote(r.job)...)
	if r.Yielding {
		line.notes = append(line.notes, d.either("stopping for another job", "stopping"))
	}
	if r.IdleSeconds != nil {
		line.notes = append(line.notes, d.either("idle for ", "idle ")+d.age(*r.IdleSeconds))
	}
	switch {
	case r.EndsBy == nil:
	case r.EndsBy.Before(d.Time):
		line.notes = append(line.notes, "past its time limit")
	case d.detail == full:
		line.notes = append(line.notes, "at most "+units.Duration(r.EndsBy.Sub(d.Time).Round(time.Second))+" left")
	}
	line.notes = append(line.notes, d.commandOf(r.job)...)
	return line
}

func (d drawing) fillerNote(j job) []string {
	switch {
	case !j.Filler:
		return nil
	case j.Restarts == 0:
		return []string{"filler"}
	default:
		return []string{"filler, " + voice.Count(j.Restarts, "restart")}
	}
}

// commandOf is a note with the name of a batch's line, whose row shows its place in the file instead.
func (d drawing) commandOf(j job) []string {
	const longest = 40
	if j.Line == nil || d.detail != full || j.Command != nil {
		return nil
	}
	return []string{clip(j.Name, longest)}
}

// memory says what a job holds of its booking.
func (d drawing) memory(b *booking) string {
	switch {
	case b == nil:
		return ""
	case d.detail != full:
		number := func(bytes int64) string { return strings.TrimSuffix(fmt.Sprintf("%.1f", gib(bytes)), ".0") }
		held := "?"
		if b.HeldBytes != nil {
			held = number(*b.HeldBytes)
		}
		return held + "/" + number(b.BookedBytes) + " GiB"
	case b.Whole:
		return amount(b.HeldBytes) + ", booked whole"
	default:
		return amount(b.HeldBytes) + " of " + units.Bytes(b.BookedBytes) + " booked"
	}
}

func (d drawing) processRow(other process, computeKind string) row {
	if other.Kind == sandboxKind {
		return row{cells: []field{{}, {}, {text: "the sandbox, jobs included"}, {text: amount(other.Bytes)}, {}}}
	}
	user, what, kind, age := "?", fmt.Sprint("pid ", other.PID), other.Kind, ""
	if other.User != nil && other.Name != nil {
		user, what = *other.User, what+" ("+*other.Name+")"
	}
	if kind == "compute" {
		kind = computeKind
	}
	if other.Idle != nil && *other.Idle {
		kind += ", idle"
	}
	if other.AgeSeconds != nil {
		age = d.age(*other.AgeSeconds)
	}
	r := row{cells: []field{{}, userField(user), {text: what}, {text: amount(other.Bytes) + d.either(", "+kind, "")}, {text: age}}}
	if d.detail != full {
		r.notes = []string{kind}
	}
	return r
}

func (r running) survivorsText() string {
	var names []string
	for _, pid := range r.Survivors {
		names = append(names, fmt.Sprint("pid ", pid))
	}
	return cmp.Or(voice.List(names, 2), "what outlived it")
}

func amount(bytes *int64) string {
	if bytes == nil {
		return "unknown"
	}
	return units.Bytes(*bytes)
}
