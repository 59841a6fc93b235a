package job

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"vramrun/guard"
	"vramrun/internal/container"
	"vramrun/internal/proc"
	"vramrun/internal/report"
	"vramrun/launch"
	"vramrun/watch"
)

// lookTimeout is how long one look at the GPUs may delay the start or the exit.
const lookTimeout = time.Second

// monitor samples a running job and passes each sample on: to the ceiling first, then to the
// detectors, the observers and the ledger. Its state belongs to its goroutine until pause has stopped that.
type monitor struct {
	runner
	enforcer
	spec    Spec
	booking Booking
	job     watch.Job
	stopper *stopper

	sampler   *watch.Sampler
	detectors []watch.Detector
	crowding  *watch.Crowding
	ceiling   *guard.Ceiling

	command int
	began   time.Time
	cancel  context.CancelFunc
	done    chan struct{}

	measures
	lulls watch.Lulls
	rest  watch.Rest
	// pids, doubted and resting are as last published.
	pids             []int
	doubted, resting bool
	// refusedOn are the GPUs for which a refusal has been told.
	refusedOn []string
	// strangers are those of the last sample, for a job with containers.
	strangers []int
	// ended is set once the command has.
	ended bool
	// checked is when ownDoubt last looked for a shortage.
	checked proc.Mark
}

// newMonitor is called just before the command starts.
func (r runner) newMonitor(spec Spec, booking Booking, env launch.Env, e enforcer, s *stopper) *monitor {
	job := watch.Job{IdleAfter: spec.IdleAfter, Interval: spec.Interval, Visible: env.Get(visibleVariable), Order: env.Get("CUDA_DEVICE_ORDER"), Label: container.Label(spec.ID)}
	for _, share := range booking.Shares {
		job.Grants = append(job.Grants, watch.Share{
			Device: share.Device, Memory: share.Memory, Processes: share.Processes, Booked: share.Booked, Limit: booking.ceilingOn(share),
		})
	}
	ctx, cancel := context.WithTimeout(context.Background(), lookTimeout)
	defer cancel()
	m := &monitor{
		runner: r, enforcer: e, spec: spec, booking: booking, job: job, stopper: s,
		sampler: watch.NewSampler(ctx, booking.driver, booking.driver.Devices, job, s.Tree), detectors: watch.Detectors(job),
		ceiling: guard.NewCeiling(e.mode), measures: measures{peaks: map[string]int64{}},
		lulls: watch.Lulls{Job: job}, rest: watch.Rest{Job: job},
	}
	m.crowding = watch.NewCrowding(job, spec.neighbours)
	m.detectors = append(m.detectors, m.crowding)
	return m
}

func (m *monitor) age() time.Duration { return time.Since(m.began) }

func (m *monitor) start(pid int, began time.Time) {
	m.command, m.began = pid, began
	m.run(func() { m.digest(m.sampler.Started(pid)) })
}

// resume goes on for the survivors, of which only these observers hear.
func (m *monitor) resume(listeners observers) {
	m.observers, m.ended = listeners, false
	m.peaks, m.findings = maps.Clone(m.peaks), slices.Clone(m.findings) // the command's Result has these
	m.run(func() {})
}

// pause ends the sampling, and returns what it has come to.
func (m *monitor) pause() measures {
	m.cancel()
	<-m.done
	return m.measures
}

func (m *monitor) run(first func()) {
	var ctx context.Context
	ctx, m.cancel = context.WithCancel(context.Background())
	m.done = make(chan struct{})
	go func() {
		defer close(m.done)
		m.survive("sampling", first)
		timer := time.NewTimer(m.interval())
		defer timer.Stop()
		var search <-chan time.Time
		if m.limiter != nil {
			search = time.After(0)
		}
		for {
			requested := false
			select {
			case <-ctx.Done():
				return
			case <-search:
				m.survive("a check", func() { search = m.searchForBypass() })
				continue
			case <-m.requests:
				requested = true
			case <-timer.C:
			}
			timer.Reset(m.interval())
			m.survive("sampling", func() { m.sample(ctx, requested) })
		}
	}()
}

func (m *monitor) interval() time.Duration {
	return cmp.Or(m.spec.Interval, watch.Interval(m.age(), !m.booking.Ceiling.IsZero()))
}

func (m *monitor) sample(ctx context.Context, requested bool) {
	sample := m.measureWithContainers(ctx, requested)
	if ctx.Err() == nil {
		sample.Doubt = cmp.Or(m.ownDoubt(), m.stopper.containerDoubt(false), sample.Doubt)
		if sample.Doubt != nil && sample.Doubt.Client != "" {
			m.stopper.hiddenClient.Store(&sample.Doubt.Client)
		}
		m.sampled = !sample.Stale()
		m.digest(sample)
	}
}

func (m *monitor) digest(sample watch.Sample) {
	m.guard(sample)
	m.noteRefusals()
	m.notePeaks(sample)
	m.detect(sample)
	m.checkAbandoned(sample.At)
	m.stopOnRegression()
	resting := m.rest.Observe(sample, m.lulls.Observe(sample))
	m.observers.sampled(m.job, sample)
	m.publish(sample)
	m.publishRest(resting && !m.unmeasured)
}

// publish tells other jobs which of the driver's PIDs are this one's, when that has changed.
func (m *monitor) publish(sample watch.Sample) {
	var pids []int
	for _, usage := range sample.GPUs {
		pids = append(pids, usage.PIDs()...)
	}
	slices.Sort(pids)
	pids = slices.Compact(pids)
	m.commandOnGPU = m.commandOnGPU || slices.Contains(pids, m.command)
	if doubted := sample.Doubt != nil; doubted != m.doubted || !slices.Equal(pids, m.pids) {
		m.pids, m.doubted = pids, doubted
		m.stopper.NoteHolders(pids)
		m.warnUnpublished(m.booking.Publish(pids, doubted))
	}
}

func (m *monitor) publishRest(resting bool) {
	if resting == m.resting {
		return
	}
	var since time.Time
	if m.resting = resting; resting {
		since = time.Now().Add(-m.rest.Length)
	}
	m.warnUnpublished(m.booking.PublishRest(since))
}

func (r runner) warnUnpublished(err error) {
	if err != nil {
		r.voice.WarnOnce("ledger", "%v; other jobs may wait longer than they need to", err)
	}
}

func (m *monitor) guard(sample watch.Sample) {
	for _, usage := range sample.GPUs {
		limit := m.booking.Ceiling.Of(usage.Memory.Usable)
		for _, share := range m.booking.Shares {
			if share.UUID == usage.Device.UUID {
				limit = m.booking.ceilingOn(share)
			}
		}
		sizeUnknown := usage.Memory.Usable == 0 && m.booking.Ceiling.Percent > 0
		if usage.Stale || limit == 0 || sizeUnknown {
			continue
		}
		action := m.ceiling.Judge(sample.At, usage.Device.UUID, usage.Held(), limit)
		if action == guard.Stop {
			m.stopper.begin(watch.Limit, report.Ceiling)
		}
		if action != guard.Allow {
			m.note(watch.OverLimit(sample.At, usage, limit, action == guard.Stop))
		}
	}
}

func (m *monitor) detect(sample watch.Sample) {
	for _, detector := range m.detectors {
		m.survive("a check", func() { m.note(detector.Observe(sample)...) })
	}
}

// ownDoubt is nil unless this process has lacked the descriptors or the memory to read /proc since the last call.
func (m *monitor) ownDoubt() *watch.Doubt {
	shortage := m.checked.Shortage()
	if m.checked = proc.Now(); shortage == nil {
		return nil
	}
	return &watch.Doubt{Certain: true, Cause: fmt.Sprintf("vramrun could not read /proc (%v)", shortage), Remedy: "raise the limit on open files (ulimit -n), or run less at once"}
}

// noteOwnDoubt is for a cause that came after the last sample.
func (m *monitor) noteOwnDoubt() {
	if doubt := m.ownDoubt(); doubt != nil {
		m.detect(watch.Sample{At: m.age(), Doubt: doubt})
	}
}

// survive turns a panic into a warning: a fault in watching must not end the job.
// Nor may it pass for a measured run.
func (m *monitor) survive(part string, work func()) {
	defer func() {
		if cause := recover(); cause != nil {
			m.voice.WarnOnce(part, "%s failed, and the job carries on: %v", part, cause)
			if !m.unmeasured {
				m.note(watch.Finding{Kind: watch.Unmeasured, At: m.age(), Message: part + " failed, so this job's memory is not fully checked", Hint: "this is a fault in vramrun; please report it"})
			}
		}
	}()
	work()
}

// finish is called when the command has ended. The end of ctx cuts it short.
func (m *monitor) finish(ctx context.Context, ran time.Duration, status launch.Status) measures {
	m.pause()
	if m.limiter != nil {
		m.limiter.EndSamples()
	}
	m.ended, m.lull = true, m.lulls.Longest
	m.stopper.wait(ctx)
	m.noteRefusals()
	m.noteOwnDoubt()
	// A client that exits with 125 has started no container, and nor may one that was stopped.
	if doubt := m.stopper.containerDoubt(status.Code != ExitError && m.stopper.cause() == stopCause{}); doubt != nil {
		m.detect(watch.Sample{At: m.age(), Doubt: doubt})
	}
	for _, detector := range m.detectors {
		m.survive("a check", func() { m.note(detector.Finish(ran)...) })
	}
	look, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	m.survive("reading the peak", func() { m.settlePeaks(look, ran) })
	if failedOnItsOwn(status) && m.stopper.cause() == (stopCause{}) {
		m.survive("a check", func() { m.checkCrowding(look) })
	}
	if !m.stopper.containers.MayRun() { // one that runs on is still the job
		m.survive("the check for leaks", func() { m.checkLeaks(ctx) })
	}
	m.noteOwnDoubt()
	return m.measures
}
