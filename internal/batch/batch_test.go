package batch

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"

	"vramrun/internal/batch/journal"
	"vramrun/internal/batch/plan"
	"vramrun/internal/cli"
	"vramrun/launch"
)

// The sample is what version 1 wrote. It must never be changed to suit the code.
func TestReportOfVersion1StillOpens(t *testing.T) {
	file, err := os.Open("../../testdata/formats/batch-report-1.json")
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	decoder := json.NewDecoder(file)
	decoder.DisallowUnknownFields() // so that no field is ever renamed or dropped
	var r Report
	if err := decoder.Decode(&r); err != nil {
		t.Fatal(err)
	}
	if l := r.Lines[1]; r.Version != 1 || *r.ExitCode != 1 || len(r.Lines) != 3 || l.Status != journal.Failed || l.Attempts != 2 || l.Job.ExitCode != 123 {
		t.Errorf("got %+v", r)
	}
}

func TestALinePassesOnlyThoseThatWaitForOtherGPUs(t *testing.T) {
	q := queue{groups: map[needs]*group{}}
	for i, pool := range strings.Fields("a a a a a b ab b c") {
		q.add(&line{Line: plan.Line{Number: i + 1}, place: i, request: &request{pool: strings.Split(pool, "")}})
	}
	var waiting []*line
	order := ""
	for l := q.next(waiting); l != nil; l = q.next(waiting) {
		q.remove(l)
		waiting, order = append(waiting, l), order+string(rune('0'+l.Number))
	}
	// The fifth finds its GPU's queue full, the seventh is behind it, and the eighth behind that.
	if order != "123469" {
		t.Errorf("lines %s joined the queue, want 123469", order)
	}
}

func TestTimeLeft(t *testing.T) {
	now := time.Now()
	p := progress{running: map[*line]time.Time{{}: now.Add(-4 * time.Minute), {}: now.Add(-time.Hour)}}
	if _, known := p.timeLeft(now, 5); known {
		t.Error("with no line done, the time left can't be known")
	}
	p.timed, p.ranFor = 3, 30*time.Minute
	for toStart, want := range map[int]time.Duration{0: 6 * time.Minute, 1: 10 * time.Minute, 5: 28 * time.Minute} {
		if got, _ := p.timeLeft(now, toStart); got != want {
			t.Errorf("with %d to start, %v is left, want %v", toStart, got, want)
		}
	}
}

func TestLinesDoNotShareAnOutputFile(t *testing.T) {
	for path, want := range map[string]string{
		"out.d/t.csv": "out.d/t-0007.2.csv", "out.d/t": "out.d/t-0007.2", "%j.csv": "%j.csv", "%%j.csv": "%%j-0007.2.csv", "/dev/stdout": "/dev/stdout",
	} {
		options, _ := cli.Parse([]string{"--trace", path, "--batch", "jobs"}, launch.Env{"VRAMRUN_CONFIG=/dev/null", "VRAMRUN_PLOT=" + path}.Lookup)
		b := &batch{options: options}
		b.prepareSpecs()
		got, err := cli.ParseLine([]string{"true"}, b.env.Lookup, b.layers(&line{}, "0007.2.log")...)
		if err != nil || got.Trace != want || got.Plot != want {
			t.Errorf("%s became %s and %s, want %s; %v", path, got.Trace, got.Plot, want, err)
		}
	}
}
