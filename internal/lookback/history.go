package lookback

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"vramrun/internal/cli"
	"vramrun/internal/report"
	"vramrun/internal/units"
	"vramrun/internal/usage"
	"vramrun/internal/voice"
)

// shortID is how much of a job's id the table shows.
const shortID = 6

type historyDocument struct {
	Version int         `json:"version"`
	Jobs    []usage.Job `json:"jobs"`
}

// History prints the user's ended jobs, the latest last.
func History(options cli.Options, v *voice.Voice) error {
	own, err := usage.OwnJobs()
	if err != nil {
		return err
	}
	now := time.Now()
	jobs, unread, err := own.Ended(now)
	if err != nil {
		return err
	}
	defer warnOfUnread(v, unread)
	from := since(options, now)
	jobs = slices.DeleteFunc(jobs, func(job usage.Job) bool { return job.EndedAt.Before(from) })
	switch {
	case options.JSON:
		return report.PrintJSON(historyDocument{version, report.List(jobs)})
	case len(jobs) == 0:
		return printLines("You have no ended jobs " + period(options) + ".")
	}
	return printLines(historyTable(jobs, own.Host(), now)...)
}

// historyTable puts what is of any length on a line under its job.
func historyTable(jobs []usage.Job, host string, now time.Time) []string {
	table := voice.Table{Heading: []string{"JOB", "ENDED", "NAME", "OUTCOME", "WAIT", "RAN", "PEAK/BOOKED"}, Figures: 3, Width: pageWidth, Yielding: "NAME"}
	var rows [][]string
	for _, job := range jobs {
		name, ran := job.Name, ""
		if job.Label != nil && *job.Label != name {
			name = *job.Label + " " + name
		}
		if job.StartedAt != nil {
			ran = duration(job.RanSeconds)
		}
		rows = append(rows, []string{job.ID[:min(len(job.ID), shortID)], day(job.EndedAt, now), name, outcome(job), duration(job.WaitedSeconds), ran, memory(job.Devices)})
	}
	lined := slices.Collect(table.Lines(slices.Values(rows)))
	lines, under := []string{lined[0]}, strings.Repeat(" ", shortID+2)
	for i, job := range jobs {
		lines = append(lines, lined[i+1])
		if job.Directory != nil {
			lines = append(lines, under+voice.Printable(voice.Invocation(job.Command, *job.Directory)))
		}
		var notes []string
		if len(job.Findings) > 0 {
			notes = append(notes, "findings: "+strings.Join(job.Findings, ", "))
		}
		if job.Host != host {
			notes = append(notes, "on "+job.Host)
		}
		if job.Log != nil {
			notes = append(notes, "log: "+*job.Log) // never clipped, since it is there to be copied
		}
		if notes != nil {
			lines = append(lines, under+voice.Printable(strings.Join(notes, "; ")))
		}
	}
	return lines
}

// day gives the year in place of the hour for what is long past.
func day(at, now time.Time) string {
	if at.Before(now.AddDate(0, -6, 0)) {
		return at.Local().Format("Jan _2  2006")
	}
	return at.Local().Format("Jan _2 15:04")
}

// outcome gives the exit code where that is the command's. vramrun's own outcomes each have a fixed one.
func outcome(job usage.Job) string {
	switch {
	case job.ExitCode == nil:
		return job.Outcome
	case job.Outcome == string(report.Failed):
		return fmt.Sprint("error ", *job.ExitCode)
	case job.Outcome != string(report.Finished):
		return job.Outcome
	case job.Signal != nil:
		return *job.Signal
	case *job.ExitCode == 0:
		return "ok"
	}
	return fmt.Sprint("exit ", *job.ExitCode)
}

// memory is the highest peak on any of the job's GPUs, against what was booked there.
func memory(devices []usage.Device) string {
	if len(devices) == 0 {
		return ""
	}
	fullest := devices[0]
	for _, device := range devices {
		if device.PeakBytes == nil || fullest.PeakBytes != nil && *device.PeakBytes > *fullest.PeakBytes {
			fullest = device
		}
	}
	peak, booked := "?", units.Bytes(fullest.BookedBytes)
	if fullest.PeakBytes != nil {
		// Both are in the booking's unit, which is then written once.
		_, unit, _ := strings.Cut(booked, " ")
		if peak = units.Bytes(*fullest.PeakBytes); *fullest.PeakBytes == 0 {
			peak = "0"
		} else if unit == "GiB" && !strings.HasSuffix(peak, unit) {
			peak = fmt.Sprintf("%.1f", float64(*fullest.PeakBytes)/float64(units.GiB))
		}
		peak = strings.TrimSuffix(peak, " "+unit)
	}
	if len(devices) > 1 {
		return fmt.Sprintf("%d× %s/%s", len(devices), peak, booked)
	}
	return peak + "/" + booked
}
