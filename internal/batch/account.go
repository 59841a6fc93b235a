package batch

import (
	"cmp"
	"fmt"
	"slices"

	"vramrun/internal/batch/journal"
	"vramrun/internal/report"
)

func (b *batch) record(l *line, record journal.Record) {
	record.Key, record.Line, record.Batch = l.key, l.Number, cmp.Or(record.Batch, b.id)
	record.Turn = l.Turn
	l.last = record
	b.append(record)
}

func (b *batch) append(record journal.Record) {
	if err := b.logs.journal.Append(record); err != nil {
		b.logs.behind = true
		b.breakDown(fmt.Errorf("cannot write %s: %w", b.logs.path(journalName), unwrapPath(err)))
	}
}

// started takes a Start record that lacks only its event and line.
func (b *batch) started(l *line, record journal.Record, job *report.Report) {
	record.Event, record.GPUs = journal.Start, gpusOf(job)
	b.record(l, record)
	if l.attempts++; job != nil {
		l.latestJob = job.Job
	}
	b.progress.start(l)
	b.sayStart(l, job)
}

// takeBack undoes started, for an attempt that does not count. The record before it counts again.
func (b *batch) takeBack(l *line, before journal.Record) {
	b.record(l, journal.Record{Event: journal.End, Status: journal.NotRun})
	if before.Event == journal.End && before.Status != journal.NotRun {
		b.record(l, before)
	}
	l.attempts--
	delete(b.progress.running, l)
}

// ended takes an End record as started does, and reports whether the line is to run again.
func (b *batch) ended(l *line, record journal.Record) (again bool) {
	if record.Event = journal.End; l.cancelled && record.Status != journal.Succeeded {
		record.Status, record.Reason = journal.Cancelled, ""
	}
	b.record(l, record)
	if record.Status == journal.Failed {
		l.failures++
		again = l.failures <= b.options.Batch.Retries && !b.closed() && !l.isOnce() && !l.dropped
	}
	b.progress.end(l, again)
	b.sayEnd(l, again)
	if again {
		b.regrow(l)
		return true
	}
	if l.over = true; l.job != nil {
		b.script.finish(l)
	}
	if l.status() == journal.Failed {
		b.notifyFailure(l)
		if b.options.Batch.Halt && !b.closed() {
			b.halted = true
			b.voice.Say("starting no more lines, because of --halt")
		}
	}
	return false
}

// isExcused is true of a script's job that it has done other work in place of, or has started in the background and then stopped.
func (l *line) isExcused() bool {
	return l.job != nil && (l.job.Rescued || l.dropped && !l.cancelled && l.job.Background)
}

func (b *batch) succeeded() bool {
	return !b.script.failed() && !slices.ContainsFunc(b.lines, func(l *line) bool { return l.status() != journal.Succeeded && !l.isExcused() })
}

func (b *batch) count(status journal.Status) (n int) {
	for _, l := range b.lines {
		if l.status() == status {
			n++
		}
	}
	return n
}
