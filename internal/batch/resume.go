package batch

import (
	"cmp"
	"fmt"
	"math"

	"vramrun/internal/batch/journal"
	"vramrun/internal/voice"
)

func (b *batch) refuseEarlier(history journal.History) error {
	if b.options.Batch.Resume || len(history.Last)+len(history.Damaged) == 0 {
		return nil
	}
	return voice.WithHint(fmt.Errorf("%s holds an earlier run", b.logsDir()),
		"add --resume to run only what has not succeeded; to run everything again, remove it or choose another with --logs")
}

// takeHistory tells a list's lines what earlier runs came to. It returns those that have succeeded but are stale,
// since they wait for another program that is to run.
func takeHistory(lines []*line, history journal.History) (stale []*line) {
	// ends has, for each program that is to run, the first stage that waits for it. Firsts has the place of each program's first line.
	ends, firsts := map[string]int{}, map[string]int{}
	for _, l := range lines {
		l.last, l.attempts = history.Last[l.key], history.Attempts[l.key]
		if l.earlier = l.status() == journal.Succeeded; l.Chore || len(history.Last) == 0 {
			continue
		}
		own := l.programs()
		if _, seen := firsts[own]; !seen {
			firsts[own] = l.place
		}
		for program, end := range ends {
			if l.earlier && program != own && end <= l.Stage && (ends[own] == 0 || firsts[program] < firsts[own]) {
				l.earlier, stale = false, append(stale, l)
			}
		}
		if !l.earlier && l.Waited > 0 {
			ends[own] = min(cmp.Or(ends[own], math.MaxInt), l.Waited)
		}
	}
	return stale
}

// again forgets a line's success.
func (b *batch) again(l *line) {
	if !b.options.DryRun {
		b.record(l, journal.Record{Event: journal.Again})
	}
}

// resumeLine has a line that failed in an earlier run avoid those GPUs, and book more if it had outgrown its booking.
func (b *batch) resumeLine(l *line) {
	if l.given = l.request.mem; l.status() != journal.Failed {
		return
	}
	if l.failedOn = uuidsOf(l.last.Job); b.options.Batch.Retries > 0 {
		b.regrow(l)
	}
}
