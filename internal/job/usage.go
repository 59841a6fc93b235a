package job

import (
	"cmp"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"vramrun/internal/fileutil"
	"vramrun/internal/ledger"
	"vramrun/internal/proc"
	"vramrun/internal/report"
	"vramrun/internal/usage"
	"vramrun/launch"
	"vramrun/watch"
)

const (
	// longestPart is when a running job begins a new usage record, so that --since can tell its hours apart.
	longestPart = time.Hour
	// saveDelay leaves the processors to a command that is starting. One that is over by then is written only once.
	saveDelay = 5 * time.Millisecond
	// diskTimeout is how long a disk that hangs may delay a job.
	diskTimeout = 2 * time.Second
)

// The disks of the user's own records, and of those that everybody reads.
var homeDisk, sharedDisk fileutil.Disk

// progress is what is known of a job so far.
type progress struct {
	// result has no Outcome before the end.
	result Result
	// arrived is when it began, queued when it joined the queue, if it did, and ended when it did.
	arrived, queued, ended time.Time
	meter                  meter
}

// tracker follows a job, and saves its records now and then, so that a killed job's are nearly whole.
type tracker struct {
	mu sync.Mutex
	progress
	timer                *time.Timer
	writeUsage, writeJob func(progress) error
}

// change saves the change soon, and never waits for a disk.
func (t *tracker) change(change func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change()
	if t.timer == nil {
		t.timer = time.AfterFunc(saveDelay, t.save)
	} else {
		t.timer.Reset(saveDelay)
	}
}

// save writes drafts whose times reach up to this moment. If one fails, the next tries again, and the final write tells.
func (t *tracker) save() {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.progress
	if !p.ended.IsZero() {
		return
	}
	p.ended, p.result.peaks, p.meter.gpus = time.Now(), maps.Clone(p.result.peaks), slices.Clone(p.meter.gpus)
	if p.started() {
		p.result.Ran = p.ended.Sub(p.result.Began)
	} else if !p.queued.IsZero() {
		p.result.Booking.Waited = p.ended.Sub(p.queued)
	}
	sharedDisk.StartIfIdle(diskTimeout, func() error { return t.writeUsage(p) })
	homeDisk.StartIfIdle(diskTimeout, func() error { return t.writeJob(p) })
	t.timer.Reset(p.writeAgain())
}

// usageObserver keeps the job's records for --usage, --history and --mem auto.
func (r runner) usageObserver(spec Spec, writeJob func(progress) error) Observer {
	if spec.DryRun || len(spec.Command) == 0 {
		return Observer{}
	}
	t := &tracker{progress: progress{result: Result{Spec: spec}, arrived: time.Now()}, writeUsage: usageWriter(spec), writeJob: writeJob}
	return Observer{
		Held:   func() { t.change(func() {}) },
		Queued: func() { t.change(func() { t.queued = time.Now() }) },
		Started: func(soFar Result, _ *launch.Process) {
			soFar.peaks = map[string]int64{}
			t.change(func() { t.result, t.meter = soFar, newMeter(soFar.Booking.Shares, spec.Interval) })
		},
		Sampled: func(_ watch.Job, sample watch.Sample) {
			t.mu.Lock()
			defer t.mu.Unlock()
			t.observe(sample)
		},
		Found: func(soFar Result) {
			t.change(func() { t.result.findings, t.result.unmeasured = slices.Clone(soFar.findings), soFar.unmeasured })
		},
		Ended: func(result Result) {
			t.mu.Lock()
			t.result, t.ended = result, time.Now()
			p := t.progress
			t.mu.Unlock()
			// They are written side by side, so that their time-outs don't add up.
			var writes sync.WaitGroup
			defer writes.Wait()
			writes.Go(func() {
				if err := sharedDisk.Do(diskTimeout, func() error { return t.writeUsage(p) }); err != nil {
					r.voice.Explain("--usage may miss this job, since it cannot be recorded in %s: %v", usage.At(spec.LedgerDir).Dir(), err)
				}
			})
			writes.Go(func() {
				if err := homeDisk.Do(diskTimeout, func() error { return t.writeJob(p) }); err != nil {
					r.voice.Explain("--history may miss this job, since it cannot be recorded: %v", err)
				}
			})
			if err := remember(result); err != nil && spec.MemAuto {
				r.voice.WarnOnce("history", "-m auto cannot learn from this run: %v", err)
			}
		},
	}
}

func (p *progress) observe(sample watch.Sample) {
	p.meter.observe(sample)
	for _, gpu := range sample.GPUs {
		p.result.peaks[gpu.Device.UUID] = max(p.result.peaks[gpu.Device.UUID], gpu.Held(), gpu.Peak)
	}
}

func (p progress) started() bool { return !p.result.Began.IsZero() }

// writeAgain is when the records are due again. A young job's are due sooner, so that a kill loses only a small part.
func (p progress) writeAgain() time.Duration {
	if p.started() {
		return min(max(p.result.Ran/100, 250*time.Millisecond), 10*time.Second)
	}
	return min(max(p.ended.Sub(p.arrived), time.Second), time.Minute) // a queue may have thousands
}

// withdrawn reports whether a batch called this line back before it ran, to launch it again or leave it pending.
func (p progress) withdrawn() bool {
	r := p.result
	if r.Spec.InBatch.ID == "" || p.started() || r.Outcome == "" || r.Outcome == report.Cancelled {
		return false
	}
	return !r.RequestFailed() || r.Outcome == report.WaitOver && len(r.Spec.Avoid) > 0
}

// outerJobs returns the ids of the jobs whose booking this one divides.
func outerJobs(spec Spec) []string {
	outer := os.Getenv(proc.JobVariable)
	if outer == "" {
		return nil
	}
	if own, found := ledger.At(spec.LedgerDir).Peek(spec.ID); found {
		return slices.DeleteFunc(append([]string{own.Parent}, own.Above...), func(id string) bool { return id == "" })
	}
	return []string{outer}
}

// anyRecords reports whether one of these jobs still records its usage.
func anyRecords(ledgerDir string, ids []string) bool {
	return slices.ContainsFunc(ids, func(id string) bool {
		entry, found := ledger.At(ledgerDir).Peek(id)
		return found && entry.Live
	})
}

// usageWriter returns what writes the record that every user can read.
func usageWriter(spec Spec) func(progress) error {
	writer, outer := usage.At(spec.LedgerDir).Writer(), sync.OnceValue(func() []string { return outerJobs(spec) })
	var earlier usage.Record // the sum of the parts that are final, or that an outer job has counted
	return func(p progress) error {
		total := p.usage()
		part := total.After(earlier)
		switch refusedOrHeld := p.queued.IsZero() && (p.result.Outcome == report.Failed || p.result.Outcome == "" && !p.started()); {
		case refusedOrHeld || p.withdrawn() || anyRecords(spec.LedgerDir, outer()):
			writer.Erase()
		case p.result.Outcome == "" && part.Ran < longestPart:
			return writer.Draft(part)
		default:
			if err := writer.Append(part); err != nil {
				return err
			}
		}
		earlier = total
		return nil
	}
}

func (p progress) usage() usage.Record {
	r := p.result
	record := usage.Record{Job: r.Spec.ID, Began: p.ended.Add(-r.Booking.Waited), Waited: r.Booking.Waited}
	record.Filler, record.Continued, record.Yielded = r.Spec.Yield, r.Spec.Restarts > 0, r.Outcome == report.Yielded && !r.survived
	if p.started() {
		record.Stage, record.Began, record.Ran, record.GPUs = usage.Started, r.Began.Add(-r.Booking.Waited), r.Ran, p.meter.booked()
		record.Used, record.Idle = p.meter.at(r.Ran)
	}
	return record
}

// Whereabouts is a record that has only this vramrun's host, directory, log and process.
func Whereabouts(jobs usage.Jobs) usage.Job {
	dir, _ := os.Getwd()                 // a deleted one is unknown
	keeper, _ := proc.Stat(launch.PID()) // without it, the draft's lock has to do
	return usage.Job{Host: jobs.Host(), Directory: report.Known(dir), Log: report.Known(proc.LogOf(os.Getpid())), Process: keeper.ID}
}

// jobWriter returns what writes the record that only the user can read.
func jobWriter() func(progress) error {
	var writer *usage.Writer[usage.Job]
	var here usage.Job
	return func(p progress) error {
		if writer == nil {
			jobs, err := usage.OwnJobs()
			if err != nil {
				return err
			}
			writer, here = jobs.Writer(), Whereabouts(jobs)
		}
		job := p.job()
		job.Host, job.Directory, job.Process = here.Host, here.Directory, here.Process
		if job.Batch == nil || p.started() || p.result.Outcome != report.Cancelled {
			job.Log = here.Log // a cancelled batch removes the logs of its waiting lines
		}
		switch {
		case p.result.runsAgain():
			job.Outcome, job.ExitCode = "", nil
			return writer.Draft(job)
		case p.withdrawn() || p.result.Outcome == report.Yielded && !p.result.survived: // its next run stands for it
			writer.Erase()
			return nil
		case p.result.Outcome == "":
			return writer.Draft(job)
		}
		return writer.Append(job)
	}
}

func (p progress) job() usage.Job {
	r := p.result
	job := usage.Job{
		ID: r.Spec.ID, Name: r.Spec.Name, Batch: report.Known(r.Spec.InBatch.ID), Label: report.Known(r.Spec.InBatch.Label),
		StartedAt: report.Known(r.Began.Round(time.Millisecond)), EndedAt: p.ended.Round(time.Millisecond), Outcome: string(r.Outcome),
		WaitedSeconds: report.Seconds(r.Booking.Waited), RanSeconds: report.Seconds(r.Ran),
	}
	if r.Spec.Line != nil {
		job.Command = KeptCommand(r.Spec.Line.Commands...)
	} else {
		job.Command = KeptCommand(r.Spec.Command)
	}
	if r.killed {
		job.Outcome, r.Outcome, r.Status = "", "", launch.Status{}
	}
	if r.Outcome != "" {
		job.ExitCode = &r.Status.Code
	}
	if signal := r.Status.Signal; signal != 0 {
		job.Signal = new(cmp.Or(unix.SignalName(signal), signal.String()))
	}
	for _, share := range r.Booking.Shares {
		job.Devices = append(job.Devices, usage.Device{Index: share.Index, BookedBytes: share.Booked, PeakBytes: r.peakOn(share)})
	}
	for _, finding := range r.findings {
		if kind := string(finding.Kind); !slices.Contains(job.Findings, kind) {
			job.Findings = append(job.Findings, kind)
		}
	}
	return job
}
