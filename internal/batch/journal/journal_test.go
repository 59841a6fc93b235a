package journal

import (
	"bytes"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func sample(tb testing.TB) []byte {
	tb.Helper()
	content, err := os.ReadFile("../../../testdata/formats/journal-1.jsonl")
	if err != nil {
		tb.Fatal(err)
	}
	return content
}

// The sample is what version 1 wrote. It must never be changed to suit the code.
func TestVersion1StillOpens(t *testing.T) {
	history, err := Parse(sample(t))
	if err != nil || history.Damaged != nil {
		t.Fatal(err, history.Damaged)
	}
	keys := Keys{}
	first, failed, twin := keys.Next("gpujob alloc 1G sleep 0.2"), keys.Next("vramrun -l 1G gpujob alloc 2G sleep 5"), keys.Next("gpujob alloc 1G sleep 0.2")
	if r := history.Last[first]; r.Status != Succeeded || r.Line != 1 || r.Log != "0001.log" || *r.Job.Devices[0].PeakBytes != 1324<<20 {
		t.Errorf("the first line is %+v", r)
	}
	beforeSlurm, _, _ := bytes.Cut(sample(t), []byte(`{"event":"submit"`))
	earlier, _ := Parse(beforeSlurm)
	if r := earlier.Last[failed]; r.Status != Failed || r.Reason == "" || r.Job.Findings[0].Kind != "limit" || history.Attempts[failed] != 2 {
		t.Errorf("the failed line is %+v", r)
	}
	if r := history.Last[twin]; r.Status != Succeeded || r.Line != 3 {
		t.Errorf("the first line's twin is %+v", r)
	}
	if r := history.Last[keys.Next("sleep 600")]; r.Event != Submit || r.Array == "" || r.Task != 1 {
		t.Errorf("the submitted line is %+v", r)
	}
}

// appendTo opens a journal with this content, adds a success, and returns what it said before and after.
func appendTo(t *testing.T, content []byte) (before, after History, err error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "journal")
	if err := os.WriteFile(path, content, 0o644); err != nil {
		t.Fatal(err)
	}
	w, before, err := Open(path)
	if err == nil {
		if err := w.Append(Record{Event: End, Key: "added", Status: Succeeded}); err != nil || w.Close() != nil {
			t.Fatal("writing failed", err)
		}
	}
	written, _ := os.ReadFile(path)
	if err != nil {
		if !bytes.Equal(written, content) {
			t.Errorf("a refused journal was changed to %q", written)
		}
		return before, after, err
	}
	if after, err = Parse(written); err != nil || after.Last["added"].Status != Succeeded || !slices.Equal(after.Damaged, before.Damaged) {
		t.Fatalf("%q became %q: %v", content, written, err)
	}
	return before, after, nil
}

func TestATornWriteCostsOnlyItsRecord(t *testing.T) {
	const success = `{"event":"end","key":"a","status":"succeeded"}`
	content := header + success + "\n" + `{"event":"start","key":"b"}` + "\n"
	for cut := range len(content) {
		for _, tail := range []string{"", "\x00\x00"} {
			_, after, err := appendTo(t, []byte(content[:cut]+tail))
			if got, want := after.Last["a"].Status == Succeeded, cut >= len(header+success); err != nil || got != want || after.Damaged != nil {
				t.Fatalf("cut at %d: success is %v, with %v and damage at %v", cut, got, err, after.Damaged)
			}
		}
	}
}

func TestWhatIsUnknownIsPassedOver(t *testing.T) {
	history, err := Parse([]byte(header + `{"event":"end","key":"a","status":"succeeded","new":1}
garbage
{"event":"start","key":"a"}
{"event":"new","key":"b","status":"succeeded"}
{"event":"start","key":"c","status":"succeeded"}
`))
	if err != nil || history.Last["a"].Status != Succeeded || history.Last["b"].Status != "" || history.Last["c"].Status != "" || !slices.Equal(history.Damaged, []int{3}) {
		t.Errorf("got %+v, %v", history, err)
	}
}

func TestOtherFilesAreLeftAlone(t *testing.T) {
	for content, want := range map[string]string{"notes": "not a vramrun journal", "{}\n": "not a vramrun journal", `{"vramrun_journal":2}` + "\n": "version 2"} {
		if _, _, err := appendTo(t, []byte(content)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %s", content, err, want)
		}
	}
}

func FuzzJournal(f *testing.F) {
	whole := sample(f)
	for _, seed := range [][]byte{nil, whole, whole[:10], whole[:300], []byte(header + `{"event":"begin","batch":"a","lines":[{}]}` + "\n" + `{"event":"finish","batch":"a","ending":{}}`),
		[]byte(header + "null\n[]\n\n\x00"), []byte(header + `{"event":"end","key":"a","job":{"devices":null}}`)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		before, after, err := appendTo(t, content)
		delete(before.Last, "added")
		if delete(after.Last, "added"); err == nil && !reflect.DeepEqual(before.Last, after.Last) {
			t.Errorf("appending changed %+v to %+v", before.Last, after.Last)
		}
	})
}
