package batch

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"vramrun/internal/batch/journal"
	"vramrun/internal/batch/link"
	"vramrun/internal/batch/slurm"
	"vramrun/internal/report"
)

// A network file system can be slow to show the report of a task that is over.
// One that completed surely wrote one; one that failed may have been killed first.
const (
	completedTimeout = time.Minute
	failedTimeout    = 3 * time.Second
)

// task is one run of a line under Slurm.
type task struct {
	line *line
	// record has its log, array and index.
	record journal.Record
	// before is the line's record when this run submitted it.
	before journal.Record
	// seenAlive is set once this run has found it pending or running.
	began, seenAlive bool
	// overSince is when Slurm first said that it had ended.
	overSince time.Time
}

// readFiles notes the tasks that have begun, and reports whether any has left a new file.
func (c *cluster) readFiles() (news bool) {
	for _, a := range c.arrays {
		entries, _ := os.ReadDir(a.dir) // Slurm's word settles each task anyway
		if len(entries) == a.files {
			continue
		}
		news, a.files = true, len(entries)
		names := map[string]bool{}
		for _, entry := range entries {
			names[entry.Name()] = true
		}
		for _, t := range a.tasks {
			if names[filepath.Base(a.stem(t))+link.StartedSuffix] {
				c.noteStart(a, t)
			}
		}
	}
	return news
}

func (c *cluster) noteStart(a *array, t *task) {
	if t.began {
		return
	}
	if job := readJob(a.stem(t) + link.StartedSuffix); job != nil {
		t.began = true
		c.started(t.line, t.record, job)
	}
}

func readJob(path string) *report.Report {
	var message link.Message
	if content, err := os.ReadFile(path); err != nil || json.Unmarshal(content, &message) != nil {
		return nil
	}
	return message.Job
}

// settle records the end of a task, if it is over.
func (c *cluster) settle(a *array, t *task, state slurm.State) (over bool) {
	if !state.Ended() {
		t.seenAlive, t.overSince = true, time.Time{}
		return false
	}
	if t.overSince.IsZero() {
		t.overSince = time.Now()
	}
	c.noteStart(a, t)
	state = a.recall(t, state)
	job, skipped := readJob(a.stem(t)+link.EndedSuffix), exists(a.stem(t)+skippedSuffix)
	timeout := map[slurm.State]time.Duration{slurm.Completed: completedTimeout, slurm.Failed: failedTimeout}[state]
	if job == nil && !skipped && time.Since(t.overSince) < timeout {
		return false
	}
	cancelled := state == "" || state == "CANCELLED"
	if skipped || !t.began && cancelled && (a.cancelled != 0 || a.adopted) {
		c.withdraw(t)
		c.enqueue(t.line)
		return true
	}

	c.logs.discardSetup(t.record.Log)
	c.keepOutput(a.stem(t)+slurm.OutputSuffix, t.record.Log)
	end := journal.Record{Log: t.record.Log, Job: job, Status: journal.Failed}
	switch {
	// A requeued task that could not be launched again still has its earlier run's report.
	case job != nil && (state == slurm.Completed || state == "" || state == slurm.Failed && job.ExitCode != 0):
		verdict := journal.Verdict(job)
		end.Status, end.Reason = verdict.Status, verdict.Reason
	case state == slurm.Completed:
		end.Status = journal.Succeeded
	case cancelled && a.cancelled == allCancelled && c.cancelled:
		end.Status = journal.Cancelled
	case cancelled && (a.cancelled == allCancelled || t.line.dropped):
		end.Status = journal.Interrupted
	case state == "" && t.began:
		end.Reason = "Slurm: lost"
	default:
		// Also a command that exited with 0 on Slurm's TERM: its work was cut short.
		end.Reason = fmt.Sprint("Slurm: ", cmp.Or(state, "CANCELLED"))
	}
	// A resumed batch owes a run to each line that has not succeeded, and the earlier run's failure was not it.
	if end.Status == journal.Failed && a.adopted && !t.seenAlive {
		end.Event = journal.End
		c.record(t.line, end)
		c.progress.end(t.line, true)
		c.enqueue(t.line)
	} else if c.ended(t.line, end) {
		c.enqueue(t.line)
	}
	return true
}

// recall supplies the state of a task that Slurm killed and has since forgotten.
func (a *array) recall(t *task, state slurm.State) slurm.State {
	if state != "" {
		return state
	}
	said, _ := os.ReadFile(a.stem(t) + slurm.OutputSuffix) // a task that never began has none
	runs := strings.Split(string(said), requeued)
	return slurm.KillIn(runs[len(runs)-1])
}

// withdraw records that a task never began, so that the line's last attempt counts again.
func (c *cluster) withdraw(t *task) {
	c.logs.discard(t.record.Log)
	if t.before.Event != journal.End {
		t.before = journal.Record{Event: journal.End, Status: journal.NotRun}
	}
	c.record(t.line, t.before)
}

// keepOutput adds to the line's log what Slurm itself said, such as why it killed the task.
func (c *cluster) keepOutput(path, log string) {
	said, _ := os.ReadFile(path)
	if len(said) == 0 {
		return
	}
	file, err := os.OpenFile(c.logs.path(log), os.O_WRONLY|os.O_APPEND|os.O_CREATE, report.PrivateMode)
	if err == nil {
		_, err = file.Write(said)
		err = cmp.Or(err, file.Close())
	}
	if err != nil {
		c.voice.Say("warning: %v; Slurm said: %s", err, said)
	}
}
