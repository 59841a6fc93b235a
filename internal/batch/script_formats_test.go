package batch

import (
	"encoding/json"
	"os"
	"testing"

	"vramrun/internal/batch/journal"
)

// The sample is a script with what version 1 wrote for it. It must never be changed to suit the code.
const sampleScript = "../../testdata/formats/batch-script-1/"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestAScriptsLogsAndReportOfVersion1StillOpen(t *testing.T) {
	_, recalled := recallFrom(t, sampleScript+"logs")
	file := must(os.Open(sampleScript + "report.json"))
	defer file.Close()
	decoder := json.NewDecoder(file)
	decoder.DisallowUnknownFields()
	var written Report
	if err := decoder.Decode(&written); err != nil {
		t.Fatal(err)
	}
	for _, r := range []Report{recalled, written} {
		if l := r.Lines[1]; len(r.Lines) != 2 || *l.Turn != 2 || *l.Values != "lr=3" || l.Status != journal.Failed {
			t.Errorf("got %+v", r)
		}
	}
}
