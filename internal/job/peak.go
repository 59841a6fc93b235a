package job

import (
	"context"
	"slices"
	"time"

	"vramrun/watch"
)

func (m *monitor) notePeaks(sample watch.Sample) {
	for _, usage := range sample.GPUs {
		m.peaks[usage.Device.UUID] = max(m.peaks[usage.Device.UUID], usage.Held(), usage.Peak)
		m.strayed = m.strayed || !usage.Granted && slices.ContainsFunc(usage.Holders, watch.Holder.HasContext)
	}
}

// isUse reports whether a peak is as much as a context takes. A process can be listed with less on a GPU that it never used.
func isUse(peak int64) bool { return watch.Holder{Bytes: peak}.HasContext() }

// noteBriefStrays asks the limiter about the GPUs that were not booked, since samples can miss a visit there.
func (m *monitor) noteBriefStrays() {
	for _, device := range m.booking.driver.Devices {
		if !slices.ContainsFunc(m.job.Grants, func(share watch.Share) bool { return share.Device.UUID == device.UUID }) {
			peak, _ := m.limiter.Peak(device.UUID)
			m.strayed = m.strayed || isUse(peak)
		}
	}
}

// settlePeaks adds what the limiter and the driver know of the time between samples. None of it reaches the ceiling.
func (m *monitor) settlePeaks(ctx context.Context, ran time.Duration) {
	if m.limiter != nil {
		m.noteBriefStrays()
	}
	m.exactPeaks = map[string]int64{}
	for _, share := range m.job.Grants {
		uuid := share.Device.UUID
		peak := m.bestPeak(ctx, uuid, ran)
		if peak.Exact {
			m.exactPeaks[uuid] = peak.Bytes
		}
		unguarded := m.limiter == nil && m.peaks[uuid] <= share.Limit
		m.peaks[uuid] = max(m.peaks[uuid], peak.Bytes)
		m.note(watch.OverBooked(m.detectors, ran, watch.Usage{Device: share.Device, Granted: true, Peak: peak.Bytes}, unguarded)...)
	}
}

// bestPeak is the higher of the driver's peak and the limiter's.
func (m *monitor) bestPeak(ctx context.Context, uuid string, ran time.Duration) (peak watch.Peak) {
	if !m.unmeasured {
		peak = m.sampler.Peak(ctx, m.booking.driver, uuid, ran)
	}
	if m.limiter == nil {
		return peak
	}
	bytes, exact := m.limiter.Peak(uuid)
	if bytes >= peak.Bytes {
		// Each process with the limiter waits to be listed, so one that never was may lack it.
		peak = watch.Peak{Bytes: bytes, Exact: exact && !m.bypassed && !peak.Unlisted || peak.Exact && peak.Bytes == bytes}
	}
	removed := m.limiter.Removed()
	if removed != "" {
		m.voice.WarnOnce("removed", "the limiter's file %s was removed, so only polling saw the processes that started after that", removed)
	}
	peak.Exact = peak.Exact && removed == "" && m.limiter.ManagedBy() == 0 // neither counts managed memory
	return peak
}
