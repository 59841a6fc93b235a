package job

import (
	"fmt"
	"slices"

	"vramrun/internal/cli"
	"vramrun/internal/report"
	"vramrun/internal/voice"
	"vramrun/launch"
	"vramrun/watch"
)

// note records findings and responds to each as the options say.
func (m *monitor) note(findings ...watch.Finding) {
	for _, finding := range findings {
		m.unmeasured = m.unmeasured || finding.Kind == watch.Unmeasured
		response := m.job.options.ResponseTo(finding.Kind)
		if response == cli.Ignore {
			continue
		}
		// After the command's end only a leak has anything left to stop, and that is reaped.
		if response == cli.Stop && !m.ended {
			m.stopper.stop(finding.Kind, report.Found)
		}
		m.findings = append(m.findings, finding)
		m.sayFinding(finding, response > cli.Tell)
	}
}

// sayFinding takes whether the user made the finding an error.
func (m *monitor) sayFinding(finding watch.Finding, fails bool) {
	j, level := m.job, voice.Normal
	if fails {
		level = voice.Quiet
	}
	if report.UnderGitHub() {
		fails = fails || m.stopper.cause().kind == finding.Kind
		j.voice.Command(level, report.Annotation(string(finding.Kind), finding.Message, finding.Hint, fails))
		return
	}
	j.voice.At(level, "%s: %s", finding.Kind, finding.Message)
	j.voice.At(level, "hint: %s", finding.Hint)
}

// judge gives the run's ending, and the line that says why if the status is vramrun's own.
func (j *job) judge(status launch.Status, stop stopCause) (ending, string) {
	switch stop.outcome {
	case report.Ceiling:
		return ending{outcome: report.Ceiling, status: launch.Status{Code: ExitCeiling}}, "the command was stopped at its ceiling of " + j.options.Limit.String()
	case report.Found:
		return ending{outcome: report.Found, status: launch.Status{Code: ExitFinding}}, "the command was stopped by --stop-on " + string(stop.kind)
	}
	if j.measures.starved && failedOnItsOwn(status) {
		return ending{outcome: report.Ceiling, status: launch.Status{Code: ExitCeiling}},
			fmt.Sprintf("the command failed with status %d after an allocation was refused at its ceiling of %s", status.Code, j.options.Limit)
	}
	var failing []string
	for _, finding := range j.measures.findings {
		if j.options.ResponseTo(finding.Kind) > cli.Tell && !slices.Contains(failing, string(finding.Kind)) {
			failing = append(failing, string(finding.Kind))
		}
	}
	if status.Code != 0 || len(failing) == 0 {
		return ending{outcome: report.Finished, status: status}, ""
	}
	return ending{outcome: report.Found, status: launch.Status{Code: ExitFinding}}, "the command succeeded, but the run fails on " + voice.List(failing, len(failing))
}
