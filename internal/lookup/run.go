package lookup

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"time"

	"vramrun/internal/ledger"
	"vramrun/internal/proc"
	"vramrun/internal/report"
	"vramrun/internal/usage"
	"vramrun/internal/voice"
)

const (
	// recordTimeout is how long a job that is in the ledger gets to write its first record.
	recordTimeout = 3 * time.Second
	slowestCheck  = 500 * time.Millisecond
	// lineSucceeded is a status of the journal's. A list's mkdir has no other record.
	lineSucceeded = "succeeded"
)

// Run is a target of the caller's, live or ended. Only its owner's records say how it ends.
type Run struct {
	Target
	// Record is the latest that was read. For a line it is its latest attempt's, and zero before the first.
	Record usage.Job

	ledger *ledger.Ledger
	jobs   usage.Jobs
	// batch is a line's batch's vramrun, and end the status that it has given the line.
	batch proc.ID
	end   string
}

// Run returns the one that the word names. Of those that have ended, a name means the latest.
func (f Finder) Run(word string) (*Run, error) {
	jobs, err := usage.OwnJobs()
	if err != nil {
		return nil, err
	}
	live := match(f.live, word, os.Geteuid())
	found := keep(live, func(t Target) bool { return t.UID == os.Geteuid() })
	if len(found) == 0 {
		if found, err = recorded(jobs, word); err != nil {
			return nil, err
		}
	}
	switch {
	case len(found) == 0 && len(live) > 0:
		return nil, fmt.Errorf("%s belongs to %s, who alone can see how it ends", live[0], proc.UserName(live[0].UID))
	case len(found) == 0:
		return nil, f.notFound(word, "job of yours")
	}
	t, err := f.only(found, word)
	if err != nil {
		return nil, err
	}
	if outer := os.Getenv(proc.JobVariable) + "," + os.Getenv(proc.OuterVariable); slices.ContainsFunc(f.live, func(job Target) bool {
		return strings.Contains(outer, job.ID) && (job.ID == t.ID || t.Line == "" && job.InBatch.ID == t.ID)
	}) {
		return nil, fmt.Errorf("this runs inside %s, and so can't wait for its end", t)
	}
	// A line may run several times, and its label stands for them all.
	if lines := keep(linesOf(f.live, word), func(line Target) bool { return line.ID == t.InBatch.ID }); len(lines) == 1 {
		t = lines[0]
	}
	r := &Run{Target: t, ledger: f.ledger, jobs: jobs, batch: t.Process()}
	if t.IsBatch && t.Line == "" {
		r.jobs = jobs.Batches()
	}
	if t.IsBatch && t.PID > 0 && t.file == "" {
		return nil, fmt.Errorf("cannot tell how %s ends: %w", t, errEarlier)
	}
	if err := r.first(); err != nil || t.Live || t.InBatch.Label != asName(word) {
		return r, err
	}
	return r, r.checkLatest()
}

// checkLatest fails for an ended line whose file has been run again since, and may have another command there now.
func (r *Run) checkLatest() error {
	file := r.InBatch.Label[:max(0, strings.LastIndex(r.InBatch.Label, ":"))]
	batches, err := r.jobs.Batches().Mentioning("")
	for _, b := range slices.Backward(batches) {
		if b.ID == r.InBatch.ID {
			break
		}
		if len(b.Command) > 0 && filepath.Base(b.Command[0]) == file && b.EndedAt.After(r.Record.EndedAt) && reflect.DeepEqual(b.Directory, r.Record.Directory) {
			return voice.WithHint(fmt.Errorf("%s has no run in batch %s, the latest of that file", r.InBatch.Label, b.ID), "for its run in an earlier batch, give the id %s", r.ID)
		}
	}
	return err
}

// recorded returns what the word names in the records: the jobs that live, as on another machine, or else the latest to have ended.
func recorded(jobs usage.Jobs, word string) (found []Target, err error) {
	text, _ := json.Marshal(word) // a string can be
	if strings.Trim(asID(word), "0123456789abcdef") == "" {
		text = nil // an id may be typed in capitals
	}
	var all []Target
	ended, here := map[string]time.Time{}, map[string]bool{}
	dir, _ := os.Getwd() // in a deleted one, no run is preferred
	for _, kind := range []usage.Jobs{jobs, jobs.Batches()} {
		records, err := kind.Mentioning(string(text))
		if err != nil {
			return nil, err
		}
		for _, job := range records {
			t := Target{Entry: ledger.Entry{ID: job.ID, UID: os.Geteuid(), Live: job.Outcome == ""}, IsBatch: kind != jobs}
			if t.Name, t.State, ended[job.ID] = job.Name, ledger.Running, job.EndedAt; !t.Live {
				t.State = ledger.Ended
			}
			here[job.ID] = job.Directory != nil && *job.Directory == dir && (t.IsBatch || job.Batch != nil)
			if job.Batch != nil && job.Label != nil {
				t.InBatch = ledger.BatchLine{ID: *job.Batch, Label: *job.Label}
			}
			all = append(all, t)
		}
	}
	found = match(all, word, os.Geteuid())
	if live := keep(found, func(t Target) bool { return t.Live }); len(live) > 0 {
		return live, nil
	}
	// A file's name means the one in this directory.
	if local := keep(found, func(t Target) bool { return here[t.ID] && !t.hasID(word) }); len(local) > 0 {
		found = local
	}
	if len(found) > 1 && !slices.ContainsFunc(found, func(t Target) bool { return t.hasID(word) }) {
		found = []Target{slices.MaxFunc(found, func(a, b Target) int { return ended[a.ID].Compare(ended[b.ID]) })}
	}
	return found, nil
}

// first fails now if the end could never be told.
func (r *Run) first() error {
	if r.Line != "" {
		_, err := r.askBatch()
		return err
	}
	for began := time.Now(); time.Since(began) < recordTimeout; time.Sleep(checkEvery) {
		if err := r.read(r.ID); err != nil || r.Record.ID != "" {
			return err
		}
	}
	return voice.WithHint(fmt.Errorf("%s has no record in %s, so nothing would tell how it ends", r, r.jobs.Dir()),
		"it needs the same HOME and XDG_STATE_HOME as this, and room there")
}

// read takes the latest record that is the job's, or that a line has.
func (r *Run) read(id string) error {
	records, err := r.jobs.Mentioning(`"` + id + `"`)
	for _, job := range records {
		if job.ID == id || r.Line != "" && job.Label != nil && *job.Label == r.Label() {
			r.Record = job
		}
	}
	return err
}

// askBatch reports whether the batch is done with the line. One that is suspended, or whose entry has been deleted, is not.
func (r *Run) askBatch() (over bool, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), slowestCheck)
	defer cancel()
	a, err := r.Ask(ctx, r.ledger, Question{Line: r.Line})
	switch r.end = cmp.Or(a.End, r.end); {
	case errors.As(err, new(Refusal)):
		return false, err
	case err != nil && (proc.Alive(r.batch) || r.ledger.Lives(r.ID)):
		return false, nil
	case err != nil:
		return true, r.read(r.ID)
	case a.Job != "" && (a.End != "" || a.Job != r.Record.ID):
		err = r.read(a.Job)
	}
	return a.End != "", err
}

// Check reports whether the run is over, with its report written and its survivors gone.
func (r *Run) Check() (over bool, err error) {
	if r.Line != "" {
		over, err = r.askBatch()
		return over && !proc.Alive(r.Record.Process), err
	}
	if proc.Alive(r.Record.Process) || r.ledger.Lives(r.ID) {
		return false, nil
	}
	err = r.read(r.ID)
	return r.Record.Outcome != "", err
}

// Pause is how long to wait before the next Check, this long after the first.
func Pause(elapsed time.Duration) time.Duration {
	return min(max(elapsed/20, checkEvery), slowestCheck)
}

// Status is what the run exited with. It fails if it has no status.
func (r *Run) Status() (int, error) {
	switch {
	case r.end == lineSucceeded:
		return 0, nil
	case r.end == string(report.Cancelled):
		return 128 + int(syscall.SIGTERM), nil
	case r.Record.ID == "":
		return 0, fmt.Errorf("%s has no run on record, and is %s", r, cmp.Or(r.end, "of a batch that has ended"))
	case r.Record.ExitCode == nil:
		return 0, fmt.Errorf("%s has gone without recording its end, as after `kill -9` or a reboot", r)
	}
	return *r.Record.ExitCode, nil
}

// Ending says how a run that has a status ended.
func (r *Run) Ending() string {
	switch code, _ := r.Status(); {
	case code == 0:
		return fmt.Sprintf("%s succeeded", r)
	case r.Record.Outcome == string(report.Cancelled) || r.end == string(report.Cancelled):
		return fmt.Sprintf("%s was cancelled", r)
	case r.Record.Outcome != string(report.Finished):
		return fmt.Sprintf("%s ended with status %d (%s)", r, code, r.Record.Outcome)
	default:
		return fmt.Sprintf("%s failed with status %d", r, code)
	}
}
