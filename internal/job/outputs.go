package job

import (
	"fmt"
	"os"

	"github.com/hashicorp/go-multierror"

	"vramrun/internal/report"
)

// outputs are the files that a run was asked for. Each is nil if it was not.
type outputs struct{ report, trace, plot *report.Target }

func (j *job) prepareOutputs() error {
	var mistakes *multierror.Error
	owners := map[string]string{}
	prepare := func(flag, pattern string) *report.Target {
		if pattern == "" || j.options.DryRun {
			return nil
		}
		target, err := report.Prepare(report.ExpandPath(pattern, j.id))
		if err == nil && target.File() != "" {
			if owner := owners[target.File()]; owner != "" {
				err = fmt.Errorf("%s is the file of %s already", pattern, owner)
			}
			owners[target.File()] = flag
		}
		if err != nil {
			mistakes = multierror.Append(mistakes, fmt.Errorf("%s: %w", flag, err))
			return nil
		}
		return target
	}
	j.outputs = outputs{prepare("--report", j.options.Report), prepare("--trace", j.options.Trace), prepare("--plot", j.options.Plot)}
	return mistakes.ErrorOrNil()
}

// writeOutputs leaves the exit status alone if it fails: the job itself is done.
func (j *job) writeOutputs(end ending) {
	summary := os.Getenv("GITHUB_STEP_SUMMARY")
	summarise := summary != "" && report.UnderGitHub() && !j.options.DryRun
	if j.outputs == (outputs{}) && !summarise {
		return
	}
	j.voice.Flush() // a file may be stderr too
	warn := func(what string, err error) {
		if err != nil {
			j.voice.Announce("warning: %s: %v", what, err)
		}
	}
	result := j.report(end)
	if r := j.recorder; r != nil && r.trace != nil {
		warn("--trace", r.trace.Close())
	}
	if r := j.recorder; r != nil && j.outputs.plot != nil {
		warn("--plot", j.outputs.plot.Write(report.Plot(result, r.finishedPanels(j.measures.unmeasured))))
	}
	if summarise {
		warn("the step summary", report.AppendSummary(summary, result))
	}
	if j.outputs.report != nil {
		warn("--report", j.outputs.report.WriteJSON(result))
	}
}
