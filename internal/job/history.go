package job

import (
	"cmp"
	"os"
	"slices"
	"strings"
	"time"

	"vramrun/internal/history"
	"vramrun/internal/report"
	"vramrun/internal/units"
	"vramrun/internal/voice"
)

func (s Spec) historyKeys() []history.Key {
	dir, _ := os.Getwd() // a deleted directory is one more place
	// Which GPUs are allowed doesn't change a job's size, but other settings may.
	settings := slices.DeleteFunc(slices.Clone(s.Assignments), func(a string) bool { return strings.HasPrefix(a, visibleVariable+"=") })
	keys := []history.Key{cmp.Or(s.HistoryKey, history.CommandKey(dir, append(settings, s.Command...)))}
	if s.Given("name") {
		keys = append(keys, history.NameKey(s.Name))
	}
	return keys
}

// recall returns what the job's history gives: a peak for --mem auto, and a run time for the queue.
func (s Spec) recall() (int64, time.Duration, error) {
	h, err := history.Locate(os.Getenv)
	if err != nil {
		return 0, 0, err
	}
	timeout := diskTimeout
	if !s.MemAuto {
		timeout /= 4 // only an estimate is at stake
	}
	var peak int64
	var typical time.Duration
	if err := homeDisk.Do(timeout, func() error { peak, typical = h.Recall(s.historyKeys()...); return nil }); err != nil {
		return 0, 0, err
	}
	return peak, typical, nil
}

// withHistory returns the Spec with what the queue and --mem auto need of earlier runs.
func (s Spec) withHistory(v *voice.Voice) Spec {
	peak, typical, err := s.recall()
	if s.Typical, s.RecalledPeak = typical, 0; !s.MemAuto {
		return s
	}
	switch s.RecalledPeak = peak; {
	case s.RecalledPeak > 0:
		v.Explain("-m auto is %s, from a highest recent peak of %s", s.Request().Mem, units.Bytes(s.RecalledPeak))
	case s.LikePeak > 0:
		s.RecalledPeak = s.LikePeak
		v.Say("-m auto is %s, a guess from the batch's other lines", s.Request().Mem)
	case err != nil:
		v.Say("-m auto has no history, since %v, so it takes an idle GPU whole", err)
	default:
		v.Say("-m auto has no history of this command yet, so it takes an idle GPU whole")
	}
	return s
}

// isGuessed reports whether its size comes from the other lines of its batch.
func (s Spec) isGuessed() bool { return s.LikePeak > 0 && s.RecalledPeak == s.LikePeak }

// OwnPeak is what the job's history gives --mem auto, or 0.
func (s Spec) OwnPeak() int64 {
	peak, _, _ := s.recall()
	return peak
}

// highestPeak is the most that the job was seen to hold on one of its own GPUs.
func (r Result) highestPeak() (peak int64) {
	for _, share := range r.Booking.Shares {
		peak = max(peak, r.peaks[share.UUID])
	}
	return peak
}

// MeasuredInFull reports whether the peak is all that the command needs, so that other runs may be sized by it.
// The job must have succeeded, been refused nothing, and been measured on its own GPUs and seen on no other.
func (r Result) MeasuredInFull() bool {
	return r.succeeded() && !r.refused && !r.strayed && r.knownPeaks() != nil && isUse(r.highestPeak())
}

// remember adds the run to the history, if it has anything to teach.
func remember(r Result) error {
	// A moment's run is not worth a file for its time alone.
	const shortestTimed = 500 * time.Millisecond
	run := history.Run{Ended: time.Now(), PeakBytes: r.highestPeak(), Complete: r.MeasuredInFull()}
	// A filler that has been restarted may have gone on from a checkpoint.
	if r.Spec.Restarts == 0 && (run.Complete || r.succeeded() && r.Ran >= shortestTimed && len(r.Booking.Shares) > 0) {
		run.RanSeconds = report.Seconds(r.Ran)
	}
	if run.PeakBytes == 0 && run.RanSeconds == 0 {
		return nil
	}
	h, err := history.Locate(os.Getenv)
	if err != nil {
		return err
	}
	return homeDisk.Do(diskTimeout, func() error { return h.Record(r.Spec.ID, run, r.Spec.historyKeys()...) })
}
