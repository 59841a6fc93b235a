package lookback

import (
	"strings"
	"testing"
	"time"

	"vramrun/internal/units"
	"vramrun/internal/usage"
	"vramrun/internal/voice"
)

func TestSinceCountsThePartInside(t *testing.T) {
	records, began := usage.At(t.TempDir()), time.UnixMilli(1_700_000_000_000)
	// Half a GPU, after an hour's wait: it works for two hours, and lies idle for two.
	busy := usage.Record{Job: "a", Stage: usage.Started, Began: began, Waited: time.Hour, Ran: 2 * time.Hour, GPUs: 0.5, Used: time.Hour}
	whole := busy
	whole.Ran, whole.Idle = 4*time.Hour, time.Hour
	gaveUp := usage.Record{Job: "b", Began: began, Waited: 2 * time.Hour}
	for _, record := range []usage.Record{busy, whole.After(busy), gaveUp} {
		if err := records.Writer().Append(record); err != nil {
			t.Fatal(err)
		}
	}
	// Jobs, those that never started, and hours booked, used, idle and waited.
	for hours, want := range map[float64][6]float64{
		-1: {2, 1, 2, 1, 1, 3}, 0.5: {2, 1, 2, 1, 1, 2}, 2: {1, 0, 1.5, 0.5, 1, 0}, 3: {1, 0, 1, 0, 1, 0}, 4: {1, 0, 0.5, 0, 0.5, 0}, 5: {},
	} {
		users, _, err := sumUsers(records, began.Add(time.Duration(hours*float64(time.Hour))), began.Add(24*time.Hour))
		var got [6]float64
		for _, u := range users {
			got = [6]float64{float64(u.Jobs), float64(u.NeverStarted), u.Booked, *u.Used, *u.Idle, u.Waited / 3600}
		}
		if err != nil || got != want {
			t.Errorf("from hour %v: got %v, %v; want %v", hours, got, err, want)
		}
	}
}

func TestWhatWasNeverMeasuredIsUnknown(t *testing.T) {
	var s sum
	s.add(usage.Record{Stage: usage.Started, Began: time.Now(), Ran: time.Hour, GPUs: 2}, usage.Final, time.Time{})
	if u := s.user(0); u.Used != nil || u.Idle != nil || u.Unmeasured != 2 || strings.Count(usageTable([]user{u})[1], "?") != 2 {
		t.Errorf("got %+v", u)
	}
}

func TestTheHistoryFitsThePageAndStaysText(t *testing.T) {
	now := time.Now()
	job := usage.Job{
		ID: "0123456789ab", Name: "\x1b[2J" + strings.Repeat("長", 60), Label: new("sweep.txt:7"), Host: "there\n", StartedAt: &now, EndedAt: now,
		Outcome: "time-limit", ExitCode: new(124), WaitedSeconds: 3599, RanSeconds: 86399, Findings: []string{"idle", "leak"}, Log: new("/a\rb.log"),
		Devices: []usage.Device{{BookedBytes: 79*units.GiB + 512*units.MiB, PeakBytes: new(70*units.GiB + 512*units.MiB)}},
	}
	lines := historyTable([]usage.Job{job}, "here", now)
	for _, line := range lines {
		if voice.Width(line) > pageWidth || voice.Printable(line) != line {
			t.Errorf("%q", line)
		}
	}
	if !strings.Contains(lines[1], "sweep.txt:7") || !strings.HasSuffix(lines[1], "70.5/79.5 GiB") || !strings.HasSuffix(lines[2], `findings: idle, leak; on there\n; log: /a\rb.log`) {
		t.Errorf("got\n%s", strings.Join(lines, "\n"))
	}
}
