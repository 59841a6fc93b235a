package history

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"vramrun/internal/units"
)

var train = CommandKey("/home/a", []string{"python", "train.py"})

func record(t *testing.T, h History, key Key, gib int64, complete bool) {
	t.Helper()
	if err := h.Record(rand.Text(), Run{Ended: time.Now(), PeakBytes: gib * units.GiB, Complete: complete}, key); err != nil {
		t.Error(err)
	}
}

func expectPeak(t *testing.T, h History, gib int64) {
	t.Helper()
	if got, _ := h.Recall(train); got != gib*units.GiB {
		t.Errorf("the peak is %s, want %d GiB", units.Bytes(got), gib)
	}
}

func count(pattern ...string) int {
	matches, _ := filepath.Glob(filepath.Join(pattern...))
	return len(matches)
}

func TestAnOldPeakIsForgottenOnlyThroughCompleteRuns(t *testing.T) {
	h := History{t.TempDir()}
	record(t, h, train, 30, false)
	expectPeak(t, h, 0)
	record(t, h, train, 20, true)
	expectPeak(t, h, 30)
	for gib := range int64(100) {
		record(t, h, train, 19-gib%19, false)
	}
	for range recentRuns - 2 {
		record(t, h, train, 5, true)
	}
	expectPeak(t, h, 30)
	record(t, h, train, 5, true)
	expectPeak(t, h, 20)
	record(t, h, train, 5, true)
	expectPeak(t, h, 5)
}

func TestRacingWritersLoseNoPeak(t *testing.T) {
	for range 20 {
		h := History{t.TempDir()}
		var writers sync.WaitGroup
		for gib := range int64(recentRuns) {
			writers.Go(func() { record(t, h, train, gib+1, true) })
		}
		writers.Wait()
		if files := count(h.dir, "*", "*"); files != recentRuns {
			t.Errorf("%d runs are kept", files)
		}
		expectPeak(t, h, recentRuns)
	}
}

func TestItsSizeIsBounded(t *testing.T) {
	h := History{t.TempDir()}
	for i := range mostKeys + 20 {
		record(t, h, NameKey(fmt.Sprint(i)), 1, true)
	}
	record(t, h, train, 1, true)
	for gib := range int64(100) {
		record(t, h, train, 200-gib, false)
	}
	if keys, files := count(h.dir, "*"), count(h.dir, string(train), "*"); keys != mostKeys || files != 2 {
		t.Errorf("%d keys, and %d files under one", keys, files)
	}
	expectPeak(t, h, 200)
}

func TestTypicalIsTheMedianOfRecentSuccesses(t *testing.T) {
	h, sweep := History{t.TempDir()}, NameKey("sweep")
	record(t, h, train, 20, true) // a stored run may have no time
	expect := func(want time.Duration, keys ...Key) {
		t.Helper()
		if _, got := h.Recall(keys...); got != want {
			t.Errorf("typical is %v, want %v", got, want)
		}
	}
	expect(0, train)
	for _, seconds := range []float64{10, 3000, 30} {
		if err := h.Record(rand.Text(), Run{Ended: time.Now(), PeakBytes: units.GiB, Complete: true, RanSeconds: seconds}, train); err != nil {
			t.Fatal(err)
		}
	}
	expect(30*time.Second, sweep, train)

	// Runs with no peak change the time, and nothing else.
	for range 4 * recentRuns {
		if err := h.Record(rand.Text(), Run{Ended: time.Now(), RanSeconds: 60}, train, sweep); err != nil {
			t.Fatal(err)
		}
	}
	expect(time.Minute, train)
	expectPeak(t, h, 20)
	peak, _ := h.Recall(sweep)
	if files := count(h.dir, timesDir, string(train), "*"); peak != 0 || files != recentRuns {
		t.Errorf("times alone gave a peak of %d, and left %d files", peak, files)
	}
}

func TestAJobThatRecordsTwiceCountsOnce(t *testing.T) {
	h := History{t.TempDir()}
	record(t, h, train, 20, true)
	for range recentRuns {
		if err := h.Record("0123456789ab", Run{Ended: time.Now(), PeakBytes: units.GiB, Complete: true}, train); err != nil {
			t.Fatal(err)
		}
	}
	expectPeak(t, h, 20)
}

func TestWordsAreNotRunTogether(t *testing.T) {
	if CommandKey("/a", []string{"b c"}) == CommandKey("/a", []string{"b", "c"}) {
		t.Error("two commands share a key")
	}
}

// The sample also holds a torn file, and one from a later format.
func TestTheReleasedFormatStillOpens(t *testing.T) {
	state, err := filepath.Abs("../../testdata/formats/history-1")
	if err != nil {
		t.Fatal(err)
	}
	h, err := Locate(func(name string) string { return map[string]string{"XDG_STATE_HOME": state}[name] })
	if err != nil {
		t.Fatal(err)
	}
	expectPeak(t, h, 10)
	if got, _ := h.Recall(NameKey("sweep")); got != 12*units.GiB {
		t.Errorf("the name's peak is %d", got)
	}
}

func FuzzDecode(f *testing.F) {
	samples, _ := filepath.Glob("../../testdata/formats/history-1/vramrun/history/*/*")
	for _, sample := range samples {
		content, _ := os.ReadFile(sample)
		f.Add(content)
	}
	f.Add([]byte(`{"version":1,"peak_bytes":9223372036854775807}`))
	f.Add([]byte(`{"version":1,"peak_bytes":-1}`))
	f.Fuzz(func(t *testing.T, content []byte) {
		h := History{t.TempDir()}
		dir := filepath.Join(h.dir, string(train))
		if err := errors.Join(os.Mkdir(dir, 0o700), os.WriteFile(filepath.Join(dir, "a.json"), content, 0o600)); err != nil {
			t.Fatal(err)
		}
		if peak, typical := h.Recall(train); peak < 0 || Booking(peak) <= peak || typical < 0 {
			t.Errorf("a peak of %d books %d, and takes %v", peak, Booking(peak), typical)
		}
	})
}

func TestStoredRunTimesOpen(t *testing.T) {
	h := History{dir: "../../testdata/formats/history-1-times/vramrun/history"}
	if _, got := h.Recall(NameKey("prepare")); got.Round(time.Millisecond) != 1002*time.Millisecond {
		t.Errorf("the typical time is %v", got)
	}
}
