package batch

import (
	"time"

	"vramrun/internal/batch/journal"
	"vramrun/internal/fileutil"
	"vramrun/internal/job"
	"vramrun/internal/usage"
)

const (
	// recordEvery keeps a machine that shares the home directory from taking the batch for killed.
	recordEvery = time.Minute
	// recordTimeout is how long a home directory that hangs may delay the batch's exit.
	recordTimeout = 2 * time.Second
)

// recorder keeps the batch's own record, by which --follow and --after know its log and its end. Its zero value keeps none.
type recorder struct {
	disk   fileutil.Disk
	writer *usage.Writer[usage.Job]
	job    usage.Job
}

func (r *recorder) begin(b *batch) {
	r.describe(b)
	r.draft()
}

func (r *recorder) describe(b *batch) {
	jobs, err := usage.OwnJobs()
	if err != nil {
		return // --follow tells
	}
	r.writer, r.job = jobs.Batches().Writer(), job.Whereabouts(jobs)
	r.job.ID, r.job.Name, r.job.StartedAt = b.id, b.name(), &b.began
	r.job.Command = job.KeptCommand(append([]string{b.options.Batch.File}, b.options.Batch.Args...))
}

func (r *recorder) draft() {
	if job := r.job; r.writer != nil {
		job.EndedAt = time.Now()
		r.disk.StartIfIdle(recordTimeout, func() error { return r.writer.Draft(job) })
	}
}

// end also records a batch that was refused, so that its name doesn't stand for an earlier success.
func (r *recorder) end(b *batch, ending journal.Ending) {
	if r.writer == nil {
		r.describe(b)
	}
	if job := r.job; r.writer != nil {
		job.EndedAt, job.Outcome, job.ExitCode, job.RanSeconds = time.Now(), string(ending.Outcome), ending.ExitCode, *ending.RanSeconds
		_ = r.disk.Do(recordTimeout, func() error { return r.writer.Append(job) }) // --follow tells
	}
}
