package usage

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"vramrun/internal/fileutil"
	"vramrun/internal/proc"
)

const (
	jobVersion = 1
	// jobsSize holds about 10,000 jobs.
	jobsSize = 8 << 20
	// silence is how long a job on another machine goes unheard before it is taken for killed.
	silence = 10 * time.Minute
	// OutcomeKilled is the outcome of a job whose vramrun did not live to give one.
	OutcomeKilled = "killed"
)

// Job is one of a user's own jobs. A field that the report has too means the same there.
type Job struct {
	ID   string `json:"job"`
	Name string `json:"name"`
	// Batch is the batch's id, and Label is like sweep.txt:7.
	Batch         *string    `json:"batch"`
	Label         *string    `json:"label"`
	Host          string     `json:"host"`
	StartedAt     *time.Time `json:"started_at"`
	EndedAt       time.Time  `json:"ended_at"`
	Outcome       string     `json:"outcome"`
	ExitCode      *int       `json:"exit_code"`
	Signal        *string    `json:"signal"`
	WaitedSeconds float64    `json:"waited_seconds"`
	RanSeconds    float64    `json:"ran_seconds"`
	Devices       []Device   `json:"devices"`
	// Findings are their kinds.
	Findings []string `json:"findings"`
	Log      *string  `json:"log"`
	// Command and Directory are nil in a record of release 0.1.0.
	Command   []string `json:"command"`
	Directory *string  `json:"directory"`

	// Process is the job's vramrun. It is zero when read on another machine, or in another container.
	Process proc.ID `json:"-"`
}

// Device is a GPU that a job had booked.
type Device struct {
	Index       int    `json:"index"`
	BookedBytes int64  `json:"booked_bytes"`
	PeakBytes   *int64 `json:"peak_bytes"`
}

type storedJob struct {
	Version int `json:"version"`
	Job
	PID       int    `json:"pid,omitempty"`
	PIDStart  uint64 `json:"pid_start,omitempty"`
	Namespace uint64 `json:"pid_namespace,omitempty"`
}

func (job Job) encode() []byte {
	body, _ := json.Marshal(storedJob{jobVersion, job, job.Process.PID, job.Process.Start, proc.Namespace()}) // it has nothing that JSON can't hold
	return body
}

// Jobs is a user's own record of jobs, on all the machines that share a home directory.
type Jobs struct{ dir, host string }

// OwnJobs are this user's, in the place that the environment gives.
func OwnJobs() (Jobs, error) {
	state, err := fileutil.StateDir(os.Getenv)
	if err != nil {
		return Jobs{}, fmt.Errorf("cannot find your jobs, since %w", err)
	}
	host, _ := os.Hostname() // Linux always has one
	return JobsIn(state, host), nil
}

// JobsIn takes vramrun's directory in the user's state, and this machine's name. It touches nothing.
func JobsIn(stateDir, host string) Jobs {
	// With the UID in its name, a run under sudo that keeps HOME leaves the user no file of root's.
	return Jobs{filepath.Join(stateDir, fmt.Sprint("jobs-", os.Geteuid())), host}
}

// Batches is the like record of batches, which --history leaves out since it has their lines.
func (j Jobs) Batches() Jobs { return Jobs{j.dir + "-batches", j.host} }

// Host is this machine's name.
func (j Jobs) Host() string { return j.host }

// Dir is where the records are.
func (j Jobs) Dir() string { return j.dir }

// Writer is for one job.
func (j Jobs) Writer() *Writer[Job] {
	// Each machine has its own file, since appends over NFS can overwrite one another.
	return &Writer[Job]{log: log{openDir: j.openOrMake, current: "on-" + url.PathEscape(j.host), mode: 0o600, size: jobsSize}}
}

func (j Jobs) open() (int, error) {
	return unix.Open(j.dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
}

func (j Jobs) openOrMake() (int, error) {
	if dir, err := j.open(); !errors.Is(err, unix.ENOENT) {
		return dir, err
	}
	if err := fileutil.MakePrivate(j.dir); err != nil {
		return -1, err
	}
	return j.open()
}

// Ended returns the jobs that have ended, in that order.
func (j Jobs) Ended(now time.Time) (jobs []Job, unread []Unread, err error) {
	jobs, unread, err = j.read(now, "", "")
	return slices.DeleteFunc(jobs, func(job Job) bool { return job.Outcome == "" }), unread, err
}

// Mentioning returns the jobs that have this in their JSON, the latest last. One that lives has no Outcome.
func (j Jobs) Mentioning(text string) ([]Job, error) {
	jobs, _, err := j.read(time.Now(), "", text)
	return jobs, err
}

// Drafts returns the jobs that have no final record. It is quick, and leaves out what it can't read.
func (j Jobs) Drafts() []Job {
	jobs, _, _ := j.read(time.Now(), draftPrefix, "")
	return jobs
}

func (j Jobs) read(now time.Time, filePrefix, text string) (jobs []Job, unread []Unread, err error) {
	dir, err := j.open()
	if errors.Is(err, unix.ENOENT) {
		return nil, nil, nil
	} else if err != nil {
		return nil, nil, fmt.Errorf("cannot read your jobs in %s: %w", j.dir, err)
	}
	defer unix.Close(dir)

	// Of a job's records, one with an outcome wins, and then the latest.
	latest, live := map[string]Job{}, map[string]bool{}
	r := newReader(jobsSize, func(body []byte, state State) bool {
		if !bytes.Contains(body, []byte(text)) {
			return true
		}
		job, ok := j.decode(body)
		if !ok {
			return false
		}
		// The lock of a job on another machine may not reach this far.
		live[job.ID] = live[job.ID] || state == Live || job.Host != j.host && now.Sub(job.EndedAt) < silence
		other := latest[job.ID]
		if ended := job.Outcome != ""; ended && other.Outcome == "" || ended == (other.Outcome != "") && !job.EndedAt.Before(other.EndedAt) {
			latest[job.ID] = job
		}
		return true
	})
	r.prefix = filePrefix
	unread = r.readDir(dir, j.dir)
	for id, job := range latest {
		if job.Outcome == "" && !live[id] && !proc.Alive(job.Process) {
			job.Outcome = OutcomeKilled
		}
		jobs = append(jobs, job)
	}
	slices.SortFunc(jobs, func(a, b Job) int { return cmp.Or(a.EndedAt.Compare(b.EndedAt), cmp.Compare(a.ID, b.ID)) })
	return jobs, unread, nil
}

// decode takes any version, since later ones keep the meaning of these fields.
func (j Jobs) decode(body []byte) (Job, bool) {
	stored := storedJob{}
	err := json.Unmarshal(body, &stored)
	stored.Devices, stored.Findings = append([]Device{}, stored.Devices...), append([]string{}, stored.Findings...)
	if stored.Host == j.host && stored.Namespace == proc.Namespace() {
		stored.Process = proc.ID{PID: stored.PID, Start: stored.PIDStart}
	}
	return stored.Job, err == nil && stored.Version >= jobVersion
}
