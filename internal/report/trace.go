package report

import (
	"encoding/csv"
	"errors"
	"io"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"vramrun/internal/voice"
)

// traceBacklog rows may wait for a stalled file; later ones are dropped.
const traceBacklog = 4096

var traceHeader = []string{"time", "seconds", "gpu", "uuid", "held_bytes", "booked_bytes", "limit_bytes", "free_bytes", "working", "processes", "name"}

// Row is one sample on one GPU. A figure that isn't known, or doesn't apply, is nil.
type Row struct {
	Time                      time.Time
	At                        time.Duration
	Index                     int
	UUID                      string
	Held, Booked, Limit, Free *int64
	Working                   *bool
	Processes                 int
}

// Trace streams rows as CSV. Adding one never waits for the file.
type Trace struct {
	target  *Target
	rows    chan Row
	done    chan error
	dropped atomic.Bool
}

// NewTrace starts the file afresh, for a job of this name.
func NewTrace(target *Target, name string) *Trace {
	t := &Trace{target: target, rows: make(chan Row, traceBacklog), done: make(chan error, 1)}
	go func() {
		out, err := target.open()
		if err == nil {
			err = errors.Join(t.write(paced{out, target.progress}, spreadsheetText(name)), out.Close())
		}
		t.done <- err
	}()
	return t
}

// Add queues a row.
func (t *Trace) Add(row Row) {
	select {
	case t.rows <- row:
	default:
		t.dropped.Store(true)
	}
}

// Close waits for the last rows, and says whether any were lost.
func (t *Trace) Close() error {
	close(t.rows)
	return t.target.finish(func() error {
		if err := <-t.done; err != nil || !t.dropped.Load() {
			return err
		}
		return errors.New("it was too slow, so some rows are missing")
	})
}

func (t *Trace) write(out io.Writer, name string) error {
	w := csv.NewWriter(out)
	_ = w.Write(traceHeader) // Error has every failure
	w.Flush()
	for row := range t.rows {
		working := ""
		if row.Working != nil {
			working = strconv.FormatBool(*row.Working)
		}
		_ = w.Write([]string{
			row.Time.UTC().Format("2006-01-02T15:04:05.000Z"), strconv.FormatFloat(row.At.Seconds(), 'f', 3, 64),
			strconv.Itoa(row.Index), spreadsheetText(row.UUID), figure(row.Held), figure(row.Booked), figure(row.Limit), figure(row.Free),
			working, strconv.Itoa(row.Processes), name,
		})
		if len(t.rows) == 0 {
			w.Flush()
		}
	}
	w.Flush()
	return w.Error()
}

func figure(value *int64) string {
	if value == nil {
		return ""
	}
	return strconv.FormatInt(*value, 10)
}

// spreadsheetText keeps a cell from being read as a formula.
func spreadsheetText(text string) string {
	text = voice.Printable(text)
	if strings.IndexAny(strings.TrimSpace(text), "=+-@") == 0 {
		return "'" + text
	}
	return text
}
