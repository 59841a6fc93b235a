// Package baseline reads an earlier run's report, and compares a run's peaks with those in it.
package baseline

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"vramrun/internal/fileutil"
	"vramrun/internal/report"
	"vramrun/internal/units"
	"vramrun/internal/voice"
)

// largestFile is more than the report of the longest command that Linux allows.
const largestFile = 32 << 20

// Baseline is what a run is compared with.
type Baseline struct {
	File string
	// Peaks are highest first. There are none for a first run.
	Peaks []report.Peak
	// Note is what the user should know about the file, or empty.
	Note string
}

// stored is the part of a report that a comparison needs. No other field can keep a file from opening.
type stored struct {
	Outcome  report.Outcome `json:"outcome"`
	ExitCode int            `json:"exit_code"`
	Devices  []struct {
		Name string `json:"name"`
		// PeakBytes is a float, as it is after a script has scaled it.
		PeakBytes *float64 `json:"peak_bytes"`
		PeakExact bool     `json:"peak_exact"`
	} `json:"devices"`
	Baseline report.Baseline `json:"baseline"`
	// Lines are only in a batch's report.
	Lines json.RawMessage `json:"lines"`
}

// Read takes a missing file for a first run. Any other file that gives no peaks is an error.
// The report of a run that failed or was stopped is used, with a note.
//
// The file may be the run's own --report too, and is read before that replaces it. A run that fails, has no
// peak or uses no GPU then keeps the old peaks in its report, so trying again never gets a regression through.
// Any other run becomes the next baseline, as does a regression without --fail-on, so small rises add up.
func Read(path string) (Baseline, error) {
	content, err := fileutil.ReadAtMost(path, "a report", largestFile)
	if errors.Is(err, fs.ErrNotExist) {
		return Baseline{File: path, Note: path + " does not exist, so this run is compared with nothing"}, nil
	}
	if err == nil {
		content, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), content)
	}
	if err != nil {
		return Baseline{File: path}, fmt.Errorf("cannot read %s: %w", path, err)
	}
	b, err := parse(path, content)
	if err != nil {
		return Baseline{File: path}, voice.WithHint(fmt.Errorf("%s %w", path, err),
			"give the --report of one successful run on a GPU, or a path that does not exist yet to start afresh")
	}
	return b, nil
}

// parse words its errors to follow the file's name.
func parse(path string, content []byte) (Baseline, error) {
	s, err := decode(content)
	if err != nil {
		return Baseline{}, err
	}
	b := Baseline{File: path}
	switch {
	case s.Baseline.Kept && len(s.Baseline.Peaks) == 0:
		b.Note = path + " is from no successful, measured run yet, so this run is compared with nothing"
	case s.Baseline.Kept:
		b.Peaks = s.Baseline.Peaks
		b.Note = "the last run in " + path + " failed or had no peak, so the baseline before it still holds; remove the file to start afresh"
	default:
		if b.Peaks, err = s.peaks(); err != nil {
			return Baseline{}, err
		}
		if s.ExitCode != 0 {
			b.Note = fmt.Sprintf("the run in %s ended with status %d, so its peak may not be a good run's", path, s.ExitCode)
		} else if s.Outcome != report.Finished && s.Outcome != "" {
			b.Note = "the run in " + path + " had not finished, so its peak may be too low"
		}
	}
	for _, peak := range b.Peaks {
		if peak.Bytes < 0 || peak.Bytes > units.MaxBytes {
			return Baseline{}, fmt.Errorf("has a peak of %d bytes, which no GPU holds", peak.Bytes)
		}
	}
	b.Peaks = highestFirst(b.Peaks)
	return b, nil
}

func decode(content []byte) (s stored, err error) {
	decoder := json.NewDecoder(bytes.NewReader(content))
	err = decoder.Decode(&s)
	mistyped, isMistyped := errors.AsType[*json.UnmarshalTypeError](err)
	byHand := len(s.Devices) > 0 && s.Devices[0].PeakBytes != nil // a file may hold nothing but its peaks
	switch {
	case errors.Is(err, io.EOF):
		return s, errors.New("is empty")
	case errors.Is(err, io.ErrUnexpectedEOF):
		return s, errors.New("is cut short")
	case err != nil && !isMistyped:
		return s, fmt.Errorf("is not JSON: %w", err)
	case s.Lines != nil && s.Outcome != "":
		return s, errors.New("is a batch's report, not one run's")
	case s.Devices == nil || s.Outcome == "" && !byHand:
		return s, errors.New("is not a report of vramrun's")
	case isMistyped:
		return s, fmt.Errorf("has the wrong kind of value in %s: %s", mistyped.Field, mistyped.Value)
	case len(bytes.TrimSpace(content[decoder.InputOffset():])) > 0:
		return s, errors.New("has more text after its report")
	}
	return s, nil
}

func (s stored) peaks() (peaks []report.Peak, err error) {
	if len(s.Devices) == 0 {
		return nil, errors.New("has no peak, since its run never had a GPU")
	}
	for _, device := range s.Devices {
		if device.PeakBytes == nil {
			return nil, errors.New("has no peak, since its run was not measured")
		}
		exact := device.PeakExact || s.Outcome == "" // a figure that was written by hand was not sampled
		peaks = append(peaks, report.Peak{Name: device.Name, Bytes: int64(*device.PeakBytes), Exact: exact})
	}
	return peaks, nil
}
