package batch

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"os"
	"time"

	"vramrun/internal/batch/journal"
	"vramrun/internal/report"
)

// listingName is the file from which --status knows the latest run: a listing, and once the run is over its Ending.
const listingName = ".lines"

const listingVersion = 1

// listing has what the journal lacks: the lines that have yet to run, and each one's text.
type listing struct {
	Version int          `json:"vramrun_lines"`
	ID      string       `json:"id"`
	Began   time.Time    `json:"began"`
	Script  bool         `json:"script,omitempty"`
	Lines   []listedLine `json:"lines"`
}

type listedLine struct {
	Key     string `json:"key"`
	Line    int    `json:"line"`
	Turn    int    `json:"turn,omitempty"`
	Values  string `json:"values,omitempty"`
	Chore   bool   `json:"chore,omitempty"`
	Command string `json:"command"`
	// Earlier is set if it was done before this run.
	Earlier bool `json:"earlier,omitempty"`
}

// saveListing replaces the earlier run's. The batch can run without one, and a disk that has no room for the journal is told of later.
func (b *batch) saveListing() {
	list := listing{Version: listingVersion, ID: b.id, Began: time.Now().Truncate(time.Millisecond), Script: b.isScript, Lines: make([]listedLine, len(b.all))}
	for i, l := range b.all {
		list.Lines[i] = listedLine{l.key, l.Number, l.Turn, l.Values, l.Chore, l.Text, l.earlier}
	}
	path, draft := b.logs.path(listingName), b.logs.path(listingName+".new")
	err := appendJSON(draft, os.O_CREATE|os.O_TRUNC, list)
	if err == nil {
		err = os.Rename(draft, path)
	}
	if err != nil {
		_, _ = os.Remove(draft), os.Remove(path) // an earlier run's would be taken for this one's
		b.voice.Say("warning: --status will show only the lines that have started: cannot write %s: %v", path, unwrapPath(err))
	}
}

// saveEnding comes before the journal is closed, so that a batch that has gone without one was killed, or had no room.
func (b *batch) saveEnding(failure error) {
	_ = appendJSON(b.logs.path(listingName), 0, b.ending(failure)) // the journal has the results
}

func appendJSON(path string, flags int, value any) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|flags, report.PrivateMode)
	if err != nil {
		return err
	}
	return errors.Join(json.NewEncoder(file).Encode(value), file.Close())
}

// readListing returns zero values for what is missing or damaged, as in an earlier release's directory.
func (d *logs) readListing() (listing, Ending) {
	file, err := journal.OpenRegular(d.path(listingName))
	if err != nil {
		return listing{}, Ending{}
	}
	defer file.Close()
	return parseListing(bufio.NewReader(file))
}

func parseListing(content io.Reader) (list listing, ending Ending) {
	decoder := json.NewDecoder(content)
	if decoder.Decode(&list) != nil || list.Version != listingVersion {
		return listing{}, Ending{}
	}
	if decoder.Decode(&ending) != nil {
		return list, Ending{}
	}
	return list, ending
}
