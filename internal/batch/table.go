package batch

import (
	"bufio"
	"cmp"
	"io"
	"iter"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"vramrun/internal/report"
	"vramrun/internal/units"
	"vramrun/internal/voice"
)

// watchedStdout tells of each write that has been taken.
type watchedStdout chan<- struct{}

func (progress watchedStdout) Write(text []byte) (int, error) {
	defer func() { progress <- struct{}{} }()
	return os.Stdout.Write(text)
}

// printTable goes to stdout, which in a batch belongs to no command. It sends on progress as it goes, and closes it at the end.
func (b *batch) printTable(progress chan<- struct{}) {
	defer close(progress)
	if b.options.Level == voice.Quiet {
		return
	}
	if err := writeTable(watchedStdout(progress), b.lines, func() { progress <- struct{}{} }); err != nil {
		b.voice.Say("warning: cannot print the table: %v", unwrapPath(err))
	}
}

// writeTable calls busy now and then, since measuring a long table is no fault of stdout.
func writeTable(to io.Writer, lines []*line, busy func()) error {
	heading := []string{"LINE", "STATUS", "GPU", "WAIT", "RAN", "PEAK", "FINDINGS", "VALUES", "COMMAND"}
	return writeColumns(to, heading, []string{"VALUES"}, func(yield func([]string) bool) {
		for i, l := range lines {
			if i%1000 == 0 {
				busy()
			}
			yield(l.row())
		}
	})
}

// writeColumns leaves out an optional column that has nothing in it.
func writeColumns(to io.Writer, heading, optional []string, rows iter.Seq[[]string]) error {
	out := bufio.NewWriter(to)
	for line := range (voice.Table{Heading: heading, Optional: optional}).Lines(rows) {
		_, _ = out.WriteString(line + "\n") // Flush tells
	}
	return out.Flush()
}

func (l *line) row() []string {
	var notes []string
	if l.last.Reason != "" {
		notes = append(notes, l.last.Reason)
	}
	if l.earlier {
		notes = append(notes, "earlier")
	} else if l.attempts > 1 && l.now != waiting {
		notes = append(notes, voice.Ordinal(l.attempts)+" try")
	}
	status := l.statusText()
	if notes != nil {
		status += " (" + strings.Join(notes, ", ") + ")"
	}
	var wait, ran, peak string
	var kinds []string
	if job := l.last.Job; job != nil {
		wait, ran, peak = units.Duration(seconds(job.WaitedSeconds)), units.Duration(seconds(job.RanSeconds)), peakOf(job)
		for _, finding := range job.Findings {
			if !slices.Contains(kinds, finding.Kind) {
				kinds = append(kinds, finding.Kind)
			}
		}
	}
	if l.now == running {
		ran = units.Duration(max(0, time.Since(l.last.Time)))
	}
	return []string{l.id(), status, cmp.Or(gpusOf(l.last.Job), l.last.GPUs), wait, ran, peak, strings.Join(kinds, ","),
		voice.Clip(voice.Printable(l.Values), commandWidth), voice.Clip(l.oneLine(), commandWidth)}
}

func gpusOf(job *report.Report) string {
	if job == nil {
		return ""
	}
	var indices []string
	for _, device := range job.Devices {
		indices = append(indices, strconv.Itoa(device.Index))
	}
	return strings.Join(indices, ",")
}

// peakOf is the highest on any of the job's GPUs.
func peakOf(job *report.Report) string {
	if len(job.Devices) == 0 {
		return ""
	}
	if slices.ContainsFunc(job.Devices, func(device report.Device) bool { return device.PeakBytes == nil }) {
		return "unknown"
	}
	return units.Bytes(highestPeak(job))
}
