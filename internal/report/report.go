// Package report writes a run's result for other programs. Its formats are
// public: fields are only ever added.
package report

import (
	"math"
	"time"
)

// Version is the report's format.
const Version = 1

// Outcome is how a run ended.
type Outcome string

// The outcomes.
const (
	// Finished: the exit code is the command's own.
	Finished    Outcome = "finished"
	Ceiling     Outcome = "ceiling"
	TimeLimit   Outcome = "time-limit"
	Found       Outcome = "finding"
	WaitOver    Outcome = "wait-over"
	Interrupted Outcome = "interrupted"
	Cancelled   Outcome = "cancelled"
	Failed      Outcome = "error"
	// Yielded: a filler was stopped for another job, and this vramrun did not run it again.
	Yielded Outcome = "yielded"
	// Running is only in a report of the run so far.
	Running Outcome = "running"
)

// Report is the content of --report. A figure that isn't known is nil, never 0.
type Report struct {
	Version          int        `json:"version"`
	Job              string     `json:"job"`
	Name             string     `json:"name"`
	Command          []string   `json:"command"`
	User             string     `json:"user"`
	Host             string     `json:"host"`
	StartedAt        *time.Time `json:"started_at"`
	Outcome          Outcome    `json:"outcome"`
	Error            *string    `json:"error"`
	ExitCode         int        `json:"exit_code"`
	Signal           *string    `json:"signal"`
	WaitedSeconds    float64    `json:"waited_seconds"`
	RanSeconds       float64    `json:"ran_seconds"`
	TimeLimitSeconds *float64   `json:"time_limit_seconds"`
	IdleSeconds      *float64   `json:"idle_seconds"`
	Devices          []Device   `json:"devices"`
	Findings         []Finding  `json:"findings"`
	// Filler is --yield, and Restarts counts the runs that were stopped for other jobs. The rest of the report is of the last run.
	Filler   bool `json:"filler"`
	Restarts int  `json:"restarts"`
	// Baseline is there only with --baseline.
	Baseline *Baseline `json:"baseline,omitempty"`
}

// Baseline is what the run was compared with.
type Baseline struct {
	File string `json:"file"`
	// Peaks are highest first. There are none for a first run.
	Peaks []Peak `json:"peaks"`
	// Kept is set if this report replaced that file, but its run can't be a baseline. Later runs then use these Peaks.
	Kept  bool     `json:"kept"`
	Notes []string `json:"notes"`
}

// Peak is the most that a run held on one GPU.
type Peak struct {
	Name  string `json:"name"`
	Bytes int64  `json:"peak_bytes"`
	Exact bool   `json:"peak_exact"`
	// UUID and Label are known only for the present run.
	UUID  string `json:"-"`
	Label string `json:"-"`
}

// Device is a booked GPU.
type Device struct {
	Index int    `json:"index"`
	UUID  string `json:"uuid"`
	Name  string `json:"name"`
	Whole bool   `json:"whole"`
	// UsableBytes is the GPU's size. It is nil in an earlier release's journal.
	UsableBytes *int64 `json:"usable_bytes"`
	BookedBytes int64  `json:"booked_bytes"`
	LimitBytes  *int64 `json:"limit_bytes"`
	PeakBytes   *int64 `json:"peak_bytes"`
	// PeakExact is unset for a peak that is the highest of some samples, and nil for none.
	PeakExact *bool `json:"peak_exact"`
}

// Finding is one finding.
type Finding struct {
	Kind      string  `json:"kind"`
	Message   string  `json:"message"`
	Hint      string  `json:"hint"`
	AtSeconds float64 `json:"at_seconds"`
	Device    *string `json:"device"`
	PIDs      []int   `json:"pids"`
	Bytes     *int64  `json:"bytes"`
}

// Seconds writes a duration to the millisecond.
func Seconds(d time.Duration) float64 { return math.Round(d.Seconds()*1000) / 1000 }

// Known is nil for the zero value.
func Known[T comparable](value T) *T {
	var zero T
	if value == zero {
		return nil
	}
	return &value
}

// List is never nil, so that an empty list is written as one.
func List[T any](items []T) []T { return append([]T{}, items...) }
