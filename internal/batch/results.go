package batch

import (
	"os"
	"time"

	"vramrun/internal/batch/journal"
	"vramrun/internal/report"
)

// resultsDir has a journal.ResultFile for each attempt whose end is not yet in the journal.
const resultsDir = ".results"

func (d *logs) reserveResult(attempt string) (*os.File, error) {
	if err := os.MkdirAll(d.path(resultsDir), report.PrivateDirMode); err != nil {
		return nil, err
	}
	return journal.ReserveResult(d.path(resultsDir, attempt))
}

func (d *logs) readResult(attempt string) (journal.Record, bool) {
	content, _ := os.ReadFile(d.path(resultsDir, attempt)) // without the file, nothing is found
	return journal.ParseResult(content)
}

// discardResult keeps the file while the journal may lack what it says.
func (d *logs) discardResult(attempt string) {
	if !d.behind {
		_ = os.Remove(d.path(resultsDir, attempt)) // one that is left is only read for an attempt with no end
	}
}

// recoverResults adds to the history the ends that an earlier run never recorded, and returns them. Its lines must be gone.
func (d *logs) recoverResults(history journal.History) (ends []journal.Record) {
	for key, start := range history.Last {
		if start.Event != journal.Start || start.Array != "" || !isPlainName(start.Attempt()) {
			continue
		}
		if end, found := d.readResult(start.Attempt()); found {
			end.Key, end.Line, end.Batch, end.Log = key, start.Line, start.Batch, start.Log
			end.Turn, end.Chore = start.Turn, start.Chore
			history.Last[key], ends = end, append(ends, end)
		}
	}
	return ends
}

// lastResult is when the last process of a killed run had stopped.
func (d *logs) lastResult() (last time.Time) {
	entries, _ := os.ReadDir(d.path(resultsDir)) // without any, it is not known
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && info.ModTime().After(last) {
			last = info.ModTime()
		}
	}
	return last
}
