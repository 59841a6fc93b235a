package batch

import (
	"fmt"
	"strings"
	"syscall"
	"time"

	"vramrun/internal/batch/journal"
	"vramrun/internal/batch/link"
	"vramrun/internal/report"
	"vramrun/internal/units"
	"vramrun/internal/voice"
)

// commandWidth is how much of a command a message or the table shows.
const commandWidth = 60

// oneLine is the command with its continuations joined and other newlines spelt out, safe to print.
func (l *line) oneLine() string {
	parts := strings.Split(l.Text, "\\\n")
	for i, part := range parts {
		parts[i] = strings.TrimSpace(part)
	}
	return voice.Printable(strings.ReplaceAll(strings.Join(parts, " "), "\t", " "))
}

func (b *batch) sayOpening() {
	b.caller.SpeakToLog(b.voice)
	if b.isScript {
		b.voice.Say("running %s; logs in %s", b.fileName(), b.logs.dir)
	} else {
		b.voice.Say("%s; logs in %s", b.describeFile(), b.logs.dir)
	}
	b.showProgress()
}

func (b *batch) describeFile() string {
	text := voice.Count(len(b.lines), b.noun()) + " in " + b.fileName()
	if done := b.progress.done; done > 0 {
		text += fmt.Sprintf(", %d done earlier and %d to run", done, len(b.lines)-done)
	}
	return text
}

// sayEvent is for what a terminal's live count shows well enough.
func (b *batch) sayEvent(format string, args ...any) {
	if b.progress.live {
		b.voice.Explain(format, args...)
	} else {
		b.voice.Say(format, args...)
	}
}

func (b *batch) sayStart(l *line, job *report.Report) {
	where := ""
	if gpus := gpusOf(job); gpus != "" {
		where = " on GPU " + gpus
	}
	b.sayEvent("line %s started%s: %s", l.id(), where, voice.Clip(l.oneLine(), commandWidth))
	// Only a GPU's size tells whether a percentage is below a number.
	if l.request.limited && len(job.Devices) > 0 && job.Devices[0].LimitBytes == nil {
		b.voice.Say("warning: line %s has no ceiling, since its --mem is above the --limit that it inherits", l.id())
	}
}

func (b *batch) sayEnd(l *line, again bool) {
	end, after := l.last, ""
	if job := end.Job; job != nil {
		after = " after " + units.Duration(seconds(job.RanSeconds))
		for _, finding := range job.Findings {
			b.voice.Say("line %s: %s: %s", l.id(), finding.Kind, finding.Message)
			b.annotate(l, finding.Kind, finding.Message, finding.Hint, false)
		}
	}
	switch {
	case end.Status == journal.Succeeded:
		b.sayEvent("line %s succeeded%s", l.id(), after)
	case end.Status == journal.Interrupted:
		b.sayEvent("line %s was stopped%s", l.id(), after)
	case end.Status == journal.Cancelled && (end.Job != nil && end.Job.StartedAt == nil || end.Log == ""):
		b.voice.Say("line %s was cancelled before it started", l.id())
	case end.Status == journal.Cancelled:
		b.voice.Say("line %s was cancelled%s", l.id(), after)
	case end.Log == "": // it could not start, and has had its message
		b.annotate(l, "failure", end.Reason, "", true)
	case again:
		b.voice.Say("line %s failed%s (%s); see %s; retry %d of %d follows", l.id(), after, end.Reason, b.logs.path(end.Log), l.failures, b.options.Batch.Retries)
	case end.Status == journal.Failed:
		b.voice.Announce("line %s failed%s (%s); see %s", l.id(), after, end.Reason, b.logs.path(end.Log))
		b.annotate(l, "failure", end.Reason, "see "+b.logs.path(end.Log), true)
	}
}

// annotate is for GitHub Actions, which never sees what a line prints to its log.
func (b *batch) annotate(l *line, kind, message, hint string, fails bool) {
	if report.UnderGitHub() {
		b.voice.Command(voice.Normal, report.Annotation(kind, fmt.Sprintf("%s, line %s: %s", b.fileName(), l.id(), message), hint, fails))
	}
}

// tally counts the lines by their status.
func (b *batch) tally() string {
	text := fmt.Sprintf("%d of %s succeeded", b.count(journal.Succeeded), voice.Count(len(b.lines), b.noun()))
	counts := map[string]int{}
	for _, l := range b.lines {
		counts[l.statusText()]++
	}
	for _, status := range []journal.Status{running, waiting, journal.Failed, journal.Cancelled, journal.Interrupted, journal.NotRun, withSlurm} {
		if words := wordsFor(status); counts[words] > 0 {
			text += fmt.Sprintf(", %d %s", counts[words], words)
		}
	}
	return text
}

const stoppedByHangUp = "was stopped by a hang-up, as when its terminal is closed"

func (b *batch) sayClosing() {
	text := b.tally() + "; took " + units.Duration(time.Since(b.began))
	if b.succeeded() {
		b.voice.Say("%s", text)
		return
	}
	hint := "add --resume to run the lines that have not succeeded"
	if b.cancelled {
		b.voice.Announce("the batch was cancelled")
	} else if b.interrupted == syscall.SIGHUP {
		b.voice.Announce("the batch %s", stoppedByHangUp)
		hint = link.HangUpHint
	}
	if b.script.failed() {
		b.voice.Announce("%s %s", b.fileName(), describeExit(b.script.status))
	}
	b.voice.Announce("%s", text)
	b.voice.Say("hint: %s", hint)
}

func wordsFor(status journal.Status) string { return strings.ReplaceAll(string(status), "-", " ") }

const withSlurm = "with Slurm"

// statusText is the line's status for people. A task that was left with Slurm may be running, or done.
func (l *line) statusText() string {
	if l.leftWithSlurm {
		return withSlurm
	}
	return wordsFor(l.status())
}
