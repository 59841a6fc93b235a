package job

import (
	"context"
	"slices"
	"time"

	"vramrun/guard"
	"vramrun/guard/limiter"
	"vramrun/internal/gpu"
	"vramrun/launch"
	"vramrun/watch"
)

// sampleTimeout is how long a process of the job waits for a sample that it has asked for.
const sampleTimeout = 3 * time.Second

// enforcer is how a run's ceiling is held. It has a limiter only under --enforce alloc, which with no ceiling only counts.
type enforcer struct {
	mode    guard.Mode
	limiter *limiter.Limiter
	// requests signals when a process of the job waits for a sample.
	requests <-chan struct{}
	inner    innerPIDs
	// counted has the listed processes that are known to count their memory with the limiter.
	counted map[int]bool
	// bypassed is set if a process may have had memory that the limiter did not count.
	bypassed bool
}

// startEnforcer falls back to polling if the limiter is asked for and can't be had.
func (r runner) startEnforcer(spec Spec, booking Booking) enforcer {
	if spec.Enforce != guard.Alloc || len(booking.Shares) == 0 {
		return enforcer{mode: spec.Enforce}
	}
	// A percentage of a GPU that was not booked is left to polling, which reads its size.
	config := limiter.Config{Limits: map[string]int64{}, Other: booking.Ceiling.Bytes, Peaks: true, SampleTimeout: sampleTimeout}
	for _, share := range booking.Shares {
		if !booking.Ceiling.IsZero() {
			config.Limits[share.UUID] = booking.ceilingOn(share)
		}
	}
	l, err := limiter.Start(config)
	if err != nil {
		instead := "the ceiling is held by polling"
		if booking.Ceiling.IsZero() {
			instead = "the peak is only sampled"
		}
		r.voice.WarnOnce("limiter", "%s, since %v", instead, err)
		return enforcer{mode: guard.Poll}
	}
	return enforcer{mode: guard.Alloc, limiter: l, requests: l.Requests(), inner: innerPIDs{}, counted: map[int]bool{}}
}

// preload adds the limiter's library to the command's environment.
func (e enforcer) preload(env launch.Env) launch.Env {
	if e.limiter == nil {
		return env
	}
	return env.Assign(e.limiter.Variables(env.Get))
}

func (e enforcer) close() {
	if e.limiter != nil {
		_ = e.limiter.Close() // the next run sweeps what is left
	}
}

// measure takes a sample, tells the limiter of the memory that only samples show, and adds the peaks that only it saw.
func (m *monitor) measure(ctx context.Context, requested bool) watch.Sample {
	if requested {
		m.sampler.Hurry()
	}
	l := m.limiter
	if l == nil {
		return m.sampler.Sample(ctx, m.age())
	}
	if requested {
		defer l.Answer()
	}
	l.BeginSample()
	sample := m.sampler.Sample(ctx, m.age())
	if m.sampler.MayUndercount() {
		l.NoteIncomplete()
	}
	for i, usage := range sample.GPUs {
		if !usage.Stale {
			l.Reconcile(usage.Device.UUID, usage.Held())
		}
		sample.GPUs[i].Peak, _ = l.Peak(usage.Device.UUID)
	}
	m.inner.learn(sample)
	m.checkHolders(sample)
	return sample
}

// noteRefusals gives a finding for the first refusal on each GPU, and warns of what the limiter can't count.
func (m *monitor) noteRefusals() {
	if m.limiter == nil {
		return
	}
	if pid := m.limiter.ManagedBy(); pid != 0 {
		m.voice.WarnOnce("managed", "%s uses managed memory, which the driver leaves out of a process's figure, "+
			"so the ceiling and the peak don't count it; allow for it in --mem", watch.NameProcess(m.inner.outer(pid)))
	}
	m.starved = m.limiter.Starved()
	for _, r := range m.limiter.Refusals() {
		m.refused = true
		if slices.Contains(m.refusedOn, r.UUID) {
			continue
		}
		m.refusedOn = append(m.refusedOn, r.UUID)
		device, known := m.booking.driver.Device(r.UUID)
		if !known {
			device = gpu.Device{Index: -1, UUID: r.UUID}
		}
		m.note(watch.Refused(m.age(), device, m.inner.outer(r.PID), r.Bytes, r.Held, r.Limit))
	}
}
