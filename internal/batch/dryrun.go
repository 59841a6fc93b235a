package batch

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"vramrun/internal/batch/journal"
	"vramrun/internal/cli"
	"vramrun/internal/job"
	"vramrun/internal/voice"
	"vramrun/launch"
)

// dryRun prints the jobs. It starts none, and writes nothing.
func (b *batch) dryRun(usage error) launch.Status {
	err := b.plan(usage)
	if err == nil && b.script != nil {
		err = b.script.preview()
	}
	if err == nil {
		b.voice.Flush()
		if err = writeColumns(os.Stdout, planHeading, optionalColumns, b.planRows); err != nil {
			err = fmt.Errorf("cannot print the jobs: %w", unwrapPath(err))
		}
	}
	defer b.voice.Flush()
	if err = cmp.Or(err, b.refusal); err != nil {
		b.voice.Fail(err)
		return launch.Status{Code: job.ExitError}
	}
	b.voice.Say("%s; none was started, because of --dry-run", b.describeFile())
	return launch.Status{}
}

// peekAtLogs stands for openLogs. A refusal is kept for the end, since the jobs are still worth seeing.
func (b *batch) peekAtLogs(d *logs) error {
	history, inUse, err := journal.Read(d.path(journalName), false)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s: %w", d.path(journalName), unwrapPath(err))
	}
	if b.options.Batch.Resume {
		b.sayHistory(d, history)
		d.recoverResults(history)
		d.history = history
	}
	if b.refusal = cmp.Or(b.refuseEarlier(history), b.findSubmitted(d, history)); inUse {
		b.refusal = voice.WithHint(fmt.Errorf("another batch is using %s", d.dir), "let it end, or give this one its own --logs")
	}
	return nil
}

var (
	planHeading     = []string{"LINE", "KIND", "STATUS", "AFTER", "POOL", "OPTIONS", "VALUES", "COMMAND"}
	optionalColumns = []string{"KIND", "STATUS", "AFTER", "POOL", "OPTIONS", "VALUES"}
)

// planRows has a row for each line, with its whole command.
func (b *batch) planRows(yield func([]string) bool) {
	hasChores := slices.ContainsFunc(b.lines, func(l *line) bool { return l.Chore })
	awaited, after := newGate(b.lines).awaited, ""
	for i, l := range b.lines {
		count := 0
		for count < len(awaited) && awaited[count].before() <= l.Stage {
			count++
		}
		// What the earlier of these waited for goes without saying.
		if count > 0 {
			after, awaited = spans(awaited[:count]), awaited[count:]
		}
		var kind, status string
		if l.Chore {
			kind = "chore"
		} else if hasChores {
			kind = "job"
		}
		if l.earlier {
			status = "done"
		} else if b.options.Batch.Resume {
			status = "to run"
		}
		waitsFor := after
		if b.options.Batch.Jobs == 1 && i > 0 && !b.isScript {
			waitsFor = b.lines[i-1].id()
		}
		yield([]string{l.id(), kind, status, waitsFor, l.pool(), strings.Join(cli.EncodeFlags(l.Flags), " "), l.Values, l.oneLine()})
	}
}

// spans names lines briefly: the first and the last of each run of neighbours.
func spans(lines []*line) string {
	var parts []string
	for len(lines) > 0 {
		n := 1
		for n < len(lines) && lines[n].place == lines[n-1].place+1 {
			n++
		}
		if n > 1 {
			parts = append(parts, lines[0].id()+"-"+lines[n-1].id())
		} else {
			parts = append(parts, lines[0].id())
		}
		lines = lines[n:]
	}
	const mostParts = 4
	if len(parts) > mostParts {
		parts = append(parts[:mostParts-2], "…", parts[len(parts)-1])
	}
	return strings.Join(parts, ",")
}

// pool is the CUDA_VISIBLE_DEVICES that the line gives itself, or "".
func (l *line) pool() string {
	for _, variable := range slices.Backward(l.Variables) {
		if value, found := strings.CutPrefix(variable, poolVariable+"="); found {
			return cmp.Or(value, strconv.Quote(value))
		}
	}
	return ""
}
