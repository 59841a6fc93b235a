package job

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"vramrun/internal/baseline"
	"vramrun/internal/cli"
	"vramrun/internal/fileutil"
	"vramrun/internal/report"
	"vramrun/internal/voice"
	"vramrun/watch"
)

// gate is a run's --baseline, as it was before the run.
type gate struct {
	baseline.Baseline
	// err is why the file is of no use.
	err error
	// replaced is set, once the outputs are open, if the run's --report goes to the same file.
	replaced bool
}

// readGate is nil without --baseline.
func readGate(o cli.Options, patience Patience) *gate {
	if o.Baseline == "" {
		return nil
	}
	g := new(gate)
	if g.Baseline, g.err = Open(patience, o.Baseline, func() (baseline.Baseline, error) { return baseline.Read(o.Baseline) }); g.err != nil {
		g.File, g.err = o.Baseline, fmt.Errorf("%s: %w", o.Spell("baseline"), g.err)
	}
	return g
}

// readAgain is for a job that has waited for others, one of which may have written the file.
func (g *gate) readAgain(o cli.Options, v *voice.Voice) error {
	if g == nil {
		return nil
	}
	now := readGate(o, NewPatience(o.Wait, v))
	if now.err == nil {
		g.Baseline = now.Baseline
	}
	return now.err
}

// isFile reports whether the baseline may be the file at path. Of one that has stalled, only the name is known.
func (g *gate) isFile(path string) bool {
	if g != nil && errors.Is(g.err, fileutil.ErrStalled) {
		return filepath.Base(g.File) == filepath.Base(path)
	}
	return g != nil && sameFile(g.File, path)
}

// sameFile also knows a file that doesn't exist yet.
func sameFile(a, b string) bool {
	if _, err := os.Stat(a); err != nil && filepath.Base(a) == filepath.Base(b) {
		a, b = filepath.Dir(a), filepath.Dir(b)
	}
	first, _ := os.Stat(a) // SameFile is false for nil
	second, _ := os.Stat(b)
	return os.SameFile(first, second)
}

// CheckSharedBaseline fails for a --baseline that a batch's lines could not all read.
// It gives the baseline's note too, which would otherwise be only in their logs.
func CheckSharedBaseline(o cli.Options, reportFile string, patience Patience) error {
	if info, err := Open(patience, o.Baseline, func() (os.FileInfo, error) { return os.Stat(o.Baseline) }); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s: %s is not a plain file, which each line needs", o.Spell("baseline"), o.Baseline)
	}
	switch g := readGate(o, patience); {
	case g == nil:
		return nil
	case reportFile != "" && g.isFile(reportFile):
		return fmt.Errorf("%s: the batch's report would replace %s, and can't be a baseline itself", o.Spell("baseline"), o.Baseline)
	default:
		g.sayNote(patience.voice)
		return g.err
	}
}

func (g *gate) mistake() error {
	if g == nil {
		return nil
	}
	return g.err
}

// isReport reports whether the run's report goes to the baseline's file, which must then never be removed.
func (g *gate) isReport() bool { return g != nil && g.replaced }

func (g *gate) sayNote(v *voice.Voice) {
	if g != nil && g.Note != "" {
		v.Say("baseline: %s", g.Note)
	}
}

// knownPeaks is nil unless the run has a peak on each of its GPUs.
func (r Result) knownPeaks() (peaks []report.Peak) {
	for i, device := range r.reportedDevices() {
		if device.PeakBytes == nil {
			return nil
		}
		peaks = append(peaks, report.Peak{
			Name: device.Name, UUID: device.UUID, Label: r.Booking.Shares[i].Label(),
			Bytes: *device.PeakBytes, Exact: device.PeakExact != nil && *device.PeakExact,
		})
	}
	return peaks
}

func showUse(peaks []report.Peak) bool {
	return slices.ContainsFunc(peaks, func(peak report.Peak) bool { return peak.Bytes > 0 })
}

func (m measures) regressed() bool {
	return slices.ContainsFunc(m.findings, func(f watch.Finding) bool { return f.Kind == watch.Regression })
}

// stopOnRegression acts as soon as a peak passes. Other responses wait for the end, when the figure is final.
func (m *monitor) stopOnRegression() {
	if m.spec.gate == nil || m.spec.ResponseTo(watch.Regression) != cli.Stop || m.regressed() {
		return
	}
	soFar := Result{Spec: m.spec, Booking: m.booking, Began: m.began, Ran: m.age(), measures: m.measures}
	if finding := m.spec.gate.Compare(soFar.knownPeaks(), m.spec.Tolerance).Regression; finding != nil {
		finding.At = m.age()
		m.note(*finding)
	}
}

// compareWithBaseline is called once the command has ended, on the CPU too.
func (r runner) compareWithBaseline(result Result) Result {
	g, response := result.Spec.gate, result.Spec.ResponseTo(watch.Regression)
	if g == nil || response == cli.Ignore {
		return result
	}
	peaks := result.knownPeaks()
	if !showUse(peaks) && showUse(g.Peaks) {
		peaks = nil // it did not do what the baseline's run did, or was not seen to
	}
	comparison := g.Compare(peaks, result.Spec.Tolerance)
	finding := comparison.Regression
	if peaks == nil && result.Status.Code == 0 { // a failure needs no second reason
		finding = g.NotCompared(whyNoPeak(result))
	}
	if finding != nil && !result.regressed() {
		finding.At = result.Ran
		result.findings = append(result.findings, *finding)
		r.sayFinding(*finding, response > cli.Tell, false)
		r.observers.found(result)
	}
	result.comparison = comparison.Notes
	for _, note := range comparison.Notes {
		r.voice.Say("baseline: %s", note)
	}
	return result
}

func whyNoPeak(r Result) (why, hint string) {
	switch {
	case len(r.Booking.Shares) == 0:
		return "this run had no GPU", "run it on a GPU, or leave out the gate where there is none"
	case r.unmeasured:
		return "this run was unmeasured", "`vramrun --doctor` says whether jobs can be measured here"
	case r.knownPeaks() != nil:
		return "this run was not seen to use a GPU that it booked",
			"see whether it skipped its GPU work, or was too brief for a sample; if it needs no GPU, leave out the gate"
	default:
		return "this run ended before its memory was read", "--enforce alloc gives the peak of even a short run"
	}
}

// reportedBaseline is nil without --baseline.
func (r Result) reportedBaseline() *report.Baseline {
	g := r.Spec.gate
	if g == nil {
		return nil
	}
	out := &report.Baseline{
		File: g.File, Peaks: report.List(g.Peaks), Notes: report.List(r.comparison),
		Kept: g.replaced && (!r.succeeded() || !showUse(r.knownPeaks())),
	}
	if g.Note != "" {
		out.Notes = slices.Insert(out.Notes, 0, g.Note)
	}
	return out
}
