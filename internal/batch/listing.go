package batch

import (
	"bufio"
	"cmp"
	"encoding/json"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"vramrun/internal/batch/journal"
)

// recordBegin lists the lines for --status, which has no other way to know their text, or those that have yet to run.
func (b *batch) recordBegin() {
	begin := journal.Record{Event: journal.Begin, Batch: b.id, Script: b.isScript, Afresh: !b.options.Batch.Resume}
	for _, l := range b.lines {
		begin.Lines = append(begin.Lines, l.listed())
	}
	if slices.Equal(begin.Lines, b.logs.listing) {
		begin.Lines = nil
	}
	if old := b.logs.unlisted; old.Lines != nil {
		old.Event = journal.Begin
		b.append(old)
	}
	if b.script != nil {
		begin.Digest = b.script.Digest()
	}
	b.logs.listing = nil
	b.append(begin)
	_ = os.Remove(b.logs.path(oldListingName)) // it is not read once the journal has a listing
}

func (l *line) listed() journal.Listed {
	return journal.Listed{Key: l.key, Line: l.Number, Turn: l.Turn, Values: l.Values, Chore: l.Chore, Command: l.Text, Earlier: l.earlier}
}

// oldListingName is where release 0.1.0 kept what the Begin and Finish records now have.
const oldListingName = ".lines"

// recallOldListing is for a journal with no listing. Without that file either, it lists the lines that have records.
func (d *logs) recallOldListing(history *journal.History) {
	if file, err := journal.OpenRegular(d.path(oldListingName)); err == nil {
		defer file.Close()
		if history.Begin, history.Ending = parseOldListing(file); history.Begin.Batch != "" {
			return
		}
	}
	run := &history.Begin
	for key, record := range history.Last {
		run.Lines = append(run.Lines, journal.Listed{Key: key, Line: record.Line, Turn: record.Turn, Chore: record.Chore, Command: d.commandOf(record)})
		run.Script = run.Script || record.Chore || record.Turn > 0
	}
	slices.SortFunc(run.Lines, func(a, b journal.Listed) int {
		return cmp.Or(cmp.Compare(a.Line, b.Line), cmp.Compare(a.Turn, b.Turn), history.Last[a.Key].Time.Compare(history.Last[b.Key].Time), cmp.Compare(a.Key, b.Key))
	})
}

// parseOldListing returns zero values for what is missing or damaged.
func parseOldListing(content io.Reader) (begin journal.Record, ending journal.Ending) {
	var old struct {
		ID     string
		Began  time.Time
		Script bool
		Lines  []journal.Listed
	}
	decoder := json.NewDecoder(content)
	if decoder.Decode(&old) != nil || old.ID == "" {
		return begin, ending
	}
	if decoder.Decode(&ending) != nil {
		ending = journal.Ending{}
	}
	return journal.Record{Batch: old.ID, Time: old.Began, Script: old.Script, Lines: old.Lines}, ending
}

// commandOf reads the heading of the record's log. It is empty if the log has gone.
func (d *logs) commandOf(record journal.Record) string {
	if !isPlainName(record.Log) || record.Chore {
		return ""
	}
	file, err := journal.OpenRegular(d.path(record.Log))
	if err != nil {
		return ""
	}
	defer file.Close()
	heading := bufio.NewScanner(file)
	heading.Scan()
	if command, found := strings.CutPrefix(heading.Text(), logHeading(lineID(record.Line, record.Turn))); found {
		return command
	}
	return ""
}
