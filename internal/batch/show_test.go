package batch

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"vramrun/internal/batch/journal"
	"vramrun/internal/report"
	"vramrun/internal/voice"
)

const sampleLogs = "../../testdata/formats/batch-logs-1"

func recallFrom(t *testing.T, dir string) (statuses string, r Report) {
	t.Helper()
	b := &batch{logs: &logs{dir: dir}, voice: voice.New(os.Stderr, voice.Quiet)}
	ending, err := b.recall()
	if err != nil {
		t.Fatal(err)
	}
	r = b.report(ending)
	for _, l := range r.Lines {
		statuses += string(l.Status) + " "
	}
	return strings.TrimSpace(statuses), r
}

// The sample is what version 1 wrote. It must never be changed to suit the code.
func TestLogsOfVersion1StillOpen(t *testing.T) {
	statuses, r := recallFrom(t, sampleLogs)
	if statuses != "succeeded cancelled not-run" || r.Outcome != report.Cancelled || *r.ExitCode != 143 || r.ID == nil || r.Lines[2].Command != "echo third" {
		t.Errorf("got %s in %+v", statuses, r)
	}
}

// The sample is a run that was resumed, and whose journal has the listing. It must never be changed to suit the code.
func TestLogsWithOneJournalStillOpen(t *testing.T) {
	statuses, r := recallFrom(t, sampleLogs+"-listed")
	if statuses != "succeeded failed not-run" || r.Outcome != halted || *r.ExitCode != 1 || !r.Lines[0].Earlier || r.Lines[1].Attempts != 2 || r.Lines[2].Command != "echo third" {
		t.Errorf("got %s in %+v", statuses, r)
	}
}

func FuzzListing(f *testing.F) {
	sample, err := os.ReadFile(filepath.Join(sampleLogs, oldListingName))
	if err != nil {
		f.Fatal(err)
	}
	f.Add(sample)
	f.Add(sample[:len(sample)-9])
	f.Fuzz(func(t *testing.T, content []byte) {
		list, ending := parseOldListing(bytes.NewReader(content))
		if list.Batch == "" && (len(list.Lines) > 0 || ending != journal.Ending{}) {
			t.Errorf("something was taken from what is no listing: %+v, %+v", list, ending)
		}
		if describeEnding(ending) == "" {
			t.Errorf("no words for %+v", ending)
		}
	})
}
