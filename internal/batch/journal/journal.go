// Package journal is a batch's lasting record of what each line came to.
//
// The format is public: JSON Lines, after a header that gives the
// version. Fields and events are only ever added, and a reader passes over
// those that it doesn't know. The file is only appended to, so a crash can
// damage nothing but its last record.
package journal

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"vramrun/internal/report"
	"vramrun/internal/voice"
)

// Version is the format's.
const Version = 1

const header = `{"vramrun_journal":1}` + "\n"

// Event is what happened to a line, or to the batch.
type Event string

// The events.
const (
	// Submit: it is being handed to Slurm.
	Submit Event = "submit"
	Start  Event = "start"
	End    Event = "end"
	// Again: it has succeeded, but is to run again, since an earlier stage does.
	Again Event = "again"
	// Arise: a script has come to one of its jobs. Acted: the record has a Step.
	Arise Event = "arise"
	Acted Event = "step"
	// Begin and Finish are those of one run of the batch. A run that has gone without a Finish was killed.
	Begin  Event = "begin"
	Finish Event = "finish"
)

// Status is what a line came to.
type Status string

// The statuses.
const (
	Succeeded Status = "succeeded"
	Failed    Status = "failed"
	// Interrupted: the batch stopped it.
	Interrupted Status = "interrupted"
	// Cancelled: --cancel stopped it, or its batch.
	Cancelled Status = "cancelled"
	NotRun    Status = "not-run"
)

// Record is one event.
type Record struct {
	Event Event     `json:"event"`
	Time  time.Time `json:"time"`
	// Key identifies the line wherever it moves in the file. Line is the line number that it had.
	Key  string `json:"key,omitempty"`
	Line int    `json:"line,omitempty"`
	// Turn counts the jobs of a script's line that has several. Chore is set for a script's housekeeping.
	Turn  int  `json:"turn,omitempty"`
	Chore bool `json:"chore,omitempty"`
	// Batch is the id of the run that it is from.
	Batch string `json:"batch,omitempty"`
	// Log is a name in the journal's directory.
	Log string `json:"log,omitempty"`

	// GPUs has, for a Start, the indices of those that were booked, with commas between.
	GPUs string `json:"gpus,omitempty"`

	// Array names a directory of Slurm tasks, and Task is the index there.
	Array string `json:"array,omitempty"`
	Task  int    `json:"task,omitempty"`

	// These are for End. Job is nil if the line's vramrun left no report.
	Status Status         `json:"status,omitempty"`
	Reason string         `json:"reason,omitempty"`
	Job    *report.Report `json:"job,omitempty"`
	// InFull is set if its peak is all that the command needs.
	InFull bool `json:"in_full,omitempty"`

	// These are for Begin. Script is set if the file is one, and Digest if bash runs it, so that its Lines come with Arise.
	// Otherwise Lines are left out if History.Listing has them.
	Script bool   `json:"script,omitempty"`
	Digest string `json:"digest,omitempty"`
	// Afresh is set if it has not resumed, so that the steps of a run that reached no job don't count.
	Afresh bool     `json:"afresh,omitempty"`
	Lines  []Listed `json:"lines,omitempty"`
	Step   *Step    `json:"step,omitempty"`
	// Ending is for Finish.
	Ending *Ending `json:"ending,omitempty"`
}

// Listed is one of the lines that a run has.
type Listed struct {
	Key     string `json:"key"`
	Line    int    `json:"line"`
	Turn    int    `json:"turn,omitempty"`
	Values  string `json:"values,omitempty"`
	Chore   bool   `json:"chore,omitempty"`
	Command string `json:"command"`
	// Earlier is set if it was done before this run.
	Earlier bool `json:"earlier,omitempty"`
}

// Ending is how a run ended. Only --status leaves a figure nil, where it can't be known.
type Ending struct {
	Outcome    report.Outcome `json:"outcome"`
	Error      *string        `json:"error"`
	ExitCode   *int           `json:"exit_code"`
	RanSeconds *float64       `json:"ran_seconds"`
}

// Attempt names the files that are this attempt's alone. Chores share their log.
func (r Record) Attempt() string {
	if r.Chore {
		return r.Key
	}
	return r.Log
}

// Verdict is the End record, without its line, of an attempt that left this report.
func Verdict(job *report.Report) Record {
	record := Record{Event: End, Status: Failed, Job: job}
	switch {
	case job.ExitCode == 0:
		record.Status = Succeeded
	case job.Outcome == report.Cancelled:
		record.Status = Cancelled
	case job.Signal != nil:
		record.Reason = *job.Signal
	case job.Outcome == report.Finished:
		record.Reason = fmt.Sprint("exit ", job.ExitCode)
	default:
		record.Reason = fmt.Sprintf("exit %d, %s", job.ExitCode, job.Outcome)
	}
	return record
}

// Stopped is the record for an attempt that its batch stopped, whatever the command exited with.
func (r Record) Stopped(byHangUp bool) Record {
	r.Status, r.Reason = Interrupted, ""
	if byHangUp {
		r.Reason = "hang-up"
	}
	return r
}

// Keys gives each command of a file its key, in order.
type Keys map[[12]byte]int

// Next tells equal commands apart by how many came before.
func (k Keys) Next(text string) string {
	sum := sha256.Sum256([]byte(text))
	short := [12]byte(sum[:])
	k[short]++
	return fmt.Sprintf("%x-%d", short, k[short])
}

// History is what a journal says.
type History struct {
	// Last has each line's success, or else its latest record.
	Last map[string]Record
	// Attempts counts each line's starts, except those that a NotRun took back.
	Attempts map[string]int
	// Begin and Ending are the latest run's, and zero if there is none.
	Begin  Record
	Ending Ending
	// Planned are the lines of the latest run that knew them all at its start.
	Planned []Listed
	// Steps are the Acted records, in order. Ended is when the latest run recorded its end, or zero.
	Steps []Record
	Ended time.Time
	// Damaged are the line numbers of whole records that could not be read.
	Damaged []int
	// length is where a torn last write begins.
	length int
}

// Parse reads a journal. It fails only if the content is none, or is a later release's.
func Parse(content []byte) (History, error) {
	h := History{Last: map[string]Record{}, Attempts: map[string]int{}}
	// After a power cut, a file can end in NULs.
	content = bytes.TrimRight(content, "\x00")
	if len(content) < len(header) && bytes.HasPrefix([]byte(header), content) {
		return h, nil
	}
	number := 0
	for text := range bytes.Lines(content) {
		var record Record
		if number++; number == 1 {
			if err := checkHeader(text); err != nil {
				return h, err
			}
		} else if json.Unmarshal(text, &record) == nil {
			h.add(record)
		} else if !bytes.HasSuffix(text, []byte("\n")) {
			break
		} else if len(bytes.TrimSpace(text)) > 0 {
			h.Damaged = append(h.Damaged, number)
		}
		h.length += len(text)
	}
	return h, nil
}

func checkHeader(text []byte) error {
	var head struct {
		Version int `json:"vramrun_journal"`
	}
	switch err := json.Unmarshal(text, &head); {
	case err != nil || head.Version < 1:
		return voice.WithHint(errors.New("it is not a vramrun journal"), "choose another directory with --logs")
	case head.Version > Version:
		return voice.WithHint(fmt.Errorf("it is of version %d, and this vramrun reads up to %d", head.Version, Version), "use the vramrun that wrote it")
	default:
		return nil
	}
}

// Listing is what the next Begin stands for if it has no Lines: the latest run's, with its successes now earlier.
func (h *History) Listing() []Listed {
	lines := slices.Clone(h.Begin.Lines)
	for i, listed := range lines {
		lines[i].Earlier = listed.Earlier || h.Last[listed.Key].Status == Succeeded
	}
	return lines
}

func (h *History) add(record Record) {
	switch {
	case record.Event == Begin:
		if record.Batch == h.Begin.Batch {
			record.Time = h.Begin.Time // lines have been added to the run
		}
		if record.Digest == "" {
			if record.Lines == nil {
				record.Lines = h.Listing()
			}
			h.Planned = record.Lines
		}
		if h.Begin, h.Ending, h.Ended = record, (Ending{}), (time.Time{}); record.Afresh {
			h.Steps = nil
		}
	case record.Event == Finish && record.Ending != nil && record.Batch == h.Begin.Batch:
		h.Ending, h.Ended = *record.Ending, record.Time
	case record.Event == Arise:
		h.Begin.Lines = append(h.Begin.Lines, record.Lines...)
	case record.Event == Acted && record.Step != nil:
		h.Steps = append(h.Steps, record)
	case record.Event == Again:
		delete(h.Last, record.Key)
	}
	if record.Key == "" || record.Event != Submit && record.Event != Start && record.Event != End {
		return
	}
	if record.Event == Start {
		h.Attempts[record.Key]++
	}
	if record.Event != End {
		record.Status = ""
	}
	if record.Status == NotRun && h.Last[record.Key].Event == Start {
		h.Attempts[record.Key]--
	}
	if h.Last[record.Key].Status != Succeeded {
		h.Last[record.Key] = record
	}
}
