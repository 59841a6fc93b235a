package ledger

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"time"
)

func TestVersion1EntriesStillOpenWhole(t *testing.T) {
	l := At("../../testdata/formats/ledger-1")
	entries, err := l.Scan()
	if err != nil || len(entries) != 2 {
		t.Fatalf("got %v, %v; want a job and a waiter", entries, err)
	}
	job, waiter := entries[0], entries[1]
	if job.State != Running || job.Booked[0].Bytes != 60<<30 || waiter.Candidates[0].Bytes != 40<<30 || waiter.Blockers[0] != job.ID {
		t.Errorf("got %+v", entries)
	}
	expectNothingLost(t, l, entries)
}

func TestEntriesWithTimesAndLabelsOpenWhole(t *testing.T) {
	const dir = "../../testdata/formats/ledger-1-timed"
	entries, err := At(dir).Scan()
	if err != nil || len(entries) != 4 {
		t.Fatalf("got %v, %v; want a job and three waiters", entries, err)
	}
	job, line, first := entries[0], entries[1], entries[2]
	if line.InBatch.Label != "sweep.txt:1" || !line.StartsBy.After(line.Slot.At) || !first.First || !job.Resting || job.EndsBy.Sub(job.Started) < 12*time.Hour {
		t.Errorf("got %+v", entries)
	}
	expectNothingLost(t, At(dir), entries)

	names, _ := filepath.Glob(dir + "/" + first.ID + "*" + labelSuffix)
	if len(names) != 1 {
		t.Fatalf("the labels are %v", names)
	}
	if got, ok := parseLabel(filepath.Base(names[0])); !ok || got.at != first.Arrived.UnixNano() || got.bytes != 50<<30 {
		t.Errorf("%s reads as %+v", names[0], got)
	}
}

func TestNestedSurvivingAndPassedEntriesOpenWhole(t *testing.T) {
	l := At("../../testdata/formats/ledger-1-nested")
	entries, err := l.Scan()
	if err != nil || len(entries) != 4 {
		t.Fatalf("got %v, %v; want two jobs and two waiters", entries, err)
	}
	orphan, inner, passed, client := entries[0], entries[1], entries[2], entries[3]
	if len(orphan.Survivors) != 1 || len(inner.Above) != 1 || !client.ServerTaken || len(client.Candidates) != 1 ||
		passed.Passed != 1 || !passed.LastPassed.After(passed.Arrived) || passed.Typical != 1504*time.Millisecond {
		t.Errorf("got %+v", entries)
	}
	expectNothingLost(t, l, entries)
}

// expectNothingLost writes each entry again, and compares that with its file.
func expectNothingLost(t *testing.T, l *Ledger, entries []Entry) {
	t.Helper()
	for _, entry := range entries {
		stored, err := os.ReadFile(l.path(entry.ID, entrySuffix))
		if err != nil {
			t.Fatal(err)
		}
		rewritten, err := encode(entry.Record)
		if err != nil {
			t.Fatal(err)
		}
		now := fieldsOf(t, rewritten)
		for name, value := range fieldsOf(t, stored) {
			if !reflect.DeepEqual(now[name], value) {
				t.Errorf("%s was %v, and is now %v", name, value, now[name])
			}
		}
	}
}

func TestACappedWaitersEntryOpens(t *testing.T) {
	entries, err := At("../../testdata/formats/ledger-1-capped").Scan()
	if err != nil || len(entries) != 1 {
		t.Fatalf("got %v, %v; want a waiter", entries, err)
	}
	waiter := entries[0]
	if waiter.Cap != 1 || waiter.HeldBy != "max-gpus-per-user" || len(waiter.Candidates) != 2 || len(waiter.OverCap) != 2 {
		t.Fatalf("got %+v", waiter)
	}
}

func fieldsOf(t *testing.T, content []byte) (fields map[string]any) {
	t.Helper()
	_, body, _ := bytes.Cut(content, []byte("\n"))
	if err := json.Unmarshal(bytes.TrimRight(body, "\x00"), &fields); err != nil {
		t.Fatal(err)
	}
	return fields
}

func TestASoleShareCountsAsAGPU(t *testing.T) {
	entries, err := At("../../testdata/formats/ledger-1-sole").Scan()
	if err != nil || len(entries) != 1 || entries[0].Booked[0].Bytes != 2<<30 || entries[0].BookedGPUs() != 1 {
		t.Errorf("got %+v, %v", entries, err)
	}
}

func TestAShareOfUnknownSizeCountsAsOneGPU(t *testing.T) {
	if got := GPUsOf(Share{Bytes: 2 << 30}, Share{Bytes: 1, Usable: 4}); got != 1.25 {
		t.Errorf("got %v, want 1.25", got)
	}
}

func TestAGuessIsAWholeGPUToEarlierReleases(t *testing.T) {
	l := At("../../testdata/formats/ledger-1-guessed")
	entries, err := l.Scan()
	if err != nil || len(entries) != 1 || !entries[0].Guessed || entries[0].Booked[0].Bytes != 6<<30 {
		t.Fatalf("got %+v, %v", entries, err)
	}
	expectNothingLost(t, l, entries) // the sample's "booked" is all of the GPU
}

func TestEntriesOfFillersOpenWhole(t *testing.T) {
	l := At("../../testdata/formats/ledger-1-filler")
	entries, err := l.Scan()
	if err != nil || len(entries) != 3 {
		t.Fatalf("got %v, %v; want a filler that is stopping, a waiter, and a filler that has stopped", entries, err)
	}
	stopping, waiter, stopped := entries[0], entries[1], entries[2]
	if !stopping.Filler || stopping.YieldsBy.IsZero() || waiter.Displaces[0] != stopping.ID || !waiter.Short || waiter.Outside != 0.25 ||
		len(waiter.Candidates) != 1 || stopped.Restarts != 1 || len(stopped.Vacated) != 1 {
		t.Errorf("got %+v", entries)
	}
	expectNothingLost(t, l, entries)
}
