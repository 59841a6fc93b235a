package batch

import (
	"time"

	"vramrun/internal/batch/journal"
	"vramrun/internal/report"
	"vramrun/internal/voice"
)

// ReportVersion is the format of a Report.
const ReportVersion = 1

// Report is the content of a batch's --report. It is public: fields are only ever added.
type Report struct {
	Version int `json:"version"`
	// ID is nil in the --status of a directory that has no listing.
	ID    *string `json:"id"`
	Batch string  `json:"batch"`
	Logs  *string `json:"logs"`
	journal.Ending
	Lines []LineReport `json:"lines"`
}

// LineReport is a line's part of a Report, as of its last attempt.
type LineReport struct {
	Line     int            `json:"line"`
	Turn     *int           `json:"turn"`
	Values   *string        `json:"values"`
	Chore    bool           `json:"chore"`
	Command  string         `json:"command"`
	Status   journal.Status `json:"status"`
	Reason   *string        `json:"reason"`
	Earlier  bool           `json:"earlier"`
	Attempts int            `json:"attempts"`
	Log      *string        `json:"log"`
	Job      *report.Report `json:"job"`
}

// halted is the outcome of a batch that --halt cut short.
const halted report.Outcome = "halted"

// writeReport leaves the exit status alone if it fails: the lines themselves are done.
func (b *batch) writeReport(failure error) {
	if b.reportFile == nil {
		return
	}
	b.voice.Flush() // the report may be going to stderr too
	if err := b.reportFile.WriteJSON(b.report(b.ending(failure))); err != nil {
		b.voice.Announce("warning: --report: %v", err)
	}
}

func (b *batch) ending(failure error) journal.Ending {
	e := journal.Ending{
		Outcome: report.Finished, Error: report.Known(voice.Messages(failure)),
		ExitCode: new(b.exitStatus(failure).Code), RanSeconds: new(report.Seconds(time.Since(b.began))),
	}
	switch {
	case b.cancelled:
		e.Outcome = report.Cancelled
	case b.interrupted != 0:
		e.Outcome = report.Interrupted
	case failure != nil:
		e.Outcome = report.Failed
	case b.halted:
		e.Outcome = halted
	}
	return e
}

func (b *batch) report(ending journal.Ending) Report { return b.reportOf(b.lines, ending) }

func (b *batch) reportOf(lines []*line, ending journal.Ending) Report {
	r := Report{Version: ReportVersion, ID: report.Known(b.id), Batch: b.options.Batch.File, Ending: ending, Lines: []LineReport{}}
	if b.logs != nil {
		r.Logs = &b.logs.dir
	}
	for _, l := range lines {
		r.Lines = append(r.Lines, LineReport{
			Line: l.Number, Turn: report.Known(l.Turn), Values: report.Known(l.Values), Chore: l.Chore,
			Command: l.Text, Status: l.status(), Reason: report.Known(l.last.Reason),
			Earlier: l.earlier, Attempts: l.attempts, Log: report.Known(l.last.Log), Job: l.last.Job,
		})
	}
	return r
}
