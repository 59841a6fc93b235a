package batch

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"time"

	"vramrun/internal/batch/journal"
	"vramrun/internal/batch/plan"
	"vramrun/internal/cli"
	"vramrun/internal/report"
	"vramrun/internal/units"
	"vramrun/internal/voice"
	"vramrun/launch"
)

// The statuses and outcomes that only --status gives.
const (
	running journal.Status = "running"
	waiting journal.Status = "waiting"

	stillRunning report.Outcome = "running"
	// killed is a batch that has gone without saying how it ended, and unknown one whose directory has no listing.
	killed  report.Outcome = "killed"
	unknown report.Outcome = "unknown"
)

// Show carries out --batch --status. It reads the log directory alone, and changes nothing.
func Show(options cli.Options, v *voice.Voice) error {
	b := &batch{options: options, voice: v}
	b.logs = &logs{dir: b.logsDir()}
	if file := options.Batch.File; options.Logs == "" && file != "-" && !exists(file) {
		b.logs.dir = file + ".logs"
	}
	ending, err := b.recall()
	if err != nil {
		return err
	}
	if options.JSON {
		content, err := report.JSON(b.report(ending))
		if err == nil {
			_, err = os.Stdout.Write(content)
		}
		return err
	}
	if err := writeTable(os.Stdout, b.lines, func() {}); err != nil {
		return err
	}
	v.Say("%s %s; %s; logs in %s", strings.TrimSpace("batch "+b.id), describeEnding(ending), b.tally(), b.logs.dir)
	v.Flush()
	return nil
}

// recall gives the batch the lines of its latest run, as they stand now.
func (b *batch) recall() (journal.Ending, error) {
	d := b.logs
	history, inUse, err := journal.Read(d.path(journalName), true)
	if errors.Is(err, fs.ErrNotExist) {
		return journal.Ending{}, voice.WithHint(fmt.Errorf("%s holds no run of a batch", d.dir), "if the batch was given --logs, give the same here")
	} else if err != nil {
		return journal.Ending{}, fmt.Errorf("cannot read %s: %w", d.path(journalName), unwrapPath(err))
	}
	if len(history.Damaged) > 0 {
		b.voice.Say("warning: %s has %s", d.path(journalName), voice.Count(len(history.Damaged), "damaged record"))
	}
	if !inUse {
		d.recoverResults(history)
	}
	if history.Begin.Lines == nil && history.Begin.Digest == "" {
		d.recallOldListing(&history)
	}
	run, ending := history.Begin, history.Ending
	b.id, b.isScript = run.Batch, run.Script
	for _, listed := range run.Lines {
		l := &line{
			Line:    plan.Line{Number: listed.Line, Turn: listed.Turn, Values: listed.Values, Chore: listed.Chore, Text: listed.Command},
			earlier: listed.Earlier, last: history.Last[listed.Key], attempts: history.Attempts[listed.Key],
		}
		if inUse {
			l.standNow(b.id)
		} else {
			l.leftWithSlurm = d.leftWithSlurm(l.last)
		}
		// Release 0.1.0 listed a script's housekeeping too.
		if !run.Script || !l.Chore || !l.earlier && l.status() == journal.Failed {
			b.lines = append(b.lines, l)
		}
	}
	switch {
	case inUse && b.id != "" && ending.Outcome == "":
		return journal.Ending{Outcome: stillRunning, RanSeconds: new(report.Seconds(time.Since(run.Time)))}, nil
	case inUse:
		return journal.Ending{Outcome: stillRunning}, nil
	case b.id == "":
		return journal.Ending{Outcome: unknown}, nil
	}
	ending.Outcome = cmp.Or(ending.Outcome, killed)
	return ending, nil
}

// standNow is for a line of the running batch with this id. What an earlier run left unfinished is to run again.
func (l *line) standNow(batch string) {
	current := l.last.Batch == batch
	switch {
	case l.last.Event == journal.Start && (current || l.last.Array != ""):
		l.now = running
	case l.status() == journal.NotRun || batch != "" && !current && l.status() != journal.Succeeded:
		l.now, l.last = waiting, journal.Record{}
	}
}

func describeEnding(e journal.Ending) (text string) {
	switch {
	case e.Outcome == stillRunning && e.RanSeconds != nil:
		return "has been running for " + units.Duration(seconds(*e.RanSeconds))
	case e.Outcome == stillRunning:
		return "is running"
	case e.Outcome == killed:
		return "has gone without recording its end, as after `kill -9` or a reboot"
	case e.Outcome == report.Cancelled:
		return "was cancelled"
	case e.Outcome == halted:
		return "was halted by a failure"
	case e.Outcome == report.Interrupted && e.ExitCode != nil && *e.ExitCode == launch.KilledBy(syscall.SIGHUP).Code:
		return stoppedByHangUp
	case e.Outcome == report.Interrupted:
		return "was stopped by a signal"
	case e.Error != nil:
		return "has failed: " + *e.Error
	case e.Outcome == report.Finished:
		return "has finished"
	}
	return "is not running"
}
