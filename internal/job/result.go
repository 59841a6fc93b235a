package job

import (
	"cmp"
	"strings"

	"golang.org/x/sys/unix"

	"vramrun/internal/report"
	"vramrun/internal/voice"
)

// writeReport leaves the exit status alone if it fails: the job itself is done.
func (j *job) writeReport(end ending) {
	if j.reportFile == nil {
		return
	}
	j.voice.Flush() // the report may be going to stderr too
	content, err := report.JSON(j.report(end))
	if err == nil {
		err = j.reportFile.Write(content)
	}
	if err != nil {
		j.voice.Announce("warning: --report: %v", err)
	}
}

func (j *job) report(end ending) report.Report {
	r := report.Report{
		Version: report.Version, Job: j.id, Name: j.options.Name, Command: report.List(j.options.Command),
		Outcome: end.outcome, ExitCode: end.status.Code,
		WaitedSeconds: report.Seconds(j.waited), RanSeconds: report.Seconds(j.ran),
		Devices: []report.Device{}, Findings: []report.Finding{},
	}
	if signal := end.status.Signal; signal != 0 {
		r.Signal = report.Known(cmp.Or(unix.SignalName(signal), signal.String()))
	}
	if end.err != nil {
		var causes []string
		for _, cause := range voice.Causes(end.err) {
			causes = append(causes, cause.Error())
		}
		r.Error = report.Known(strings.Join(causes, "\n"))
	}
	for _, slot := range j.grant.Slots {
		r.Devices = append(r.Devices, report.Device{
			Index: slot.Index, UUID: slot.UUID, Name: slot.Name, Whole: slot.Whole, BookedBytes: slot.Booked,
			LimitBytes: report.Known(j.options.Limit.Of(slot.Memory.Usable)), PeakBytes: j.peakOn(slot),
		})
	}
	for _, finding := range j.measures.findings {
		r.Findings = append(r.Findings, report.Finding{
			Kind: string(finding.Kind), Message: finding.Message, Hint: finding.Hint, AtSeconds: report.Seconds(finding.At),
			Device: report.Known(finding.Device), PIDs: report.List(finding.PIDs), Bytes: report.Known(finding.Bytes),
		})
	}
	return r
}
