package job

import (
	"errors"
	"fmt"
	"math"
	"os"
	"sync"
	"time"

	"github.com/hashicorp/go-multierror"

	"vramrun/internal/fileutil"
	"vramrun/internal/report"
	"vramrun/internal/voice"
	selector "vramrun/select"
)

// outputs are the files that a run was asked for. Each is nil if it was not.
type outputs struct {
	report, trace, plot *report.Target
	voice               *voice.Voice
	recorder
}

// Patience is how long files may take to open. That time is part of --wait.
type Patience struct {
	began time.Time
	wait  time.Duration
	voice *voice.Voice
}

// NewPatience starts the time.
func NewPatience(wait time.Duration, v *voice.Voice) Patience { return Patience{time.Now(), wait, v} }

func (p Patience) waitLeft() time.Duration {
	if p.wait == selector.Forever {
		return p.wait
	}
	return max(0, p.wait-time.Since(p.began).Truncate(time.Second))
}

// Open runs work, which opens the named file, and gives up on it when the time has run out.
func Open[T any](p Patience, name string, work func() (T, error)) (none T, _ error) {
	// Even with no time to wait, a disk may need a moment. So may a file whose time another has used up.
	const shortest, shortestEach, worthSaying = 2 * time.Second, time.Second / 2, 5 * time.Second
	limit := max(max(p.wait, shortest)-time.Since(p.began), shortestEach)
	if p.wait == selector.Forever {
		limit = math.MaxInt64
	}
	defer time.AfterFunc(worthSaying, func() { p.voice.Say("waiting for %s, which has not answered", name) }).Stop()
	var value T
	err := fileutil.Await(limit, nil, func() (err error) { value, err = work(); return err })
	if errors.Is(err, fileutil.ErrStalled) {
		return none, voice.WithHint(fmt.Errorf("cannot open %s: %w", name, err), "see whether its disk works, or give a longer --wait")
	}
	return value, err
}

// openOutputs leaves out a file that can't be written, and names it in the error.
func openOutputs(spec Spec, patience Patience) (*outputs, error) {
	var mistakes *multierror.Error
	owners := map[string]string{}
	prepare := func(flag, pattern string) *report.Target {
		if pattern == "" || spec.DryRun {
			return nil
		}
		path, isBaseline := report.ExpandPath(pattern, spec.ID), false
		target, err := Open(patience, path, func() (*report.Target, error) {
			isBaseline = spec.gate.isFile(path)
			return report.Prepare(path)
		})
		if err == nil && target.File() != "" {
			if owner := owners[target.File()]; owner != "" {
				err = fmt.Errorf("%s is the file of %s already", pattern, owner)
			}
			owners[target.File()] = flag
		}
		if err == nil && isBaseline && flag == "--report" {
			spec.gate.replaced = true
		} else if err == nil && isBaseline && target.File() != "" {
			err = fmt.Errorf("%s is the file of --baseline already", pattern)
		}
		if err != nil {
			mistakes = multierror.Append(mistakes, fmt.Errorf("%s: %w", flag, err))
			return nil
		}
		return target
	}
	o := &outputs{report: prepare("--report", spec.Report), trace: prepare("--trace", spec.Trace), plot: prepare("--plot", spec.Plot), voice: patience.voice}
	if spec.gate.isReport() && spec.gate.err != nil {
		o.report = nil // the user has yet to see what that file is
	}
	o.recorder = recorder{target: o.trace, name: spec.Name, traced: map[string]report.Row{}}
	return o, mistakes.ErrorOrNil()
}

func (o *outputs) observer() Observer {
	if o.trace == nil && o.plot == nil {
		return Observer{Ended: o.write}
	}
	return Observer{Sampled: o.record, Ended: o.write}
}

// write leaves the exit status alone if it fails: the job itself is done.
func (o *outputs) write(result Result) {
	summary := os.Getenv("GITHUB_STEP_SUMMARY")
	summarise := summary != "" && report.UnderGitHub() && !result.Spec.DryRun
	// A run on the CPU has no samples, but must not leave an earlier run's files to pass for its own.
	ran := !result.Began.IsZero()
	if ran && o.trace != nil && o.rows == nil && !result.succession { // a lost watcher's rows stay
		o.rows = report.NewTrace(o.trace, o.name)
	}
	if o.report == nil && o.rows == nil && o.plot == nil && !summarise {
		return
	}
	o.voice.Flush() // a file may be stderr too
	// Files are written side by side, so that a disk that has stalled is waited for once. Streams may be one pipe, and take turns.
	var files sync.WaitGroup
	defer files.Wait()
	write := func(what string, isFile bool, work func() error) {
		warn := func() {
			if err := work(); err != nil {
				o.voice.Announce("warning: %s: %v", what, err)
			}
		}
		if isFile {
			files.Go(warn)
		} else {
			warn()
		}
	}
	content := result.Report()
	if summarise {
		write("the step summary", true, func() error { return report.AppendSummary(summary, content) })
	}
	if o.rows != nil {
		write("--trace", o.trace.File() != "", o.rows.Close)
	}
	if ran && o.plot != nil {
		for _, panel := range o.panels {
			panel.Unmeasured = result.unmeasured
		}
		write("--plot", o.plot.File() != "", func() error { return o.plot.Write(report.Plot(content, o.panels)) })
	}
	if o.report != nil {
		write("--report", false, func() error { return o.report.WriteJSON(content) })
	}
}
