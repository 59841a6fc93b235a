package lookup

import (
	"os"
	"slices"
	"strings"
	"testing"

	"vramrun/internal/ledger"
	"vramrun/internal/proc"
	"vramrun/internal/voice"
)

func someTargets() []Target {
	own := func(id string, record ledger.Record) Target {
		record.Namespace = proc.Namespace()
		return Target{Entry: ledger.Entry{ID: id, UID: os.Geteuid(), Record: record}}
	}
	batch := own("b2c400000000", ledger.Record{Name: "jobs.txt"})
	batch.IsBatch, batch.file = true, "jobs.txt"
	return []Target{
		own("7106aaaaaaaa", ledger.Record{Name: "train", PID: 5001, PIDs: []int{4242}}),
		own("4242aaaaaaaa", ledger.Record{Name: "eval", PID: 5002}),
		own("d47e00000000", ledger.Record{Name: "4"}),
		own("d47f00000000", ledger.Record{Name: "fit", InBatch: ledger.BatchLine{ID: batch.ID, Label: "jobs.txt:9"}}),
		batch,
	}
}

func TestWhatAWordNames(t *testing.T) {
	for word, want := range map[string]string{
		"7": "", "71": "", "710": "", " 710": "", "b": "", "b2c": "", " ": "",
		"7106": "train", "7106A": "train", "b2c4": "jobs.txt", "jobs.txt:9": "fit",
		"4":          "4",           // a whole name, however short
		"9":          "",            // a line's number
		"5001":       "",            // a pid
		"4242":       "eval, train", // one job's id, and another's pid
		"4242a":      "eval",
		"jobs.txt:3": "jobs.txt", "b2c4:3": "jobs.txt", "jobs.txt:": "", "train:3": "", // a line that only its batch knows of
	} {
		var names []string
		for _, found := range match(someTargets(), word, os.Geteuid()) {
			names = append(names, found.Name)
		}
		if slices.Sort(names); strings.Join(names, ", ") != want {
			t.Errorf("%q names %q, want %q", word, names, want)
		}
	}
}

func TestARefusalSaysWhatToType(t *testing.T) {
	for word, want := range map[string]string{
		"7": "--cancel 7106aaaaaaaa", "b2": "--cancel b2c400000000", "5001": "--cancel 7106aaaaaaaa", "9": "--cancel d47f00000000",
		"d47": "--status", "8": "--status",
	} {
		if hint := voice.HintOf(Finder{option: "--cancel", live: someTargets()}.notFound(word, "job")); !strings.Contains(hint, want) {
			t.Errorf("the hint for %q is %q, want %q in it", word, hint, want)
		}
	}
}
